package dispatch

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// stepTimeout frees a loop from a database that has stopped answering.
const stepTimeout = 30 * time.Second

// signal wakes one goroutine. Raising it twice is the same as once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// sleep returns after span, or sooner if the signal is raised or ctx ends. A nil signal is never raised.
func (s signal) sleep(ctx context.Context, span time.Duration) {
	if span <= 0 {
		return
	}
	timer := time.NewTimer(span)
	defer timer.Stop()
	select {
	case <-s:
	case <-timer.C:
	case <-ctx.Done():
	}
}

// repeat runs step until ctx ends, resting as long as it asks. A step that has begun gets a moment to finish at
// shutdown, since a lease whose commit was cut off would be held by nobody.
func (d *Dispatcher) repeat(ctx context.Context, task string, wake signal, step func(context.Context) (time.Duration, error)) {
	steps, stop := outlast(ctx, d.timing.grace)
	defer stop()
	for ctx.Err() == nil {
		bounded, cancel := context.WithTimeout(steps, stepTimeout)
		rest, err := step(bounded)
		cancel()
		if err == nil {
			wake.sleep(ctx, rest)
		} else if ctx.Err() == nil {
			d.health.fail(task, err)
			signal(nil).sleep(ctx, d.timing.poll)
		}
	}
}

// outlast gives a context that ends a while after its parent.
func outlast(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	go func() {
		select {
		case <-parent.Done():
			signal(nil).sleep(ctx, grace)
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// health logs the start and the end of a database outage, and nothing in between.
type health struct {
	log      *slog.Logger
	mu       sync.Mutex
	err      error
	failed   time.Time
	failures int64
}

// calm is how long nothing must fail for an outage to be over. It is longer than a wait for a lock or a connection.
const calm = 6 * time.Second

func (h *health) fail(task string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err == nil {
		h.log.Error("delivery cannot use its database, and waits for it", "task", task, "error", err)
	}
	h.err, h.failed = err, time.Now()
	h.failures++
}

func (h *health) succeed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil && time.Since(h.failed) > calm {
		h.err = nil
		h.log.Info("delivery has its database back")
	}
}

func (h *health) state() (failures int64, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failures, h.err
}
