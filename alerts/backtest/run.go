// Package backtest runs past or made-up traffic through the production rules and alerts, on the traffic's
// own clock, and sends nothing.
package backtest

import (
	"time"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/rules"
)

// Setup is the part of a configuration that decides what alerts.
type Setup struct {
	rules.File
	MaxSubjects int
	MaxOpen     int
	// Channels counts the channels that a check's alerts go to.
	Channels func(*rules.Check) int
}

// Traffic gives requests to visit, earliest first, with at least the fields that are needed.
type Traffic func(needs rules.Needs, visit func(*rules.Request)) error

// tickRequests spaces the engine's housekeeping, which by the log's clock alone could follow every line.
const tickRequests = 4096

// counting is an engine, and what has been learned of the traffic that it was given.
type counting struct {
	*rules.Engine
	list rules.List
	coverage
	tickedAt int64
}

func newCounting(setup Setup, list rules.List, sink func(rules.Reading)) *counting {
	c := &counting{Engine: rules.NewEngine(rules.Options{MaxSubjects: setup.MaxSubjects, Sink: sink}), list: list}
	setup.Rules = list
	c.Load(setup.File)
	return c
}

func (c *counting) observe(r *rules.Request) {
	if c.requests == 0 || c.requests%tickRequests == 0 && r.Time-c.tickedAt >= int64(time.Second) {
		c.Tick(r.Time)
		c.tickedAt = r.Time
	}
	c.add(r)
	c.Observe(r)
}

// run is counting with alerts.
type run struct {
	*counting
	tracker  *alerts.Tracker
	onChange func(*alerts.Change)
}

func newRun(setup Setup, onBreach func(*rules.Reading), onChange func(*alerts.Change)) *run {
	r := &run{tracker: alerts.NewTracker(setup.MaxOpen), onChange: onChange}
	var latest rules.Reading // so that lending it allocates nothing
	r.counting = newCounting(setup, setup.Rules, func(reading rules.Reading) {
		if reading.Breach {
			latest = reading
			onBreach(&latest)
		}
		r.tracker.Observe(reading)
	})
	return r
}

func (r *run) observe(request *rules.Request) {
	r.advance(request.Time)
	r.counting.observe(request)
}

func (r *run) advance(now int64) { r.tracker.Advance(now, r.onChange) }

func utc(nanoseconds int64) time.Time { return time.Unix(0, nanoseconds).UTC() }
