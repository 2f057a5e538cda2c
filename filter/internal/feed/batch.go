package feed

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/internal/wire"
	"github.com/ratewatch/ratewatch/rules"
)

// maxHeaders is forty times Envoy's default limit. Later headers are not read.
const maxHeaders = 4096

// Seen is what Envoy told of one request. Its strings point into the message.
type Seen struct {
	filter.Raw
	Time        int64 // in Unix nanoseconds; zero if Envoy sent none
	Status      int
	Metadata    wire.Metadata
	TraceParent string
}

// Reset empties it for the next request.
func (s *Seen) Reset() {
	*s = Seen{Headers: s.Headers[:0], Claims: &s.Metadata}
}

// AddHeader keeps a header that is not one of Raw's own fields.
func (s *Seen) AddHeader(name, value string) {
	if name == "traceparent" {
		s.TraceParent = value
	}
	if len(s.Headers) < maxHeaders {
		s.Headers = append(s.Headers, filter.Header{Name: name, Value: value})
	}
}

// SetTime takes a time as protobuf does. One that is out of range counts as not sent.
func (s *Seen) SetTime(seconds, nanos int64) {
	if seconds > 0 && seconds < math.MaxInt64/int64(time.Second) && nanos >= 0 && nanos < int64(time.Second) {
		s.Time = seconds*int64(time.Second) + nanos
	}
}

// Batch reports requests that arrived together, so that they share one look at the clock and one update of
// the shared figures. It serves one goroutine and can be used again after End.
type Batch struct {
	feed    *Feed
	reading *reading
	keys    *keys
	rules   *rules.Set // nil for the file's
	needs   rules.Needs
	now     int64
	ahead   int64
	counts  [counters]int64
	reader  filter.Reader
	request rules.Request
}

// Begin starts a batch under the file's rules and key sources.
func (b *Batch) Begin(f *Feed) {
	b.feed, b.reading, b.rules, b.now = f, f.reading.Load(), nil, time.Now().UnixNano()
	b.keys = &b.reading.keys
	b.needs = f.engine.FileRules().Needs() | b.keys.needs
}

// Needs gives the fields that the batch's rules and key sources read.
func (b *Batch) Needs() rules.Needs { return b.needs }

// Add counts something until End.
func (b *Batch) Add(counter Counter) { b.counts[counter]++ }

// Report hands a request to the rules, at the Started or Whole stage.
func (b *Batch) Report(seen *Seen, stage rules.Stage) {
	r := &b.request
	*r = rules.Request{Time: min(cmp.Or(seen.Time, b.now), b.now), Stage: stage, Status: seen.Status, Rules: b.rules}
	b.ahead = max(b.ahead, seen.Time-b.now)
	b.reader.Read(b.reading.filter, b.keys.sources, b.needs, &seen.Raw, r)
	b.tally(seen)
	if sampled(seen.TraceParent) {
		b.observeInSpan(seen.TraceParent)
	} else {
		b.feed.engine.Observe(r)
	}
}

// Answer reports the response to the last request, whose Seen must be unchanged. It may follow End.
func (b *Batch) Answer(status int) {
	b.request.Stage, b.request.Status = rules.Answered, status
	b.feed.engine.Observe(&b.request)
}

// End adds the batch to the shared figures.
func (b *Batch) End() {
	for counter, count := range b.counts[:] {
		if count != 0 {
			b.feed.counts[counter].Add(count)
			b.counts[counter] = 0
		}
	}
	if b.ahead > 0 {
		b.feed.skew.note(b.ahead, b.now)
		b.ahead = 0
	}
}

func (b *Batch) tally(seen *Seen) {
	r := &b.request
	if r.Key == 0 {
		b.Add(Keyless)
	}
	if seen.Time == 0 {
		b.Add(LackingTime)
	}
	if b.needs.Has(rules.NeedsHost) && seen.Authority == "" || b.needs.Has(rules.NeedsMethod) && seen.Method == "" ||
		b.needs.Has(rules.NeedsPath) && seen.Target == "" || b.needs.Has(rules.NeedsRoute) && r.Route == "" && seen.Target == "" {
		b.Add(LackingHeader)
	}
	if r.Address.IsValid() {
		b.Add(Addressed)
		b.feed.addresses.note(r.Address)
	} else if b.needs.Has(rules.NeedsAddress) {
		b.Add(LackingAddress)
	}
	if name := cmp.Or(seen.Route, seen.ProxyRoute); name != "" && b.needs.Has(rules.NeedsKey) {
		b.feed.routes.note(name, r.Key != 0)
	}
}

// sampled reads only the flag of a traceparent, so that an unsampled request costs nothing more.
func sampled(traceParent string) bool {
	const lastFlagDigit = 54
	return len(traceParent) > lastFlagDigit && strings.IndexByte("13579bdf", traceParent[lastFlagDigit]) >= 0
}

func (b *Batch) observeInSpan(traceParent string) {
	r := &b.request
	ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": traceParent})
	if trace.SpanContextFromContext(ctx).IsSampled() {
		_, span := b.feed.tracer.Start(ctx, "ratewatch.request", trace.WithSpanKind(trace.SpanKindServer))
		defer span.End()
		if own := span.SpanContext(); own.IsSampled() {
			r.Trace = rules.Trace{TraceID: own.TraceID(), SpanID: own.SpanID()}
		}
		if r.Key != 0 {
			span.SetAttributes(attribute.Stringer("ratewatch.key", r.Key))
		}
		if r.Route != "" {
			span.SetAttributes(attribute.String("ratewatch.route", strings.Clone(r.Route)))
		}
	}
	b.feed.engine.Observe(r)
}
