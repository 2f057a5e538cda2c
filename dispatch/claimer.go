package dispatch

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// claimer is the state of a pump's database loop.
type claimer struct {
	*pump
	ready chan<- *job

	due        [queues]bool
	stormDue   bool
	digestNear bool
	skew       time.Duration // our clock less the database's
	lookAt     time.Time
	turn       int
	desk       Desk // as last stored

	wrote, renewed, measured, weighed time.Time
	pace                              int // sends started in the last queueSpan
}

func (c *claimer) step(ctx context.Context) (time.Duration, error) {
	if c.nudged.Swap(false) || time.Now().After(c.lookAt) {
		if err := c.look(ctx); err != nil {
			c.lookAt = time.Time{}
			return 0, err
		}
	}
	if err := c.tendStorms(ctx); err != nil {
		return 0, err
	}
	c.releaseHanded(patience)
	want, rest := c.room()
	order := c.order()
	c.mu.Lock()
	held, finished, handed := len(c.held), len(c.finished), len(c.handed)
	c.mu.Unlock()
	if held == 0 {
		c.renewed = time.Now()
	}
	if finished > 0 {
		rest = min(rest, settleEvery-time.Since(c.wrote))
	}
	var jobs []*job
	leased := time.Now()
	claiming, settling := want > 0 && len(order) > 0, finished > 0 && (held == 0 || time.Since(c.wrote) >= settleEvery)
	if claiming || settling || c.mustRenew() || c.deskIsNew() {
		var err error
		jobs, err = c.exchange(ctx, want-min(handed, want/4), order) // fan-out's share is kept for it
		if c.nudged.Store(true); err != nil {
			return 0, err
		}
	} else if min(handed, want) == 0 {
		return min(rest, time.Until(c.lookAt)), nil
	}
	if taken := c.takeHanded(want - len(jobs)); len(taken) > 0 {
		jobs, leased = append(jobs, taken...), taken[0].born
	}
	if len(jobs)+finished == 0 {
		return 5 * time.Millisecond, nil // another node is taking what is due
	}
	return 0, c.start(ctx, jobs, leased)
}

func (c *claimer) tendStorms(ctx context.Context) error {
	weighing := c.digestNear && time.Since(c.weighed) > c.d.digestLead()/2
	if !c.stormDue && !weighing {
		return nil
	}
	if c.stormDue = false; weighing {
		c.weighed = time.Now()
	}
	c.nudge()
	return c.sortStorms(ctx, weighing)
}

func (c *claimer) mustRenew() bool { return time.Since(c.renewed) > c.d.timing.lease/4 }

// deskIsNew has an idle channel store its desk too, where a release that stored none may have left incidents open.
func (c *claimer) deskIsNew() bool {
	desk := c.out.channel.Load().Desk
	return desk.Address != "" && desk != c.desk
}

var sqlLook = func() string {
	var heads strings.Builder
	for queue := range queues {
		fmt.Fprintf(&heads, `(SELECT min(due) FROM deliveries WHERE channel = $1 AND lane = $2 AND queue = %d), `, queue)
	}
	return `SELECT ` + heads.String() + `(SELECT min(due) FROM storms WHERE channel = $1 AND lane = $2),
		EXISTS (SELECT 1 FROM pauses WHERE lane = $2), {now}`
}()

// look finds out, without writing, which queues have something due, and when the next will.
func (c *claimer) look(ctx context.Context) error {
	var heads [queues + 1]sql.NullInt64
	var paused bool
	var now int64
	into := make([]any, 0, len(heads)+2)
	for i := range heads {
		into = append(into, &heads[i])
	}
	if err := c.d.db.Reader(c.lane.priority()).Get(ctx, sqlLook, []any{c.out.name, c.lane.rank()}, append(into, &paused, &now)...); err != nil {
		return err
	}
	var due [len(heads)]bool
	next := c.d.timing.poll
	for i, head := range heads {
		if due[i] = head.Valid && head.Int64 <= now && !paused; head.Valid && head.Int64 > now {
			next = min(next, span(head.Int64-now))
		}
	}
	if c.out.standIn { // which serves no audience
		due[queueFew], due[queueMass] = false, false
	}
	c.digestNear = heads[queues].Valid && span(heads[queues].Int64-now) <= c.d.digestLead() && !paused
	c.due, c.stormDue = [queues]bool(due[:queues]), due[queueUnsorted] || due[queues]
	c.skew, c.lookAt = time.Since(instant(now)), time.Now().Add(next)
	c.paused.Store(paused)
	c.pressed.Store(due[queueDirect] || due[queueFew] || due[queueMass] || c.stocked())
	return nil
}

// room says how many deliveries to claim, and how soon to ask again. It keeps up to a fifth of a second of work in
// hand: enough to move whole pages, and little enough that newcomers, pauses and crashes find few in the way.
func (c *claimer) room() (int, time.Duration) {
	if since := time.Since(c.measured); since >= queueSpan {
		c.pace, c.measured = int(time.Duration(c.started.Swap(0))*queueSpan/since), time.Now()
	}
	channel := c.out.channel.Load()
	c.brisk.Store(c.pace >= c.d.briskPace && channel.resends(c.lane))
	if c.lane == Low && (c.out.pumps[0].pressed.Load() || c.out.pumps[1].pressed.Load()) {
		return 0, queueSpan
	}
	target := channel.Concurrency
	if channel.resends(c.lane) { // otherwise a crash would cost whatever is in hand
		target = max(target, 2*c.pace)
	}
	slots, early := c.out.pace.room()
	laneSlots, laneEarly := c.d.paces[c.lane.rank()].room()
	if target = min(target, slots, laneSlots, maxQueued); target == 0 {
		return 0, max(early, laneEarly)
	}
	c.lowWater.Store(int64(target / 2))
	if queued := int(c.queued.Load()); queued <= target/2 {
		return min(target-queued, maxBatch), queueSpan * 10
	}
	return 0, queueSpan
}

