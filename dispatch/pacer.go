package dispatch

import (
	"context"
	"sync"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

const (
	catchUp   = 40 * time.Millisecond  // how late a slot may be used, so that a stall costs no throughput
	grantSpan = 40 * time.Millisecond  // how much of a fleet's sending time a node reserves at once
	lookAhead = 150 * time.Millisecond // how early a delivery is claimed for its slot
)

// pacer spaces sends evenly, and gives each slot to the most urgent lane that waits. A limiter with a burst would
// overshoot after every pause. A hundredth of the rate is kept spare in every period, for the requests that the
// network or the receiver has held up into it.
type pacer struct {
	// reserve takes a span of the fleet's sending time, and says how soon it begins. It is nil without a fleet.
	reserve func(ctx context.Context, length time.Duration) (time.Duration, error)

	mu       sync.Mutex
	rate     Rate
	interval time.Duration
	most     int         // sends in any one period, however they bunch when catching up
	next     time.Time   // the slot after the last one made
	slots    []time.Time // made and not yet used
	sent     []time.Duration
	origin   time.Time // of sent, which holds the times of the last sends, up to most
	waiting  [len(lanes)]int
}

func (d *Dispatcher) newPacer(name string) *pacer {
	p := &pacer{origin: time.Now()}
	if !d.db.Shared() {
		return p
	}
	p.reserve = func(ctx context.Context, length time.Duration) (time.Duration, error) {
		const micros = `CAST(date_part('epoch', clock_timestamp()) * 1000000 AS BIGINT)`
		var ends int64
		err := d.db.Draft(ctx, store.Urgent, func(tx *store.Tx) error {
			tx.QueueEach(`INSERT INTO paces (name, reserved) VALUES ($1, `+micros+` + $2)
				ON CONFLICT (name) DO UPDATE SET reserved = greatest(paces.reserved + $2, excluded.reserved) RETURNING reserved - `+micros,
				[]any{name, length.Microseconds() + 1}, store.Into(&ends))
			return nil
		})
		return time.Duration(ends)*time.Microsecond - length, err
	}
	return p
}

func (p *pacer) setRate(rate Rate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if rate == p.rate {
		return
	}
	p.rate, p.next, p.slots, p.sent = rate, time.Time{}, nil, nil
	if rate.Count > 0 {
		p.interval, p.most = (rate.Per+rate.Per/90)/time.Duration(rate.Count), rate.Count-rate.Count/100
	}
}

// room says how many deliveries are worth claiming now, or else how soon one will be.
func (p *pacer) room() (int, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rate.Count == 0 {
		return maxQueued, 0
	}
	soonest := p.next
	if len(p.slots) > 0 {
		soonest = p.slots[0]
	}
	if early := time.Until(soonest); early > lookAhead {
		return 0, early - lookAhead
	}
	return max(p.rate.in(lookAhead), 1), 0
}

// wait takes a slot, unless the deadline or the end of ctx comes first. Demand is how many sends wait, this one included.
func (p *pacer) wait(ctx context.Context, rank, demand int, deadline time.Time) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting[rank]++
	defer func() { p.waiting[rank]-- }()
	for p.rate.Count > 0 {
		if err := p.stock(ctx, demand, deadline); err != nil {
			return false, err
		}
		now := time.Now()
		if ctx.Err() != nil || now.After(deadline) {
			return false, nil
		}
		early := p.early(rank, now)
		if early <= 0 {
			p.slots = p.slots[1:]
			p.sent = append(p.sent[max(len(p.sent)+1-p.most, 0):], now.Sub(p.origin))
			break
		}
		p.mu.Unlock()
		signal(nil).sleep(ctx, min(early, deadline.Sub(now)+time.Millisecond))
		p.mu.Lock()
	}
	return true, nil
}

// early is how long a lane must still wait for the first slot.
func (p *pacer) early(rank int, now time.Time) time.Duration {
	early := p.slots[0].Sub(now)
	if len(p.sent) == p.most {
		early = max(early, p.sent[0]+time.Duration(p.most)*p.interval-now.Sub(p.origin))
	}
	for _, others := range p.waiting[:rank] {
		if others > 0 {
			return max(early, time.Millisecond)
		}
	}
	return early
}

// stock drops the slots that are too old, and sees that there is at least one.
func (p *pacer) stock(ctx context.Context, demand int, deadline time.Time) error {
	now := time.Now()
	for len(p.slots) > 0 && now.Sub(p.slots[0]) > catchUp {
		p.slots = p.slots[1:]
	}
	count := 1
	switch {
	case p.reserve == nil && len(p.slots) > 0:
		return nil
	case p.reserve == nil && now.Sub(p.next) > time.Second:
		p.next = now
	case p.reserve == nil && now.Sub(p.next) > catchUp:
		p.next = now.Add(-catchUp)
	case p.reserve == nil:
	case len(p.slots) > 0 && (len(p.slots) >= demand || p.next.Sub(now) > grantSpan/2):
		return nil
	default:
		// Reserving before the slots run out leaves no gap between two grants.
		count = max(min(demand-len(p.slots), int(grantSpan/p.interval)), 1)
		ctx, cancel := context.WithDeadline(ctx, deadline.Add(time.Second))
		defer cancel()
		begins, err := p.reserve(ctx, time.Duration(count)*p.interval)
		if err != nil {
			return err
		}
		p.next = time.Now().Add(begins)
	}
	for range count {
		p.slots, p.next = append(p.slots, p.next), p.next.Add(p.interval)
	}
	return nil
}
