package dispatch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// fanout turns a lane's ranges into deliveries, a page at a time.
//
// An event starts as one uncut range for each channel of each audience. Its first page is small and has a queue of its
// own, so that a small audience never waits for a large one. The rest is cut into ranges, of which two run at once.
// A range makes its next page only when sending has reached its last, so topics take turns and little waits as rows.
// For one topic and channel, an event's ranges start when those of the event before are done.
type fanout struct {
	*Dispatcher
	lane Lane
}

// leasedRange is a range whose lease this node holds.
type leasedRange struct {
	id, epoch      int64
	event          int64 // its own, or under coalescing, once it has been read, the topic's newest
	topic, channel string
	audience       int
	reached, last  string
	base           *float64

	sends    *storedEvent
	names    []string // who gets a delivery from this page
	passed   int      // watchers on this page
	cut      *cut
	from     string // reached, before this page
	finished bool
	handed   bool   // the page goes straight to a pump
	jobs     []*job // if so
}

var errFenced = errors.New("another node has taken the range")

func (f fanout) step(ctx context.Context) (time.Duration, error) {
	ids, err := f.choose(ctx)
	if err != nil || len(ids) == 0 {
		return f.timing.poll, err
	}
	ranges, err := f.lease(ctx, ids)
	if err != nil || len(ranges) == 0 {
		return time.Millisecond, err
	}
	if err := f.read(ctx, ranges); err != nil {
		return 0, err
	}
	if err := f.commit(ctx, ranges); !errors.Is(err, errFenced) {
		return 0, err
	}
	return 0, nil
}

// choose picks the ranges that have waited longest, up to about one page of work.
func (f fanout) choose(ctx context.Context) ([]int64, error) {
	// Fan-out stops short of the backlog's bound, which leaves room for small audiences and then for alerts.
	setup, full, crowded := f.setup.Load(), []string{}, []string{}
	for _, out := range setup.order {
		pump := out.pumps[f.lane.rank()]
		if depth := pump.depth.Load(); 4*depth >= 3*setup.maxBacklog() {
			full = append(full, out.name)
		} else if 2*depth >= setup.maxBacklog() || pump.stocked() {
			crowded = append(crowded, out.name)
		}
	}
	type candidate struct {
		id    int64
		begun bool
	}
	// A pass whose channel has long been gone stops waiting for it, and its deliveries become dead letters.
	candidates, err := store.All(ctx, f.db.Reader(f.lane.priority()), `SELECT id, reached <> '' FROM ranges r
		WHERE lane = $1 AND due <= {now} AND NOT EXISTS (SELECT 1 FROM pauses WHERE lane = $1)
		AND NOT (channel {in $2}) AND (reached = '' OR NOT (channel {in $3}))
		AND (coalesce((SELECT queue FROM deliveries WHERE id = r.marker), -1) <> `+sqlMass+`
			OR created < {now} - $4 AND NOT (channel {in $5})) ORDER BY due LIMIT 50`,
		[]any{f.lane.rank(), full, crowded, orphanPatience.Milliseconds(), pluck(setup.order, func(out *outlet) string { return out.name })},
		func(c *candidate) []any { return []any{&c.id, &c.begun} })
	if large := slices.IndexFunc(candidates, func(c candidate) bool { return c.begun }); large >= 0 {
		first := candidates[large]
		candidates = append(slices.DeleteFunc(candidates, func(c candidate) bool { return c.begun }), first)
	}
	return pluck(candidates, func(c candidate) int64 { return c.id }), err
}

// lease parks the ranges whose turn has not come, and takes the others.
func (f fanout) lease(ctx context.Context, ids []int64) (ranges []leasedRange, err error) {
	const due = `SELECT id FROM ranges r WHERE id {in $1} AND due <= {now}`
	const siblings = `FROM ranges o WHERE o.topic = r.topic AND o.channel = r.channel`
	err = f.db.Draft(ctx, f.lane.priority(), func(tx *store.Tx) error {
		tx.Lock("ranges " + string(f.lane))
		tx.Queue(`UPDATE ranges SET parked = 1, due = {now} + $2 WHERE id {among} `+due+` AND (
			(SELECT min(o.event) `+siblings+`) < r.event OR last <> '' AND
			(SELECT o.id `+siblings+` AND o.event = r.event AND o.id < r.id AND o.last <> '' ORDER BY o.id LIMIT 1 OFFSET 1) IS NOT NULL
			) {skip locked} {end}`, ids, parkFor.Milliseconds())
		ranges, err = store.All(ctx, tx, `UPDATE ranges SET parked = 0, due = {now} + $2, epoch = epoch + 1
			WHERE id {among} `+due+` AND (SELECT min(o.event) `+siblings+`) = r.event {skip locked} {end}
			RETURNING id, epoch, event, topic, channel, audience, reached, last, base`, []any{ids, f.timing.lease.Milliseconds()},
			func(r *leasedRange) []any {
				return []any{&r.id, &r.epoch, &r.event, &r.topic, &r.channel, &r.audience, &r.reached, &r.last, &r.base}
			})
		return err
	})
	return ranges, err
}

