package logs

import (
	"hash/maphash"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/rules"
)

const (
	errConnection  = badLine("a TCP connection, not a request")
	errFingerprint = badLine("the fingerprint is not 16 or 64 hex digits")
	errStatus      = badLine("the status is not a number")
)

// record is a request made small, since five minutes of them wait to be put in order.
type record struct {
	time    int64
	key     rules.Key
	address netip.Addr
	*kind
}

// kind is the part of a request that many have in common.
type kind struct {
	route, host, method, path string
	status                    int
}

func (r *record) fill(into *rules.Request) {
	into.Time, into.Stage, into.Key, into.Address = r.time, rules.Whole, r.key, r.address
	into.Route, into.Host, into.Method, into.Path, into.Status = r.route, r.host, r.method, r.path, r.status
}

// converter makes records of one file's entries.
type converter struct {
	*layout
	times  clock
	reader filter.Reader
	raw    filter.Raw
	kinds  [1 << 12]*kind // recent ones, by hash
	seed   maphash.Seed
}

func newConverter(layout *layout) *converter {
	return &converter{layout: layout, times: clock{dates: layout.Dates}, seed: maphash.MakeSeed()}
}

func (c *converter) convert(found entry) (record, error) {
	when, err := c.time(found)
	if err != nil {
		return record{}, err
	}
	c.fillRaw(found)
	var request rules.Request
	if request.Status, err = c.status(found[statusField]); err != nil {
		return record{}, err
	}
	c.reader.Read(c.Filter, c.sources, c.Needs, &c.raw, &request)
	fingerprint := found[fingerprintField]
	if strings.HasPrefix(found[keyField], "sha256:") {
		fingerprint = found[keyField]
	}
	if fingerprint != "" {
		if request.Key, err = rules.ParseKey(fingerprint); err != nil {
			return record{}, errFingerprint
		}
	}
	return record{when, request.Key, request.Address, c.kind(&request)}, nil
}

func (c *converter) time(found entry) (int64, error) {
	text, date := found[timeField], found[dateField]
	if date != "" && strings.Contains(text[:min(len(text), len("15:"))], ":") {
		text = date + " " + text
	}
	// Bare timestamps are seconds by definition.
	if err := c.times.checkSerial(text); err != nil && found[fingerprintField] != oneKey {
		return 0, err
	}
	return c.times.parse(text)
}

func (c *converter) status(text string) (int, error) {
	if text == "0" && c.raw.Method == "" && c.raw.Target == "" {
		return 0, errConnection
	}
	if text == "" || !c.Needs.Has(rules.NeedsStatus) {
		return 0, nil
	}
	// A table with gaps in a column of numbers is often saved as 200.0.
	if status, err := strconv.ParseFloat(text, 64); err == nil && status >= 0 && status < 1000 {
		return int(status), nil
	}
	return 0, errStatus
}

func (c *converter) fillRaw(found entry) {
	c.raw = filter.Raw{
		Method: strings.ToUpper(found[methodField]), Target: found[pathField], Authority: found[hostField], Headers: c.raw.Headers[:0],
		Peer: found[addressField], ForwardedFor: found[forwardedField], Route: found[routeField], ProxyRoute: found[proxyRouteField],
	}
	raw := &c.raw
	if method, target := requestLine(found[requestField]); method != "" {
		raw.Method, raw.Target = method, target
	}
	if query := found[queryField]; query != "" && !strings.Contains(raw.Target, "?") {
		raw.Target += "?" + strings.TrimPrefix(query, "?")
	}
	if received := found[receivedField]; received != "" {
		raw.ForwardedFor = strings.TrimSuffix(received+","+raw.Peer, ",")
	}
	if raw.Peer == "" { // Envoy's default format has the peer only here
		raw.Peer = raw.ForwardedFor[strings.LastIndexByte(raw.ForwardedFor, ',')+1:]
	}
	for _, carried := range c.carriers {
		if value := found[carried.field]; value != "" {
			raw.Headers = append(raw.Headers, filter.Header{Name: carried.header, Value: value})
		}
	}
}

// requestLine gives nothing for a line that is not HTTP, such as a TLS greeting. It is still a request from its address.
func requestLine(line string) (method, target string) {
	method, target, _ = strings.Cut(line, " ")
	for i := range len(method) {
		if method[i] < 'A' || method[i] > 'Z' {
			return "", ""
		}
	}
	target, _, _ = strings.CutLast(target, " ")
	return method, target
}

// kind gives a copy of the request's strings, shared with a recent request that had the same.
func (c *converter) kind(request *rules.Request) *kind {
	wanted := kind{route: request.Route, host: request.Host, status: request.Status}
	if c.Needs.Has(rules.NeedsMethod) {
		wanted.method = request.Method
	}
	if c.Needs.Has(rules.NeedsPath) {
		wanted.path = request.Path
	}
	kept := &c.kinds[maphash.Comparable(c.seed, wanted)%uint64(len(c.kinds))]
	if *kept == nil || **kept != wanted {
		*kept = &kind{strings.Clone(wanted.route), strings.Clone(wanted.host), strings.Clone(wanted.method), strings.Clone(wanted.path), wanted.status}
	}
	return *kept
}
