package intake

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// export registers the intake's metrics, all read from one snapshot.
func (s *Server) export(meter metric.Meter) (metric.Registration, error) {
	var instruments []metric.Observable
	var failed error
	counter := func(name, help string) metric.Int64ObservableCounter {
		instrument, err := meter.Int64ObservableCounter(name, metric.WithDescription(help))
		instruments, failed = append(instruments, instrument), errors.Join(failed, err)
		return instrument
	}
	gauge := func(name, help string) metric.Float64ObservableGauge {
		instrument, err := meter.Float64ObservableGauge(name, metric.WithDescription(help))
		instruments, failed = append(instruments, instrument), errors.Join(failed, err)
		return instrument
	}
	var (
		requests    = counter("ratewatch_requests_total", "Requests seen, by either intake.")
		keyless     = counter("ratewatch_keyless_requests_total", "Requests with no key, which per-key rules leave out.")
		blocking    = counter("ratewatch_blocking_requests_total", "Requests that Envoy held for a reply, because observability_mode is off.")
		incomplete  = counter("ratewatch_incomplete_requests_total", "Requests for which Envoy did not send something that rules need.")
		faults      = counter("ratewatch_intake_faults_total", "Streams, messages and metadata from Envoy that could not be used.")
		connections = gauge("ratewatch_envoy_connections", "Open connections that have carried traffic from Envoy.")
		skew        = gauge("ratewatch_envoy_clock_skew_seconds", "The most that an Envoy's clock was ahead of ours in the last minute.")
	)
	if failed != nil {
		return nil, failed
	}
	label := func(name, value string) metric.ObserveOption {
		return metric.WithAttributes(attribute.String(name, value))
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats := s.Stats()
		o.ObserveInt64(requests, stats.Requests)
		o.ObserveInt64(keyless, stats.Keyless)
		o.ObserveInt64(blocking, stats.Blocking)
		o.ObserveInt64(incomplete, stats.LackingTime, label("lacking", "time"))
		o.ObserveInt64(incomplete, stats.LackingAddress, label("lacking", "address"))
		o.ObserveInt64(incomplete, stats.LackingStatus, label("lacking", "status"))
		o.ObserveInt64(incomplete, stats.LackingHeader, label("lacking", "header"))
		o.ObserveInt64(incomplete, stats.Unanswered, label("lacking", "response"))
		o.ObserveInt64(faults, stats.BadMetadata, label("fault", "bad_metadata"))
		o.ObserveInt64(faults, stats.EmptyStreams, label("fault", "empty_stream"))
		o.ObserveInt64(faults, stats.Malformed, label("fault", "malformed"))
		o.ObserveInt64(faults, stats.Panics, label("fault", "panic"))
		o.ObserveFloat64(connections, float64(stats.Connections))
		o.ObserveFloat64(skew, stats.Skew.Seconds())
		return nil
	}, instruments...)
}
