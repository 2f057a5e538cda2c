package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratewatch/ratewatch/alerts/ledger"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/server/config"
	"github.com/ratewatch/ratewatch/server/public"
)

// delivery is the database and all that needs it, which in a fleet may come up after the rest.
type delivery struct {
	opening sync.Mutex // so that a reload cannot fall between reading the settings and applying them
	open    atomic.Pointer[opened]
	failure atomic.Pointer[error]
}

type opened struct {
	db          *store.DB
	dispatcher  *dispatch.Dispatcher
	api, public http.Handler
}

func (d *delivery) close() {
	if open := d.open.Load(); open != nil {
		_ = open.db.Close() // all that matters is committed
	}
}

// patience is how long a stop should wait for the database.
func (d *delivery) patience() time.Duration {
	if d.open.Load() == nil {
		return 0
	}
	return drainTimeout
}

func (s *server) openDelivery(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			s.delivery.failure.Store(&err)
		}
	}()
	db, err := store.Open(ctx, cmp.Or(s.first.Fleet.Database, filepath.Join(s.first.DataDir, "ratewatch.db")))
	if err != nil {
		return err
	}
	if err = ledger.Migrate(ctx, db); err == nil {
		err = s.startDispatcher(ctx, db)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("the database: %w", err), db.Close())
	}
	return nil
}

func (s *server) startDispatcher(ctx context.Context, db *store.DB) (err error) {
	open, ready := &opened{db: db}, s.current.Load()
	options := dispatch.Options{
		Logger: s.log, Meter: s.telemetry.Meter, Tracer: s.telemetry.Tracer,
		Reserved: ledger.ReservedTopics, Heaviest: s.ledger.Heaviest,
	}
	if base := s.first.PublicURL; base != "" {
		options.Unsubscribe = func(topic, watcher string) string {
			return public.UnsubscribeURL(base, open.dispatcher.Secret(), topic, watcher)
		}
	}
	if open.dispatcher, err = dispatch.New(ctx, db, ready.Dispatch, ready.Senders, options); err != nil {
		return err
	}
	s.mount(open)
	s.delivery.open.Store(open)
	s.configureDelivery()
	return nil
}

func (s *server) configureDelivery() {
	s.delivery.opening.Lock()
	defer s.delivery.opening.Unlock()
	if open, ready := s.delivery.open.Load(), s.current.Load(); open != nil {
		open.dispatcher.Configure(ready.Dispatch, ready.Senders)
	}
}

// whenOpen waits for the database, and gives nil if the context ends first.
func (s *server) whenOpen(ctx context.Context, meanwhile func()) *opened {
	waiting, done := context.WithCancel(ctx)
	defer done()
	every(waiting, 500*time.Millisecond, func() {
		if s.delivery.open.Load() == nil {
			meanwhile()
		}
		if s.delivery.open.Load() != nil {
			done()
		}
	})
	return s.delivery.open.Load()
}

func (s *server) commit(ctx context.Context) {
	// The failure is kept for the notices, which log it.
	if open := s.whenOpen(ctx, func() { _ = s.openDelivery(ctx) }); open != nil {
		s.ledger.Commit(ctx, open.db, open.dispatcher)
	}
}

func (s *server) send(ctx context.Context) {
	if open := s.whenOpen(ctx, func() {}); open != nil {
		open.dispatcher.Run(ctx)
	}
}

// storeFailure says why alerts cannot be stored just now, or is empty. It also gives how many changes wait.
func (s *server) storeFailure() (why string, waiting int) {
	why, waiting = s.ledger.Failure()
	if failure := s.delivery.failure.Load(); s.delivery.open.Load() == nil && failure != nil {
		why = (*failure).Error()
	}
	return why, waiting
}

func ledgerSettings(ready *config.Ready) ledger.Settings {
	return ledger.Settings{
		Notify: ready.Notify, ConsoleURL: strings.TrimSuffix(cmp.Or(ready.ConsoleURL, ready.AdminURL()), "/"),
		Retention: ready.Dispatch.RetentionInForce(),
	}
}
