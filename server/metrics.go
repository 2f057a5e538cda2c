package server

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// instruments collects observable instruments, and the errors of making them.
type instruments struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

func (i *instruments) counter(name, description string) metric.Int64Observable {
	counter, err := i.meter.Int64ObservableCounter(name, metric.WithDescription(description))
	i.all, i.err = append(i.all, counter), errors.Join(i.err, err)
	return counter
}

func (i *instruments) gauge(name, description string) metric.Float64Observable {
	gauge, err := i.meter.Float64ObservableGauge(name, metric.WithDescription(description))
	i.all, i.err = append(i.all, gauge), errors.Join(i.err, err)
	return gauge
}

func (i *instruments) observe(callback func(metric.Observer)) error {
	_, err := i.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		callback(o)
		return nil
	}, i.all...)
	return errors.Join(i.err, err)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (s *server) instrument() error {
	return errors.Join(s.instrumentCounting(), s.instrumentHealth(), s.instrumentFleet())
}

func (s *server) instrumentCounting() error {
	i := &instruments{meter: s.telemetry.Meter}
	notifications := i.counter("ratewatch_notifications_total", "Requests with one breach or more.")
	breaches := i.counter("ratewatch_breaches_total", "Breaches, by rule.")
	late := i.counter("ratewatch_late_counts_total", "Counts dropped because their request came after its window had passed.")
	evicted := i.counter("ratewatch_evictions_total", "Subjects forgotten while they still had counts, by grouping.")
	evictedBusy := i.counter("ratewatch_busy_evictions_total", "Those of the evicted subjects that had been halfway to a threshold.")
	subjects := i.gauge("ratewatch_subjects", "Subjects held, by grouping and tier.")
	limit := i.gauge("ratewatch_max_subjects", "The bound on each grouping's subjects.")
	return i.observe(func(o metric.Observer) {
		stats := s.engine.Stats()
		o.ObserveInt64(notifications, stats.Notifications)
		o.ObserveInt64(late, stats.Late)
		o.ObserveFloat64(limit, float64(s.first.MaxSubjects))
		for grouping, table := range stats.Tables {
			per := attribute.String("per", cmp.Or(grouping.String(), "all"))
			o.ObserveInt64(evicted, table.Evicted, metric.WithAttributes(per))
			o.ObserveInt64(evictedBusy, table.EvictedBusy, metric.WithAttributes(per))
			o.ObserveFloat64(subjects, float64(table.Quiet), metric.WithAttributes(per, attribute.String("tier", "quiet")))
			o.ObserveFloat64(subjects, float64(table.Busy), metric.WithAttributes(per, attribute.String("tier", "busy")))
		}
		byName := map[string]int64{}
		for _, rule := range s.engine.Rules() {
			byName[rule.Checks[0].Rule] += rule.Breaches
		}
		for name, total := range byName {
			o.ObserveInt64(breaches, total, metric.WithAttributes(attribute.String("rule", name)))
		}
	})
}

func (s *server) instrumentHealth() error {
	i := &instruments{meter: s.telemetry.Meter}
	build := i.gauge("ratewatch_build_info", "Always 1, with the version as a label.")
	loaded := i.gauge("ratewatch_config_ok", "Whether the last load of the configuration succeeded.")
	failures := i.counter("ratewatch_reload_failures_total", "Reloads that were refused.")
	notices := i.gauge("ratewatch_notices", "Notices that the console shows now, by code.")
	return i.observe(func(o metric.Observer) {
		o.ObserveFloat64(build, 1, metric.WithAttributes(attribute.String("version", s.Version)))
		byCode := map[string]float64{}
		for _, notice := range s.Status().Notices {
			byCode[notice.Code]++
		}
		for code, count := range byCode {
			o.ObserveFloat64(notices, count, metric.WithAttributes(attribute.String("code", code)))
		}
		s.health.mu.Lock()
		defer s.health.mu.Unlock()
		o.ObserveFloat64(loaded, oneIf(s.health.reload.Error == ""))
		o.ObserveInt64(failures, s.health.reloadFailures)
	})
}

func (s *server) instrumentFleet() error {
	if s.fleet == nil {
		return nil
	}
	i := &instruments{meter: s.telemetry.Meter}
	degraded := i.gauge("ratewatch_fleet_degraded", "Whether this node is cut off from the fleet's counts.")
	offset := i.gauge("ratewatch_fleet_clock_offset_seconds", "How far the store's clock is ahead of this machine's.")
	uncertainty := i.gauge("ratewatch_fleet_clock_uncertainty_seconds", "How wrong that offset may be.")
	unflushed := i.gauge("ratewatch_fleet_unflushed_subjects", "Subjects whose counts wait for the next flush.")
	overflowed := i.counter("ratewatch_fleet_overflowed_total", "Changes that found no room to wait for a flush, and went by a refill.")
	commands := i.counter("ratewatch_fleet_commands_total", "Commands sent to the store.")
	return i.observe(func(o metric.Observer) {
		waiting, turnedAway := s.engine.Unflushed()
		o.ObserveFloat64(degraded, oneIf(s.fleet.failure() != ""))
		o.ObserveFloat64(offset, s.fleet.store.Offset().Seconds())
		o.ObserveFloat64(uncertainty, s.fleet.store.Uncertainty().Seconds())
		o.ObserveFloat64(unflushed, float64(waiting))
		o.ObserveInt64(overflowed, turnedAway)
		o.ObserveInt64(commands, s.fleet.store.Commands())
	})
}
