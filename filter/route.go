package filter

import (
	"strings"
	"unicode/utf8"
)

// MaxRoute is the greatest length of a route, in bytes.
const MaxRoute = 256

const (
	folded   = "{id}"
	elided   = "/..."
	maxDepth = 10
)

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
