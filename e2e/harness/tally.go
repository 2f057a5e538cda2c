package harness

import (
	"fmt"
	"hash/maphash"
	"sync"
	"time"
)

// Tally checks a great many deliveries in little memory. The test numbers what it expects from zero,
// and the tally notes which have come, how many came again, and whether a repeat had another id.
type Tally struct {
	t    T
	seed maphash.Seed

	mu                          sync.Mutex
	ids                         []uint32 // a hash of each delivery's id; zero until it comes
	distinct, repeats, mistaken int
	last                        time.Time
}

// NewTally expects so many deliveries.
func NewTally(t T, expected int) *Tally {
	return &Tally{t: t, seed: maphash.MakeSeed(), ids: make([]uint32, expected)}
}

// Add notes a webhook as the delivery with this number.
func (y *Tally) Add(number int, hook *Hook) {
	id := uint32(maphash.String(y.seed, hook.ID)) | 1
	y.mu.Lock()
	defer y.mu.Unlock()
	switch {
	case number < 0 || number >= len(y.ids):
		y.mistaken++
	case y.ids[number] == 0:
		y.ids[number] = id
		y.distinct++
		y.last = hook.Received
	case y.ids[number] == id:
		y.repeats++
	default:
		y.mistaken++
	}
}

// Counts says how many different deliveries have come, and how many repeats.
func (y *Tally) Counts() (distinct, repeats int) {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.distinct, y.repeats
}

// Last says when the latest of the different deliveries came.
func (y *Tally) Last() time.Time {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.last
}

// Await waits for so many different deliveries, for as long as more keep coming. It fails if any was
// unexpected, or came again with another id.
func (y *Tally) Await(count int) {
	y.t.Helper()
	for seen, _ := y.Counts(); seen < count; {
		Await(y.t, func() error {
			before := seen
			if seen, _ = y.Counts(); seen == before {
				return fmt.Errorf("%d deliveries of %d have come", seen, count)
			}
			return nil
		})
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.mistaken > 0 {
		y.t.Fatalf("%d deliveries were unexpected, or came again with another id", y.mistaken)
	}
}
