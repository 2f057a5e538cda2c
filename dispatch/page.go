package dispatch

import (
	"context"
	"database/sql"
	"slices"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

const firstPage = 100

// cut is the next stretch of an audience.
type cut struct {
	last string
	size int  // about how many of its watchers are on the range's channel
	rest bool // more follow
}

// read works out the next page, or the next cut, of each range. It holds no lock.
func (f fanout) read(ctx context.Context, ranges []leasedRange) error {
	from := f.db.Reader(f.lane.priority())
	events, err := f.loadEvents(ctx, from, pluck(ranges, func(r leasedRange) int64 { return r.event }))
	if err != nil {
		return err
	}
	var coalescing []string
	for _, event := range events {
		if event.policy != Every {
			coalescing = append(coalescing, event.Topic)
		}
	}
	// A pass that goes on with the newest version reaches its last watcher however often the topic changes.
	newest, err := f.loadNewest(ctx, from, coalescing)
	for i := 0; err == nil && i < len(ranges); i++ {
		r := &ranges[i]
		if r.from, r.sends = r.reached, events[r.event]; r.sends == nil {
			r.finished = true
			continue
		}
		if latest := newest[r.topic]; latest != nil && latest.policy != Every {
			r.event, r.sends = latest.id, latest
		}
		err = f.readRange(ctx, from, r)
	}
	return err
}

func (f fanout) readRange(ctx context.Context, from store.Querier, r *leasedRange) error {
	if r.last != "" {
		size := f.pageSize(r.channel)
		err := r.readPage(ctx, from, r.last, size)
		r.finished = r.passed < size
		return err
	}
	size := f.rangeSize
	if r.reached == "" {
		size = firstPage
	}
	next, err := r.nextCut(ctx, from, size)
	switch {
	case err != nil:
		return err
	case r.reached != "":
		r.cut = &next
	case next.size > 0:
		err = r.readPage(ctx, from, next.last, size)
	}
	r.reached, r.finished = next.last, !next.rest
	return err
}

// pageSize is what the channel sends in a fifth of a second, which bounds how long another topic waits for its turn.
func (f fanout) pageSize(channel string) int {
	setup, size := f.setup.Load(), maxBatch
	if out := setup.outlets[channel]; out != nil {
		size = min(size, out.channel.Load().Rate.in(2*queueSpan))
	}
	if rate := setup.laneRate(f.lane); rate.Count > 0 {
		size = min(size, rate.in(2*queueSpan))
	}
	return max(size, 4)
}

func (r *leasedRange) nextCut(ctx context.Context, from store.Querier, size int) (next cut, err error) {
	var names int
	err = from.Get(ctx, `SELECT count(*), coalesce(max(name), ''), coalesce(sum(ours), 0) FROM (
		SELECT name, max(CASE WHEN channel = $3 AND revision <= $2 THEN 1 ELSE 0 END) AS ours FROM watchers
		WHERE topic = $1 AND name > $4 GROUP BY name ORDER BY name LIMIT $5) AS stretch`,
		[]any{r.sends.Audience[r.audience].Topic, r.sends.revision, r.channel, r.reached, size}, &names, &next.last, &next.size)
	next.rest = names == size
	return next, err
}

func (r *leasedRange) readPage(ctx context.Context, from store.Querier, last string, size int) error {
	const query = `SELECT name, options, CASE WHEN options LIKE '%"percent":%' THEN (
			SELECT (SELECT value FROM events WHERE id = d.event) FROM deliveries d WHERE d.topic = w.topic AND d.recipient = w.name
			AND d.state IN (` + sqlPending + `, ` + sqlSending + `, ` + sqlAccepted + `, ` + sqlDelivered + `, ` + sqlUnknown + `) ORDER BY d.slot DESC LIMIT 1) END
		FROM watchers w WHERE ` + sqlMember + ` AND w.channel = $3 AND w.name > $4 AND w.name <= $5 ORDER BY name LIMIT $6`
	audience := r.sends.Audience[r.audience]
	var watcher Watcher
	var options string
	var lastSent sql.NullFloat64
	into := []any{&r.reached, &options, &lastSent}
	err := from.Each(ctx, query, []any{audience.Topic, r.sends.revision, r.channel, r.reached, last, size}, func(row store.Row) error {
		if err := row.Scan(into...); err != nil {
			return err
		}
		base := r.base
		if r.passed++; lastSent.Valid {
			base = &lastSent.Float64
		}
		err := watcher.setOptions(options)
		if watcher.wants(r.sends.value, base) {
			r.names = append(r.names, r.reached)
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.yield(ctx, from)
}

// yield leaves a watcher who is in several of the event's audiences to the best: one where it still listens,
// and then one with the full content.
func (r *leasedRange) yield(ctx context.Context, from store.Querier) error {
	if len(r.sends.Audience) == 1 || len(r.names) == 0 {
		return nil
	}
	type claim struct{ audience, merit int }
	best := map[string]claim{}
	for i, audience := range r.sends.Audience {
		watchers, err := loadWatchers(ctx, from, audience.Topic, r.sends.revision, r.names)
		if err != nil {
			return err
		}
		for id, watcher := range watchers {
			merit := 1 + int(2*oneIf(watcher.absence() == "")+oneIf(!audience.Shared))
			if watcher.Channel != "" && merit > best[id].merit {
				best[id] = claim{i, merit}
			}
		}
	}
	r.names = slices.DeleteFunc(r.names, func(id string) bool { return best[id].audience != r.audience })
	return nil
}
