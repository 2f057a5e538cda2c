package ledger

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/rules"
)

const (
	// batchSize keeps a transaction short, since on SQLite a critical alert waits for the one before it.
	batchSize    = 256
	storeTimeout = 10 * time.Second
	retryEvery   = 250 * time.Millisecond
)

// Commit stores changes until Follow has ended and none is left, or else until the context ends.
func (l *Ledger) Commit(ctx context.Context, db *store.DB, outbox *dispatch.Dispatcher) {
	upkeep, stop := context.WithCancel(ctx)
	var writers, keepers sync.WaitGroup
	k := &keeper{Ledger: l, db: db}
	keepers.Go(func() { k.repeat(upkeep, l.timing.overdue, k.tidy) })
	if l.Shared {
		keepers.Go(func() { k.repeat(upkeep, l.timing.beat, k.beat) })
	}
	for _, lane := range l.lanes {
		writers.Go(func() { (&writer{l, lane, outbox}).run(ctx) })
	}
	writers.Wait()
	stop()
	keepers.Wait()
}

// Failure says why alerts cannot be stored just now, or is empty. It also gives how many changes wait.
func (l *Ledger) Failure() (why string, waiting int) {
	for _, lane := range l.lanes {
		if failure := lane.failure.Load(); failure != nil {
			why = *failure
		}
		waiting += lane.len()
	}
	return why, waiting
}

type writer struct {
	*Ledger
	lane   *lane
	outbox *dispatch.Dispatcher
}

func (w *writer) run(ctx context.Context) {
	var batch []*waiting
	for ended := false; ctx.Err() == nil; {
		if batch = w.lane.fill(batch); len(batch) == 0 {
			if ended {
				return
			}
			select {
			case <-w.lane.wake:
			case <-w.ended:
				ended = true
			case <-ctx.Done():
			}
			continue
		}
		var err error
		batch, err = w.commit(ctx, w.stillDue(ctx, batch))
		if w.report(ctx, err); err != nil {
			select {
			case <-time.After(retryEvery):
			case <-ctx.Done():
			}
		}
	}
}

// report logs a failure when it begins and when it ends, not at each attempt.
func (w *writer) report(ctx context.Context, err error) {
	switch {
	case ctx.Err() != nil:
	case err != nil:
		w.metrics.failures.Add(ctx, 1)
		if w.lane.failure.Swap(new(err.Error())) == nil {
			w.Log.Error("alerts cannot be stored; they wait in memory", "critical", w.lane.critical, "error", err)
		}
	case w.lane.failure.Swap(nil) != nil:
		w.Log.Info("alerts are being stored again", "critical", w.lane.critical)
	}
}

// stillDue withdraws the resolves that have been overtaken, here or on another node.
func (w *writer) stillDue(ctx context.Context, batch []*waiting) []*waiting {
	var open []rules.Open
	for _, item := range batch {
		if item.Kind == alerts.Resolved {
			open = append(open, item.Open())
		}
	}
	if open == nil {
		return batch
	}
	unseen := w.Fleet && w.Engine.Rejudge(ctx, open) != nil
	now := w.now()
	w.Tracker.See(w.Sight())
	return slices.DeleteFunc(batch, func(item *waiting) bool {
		return w.Tracker.Withdraw(&item.Change, now, unseen || item.early || w.mayBeStale(&item.Change))
	})
}

// commit gives back the changes that it could not settle.
func (w *writer) commit(ctx context.Context, batch []*waiting) ([]*waiting, error) {
	if len(batch) == 0 {
		return batch, nil
	}
	routing, rows := w.settings.Load().remembering(), make([]row, len(batch))
	for i, item := range batch {
		rows[i] = row{waiting: item, values: rowValues(&item.Alert)}
		if event, ok := routing.eventOf(&item.Change); ok {
			event.TraceParent = traceParent(item.Trace)
			rows[i].event = &event
		}
	}
	lockOrder(rows)
	lane := dispatch.Bulk
	if w.lane.critical {
		lane = dispatch.Critical
	}
	bounded, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := w.outbox.Write(bounded, lane, func(tx *dispatch.Tx) error {
		events, err := w.write(bounded, tx.Tx, rows)
		if err != nil || len(events) == 0 {
			return err
		}
		return tx.Append(bounded, events...)
	}); err != nil {
		return batch, err
	}
	now := w.now()
	w.lane.movedAt.Store(now)
	batch = batch[:0]
	for _, r := range rows {
		if !r.settled {
			batch = append(batch, r.again())
			continue
		}
		// After a commit whose answer was lost, the row that is found is our own.
		if r.written || r.stored != nil && r.stored.ID == r.ID && r.stored.StoredAt == r.StoredAt {
			w.announce(ctx, r.waiting)
		}
		r.logged.Store(true)
		w.Tracker.Settle(&r.Change, r.stored, now)
	}
	return batch, nil
}
