// Package server wires ratewatch's parts together, and starts, reloads and stops them.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/alerts/ledger"
	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/intake"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/config"
	"github.com/ratewatch/ratewatch/server/telemetry"
)

// Options are what the command line gives a server.
type Options struct {
	ConfigPath string // empty for the defaults
	Version    string
	Log        io.Writer
}

type server struct {
	Options
	first     *config.Ready // as at the start; it holds the settings that a reload cannot change
	current   atomic.Pointer[config.Ready]
	token     string
	telemetry *telemetry.Telemetry
	log       *slog.Logger

	intake   *intake.Server
	engine   *rules.Engine
	tracker  *alerts.Tracker
	ledger   *ledger.Ledger
	delivery delivery
	fleet    *fleetLink // nil on one node
	writer   string     // this node's name for its counts in the fleet

	clock  wallClock
	sight  sight
	health health
}

// drainTimeout is how long a stop waits for the database to take the last alerts.
const drainTimeout = 10 * time.Second

// Run serves until the context ends, and then stops in an orderly way.
func Run(ctx context.Context, options Options) error {
	changes := watch(options.ConfigPath)
	defer changes.stop()
	ready, err := changes.load()
	if err != nil {
		return err
	}
	s := &server{Options: options, first: ready}
	s.current.Store(ready)
	unlock, err := claim(ready.DataDir)
	if err != nil {
		return err
	}
	defer unlock()
	if s.token, err = ready.EnsureToken(); err != nil {
		return err
	}
	if s.telemetry, err = telemetry.New(ctx, telemetry.Options{Log: ready.Log, Output: options.Log, Version: options.Version}); err != nil {
		return err
	}
	s.log = s.telemetry.Logger
	defer func() {
		flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		_ = s.telemetry.Shutdown(flush) // a collector that is down is no reason to fail
	}()
	defer tuneCollector(s.log)()
	defer s.close()
	if err := s.build(ctx); err != nil {
		return err
	}
	return s.serve(ctx, changes)
}

// claim keeps two servers from sharing one database file and snapshot.
func claim(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("data_dir: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("data_dir: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("another ratewatch is using %s; give each its own data_dir", dir)
	}
	return func() { _ = lock.Unlock() }, nil
}

func (s *server) build(ctx context.Context) (err error) {
	s.tracker = alerts.NewTracker(s.first.MaxOpenAlerts)
	counting := rules.Options{MaxSubjects: s.first.MaxSubjects, Sink: s.tracker.Observe}
	if s.first.Fleet.Counters != "" {
		if s.fleet, err = newFleetLink(s); err != nil {
			return err
		}
		counting.Fleet = s.fleet.store
	}
	s.engine = rules.NewEngine(counting)
	s.engine.Load(s.first.File)
	s.health.begin()
	s.ledger, err = ledger.New(ledger.Options{
		Engine: s.engine, Tracker: s.tracker, Sight: s.look, Shared: s.first.Fleet.Database != "", Fleet: s.fleet != nil,
		Log: s.log, Meter: s.telemetry.Meter, Tracer: s.telemetry.Tracer,
	}, ledgerSettings(s.first))
	if err != nil {
		return err
	}
	// A shared database may be down for now, and counting must not wait for it. An embedded one has no excuse.
	if err := s.openDelivery(ctx); err != nil && s.first.Fleet.Database == "" {
		return err
	}
	return nil
}

func (s *server) close() {
	s.delivery.close()
	if s.fleet != nil {
		s.fleet.store.Close()
	}
}

func (s *server) now() int64 { return s.engine.Clock(time.Now().UnixNano()) }

// serve stops in the order that work flows: requests, counts, alerts, deliveries.
func (s *server) serve(ctx context.Context, changes *fileWatch) error {
	web, err := s.listenHTTP(ctx)
	if err != nil {
		return err
	}
	defer web.close()
	s.intake, err = intake.Listen(ctx, s.first.Intake, intake.Options{
		Engine: s.engine, Filter: filter.New(s.first.Filter), Log: s.log, Meter: s.telemetry.Meter, Tracer: s.telemetry.Tracer,
	})
	if err != nil {
		return err
	}
	s.restore(ctx)
	if err := s.instrument(); err != nil {
		return err
	}

	s.examine()
	upkeep, following, committing, sending := newStage(ctx), newStage(ctx), newStage(ctx), newStage(ctx)
	upkeep.start(s.tick, s.saveEveryNowAndThen, func(ctx context.Context) { s.reloadOnChange(ctx, changes) })
	if s.fleet != nil {
		upkeep.start(s.fleet.flush, s.fleet.probe, s.fleet.refill)
	}
	following.start(s.ledger.Follow)
	committing.start(s.commit)
	sending.start(s.send)
	web.start()
	s.log.Info("ratewatch is listening", "version", s.Version, "envoy", s.intake.Addr().String(), "console", cmp.Or(s.first.ConsoleURL, "http://"+web.admin.Addr().String()),
		"token", s.tokenSource(), "rules", len(s.first.Rules))

	err = s.intake.Serve(ctx)

	upkeep.stop(0)
	if s.fleet != nil {
		s.fleet.finish(ctx)
	}
	following.stop(0)
	saved := s.save(0)
	committing.stop(s.delivery.patience())
	if left := s.ledger.LogUnstored(); left > 0 {
		s.log.Error("stopping with changes of alerts that could not be stored", "changes", left)
	}
	sending.stop(0)
	s.log.Info("ratewatch has stopped")
	return errors.Join(err, saved)
}

func (s *server) tokenSource() string {
	if s.first.Token != "" {
		return "configured"
	}
	return s.first.TokenFile()
}
