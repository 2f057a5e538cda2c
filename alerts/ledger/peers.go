package ledger

import (
	"context"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/rules"
)

// timing is how long nodes allow each other. Tests shorten it.
type timing struct {
	beat      time.Duration // how often a node says which rules it has
	overdue   time.Duration // for a node to extend or resolve an alert before another takes it on
	regroup   time.Duration // for the others to store what waited in an outage; a longer gap between beats is one
	checkLife time.Duration // for which a node's word that it has a rule stands
}

func timingOf(beat time.Duration) timing { return timing{beat, 2 * beat, 3 * beat, 10 * beat} }

// contact is what the latest beat learned from a shared store.
type contact struct {
	from, at time.Time       // the store has answered without a break between these
	checks   map[uint64]bool // that some node has
}

// heardFor gives the latest contact if the store has been answering for a while, so that the other nodes have had
// time to speak, and otherwise nil.
func (l *Ledger) heardFor(while time.Duration) *contact {
	if c := l.contact.Load(); c != nil && time.Since(c.at) < l.timing.regroup && c.at.Sub(c.from) >= while {
		return c
	}
	return nil
}

// cutOffMark stands among a node's checks while it cannot reach the fleet's counts.
const cutOffMark = 0

// AnyCutOff reports whether some node has lately said that the fleet lacks its counts. Only the database can tell
// such a node from a dead one.
func (l *Ledger) AnyCutOff() bool {
	heard := l.heardFor(0)
	return heard != nil && heard.checks[cutOffMark]
}

// mayBeStale says that another node may know better than a recovery, and not yet have been able to say so.
func (l *Ledger) mayBeStale(change *alerts.Change) bool {
	return l.isSharedRecovery(change) &&
		(l.heardFor(l.timing.regroup) == nil || l.now() < max(change.AboveUntil+int64(l.timing.overdue), l.patience.Load()))
}

func (l *Ledger) isSharedRecovery(change *alerts.Change) bool {
	return l.Shared && change.Kind == alerts.Resolved && change.Reason != alerts.RuleChanged
}

// slowestExtension is the longest that a tracker leaves the row of an alert that is still above clear.
const slowestExtension = time.Minute

// silenceUnder is how long a node that follows a check may see a breach without saying so.
func (l *Ledger) silenceUnder(check *rules.Check) int64 {
	return int64(min(check.Cooldown.Std(), slowestExtension+l.timing.overdue))
}

// outpaces says that a recovery's row was written under a longer cooldown, as in a rollout, by a node that may
// still see a breach and is not yet due to say so.
func (l *Ledger) outpaces(change *alerts.Change, body []byte) bool {
	if !l.isSharedRecovery(change) {
		return false
	}
	stored, err := decode(body)
	return err == nil && stored.Check.Cooldown > change.Check.Cooldown && l.now() < change.AboveUntil+l.silenceUnder(stored.Check)
}

var seeCheck = store.Insert{
	Into: "alert_checks (check_id, seen_at)", Row: "(?, {now})", Then: "ON CONFLICT (check_id) DO UPDATE SET seen_at = excluded.seen_at",
}

// beat tells the other nodes which rules this one has and whether it is cut off, and learns the same of them.
func (k *keeper) beat(ctx context.Context) error {
	var own []int64
	if k.Sight().CutOff {
		own = append(own, cutOffMark)
	}
	for _, rule := range k.Engine.Rules() {
		for _, check := range rule.Checks {
			if k.Engine.Current(check) != nil {
				own = append(own, int64(check.ID))
			}
		}
	}
	var values []any
	for _, id := range slices.Sorted(slices.Values(own)) { // every node locks in one order
		values = append(values, id)
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	var inUse []int64
	if err := k.db.Write(ctx, store.Prompt, func(tx *store.Tx) (err error) {
		if err := tx.Insert(ctx, seeCheck, values, nil); err != nil {
			return err
		}
		inUse, err = store.Column[int64](ctx, tx, `SELECT check_id FROM alert_checks WHERE seen_at > {now} - $1`, k.timing.checkLife.Milliseconds())
		return err
	}); err != nil {
		k.contact.Store(nil)
		return err
	}
	next := &contact{from: time.Now(), at: time.Now(), checks: map[uint64]bool{}}
	if last := k.heardFor(0); last != nil {
		next.from = last.from
	}
	for _, id := range inUse {
		next.checks[uint64(id)] = true
	}
	k.contact.Store(next)
	return nil
}
