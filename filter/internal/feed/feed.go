// Package feed is what Envoy's two services share: it hands their requests to the rules, and keeps the
// figures that show whether Envoy is sending what the rules need.
package feed

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/internal/wire"
	"github.com/ratewatch/ratewatch/rules"
)

// Engine judges requests. It is *rules.Engine.
type Engine interface {
	Observe(request *rules.Request) (breached bool)
	FileRules() *rules.Set
	RouteRules(route, keySource, rulesText string) (*rules.Set, error)
}

// Feed is safe for concurrent use.
type Feed struct {
	engine    Engine
	log       *slog.Logger
	tracer    trace.Tracer
	reading   atomic.Pointer[reading]
	counts    [counters]atomic.Int64
	skew      skew
	addresses addresses
	routes    routes
	faults    *faults
	panicked  rate.Sometimes
	released  chan struct{}
}

// New makes a feed that reads requests with a filter.
func New(engine Engine, with *filter.Filter, log *slog.Logger, tracer trace.Tracer) *Feed {
	f := &Feed{
		engine: engine, log: log, tracer: tracer, faults: newFaults(log),
		panicked: rate.Sometimes{Interval: time.Minute}, released: make(chan struct{}),
	}
	f.SetFilter(with)
	return f
}

// SetFilter applies to the requests that arrive from now on.
func (f *Feed) SetFilter(with *filter.Filter) { f.reading.Store(newReading(with)) }

// Add counts something that happened to a stream.
func (f *Feed) Add(counter Counter) { f.counts[counter].Add(1) }

// Recover is deferred by a stream's handler, which then ends the stream with OK: any other status can fail
// a user's request.
func (f *Feed) Recover() {
	if cause := recover(); cause != nil {
		f.Add(Panics)
		f.panicked.Do(func() {
			// The value is left out, since it could hold part of a request.
			f.log.Error("a request was dropped by a bug in ratewatch", "panic", fmt.Sprintf("%T", cause), "stack", string(debug.Stack()))
		})
	}
}

// Release makes every Receive return, now and from now on. It is called once.
func (f *Feed) Release() { close(f.released) }

// Receive passes a long-lived stream's messages to handle, until that returns false, the stream ends or the
// feed is released. gRPC cannot interrupt a read, so the reading is done by a goroutine that ends with the stream.
func (f *Feed) Receive(stream grpc.ServerStream, handle func(message string) bool) {
	var handling sync.Mutex
	var over bool
	step := func(message string) bool {
		handling.Lock()
		defer handling.Unlock()
		return !over && handle(message)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer f.Recover()
		var message wire.Message
		for more := true; more; {
			more = stream.RecvMsg(&message) == nil && step(message.String())
		}
	}()
	select {
	case <-done:
	case <-f.released:
		handling.Lock()
		defer handling.Unlock()
		over = true
	}
}
