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

// Relieve finds the open alerts whose subjects now have a higher threshold, a better plan or an exemption.
// Requests cannot show that, since one that is within its limits gives no reading.
func (e *Engine) Relieve(ctx context.Context, open []Open) ([]Relief, error) {
	var reliefs []Relief
	limits := map[uint64]*limit{}
	for _, l := range e.distinctLimits() {
		for _, check := range l.checks {
			limits[check.ID] = l
		}
	}
	var eased []Open
	for _, one := range open {
		l := limits[one.Check.ID]
		if l == nil || l.rule.Window != one.Check.Window {
			continue // the counts that could tell are gone
		}
		one.Subject = e.withAccount(one.Subject)
		if threshold, judged := l.thresholdOf(&one.Subject); !judged {
			reliefs = append(reliefs, Relief{Open: one})
		} else if one.Check.share().of(threshold) > one.Threshold {
			eased = append(eased, one)
		}
	}
	var merged merging
	for batch := range slices.Chunk(eased, flushBatch) {
		trips := make([]counters.Exchange, len(batch))
		for i, one := range batch {
			trips[i] = limits[one.Check.ID].reading(one.SubjectID)
		}
		if e.fleet != nil {
			if err := e.fleet.Exchange(ctx, trips); err != nil {
				return reliefs, err
			}
		}
		for i, one := range batch {
			l, share := limits[one.Check.ID], one.Check.share()
			threshold, _ := l.thresholdOf(&one.Subject)
			merged.load(l.measure, &trips[i])
			total := merged.at(merged.latest)
			reading, _ := read(one.Check, total, l.countOf(total), share.of(threshold), share.of(l.clearOf(threshold)))
			reliefs = append(reliefs, Relief{one, reading.BreachUntil, reading.AboveUntil})
		}
	}
	return reliefs, nil
}

// withAccount gives a subject the customer and plan that the plans table has for it now.
func (e *Engine) withAccount(subject Subject) Subject {
	accounts := e.FileRules().accounts
	if accounts != nil && subject.Key != 0 {
		subject.Customer, subject.Plan = accounts.Account(subject.Key)
	} else if roster, ok := accounts.(Roster); ok && subject.Customer != "" {
		subject.Plan, _ = roster.PlanOf(subject.Customer)
	}
	return subject
}
