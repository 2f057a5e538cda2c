package server

import (
	"sync"
	"time"

	"github.com/ratewatch/ratewatch/alerts"
)

// pause is the shortest stall of this process that counts as blindness. The ledger looks ten times as often.
const pause = 500 * time.Millisecond

// sight keeps track of when counts may have been lost, since silence then is no recovery.
type sight struct {
	mu       sync.Mutex
	lookedAt int64 // by the wall clock, which also runs while the machine is suspended
	blindAt  int64
	seeing   bool
}

// blind notes that counts were lost just now.
func (s *server) blind() { s.blindAt(s.now()) }

func (s *server) blindAt(now int64) {
	s.sight.mu.Lock()
	defer s.sight.mu.Unlock()
	s.sight.blindAt = now
}

func (s *server) look() alerts.Sight {
	s.watchClock()
	seen := alerts.Sight{NoEnvoy: !s.intake.Connected()}
	if s.fleet != nil {
		seen.CutOff, seen.NoEnvoy = s.fleet.failure() != "", seen.NoEnvoy && !s.fleet.envoyElsewhere.Load()
	}
	s.sight.mu.Lock()
	defer s.sight.mu.Unlock()
	now, seeing := time.Now().UnixNano(), !seen.NoEnvoy && !seen.CutOff
	if now-s.sight.lookedAt > int64(pause) || seeing && !s.sight.seeing {
		s.sight.blindAt = s.engine.Clock(now)
	}
	s.sight.lookedAt, s.sight.seeing, seen.BlindAt = now, seeing, s.sight.blindAt
	return seen
}
