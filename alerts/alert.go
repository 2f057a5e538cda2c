// Package alerts turns breaches into alerts: one for each episode of a check and a subject.
// Time is always an argument, in Unix nanoseconds.
package alerts

import (
	"github.com/ratewatch/ratewatch/counters"
	"github.com/ratewatch/ratewatch/rules"
)

// Key names what an alert is about. At most one alert with a key is open.
type Key struct {
	Check   uint64
	Subject counters.ID
}

// Reason says why an alert resolved.
type Reason string

// The reasons.
const (
	Recovered   Reason = "recovered"    // the count stayed at or under clear for the cooldown
	NoData      Reason = "no_data"      // so it seems, but no Envoy is connected
	RuleChanged Reason = "rule_changed" // the rule was removed or regrouped
)

// Alert is one episode, from firing to resolved. Its slices are never changed, only replaced.
type Alert struct {
	ID        int64 // given by whoever stores it
	Check     *rules.Check
	Subject   rules.Subject
	SubjectID counters.ID

	Version  int64 // of its latest event; 1 is the firing
	Revision int64 // of the stored row, for compare-and-swap

	Count, Threshold int64 // at the latest breach
	Peak             int64
	Failing, Total   int64   // a ratio's two sides
	Shape            []int64 // of the window when it fired
	History          []Point // of the count while it was above clear
	RequestID        string  // of the request that fired it
	Trace            rules.Trace

	StartedAt  int64
	BreachedAt int64 // the latest breach
	AboveUntil int64 // when the count falls to clear if no more requests come
	NotifiedAt int64 // of the latest event
	StoredAt   int64
	ResolvedAt int64 // zero while it is open
	Reason     Reason
}

// Key gives the alert's key.
func (a *Alert) Key() Key { return Key{a.Check.ID, a.SubjectID} }

// Point is the highest count from a time until the next point.
type Point struct {
	Time  int64
	Count int64
}

// Kind is a kind of change.
type Kind uint8

// The kinds. All but Extended are events that people hear of.
const (
	Fired    Kind = iota + 1
	Repeated      // still firing, as the rule's `repeat` asks
	Extended      // still above clear, which a restart and other nodes need to know
	Resolved
)

// Change is a step that an alert is due to take, with the alert as it will be afterwards.
type Change struct {
	Kind Kind
	Alert
}
