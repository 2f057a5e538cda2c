package fleet

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// canaries is enough keys for every shard of a cluster to hold one.
	canaries      = 64
	canarySeconds = 60
)

// losses is what a node knows of writes that the store may have lost.
type losses struct {
	suspected atomic.Bool  // since Lost last answered
	at        atomic.Int64 // of the latest suspicion, on this machine's clock
	canary    int64        // the number that every canary should hold; for Lost
	pulse     string       // as it was last left; for Beat
	pulsedAt  time.Time
}

func (s *Store) suspectLoss() {
	s.losses.at.Store(s.local().UnixNano())
	s.losses.suspected.Store(true)
}

// Lost reports whether the store may have lost writes since the last answer, as after a restart, a flush, a failover
// or any call that failed. It is for one goroutine.
func (s *Store) Lost(ctx context.Context) (bool, error) {
	next := strconv.FormatInt(s.losses.canary+1, 10)
	results, err := s.do(ctx, func(b valkey.Builder) (commands valkey.Commands) {
		for i := range canaries {
			key := prefix + "canary:" + s.writer + ":" + strconv.Itoa(i)
			commands = append(commands, b.Set().Key(key).Value(next).Get().ExSeconds(canarySeconds).Build())
		}
		return commands
	})
	if err != nil {
		return false, err
	}
	for i := range results {
		if held, _ := results[i].AsInt64(); held < s.losses.canary { // zero if the key is gone
			s.suspectLoss()
		}
	}
	s.losses.canary++
	return s.losses.suspected.Swap(false), nil
}
