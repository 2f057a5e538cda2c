package provider

import (
	"net/mail"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/ratewatch/ratewatch/dispatch"
)

const (
	// deferralPatience outlasts greylisting. It is bounded because the other mailboxes' next message of the same
	// topic waits too.
	deferralPatience = 15 * time.Minute
	deferralMemory   = time.Hour // of a spell, which another node may have seen end
	maxPartlySent    = 4096
)

// deferrals keeps the mailboxes that a relay has put off while it took a message for others, so that a retry goes only
// to them. A node that does not know sends to all again, under the same Message-ID.
type deferrals struct {
	owed *lru.Cache[string, []*mail.Address] // by message

	mu     sync.Mutex
	spells map[string]spell // by mailbox
}

// spell is a time in which a mailbox has been put off without a break.
type spell struct{ first, last time.Time }

func newDeferrals() *deferrals {
	owed, _ := lru.New[string, []*mail.Address](maxPartlySent) // fails only for a size below one
	return &deferrals{owed: owed, spells: map[string]spell{}}
}

// attempt sends a message to those of its mailboxes that do not have it yet.
func (d *deferrals) attempt(id string, to []*mail.Address, now time.Time, send func(to []*mail.Address) relayed) dispatch.Result {
	owed, partlySent := d.owed.Get(id)
	if partlySent {
		to = owed
	}
	got := send(to)
	if got.Outcome != dispatch.OutcomeAccepted && (!partlySent || !got.byMailbox) {
		return got.Result
	}
	if owed = d.worthWaiting(to, got.deferred, now); len(owed) > 0 {
		d.owed.Add(id, owed)
		return dispatch.Result{Outcome: dispatch.OutcomePartial, Detail: got.Detail}
	}
	d.owed.Remove(id)
	return dispatch.Result{Outcome: dispatch.OutcomeAccepted, Detail: got.Detail}
}

// worthWaiting leaves out the deferred mailboxes that have been put off for too long, whatever the message.
func (d *deferrals) worthWaiting(tried, deferred []*mail.Address, now time.Time) (waiting []*mail.Address) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, mailbox := range tried {
		if !slices.Contains(deferred, mailbox) {
			delete(d.spells, mailbox.Address)
			continue
		}
		current := d.spells[mailbox.Address]
		if now.Sub(current.last) > deferralMemory {
			current.first = now
		}
		d.spells[mailbox.Address] = spell{current.first, now}
		if now.Sub(current.first) < deferralPatience {
			waiting = append(waiting, mailbox)
		}
	}
	return waiting
}
