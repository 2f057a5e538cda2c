package filter

import (
	"encoding/base64"
	"strings"
)

// minHeldKey keeps a key as short as a word from hiding that word wherever it appears.
const minHeldKey = 8

// findKey gives the first key that the sources find, in its one spelling.
func (r *Reader) findKey(f *Filter, sources Sources, raw *Raw) string {
	for _, source := range sources {
		var key string
		switch source.Kind {
		case FromHeader:
			key = withoutScheme(firstValue(raw.Headers, source.Name), source.Name == "authorization")
		case FromBearer:
			key = credentials(raw.Headers, "bearer")
		case FromBasic:
			key = r.userName(credentials(raw.Headers, "basic"))
		case FromQuery:
			key = r.parameter(raw.Target, source.Name)
		case FromCookie:
			key = r.cookie(raw.Headers, source.Name)
		case FromJWT:
			if raw.Claims != nil {
				r.key = raw.Claims.AppendClaim(r.key[:0], source.Name)
				key = stringOf(r.key)
			}
		case FromIP:
			r.key = appendClient(r.key[:0], f.Address(raw))
			key = stringOf(r.key)
		}
		if key = unquote(trim(key)); key != "" {
			return key
		}
	}
	return ""
}

// Bare gives a key that someone typed or pasted as it would be read from a header.
func Bare(text string) string { return unquote(withoutScheme(strings.TrimSpace(text), false)) }

// withoutScheme takes off Bearer, which alone is no key, or if asked any scheme.
func withoutScheme(value string, anyScheme bool) string {
	if scheme, rest := cutScheme(value); anyScheme && rest != "" || strings.EqualFold(scheme, "bearer") {
		return rest
	}
	return value
}

// firstValue gives a header's first value that is not empty, whether repeats came apart or joined.
func firstValue(headers []Header, name string) string {
	for i := range headers {
		if headers[i].Name != name {
			continue
		}
		for rest := headers[i].Value; rest != ""; {
			var value string
			value, rest = cut(rest, ',')
			if value = trim(value); value != "" {
				return value
			}
		}
	}
	return ""
}

func credentials(headers []Header, scheme string) string {
	if found, rest := cutScheme(firstValue(headers, "authorization")); strings.EqualFold(found, scheme) {
		return rest
	}
	return ""
}

// cutScheme splits "Bearer abc". No scheme is long, so the whole of a long key is not searched.
func cutScheme(value string) (scheme, rest string) {
	const maxScheme = 20
	for i := range min(len(value), maxScheme) {
		if blank(value[i]) {
			return value[:i], trim(value[i:])
		}
	}
	return value, ""
}

func (r *Reader) userName(encoded string) string {
	var err error
	if r.key, err = base64.RawStdEncoding.AppendDecode(r.key[:0], bytesOf(strings.TrimRight(unquote(encoded), "="))); err != nil {
		return ""
	}
	name, _ := cut(stringOf(r.key), ':')
	return name
}

func (r *Reader) parameter(target, name string) string {
	target, _ = cut(target, '#')
	for _, query := cut(target, '?'); query != ""; {
		var pair string
		pair, query = cut(query, '&')
		if found, value := cut(pair, '='); value != "" && unescape(&r.name, found, ' ') == name {
			return r.withPluses(unquote(trim(unescape(&r.key, value, ' '))))
		}
	}
	return ""
}

// withPluses gives one subject whether or not the API reads + as a space. It keeps the +, since base64 keys
// have those, and clients often leave them unescaped.
func (r *Reader) withPluses(key string) string {
	if strings.IndexByte(key, ' ') < 0 {
		return key
	}
	r.key = append(r.key[:0], key...)
	for i, c := range r.key {
		if c == ' ' {
			r.key[i] = '+'
		}
	}
	return stringOf(r.key)
}

func (r *Reader) cookie(headers []Header, name string) string {
	for _, header := range headers {
		if header.Name != "cookie" {
			continue
		}
		// A comma is not allowed in a cookie, and is what joins repeated headers.
		for pair := range strings.FieldsFuncSeq(header.Value, func(c rune) bool { return c == ';' || c == ',' }) {
			if found, value := cut(pair, '='); trim(found) == name && trim(value) != "" {
				return unescape(&r.key, value, '+')
			}
		}
	}
	return ""
}

// unescape undoes percent-encoding, leaving a broken escape as it is, and reads + as plus.
// Unlike net/url it does not allocate.
func unescape(buffer *[]byte, text string, plus byte) string {
	if strings.IndexByte(text, '%') < 0 && strings.IndexByte(text, '+') < 0 {
		return text
	}
	out := (*buffer)[:0]
	for i := 0; i < len(text); i++ {
		c := text[i]
		if decoded, ok := escapeAt(text, i); ok {
			c, i = decoded, i+2
		} else if c == '+' {
			c = plus
		}
		out = append(out, c)
	}
	*buffer = out
	return stringOf(out)
}

// escapeAt reads a %XX that starts at i.
func escapeAt(text string, i int) (c byte, ok bool) {
	if text[i] != '%' || i+2 >= len(text) || !is(text[i+1], hexDigit) || !is(text[i+2], hexDigit) {
		return 0, false
	}
	nibble := func(c byte) byte { return c&0xf + c>>6*9 }
	return nibble(text[i+1])<<4 | nibble(text[i+2]), true
}

// holdsKey reports whether a client repeated its key in text that would be shown.
func holdsKey(text, key string) bool { return len(key) >= minHeldKey && strings.Contains(text, key) }

func unquote(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == '"' && text[last] == '"' {
		return trim(text[1:last])
	}
	return text
}

func cut(text string, separator byte) (before, after string) {
	if i := strings.IndexByte(text, separator); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, ""
}

func blank(c byte) bool { return c == ' ' || c == '\t' }

func trim(text string) string {
	for text != "" && blank(text[0]) {
		text = text[1:]
	}
	for text != "" && blank(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}
