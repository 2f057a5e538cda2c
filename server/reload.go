package server

import (
	"context"
	"maps"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"syscall"
	"time"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/server/config"
)

// pollEvery is how often files are looked at. Polling follows a ConfigMap's symlinks, a bind mount and a
// network folder alike, which change notifications do not.
const pollEvery = 200 * time.Millisecond

// watcher notices SIGHUP, and files that have changed and then held still.
type watcher struct {
	hangups      chan os.Signal
	loaded, last map[string]stamp
}

// stamp is the zero value for a file that cannot be seen.
type stamp struct {
	inode    uint64
	size     int64
	modified int64
}

func stampOf(path string) stamp {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}
	}
	s := stamp{size: info.Size(), modified: info.ModTime().UnixNano()}
	if system, ok := info.Sys().(*syscall.Stat_t); ok {
		s.inode = system.Ino
	}
	return s
}

func watch(path string) *watcher {
	w := &watcher{hangups: make(chan os.Signal, 1)}
	signal.Notify(w.hangups, syscall.SIGHUP)
	w.mark(path)
	return w
}

func (w *watcher) stop() { signal.Stop(w.hangups) }

// mark stamps the configuration and its plans table just before they are loaded, so that no change falls between.
// It marks the table even if the load then fails, so that mending the table is noticed.
func (w *watcher) mark(path string) {
	w.loaded = map[string]stamp{path: stampOf(path)}
	if settings, err := config.LoadPartial(path); err == nil {
		w.loaded[settings.Plans] = stampOf(settings.Plans)
	}
}

// changed waits for two looks to agree, so that a file is not read while it is being written.
func (w *watcher) changed() bool {
	now := map[string]stamp{}
	for path := range w.loaded {
		now[path] = stampOf(path)
	}
	settled := maps.Equal(now, w.last)
	w.last = now
	return settled && !maps.Equal(now, w.loaded)
}

func (s *server) reloadOnChange(ctx context.Context, w *watcher) {
	for ticks := time.Tick(pollEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-w.hangups:
		case <-ticks:
			if !w.changed() {
				continue
			}
		}
		w.mark(s.ConfigPath)
		err := s.reload(ctx)
		if s.health.reloaded(err); err != nil {
			s.log.Error("the configuration was refused; the one before it stays in force", "error", err)
		}
	}
}

func (s *server) reload(ctx context.Context) error {
	ready, err := config.Prepare(s.ConfigPath)
	if err != nil {
		return err
	}
	s.current.Store(ready)
	s.configureDelivery()
	s.engine.Load(ready.File)
	s.intake.SetFilter(filter.New(ready.Filter))
	s.ledger.Reload(ctx, ledgerSettings(ready))
	s.log.Info("the configuration was reloaded", "rules", len(ready.Rules), "channels", len(ready.Channels))
	return nil
}

// needsRestart names the settings that have changed but are read only at the start.
func needsRestart(first, now *config.Config) (fields []string) {
	for field, same := range map[string]bool{
		"listen, tls, insecure or hold_streams": reflect.DeepEqual(first.Intake, now.Intake),
		"admin":                                 first.Admin == now.Admin,
		"token":                                 first.Token == now.Token,
		"public or public_url":                  first.Public == now.Public && first.PublicURL == now.PublicURL,
		"data_dir":                              first.DataDir == now.DataDir,
		"max_subjects":                          first.MaxSubjects == now.MaxSubjects,
		"max_open_alerts":                       first.MaxOpenAlerts == now.MaxOpenAlerts,
		"log":                                   first.Log == now.Log,
		"fleet":                                 first.Fleet == now.Fleet,
	} {
		if !same {
			fields = append(fields, field)
		}
	}
	slices.Sort(fields)
	return fields
}
