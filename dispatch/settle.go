package dispatch

import (
	"context"
	"database/sql"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// settle stores verdicts. Those of a lease that another node has since taken change nothing.
func (p *pump) settle(ctx context.Context, tx *store.Tx, finished []*job) error {
	const statement = `UPDATE deliveries SET state = $3, queue = $4, epoch = epoch + 1,
		due = CASE WHEN CAST($5 AS BIGINT) < 0 THEN created ELSE {now} + $5 + id % 1000003 * 7919 % $6 END,
		attempts = attempts - $7, doubts = doubts + $8, detail = coalesce($9, detail), channel = coalesce($10, channel),
		accepted = CASE WHEN $3 = ` + sqlAccepted + ` THEN {now} ELSE accepted END
		WHERE id {in $1} AND epoch = $2`
	type group struct {
		verdict
		epoch int64
	}
	groups := map[group][]int64{}
	for _, j := range finished {
		key := group{j.verdict, j.epoch}
		groups[key] = append(groups[key], j.id)
	}
	for g, ids := range groups {
		delay := g.delay.Milliseconds()
		if g.delay < 0 {
			delay = -1
		}
		tx.Queue(statement, ids, g.epoch, int64(g.state), g.queue, delay, g.jitter.Milliseconds()+1,
			oneIf(!g.tried), oneIf(g.doubt), given(g.detail), given(g.channel))
	}
	return p.followUp(ctx, tx, finished)
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

func given(text string) sql.NullString { return sql.NullString{String: text, Valid: text != ""} }

// followUp stores what verdicts mean beyond their own rows.
func (p *pump) followUp(ctx context.Context, tx *store.Tx, finished []*job) error {
	var replacements []any
	replaced, holds := map[[2]string]bool{}, map[string]time.Duration{}
	for _, j := range finished {
		if newer := j.replacement; newer != nil && !replaced[[2]string{newer.Topic, j.recipient}] {
			replaced[[2]string{newer.Topic, j.recipient}] = true // one statement cannot update a row twice
			replacements = append(replacements, newer.Topic, j.recipient, newer.slot, newer.id, j.audience, p.out.name, p.lane.rank())
		}
		if j.hold > 0 {
			holds[j.to.host] = p.out.holds.left(j.to.host)
		}
		if j.gone {
			tx.Queue(`UPDATE watchers SET unsubscribed = $4 WHERE topic = $1 AND name = $2 AND address = $3 AND unsubscribed = 0`,
				j.watcher.Topic, j.watcher.ID, j.watcher.Address, flagGone)
		}
	}
	for host, left := range holds {
		tx.Queue(`INSERT INTO holds (channel, host, ends) VALUES ($1, $2, {now} + $3)
			ON CONFLICT (channel, host) DO UPDATE SET ends = excluded.ends WHERE excluded.ends > holds.ends`, p.out.name, host, left.Milliseconds())
	}
	// A replacement is due before all others, since the delivery that it replaces had reached the front.
	return tx.Insert(ctx, store.Insert{
		Into: "deliveries (topic, recipient, slot, event, audience, channel, lane, queue, due, created)",
		Row:  "(?, ?, ?, ?, ?, ?, ?, " + sqlMass + ", 0, {now})",
		Then: "ON CONFLICT (topic, recipient, slot) DO UPDATE SET due = 0 WHERE deliveries.queue = " + sqlMass,
	}, replacements, nil)
}

func (p *pump) renew(tx *store.Tx, held []*job) {
	groups := map[int64][]int64{}
	for _, j := range held {
		groups[j.epoch] = append(groups[j.epoch], j.id)
	}
	for epoch, ids := range groups {
		tx.Queue(`UPDATE deliveries SET due = {now} + $3 WHERE id {in $1} AND epoch = $2`, ids, epoch, p.d.timing.lease.Milliseconds())
	}
}

// sqlBehind holds when the delivery d must wait for an earlier version. One predecessor is enough to look at, because
// a delivery ends only after its own has; the states passed over are those that can be reached without waiting.
const sqlBehind = `coalesce((SELECT p.state FROM deliveries p WHERE p.topic = d.topic AND p.recipient = d.recipient AND p.slot < d.slot
	AND p.state NOT IN (` + sqlSilenced + `, ` + sqlMerged + `, ` + sqlDropped + `) ORDER BY p.slot DESC LIMIT 1), ` + sqlAccepted + `) <= ` + sqlSending

// unpark wakes the deliveries that were waiting for these, and those of these that were parked just too late.
// It comes after the verdicts and the claim, since the lock is what keeps two nodes from each missing the other's change.
func (p *pump) unpark(ctx context.Context, tx *store.Tx, finished []*job) error {
	if len(finished) == 0 {
		return nil
	}
	tx.Lock("order " + p.out.name + " " + string(p.lane))
	var first sql.NullInt64
	err := tx.Get(ctx, `SELECT min(due) FROM deliveries WHERE channel = $1 AND lane = $2 AND queue = `+sqlParked, []any{p.out.name, p.lane.rank()}, &first)
	if err != nil || !first.Valid {
		return err
	}
	tx.Queue(`UPDATE deliveries SET queue = CASE WHEN audience < 0 THEN `+sqlDirect+` ELSE `+sqlFew+` END, due = {now}
		WHERE id {among} SELECT id FROM deliveries d WHERE id {among}
			SELECT (SELECT n.id FROM deliveries n WHERE n.queue = `+sqlParked+` AND n.topic = f.topic AND n.recipient = f.recipient ORDER BY n.slot LIMIT 1)
			FROM deliveries f WHERE f.id {in $1} {end}
		AND queue + 0 = `+sqlParked+` AND NOT `+sqlBehind+` {skip locked} {end}`, pluck(finished, jobID))
	return nil
}

func jobID(j *job) int64 { return j.id }

// account counts verdicts that have been stored.
func (p *pump) account(finished []*job) {
	var done int64
	for _, j := range finished {
		if j.verdict.state >= Accepted && !j.refreshing() {
			p.counts.ended[j.verdict.state].Add(1)
			done += oneIf(j.replacement == nil)
		}
		if out := p.d.setup.Load().outlets[j.verdict.channel]; out != nil {
			out.pumps[p.lane.rank()].nudge()
		}
	}
	p.depth.Add(-done)
}
