// Package extproc serves Envoy's external processing protocol, in which each HTTP request is one gRPC stream.
// It only watches: it changes nothing, and always ends a stream with OK, as early as it safely can,
// because open streams fill Envoy's circuit breaker and then requests go unseen.
package extproc

import (
	"cmp"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/internal/feed"
	"github.com/ratewatch/ratewatch/filter/internal/wire"
	"github.com/ratewatch/ratewatch/rules"
)

// maxPooled keeps the buffers of rare, large messages out of the pool.
const maxPooled = 128 << 10

// Service is the ExternalProcessor. Its server must use wire.Codec.
type Service struct {
	feed  *feed.Feed
	hold  bool
	calls sync.Pool
}

// New makes the service. With hold, it leaves it to Envoy to end blocking streams.
func New(to *feed.Feed, hold bool) *Service {
	return &Service{feed: to, hold: hold, calls: sync.Pool{New: func() any { return new(call) }}}
}

// call is one stream. The request points into the first message, so later ones go to another buffer.
type call struct {
	first, later wire.Message
	seen         feed.Seen
	batch        feed.Batch
	state
}

type state struct {
	feed              *feed.Feed
	stream            grpc.ServerStream
	request, response body
	counted           bool
	awaiting          bool // the status
	toTheEnd          bool // ending early could harm the exchange
}

// Serve handles one stream.
func (s *Service) Serve(stream grpc.ServerStream) {
	c := s.calls.Get().(*call)
	if s.serve(c, stream); c.first.Size()+c.later.Size() <= maxPooled {
		s.calls.Put(c)
	}
}

func (s *Service) serve(c *call, stream grpc.ServerStream) {
	c.state = state{feed: s.feed, stream: stream}
	if stream.RecvMsg(&c.first) == nil {
		c.run(s.hold)
	}
	if !c.counted {
		s.feed.Add(feed.EmptyStreams)
	} else if c.awaiting {
		s.feed.Add(feed.Unanswered)
	}
	c.state = state{}
}

func (c *call) run(hold bool) {
	m, ok := c.decode(c.first.String())
	if !ok {
		return
	}
	c.request.echoed, c.response.echoed = m.echoes()
	echoing := c.request.echoed || c.response.echoed
	// Without protocol_config there is no telling that an early end is safe.
	c.toTheEnd = !m.observing && (hold || echoing || !m.configured)
	alive := c.answer(&m)
	c.count(&m)
	switch {
	case !alive || !c.awaiting && !c.toTheEnd:
	case m.observing || echoing:
		// Not released in a drain: the first needs no help, and OK would cut the second's body short unnoticed.
		for more := true; more; {
			more = c.stream.RecvMsg(&c.later) == nil && c.next(c.later.String())
		}
	default:
		c.feed.Receive(c.stream, c.next)
	}
}

// next handles a message after the first, and says whether to wait for another.
func (c *call) next(encoded string) bool {
	m, ok := c.decode(encoded)
	if !ok {
		return false
	}
	alive := c.answer(&m)
	if c.awaiting && (m.kind == responseHeaders || m.kind == responseBody || m.kind == responseTrailers) {
		c.awaiting = false
		if status := m.status(); m.kind == responseHeaders && status != 0 {
			c.batch.Answer(status)
		} else {
			c.feed.Add(feed.LackingStatus)
		}
	}
	return alive && (c.awaiting || c.toTheEnd)
}

func (c *call) decode(encoded string) (message, bool) {
	m, ok := decode(encoded)
	if !ok {
		c.feed.Add(feed.Malformed)
	}
	return m, ok
}

// answer comes before any counting, since in blocking mode a user is waiting for it.
func (c *call) answer(m *message) (alive bool) {
	if m.observing {
		return true
	}
	reply := c.reply(m)
	return reply == nil || c.stream.SendMsg(reply) == nil
}

// count reports the request that a first message shows. That is a response when an earlier filter refused the
// request, which counts only under the status mark, or else ratios would see none but refusals.
func (c *call) count(m *message) {
	given := metadataOf(c.stream.Context())
	marked := strings.EqualFold(given.get(filter.MetadataStatus), "true")
	seen, batch, stage := &c.seen, &c.batch, rules.Started
	seen.Reset()
	switch {
	case m.kind == requestHeaders:
		m.readHeaders(seen)
	case m.kind == responseHeaders && marked:
		seen.Status, stage = m.status(), rules.Whole
	default:
		return
	}
	m.readContext(seen)
	seen.Route = given.get(filter.MetadataRoute)
	seen.TraceParent = cmp.Or(given.get("traceparent"), seen.TraceParent)

	batch.Begin(c.feed)
	batch.Configure(seen.Route, given.get(filter.MetadataKey), given.get(filter.MetadataRules))
	batch.Report(seen, stage)
	batch.Add(feed.Processed)
	if !m.observing {
		batch.Add(feed.Blocking)
	}
	if batch.Needs().Has(rules.NeedsStatus) && seen.Status == 0 {
		if c.awaiting = marked && stage == rules.Started; !c.awaiting {
			batch.Add(feed.LackingStatus)
		}
	}
	batch.End()
	c.counted = true
}
