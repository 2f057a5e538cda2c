// Package dispatch turns labelled events into deliveries. It knows nothing of rates.
package dispatch

import (
	"encoding/json"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// Lane decides who waits for whom.
type Lane string

// The lanes, most urgent first.
const (
	Critical Lane = "critical" // has reserved capacity
	Bulk     Lane = "bulk"     // is rate-limited
	Low      Lane = "low"      // is the first to wait
)

var lanes = [...]Lane{Critical, Bulk, Low}

// rank is the lane's place in lanes, and how it is stored. No lane means bulk.
func (l Lane) rank() int {
	switch l {
	case Critical:
		return 0
	case Low:
		return 2
	default:
		return 1
	}
}

func (l Lane) priority() store.Priority {
	if l == Critical {
		return store.Urgent
	}
	return store.Normal
}

// Phase places an event in an episode: a topic that opens, may be repeated, and closes.
type Phase string

// The phases. An event that is no part of an episode has none.
const (
	Opens   Phase = "opens"
	Repeats Phase = "repeats"
	Closes  Phase = "closes"
)

// Event is a numbered version of a topic.
type Event struct {
	Topic   string    `json:"topic"`
	Version int64     `json:"version"`
	Type    string    `json:"type"` // a webhook's "type"
	Time    time.Time `json:"time"`
	Lane    Lane      `json:"lane"`
	Phase   Phase     `json:"phase,omitempty"`
	Since   time.Time `json:"since,omitzero"` // when the episode opened

	Content
	// Watched, if set, is what watchers see in place of Content.
	Watched *Content `json:"watched,omitempty"`
	// Shared is what the watchers of a shared Audience see in place of either.
	Shared *Content `json:"shared,omitempty"`

	Notify   []string   `json:"-"`                  // channels that send it to a destination of their own
	Audience []Audience `json:"audience,omitempty"` // whose watchers hear of it, each watcher once

	Group  string `json:"group,omitempty"`  // a storm is folded into one digest for each group
	Weight int64  `json:"weight,omitempty"` // a digest names its heaviest members

	TraceParent string `json:"traceparent,omitempty"` // W3C trace context that each delivery attempt links back to
}

// The types of the events that this package makes.
const (
	TypeEvent  = "event"  // published by another system; its Data is an EventData
	TypeDigest = "digest" // stands for the folded events of a storm; its Data is a DigestData
)

// Content is what a recipient learns from an event.
type Content struct {
	Data    json.RawMessage   `json:"data,omitempty"`   // a webhook's "data"
	Labels  map[string]string `json:"labels,omitempty"` // constant through an episode; silences match them
	Summary string            `json:"summary,omitempty"`
	Details []Detail          `json:"details,omitempty"`
	Link    string            `json:"link,omitempty"`
}

// Detail is a line of a message that people read.
type Detail struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Audience selects the watchers of a topic. A watcher who is in both kinds gets the full content.
type Audience struct {
	Topic  string `json:"topic"`
	Shared bool   `json:"shared,omitempty"`
}
