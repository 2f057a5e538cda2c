package filter

import (
	"strings"
	"unicode/utf8"
)

// MaxRoute is the greatest length of a route, in bytes.
const MaxRoute = 256

const (
	folded      = "{id}"
	elided      = "/..."
	maxDepth    = 10
	maxSegment  = 64
	maxLetters  = 18 // in a row, in one case
	minHexWord  = 8
	maxNumbered = 9 // the length of v1alpha1 and the like
)

// keyPrefixes begin the keys of common APIs, which are folded even when the rest reads as words.
var keyPrefixes = []string{"sk_", "sk-", "pk_", "rk_", "ghp_", "glpat-", "xoxb-", "xoxp-", "whsec_", "eyJ"}

func (r *Reader) routeOf(f *Filter, raw *Raw, path, key string) string {
	if raw.Route != "" {
		return RouteName(raw.Route)
	}
	if f.templates != nil && path != "" {
		if template := f.templates.match(strings.TrimSuffix(path[1:], "/")); template != "" {
			return template
		}
	}
	if raw.ProxyRoute != "" {
		return RouteName(raw.ProxyRoute)
	}
	return r.fold(path, key)
}

// RouteName makes a name from a proxy's configuration or log safe to show: valid text of bounded length,
// with no query string should the name have been made from a path.
func RouteName(name string) string {
	name, _ = cut(name, '?')
	if name = name[:min(len(name), MaxRoute)]; utf8.ValidString(name) {
		return name
	}
	return strings.ToValidUTF8(name, "")
}

// fold makes a route of a normal path. Routes are shown and stored, and paths can hold secrets, so a
// segment is kept only when it reads as words.
func (r *Reader) fold(path, key string) string {
	if len(path) <= 1 {
		return path
	}
	out := r.route[:0]
	for depth, rest := 0, path[1:]; rest != ""; depth++ {
		var segment string
		if segment, rest = cut(rest, '/'); !wordy(segment) || holdsKey(segment, key) {
			segment = folded
		}
		if depth == maxDepth || len(out)+1+len(segment) > MaxRoute-len(elided) {
			out = append(out, elided...)
			break
		}
		out = append(append(out, '/'), segment...)
	}
	r.route = out
	return stringOf(out)
}

func wordy(segment string) bool {
	if len(segment) > maxSegment {
		return false
	}
	if len(segment) <= maxNumbered && segment[0] == 'v' && strings.Trim(segment[1:], "0123456789.") == "" {
		return true // a version, such as v2.1
	}
	start := 0
	for i := range len(segment) {
		if c := segment[i]; is(c, mark) || c == ':' || c == '$' {
			if !isWord(segment[start:i]) {
				return false
			}
			start = i + 1
		}
	}
	for _, prefix := range keyPrefixes {
		if segment[0] == prefix[0] && strings.HasPrefix(segment, prefix) {
			return false
		}
	}
	return isWord(segment[start:])
}

// isWord accepts orders, oauth2, v1beta1 and ListObjectsV2, and refuses numbers, hex and random letters.
func isWord(word string) bool {
	var digits, humps, run int
	var previous class
	common := hexDigit
	for i := range len(word) {
		kind := classes[word[i]]
		common &= kind
		switch kind &= lower | upper | digit; {
		case kind == 0:
			return false
		case kind == digit:
			digits++
		case kind == upper && previous != upper && i > 0:
			humps++
		}
		if kind != previous {
			previous, run = kind, 0
		}
		if run++; run > maxLetters {
			return false
		}
	}
	switch {
	case digits > 2, digits > 0 && digits == len(word), digits == 2 && len(word) > maxNumbered:
		return false
	case common != 0 && len(word) >= minHexWord:
		return false
	default:
		return humps < 2 || (humps+digits)*3 < len(word)
	}
}
