package dispatch

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	maxBatch    = 1000 // deliveries in one statement
	maxQueued   = 1500 // claimed and waiting for a worker
	queueSpan   = 100 * time.Millisecond
	settleEvery = 25 * time.Millisecond
	patience    = time.Second // how long a claimed delivery may wait for a worker and a slot
)

// pump moves one lane of one channel between the database and the provider. One goroutine claims and settles pages
// of deliveries; the sender's goroutines work through what it has claimed.
type pump struct {
	d    *Dispatcher
	out  *outlet
	lane Lane
	log  *slog.Logger

	labels   []attribute.KeyValue
	recorded []metric.RecordOption
	counts   counts
	breakers breakers
	handover

	wake     signal
	nudged   atomic.Bool // the database may hold new work
	paused   atomic.Bool
	pressed  atomic.Bool // it has first attempts to make, so the low lane waits
	depth    atomic.Int64
	queued   atomic.Int64
	lowWater atomic.Int64
	started  atomic.Int64

	mu       sync.Mutex
	held     map[*job]struct{} // claimed, and without a verdict
	finished []*job
	putOff   time.Time // when a retry was last put off for its destination's sake
}

func (d *Dispatcher) newPump(out *outlet, lane Lane) *pump {
	labels := []attribute.KeyValue{attribute.String("channel", out.name), attribute.String("lane", string(lane))}
	return &pump{
		d: d, out: out, lane: lane, log: d.options.Logger.With("channel", out.name, "lane", lane),
		labels: labels, recorded: []metric.RecordOption{metric.WithAttributeSet(attribute.NewSet(slices.Clone(labels)...))},
		breakers: newBreakers(), wake: newSignal(), held: map[*job]struct{}{},
	}
}

func (p *pump) nudge() {
	p.nudged.Store(true)
	p.wake.raise()
}

func (p *pump) finish(j *job, v verdict) {
	j.verdict = v
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, j)
	if p.finished = append(p.finished, j); len(p.finished) == 1 || len(p.held) == 0 {
		p.wake.raise()
	}
}

func (p *pump) run(ctx context.Context) {
	ready := make(chan *job, maxQueued)
	var sending sync.WaitGroup
	sending.Go(func() { p.feed(ctx, ready) })
	loop := &claimer{pump: p, ready: ready}
	p.d.repeat(ctx, "claim deliveries", p.wake, loop.step)
	p.handBack()
	close(ready)
	sending.Wait()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.d.timing.grace)
	defer cancel()
	if len(p.finished) == 0 {
		return
	}
	if _, err := loop.exchange(last, 0, nil); err != nil {
		p.log.Error("the last results were not stored, so those deliveries may be repeated", "error", err)
	}
}
