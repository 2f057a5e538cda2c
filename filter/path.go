package filter

import (
	"bytes"
	"strings"
)

// class is a set of kinds of byte.
type class uint8

const (
	lower class = 1 << iota
	upper
	digit
	hexDigit
	mark      // unreserved in a URL, and neither letter nor digit
	delimiter // reserved, and allowed in a segment as it is

	unreserved = lower | upper | digit | mark
)

var classes = func() (table [256]class) {
	for kind, members := range map[class]string{
		lower: "abcdefghijklmnopqrstuvwxyz", upper: "ABCDEFGHIJKLMNOPQRSTUVWXYZ", digit: "0123456789",
		hexDigit: "0123456789abcdefABCDEF", mark: "-._~", delimiter: "!$&'()*+,=:@",
	} {
		for _, c := range []byte(members) {
			table[c] |= kind
		}
	}
	return table
}()

func is(c byte, kinds class) bool { return classes[c]&kinds != 0 }

// pathOf gives every spelling of a path one form, in ASCII: no query, ;parameters, dot segments, doubled
// slashes or needless escapes. A target with no path, such as *, gives the empty string.
func (r *Reader) pathOf(target string) string {
	target, _ = cut(target, '?')
	target, _ = cut(target, '#')
	if !strings.HasPrefix(target, "/") {
		_, rest, isURL := strings.Cut(target, "://")
		if !isURL {
			return ""
		}
		_, target = cut(rest, '/')
	}
	r.path = append(r.path[:0], '/')
	out := r.path
	for more := true; more; {
		var segment string
		segment, target, more = strings.Cut(target, "/")
		start := len(out)
		out = appendSegment(out, segment)
		switch string(out[start:]) {
		case "", ".":
			out = out[:start]
		case "..":
			out = out[:max(0, bytes.LastIndexByte(out[:start-1], '/'))+1]
		default:
			if more {
				out = append(out, '/')
			}
		}
	}
	r.path = out
	return stringOf(out)
}

func appendSegment(out []byte, segment string) []byte {
	const digits = "0123456789ABCDEF"
	for i := 0; i < len(segment) && segment[i] != ';'; i++ {
		c := segment[i]
		plain := is(c, unreserved|delimiter)
		if decoded, ok := escapeAt(segment, i); ok {
			c, i, plain = decoded, i+2, is(decoded, unreserved)
		}
		if plain {
			out = append(out, c)
		} else {
			out = append(out, '%', digits[c>>4], digits[c&0xf])
		}
	}
	return out
}
