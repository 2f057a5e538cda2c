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
	clockSamples = 20
	// eraKey numbers the times that the store's clock has stepped back. Counts from before a step would seem to be
	// closer to later ones than they were, so each era has keys of its own, and begins like an emptied store.
	eraKey = prefix + "era"
	// leastStep is more than two clocks drift apart between readings, and a twentieth of a one-second window.
	leastStep = 50 * time.Millisecond
)

// clock is what a node has learned of the store's.
type clock struct {
	offset, uncertainty atomic.Int64
	errors              []time.Duration // of the latest samples

	era         atomic.Int64
	read, heard time.Time // the store's latest time, and when it came by this machine's monotonic clock
}

// Offset is how far the store's clock is ahead of this machine's.
func (s *Store) Offset() time.Duration { return time.Duration(s.clock.offset.Load()) }

// Uncertainty is how wrong Offset may be.
func (s *Store) Uncertainty() time.Duration { return time.Duration(s.clock.uncertainty.Load()) }

func (s *Store) now() time.Time { return s.local().Add(s.Offset()) }

// ReadClock brings Offset up to date. It is for one goroutine.
func (s *Store) ReadClock(ctx context.Context) error {
	var sent, asked time.Time
	results, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
		sent, asked = s.local(), time.Now()
		// TIME goes where the key does, so every node asks the same shard of a cluster.
		return valkey.Commands{b.Get().Key(eraKey).Build(), b.Time().Build()}
	})
	if err != nil {
		return err
	}
	received, heard := s.local(), time.Now()
	parts, err := results[1].AsIntSlice()
	if err != nil || len(parts) != 2 {
		return errors.New("the store gave no time")
	}
	there := time.Unix(parts[0], parts[1]*1000)
	era, _ := results[0].AsInt64() // zero until the first step
	if err := s.enter(ctx, era, s.clock.steppedBack(there, asked)); err != nil {
		return err
	}
	s.clock.read, s.clock.heard = there, heard
	s.clock.sample(there.Sub(received), there.Add(time.Microsecond).Sub(sent))
	return nil
}

func (c *clock) steppedBack(there, asked time.Time) bool {
	return !c.read.IsZero() && there.Sub(c.read) < asked.Sub(c.heard)-leastStep
}

// enter follows the store's era, or begins the next if no other node has yet answered a step.
func (s *Store) enter(ctx context.Context, era int64, stepped bool) error {
	if stepped && era == s.clock.era.Load() {
		era++
		if _, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
			return valkey.Commands{b.Set().Key(eraKey).Value(strconv.FormatInt(era, 10)).Build()}
		}); err != nil {
			return err
		}
	}
	if s.clock.era.Swap(era) != era {
		for table := range s.lastEnds {
			s.lastEnds[table].Store(0)
		}
		s.suspectLoss()
	}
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
