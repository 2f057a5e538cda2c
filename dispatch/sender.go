package dispatch

import (
	"cmp"
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// sender gives a pump's claimed jobs a worker and a slot, in order.
type sender struct {
	*pump
	seating
}

// feed runs until ready is closed. Once ctx has ended it only hands jobs back.
func (p *pump) feed(ctx context.Context, ready <-chan *job) {
	s := &sender{pump: p, freed: newSignal(), rows: map[row]seats{}}
	requests, abort := outlast(ctx, p.d.timing.grace)
	defer abort()
	work, workers := make(chan *job, maxConcurrency), 0
	var working sync.WaitGroup
	for j := range ready {
		if busy, v := s.admit(ctx, j); busy == 0 {
			if j.report != nil {
				j.report(errUntried)
			}
			p.finish(j, v)
		} else if work <- j; busy > workers {
			// Workers stay, since a new goroutine would grow its stack afresh for every request.
			workers++
			working.Go(func() {
				for j := range work {
					s.attempt(requests, j)
				}
			})
		}
		if p.queued.Add(-1) == p.lowWater.Load() {
			p.wake.raise()
		}
	}
	close(work)
	working.Wait()
}

// admit seats a job and gives the number of busy workers, or else gives zero and a verdict.
func (s *sender) admit(ctx context.Context, j *job) (int, verdict) {
	channel := s.out.channel.Load()
	if v, held := s.onHold(j, channel); held {
		return 0, v
	}
	var closed bool
	if j.report, closed = s.breakers.allow(j.to.url); !closed {
		// The longer it has waited, the less often it is looked at.
		delay := max(min(time.Since(j.born)/4, s.maxBackoff()/4).Truncate(time.Second), s.d.timing.backoff)
		return 0, s.putOffFor(j, channel, delay, "")
	}
	busy, stalled := s.sit(ctx, j, channel)
	if stalled {
		return 0, s.putOffFor(j, channel, s.d.timing.backoff, "its address has yet to answer earlier messages")
	}
	if busy == 0 {
		return 0, j.released()
	}
	paced := s.pace(ctx, j)
	v, held := s.onHold(j, channel)
	if paced && !held && !s.paused.Load() && ctx.Err() == nil && time.Now().Before(j.deadline) {
		s.started.Add(1)
		return busy, verdict{}
	}
	if s.leave(j, false); !held {
		v = j.released()
	}
	return 0, v
}

// onHold puts a job off while its host has asked for a pause.
func (s *sender) onHold(j *job, channel *Channel) (verdict, bool) {
	left := s.out.holds.left(j.to.host)
	if left <= 0 {
		return verdict{}, false
	}
	const step = 50 * time.Millisecond // so that a page has few different verdicts
	return s.putOffFor(j, channel, left.Truncate(step)+step, "its destination asked for a pause"), true
}

func (s *sender) putOffFor(j *job, channel *Channel, delay time.Duration, why string) verdict {
	if j.from == queueRetry {
		s.mu.Lock()
		s.putOff = time.Now()
		s.mu.Unlock()
	}
	if why == "" && j.attempts == 1 {
		why = "its destination keeps failing, so the breaker is open"
	}
	return j.later(channel, delay, 0, why)
}

func (s *sender) pace(ctx context.Context, j *job) bool {
	for _, pacer := range [...]*pacer{s.d.paces[s.lane.rank()], s.out.pace} {
		paced, err := pacer.wait(ctx, s.lane.rank(), int(s.queued.Load()), j.deadline)
		if err != nil && ctx.Err() == nil {
			s.d.health.fail("reserve a rate", err)
			signal(nil).sleep(ctx, time.Until(j.deadline))
		}
		if !paced {
			return false
		}
	}
	return true
}

func (s *sender) attempt(ctx context.Context, j *job) {
	channel := s.out.channel.Load()
	result := s.send(ctx, j, channel)
	s.counts.outcomes[result.Outcome].Add(1)
	if !j.refreshing() {
		s.counts.duplicates.Add(oneIf(j.doubts > 0))
		if result.Outcome == OutcomeAccepted {
			s.d.meters.latency.Record(ctx, max(time.Since(j.born)+span(j.created-j.event.created), 0).Seconds(), s.recorded...)
		}
	}
	if result.Outcome == OutcomeThrottled {
		j.hold = min(cmp.Or(max(result.RetryAfter, 0), s.d.timing.backoff), maxHold)
		s.out.holds.add(j.to.host, j.hold)
	}
	j.gone = result.Outcome == OutcomeGone && j.watcher != nil
	failed := result.Outcome == OutcomeRetry || result.Outcome == OutcomeUnknown
	s.breakers.record(j.to.url, j.report, failed, s.d.timing.breaker)
	if j.watcher == nil {
		s.note(result)
	}
	s.leave(j, !failed)
	s.finish(j, s.judge(j, channel, result))
}

func (s *sender) send(ctx context.Context, j *job, channel *Channel) Result {
	ctx, cancel := context.WithTimeout(ctx, channel.Timeout.Std())
	defer cancel()
	if j.event.TraceParent == "" {
		return j.sendToDesks(ctx, channel.Provider)
	}
	cause := propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": j.event.TraceParent})
	ctx, attempt := s.d.options.Tracer.Start(ctx, "deliver", trace.WithNewRoot(), trace.WithSpanKind(trace.SpanKindClient),
		trace.WithLinks(trace.LinkFromContext(cause)), trace.WithAttributes(s.labels...),
		trace.WithAttributes(attribute.String("message_id", j.message.ID), attribute.Int("attempt", j.attempts)))
	defer attempt.End()
	result := j.sendToDesks(ctx, channel.Provider)
	if attempt.SetAttributes(attribute.Stringer("outcome", result.Outcome)); result.Outcome != OutcomeAccepted {
		attempt.SetStatus(codes.Error, result.Detail)
	}
	return result
}

// note keeps the last failure of the channel's own destination, and logs when it starts failing, at most once a minute.
func (s *sender) note(result Result) {
	if result.Outcome == OutcomeAccepted {
		s.out.failure.Store(nil)
		return
	}
	detail := cmp.Or(storable(result.Detail, maxDetail), result.Outcome.String())
	if s.out.failure.Swap(&detail) == nil {
		s.out.warning.Do(func() { s.log.Warn("a channel is failing", "outcome", result.Outcome, "detail", detail) })
	}
}
