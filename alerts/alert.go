// Package alerts turns breaches into alerts: one for each episode of a check and a subject.
// Time is always an argument, in Unix nanoseconds.
package alerts

import (
	"time"

	"github.com/ratewatch/ratewatch/rules"
)

// Key names what an alert is about. At most one alert with a key is open.
type Key struct {
	Check   uint64
	Subject rules.SubjectID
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
// Its JSON is a stored format.
type Alert struct {
	ID        int64           `json:"id"` // given by whoever stores it
	Check     *rules.Check    `json:"check"`
	Subject   rules.Subject   `json:"subject"`
	SubjectID rules.SubjectID `json:"subject_id"`

	Version   int64 `json:"version"`             // of its latest event; 1 is the firing
	Revision  int64 `json:"revision"`            // of the stored row, for compare-and-swap
	Published bool  `json:"published,omitempty"` // watchers have heard of it, and so are owed its end

	Count     int64       `json:"count"` // at the latest breach
	Threshold int64       `json:"threshold"`
	Peak      int64       `json:"peak"`
	Failing   int64       `json:"failing,omitzero"` // with Total, a ratio's two sides
	Total     int64       `json:"total,omitzero"`
	Shape     []int64     `json:"shape,omitempty"`      // of the window when it fired
	History   []Point     `json:"history,omitempty"`    // of the count while it was above clear
	RequestID string      `json:"request_id,omitempty"` // of the request that fired it
	Trace     rules.Trace `json:"trace,omitzero"`

	StartedAt  int64  `json:"started_at"`
	BreachedAt int64  `json:"breached_at"` // the latest breach
	AboveUntil int64  `json:"above_until"` // when the count falls to clear if no more requests come
	NotifiedAt int64  `json:"notified_at"` // of the latest event
	StoredAt   int64  `json:"stored_at"`
	ResolvedAt int64  `json:"resolved_at,omitzero"` // zero while it is open
	Reason     Reason `json:"reason,omitempty"`
}

// Key gives the alert's key.
func (a *Alert) Key() Key { return Key{a.Check.ID, a.SubjectID} }

// Open gives what an engine needs to judge the alert's subject again.
func (a *Alert) Open() rules.Open {
	return rules.Open{Check: a.Check, Subject: a.Subject, SubjectID: a.SubjectID, Threshold: a.Threshold}
}

// lateness is how long a reading may be on its way from Envoy or the fleet.
const lateness = int64(time.Second)

// Covers reports whether a breach belongs to the alert's episode. One that was held up by an outage does. One
// that merely crossed with the resolve does not, or it would go unreported.
func (a *Alert) Covers(breachedAt int64) bool {
	return a.ResolvedAt == 0 || breachedAt <= a.BreachedAt || breachedAt < max(min(a.AboveUntil, a.ResolvedAt), a.ResolvedAt-lateness)
}

// Point is the highest count from a time until the next point.
type Point struct {
	Time  int64 `json:"t"`
	Count int64 `json:"n"`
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
