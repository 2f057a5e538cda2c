package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ratewatch/ratewatch/counters/fleet"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/status"
)

const (
	flushEvery = 100 * time.Millisecond
	probeEvery = time.Second
	// behind is how long a flush may take before the node counts as cut off.
	behind = 2 * time.Second
	// refillRest keeps a node that cannot keep up from making it worse.
	refillRest = 5 * time.Second
)

var errBehind = errors.New("the store is too slow to keep up")

// fleetLink keeps this node's counts and the fleet's in step.
type fleetLink struct {
	*server
	store *fleet.Store

	flushError     atomic.Pointer[error]
	flushingSince  atomic.Int64 // zero between flushes
	flushedUpTo    int64
	overflowed     int64
	envoyElsewhere atomic.Bool

	losses, refilled atomic.Int64 // the store lacks some of this node's counts while these differ
}

// nodeNote is what a node tells the others' consoles.
type nodeNote struct {
	Status  status.Status              `json:"status"`
	Leaders map[string][]rules.Subject `json:"leaders"`
}

func newFleetLink(s *server) (*fleetLink, error) {
	store, err := fleet.New(s.first.Fleet.Counters, s.first.Fleet.CountersCA)
	if err != nil {
		return nil, fmt.Errorf("fleet.counters: %w", err)
	}
	f := &fleetLink{server: s, store: store}
	f.losses.Store(1) // restored counts may be news to the store
	return f, nil
}

// failure says why the node is cut off, or is empty.
func (f *fleetLink) failure() string {
	if err := f.flushError.Load(); err != nil && *err != nil {
		return (*err).Error()
	}
	if since := f.flushingSince.Load(); since != 0 && time.Since(time.Unix(0, since)) > behind {
		return errBehind.Error()
	}
	return ""
}

func (f *fleetLink) flush(ctx context.Context) {
	every(ctx, flushEvery, func() {
		f.flushingSince.Store(time.Now().UnixNano())
		// The clock comes first, so that no count leaves this node with a wrong date.
		if f.readClock(ctx) {
			f.flushError.Store(new(f.share(ctx)))
		}
		f.flushingSince.Store(0)
	})
}

// readClock also notes when the store does not answer.
func (f *fleetLink) readClock(ctx context.Context) bool {
	if err := f.store.ReadClock(ctx); err != nil {
		f.flushError.Store(&err)
		return false
	}
	f.followFleetClock(f.store.Offset())
	return true
}

func (f *fleetLink) share(ctx context.Context) error {
	// It vouches only for the flush before this one, as requests take a moment to come from Envoy.
	own, began := fleet.Pulse{Through: f.flushedUpTo, Envoy: f.intake.Connected()}, f.now()
	if err := f.engine.Flush(ctx); err != nil {
		return err
	}
	if _, total := f.engine.Unflushed(); total > f.overflowed { // before this pulse can vouch for those counts
		f.overflowed = total
		f.lose()
	}
	if f.flushedUpTo = began; f.losses.Load() != f.refilled.Load() {
		own.Through = 0
	}
	all, err := f.store.Beat(ctx, own)
	if err != nil {
		return err
	}
	if f.envoyElsewhere.Store(all.Envoy); all.Silent {
		f.blind() // to that node's slice
	}
	if f.ledger.AnyCutOff() {
		all.Through = 0
	}
	return f.engine.Confirm(ctx, f.now(), all.Through)
}

// lose notes that the store lacks some of this node's counts.
func (f *fleetLink) lose() {
	f.losses.Add(1)
	f.blind()
}

// finish shares the last counts.
func (f *fleetLink) finish(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), behind)
	defer cancel()
	if !f.readClock(ctx) || f.engine.Flush(ctx) != nil {
		f.log.Warn("the last counts did not reach the fleet; the next start will send them")
		return
	}
	_ = f.store.Leave(ctx) // failing that, the others stop waiting in a minute
}

// probe looks for lost counts, and tells the other consoles how this node is. Flush reports an outage.
func (f *fleetLink) probe(ctx context.Context) {
	every(ctx, probeEvery, func() {
		lost, err := f.store.Lost(ctx)
		if err != nil {
			return
		}
		if lost {
			f.lose()
		}
		note, _ := json.Marshal(nodeNote{f.Status(), f.engine.Leaders()}) // every field encodes
		_ = f.store.Post(ctx, string(note))
	})
}

func (f *fleetLink) refill(ctx context.Context) {
	var restUntil time.Time
	every(ctx, flushEvery, func() {
		began, losses := time.Now(), f.losses.Load()
		if losses == f.refilled.Load() || f.failure() != "" || began.Before(restUntil) {
			return
		}
		if f.engine.Refill(ctx, f.now()) == nil {
			f.refilled.Store(losses)
		}
		restUntil = time.Now().Add(min(refillRest, 4*time.Since(began)))
	})
}

// peers gives nothing for a node that is alone or cut off; its own status says which.
func (s *server) peers(ctx context.Context) (peers []nodeNote) {
	if s.fleet == nil || s.fleet.failure() != "" {
		return nil
	}
	notes, _ := s.fleet.store.Notes(ctx)
	for _, text := range notes {
		var note nodeNote
		if json.Unmarshal([]byte(text), &note) == nil {
			peers = append(peers, note)
		}
	}
	return peers
}
