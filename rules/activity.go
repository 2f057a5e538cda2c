package rules

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratewatch/ratewatch/counters"
)

// TopSubjects is how many subjects a rule remembers by name.
const TopSubjects = 20

// activity is what a rule has been seeing. Tables know subjects only by id, so it remembers the names of
// those nearest their thresholds. A subject under the floor costs one comparison.
type activity struct {
	matched  atomic.Bool
	breaches atomic.Int64
	floor    atomic.Uint64 // float64 bits: the lowest share of a threshold among the leaders, when they are full

	mu      sync.Mutex
	leaders []leader
}

type leader struct {
	id      counters.ID
	subject Subject
	share   float64
	seen    int64
}

func (a *activity) note(o *observation, per Dimension, count, threshold int64, judged bool) {
	if !a.matched.Load() {
		a.matched.Store(true)
	}
	// TryLock, because a request never waits for the console; the subject's next request will do as well.
	if judged && float64(count) > math.Float64frombits(a.floor.Load())*float64(max(1, threshold)) && a.mu.TryLock() {
		a.offer(o, per, shareOf(count, threshold))
		a.mu.Unlock()
	}
}

func shareOf(count, threshold int64) float64 { return float64(count) / float64(max(1, threshold)) }

func (a *activity) offer(o *observation, per Dimension, share float64) {
	lowest := 0
	for i := range a.leaders {
		if l := &a.leaders[i]; l.id == o.id {
			l.share, l.seen = share, o.time
			return
		} else if l.share < a.leaders[lowest].share {
			lowest = i
		}
	}
	switch {
	case len(a.leaders) < TopSubjects:
		a.leaders = append(a.leaders, leader{o.id, o.subject.only(per).Clone(), share, o.time})
	case share > a.leaders[lowest].share:
		a.leaders[lowest] = leader{o.id, o.subject.only(per).Clone(), share, o.time}
	}
	a.setFloor()
}

func (a *activity) setFloor() {
	floor := 0.0
	if len(a.leaders) == TopSubjects {
		floor = math.MaxFloat64
		for i := range a.leaders {
			floor = min(floor, a.leaders[i].share*1.001) // so that rounding never lets equals through
		}
	}
	a.floor.Store(math.Float64bits(floor))
}

// expire forgets the leaders last seen before a time.
func (a *activity) expire(before int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.leaders = slices.DeleteFunc(a.leaders, func(l leader) bool { return l.seen < before })
	a.setFloor()
}

func (a *activity) subjects() (subjects []Subject) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, l := range a.leaders {
		subjects = append(subjects, l.subject)
	}
	return subjects
}
