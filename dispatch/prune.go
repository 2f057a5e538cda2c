package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

const (
	importPatience = time.Hour
	orphanPatience = 24 * time.Hour // how long deliveries wait for a channel that is not configured
	pruneRest      = 5 * time.Millisecond
)

// janitor removes what is past retention, a page at a time. It finds rows by reading, and only then takes the writer.
type janitor struct {
	*Dispatcher
	event    int64 // the last one looked at in this round
	silence  int64 // the one that is being ended
	silenced int64 // the last of its deliveries looked at
	sweep    *sweep
	swept    time.Time
	horizon  int64 // of the last sweep
	revision int64 // as it was a round ago, so that no event still to be committed can have an older one
}

func (j *janitor) step(ctx context.Context) (time.Duration, error) {
	retention := j.setup.Load().RetentionInForce()
	for _, chore := range []func(context.Context, time.Duration) (more bool, err error){j.endSilence, j.pruneEvents, j.endOrphans, j.sweepWatchers} {
		if more, err := chore(ctx, retention); more || err != nil {
			return pruneRest, err
		}
	}
	j.event = 0
	return max(min(retention/4, time.Minute), j.timing.poll), j.db.Draft(ctx, store.Normal, func(tx *store.Tx) error {
		tx.Queue(`DELETE FROM holds WHERE ends < {now}`)
		tx.Queue(forgetDesks, time.Hour.Milliseconds()) // ids are not quite in order of time
		tx.Queue(`UPDATE imports SET touched = 0 WHERE visible IS NULL AND touched < {now} - $1`, importPatience.Milliseconds())
		return nil
	})
}

// endSilence gives the open episodes that a silence held back to the sorter, which checks them afresh and folds a storm
// of them. It waits for a lease's length first, by when every delivery that met the silence has been stored as silenced.
func (j *janitor) endSilence(ctx context.Context, _ time.Duration) (bool, error) {
	from := j.db.Reader(store.Normal)
	over, err := store.Column[int64](ctx, from, `SELECT id FROM silences WHERE ends < {now} - $1 ORDER BY ends, id LIMIT 1`, j.timing.lease.Milliseconds())
	if err != nil || len(over) == 0 {
		return false, err
	}
	if j.silence != over[0] {
		j.silence, j.silenced = over[0], 0
	}
	const held = `state = ` + sqlSilenced + ` AND detail = $2`
	ids, err := store.Column[int64](ctx, from, `SELECT id FROM deliveries WHERE id > $1 AND `+held+` AND audience < 0 ORDER BY id LIMIT $3`,
		j.silenced, silenceDetail(j.silence), maxBatch)
	if err != nil {
		return false, err
	}
	if len(ids) == 0 {
		_, err := j.exec(ctx, store.Normal, `DELETE FROM silences WHERE id = $1`, j.silence)
		return true, err
	}
	_, err = j.exec(ctx, store.Normal, `UPDATE deliveries AS d SET state = `+sqlPending+`, queue = `+sqlUnsorted+`, due = created, created = {now}
		WHERE id {in $1} AND `+held+` AND (SELECT e.id = d.event AND e.phase IN ('opens', 'repeats') FROM events e WHERE e.topic = d.topic ORDER BY e.version DESC LIMIT 1)`,
		ids, silenceDetail(j.silence))
	if err == nil {
		j.silenced = ids[len(ids)-1]
	}
	return true, err
}

// pruneEvents keeps an episode whole until its end is sent and past retention, since the end is routed by what went before.
func (j *janitor) pruneEvents(ctx context.Context, retention time.Duration) (bool, error) {
	type aged struct {
		id          int64
		old, needed bool
	}
	from, age := j.db.Reader(store.Normal), retention.Milliseconds()
	page, err := store.All(ctx, from, `SELECT id, created < {now} - $2,
		(SELECT 1 FROM ranges r WHERE r.topic = e.topic AND r.event <= e.id LIMIT 1) IS NOT NULL OR phase IN ('opens', 'repeats') AND NOT
		(SELECT c.phase = 'closes' AND c.created < {now} - $2 AND (SELECT 1 FROM deliveries WHERE event = c.id AND state <= `+sqlSending+` LIMIT 1) IS NULL
			FROM events c WHERE c.topic = e.topic ORDER BY c.version DESC LIMIT 1)
		FROM events e WHERE id > $1 ORDER BY id LIMIT 500`, []any{j.event, age}, func(a *aged) []any { return []any{&a.id, &a.old, &a.needed} })
	if young := slices.IndexFunc(page, func(a aged) bool { return !a.old }); young >= 0 {
		page = page[:young]
	}
	if err != nil || len(page) == 0 {
		return false, err
	}
	last := page[len(page)-1].id
	events := pluck(slices.DeleteFunc(page, func(a aged) bool { return a.needed }), func(a aged) int64 { return a.id })
	if len(events) == 0 {
		j.event = last
		return true, nil
	}
	// A refresh so long overdue has lost its channel.
	const over = `coalesce(queue, ` + sqlRefresh + `) = ` + sqlRefresh + ` AND due < {now} - $2`
	deliveries, err := store.Column[int64](ctx, from, `SELECT id FROM deliveries WHERE event {in $1} AND `+over+` LIMIT $3`, events, age, maxBatch)
	if err != nil {
		return false, err
	}
	return true, j.db.Draft(ctx, store.Normal, func(tx *store.Tx) error {
		if _, err := tx.Exec(ctx, `DELETE FROM deliveries WHERE id {in $1} AND `+over, deliveries, age); err != nil || len(deliveries) == maxBatch {
			return err
		}
		j.event = last
		// The end of an episode goes last, or its beginning would look open for ever.
		for _, kind := range []string{`phase <> 'closes'`, `(SELECT min(version) FROM events p WHERE p.topic = e.topic) = e.version`} {
			if _, err := tx.Exec(ctx, `DELETE FROM events AS e WHERE id {in $1} AND `+kind+` AND (SELECT 1 FROM deliveries WHERE event = e.id LIMIT 1) IS NULL`, events); err != nil {
				return err
			}
		}
		return nil
	})
}

// endOrphans makes dead letters of deliveries whose channel has been gone for long.
func (j *janitor) endOrphans(ctx context.Context, retention time.Duration) (bool, error) {
	for key, waiting := range j.census.Load().deliveries {
		limit := min(orphanPatience, retention)
		if j.setup.Load().outlets[key.channel] != nil || time.Since(instant(waiting.oldest)) < limit {
			continue
		}
		// Its storms could not close without the resolves that expire here.
		if _, err := j.exec(ctx, store.Normal, `DELETE FROM storms WHERE channel = $1 AND lane = $2`, key.channel, key.lane); err != nil {
			return false, err
		}
		ended, err := j.exec(ctx, store.Normal, `UPDATE deliveries SET state = `+sqlExpired+`, queue = NULL, due = {now}, epoch = epoch + 1,
			detail = 'its channel is not configured' WHERE id {among} SELECT id FROM deliveries
			WHERE channel = $1 AND lane = $2 AND queue IS NOT NULL AND (state = `+sqlPending+` OR state = `+sqlSending+` AND due < {now})
			AND created < {now} - $3 LIMIT $4 {skip locked} {end}`,
			key.channel, key.lane, limit.Milliseconds(), maxBatch)
		if ended > 0 || err != nil {
			return true, err
		}
	}
	return false, nil
}
