package dispatch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"golang.org/x/time/rate"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// Options are what a Dispatcher keeps for life. All may be left out.
type Options struct {
	Logger *slog.Logger
	Meter  metric.Meter
	Tracer trace.Tracer
	// Reserved are the prefixes, such as "alert.", of topics that Publish refuses.
	Reserved []string
	// Unsubscribe makes the one-click URL of a watcher of a topic.
	Unsubscribe func(topic, watcher string) string
	// Heaviest gives a group's heaviest open episodes as this node now knows them. An event has only the weight
	// that it began with, which in a storm is much the same for all.
	Heaviest func(group string) []Event
}

// timing is shortened by tests.
type timing struct {
	poll    time.Duration // how soon other nodes' work is noticed
	lease   time.Duration
	backoff time.Duration // the first retry's
	breaker time.Duration // how long a breaker stays open
	grace   time.Duration // for requests in flight at shutdown
}

var defaultTiming = timing{poll: 250 * time.Millisecond, lease: 6 * time.Second, backoff: time.Second, breaker: 5 * time.Second, grace: 3 * time.Second}

// Dispatcher commits events and delivers them. Its methods may be called from many goroutines, and all but
// sending works without Run.
type Dispatcher struct {
	db      *store.DB
	options Options
	timing  timing
	// rangeSize also bounds the rows that one query reads, however few of them are on the range's channel.
	rangeSize int
	briskPace int // sends in a queueSpan, from which a pump is handed its pages
	name      string
	secret    string

	configuring  sync.Mutex
	setup        atomic.Pointer[setup]
	reconfigured signal

	fanouts [len(lanes)]signal
	paces   [len(lanes)]*pacer
	events  *lru.Cache[int64, *storedEvent]
	census  atomic.Pointer[census]
	health  health
	meters  meters
}

// setup is the configuration in force.
type setup struct {
	Settings
	outlets map[string]*outlet
	order   []*outlet
}

// outlet is a channel at work. It outlives reloads that keep its name.
type outlet struct {
	name    string
	standIn bool // for a channel that is no longer configured
	channel atomic.Pointer[Channel]
	pace    *pacer
	holds   holds
	failure atomic.Pointer[string] // of its own destination, until that next accepts a message
	warning rate.Sometimes
	pumps   [len(lanes)]*pump
}

// New prepares a Dispatcher on an open database, which the caller closes after Run has returned.
func New(ctx context.Context, db *store.DB, settings Settings, channels []Channel, options Options) (*Dispatcher, error) {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	if options.Meter == nil {
		options.Meter = metricnoop.Meter{}
	}
	if options.Tracer == nil {
		options.Tracer = tracenoop.Tracer{}
	}
	d := &Dispatcher{
		db: db, options: options, reconfigured: newSignal(), health: health{log: options.Logger},
		timing: defaultTiming, rangeSize: 50_000, briskPace: maxBatch / 2,
	}
	d.events, _ = lru.New[int64, *storedEvent](cachedEvents) // fails only for a size below one
	for rank, lane := range lanes {
		d.fanouts[rank] = newSignal()
		d.paces[rank] = d.newPacer("lane " + string(lane))
	}
	d.setup.Store(&setup{})
	d.census.Store(&census{})
	d.Configure(settings, channels)
	if err := d.identify(ctx); err != nil {
		return nil, fmt.Errorf("prepare delivery: %w", err)
	}
	return d, d.instrument()
}

func (d *Dispatcher) identify(ctx context.Context) error {
	return d.db.Write(ctx, store.Prompt, func(tx *store.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO installation (id, name, secret, revision) VALUES (1, $1, $2, 0) ON CONFLICT DO NOTHING`,
			strings.ToLower(rand.Text()[:10]), rand.Text()+rand.Text())
		if err != nil {
			return err
		}
		return tx.Get(ctx, `SELECT name, secret FROM installation`, nil, &d.name, &d.secret)
	})
}

// Secret is random, lasts as long as the database, and is the same on every node. It is for signing links.
func (d *Dispatcher) Secret() []byte { return []byte(d.secret) }

// Configure replaces the settings and channels, while running or before. The deliveries of a channel that is gone
// wait a day for it to come back, unless it had a Desk that another channel can reach.
func (d *Dispatcher) Configure(settings Settings, channels []Channel) {
	d.configuring.Lock()
	defer d.configuring.Unlock()
	next := &setup{Settings: settings, outlets: map[string]*outlet{}}
	for _, channel := range channels {
		out := d.setup.Load().outlets[channel.Name]
		if out == nil {
			out = d.newOutlet(channel.Name)
		}
		out.configure(channel)
		next.outlets[channel.Name] = out
		next.order = append(next.order, out)
	}
	for rank, lane := range lanes {
		d.paces[rank].setRate(settings.laneRate(lane))
	}
	d.setup.Store(next)
	d.reconfigured.raise()
}

func (d *Dispatcher) newOutlet(name string) *outlet {
	out := &outlet{name: name, pace: d.newPacer("channel " + name), warning: rate.Sometimes{Interval: time.Minute}}
	for rank, lane := range lanes {
		out.pumps[rank] = d.newPump(out, lane)
	}
	return out
}

func (o *outlet) configure(channel Channel) {
	o.channel.Store(channel.withDefaults())
	o.pace.setRate(o.channel.Load().Rate)
}

// Run delivers until ctx ends, and outlasts any failure of the database. Before it returns it gives requests in
// flight three seconds, and hands back what it has not sent.
func (d *Dispatcher) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { d.repeat(ctx, "count the backlog", nil, d.takeCensus) })
	group.Go(func() { d.repeat(ctx, "prune", nil, (&janitor{Dispatcher: d}).step) })
	for rank, lane := range lanes {
		group.Go(func() { d.repeat(ctx, "fan out", d.fanouts[rank], fanout{d, lane}.step) })
	}
	running := map[*outlet]context.CancelFunc{}
	var outlets map[string]*outlet
	for ctx.Err() == nil {
		outlets = d.withStandIns(outlets)
		for out, stop := range running {
			if outlets[out.name] != out {
				stop()
				delete(running, out)
			}
		}
		for _, out := range outlets {
			if running[out] == nil {
				running[out] = out.start(ctx, &group)
			}
		}
		d.reconfigured.sleep(ctx, 4*d.timing.poll)
	}
}

func (o *outlet) start(ctx context.Context, group *sync.WaitGroup) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	for _, pump := range o.pumps {
		group.Go(func() { pump.run(ctx) })
	}
	return stop
}

func (d *Dispatcher) wakeAll() {
	for rank := range lanes {
		d.fanouts[rank].raise()
		for _, out := range d.setup.Load().order {
			out.pumps[rank].nudge()
		}
	}
}
