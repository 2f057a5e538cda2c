package rules

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratewatch/ratewatch/counters"
)

// DefaultMaxSubjects is the LRU bound of each grouping.
const DefaultMaxSubjects = 2_000_000

// Options are what an engine keeps for life.
type Options struct {
	// MaxSubjects bounds each grouping. Zero means DefaultMaxSubjects.
	MaxSubjects int
	// Sink takes every reading, on the request's own goroutine and under its subject's lock. It must not
	// wait, or call the engine.
	Sink func(Reading)
	// Fleet, if set, is where Flush shares this node's counts.
	Fleet counters.Fleet
}

// File is what the configuration file gives an engine.
type File struct {
	Rules List // already validated
	// KeySource says how keys are made. Counts by key start afresh when it changes.
	KeySource string
	Accounts  Accounts // nil without a plans table
	// Channel says why a rule from Envoy may not notify a channel. Nil allows any.
	Channel func(name string) error
}

// Engine counts requests and judges them by the rules in force. All its methods may be called at once.
type Engine struct {
	maxSubjects int
	sink        func(Reading)
	fleet       counters.Fleet
	offset      atomic.Int64
	revision    atomic.Int64
	loaded      atomic.Pointer[loaded]

	mu         sync.Mutex
	tables     map[uint8]*counters.Table
	activities map[uint64]*activity
	surveys    map[uint64]*survey
	startedAt  int64
	sweptAt    int64

	changes changes
	flusher flusher

	late, notifications atomic.Int64
}

// loaded is the rules in force. It is replaced, never changed.
type loaded struct {
	file   File
	set    *Set
	routes map[routeKey]*routeRules

	indexing sync.Once
	byScope  map[string][]*routeRules // made when first needed
}

// NewEngine makes an engine with no rules.
func NewEngine(options Options) *Engine {
	e := &Engine{
		maxSubjects: cmp.Or(options.MaxSubjects, DefaultMaxSubjects), sink: options.Sink, fleet: options.Fleet,
		tables: map[uint8]*counters.Table{}, activities: map[uint64]*activity{}, surveys: map[uint64]*survey{},
	}
	e.loaded.Store(&loaded{set: &Set{}, routes: map[routeKey]*routeRules{}})
	return e
}

// Load puts a file's rules in force. Rules whose meaning is unchanged keep their counts.
func (e *Engine) Load(file File) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.load(file)
}

func (e *Engine) load(file File) {
	next := &loaded{file: file, routes: map[routeKey]*routeRules{}}
	next.set = newSet(e.compile(file.Rules, origin{keySource: file.KeySource}, file.Accounts), file.Accounts)
	for key, old := range e.loaded.Load().routes {
		next.routes[key] = e.compileRoute(next, key, old.use)
	}
	e.loaded.Store(next)
	e.revision.Add(1)
}

// Revision rises when the rules in force change: at a Load, or at the Tick after Envoy's do.
func (e *Engine) Revision() int64 { return e.revision.Load() }

// FileRules gives the set for a request that brings no rules of its own.
func (e *Engine) FileRules() *Set { return e.loaded.Load().set }

// table expects the lock.
func (e *Engine) table(per Dimension) *counters.Table {
	if e.tables[uint8(per)] == nil {
		e.tables[uint8(per)] = counters.NewTable(e.maxSubjects)
	}
	return e.tables[uint8(per)]
}

func (e *Engine) allTables() map[uint8]*counters.Table {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.tables)
}

// limits gives the file's rules and then Envoy's, the most recently used first.
func (l *loaded) limits() []*limit {
	limits := slices.Clip(l.set.limits)
	for _, route := range l.routesByUse() {
		limits = append(limits, route.own...)
	}
	return limits
}

const sweepEvery = int64(10 * time.Second)

// Tick does the engine's housekeeping. Call it about once a second.
func (e *Engine) Tick(now int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.startedAt = min(cmp.Or(e.startedAt, now), now)
	e.expireRoutes(now)
	limits := e.loaded.Load().limits()
	for _, l := range limits {
		l.activity.expire(now - int64(l.rule.Window))
		l.survey.since.CompareAndSwap(0, now)
	}
	if e.sweptAt <= now && now < e.sweptAt+sweepEvery {
		return
	}
	e.sweptAt = now
	inUse := map[*counters.Counter]bool{}
	e.activities, e.surveys = map[uint64]*activity{}, map[uint64]*survey{}
	for _, l := range limits {
		inUse[l.counter], inUse[l.failing] = true, true
		e.activities[l.activityID()], e.surveys[l.counter.Hash] = l.activity, l.survey
	}
	for _, table := range e.tables {
		table.Sweep(now, inUse)
	}
}

// WriteSnapshot saves the counts that will stay in their windows for longer than `lasting`.
func (e *Engine) WriteSnapshot(to io.Writer, writer string, now int64, lasting time.Duration) error {
	return counters.WriteSnapshot(to, writer, e.allTables(), now, int64(lasting))
}

// ReadSnapshot restores counts before the first request, and gives the id of the writer that saved them.
func (e *Engine) ReadSnapshot(from io.ReaderAt, now int64) (writer string, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return counters.ReadSnapshot(from, func(number uint8) *counters.Table {
		if Dimension(number) >= ByNetwork {
			return nil
		}
		return e.table(Dimension(number))
	}, now)
}

// Stats are an engine's totals.
type Stats struct {
	Notifications int64
	Late          int64 // counts dropped because their ring had moved on
	Tables        map[Dimension]counters.Stats
}

// Stats gives the totals now.
func (e *Engine) Stats() Stats {
	stats := Stats{Notifications: e.notifications.Load(), Late: e.late.Load(), Tables: map[Dimension]counters.Stats{}}
	for per, table := range e.allTables() {
		stats.Tables[Dimension(per)] = table.Stats()
	}
	return stats
}
