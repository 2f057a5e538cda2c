package telemetry

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploggrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// signal chooses an exporter, which then reads the other variables itself.
// OpenTelemetry's autoexport is not used because it dials localhost unasked.
type signal[Exporter any] struct {
	name       string // as the variables spell it
	grpc, http func(context.Context) (Exporter, error)
}

var (
	traceSignal = signal[sdktrace.SpanExporter]{
		name: "TRACES",
		grpc: func(ctx context.Context) (sdktrace.SpanExporter, error) { return otlptracegrpc.New(ctx) },
		http: func(ctx context.Context) (sdktrace.SpanExporter, error) { return otlptracehttp.New(ctx) },
	}
	metricSignal = signal[sdkmetric.Exporter]{
		name: "METRICS",
		grpc: func(ctx context.Context) (sdkmetric.Exporter, error) { return otlpmetricgrpc.New(ctx) },
		http: func(ctx context.Context) (sdkmetric.Exporter, error) { return otlpmetrichttp.New(ctx) },
	}
	logSignal = signal[sdklog.Exporter]{
		name: "LOGS",
		grpc: func(ctx context.Context) (sdklog.Exporter, error) { return otlploggrpc.New(ctx) },
		http: func(ctx context.Context) (sdklog.Exporter, error) { return otlploghttp.New(ctx) },
	}
)

// exporter returns nil when the environment does not ask for this signal.
func (s signal[Exporter]) exporter(ctx context.Context) (none Exporter, err error) {
	if wanted, err := s.wanted(); err != nil || !wanted {
		return none, err
	}
	// Given a bad endpoint, the exporters would send to localhost instead.
	if variable, endpoint := s.setting("ENDPOINT"); endpoint != "" {
		if parsed, err := url.Parse(endpoint); err != nil || parsed.Host == "" && parsed.Scheme != "unix" {
			return none, fmt.Errorf("%s: want a URL, such as http://collector:4318", variable)
		}
	}
	switch variable, protocol := s.setting("PROTOCOL"); strings.ToLower(protocol) {
	case "", "http/protobuf":
		return s.http(ctx)
	case "grpc":
		return s.grpc(ctx)
	default:
		return none, fmt.Errorf("%s: %q is neither grpc nor http/protobuf", variable, protocol)
	}
}

func (s signal[Exporter]) wanted() (bool, error) {
	if strings.EqualFold(env("OTEL_SDK_DISABLED"), "true") {
		return false, nil
	}
	variable := "OTEL_" + s.name + "_EXPORTER"
	if env(variable) == "" {
		_, endpoint := s.setting("ENDPOINT")
		return endpoint != "", nil
	}
	var wanted bool
	for name := range strings.SplitSeq(strings.ToLower(env(variable)), ",") {
		switch name = strings.TrimSpace(name); {
		case name == "otlp":
			wanted = true
		case name == "none":
		case name == "prometheus" && s.name == "METRICS", name == "console" && s.name == "LOGS": // always on
		default:
			return false, fmt.Errorf("%s: %q is neither otlp nor none", variable, name)
		}
	}
	return wanted, nil
}

// setting reads the signal's own variable, or else the one for all signals.
func (s signal[Exporter]) setting(name string) (variable, value string) {
	variable = "OTEL_EXPORTER_OTLP_" + s.name + "_" + name
	if env(variable) == "" {
		variable = "OTEL_EXPORTER_OTLP_" + name
	}
	return variable, env(variable)
}

func env(variable string) string { return strings.TrimSpace(os.Getenv(variable)) }
