package alerts

import (
	"cmp"

	"github.com/ratewatch/ratewatch/rules"
)

// Retune brings open alerts under today's rules. current gives a check's latest version, or nil if it is gone.
func (t *Tracker) Retune(current func(*rules.Check) *rules.Check) {
	latest := map[uint64]*rules.Check{}
	for _, check := range t.checks() {
		latest[check.ID] = current(check)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	replan := false
	for id, check := range latest {
		if s := t.standings[id]; s != nil {
			old, removed := s.check, check == nil
			s.check = cmp.Or(check, old)
			replan = replan || s.removed != removed || s.check.Lane != old.Lane || s.check.For != old.For ||
				s.check.Cooldown != old.Cooldown || s.check.Repeat != old.Repeat || s.check.Window != old.Window
			s.removed = removed
		}
	}
	if replan {
		for _, e := range t.episodes {
			e.unstored = true // so that its row follows its rule
		}
		t.replan()
	}
}

func (t *Tracker) checks() (checks []*rules.Check) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.standings {
		checks = append(checks, s.check)
	}
	return checks
}

// Relieve brings forward the end of an episode whose subject is now allowed more, unless it has since
// breached the new limit too.
func (t *Tracker) Relieve(relief rules.Relief, now int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.episodes[Key{relief.Check.ID, relief.SubjectID}]
	if e == nil || e.Threshold != relief.Threshold || e.AboveUntil <= max(now, relief.AboveUntil) {
		return
	}
	e.AboveUntil, e.breachUntil, e.unstored = max(now, relief.AboveUntil), min(e.breachUntil, relief.BreachUntil), true
	if e.index >= 0 {
		t.hasten(e, now)
	}
}
