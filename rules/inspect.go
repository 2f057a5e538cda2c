package rules

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/ratewatch/ratewatch/counters"
)

// RuleInfo describes a rule in force.
type RuleInfo struct {
	// ID is the same on every node that has the rule.
	ID string `json:"id"`
	// Checks has one check for each level. They share the rule's name, origin, window and grouping.
	Checks    []*Check `json:"checks"`
	Threshold *int64   `json:"threshold,omitempty"`
	Tiered    bool     `json:"tiered,omitempty"` // whether some subjects have thresholds of their own
	When      When     `json:"when,omitzero"`
	Needs     Needs    `json:"-"`
	Matched   bool     `json:"matched"` // whether it has counted any request
	Breaches  int64    `json:"breaches"`
	// Doubts are sentences on where the rule and the plans table disagree.
	Doubts []string `json:"doubts,omitempty"`
}

func (l *limit) id() string { return strconv.FormatUint(l.checks[0].ID, 16) }

func (l *limit) info() RuleInfo {
	return RuleInfo{
		ID: l.id(), Checks: l.checks, Threshold: l.rule.Threshold, Tiered: !l.rule.Thresholds.empty(), When: l.when, Needs: l.rule.Needs(),
		Matched: l.activity.matched.Load(), Breaches: l.activity.breaches.Load(), Doubts: l.doubts(),
	}
}

// distinctLimits keeps only the latest version of a rule that is being rolled out.
func (e *Engine) distinctLimits() []*limit {
	in, seen := e.loaded.Load(), map[uint64]bool{}
	limits := slices.DeleteFunc(slices.Clone(in.limits()), func(l *limit) bool {
		older := seen[l.checks[0].ID]
		seen[l.checks[0].ID] = true
		return older
	})
	slices.SortStableFunc(limits[len(in.set.limits):], func(a, b *limit) int {
		return cmp.Or(cmp.Compare(a.checks[0].Scope, b.checks[0].Scope), cmp.Compare(a.rule.Name, b.rule.Name))
	})
	return limits
}

// Rules describes the rules in force: the file's in order, then Envoy's.
func (e *Engine) Rules() []RuleInfo {
	infos := []RuleInfo{}
	for _, l := range e.distinctLimits() {
		infos = append(infos, l.info())
	}
	return infos
}

// HasCounted reports whether any rule in force has counted a request.
func (e *Engine) HasCounted() bool {
	return slices.ContainsFunc(e.loaded.Load().limits(), func(l *limit) bool { return l.activity.matched.Load() })
}

// Usage is where a subject stands against a rule now.
type Usage struct {
	RuleID    string  `json:"rule_id"`
	Rule      string  `json:"rule"`
	Subject   Subject `json:"subject"`
	Count     int64   `json:"count"`
	Threshold int64   `json:"threshold"`
	Share     float64 `json:"share"`             // of the threshold
	Failing   int64   `json:"failing,omitempty"` // for a ratio rule
	Shape     []int64 `json:"shape,omitempty"`
}

// Leaders names, for each rule's id, the subjects that this node has lately seen nearest their thresholds.
func (e *Engine) Leaders() map[string][]Subject {
	leaders := map[string][]Subject{}
	for _, l := range e.distinctLimits() {
		leaders[l.id()] = l.activity.subjects()
	}
	return leaders
}

// Lookup names, for each rule's id, a subject that the given parts are enough for. Pass it to Usage.
func (e *Engine) Lookup(parts Subject) map[string][]Subject {
	parts = e.withAccount(parts)
	subjects := map[string][]Subject{}
	for _, l := range e.distinctLimits() {
		if per := l.rule.Grouping(); per != 0 && per&^parts.has() == 0 {
			subjects[l.id()] = []Subject{parts.only(per)}
		}
	}
	return subjects
}

// Usage reads the counts of subjects, given by rule id, highest share first within each rule. They are the
// fleet's if there is one; if it cannot be reached they are this node's, and the error says why.
func (e *Engine) Usage(ctx context.Context, subjects map[string][]Subject, now int64) ([]Usage, error) {
	usages := []Usage{}
	var limits []*limit
	var trips []counters.Exchange
	for _, l := range e.distinctLimits() {
		for subject := range setOf(subjects[l.id()]) {
			if threshold, judged := l.thresholdOf(&subject); judged {
				usages = append(usages, Usage{RuleID: l.id(), Rule: l.rule.Name, Subject: subject, Threshold: threshold})
				limits, trips = append(limits, l), append(trips, l.reading(subject.id(l.rule.Grouping())))
			}
		}
	}
	var err error
	if e.fleet != nil && len(trips) > 0 {
		err = e.fleet.Exchange(ctx, trips)
	}
	var m merging
	order := map[string]int{}
	for i, l := range limits {
		m.load(l.measure, &trips[i])
		t, u := m.at(now), &usages[i]
		u.Count, u.Failing, u.Shape = l.countOf(t), t.failing.Count(), t.cell.Shape(shapeSteps)
		u.Share, order[u.RuleID] = shareOf(u.Count, u.Threshold), i
	}
	slices.SortFunc(usages, func(a, b Usage) int {
		return cmp.Or(cmp.Compare(order[a.RuleID], order[b.RuleID]), cmp.Compare(b.Share, a.Share), cmp.Compare(a.Subject.String(), b.Subject.String()))
	})
	return usages, err
}

// reading prepares a trip that only reads, with this node's own counts beside it.
func (l *limit) reading(id counters.ID) counters.Exchange {
	trip := counters.Exchange{Table: uint8(l.rule.Grouping()), ID: id}
	if entry, ok := l.table.Find(id); ok {
		trip.Share, trip.Expires = entry.AppendShare(nil)
		entry.Unlock()
	}
	return trip
}
