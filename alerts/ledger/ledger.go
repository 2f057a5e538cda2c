// Package ledger commits each change of an alert together with its event, and lets the nodes that share a
// database agree on one alert for each episode.
package ledger

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/rules"
)

// Options are what a ledger works with.
type Options struct {
	Engine  *rules.Engine
	Tracker *alerts.Tracker
	// Sight is asked before anything can resolve, so that a pause of the process is noticed first.
	Sight func() alerts.Sight
	// Shared says that other nodes use the database, and Fleet that they add their counts up too.
	Shared, Fleet bool

	Log    *slog.Logger
	Meter  metric.Meter
	Tracer trace.Tracer // nil when tracing is off
}

// Settings are what a reload can change.
type Settings struct {
	Routing
	Retention time.Duration // of resolved alerts
}

// Ledger moves a tracker's changes into the store. Follow and Commit are apart so that alerts are followed
// and logged even while there is no store.
type Ledger struct {
	Options
	settings atomic.Pointer[Settings]
	lanes    [2]*lane
	lastID   int64
	ended    chan struct{} // closed once Follow has queued its last change

	timing   timing
	contact  atomic.Pointer[contact]
	retuning sync.Mutex
	patience atomic.Int64 // no recovery before this: a cooldown was shortened here, and perhaps not yet elsewhere
	metrics  metrics
}

// New makes a ledger.
func New(options Options, settings Settings) (*Ledger, error) {
	l := &Ledger{Options: options, lanes: [2]*lane{newLane(true), newLane(false)}, ended: make(chan struct{}), timing: timingOf(time.Second)}
	l.settings.Store(&settings)
	return l, l.instrument()
}

// Reload applies new settings, and the engine's new rules, to open alerts.
func (l *Ledger) Reload(ctx context.Context, settings Settings) {
	l.settings.Store(&settings)
	l.retune()
	_ = l.relieve(ctx) // the keeper tries again
}

// relieve applies higher limits to open alerts.
func (l *Ledger) relieve(ctx context.Context) error {
	reliefs, err := l.Engine.Relieve(ctx, l.Tracker.Open())
	for _, relief := range reliefs {
		l.Tracker.Relieve(relief, l.now())
	}
	return err
}

func (l *Ledger) now() int64 { return l.Engine.Clock(time.Now().UnixNano()) }

const (
	// tick bounds how late a resolve, a repeat or the end of a hold is noticed. A firing does not wait for it.
	tick = 50 * time.Millisecond
	// ahead is more changes than the store takes in a tick.
	ahead = 16 * batchSize
	// stalled is how long a firing waits for the store before it is logged anyway.
	stalled = int64(200 * time.Millisecond)
)

// Follow takes the changes that fall due, until the context ends. End it after the last request.
func (l *Ledger) Follow(ctx context.Context) {
	defer close(l.ended)
	ticks, seconds := time.NewTicker(tick), time.NewTicker(time.Second)
	defer ticks.Stop()
	defer seconds.Stop()
	var buffer []alerts.Change
	for ended := false; !ended; {
		select {
		case <-l.Tracker.Wake():
		case <-ticks.C:
		case <-seconds.C:
			l.retune()
		case <-ctx.Done():
		}
		ended = ctx.Err() != nil
		buffer = l.take(buffer, ended)
	}
}

// take stays a little ahead of a store that is keeping up, to spare a storm a second copy of every alert.
func (l *Ledger) take(buffer []alerts.Change, all bool) []alerts.Change {
	for more := true; more; {
		now := l.now()
		l.Tracker.See(l.Sight())
		more = false
		for _, lane := range l.lanes {
			if waiting := lane.len(); waiting == 0 {
				lane.movedAt.Store(now)
			} else if waiting >= ahead && now-lane.movedAt.Load() < int64(time.Second) && !all {
				l.logStalled(lane, now)
				continue
			}
			buffer = l.Tracker.Take(buffer[:0], lane.critical, now, ahead)
			more = more || len(buffer) == ahead
			// In the order of the index, so that each batch of a storm writes only a few of its pages.
			slices.SortFunc(buffer, func(a, b alerts.Change) int { return cmp.Compare(int64(a.SubjectID.Hi), int64(b.SubjectID.Hi)) })
			for i := range buffer {
				if buffer[i].Kind == alerts.Fired {
					// Ids rise with time. When two nodes pick the same one, the second to store it picks again.
					l.lastID = max(l.lastID+1, now)
					buffer[i].ID = l.lastID
				}
			}
			lane.push(buffer)
			l.logStalled(lane, now)
		}
	}
	return buffer
}

func (l *Ledger) logStalled(lane *lane, now int64) {
	for len(lane.unlogged) > 0 {
		first := lane.unlogged[0]
		if !first.logged.Load() && now-max(first.NotifiedAt, lane.movedAt.Load()) < stalled {
			return
		}
		l.log(first, false)
		lane.unlogged[0], lane.unlogged = nil, lane.unlogged[1:]
	}
}

// LogUnstored logs the firings that were never committed, and counts the changes left. Call it last of all.
func (l *Ledger) LogUnstored() (left int) {
	for _, lane := range l.lanes {
		l.logStalled(lane, math.MaxInt64)
		left += lane.len()
	}
	return left
}

// retune ends a rule's alerts only when no node has the rule, or a rollout would resolve and fire them by turns.
func (l *Ledger) retune() {
	l.retuning.Lock()
	defer l.retuning.Unlock()
	heard := l.heardFor(l.timing.checkLife)
	l.Tracker.Retune(func(check *rules.Check) *rules.Check {
		current := l.Engine.Current(check)
		if current == nil && l.Shared && (heard == nil || heard.checks[check.ID]) {
			return check
		}
		if current != nil && current.Cooldown < check.Cooldown {
			l.patience.Store(max(l.patience.Load(), l.now()+l.silenceUnder(check)))
		}
		return current
	})
}
