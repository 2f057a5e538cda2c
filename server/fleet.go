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

	envoyBoard = "envoy"
	nodeBoard  = "nodes"
)

var errBehind = errors.New("the store is too slow to keep up")

// fleetLink keeps this node's counts and the fleet's in step.
type fleetLink struct {
	*server
	store *fleet.Store

	flushError, probeError atomic.Pointer[error]
	flushingSince          atomic.Int64 // zero between flushes
	envoyElsewhere         atomic.Bool
	emptied                chan struct{}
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
	return &fleetLink{server: s, store: store, emptied: make(chan struct{}, 1)}, nil
}

// failure says why the node is cut off, or is empty.
func (f *fleetLink) failure() string {
	for _, failure := range []*error{f.probeError.Load(), f.flushError.Load()} {
		if failure != nil && *failure != nil {
			return (*failure).Error()
		}
	}
	if since := f.flushingSince.Load(); since != 0 && time.Since(time.Unix(0, since)) > behind {
		return errBehind.Error()
	}
	return ""
}

func (f *fleetLink) flush(ctx context.Context) {
	every(ctx, flushEvery, func() {
		f.flushingSince.Store(time.Now().UnixNano())
		f.flushError.Store(new(f.engine.Flush(ctx)))
		f.flushingSince.Store(0)
	})
}

// finish shares the last counts. The second flush takes what came while the first carried on an interrupted one.
func (f *fleetLink) finish(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), behind)
	defer cancel()
	if err := errors.Join(f.engine.Flush(ctx), f.engine.Flush(ctx)); err != nil {
		f.log.Warn("the last counts did not reach the fleet; the next start will send them", "error", err)
	}
}

// readClock also notes whether the store answers.
func (f *fleetLink) readClock(ctx context.Context) bool {
	err := f.store.ReadClock(ctx)
	if err != nil {
		f.probeError.Store(&err)
	} else if f.engine.SetOffset(f.store.Offset()) && f.intake.Stats().Requests > 0 {
		f.log.Warn("the clock moved against the fleet's, so short windows start afresh", "offset", f.store.Offset())
		f.blind()
	}
	return err == nil
}

func (f *fleetLink) probe(ctx context.Context) {
	f.emptied <- struct{}{} // restored counts may be news to the store
	var overflowed int64
	every(ctx, probeEvery, func() {
		if !f.readClock(ctx) {
			return
		}
		lost, err := f.store.Lost(ctx)
		if _, total := f.engine.Unflushed(); lost || total > overflowed {
			overflowed = total
			f.blind()
			select {
			case f.emptied <- struct{}{}:
			default:
			}
		}
		f.probeError.Store(new(errors.Join(err, f.gossip(ctx))))
	})
}

func (f *fleetLink) gossip(ctx context.Context) error {
	note, err := json.Marshal(nodeNote{f.Status(), f.engine.Leaders()})
	if err != nil {
		return err
	}
	if err := f.store.Post(ctx, nodeBoard, string(note)); err != nil {
		return err
	}
	if f.intake.Connected() {
		if err := f.store.Post(ctx, envoyBoard, ""); err != nil {
			return err
		}
	}
	others, err := f.store.Notes(ctx, envoyBoard)
	f.envoyElsewhere.Store(len(others) > 0)
	return err
}

func (f *fleetLink) refill(ctx context.Context) {
	for pending := false; ; {
		if !pending {
			select {
			case <-f.emptied:
			case <-ctx.Done():
				return
			}
		}
		began := time.Now()
		pending = f.engine.Refill(ctx, f.now()) != nil
		select {
		case <-time.After(min(refillRest, flushEvery+4*time.Since(began))):
		case <-ctx.Done():
			return
		}
	}
}

// peers gives nothing for a node that is alone or cut off; its own status says which.
func (s *server) peers(ctx context.Context) (peers []nodeNote) {
	if s.fleet == nil || s.fleet.failure() != "" {
		return nil
	}
	notes, _ := s.fleet.store.Notes(ctx, nodeBoard)
	for _, text := range notes {
		var note nodeNote
		if json.Unmarshal([]byte(text), &note) == nil {
			peers = append(peers, note)
		}
	}
	return peers
}
