package dispatch

import (
	"database/sql/driver"
	"slices"
)

// State is how far a delivery has come.
type State uint8

// The states. Their numbers are stored. Those from Failed on are dead letters, which can be retried.
const (
	Pending    State = iota
	Sending          // a node holds its lease
	Accepted         // the provider took it
	Delivered        // a receipt says that it arrived
	Superseded       // a later version took its place
	Silenced
	Merged  // a digest accounts for it
	Skipped // the watcher had left, unsubscribed or muted the topic
	Failed  // the provider refused it for good
	Unknown // a request went out and no answer came
	Expired // it reached the channel's maximum age
	Dropped // the backlog was full
)

var stateNames = [...]string{
	"pending", "sending", "accepted", "delivered", "superseded", "silenced", "merged", "skipped",
	"failed", "unknown", "expired", "dropped",
}

func (s State) String() string { return stateNames[s] }

// MarshalText writes the state's name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a state's name.
func (s *State) UnmarshalText(text []byte) error {
	var name string
	if err := oneOf(&name, text, "state", stateNames[:]...); err != nil {
		return refuse(ErrInvalid, "%v", err)
	}
	*s = State(slices.Index(stateNames[:], name)) //nolint:gosec // there are few states
	return nil
}

// queue divides the unfinished deliveries of a channel's lane, so that no kind of work starves another.
type queue int8

// The queues. Their numbers are stored.
const (
	queueDirect   queue = iota // for the channel's own destination
	queueMass                  // for watchers, after the first page of an audience
	queueRetry                 // tried or put off before
	queueRefresh               // accepted, and to be repeated while its episode is open
	queueLeased                // due when the lease ends
	queueParked                // behind an earlier version for the same recipient
	queueUnsorted              // yet to be passed on or folded into a digest
	queueFew                   // for watchers, on the first page of an audience
	queues
	noQueue queue = -1
)

// Value implements driver.Valuer.
func (q queue) Value() (driver.Value, error) {
	if q == noQueue {
		return nil, nil //nolint:nilnil // SQL's null
	}
	return int64(q), nil
}

// Partial indexes serve only queries that spell these numbers out.
const (
	sqlPending   = "0"
	sqlSending   = "1"
	sqlAccepted  = "2"
	sqlDelivered = "3"
	sqlSilenced  = "5"
	sqlMerged    = "6"
	sqlFailed    = "8"
	sqlUnknown   = "9"
	sqlExpired   = "10"
	sqlDropped   = "11"

	sqlDirect   = "0"
	sqlMass     = "1"
	sqlRetry    = "2"
	sqlRefresh  = "3"
	sqlLeased   = "4"
	sqlParked   = "5"
	sqlUnsorted = "6"
	sqlFew      = "7"
)
