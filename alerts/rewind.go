package alerts

import (
	"container/heap"
	"slices"
	"time"
)

// Distrust ends the episodes that have not fired and may rest on counts from both sides of a step back of the
// clock. A breach dated later than now was found before the step, and stands unless it must also be held.
func (t *Tracker) Distrust(now int64, step time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.episodes {
		if check := e.standing.check; e.Version == 0 && e.index >= 0 && !check.Survives(step) && (e.StartedAt <= now || check.For > 0) {
			heap.Remove(t.scheduleOf(e.isCritical()), e.index)
			t.remove(e)
		}
	}
}

// Rewind is for after a step of the clock, which would otherwise hold alerts open until their old times came again.
func (t *Tracker) Rewind(now int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.episodes {
		e.rewind(now)
	}
	t.replan()
}

// rewind moves an episode that is dated in the future back, as if the latest thing known of it had just happened.
func (e *episode) rewind(now int64) {
	ahead := max(e.BreachedAt, e.readAt, e.StoredAt) - now
	if ahead <= lateness {
		return
	}
	e.AboveUntil, e.breachUntil, e.unstored = e.AboveUntil-ahead, e.breachUntil-ahead, true
	for _, at := range []*int64{&e.StartedAt, &e.BreachedAt, &e.NotifiedAt, &e.StoredAt, &e.readAt, &e.recent.Time} {
		*at = min(*at, now)
	}
	e.History = slices.DeleteFunc(slices.Clone(e.History), func(p Point) bool { return p.Time >= now })
}
