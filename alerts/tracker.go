package alerts

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
	"sync"

	"github.com/ratewatch/ratewatch/rules"
)

// DefaultMaxOpen is the cap on open alerts.
const DefaultMaxOpen = 500_000

// Sight says how far silence can be trusted.
type Sight struct {
	BlindAt int64 // when counts were last lost; nothing recovers for a window, or a cooldown, after it
	CutOff  bool  // from the fleet; nothing recovers meanwhile
	NoEnvoy bool
}

// Tracker follows every open alert. Readings come in by Observe; changes go out by Take and come back by
// Settle once they are stored. An alert has one change out at a time and otherwise just stays marked, so
// however long the store is down, nothing queues up and no firing is dropped. The cap on open alerts is the
// only bound, and its last tenth is kept for critical ones. All methods may be called at once.
type Tracker struct {
	maxOpen int
	wake    chan struct{}

	mu         sync.Mutex
	episodes   map[Key]*episode
	standings  map[uint64]*standing
	critical   schedule
	others     schedule
	sight      Sight
	overflowed int64
}

// NewTracker makes a tracker for at most maxOpen alerts. Zero means DefaultMaxOpen.
func NewTracker(maxOpen int) *Tracker {
	return &Tracker{
		maxOpen: cmp.Or(maxOpen, DefaultMaxOpen), wake: make(chan struct{}, 1),
		episodes: map[Key]*episode{}, standings: map[uint64]*standing{},
	}
}

// Observe is an engine's sink. It never waits for a store.
func (t *Tracker) Observe(r rules.Reading) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := Key{r.Check.ID, r.SubjectID}
	e := t.episodes[key]
	if e != nil {
		if e.read(&r); e.index >= 0 {
			t.hasten(e, r.Time)
		}
		return
	}
	if !r.Breach {
		return
	}
	if e = t.add(key, r.Check); e == nil {
		t.overflowed++
		return
	}
	e.begin(&r)
	e.read(&r)
	t.plan(e)
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// Wake signals that a new episode began, so Take may have a firing.
func (t *Tracker) Wake() <-chan struct{} { return t.wake }

// add gives nil at the cap.
func (t *Tracker) add(key Key, check *rules.Check) *episode {
	room := t.maxOpen
	if check.Lane != rules.Critical {
		room -= t.maxOpen / 10
	}
	if len(t.episodes) >= room {
		return nil
	}
	s := t.standings[check.ID]
	if s == nil {
		s = &standing{check: check}
		t.standings[check.ID] = s
	}
	s.episodes++
	e := &episode{standing: s, index: -1}
	t.episodes[key] = e
	return e
}

func (t *Tracker) remove(e *episode) {
	delete(t.episodes, Key{e.standing.check.ID, e.SubjectID})
	if e.standing.episodes--; e.standing.episodes == 0 {
		delete(t.standings, e.standing.check.ID)
	}
}

func (t *Tracker) scheduleOf(critical bool) *schedule {
	if critical {
		return &t.critical
	}
	return &t.others
}

func (e *episode) isCritical() bool { return e.standing.check.Lane == rules.Critical }

func (t *Tracker) plan(e *episode) {
	_, e.due = e.next(t.sight)
	e.fresh = e.Version == 0 && e.standing.check.For == 0
	heap.Push(t.scheduleOf(e.isCritical()), e)
}

// hasten moves an episode only if it is due sooner. One that is due later is put back when its old time comes.
func (t *Tracker) hasten(e *episode, now int64) {
	if _, due := e.next(t.sight); max(due, now) < e.due {
		e.due = max(due, now)
		heap.Fix(t.scheduleOf(e.isCritical()), e.index)
	}
}

// See tells the tracker how far silence can be trusted from now on.
func (t *Tracker) See(sight Sight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sight = sight
}

// lockedSteps bounds the work done while requests may be waiting for the lock.
const lockedSteps = 256