// favoured takes turns at going first, so that under load retries get an eighth of the claims and fan-out a quarter.
var favoured = [...]queue{queueDirect, queueFew, queueMass, queueRetry, queueDirect, queueFew, queueMass, queueRefresh}

// order lists the queues to claim from.
func (c *claimer) order() []queue {
	c.mu.Lock()
	// Retries for a destination that is down would otherwise be claimed and put off as fast as the database allows.
	braking := time.Since(c.putOff) < c.d.timing.backoff/20
	c.mu.Unlock()
	var order []queue
	for _, queue := range [...]queue{queueLeased, queueParked, favoured[c.turn%len(favoured)], queueDirect, queueFew, queueMass, queueRefresh, queueRetry} {
		if c.due[queue] && !slices.Contains(order, queue) && (queue != queueRetry || !braking) {
			order = append(order, queue)
		}
	}
	if braking && c.due[queueRetry] {
		c.lookAt = time.Now().Add(min(time.Until(c.lookAt), c.d.timing.backoff/20))
	}
	return order
}

// exchange stores the verdicts so far, renews the leases in hand and takes new ones, in one transaction.
func (c *claimer) exchange(ctx context.Context, want int, order []queue) (jobs []*job, err error) {
	var held []*job
	began, desk := time.Now(), c.out.channel.Load().Desk
	c.mu.Lock()
	finished := slices.Clip(c.finished)
	renewing := c.mustRenew()
	if renewing {
		for j := range c.held {
			held = append(held, j)
		}
	}
	c.mu.Unlock()
	err = c.d.db.Write(ctx, c.lane.priority(), func(tx *store.Tx) error {
		if err := c.settle(ctx, tx, finished); err != nil {
			return err
		}
		c.renew(tx, held)
		if jobs, err = c.claim(ctx, tx, want, order); err != nil {
			return err
		}
		err = c.unpark(ctx, tx, finished)
		c.out.rememberDesk(tx, desk) // with the commit, since it locks a row that the critical lane needs too
		return err
	})
	if err != nil {
		return nil, err
	}
	if c.wrote, c.desk = time.Now(), desk; renewing {
		c.renewed = began
	}
	c.mu.Lock()
	c.finished = slices.Clone(c.finished[len(finished):])
	for _, j := range jobs {
		c.held[j] = struct{}{}
	}
	c.mu.Unlock()
	c.account(finished)
	return jobs, nil
}

func (c *claimer) claim(ctx context.Context, tx *store.Tx, want int, order []queue) (jobs []*job, err error) {
	const statement = `UPDATE deliveries SET state = ` + sqlSending + `, queue = ` + sqlLeased + `, due = {now} + $5, epoch = epoch + 1, attempts = attempts + 1
		WHERE {row} {among} SELECT {row} FROM deliveries WHERE channel = $1 AND lane = $2 AND queue = $3 AND due <= {now}
			AND NOT EXISTS (SELECT 1 FROM pauses WHERE lane = $2) ORDER BY due LIMIT $4 {skip locked} {end}
		RETURNING id, epoch, event, recipient, audience, attempts, doubts, accepted, created`
	for _, queue := range order {
		if len(jobs) >= want {
			break
		}
		page, err := store.All(ctx, tx, statement, []any{c.out.name, c.lane.rank(), queue, want - len(jobs), c.d.timing.lease.Milliseconds()}, func(j *job) []any {
			return []any{&j.id, &j.epoch, &j.eventID, &j.recipient, &j.audience, &j.attempts, &j.doubts, &j.accepted, &j.created}
		})
		if err != nil {
			return nil, err
		}
		first := len(jobs)
		for i := range page {
			page[i].from, page[i].born = queue, time.UnixMilli(page[i].created).Add(c.skew)
			jobs = append(jobs, &page[i])
		}
		slices.SortFunc(jobs[first:], func(a, b *job) int { return int(a.id - b.id) })
	}
	if len(jobs) > 0 {
		c.turn++
	}
	return jobs, nil
}

// start passes newly claimed jobs through the last checks, and on to the sender.
func (c *claimer) start(ctx context.Context, jobs []*job, leased time.Time) error {
	if len(jobs) == 0 {
		return nil
	}
	if slices.ContainsFunc(jobs, func(j *job) bool { return j.from == queueMass }) {
		c.d.fanouts[c.lane.rank()].raise()
	}
	facts, err := c.gather(ctx, jobs)
	deadline := time.Now().Add(min(patience, c.d.timing.lease*3/4-time.Since(leased)))
	for _, j := range jobs {
		if err != nil {
			c.finish(j, j.released())
		} else if v, decided := c.vet(j, facts); decided {
			c.finish(j, v)
		} else {
			j.deadline = deadline
			c.address(j, facts.channel.Desk)
			c.queued.Add(1)
			c.ready <- j
		}
	}
	return err
}
