package dispatch

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// Progress is how far a topic's fan-out has come: over all its unfinished versions, or else its newest.
type Progress struct {
	Topic    string    `json:"topic"`
	Version  int64     `json:"version"` // the newest
	Finished bool      `json:"finished"`
	Done     int64     `json:"done"`
	Left     int64     `json:"left"`
	Counting bool      `json:"counting"`                // part of the audience is not in Left yet
	Rate     float64   `json:"rate"`                    // deliveries a second, since the start
	Seconds  float64   `json:"seconds_left"`            // to finish at that rate; zero if it cannot be told
	Oldest   time.Time `json:"oldest_waiting,omitzero"` // the event that has waited longest for a watcher
}

// Progress reports on one topic.
func (d *Dispatcher) Progress(ctx context.Context, topic string) (Progress, error) {
	if err := checkName("topic", topic, maxTopic); err != nil {
		return Progress{}, err
	}
	from := d.db.Reader(store.Normal)
	// Adding to the topic keeps its index, which holds every finished delivery too, out of the plan.
	found, err := unfinished(ctx, from, `topic = $2`, `topic || '' = $2`, 1, topic)
	if err != nil {
		return Progress{}, err
	}
	return append(found, fanoutRow{topic: topic})[0].progress(ctx, from)
}

// Fanouts reports on the unfinished topics that have the most left to do.
func (d *Dispatcher) Fanouts(ctx context.Context, limit int) ([]Progress, error) {
	return largest(ctx, d.db.Reader(store.Normal), pageSize(limit))
}

func largest(ctx context.Context, from store.Querier, limit int) ([]Progress, error) {
	rows, err := unfinished(ctx, from, `1 = 1`, `1 = 1`, limit)
	if err != nil {
		return nil, err
	}
	all := make([]Progress, 0, len(rows))
	for _, row := range rows {
		progress, err := row.progress(ctx, from)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, err
		}
		all = append(all, progress)
	}
	return slices.DeleteFunc(all, func(p Progress) bool { return p.Version == 0 }), nil
}

// fanoutRow sums what waits for a topic's watchers.
type fanoutRow struct {
	topic                         string
	first, remaining, live, uncut int64
}

func unfinished(ctx context.Context, from store.Querier, ranges, deliveries string, args ...any) ([]fanoutRow, error) {
	return store.All(ctx, from, `SELECT topic, min(event), CAST(sum(remaining) AS BIGINT), sum(live), sum(uncut) FROM (
			SELECT topic, event, remaining, 0 AS live, CASE WHEN last = '' THEN 1 ELSE 0 END AS uncut FROM ranges WHERE `+ranges+`
			UNION ALL SELECT topic, event, 0, 1, 0 FROM deliveries WHERE queue IS NOT NULL AND queue <> `+sqlDirect+` AND audience >= 0 AND `+deliveries+`
		) AS waiting GROUP BY topic ORDER BY sum(remaining) + sum(live) DESC LIMIT $1`,
		args, func(r *fanoutRow) []any { return []any{&r.topic, &r.first, &r.remaining, &r.live, &r.uncut} })
}

func (r fanoutRow) progress(ctx context.Context, from store.Querier) (Progress, error) {
	progress := Progress{Topic: r.topic, Finished: r.first == 0, Left: r.remaining + r.live, Counting: r.uncut > 0}
	var newest, fanned, started, now int64
	err := from.Get(ctx, `SELECT id, version FROM events WHERE topic = $1 ORDER BY version DESC LIMIT 1`, []any{r.topic}, &newest, &progress.Version)
	if errors.Is(err, sql.ErrNoRows) {
		return Progress{}, refuse(ErrNotFound, "%s has no events; they may be past retention", r.topic)
	}
	if err == nil {
		err = from.Get(ctx, `SELECT CAST(coalesce(sum(fanned), 0) AS BIGINT), coalesce(min(created), 0), {now} FROM events
			WHERE topic = $1 AND version >= (SELECT version FROM events WHERE id = $2)`, []any{r.topic, cmp.Or(r.first, newest)}, &fanned, &started, &now)
	}
	if progress.Done = max(fanned-r.live, 0); progress.Finished || err != nil {
		return progress, err
	}
	progress.Oldest = instant(started)
	if progress.Rate = float64(progress.Done) / span(max(now-started, 1)).Seconds(); progress.Rate > 0 {
		progress.Seconds = float64(progress.Left) / progress.Rate
	}
	return progress, nil
}
