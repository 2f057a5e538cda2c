package rules

import (
	"context"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/counters"
)

// doubt is a subject to be judged again by the fleet's counts.
type doubt struct {
	observation
	meter   *meter
	failing *counters.Cell // a ratio's failures when it first looked over
	since   int64          // a time after that; zero until Confirm has seen it
}

// surelyKept is how long the fleet's store keeps counts that are written after their window.
const surelyKept = int64(2 * time.Second)

// lapsed says that the store may no longer have the successes to weigh a ratio's failures against.
func (d *doubt) lapsed(now int64) bool {
	return now > max(d.failing.Time()+int64(d.meter.limits[0].rule.Window), d.since+surelyKept)
}

// judgeRatio leaves a ratio that looks over to Confirm. A count that lacks a node's part is only too low, but a
// ratio that lacks a node's successes is too high.
func (e *Engine) judgeRatio(m *meter, merged *merging, o *observation) {
	f, total := &e.flusher, merged.at(merged.latest)
	if e.judgeTotal(m, total, *o, false) != over {
		e.judgeTotal(m, total, *o, true)
	} else if len(f.doubts) < maxChanges {
		failing := new(counters.Merger).Merge(m.failing, merged.failing, merged.latest)
		f.doubts = append(f.doubts, doubt{observation: *o, meter: m, failing: &failing})
	}
}

// Confirm judges the ratios that looked over before `through`, the time up to which every node has shared its
// counts. It weighs the failures known then against the requests known now. Call it after each Flush.
func (e *Engine) Confirm(ctx context.Context, now, through int64) error {
	f := &e.flusher
	if f.forgot.Swap(false) {
		f.doubts = nil
	}
	for i := len(f.doubts) - 1; i >= 0 && f.doubts[i].since == 0; i-- {
		f.doubts[i].since = now
	}
	f.doubts = slices.DeleteFunc(f.doubts, func(d doubt) bool { return d.lapsed(now) })
	ripe := 0
	for ripe < len(f.doubts) && f.doubts[ripe].since <= through {
		ripe++
	}
	if err := e.rejudge(ctx, f.doubts[:ripe]); err != nil {
		return err
	}
	f.doubts = slices.Delete(f.doubts, 0, ripe)
	return nil
}

// Open is a subject with an open alert.
type Open struct {
	Check     *Check // as at its latest breach
	Subject   Subject
	SubjectID SubjectID
	Threshold int64 // at its latest breach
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
			doubts = append(doubts, doubt{subject: one.Subject, id: one.SubjectID, meter: m})
		}
	}
	return e.rejudge(ctx, doubts)
}

func (e *Engine) rejudge(ctx context.Context, doubts []doubt) error {
	var merged merging
	for batch := range slices.Chunk(doubts, flushBatch) {
		trips := make([]counters.Exchange, len(batch))
		for i := range batch {
			trips[i] = batch[i].meter.limits[0].reading(batch[i].id)
		}
		if err := e.fleet.Exchange(ctx, trips); err != nil {
			return err
		}
		for i, d := range batch {
			if merged.load(d.meter.measure, &trips[i]); d.failing != nil {
				if e.flusher.forgot.Load() {
					return nil
				}
				merged.failing = append(merged.failing[:0], *d.failing)
			}
			e.judgeTotal(d.meter, merged.at(merged.latest), d.observation, true)
		}
	}
	return nil
}
