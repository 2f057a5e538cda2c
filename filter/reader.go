package filter

import "github.com/ratewatch/ratewatch/rules"

const maxRequestID = 128

// Header is one request header. A repeated header may be several of these, or one joined with commas.
type Header struct {
	Name  string // in lower case
	Value string
}

// Claims are the verified claims of a request's JWT.
type Claims interface {
	// AppendClaim appends a claim's value as text, or nothing if there is no such claim.
	AppendClaim(to []byte, name string) []byte
}

// Raw is a request as a source found it, secrets included. An empty field is unknown.
type Raw struct {
	Method       string
	Authority    string // the host, perhaps with a port
	Target       string // the path with its query, or a whole URL
	Headers      []Header
	Claims       Claims
	Peer         string // the address that the proxy trusts, with or without a port
	ForwardedFor string // x-forwarded-for, as the proxy passes it on
	ID           string // x-request-id
	Route        string // x-ratewatch-route, which comes before templates
	ProxyRoute   string // the proxy's own name for the route, which comes after them
}

// Reader holds the buffers that make reading free of allocation. Its zero value is ready. It serves one
// goroutine, and a request's strings are good until its next Read.
type Reader struct{ key, name, path, route, host []byte }

// Read fills in a request's Key, ID and Method, and those of Address, Host, Path and Route that are needed.
// Nil sources mean the filter's own.
func (r *Reader) Read(f *Filter, sources Sources, needs rules.Needs, raw *Raw, into *rules.Request) {
	if sources == nil {
		sources = f.sources
	}
	key := r.findKey(f, sources, raw)
	into.Key = f.Fingerprint(key)
	into.Method = raw.Method
	if into.ID = raw.ID; len(raw.ID) > maxRequestID || !printable(raw.ID) || raw.ID == key || holdsKey(raw.ID, key) {
		into.ID = ""
	}
	if needs.Has(rules.NeedsAddress) {
		into.Address = f.Address(raw)
	}
	if needs.Has(rules.NeedsHost) {
		into.Host = r.hostOf(raw.Authority)
	}
	if needs.Has(rules.NeedsPath | rules.NeedsRoute) {
		into.Path = r.pathOf(raw.Target)
	}
	if needs.Has(rules.NeedsRoute) {
		into.Route = r.routeOf(f, raw, into.Path, key)
	}
}

func printable(text string) bool {
	for i := range len(text) {
		if text[i]-' ' > '~'-' ' {
			return false
		}
	}
	return true
}
