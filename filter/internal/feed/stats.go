package feed

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratewatch/ratewatch/filter"
)

const (
	maxRoutes = 1024
	skewSpan  = int64(time.Minute)
)

// Counter names one of the figures in Stats.
type Counter int

// The counters, which Stats describes.
const (
	Processed Counter = iota
	Logged
	Keyless
	Blocking
	Addressed
	LackingTime
	LackingAddress
	LackingStatus
	LackingHeader
	Unanswered
	BadMetadata
	EmptyStreams
	Malformed
	Panics
	counters
)

// Stats are totals since the start. To tell whether something is still going on, compare two.
type Stats struct {
	Requests int64 // by both intakes
	Logged   int64 // of those, by the access log
	Keyless  int64 // requests in which no source found a key
	Blocking int64 // requests that Envoy held for our reply, since observability_mode is off

	// Addressed counts the requests whose address a rule or key source read. OnlyAddress is that address
	// for as long as they have all had the same one, and otherwise the zero value.
	Addressed   int64
	OnlyAddress netip.Addr

	LackingTime    int64 // requests counted at their arrival, since Envoy sent no request.time
	LackingAddress int64 // requests without the source.address that a rule needs
	LackingStatus  int64 // requests whose status a rule needs, without the status mark or :status
	LackingHeader  int64 // requests without the :path, :authority or :method that a rule needs
	Unanswered     int64 // requests with the status mark whose response never came, as when a client hangs up

	BadMetadata int64   // x-ratewatch-key and x-ratewatch-rules values ignored
	Faults      []Fault // the latest of those, each once, oldest first

	KeylessRoutes []KeylessRoute // by name

	EmptyStreams int64 // ext_proc streams that ended without a request
	Malformed    int64 // messages that were not protobuf
	Panics       int64

	Skew time.Duration // how far an Envoy's clock was ahead of ours, at most, in the last minute
}

// KeylessRoute is a route named in Envoy's configuration that has rules by key and never had a key.
type KeylessRoute struct {
	Name     string
	Requests int64
}

// Stats gives the figures so far.
func (f *Feed) Stats() Stats {
	count := func(counter Counter) int64 { return f.counts[counter].Load() }
	logged := count(Logged)
	return Stats{
		Requests: count(Processed) + logged, Logged: logged, Keyless: count(Keyless), Blocking: count(Blocking),
		Addressed: count(Addressed), OnlyAddress: f.addresses.only(),
		LackingTime: count(LackingTime), LackingAddress: count(LackingAddress), LackingStatus: count(LackingStatus),
		LackingHeader: count(LackingHeader), Unanswered: count(Unanswered),
		BadMetadata: count(BadMetadata), Faults: f.faults.list(), KeylessRoutes: f.routes.keyless(),
		EmptyStreams: count(EmptyStreams), Malformed: count(Malformed), Panics: count(Panics),
		Skew: time.Duration(f.skew.recent(time.Now().UnixNano())),
	}
}

// skew is a recent maximum. Two writers may race, and then either's value will do.
type skew struct{ ahead, at atomic.Int64 }

func (s *skew) note(ahead, now int64) {
	if ahead >= s.recent(now) {
		s.ahead.Store(ahead)
		s.at.Store(now)
	}
}

func (s *skew) recent(now int64) int64 {
	if now-s.at.Load() > skewSpan {
		return 0
	}
	return s.ahead.Load()
}

// addresses knows whether there has been more than one.
type addresses struct {
	first  atomic.Pointer[netip.Addr]
	varied atomic.Bool
}

func (a *addresses) note(address netip.Addr) {
	if a.varied.Load() {
		return
	}
	if a.first.Load() == nil {
		a.first.CompareAndSwap(nil, new(address))
	}
	if *a.first.Load() != address {
		a.varied.Store(true)
	}
}

func (a *addresses) only() netip.Addr {
	if first := a.first.Load(); first != nil && !a.varied.Load() {
		return *first
	}
	return netip.Addr{}
}

// routes follows the first maxRoutes named routes. The map is copied to add one, so that requests take no lock.
type routes struct {
	adding sync.Mutex
	byName atomic.Pointer[map[string]*route]
}

type route struct {
	keyed   atomic.Bool
	keyless atomic.Int64
}

func (r *routes) all() map[string]*route {
	if all := r.byName.Load(); all != nil {
		return *all
	}
	return nil
}

func (r *routes) note(name string, keyed bool) {
	name = name[:min(len(name), filter.MaxRoute)]
	all := r.all()
	found := all[name]
	if found == nil && len(all) < maxRoutes {
		found = r.add(name)
	}
	switch {
	case found == nil || found.keyed.Load():
	case keyed:
		found.keyed.Store(true)
	default:
		found.keyless.Add(1)
	}
}

func (r *routes) add(name string) *route {
	r.adding.Lock()
	defer r.adding.Unlock()
	all := map[string]*route{strings.Clone(name): {}}
	maps.Copy(all, r.all())
	r.byName.Store(&all)
	return all[name]
}

func (r *routes) keyless() (found []KeylessRoute) {
	for name, route := range r.all() {
		if requests := route.keyless.Load(); requests > 0 && !route.keyed.Load() {
			found = append(found, KeylessRoute{filter.RouteName(name), requests})
		}
	}
	slices.SortFunc(found, func(a, b KeylessRoute) int { return cmp.Compare(a.Name, b.Name) })
	return found
}
