package filter

import (
	"hash/maphash"
	"net/http"
	"strings"
	"sync/atomic"
	"unicode/utf8"
)

// MaxRoute is the greatest length of a route, in bytes.
const MaxRoute = 256

const (
	folded   = "{id}"
	elided   = "/..."
	maxDepth = 10
)

var routeSeed = maphash.MakeSeed()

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
	// A route must not show the request's own key. But a client could send a word of the path as its key, to be
	// counted on another route; so a route that other requests have shown stays as it is.
	switch route := r.fold(path, ""); {
	case !holdsKey(route, key):
		if raw.Method != http.MethodOptions { // a browser's preflight is the same client's request, less its key
			f.public.add(route)
		}
		return route
	case f.public.has(route):
		return route
	default:
		return r.fold(path, key)
	}
}

// publicRoutes remembers the hashes of recent routes. Each has one slot, which another may take.
type publicRoutes [1 << 14]atomic.Uint32

func (p *publicRoutes) slot(route string) (slot *atomic.Uint32, tag uint32) {
	hash := maphash.String(routeSeed, route)
	return &p[hash%uint64(len(p))], uint32(hash>>32) | 1
}

func (p *publicRoutes) add(route string) {
	if slot, tag := p.slot(route); slot.Load() != tag { // a write would cost every other core its cached copy
		slot.Store(tag)
	}
}

func (p *publicRoutes) has(route string) bool {
	slot, tag := p.slot(route)
	return slot.Load() == tag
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
