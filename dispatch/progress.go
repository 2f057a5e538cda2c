package dispatch

import (
	"context"
	"database/sql"
	"errors"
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
	// The version is read first, so that one published meanwhile is never called finished.
	from, finished := d.db.Reader(store.Normal), Progress{Topic: topic, Finished: true}
	err := from.Get(ctx, `SELECT version FROM events WHERE topic = $1 ORDER BY version DESC LIMIT 1`, []any{topic}, &finished.Version)
	if errors.Is(err, sql.ErrNoRows) {
		err = refuse(ErrNotFound, "%s has no events; they may be past retention", topic)
	}
	if err != nil {
		return Progress{}, err
	}
	// Adding to the topic keeps its index, which holds every finished delivery too, out of the plan.
	switch found, err := unfinished(ctx, from, `topic = $2`, `topic || '' = $2`, 1, topic); {
	case err != nil:
		return Progress{}, err
	case len(found) > 0:
		return found[0], nil
	}
	err = from.Get(ctx, `SELECT coalesce(max(fanned), 0) FROM events WHERE topic = $1 AND version = $2`, []any{topic, finished.Version}, &finished.Done)
	return finished, err
}

// Fanouts reports on the unfinished topics that have the most left to do.
func (d *Dispatcher) Fanouts(ctx context.Context, limit int) ([]Progress, error) {
	return largest(ctx, d.db.Reader(store.Normal), pageSize(limit))
}

func largest(ctx context.Context, from store.Querier, limit int) ([]Progress, error) {
	return unfinished(ctx, from, `1 = 1`, `1 = 1`, limit)
}

// fanoutRow sums what waits for a topic's watchers, and what has been made for them since its oldest unfinished version.
type fanoutRow struct {
	topic                                                 string
	version, remaining, live, uncut, fanned, started, now int64
}

// unfinished is one statement, or a page that commits meanwhile would count as both done and left.
func unfinished(ctx context.Context, from store.Querier, ranges, deliveries string, args ...any) ([]Progress, error) {
	rows, err := store.All(ctx, from, `SELECT t.topic, (SELECT max(version) FROM events WHERE topic = t.topic), remaining, live, uncut,
			(SELECT CAST(sum(fanned) AS BIGINT) FROM events WHERE topic = t.topic AND version >= e.version), e.created, {now}
		FROM (SELECT topic, min(event) AS oldest, CAST(sum(remaining) AS BIGINT) AS remaining, sum(live) AS live, sum(uncut) AS uncut FROM (
				SELECT topic, event, remaining, 0 AS live, CASE WHEN last = '' THEN 1 ELSE 0 END AS uncut FROM ranges WHERE `+ranges+`
				UNION ALL SELECT topic, event, 0, 1, 0 FROM deliveries WHERE queue IS NOT NULL AND queue <> `+sqlDirect+` AND audience >= 0 AND `+deliveries+`
			) AS waiting GROUP BY topic ORDER BY sum(remaining) + sum(live) DESC LIMIT $1
		) AS t {probe events e ON e.id = t.oldest} ORDER BY remaining + live DESC`,
		args, func(r *fanoutRow) []any {
			return []any{&r.topic, &r.version, &r.remaining, &r.live, &r.uncut, &r.fanned, &r.started, &r.now}
		})
	return pluck(rows, fanoutRow.progress), err
}

func (r fanoutRow) progress() Progress {
	progress := Progress{
		Topic: r.topic, Version: r.version, Done: max(r.fanned-r.live, 0), Left: r.remaining + r.live, Counting: r.uncut > 0, Oldest: instant(r.started),
	}
	if progress.Rate = float64(progress.Done) / span(max(r.now-r.started, 1)).Seconds(); progress.Rate > 0 {
		progress.Seconds = float64(progress.Left) / progress.Rate
	}
	return progress
}
