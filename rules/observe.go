package rules

import (
	"github.com/ratewatch/ratewatch/counters"
)

// observation is a request on its way through the rules.
type observation struct {
	subject   Subject // with every part that the request has
	id        counters.ID
	time      int64
	requestID string
	trace     Trace
}

// tally is what a meter holds for a subject.
type tally struct{ cell, failing counters.Cell }

// Observe counts a request and hands every reading to the sink. It reports whether any rule was breached.
// It waits for nothing but other calls that touch the same shard.
func (e *Engine) Observe(r *Request) (breached bool) {
	set := r.Rules
	if set == nil {
		set = e.FileRules()
	}
	o := observation{
		subject: Subject{Key: r.Key, Route: r.Route, Address: Address(r.Address.Unmap().WithZone(""))},
		time:    e.Clock(r.Time), requestID: r.ID, trace: r.Trace,
	}
	if o.time < 0 {
		e.late.Add(1)
		return false
	}
	if set.accounts != nil && r.Key != 0 {
		o.subject.Customer, o.subject.Plan = set.accounts.Account(r.Key)
	}
	has := o.subject.has()
	for _, g := range set.groups {
		if g.per&^has == 0 && e.observeGroup(g, r, &o, has) {
			breached = true
		}
	}
	if breached {
		e.notifications.Add(1)
	}
	return breached
}

func (e *Engine) observeGroup(g *group, r *Request, o *observation, has Dimension) (breached bool) {
	var entry counters.Entry
	locked, changed := false, false
	for m := range g.metersOf(r.Route) {
		if m.stage&r.Stage == 0 || m.requires&^has != 0 || m.filtered && !m.when.matches(r) || m.exempt.cover(&o.subject) {
			continue
		}
		if !locked {
			o.id = o.subject.id(g.per)
			entry, locked = g.table.Lock(o.id, o.time), true
		}
		t, counted := m.count(&entry, r, o)
		if !counted {
			e.late.Add(1)
			continue
		}
		m.noteInSurvey(t, o)
		if e.fleet != nil && !entry.SetChanged(m.counter, true) {
			changed = true
		}
		// One node's counts are a lower bound on the fleet's, but its ratio says nothing of the fleet's.
		report := e.fleet == nil || m.failing == nil
		verdict := e.judge(m, t, o, report)
		if verdict >= halfway {
			entry.KeepUntil(t.cell.AboveUntil(0))
		}
		breached = breached || report && verdict == over
	}
	if changed && !e.changes.add(g, o) {
		for _, m := range g.meters {
			entry.SetChanged(m.counter, false)
		}
	}
	if locked {
		entry.Unlock()
	}
	return breached
}

func (m *meter) count(entry *counters.Entry, r *Request, o *observation) (t tally, counted bool) {
	if m.distinct != 0 {
		t.cell, counted = entry.See(m.counter, o.time, o.subject.value(m.distinct), m.keep)
		return t, counted
	}
	if t.cell, counted = entry.Add(m.counter, o.time, 1); counted && m.failing != nil {
		var failed uint32
		if hasStatus(m.statuses, r.Status) {
			failed = 1
		}
		t.failing, _ = entry.Add(m.failing, o.time, failed)
		t.cell = entry.Cell(m.counter)
	}
	return t, counted
}

// countOf leaves out the extra bucket that a ratio's denominator has.
func (m *measure) countOf(t tally) int64 {
	if m.failing != nil {
		return t.cell.Count() - t.cell.Bucket(m.failing.Buckets)
	}
	return t.cell.Count()
}

type verdict uint8

const (
	calm verdict = iota
	halfway
	over
)

// judge is the one place where counts meet thresholds, for one node and for the fleet.
func (e *Engine) judge(m *meter, t tally, o *observation, report bool) (worst verdict) {
	count := m.countOf(t)
	for _, l := range m.limits {
		threshold, judged := l.thresholdOf(&o.subject)
		l.activity.note(o, l.checks[0].Per, count, threshold, judged)
		if !judged {
			continue
		}
		// A subject's first request never makes it busy, or one-off keys would under a threshold of 2.
		if 2*count >= l.lowest.of(threshold) && count > 1 {
			worst = max(worst, halfway)
		}
		clearAt := l.clearOf(threshold)
		if count <= l.lowest.of(clearAt) {
			continue
		}
		for _, check := range l.checks {
			reading, above := read(check, t, count, check.share().of(threshold), check.share().of(clearAt))
			if !above {
				continue
			}
			if reading.Breach {
				worst = over
			}
			if report {
				e.report(l, &reading, o)
			}
		}
	}
	return worst
}

func (l *limit) thresholdOf(s *Subject) (int64, bool) {
	if l.excused.cover(s) {
		return 0, false
	}
	return l.rule.thresholdOf(s)
}

// clearOf keeps the rule's proportion of clear to threshold for a subject with a threshold of its own.
func (l *limit) clearOf(threshold int64) int64 {
	if l.rule.Clear == nil || *l.rule.Threshold == 0 {
		return threshold
	}
	return int64(uint64(*l.rule.Clear) * uint64(threshold) / uint64(*l.rule.Threshold))
}

func read(check *Check, t tally, count, threshold, clearAt int64) (reading Reading, above bool) {
	if count <= clearAt {
		return reading, false
	}
	reading = Reading{Check: check, Count: count, Threshold: threshold, Breach: count > threshold, cell: t.cell}
	if check.Ratio == 0 {
		reading.BreachUntil, reading.AboveUntil = t.cell.AboveUntil(threshold), t.cell.AboveUntil(clearAt)
		return reading, true
	}
	reading.Failing, reading.Total, reading.cell = t.failing.Count(), t.cell.Count(), t.failing
	reading.BreachUntil = min(t.cell.AboveUntil(threshold), t.failing.AboveUntil(check.Ratio.of(reading.Total)))
	reading.AboveUntil, reading.Breach = reading.BreachUntil, reading.BreachUntil != 0
	return reading, true
}

func (e *Engine) report(l *limit, reading *Reading, o *observation) {
	reading.Subject, reading.SubjectID = o.subject.only(reading.Check.Per), o.id
	reading.Time, reading.RequestID, reading.Trace = o.time, o.requestID, o.trace
	if reading.Breach {
		l.activity.breaches.Add(1)
	}
	e.sink(*reading)
}
