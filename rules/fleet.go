package rules

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ratewatch/ratewatch/counters"
)

const (
	// maxChanges bounds the subjects that await a flush. Beyond it, counts reach the fleet by Refill.
	maxChanges = 200_000
	// flushBatch is as many subjects as go to the store in one pipeline.
	flushBatch = 1000
)

// change is a subject with counts that the fleet has not had, and the first request that changed them.
type change struct {
	observation
	group *group
}

// changes are kept in batches, so that no request pays for growing a list, and an outage's memory goes back.
type changes struct {
	mu         sync.Mutex
	batches    [][]change
	count      int
	overflowed int64
}

var spareBatches = sync.Pool{New: func() any { return new([flushBatch]change) }}

func (c *changes) add(g *group, o *observation) bool {
	kept := change{*o, g}
	if !g.per.Has(ByRoute) {
		kept.subject.Route = ""
	}
	kept.subject.Route, kept.requestID = strings.Clone(kept.subject.Route), strings.Clone(o.requestID)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count >= maxChanges {
		c.overflowed++
		return false
	}
	if c.count%flushBatch == 0 {
		spare, _ := spareBatches.Get().(*[flushBatch]change)
		c.batches = append(c.batches, spare[:0])
	}
	last := &c.batches[len(c.batches)-1]
	*last = append(*last, kept)
	c.count++
	return true
}

// flusher is what Flush keeps between calls.
type flusher struct {
	waiting [][]change // taken from changes and not yet exchanged
	doubts  []doubt    // oldest first
	merging merging
	// forgot says that counts were forgotten, so the failures in doubts would be weighed against too few requests.
	forgot atomic.Bool

	// writing is held from reading a share to storing it, so that an older share never replaces a newer.
	writing sync.Mutex
	trips   []counters.Exchange
	shares  []byte
}

// Unflushed gives how many subjects await a flush, and how many changes have ever found no room to wait.
func (e *Engine) Unflushed() (waiting, overflowed int64) {
	e.changes.mu.Lock()
	defer e.changes.mu.Unlock()
	return int64(e.changes.count), e.changes.overflowed
}

// Flush shares the counts that changed before the call, and judges those subjects by the fleet's totals. After an
// error, the next call carries on where this one stopped. It and Confirm are for one goroutine.
func (e *Engine) Flush(ctx context.Context) error {
	if err := e.drain(ctx); err != nil {
		return err
	}
	e.changes.mu.Lock()
	e.flusher.waiting, e.changes.batches, e.changes.count = e.changes.batches, nil, 0
	e.changes.mu.Unlock()
	return e.drain(ctx)
}

func (e *Engine) drain(ctx context.Context) error {
	for f := &e.flusher; len(f.waiting) > 0; {
		batch := f.waiting[0]
		if err := e.exchange(ctx, batch); err != nil {
			return err
		}
		clear(batch)
		spareBatches.Put((*[flushBatch]change)(batch[:flushBatch]))
		f.waiting[0], f.waiting = nil, f.waiting[1:]
	}
	return nil
}

func (e *Engine) exchange(ctx context.Context, batch []change) error {
	f := &e.flusher
	f.begin(len(batch))
	defer f.writing.Unlock()
	for i := range batch {
		f.pack(i, batch[i].group, batch[i].id)
	}
	if err := e.fleet.Exchange(ctx, f.trips); err != nil {
		return err
	}
	for i := range batch {
		for _, m := range batch[i].group.meters {
			e.judgeChange(m, &batch[i], &f.trips[i])
		}
	}
	return nil
}

// begin locks writing, and makes room for a batch.
func (f *flusher) begin(subjects int) {
	f.writing.Lock()
	f.trips, f.shares = slices.Grow(f.trips[:0], subjects)[:subjects], f.shares[:0]
}

// pack puts a subject's share in the batch. From then on, the group's meters count as unchanged.
func (f *flusher) pack(i int, g *group, id counters.ID) {
	trip := &f.trips[i]
	*trip = counters.Exchange{Table: uint8(g.per), ID: id, Others: trip.Others[:0]}
	if entry, ok := g.table.Find(id); ok {
		for _, m := range g.meters {
			entry.SetChanged(m.counter, false)
		}
		start := len(f.shares)
		f.shares, trip.Expires = entry.AppendShare(f.shares)
		trip.Share, trip.Write = f.shares[start:], trip.Expires > 0
		entry.Unlock()
	}
}

func (e *Engine) judgeChange(m *meter, c *change, trip *counters.Exchange) {
	if len(trip.Others) == 0 && m.failing == nil {
		return // Observe has judged all there is
	}
	merged := &e.flusher.merging
	merged.load(m.measure, trip)
	own := merged.cells[0]
	if len(merged.cells) == 1 && m.failing == nil {
		return // the others have nothing in this window
	}
	if own.Count() == 0 || own.Time()+m.counter.Width <= c.time-int64(m.limits[0].rule.Window) {
		return // another of the group's meters changed, and this one has nothing recent
	}
	if m.failing != nil {
		e.judgeRatio(m, merged, &c.observation)
		return
	}
	// Another node may have moved on since our last request, so look at both times.
	if own.Time() < merged.latest {
		e.judgeTotal(m, merged.at(own.Time()), c.observation, true)
	}
	total := merged.at(merged.latest)
	e.judgeTotal(m, total, c.observation, true)
	if count := total.cell.Count(); count > own.Count() && rungOf(count) >= own.Note()[1] {
		if entry, ok := m.table.Find(c.id); ok {
			if cell := entry.Cell(m.counter); cell.Count() > 0 {
				m.survey.note(cell.Note(), count, max(c.time, merged.latest))
			}
			entry.Unlock()
		}
	}
}

// judgeTotal judges a merged window. The reading is dated by the request, as far as that lies in the window's
// last bucket.
func (e *Engine) judgeTotal(m *meter, total tally, o observation, report bool) verdict {
	if at := total.cell.Time(); m.distinct != 0 || o.time < at || o.time >= at+m.counter.Width {
		o.time = at
	}
	return e.judge(m, total, &o, report)
}

// Refill writes every subject's counts to a store that lost them. It may run beside Flush.
func (e *Engine) Refill(ctx context.Context, now int64) error {
	for per, table := range e.allTables() {
		for shard := range table.Subjects(now) {
			for batch := range slices.Chunk(shard, flushBatch) {
				if err := e.rewrite(ctx, &group{per: Dimension(per), table: table}, batch); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (e *Engine) rewrite(ctx context.Context, g *group, batch []counters.ID) error {
	f := &e.flusher
	f.begin(len(batch))
	defer f.writing.Unlock()
	for i := range batch {
		f.pack(i, g, batch[i])
	}
	return e.fleet.Exchange(ctx, f.trips)
}