// Take appends the changes that are due, critical ones or the others, until there are `most`.
// Each must come back through Settle.
func (t *Tracker) Take(changes []Change, critical bool, now int64, most int) []Change {
	for more := true; more && len(changes) < most; {
		t.mu.Lock()
		due := t.scheduleOf(critical)
		for steps := 0; steps < lockedSteps && len(changes) < most; steps++ {
			if more = len(*due) > 0 && ((*due)[0].due <= now || (*due)[0].fresh); !more {
				break
			}
			changes = t.step(changes, due, now)
		}
		t.mu.Unlock()
	}
	return changes
}

func (t *Tracker) step(changes []Change, due *schedule, now int64) []Change {
	e := (*due)[0]
	kind, at := e.nextAt(now, t.sight)
	if at > now && !e.fresh { // a breach may be dated a little ahead of our clock
		e.due = at
		heap.Fix(due, 0)
		return changes
	}
	heap.Pop(due)
	if kind == 0 {
		t.remove(e)
		return changes
	}
	return append(changes, e.change(kind, now, t.sight))
}

// Settle ends a change. stored is the store's latest alert for the key: the change itself if it was
// written, what another node wrote if it was not, or nil if the store has none.
func (t *Tracker) Settle(change *Change, stored *Alert, now int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.episodes[change.Key()]
	switch {
	case stored == nil && change.Kind == Fired:
	case stored == nil && e.BreachedAt > e.StoredAt, stored != nil && !stored.Covers(e.BreachedAt):
		e.reopen()
	case stored == nil || stored.ResolvedAt != 0:
		t.remove(e)
		return
	default:
		// Each side is rewound by its own dates, since one may be from before a step or from a clock that is ahead.
		row := episode{Alert: *stored}
		row.rewind(now)
		e.follow(&row.Alert, stored == &change.Alert)
		e.unstored = e.unstored || row.unstored
	}
	e.rewind(now)
	t.plan(e)
}

// Withdraw takes back a resolve if the alert has been seen above clear since it was taken, or silence can no
// longer be trusted, or the fleet's counts went unseen. A withdrawn change must not be stored or settled.
func (t *Tracker) Withdraw(change *Change, now int64, unseen bool) bool {
	if change.Kind != Resolved {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	e, sight := t.episodes[change.Key()], t.sight
	sight.CutOff = sight.CutOff || unseen
	kind, at := e.nextAt(now, sight)
	if kind == Resolved && at <= now {
		*change = e.change(kind, now, sight)
		return false
	}
	e.due, e.fresh = at, false
	heap.Push(t.scheduleOf(e.isCritical()), e)
	return true
}

// Advance takes and settles every change that is due, in order of time, with no store. Each change is dated
// when it fell due, so a backtest need only call it before each request.
func (t *Tracker) Advance(now int64, visit func(*Change)) {
	for due := t.NextDue(); due <= now; due = t.NextDue() {
		for _, critical := range [...]bool{true, false} {
			var buffer [1]Change
			for _, change := range t.Take(buffer[:0], critical, due, 1) {
				visit(&change)
				t.Settle(&change, &change.Alert, now)
			}
		}
	}
}

// NextDue is the earliest time at which Take might give a change.
func (t *Tracker) NextDue() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	due := int64(math.MaxInt64)
	for _, s := range [...]schedule{t.critical, t.others} {
		if len(s) > 0 {
			due = min(due, s[0].due)
		}
	}
	return due
}

// Adopt follows an open alert from the store, unless it is already followed or the cap is reached.
func (t *Tracker) Adopt(stored *Alert, now int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.episodes[stored.Key()] != nil {
		return
	}
	if e := t.add(stored.Key(), stored.Check); e != nil {
		e.Alert = *stored
		e.rewind(now)
		t.plan(e)
	}
}

func (t *Tracker) replan() {
	planned := slices.Concat(t.critical, t.others)
	t.critical, t.others = nil, nil
	for _, e := range planned {
		t.plan(e)
	}
}
