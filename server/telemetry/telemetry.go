// Package telemetry makes the logger, meter and tracer that the other packages
// are given. It serves metrics to Prometheus, and exports over OTLP only what
// the standard OTEL_* environment variables ask for.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/otlptranslator"
	"go.opentelemetry.io/contrib/bridges/otelslog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

const service = "ratewatch"

// Options are what New needs beside the environment.
type Options struct {
	Log     LogSettings
	Output  io.Writer // of the log
	Version string
}

// Telemetry is a process's ways to report on itself.
type Telemetry struct {
	Logger  *slog.Logger
	Meter   metric.Meter
	Tracer  trace.Tracer // nil when traces are not exported
	Metrics http.Handler // serves /metrics

	shutdowns []func(context.Context) error
}

// New sets telemetry up. It does not wait for a collector, which may be down.
func New(ctx context.Context, options Options) (*Telemetry, error) {
	local := slog.New(options.Log.handler(options.Output))
	// Never to the exported log, where each failure would cause another.
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { local.Warn("telemetry failed", "error", err) }))

	identity, err := describe(ctx, options.Version)
	if err != nil {
		return nil, err
	}
	t := &Telemetry{Logger: local}
	err = cmp.Or( // one variable can be wrong for all three
		t.startMetrics(ctx, identity),
		t.startTraces(ctx, identity),
		t.startLogs(ctx, identity, options.Log.Level),
	)
	if err != nil {
		return nil, errors.Join(err, t.Shutdown(ctx))
	}
	return t, nil
}

// Shutdown sends what is still buffered, for as long as ctx allows.
func (t *Telemetry) Shutdown(ctx context.Context) error {
	results := make(chan error)
	for _, shutdown := range t.shutdowns {
		go func() { results <- shutdown(ctx) }()
	}
	var err error
	for range t.shutdowns {
		err = errors.Join(err, <-results)
	}
	return err
}

func describe(ctx context.Context, version string) (*resource.Resource, error) {
	identity, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.version", version)),
		resource.WithHost(), // tells a fleet's nodes apart
		resource.WithTelemetrySDK(),
		resource.WithFromEnv(),
	)
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	return identity, nil
}

func (t *Telemetry) startMetrics(ctx context.Context, identity *resource.Resource) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	scraped, err := otelprometheus.New(
		otelprometheus.WithRegisterer(registry),
		otelprometheus.WithTranslationStrategy(otlptranslator.UnderscoreEscapingWithoutSuffixes),
		otelprometheus.WithoutScopeInfo(),
		otelprometheus.WithoutTargetInfo(),
	)
	if err != nil {
		return err
	}
	options := []sdkmetric.Option{sdkmetric.WithResource(identity), sdkmetric.WithReader(scraped)}
	exporter, err := metricSignal.exporter(ctx)
	if err != nil {
		return err
	}
	if exporter != nil {
		options = append(options, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	}
	provider := sdkmetric.NewMeterProvider(options...)
	t.shutdowns = append(t.shutdowns, provider.Shutdown)
	t.Meter = provider.Meter(service)
	t.Metrics = promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog:            slog.NewLogLogger(t.Logger.Handler(), slog.LevelWarn),
		ErrorHandling:       promhttp.ContinueOnError, // one bad metric must not hide the rest
		MaxRequestsInFlight: 16,                       // the endpoint needs no token
	})
	return nil
}

func (t *Telemetry) startTraces(ctx context.Context, identity *resource.Resource) error {
	exporter, err := traceSignal.exporter(ctx)
	if err != nil || exporter == nil {
		return err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(identity), sdktrace.WithBatcher(exporter))
	t.shutdowns = append(t.shutdowns, provider.Shutdown)
	t.Tracer = provider.Tracer(service)
	return nil
}

func (t *Telemetry) startLogs(ctx context.Context, identity *resource.Resource, level Level) error {
	exporter, err := logSignal.exporter(ctx)
	if err != nil || exporter == nil {
		return err
	}
	provider := sdklog.NewLoggerProvider(sdklog.WithResource(identity), sdklog.WithProcessor(sdklog.NewBatchProcessor(exporter)))
	t.shutdowns = append(t.shutdowns, provider.Shutdown)
	exported := otelslog.NewHandler(service, otelslog.WithLoggerProvider(provider))
	t.Logger = slog.New(leveled{slog.NewMultiHandler(t.Logger.Handler(), exported), level})
	return nil
}
