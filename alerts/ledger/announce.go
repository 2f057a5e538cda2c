package ledger

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/rules"
)

type metrics struct {
	changes, failures metric.Int64Counter
}

func (l *Ledger) instrument() error {
	var errs [5]error
	l.metrics.changes, errs[0] = l.Meter.Int64Counter("ratewatch_alerts_total",
		metric.WithDescription("Alerts that this node fired, repeated or resolved."))
	l.metrics.failures, errs[1] = l.Meter.Int64Counter("ratewatch_alert_store_failures_total",
		metric.WithDescription("Attempts to store alerts that failed. The alerts wait and are tried again."))
	observe := func(value func() int64) metric.Int64ObservableOption {
		return metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(value())
			return nil
		})
	}
	_, errs[2] = l.Meter.Int64ObservableGauge("ratewatch_alerts_open", metric.WithDescription("Alerts that this node follows."),
		observe(func() int64 { open, _ := l.Tracker.Stats(); return open }))
	_, errs[3] = l.Meter.Int64ObservableCounter("ratewatch_alerts_overflowed_total",
		metric.WithDescription("Breaches that found max_open_alerts reached. The subject's next breach tries again."),
		observe(func() int64 { _, overflowed := l.Tracker.Stats(); return overflowed }))
	_, errs[4] = l.Meter.Int64ObservableGauge("ratewatch_alerts_unstored", metric.WithDescription("Changes of alerts that wait for the database."),
		observe(func() int64 { _, waiting := l.Failure(); return int64(waiting) }))
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	l.metrics.failures.Add(context.Background(), 0) // so that a first failure shows as an increase
	return nil
}

var kindNames = map[alerts.Kind]string{alerts.Fired: "firing", alerts.Repeated: "repeated", alerts.Resolved: "resolved"}

// announce tells the log, the metrics and the trace of a change that this node stored.
func (l *Ledger) announce(ctx context.Context, item *waiting) {
	if item.Kind == alerts.Extended {
		return
	}
	l.log(item, true)
	state, rule := attribute.String("state", kindNames[item.Kind]), attribute.String("rule", item.Check.Rule)
	l.metrics.changes.Add(ctx, 1, metric.WithAttributes(state, rule))
	if l.Tracer == nil || item.Trace == (rules.Trace{}) {
		return
	}
	request := trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: item.Trace.TraceID, SpanID: item.Trace.SpanID, TraceFlags: trace.FlagsSampled, Remote: true,
	})
	_, span := l.Tracer.Start(trace.ContextWithSpanContext(ctx, request), "alert."+kindNames[item.Kind],
		trace.WithTimestamp(timeOf(item.NotifiedAt)), trace.WithLinks(trace.Link{SpanContext: request}),
		trace.WithAttributes(attribute.String("ratewatch.alert.id", FormatID(item.ID)), attribute.String("ratewatch.rule", item.Check.Rule)))
	span.End()
}

func traceParent(t rules.Trace) string {
	if t == (rules.Trace{}) {
		return ""
	}
	return fmt.Sprintf("00-%x-%x-01", t.TraceID, t.SpanID)
}

// log writes a change once, whether the store or a stall gets to it first.
func (l *Ledger) log(item *waiting, stored bool) {
	if item.logged.Swap(true) {
		return
	}
	fields := append(make([]slog.Attr, 0, 12), slog.String("id", FormatID(item.ID)), slog.String("rule", item.Check.Rule))
	if item.Check.Scope != "" {
		fields = append(fields, slog.String("scope", item.Check.Scope))
	}
	if item.Check.Level != 0 {
		fields = append(fields, slog.String("at", item.Check.Level.String()))
	}
	for name, value := range item.Subject.Parts() {
		fields = append(fields, slog.String(name, value))
	}
	level := slog.LevelWarn
	if item.Kind == alerts.Resolved {
		level, fields = slog.LevelInfo, append(fields, slog.String("reason", string(item.Reason)), slog.Int64("peak", item.Peak))
	} else {
		fields = append(fields, slog.Int64("count", item.Count), slog.Int64("threshold", item.Threshold), slog.String("window", item.Check.Window.String()))
	}
	if item.Check.DryRun {
		fields = append(fields, slog.Bool("dry_run", true))
	}
	if !stored {
		fields = append(fields, slog.Bool("stored", false))
	}
	l.Log.LogAttrs(context.Background(), level, "alert "+kindNames[item.Kind], fields...)
}
