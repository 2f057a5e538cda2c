package rules

import (
	"context"
	"slices"

	"github.com/ratewatch/ratewatch/counters"
)

// Relief is an open alert whose subject is now allowed more, with the times at which its count falls to the
// new threshold and the new clear.
type Relief struct {
	Open
	BreachUntil, AboveUntil int64
}

// easing is an open alert with the limit that now allows its subject more.
type easing struct {
	Open
	limit     *limit
	threshold int64
}

// Relieve finds the open alerts whose subjects now have a higher threshold, a better plan or an exemption.
// Requests cannot show that, since one that is within its limits gives no reading.
func (e *Engine) Relieve(ctx context.Context, open []Open) (reliefs []Relief, err error) {
	versions := e.loaded.Load().versionsInForce()
	var eased []easing
	for _, one := range open {
		limits := versions[one.Check.ID]
		if limits == nil || slices.ContainsFunc(limits, func(l *limit) bool { return l.rule.Window != one.Check.Window }) {
			continue // the counts that could tell are gone
		}
		one.Subject = e.withAccount(one.Subject)
		if l, threshold := strictest(limits, &one.Subject); l == nil {
			reliefs = append(reliefs, Relief{Open: one})
		} else if one.Check.share().of(threshold) > one.Threshold {
			eased = append(eased, easing{one, l, threshold})
		}
	}
	var merged merging
	for batch := range slices.Chunk(eased, flushBatch) {
		trips := make([]counters.Exchange, len(batch))
		for i, one := range batch {
			trips[i] = one.limit.reading(one.SubjectID)
		}
		if e.fleet != nil {
			if err := e.fleet.Exchange(ctx, trips); err != nil {
				return reliefs, err
			}
		}
		for i, one := range batch {
			l, share := one.limit, one.Check.share()
			merged.load(l.measure, &trips[i])
			total := merged.at(merged.latest)
			reading, _ := read(one.Check, total, l.countOf(total), share.of(one.threshold), share.of(l.clearOf(one.threshold)))
			reliefs = append(reliefs, Relief{one.Open, reading.BreachUntil, reading.AboveUntil})
		}
	}
	return reliefs, nil
}

// versionsInForce gives each check's limits. One from Envoy has several in a rollout, or when routes share it.
func (l *loaded) versionsInForce() map[uint64][]*limit {
	limits, versions := slices.Clone(l.set.limits), map[uint64][]*limit{}
	for _, route := range l.routes {
		if !route.use.replaced.Load() {
			limits = append(limits, route.own...)
		}
	}
	for _, one := range limits {
		for _, check := range one.checks {
			versions[check.ID] = append(versions[check.ID], one)
		}
	}
	return versions
}

// strictest gives nil if none of the limits judges the subject.
func strictest(limits []*limit, subject *Subject) (found *limit, lowest int64) {
	for _, l := range limits {
		if threshold, judged := l.thresholdOf(subject); judged && (found == nil || threshold < lowest) {
			found, lowest = l, threshold
		}
	}
	return found, lowest
}

// withAccount gives a subject the customer and plan that the plans table has for it now.
func (e *Engine) withAccount(subject Subject) Subject {
	accounts := e.FileRules().accounts
	if accounts != nil && subject.Key != 0 {
		subject.Customer, subject.Plan = accounts.Account(subject.Key)
	} else if roster, ok := accounts.(Roster); ok && subject.Customer != "" {
		// With keys on several plans, only the plan that it was judged by says anything.
		if _, mixed := slices.BinarySearch(roster.Mixed(), subject.Customer); !mixed {
			subject.Plan, _ = roster.PlanOf(subject.Customer)
		}
	}
	return subject
}
