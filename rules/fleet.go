package rules

import (
	"context"
	"slices"
	"strings"
	"sync"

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

type changes struct {
	mu         sync.Mutex
	list       []change
	overflowed int64
}

func (c *changes) add(g *group, o *observation) bool {
	kept := change{*o, g}
	if !g.per.Has(ByRoute) {
		kept.subject.Route = ""
	}
	kept.subject.Route, kept.requestID = strings.Clone(kept.subject.Route), strings.Clone(o.requestID)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.list) >= maxChanges {
		c.overflowed++
		return false
	}
	c.list = append(c.list, kept)
	return true
}

// flusher is what Flush keeps between calls.
type flusher struct {
	waiting []change // taken from changes and not yet exchanged
	spare   []change
	trips   []counters.Exchange
	shares  []byte
	merging merging
	// A ratio can look over only because another node has not yet flushed its successes, so it is judged
	// again two flushes later.
	doubted, doubtedBefore []doubt
}

type doubt struct {
	observation
	meter *meter
	trip  counters.Exchange
}

// Unflushed gives how many subjects await a flush, and how many changes have ever found no room to wait.
func (e *Engine) Unflushed() (waiting, overflowed int64) {
	e.changes.mu.Lock()
	defer e.changes.mu.Unlock()
	return int64(len(e.changes.list)), e.changes.overflowed
}

// Flush shares the counts that changed and judges those subjects by the fleet's totals. After an error, the
// next call carries on where this one stopped. Only one goroutine may call it.
func (e *Engine) Flush(ctx context.Context) error {
	f := &e.flusher
	if len(f.waiting) == 0 {
		clear(f.spare)
		e.changes.mu.Lock()
		f.spare, e.changes.list = e.changes.list, f.spare[:0]
		e.changes.mu.Unlock()
		f.waiting = f.spare
	}
	for len(f.waiting) > 0 {
		batch := f.waiting[:min(len(f.waiting), flushBatch)]
		if err := e.exchange(ctx, batch); err != nil {
			return err
		}
		f.waiting = f.waiting[len(batch):]
	}
	return e.settleDoubts(ctx)
}

