package server

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/server/config"
)

func (s *server) reloadOnChange(ctx context.Context, w *fileWatch) {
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
		err := s.reload(ctx, w)
		if s.health.reloaded(err); err != nil {
			s.log.Error("the configuration was refused; the one before it stays in force", "error", err)
		}
	}
}

func (s *server) reload(ctx context.Context, w *fileWatch) error {
	ready, err := w.load()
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
