package server

import (
	"context"
	"sync"
	"time"
)

// stage is goroutines that stop together, and only when told to.
type stage struct {
	ctx    context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup
}

func newStage(ctx context.Context) *stage {
	s := &stage{}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return s
}

func (s *stage) start(jobs ...func(context.Context)) {
	for _, job := range jobs {
		s.group.Go(func() { job(s.ctx) })
	}
}

// stop lets the jobs finish by themselves for a while, and then cancels them.
func (s *stage) stop(patience time.Duration) {
	defer time.AfterFunc(patience, s.cancel).Stop()
	s.group.Wait()
	s.cancel()
}

// every runs a job at once and then at intervals, until the context ends.
func every(ctx context.Context, interval time.Duration, job func()) {
	for ticks := time.Tick(interval); ctx.Err() == nil; {
		job()
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}
