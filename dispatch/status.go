package dispatch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// Status shows the lanes and channels. Backlogs are the fleet's; counts and breakers are this node's, since it started.
type Status struct {
	Lanes    []LaneStatus    `json:"lanes"`
	Channels []ChannelStatus `json:"channels"`
	// DeadLetters stops counting at 100,000.
	DeadLetters int64 `json:"dead_letters"`
	// Outage is the database's last error, while it lasts.
	Outage string `json:"outage,omitempty"`
}

// LaneStatus is a lane across all channels.
type LaneStatus struct {
	Lane    Lane  `json:"lane"`
	Paused  bool  `json:"paused"`
	Rate    Rate  `json:"rate,omitzero"`
	Fanouts int64 `json:"fanouts"` // ranges of watchers that are yet to become deliveries
	Load
}

// ChannelStatus is a channel across all lanes.
type ChannelStatus struct {
	Name         string        `json:"name"`
	Kind         string        `json:"kind"`
	Rate         Rate          `json:"rate"`
	OpenBreakers int           `json:"open_breakers"`
	HeldUntil    time.Time     `json:"held_until,omitzero"`  // its own destination asked for a pause
	LastError    string        `json:"last_error,omitempty"` // of its own destination, until that next accepts a message
	Lanes        map[Lane]Load `json:"lanes"`
	Load
}

// Load is what waits, and what became of the rest.
type Load struct {
	Depth      int64           `json:"depth"`
	Oldest     time.Time       `json:"oldest,omitzero"`
	Ended      map[State]int64 `json:"ended"`
	Unknowns   int64           `json:"unknowns"`   // attempts with no answer
	Duplicates int64           `json:"duplicates"` // attempts made after such an attempt
}

// counts are kept for one lane of one channel.
type counts struct {
	ended      [len(stateNames)]atomic.Int64
	outcomes   [len(outcomeNames)]atomic.Int64
	duplicates atomic.Int64
}

func (l *Load) add(waiting backlog, counts *counts) {
	l.Depth += waiting.count
	if oldest := instant(waiting.oldest); waiting.count > 0 && (l.Oldest.IsZero() || oldest.Before(l.Oldest)) {
		l.Oldest = oldest
	}
	if l.Ended == nil {
		l.Ended = map[State]int64{}
	}
	for state := Accepted; state <= Dropped; state++ {
		if count := counts.ended[state].Load(); count > 0 {
			l.Ended[state] += count
		}
	}
	l.Unknowns += counts.outcomes[OutcomeUnknown].Load()
	l.Duplicates += counts.duplicates.Load()
}

// census is a count of all that waits.
type census struct {
	now        int64
	deliveries map[route]backlog
	ranges     [len(lanes)]backlog
	paused     [len(lanes)]bool
	dead       int64
	hottest    []Progress
	desks      map[string]Desk // by channel
	expires    time.Time
}

type route struct {
	channel string
	lane    int
}

type backlog struct{ count, oldest int64 }

// restFactor keeps the counting of a long backlog to a small share of the time.
const restFactor = 30

func (d *Dispatcher) takeCensus(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	if _, err := d.survey(ctx); err != nil {
		return 0, err
	}
	d.health.succeed()
	return max(4*d.timing.poll, restFactor*time.Since(began)), nil
}

func (d *Dispatcher) survey(ctx context.Context) (*census, error) {
	began, from := time.Now(), d.db.Reader(store.Normal)
	c := &census{deliveries: map[route]backlog{}, desks: map[string]Desk{}}
	err := from.Each(ctx, `SELECT channel, lane, count(*), min(created) FROM deliveries WHERE queue IS NOT NULL AND queue <> `+sqlRefresh+` GROUP BY channel, lane
		UNION ALL SELECT '', lane, count(*), min(starts) FROM ranges GROUP BY lane
		UNION ALL SELECT '', lane, 0, 0 FROM pauses`, nil, func(row store.Row) error {
		var key route
		var waiting backlog
		switch err := row.Scan(&key.channel, &key.lane, &waiting.count, &waiting.oldest); {
		case err != nil:
			return err
		case key.channel != "":
			c.deliveries[key] = waiting
		case waiting.count > 0:
			c.ranges[key.lane] = waiting
		default:
			c.paused[key.lane] = true
		}
		return nil
	})
	if err == nil {
		const dead = `SELECT count(*), {now} FROM (SELECT 1 FROM deliveries WHERE state >= ` + sqlFailed + ` LIMIT 100000) AS dead`
		err = from.Run(ctx, store.Statement{Query: dead, Row: store.Into(&c.dead, &c.now)}, readDesks(c.desks))
	}
	if err == nil {
		c.hottest, err = largest(ctx, from, hottestTopics)
	}
	if err != nil {
		return nil, err
	}
	for _, out := range d.setup.Load().order {
		for rank, pump := range out.pumps {
			pump.depth.Store(c.deliveries[route{out.name, rank}].count)
		}
	}
	if took := time.Since(began); took > d.timing.poll {
		c.expires = time.Now().Add(restFactor * took)
	}
	d.census.Store(c)
	return c, nil
}

// Status counts the backlogs afresh, unless they are so long that counting is slow or the database is down.
func (d *Dispatcher) Status(ctx context.Context) Status {
	c := d.census.Load()
	_, outage := d.health.state()
	if time.Now().After(c.expires) {
		if fresh, err := d.survey(ctx); err == nil {
			c = fresh
		} else {
			outage = err
		}
	}
	setup := d.setup.Load()
	status := Status{Channels: []ChannelStatus{}, DeadLetters: c.dead}
	if outage != nil {
		status.Outage = outage.Error()
	}
	for rank, lane := range lanes {
		status.Lanes = append(status.Lanes, LaneStatus{
			Lane: lane, Paused: c.paused[rank], Rate: setup.laneRate(lane), Fanouts: c.ranges[rank].count, Ended: map[State]int64{},
		})
	}
	for key, waiting := range c.deliveries {
		if setup.outlets[key.channel] == nil {
			status.Lanes[key.lane].add(waiting, &counts{})
		}
	}
	for _, out := range setup.order {
		for rank, pump := range out.pumps {
			status.Lanes[rank].add(c.deliveries[route{out.name, rank}], &pump.counts)
		}
		status.Channels = append(status.Channels, out.status(c))
	}
	return status
}

func (o *outlet) status(c *census) ChannelStatus {
	channel := o.channel.Load()
	status := ChannelStatus{Name: o.name, Kind: channel.Kind, Rate: channel.Rate, Lanes: map[Lane]Load{}}
	if left := o.holds.left(""); left > 0 {
		status.HeldUntil = time.Now().Add(left).UTC()
	}
	if failure := o.failure.Load(); failure != nil {
		status.LastError = *failure
	}
	for rank, pump := range o.pumps {
		var load Load
		load.add(c.deliveries[route{o.name, rank}], &pump.counts)
		status.add(c.deliveries[route{o.name, rank}], &pump.counts)
		status.Lanes[pump.lane] = load
		status.OpenBreakers += pump.breakers.open()
	}
	return status
}
