package fleet

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// canaries is enough keys for every shard of a cluster to hold one.
	canaries      = 64
	canarySeconds = 600
	clockSamples  = 8
)

// probe is what a node has learned of the store's clock and memory.
type probe struct {
	offset, uncertainty atomic.Int64
	errors              []time.Duration // of the latest clock samples
	written             int64           // the last number that every canary is known to hold
	unsure              bool            // the last look at the canaries failed
}

// Offset is how far the store's clock is ahead of this machine's.
func (s *Store) Offset() time.Duration { return time.Duration(s.probe.offset.Load()) }

// Uncertainty is how wrong Offset may be.
func (s *Store) Uncertainty() time.Duration { return time.Duration(s.probe.uncertainty.Load()) }

// ReadClock brings Offset up to date. It and Lost are for one goroutine.
func (s *Store) ReadClock(ctx context.Context) error {
	var sent time.Time
	results, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
		sent = time.Now()
		// Naming a key makes every node ask the same shard of a cluster.
		return valkey.Commands{b.Eval().Script("return redis.call('TIME')").Numkeys(1).Key(prefix + "clock").Build()}
	})
	if err != nil {
		return err
	}
	received := time.Now()
	parts, err := results[0].AsIntSlice()
	if err != nil || len(parts) != 2 {
		return errors.New("the store gave no time")
	}
	there := time.Unix(parts[0], parts[1]*1000)
	s.probe.sample(there.Sub(received), there.Sub(sent))
	return nil
}

// sample moves the offset only when it is provably wrong, so that a slow reply does not shake the clock.
func (p *probe) sample(least, most time.Duration) {
	offset := time.Duration(p.offset.Load())
	if offset < least || offset > most {
		offset, p.errors = least+(most-least)/2, nil
		p.offset.Store(int64(offset))
	}
	p.errors = append(p.errors[max(0, len(p.errors)+1-clockSamples):], max(offset-least, most-offset))
	p.uncertainty.Store(int64(slices.Min(p.errors)))
}

// Lost reports whether the store has lost writes since the last call, as after a restart, a flush or a failover.
func (s *Store) Lost(ctx context.Context) (lost bool, err error) {
	next := strconv.FormatInt(s.probe.written+1, 10)
	results, err := s.do(ctx, func(b valkey.Builder) (commands valkey.Commands) {
		for i := range canaries {
			key := prefix + "canary:" + s.writer + ":" + strconv.Itoa(i)
			commands = append(commands, b.Set().Key(key).Value(next).Get().ExSeconds(canarySeconds).Build())
		}
		return commands
	})
	// A failed call may have rewritten the canaries of a store that is empty, so it counts as a loss.
	lost, s.probe.unsure = s.probe.unsure && err == nil, err != nil
	if err != nil {
		return false, err
	}
	for i := range results {
		held, _ := results[i].AsInt64() // zero if the key is gone
		lost = lost || held < s.probe.written
	}
	s.probe.written++
	return lost, nil
}
