package dispatch

import (
	"context"
	"time"
)

// Provider makes one attempt to send a message and classifies what happened. It never retries.
// Send is called from many goroutines.
type Provider interface {
	Send(ctx context.Context, message *Message) Result
}

// Message is one delivery, ready to send.
type Message struct {
	// ID is the same on every attempt. It holds no dot and no user's text.
	ID string
	// Event is as this recipient may see it. Providers share it and must not change it.
	Event *Event
	// Watcher is nil when the message goes to the channel's own destination.
	Watcher *Recipient
	// Desk, if set, replaces the address of the channel's own destination.
	Desk string
}

// Recipient is the watcher that a message is for.
type Recipient struct {
	ID          string
	Address     string // supplied by the watcher, so not to be trusted
	Secret      string // replaces the channel's signing secret
	Unsubscribe string // a one-click URL, when there is a public listener
}

// Outcome is the class of an attempt's result.
type Outcome uint8

// The outcomes.
const (
	OutcomeAccepted  Outcome = iota // the provider took the message
	OutcomeRetry                    // it did not, and may later
	OutcomeThrottled                // it did not, and asks that the destination be sent less
	OutcomeRefused                  // it never will
	OutcomeGone                     // the address no longer exists
	OutcomeUnknown                  // the request went out and no answer came
	OutcomePartial                  // it took the message for some recipients, and may later for the rest
)

var outcomeNames = [...]string{"accepted", "retry", "throttled", "refused", "gone", "unknown", "partial"}

func (o Outcome) String() string { return outcomeNames[o] }

// final says that another attempt would change nothing.
func (o Outcome) final() bool { return o == OutcomeAccepted || o == OutcomeRefused || o == OutcomeGone }

// Result is what came of one attempt.
type Result struct {
	Outcome    Outcome
	RetryAfter time.Duration // the provider's own wish, if it stated one
	Detail     string        // for people; it holds no secret, and a URL may be one
}
