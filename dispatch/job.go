package dispatch

import (
	"cmp"
	"time"
)

const (
	parkFor       = 30 * time.Second // only a fallback: the end of its predecessor wakes a parked delivery
	maxBackoff    = 5 * time.Minute
	urgentBackoff = 30 * time.Second // the most for the critical lane
)

// job is a delivery whose lease this node holds.
type job struct {
	id, epoch, eventID int64
	recipient          string
	audience           int
	attempts, doubts   int // attempts includes this one
	accepted, created  int64
	from               queue
	born               time.Time // created, on our clock
	deadline           time.Time // after which what was checked for it is too old to send on

	event       *storedEvent
	watcher     *Watcher
	message     Message
	formerDesks []string // addresses that also get it
	to          destination
	report      func(error) // to its breaker

	verdict     verdict
	replacement *storedEvent
	hold        time.Duration // for its host
	gone        bool
}

// verdict is what is to be stored of a job. Jobs with equal verdicts share a statement.
type verdict struct {
	state        State
	queue        queue
	delay        time.Duration // negative gives it back its place in the queue
	jitter       time.Duration // up to this much is added
	tried, doubt bool
	channel      string // if it moves to another
	detail       string // empty keeps the last
}

func ended(state State, detail string) verdict {
	return verdict{state: state, queue: noQueue, detail: detail}
}

// refreshing says that the delivery was accepted before, and is only being repeated.
func (j *job) refreshing() bool { return j.accepted > 0 }

// released hands a job back as if it had never been claimed.
func (j *job) released() verdict {
	switch {
	case j.refreshing():
		return verdict{state: Accepted, queue: queueRefresh}
	case j.from == queueLeased:
		return verdict{state: Sending, queue: queueLeased} // its lapse is still to be dealt with
	case j.from == queueParked:
		return verdict{state: Pending, queue: queueRetry}
	}
	return verdict{state: Pending, queue: j.from, delay: -1}
}

// later has a job tried again after a delay, but no later than it expires.
func (j *job) later(channel *Channel, delay, jitter time.Duration, detail string) verdict {
	if j.refreshing() {
		return verdict{state: Accepted, queue: queueRefresh, delay: min(delay, channel.Refresh)}
	}
	if left := channel.MaxAge.Std() - time.Since(j.born); left < delay+jitter {
		delay, jitter = max(left, 0).Truncate(100*time.Millisecond)+100*time.Millisecond, 0
	}
	return verdict{state: Pending, queue: queueRetry, delay: delay, jitter: jitter, detail: detail}
}

func (p *pump) maxBackoff() time.Duration {
	if p.lane == Critical {
		return urgentBackoff
	}
	return maxBackoff
}

// judge turns the result of an attempt into a verdict.
func (p *pump) judge(j *job, channel *Channel, result Result) verdict {
	detail := storable(result.Detail, maxDetail)
	backoff := min(p.d.timing.backoff<<min(max(j.attempts-1, 0), 20), p.maxBackoff())
	delay := max(backoff/2, min(result.RetryAfter, maxHold))
	v := j.later(channel, delay, backoff/2, cmp.Or(detail, result.Outcome.String()))
	switch {
	case result.Outcome == OutcomeAccepted && channel.Refresh > 0 && j.audience < 0 && (j.event.Phase == Opens || j.event.Phase == Repeats):
		v = verdict{state: Accepted, queue: queueRefresh, delay: channel.Refresh, detail: detail}
	case result.Outcome == OutcomeAccepted:
		v = ended(Accepted, detail)
	case j.refreshing():
		v.delay = channel.Refresh / 4
	case result.Outcome == OutcomeRefused, result.Outcome == OutcomeGone:
		v = ended(Failed, v.detail)
	case result.Outcome == OutcomeUnknown && !channel.resends(p.lane):
		v = ended(Unknown, v.detail)
	}
	v.tried = !j.refreshing()
	v.doubt = v.tried && result.Outcome == OutcomeUnknown
	return v
}
