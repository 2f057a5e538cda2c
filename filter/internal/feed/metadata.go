package feed

import (
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/rules"
)

const (
	maxKeyTexts = 1024
	maxFaults   = 256
)

// reading is a filter, with the key sources that Envoy's configuration has named since it was set.
type reading struct {
	filter *filter.Filter
	keys   keys
	named  *lru.Cache[string, *keys]
}

// keys are key sources with what follows from them, or the reason that their text was refused.
type keys struct {
	sources filter.Sources
	name    string
	needs   rules.Needs
	err     error
}

func newReading(with *filter.Filter) *reading {
	named, _ := lru.New[string, *keys](maxKeyTexts) // fails only for a size below one
	return &reading{filter: with, keys: newKeys(with, with.Sources()), named: named}
}

func newKeys(with *filter.Filter, sources filter.Sources) keys {
	k := keys{sources: sources, name: with.KeySource(sources)}
	if sources.Has(filter.FromIP) {
		k.needs = rules.NeedsAddress
	}
	return k
}

func (r *reading) parse(text string) *keys {
	if found, ok := r.named.Get(text); ok {
		return found
	}
	sources, err := filter.ParseSources(text)
	parsed := newKeys(r.filter, sources)
	parsed.err = err
	r.named.Add(text, &parsed)
	return &parsed
}

// Configure applies what Envoy's configuration says of a route, after Begin. What is absent or bad is left
// as the file has it. The strings are kept, so they must not point into a message.
func (b *Batch) Configure(route, keyText, rulesText string) {
	if keyText != "" {
		if named := b.reading.parse(keyText); named.err != nil {
			b.refuse(faultID{route, filter.MetadataKey, keyText}, named.err)
		} else {
			b.keys = named
			b.needs |= named.needs
		}
	}
	if rulesText == "" && route == "" {
		return // a named route is always passed on, since that is how the removal of its rules shows
	}
	set, err := b.feed.engine.RouteRules(route, b.keys.name, rulesText)
	if err != nil {
		b.refuse(faultID{route, filter.MetadataRules, rulesText}, err)
		return
	}
	b.rules, b.needs = set, set.Needs()|b.keys.needs
}

func (b *Batch) refuse(id faultID, err error) {
	b.Add(BadMetadata)
	b.feed.faults.note(id, err, time.Unix(0, b.now))
}

// Fault is a piece of Envoy's configuration that was refused.
type Fault struct {
	Route    string // x-ratewatch-route, if it was set
	Name     string // x-ratewatch-key or x-ratewatch-rules
	Err      error
	LastSeen time.Time
}

type faultID struct{ route, name, text string }

// faults remembers the latest faults, so that each is logged once.
type faults struct {
	log    *slog.Logger
	logged *rate.Limiter // for when there are more faults than are remembered
	mu     sync.Mutex
	known  *simplelru.LRU[faultID, Fault]
}

func newFaults(log *slog.Logger) *faults {
	known, _ := simplelru.NewLRU[faultID, Fault](maxFaults, nil) // fails only for a size below one
	return &faults{log: log, logged: rate.NewLimiter(1, maxFaults), known: known}
}

func (f *faults) note(id faultID, err error, now time.Time) {
	fault := Fault{Route: filter.RouteName(id.route), Name: id.name, Err: err, LastSeen: now}
	f.mu.Lock()
	known := f.known.Contains(id)
	f.known.Add(id, fault)
	f.mu.Unlock()
	if !known && f.logged.AllowN(now, 1) {
		f.log.Error("ignoring bad metadata in Envoy's configuration; the file's settings apply", "metadata", id.name, "route", fault.Route, "error", err)
	}
}

func (f *faults) list() []Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.known.Values()
}
