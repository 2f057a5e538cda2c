package ledger

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/rules"
)

const page = 1000

// keeper does the ledger's slow work on the store.
type keeper struct {
	*Ledger
	db         *store.DB
	adopted    bool  // every open alert, as a start needs
	relievedAt int64 // the engine's revision; zero when alerts have been adopted since
}

// repeat only waits out an outage, which the writers report.
func (k *keeper) repeat(ctx context.Context, every time.Duration, job func(context.Context) error) {
	for ticks := time.Tick(every); ; {
		bounded, cancel := context.WithTimeout(ctx, time.Minute)
		if err := job(bounded); err != nil {
			k.Log.Debug("upkeep of alerts failed", "error", err)
		}
		cancel()
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func (k *keeper) tidy(ctx context.Context) error {
	return errors.Join(k.adopt(ctx), k.relieveIfRevised(ctx), k.prune(ctx))
}

// relieveIfRevised is for the changes of rules that come with no reload: from Envoy, or across a restart.
func (k *keeper) relieveIfRevised(ctx context.Context) (err error) {
	if revision := k.Engine.Revision(); revision != k.relievedAt {
		if err = k.relieve(ctx); err == nil {
			k.relievedAt = revision
		}
	}
	return err
}

// adopt follows the alerts of an earlier run, and later those that a dead node left open.
func (k *keeper) adopt(ctx context.Context) error {
	before := int64(math.MaxInt64)
	if k.adopted {
		before = k.now() - int64(k.timing.overdue)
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
				k.Tracker.Adopt(alert, k.now())
				k.relievedAt = 0
			}
		}
	}
}

func keyOf(check, hi, lo int64) alerts.Key {
	return alerts.Key{Check: uint64(check), Subject: rules.SubjectID{Hi: uint64(hi), Lo: uint64(lo)}}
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
