package server

import (
	"sync"
	"time"
)

const (
	// leastStep is a twentieth of the shortest window.
	leastStep = 5 * time.Millisecond
	// readingError is how far two readings of the clocks may differ if no stall of this process fell within one.
	readingError = time.Millisecond
)

// wallClock notices steps of this machine's wall clock. Envoy dates requests by it, so counts and alerts follow it
// rather than the monotonic clock.
type wallClock struct {
	mu      sync.Mutex
	lead    time.Duration // over the monotonic clock, since the process began
	stepped bool          // since open alerts were last rewound
}

var processBegan = time.Now()

// readClocks reads until two readings agree, since each takes the two clocks one after the other.
func readClocks() (wall int64, lead time.Duration) {
	for first := true; ; first = false {
		now, before := time.Now(), lead
		if lead = now.Round(0).Sub(processBegan) - now.Sub(processBegan); !first && (lead-before).Abs() < readingError {
			return now.UnixNano(), lead
		}
	}
}

// watchClock comes before every firing, so that none rests on counts from both sides of a step.
func (s *server) watchClock() {
	s.clock.mu.Lock()
	defer s.clock.mu.Unlock()
	wall, lead := readClocks()
	// In a fleet the store may yet put the time right, so followFleetClock does the rewinding.
	if s.noteLead(wall, lead); s.fleet == nil {
		s.rewind(wall)
	}
}

// followFleetClock takes a fresh reading of how far the store's clock is ahead.
func (s *server) followFleetClock(offset time.Duration) {
	s.clock.mu.Lock()
	defer s.clock.mu.Unlock()
	wall, lead := readClocks()
	s.noteLead(wall, lead)
	s.noteOffset(wall, offset)
	s.rewind(wall)
}

// noteLead keeps the counts through a step forward, as after a suspension: they then only leave their windows early.
func (s *server) noteLead(wall int64, lead time.Duration) {
	step := lead - s.clock.lead
	if s.clock.lead = lead; step.Abs() >= leastStep {
		s.noteStep(wall, step, step < 0 && s.engine.Forget(step))
	}
}

// noteOffset forgets in both directions, since the counts were not dated as the other nodes' are.
func (s *server) noteOffset(wall int64, offset time.Duration) {
	if step := s.engine.SetOffset(offset); step.Abs() >= leastStep {
		s.noteStep(wall, step, s.engine.Forget(step))
	}
}

func (s *server) noteStep(wall int64, step time.Duration, forgot bool) {
	now := s.engine.Clock(wall)
	if s.clock.stepped = true; step < 0 {
		s.tracker.Distrust(now, step)
	}
	if forgot || step.Abs() >= pause {
		s.blindAt(now)
	}
	if forgot && s.engine.HasCounted() {
		s.log.Warn("the clock moved, so short windows start afresh", "step", step)
	}
}

func (s *server) rewind(wall int64) {
	if s.clock.stepped {
		s.clock.stepped = false
		s.tracker.Rewind(s.engine.Clock(wall))
	}
}