// commit stores pages together with their ranges' progress, or nothing at all if a lease has been lost.
// It need not wait for the disk unless a page is handed over: the claim that comes before any other send does.
func (f fanout) commit(ctx context.Context, ranges []leasedRange) (err error) {
	// One order for all nodes keeps them from deadlocking on the events' counts.
	slices.SortFunc(ranges, func(a, b leasedRange) int { return cmp.Compare(a.event, b.event) })
	r, pump := f.largePage(ranges)
	if pump != nil {
		pump.making.Lock()
		defer pump.making.Unlock()
	}
	if pump == nil || !pump.brisk.Load() {
		return f.store(ctx, f.db.Draft, ranges)
	}
	r.handed = true
	if err = f.store(ctx, f.db.Write, ranges); err == nil {
		pump.hand(r.jobs)
	}
	return err
}

func (f fanout) store(ctx context.Context, transact transact, ranges []leasedRange) error {
	return f.write(ctx, transact, f.lane.priority(), func(tx *Tx) error {
		var finished []*leasedRange
		for i := range ranges {
			r := &ranges[i]
			if err := f.insertPage(ctx, tx, r); err != nil {
				return err
			}
			if err := f.advance(ctx, tx, r); err != nil {
				return err
			}
			if r.finished {
				finished = append(finished, r)
			}
		}
		return f.promote(ctx, tx, finished)
	})
}

func (f fanout) insertPage(ctx context.Context, tx *Tx, r *leasedRange) error {
	if r.cut != nil && r.cut.size > 0 {
		tx.Queue(`INSERT INTO ranges (topic, channel, event, audience, lane, base, created, starts, due, reached, last, remaining)
			SELECT topic, channel, event, audience, lane, base, created, starts, {now}, reached, $2, $3 FROM ranges WHERE id = $1`, r.id, r.cut.last, r.cut.size)
		return nil
	}
	if len(r.names) == 0 {
		return nil
	}
	insert := f.insertPending
	if r.handed {
		insert = f.insertLeased
	}
	made, err := insert(ctx, tx, r)
	if err != nil || made == 0 {
		return err
	}
	if out := f.setup.Load().outlets[r.channel]; out != nil {
		tx.queued[out.pumps[f.lane.rank()]] += made
	}
	tx.Queue(`UPDATE events SET fanned = fanned + $2 WHERE id = $1`, r.event, made)
	return nil
}

func (f fanout) insertPending(ctx context.Context, tx *Tx, r *leasedRange) (made int64, err error) {
	queue := queueMass
	// A repeated pass does not jump the queue, where the last watchers of the pass before may still be waiting.
	if r.from == "" && (r.finished || r.sends.policy == Every || !r.sends.follows) {
		queue = queueFew
	}
	return tx.Exec(ctx, `INSERT INTO deliveries (topic, recipient, slot, event, audience, channel, lane, queue, due, created)
		SELECT $2, value, $3, $4, $5, $6, $7, $8, {now}, {now} FROM {texts $1} WHERE 1 = 1 ON CONFLICT DO NOTHING`,
		r.names, r.topic, r.sends.slot, r.sends.id, r.audience, r.channel, f.lane.rank(), queue)
}

// advance saves a range's progress and gives up its lease.
func (f fanout) advance(ctx context.Context, tx *Tx, r *leasedRange) (err error) {
	var changed int64
	if r.finished {
		changed, err = tx.Exec(ctx, `DELETE FROM ranges WHERE id = $1 AND epoch = $2`, r.id, r.epoch)
	} else {
		changed, err = tx.Exec(ctx, `UPDATE ranges SET reached = $3, due = {now}, epoch = epoch + 1,
			remaining = CASE WHEN remaining > $4 THEN remaining - $4 ELSE 0 END,
			marker = coalesce((SELECT id FROM deliveries WHERE topic = ranges.topic AND recipient = $5 AND slot = $6), 0)
			WHERE id = $1 AND epoch = $2`, r.id, r.epoch, r.reached, r.passed, append(r.names, "")[0], r.sends.slot)
	}
	if err == nil && changed == 0 {
		return errFenced
	}
	return err
}

// promote wakes the ranges that were parked behind these.
func (f fanout) promote(ctx context.Context, tx *Tx, finished []*leasedRange) error {
	if len(finished) == 0 {
		return nil
	}
	tx.Lock("ranges " + string(f.lane))
	busy, err := store.Column[string](ctx, tx, `SELECT value FROM {texts $1} WHERE (SELECT 1 FROM ranges WHERE topic = list.value LIMIT 1) = 1`,
		pluck(finished, func(r *leasedRange) string { return r.topic }))
	for _, r := range finished {
		if !slices.Contains(busy, r.topic) {
			continue
		}
		tx.Queue(`UPDATE ranges SET parked = 0, due = {now} WHERE id {among} SELECT id FROM ranges WHERE parked = 1 AND id {among}
			SELECT id FROM ranges WHERE topic = $1 AND channel = $2 ORDER BY event, id LIMIT 4 {end} {skip locked} {end}`, r.topic, r.channel)
	}
	return err
}
