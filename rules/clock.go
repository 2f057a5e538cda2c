package rules

import (
	"time"

	"github.com/ratewatch/ratewatch/counters"
)

// shortestSurviving is the shortest window whose counts survive a step of the clock.
func shortestSurviving(step time.Duration) time.Duration {
	return counters.StepsInWindow * min(step.Abs(), maxWindow)
}

// Survives reports whether the check's counts outlive a step of the clock.
func (c *Check) Survives(step time.Duration) bool { return c.Window.Std() >= shortestSurviving(step) }

// Clock turns a time on this machine into the engine's time, which readings and every other method use.
func (e *Engine) Clock(local int64) int64 { return local + e.offset.Load() }

// SetOffset sets how far the fleet's clock is ahead of this machine's, and gives the step that this makes.
func (e *Engine) SetOffset(offset time.Duration) (step time.Duration) {
	return offset - time.Duration(e.offset.Swap(int64(offset)))
}

// Forget drops the counts that could add up to a false breach across a step of the clock, and reports whether there
// were any such windows.
func (e *Engine) Forget(step time.Duration) (forgot bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, table := range e.tables {
		forgot = table.Forget(int64(shortestSurviving(step))) || forgot
	}
	if forgot {
		e.flusher.forgot.Store(true)
		e.load(e.loaded.Load().file)
	}
	return forgot
}
