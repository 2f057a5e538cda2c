package ledger

import (
	"sync"
	"sync/atomic"

	"github.com/ratewatch/ratewatch/alerts"
)

// waiting is a change on its way to the store.
type waiting struct {
	alerts.Change
	logged atomic.Bool
	early  bool // a recovery that the stored row says to put off; only the writer uses it
}

// lane holds the changes of critical alerts, or of the others. The tracker gives out one change an alert,
// so its cap bounds the lane.
type lane struct {
	critical bool
	wake     chan struct{}

	mu      sync.Mutex
	firings []*waiting // go first: people are waiting for these
	others  []*waiting

	held     atomic.Int64 // taken by the writer and not yet settled
	movedAt  atomic.Int64 // when it was last empty, or last had a batch committed
	failure  atomic.Pointer[string]
	unlogged []*waiting // firings; only Follow uses it
}

func newLane(critical bool) *lane { return &lane{critical: critical, wake: make(chan struct{}, 1)} }

func (l *lane) push(changes []alerts.Change) {
	if len(changes) == 0 {
		return
	}
	l.mu.Lock()
	for _, change := range changes {
		if item := (&waiting{Change: change}); change.Kind == alerts.Fired {
			l.firings, l.unlogged = append(l.firings, item), append(l.unlogged, item)
		} else {
			l.others = append(l.others, item)
		}
	}
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// fill tops a batch up.
func (l *lane) fill(batch []*waiting) []*waiting {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, queue := range []*[]*waiting{&l.firings, &l.others} {
		taken := (*queue)[:min(len(*queue), batchSize-len(batch))]
		batch, *queue = append(batch, taken...), (*queue)[len(taken):]
		clear(taken)
	}
	l.held.Store(int64(len(batch)))
	return batch
}

func (l *lane) len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.firings) + len(l.others) + int(l.held.Load())
}
