package fleet

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const clockSamples = 20

// clock is what a node has learned of the store's.
type clock struct {
	offset, uncertainty atomic.Int64
	errors              []time.Duration // of the latest samples
}

// Offset is how far the store's clock is ahead of this machine's.
func (s *Store) Offset() time.Duration { return time.Duration(s.clock.offset.Load()) }

// Uncertainty is how wrong Offset may be.
func (s *Store) Uncertainty() time.Duration { return time.Duration(s.clock.uncertainty.Load()) }

func (s *Store) now() time.Time { return s.local().Add(s.Offset()) }

// ReadClock brings Offset up to date. It is for one goroutine.
func (s *Store) ReadClock(ctx context.Context) error {
	var sent time.Time
	results, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
		sent = s.local()
		// TIME goes where the key does, so every node asks the same shard of a cluster.
		return valkey.Commands{b.Exists().Key(prefix + "clock").Build(), b.Time().Build()}
	})
	if err != nil {
		return err
	}
	received := s.local()
	parts, err := results[1].AsIntSlice()
	if err != nil || len(parts) != 2 {
		return errors.New("the store gave no time")
	}
	there := time.Unix(parts[0], parts[1]*1000)
	s.clock.sample(there.Sub(received), there.Add(time.Microsecond).Sub(sent))
	return nil
}

// sample moves the offset only as far as it is provably wrong, so that a slow reply does not shake the clock.
func (c *clock) sample(least, most time.Duration) {
	offset := time.Duration(c.offset.Load())
	if offset < least || offset > most {
		offset, c.errors = min(max(offset, least), most), nil
		c.offset.Store(int64(offset))
	}
	c.errors = append(c.errors[max(0, len(c.errors)+1-clockSamples):], max(offset-least, most-offset))
	c.uncertainty.Store(int64(slices.Min(c.errors)))
}
