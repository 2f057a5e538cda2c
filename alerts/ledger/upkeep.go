package ledger

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/rules"
)

const (
	upkeepEvery = 2 * time.Second
	// orphaned is how long past its time an alert must be before a node that was not following it does.
	orphaned = int64(2 * time.Second)
	// checkLife is how long a node's word that it has a rule stands.
	checkLife = 10 * time.Second
	page      = 1000
)

// keeper does the ledger's slow work on the store.
type keeper struct {
	*Ledger
	db          *store.DB
	adopted     bool      // every open alert, as a start needs
	reachedFrom time.Time // since when the store has answered without a break
	reachedAt   time.Time
}

func (l *Ledger) keep(ctx context.Context, db *store.DB) {
	k := keeper{Ledger: l, db: db}
	for ticks := time.Tick(upkeepEvery); ; {
		bounded, cancel := context.WithTimeout(ctx, time.Minute)
		// The writers report an outage; this work only waits for its end.
		if err := errors.Join(k.shareChecks(bounded), k.adopt(bounded), k.prune(bounded)); err != nil {
			l.Log.Debug("upkeep of alerts failed", "error", err)
		}
		cancel()
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// adopt follows the alerts of an earlier run, and later those that a dead node left open.
func (k *keeper) adopt(ctx context.Context) error {
	before := int64(math.MaxInt64)
	if k.adopted {
		before = k.now() - orphaned
	}
	type open struct{ id, check, hi, lo int64 }
	for after := int64(0); ; {
		found, err := store.All(ctx, k.db.Reader(store.Normal), `SELECT id, check_id, subject_hi, subject_lo FROM alerts
			WHERE resolved_at = $1 AND id > $2 AND due_at < $3 ORDER BY id LIMIT $4`, []any{stillOpen, after, before, page},
			func(o *open) []any { return []any{&o.id, &o.check, &o.hi, &o.lo} })
		if err != nil || len(found) == 0 {
			k.adopted = k.adopted || err == nil
			return err
		}
		var ids []int64
		for _, o := range found {
			if _, followed := k.Tracker.Live(keyOf(o.check, o.hi, o.lo)); !followed {
				ids = append(ids, o.id)
			}
			after = o.id
		}
		stored, err := readAlerts(ctx, k.db.Reader(store.Normal), `SELECT body FROM alerts WHERE id {in $1}`, ids)
		if err != nil {
			return err
		}
		for _, alert := range stored {
			if alert.ResolvedAt == 0 {
				k.Tracker.Adopt(alert)
			}
		}
	}
}

func keyOf(check, hi, lo int64) alerts.Key {
	return alerts.Key{Check: uint64(check), Subject: rules.SubjectID{Hi: uint64(hi), Lo: uint64(lo)}}
}

var seeCheck = store.Insert{
	Into: "alert_checks (check_id, seen_at)", Row: "(?, {now})", Then: "ON CONFLICT (check_id) DO UPDATE SET seen_at = excluded.seen_at",
}

// shareChecks tells the other nodes which rules this one has, and learns theirs. After an outage it waits
// until they have all had time to speak.
func (k *keeper) shareChecks(ctx context.Context) error {
	if !k.Shared {
		return nil
	}
	var own []int64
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
	var inUse []int64
	err := k.db.Write(ctx, store.Normal, func(tx *store.Tx) (err error) {
		if err := tx.Insert(ctx, seeCheck, values, nil); err != nil {
			return err
		}
		inUse, err = store.Column[int64](ctx, tx, `SELECT check_id FROM alert_checks WHERE seen_at > {now} - $1`, checkLife.Milliseconds())
		return err
	})
	if now := time.Now(); err == nil {
		if now.Sub(k.reachedAt) > 2*upkeepEvery {
			k.reachedFrom = now
		}
		k.reachedAt = now
	}
	if err != nil || time.Since(k.reachedFrom) < checkLife {
		k.elsewhere.Store(nil)
		return err
	}
	elsewhere := map[uint64]bool{}
	for _, id := range inUse {
		elsewhere[uint64(id)] = true
	}
	k.elsewhere.Store(&elsewhere)
	return nil
}

// prune reads first, so that an idle node writes nothing.
func (k *keeper) prune(ctx context.Context) error {
	for {
		ids, err := store.Column[int64](ctx, k.db.Reader(store.Normal), `SELECT id FROM alerts WHERE resolved_at < $1 ORDER BY resolved_at LIMIT $2`,
			k.now()-int64(k.settings.Load().Retention), page)
		if err != nil || len(ids) == 0 {
			return err
		}
		if err := k.db.Write(ctx, store.Normal, func(tx *store.Tx) error {
			_, err := tx.Exec(ctx, `DELETE FROM alerts WHERE id {in $1}`, ids)
			return err
		}); err != nil {
			return err
		}
	}
}
