package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// sweep is a pass over all watchers that removes the rows which no stored event's audience can see,
// and then one over the audiences that removes those of topics with no rows left.
type sweep struct {
	horizon   int64
	abandoned []int64
	at        watcherRow
	topic     string // the last audience looked at
}

type watcherRow struct {
	topic, name string
	revision    int64
	dead        bool
}

func (j *janitor) planSweep(ctx context.Context, retention time.Duration) error {
	from, horizon := j.db.Reader(store.Normal), j.revision
	if err := from.Get(ctx, `SELECT revision FROM installation`, nil, &j.revision); err != nil {
		return err
	}
	if j.swept.IsZero() {
		j.swept = time.Now()
	}
	abandoned, err := store.Column[int64](ctx, from, `SELECT revision FROM imports WHERE touched = 0`)
	if err != nil || len(abandoned) == 0 && (horizon == j.horizon || time.Since(j.swept) < retention/8) {
		return err
	}
	j.swept = time.Now()
	if err := from.Get(ctx, `SELECT coalesce(min(revision), $1) FROM events WHERE revision > 0 AND revision < $1`, []any{horizon}, &horizon); err != nil {
		return err
	}
	if len(abandoned) > 0 || horizon != j.horizon {
		j.sweep = &sweep{horizon: horizon, abandoned: abandoned}
	}
	return nil
}

func (j *janitor) sweepWatchers(ctx context.Context, retention time.Duration) (bool, error) {
	if j.sweep == nil {
		if err := j.planSweep(ctx, retention); err != nil || j.sweep == nil {
			return false, err
		}
	}
	s := j.sweep
	if s.topic != "" {
		return j.sweepAudiences(ctx)
	}
	page, err := store.All(ctx, j.db.Reader(store.Normal), `SELECT topic, name, revision, revision {in $5} OR unsubscribed <> $6 AND (`+sqlNewer+`
		OR channel = '' AND revision <= $2 AND (SELECT 1 FROM watchers o WHERE o.topic = w.topic AND o.name = w.name AND o.revision < w.revision
			AND (o.unsubscribed = $6 OR o.revision IN `+sqlHidden+`) LIMIT 1) IS NULL)
		OR unsubscribed = $6 AND (SELECT 1 FROM watchers n WHERE n.topic = w.topic AND n.name = w.name AND n.revision > w.revision
			AND n.revision <= $2 AND n.revision NOT IN `+sqlHidden+` AND n.unsubscribed = $6 LIMIT 1) IS NOT NULL
		FROM watchers w WHERE (topic, name, revision) > ($1, $3, $4) ORDER BY topic, name, revision LIMIT 500`,
		[]any{s.at.topic, s.horizon, s.at.name, s.at.revision, s.abandoned, flagUnsubscribed},
		func(w *watcherRow) []any { return []any{&w.topic, &w.name, &w.revision, &w.dead} })
	if err != nil {
		return false, err
	}
	if len(page) == 0 {
		return j.sweepAudiences(ctx)
	}
	last := page[len(page)-1]
	if dead := slices.DeleteFunc(page, func(w watcherRow) bool { return !w.dead }); len(dead) > 0 {
		if err := j.deleteWatchers(ctx, dead); err != nil {
			return false, err
		}
	}
	s.at = last
	return true, nil
}

func (j *janitor) deleteWatchers(ctx context.Context, rows []watcherRow) error {
	return j.db.Draft(ctx, store.Normal, func(tx *store.Tx) error {
		for _, w := range rows {
			tx.Queue(`DELETE FROM watchers WHERE topic = $1 AND name = $2 AND revision = $3`, w.topic, w.name, w.revision)
		}
		return nil
	})
}

// sweepAudiences ends the sweep when it has seen them all.
func (j *janitor) sweepAudiences(ctx context.Context) (bool, error) {
	const deserted = `(SELECT 1 FROM watchers WHERE topic = a.topic LIMIT 1) IS NULL`
	s := j.sweep
	page, err := store.All(ctx, j.db.Reader(store.Normal), `SELECT topic, `+deserted+` FROM audiences a WHERE topic > $1 ORDER BY topic LIMIT 500`,
		[]any{s.topic}, func(w *watcherRow) []any { return []any{&w.topic, &w.dead} })
	if err != nil {
		return false, err
	}
	if len(page) == 0 {
		j.sweep, j.horizon = nil, s.horizon
		_, err := j.exec(ctx, store.Normal, `DELETE FROM imports WHERE revision {in $1} OR visible <= $2`, s.abandoned, s.horizon)
		return false, err
	}
	s.topic = page[len(page)-1].topic
	dead := slices.DeleteFunc(page, func(w watcherRow) bool { return !w.dead })
	if len(dead) == 0 {
		return true, nil
	}
	return true, j.db.Draft(ctx, store.Normal, func(tx *store.Tx) error {
		// A watcher that is not yet committed may count on the row. Whoever adds one has locked the revision, or is importing.
		tx.Queue(`UPDATE installation SET revision = revision`)
		tx.Queue(`DELETE FROM audiences AS a WHERE topic {in $1} AND `+deserted+` AND NOT EXISTS (SELECT 1 FROM imports WHERE visible IS NULL AND touched > 0)`,
			pluck(dead, func(w watcherRow) string { return w.topic }))
		return nil
	})
}
