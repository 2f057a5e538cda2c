package dispatch

import (
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// handover takes a fan-out's pages straight to a pump on the same node. They are stored already leased, which saves
// the claim, a third of what a delivery writes. Only a brisk pump is given any, so that none waits long.
type handover struct {
	brisk atomic.Bool
	// making is held from finding the pump brisk until the page is with it, so that a pump which stops misses none.
	making sync.Mutex
	handed []*job // held, and not yet started, oldest first; under the pump's mu
}

// largePage finds the page that could be handed over, and its pump. A step has one at most.
// Topics that coalesce keep to the queue, where a newer version can take a pending delivery's turn.
func (f fanout) largePage(ranges []leasedRange) (*leasedRange, *pump) {
	for i := range ranges {
		r := &ranges[i]
		if out := f.setup.Load().outlets[r.channel]; out != nil && r.from != "" && len(r.names) > 0 && r.sends.policy == Every {
			return r, out.pumps[f.lane.rank()]
		}
	}
	return nil, nil
}

// insertLeased is insertPending and claim in one.
func (f fanout) insertLeased(ctx context.Context, tx *Tx, r *leasedRange) (made int64, err error) {
	born := time.Now()
	jobs, err := store.All(ctx, tx, `INSERT INTO deliveries (topic, recipient, slot, event, audience, channel, lane, due, created, state, queue, epoch, attempts)
		SELECT $2, value, $3, $4, $5, $6, $7, {now} + $8, {now}, `+sqlSending+`, `+sqlLeased+`, 1, 1 FROM {texts $1} WHERE 1 = 1
		ON CONFLICT DO NOTHING RETURNING id, recipient, created`,
		[]any{r.names, r.topic, r.sends.slot, r.sends.id, r.audience, r.channel, f.lane.rank(), f.timing.lease.Milliseconds()},
		func(j *job) []any { return []any{&j.id, &j.recipient, &j.created} })
	for i := range jobs {
		j := &jobs[i]
		j.epoch, j.attempts, j.eventID, j.audience, j.from, j.born = 1, 1, r.sends.id, r.audience, queueMass, born
		r.jobs = append(r.jobs, j)
	}
	return int64(len(jobs)), err
}

// hand gives a pump jobs whose leases have been committed.
func (p *pump) hand(jobs []*job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, j := range jobs {
		p.held[j] = struct{}{}
	}
	p.handed = append(p.handed, jobs...)
	p.wake.raise()
}

// stocked says that the pump has a page in hand that it has yet to start.
func (p *pump) stocked() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.handed) > p.d.briskPace
}

func (p *pump) takeHanded(most int) []*job {
	p.mu.Lock()
	defer p.mu.Unlock()
	jobs := slices.Clone(p.handed[:min(most, len(p.handed))])
	p.handed = slices.Delete(p.handed, 0, len(jobs))
	return jobs
}

// handBack ends handovers, and releases what they left.
func (p *pump) handBack() {
	p.making.Lock()
	defer p.making.Unlock()
	p.brisk.Store(false)
	p.releaseHanded(0)
}

// releaseHanded gives the jobs that have waited this long back to the queue, where any node can take them.
func (p *pump) releaseHanded(waited time.Duration) {
	p.mu.Lock()
	stale := sort.Search(len(p.handed), func(i int) bool { return time.Since(p.handed[i].born) < waited })
	p.mu.Unlock()
	for _, j := range p.takeHanded(stale) {
		p.finish(j, j.released())
	}
}