func (e *Engine) exchange(ctx context.Context, batch []change) error {
	f := &e.flusher
	f.trips, f.shares = slices.Grow(f.trips[:0], len(batch))[:len(batch)], f.shares[:0]
	for i := range batch {
		c, trip := &batch[i], &f.trips[i]
		*trip = counters.Exchange{Table: uint8(c.group.per), Stored: counters.Stored{ID: c.id}, Others: trip.Others[:0]}
		if entry, ok := c.group.table.Find(c.id); ok {
			for _, m := range c.group.meters {
				entry.SetChanged(m.counter, false)
			}
			start := len(f.shares)
			f.shares, trip.Expires = entry.AppendShare(f.shares)
			trip.Share, trip.Write = f.shares[start:], trip.Expires > 0
			entry.Unlock()
		}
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

func (e *Engine) judgeChange(m *meter, c *change, trip *counters.Exchange) {
	f := &e.flusher
	if len(trip.Others) == 0 && m.failing == nil {
		return // Observe has judged all there is
	}
	f.merging.load(m.measure, trip)
	own := f.merging.cells[0]
	if own.Count() == 0 || own.Time()+m.counter.Width <= c.time-int64(m.limits[0].rule.Window) {
		return // another of the group's meters changed, and this one has nothing recent
	}
	if m.failing != nil {
		if e.judgeAt(m, &f.merging, c.observation, f.merging.latest, false) == over && len(f.doubted) < maxChanges {
			kept := counters.Exchange{Table: trip.Table, Stored: counters.Stored{ID: trip.ID, Share: slices.Clone(trip.Share)}}
			f.doubted = append(f.doubted, doubt{c.observation, m, kept})
		} else {
			e.judgeAt(m, &f.merging, c.observation, f.merging.latest, true)
		}
		return
	}
	// Another node may have moved on since our last request, so look at both times.
	if own.Time() < f.merging.latest {
		e.judgeAt(m, &f.merging, c.observation, own.Time(), true)
	}
	e.judgeAt(m, &f.merging, c.observation, f.merging.latest, true)
	if count := f.merging.total.cell.Count(); rungOf(count) >= own.Note()[1] {
		if entry, ok := m.table.Find(c.id); ok {
			if cell := entry.Cell(m.counter); cell.Count() > 0 {
				m.survey.note(cell.Note(), count, max(c.time, f.merging.latest))
			}
			entry.Unlock()
		}
	}
}

// judgeAt judges the merged window that ends at a time. The reading is dated by the request, as far as that
// lies in the window's last bucket.
func (e *Engine) judgeAt(m *meter, merged *merging, o observation, at int64, report bool) verdict {
	if m.distinct != 0 || o.time < at || o.time >= at+m.counter.Width {
		o.time = at
	}
	return e.judge(m, merged.at(at), &o, report)
}

func (e *Engine) settleDoubts(ctx context.Context) error {
	f := &e.flusher
	if err := e.rejudge(ctx, f.doubtedBefore); err != nil {
		return err
	}
	f.doubtedBefore, f.doubted = f.doubted, nil
	return nil
}

func (e *Engine) rejudge(ctx context.Context, doubts []doubt) error {
	var merged merging
	for batch := range slices.Chunk(doubts, flushBatch) {
		trips := make([]counters.Exchange, len(batch))
		for i := range batch {
			trips[i] = batch[i].trip
		}
		if err := e.fleet.Exchange(ctx, trips); err != nil {
			return err
		}
		for i, d := range batch {
			merged.load(d.meter.measure, &trips[i])
			e.judgeAt(d.meter, &merged, d.observation, merged.latest, true)
		}
	}
	return nil
}

// Open is a subject with an open alert.
type Open struct {
	Check     *Check
	Subject   Subject
	SubjectID SubjectID
}

// Rejudge reads the fleet's counts afresh and hands the sink a reading for each subject that was above clear
// at its latest request, on whichever node.
func (e *Engine) Rejudge(ctx context.Context, open []Open) error {
	meters := map[uint64]*meter{}
	for _, l := range e.distinctLimits() {
		for _, check := range l.checks {
			only := *l
			only.checks = []*Check{check}
			meters[check.ID] = &meter{measure: l.measure, limits: []*limit{&only}}
		}
	}
	var doubts []doubt
	for _, one := range open {
		if m := meters[one.Check.ID]; m != nil {
			doubts = append(doubts, doubt{observation{subject: one.Subject, id: one.SubjectID}, m, m.limits[0].reading(one.SubjectID)})
		}
	}
	return e.rejudge(ctx, doubts)
}

// Refill writes every subject's counts to a store that lost them. It may run beside Flush.
func (e *Engine) Refill(ctx context.Context, now int64) error {
	for number, table := range e.allTables() {
		for shard := range table.Shares(now) {
			for batch := range slices.Chunk(shard, flushBatch) {
				trips := make([]counters.Exchange, len(batch))
				for i, stored := range batch {
					trips[i] = counters.Exchange{Table: number, Stored: stored, Write: true}
				}
				if err := e.fleet.Exchange(ctx, trips); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// merging adds up one subject's shares for one measure.
type merging struct {
	measure        *measure
	cells, failing []counters.Cell // this node's first
	latest         int64
	total          tally

	cellMerger, failingMerger counters.Merger
}

func (m *merging) load(of *measure, trip *counters.Exchange) {
	m.measure, m.cells, m.failing, m.latest = of, m.cells[:0], m.failing[:0], 0
	m.add(trip.Share)
	for _, share := range trip.Others {
		m.add(share)
	}
}

func (m *merging) add(share counters.Share) {
	if cell := share.Cell(m.measure.counter); cell.Count() > 0 || len(m.cells) == 0 {
		m.cells, m.latest = append(m.cells, cell), max(m.latest, cell.Time())
	}
	if m.measure.failing != nil {
		m.failing = append(m.failing, share.Cell(m.measure.failing))
	}
}

func (m *merging) at(at int64) tally {
	m.total = tally{cell: m.cellMerger.Merge(m.measure.counter, m.cells, at)}
	if m.measure.failing != nil {
		m.total.failing = m.failingMerger.Merge(m.measure.failing, m.failing, at)
	}
	return m.total
}
