package alerts

import (
	"cmp"
	"slices"

	"github.com/ratewatch/ratewatch/rules"
)

// Open lists the episodes that are followed.
func (t *Tracker) Open() []rules.Open {
	t.mu.Lock()
	defer t.mu.Unlock()
	open := make([]rules.Open, 0, len(t.episodes))
	for _, e := range t.episodes {
		open = append(open, e.Open())
	}
	return open
}

// Worst gives the rule's firing alerts with the highest peaks, highest first.
func (t *Tracker) Worst(rule string, most int) []Alert {
	t.mu.Lock()
	defer t.mu.Unlock()
	var worst []Alert
	for _, e := range t.episodes {
		if e.Version == 0 || len(worst) == most && e.Peak <= worst[most-1].Peak || e.standing.check.Rule != rule {
			continue
		}
		place, _ := slices.BinarySearchFunc(worst, e.Peak, func(a Alert, peak int64) int { return cmp.Compare(peak, a.Peak) })
		worst = slices.Insert(worst, place, e.now())[:min(len(worst)+1, most)]
	}
	return worst
}

// Live gives an open alert as this node knows it now, which is fresher than its stored row.
func (t *Tracker) Live(key Key) (Alert, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.episodes[key]
	if e == nil {
		return Alert{}, false
	}
	return e.now(), true
}

// Stats gives how many episodes are followed, and how many breaches have found the cap reached.
func (t *Tracker) Stats() (open, overflowed int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return int64(len(t.episodes)), t.overflowed
}
