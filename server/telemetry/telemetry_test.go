package telemetry_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/server/telemetry"
)

func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	os.Exit(m.Run())
}

func start(t *testing.T, settings telemetry.LogSettings, output io.Writer) *telemetry.Telemetry {
	t.Helper()
	tel, err := telemetry.New(t.Context(), telemetry.Options{Log: settings, Output: output, Version: "1.2.3"})
	require.NoError(t, err)
	return tel
}

func TestNothingRunsUnlessTheEnvironmentAsks(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	require.Nil(t, start(t, telemetry.LogSettings{}, io.Discard).Tracer)
}

func TestMetricsKeepTheirInstrumentsNames(t *testing.T) {
	tel := start(t, telemetry.LogSettings{}, io.Discard)
	requests, err := tel.Meter.Int64Counter("ratewatch_requests_total", metric.WithUnit("{request}"))
	require.NoError(t, err)
	requests.Add(t.Context(), 3)
	lag, err := tel.Meter.Float64Histogram("ratewatch_lag_seconds", metric.WithUnit("s"))
	require.NoError(t, err)
	lag.Record(t.Context(), 0.5)
	share, err := tel.Meter.Float64Gauge("ratewatch_share", metric.WithUnit("1"))
	require.NoError(t, err)
	share.Record(t.Context(), 0.25)

	page := httptest.NewRecorder()
	tel.Metrics.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, line := range []string{
		"ratewatch_requests_total 3\n", "ratewatch_lag_seconds_sum 0.5\n", "ratewatch_share 0.25\n",
		"go_goroutines ", "process_cpu_seconds_total ",
	} {
		require.Contains(t, page.Body.String(), "\n"+line)
	}
}

func TestHostileTextStaysText(t *testing.T) {
	const hostile = "a\nlevel=ERROR msg=forged \x1b[2J\"}\r"
	for _, format := range []string{"text", "JSON"} {
		var settings telemetry.LogSettings
		require.NoError(t, settings.Format.UnmarshalText([]byte(format)))
		var log bytes.Buffer
		start(t, settings, &log).Logger.Info(hostile, hostile, hostile)
		require.False(t, strings.ContainsAny(strings.TrimSuffix(log.String(), "\n"), "\n\r\x1b"), log.String())
		require.Equal(t, format == "JSON", json.Valid(log.Bytes()))
	}
}

func TestLevelHidesLesserLines(t *testing.T) {
	var settings telemetry.LogSettings
	require.ErrorContains(t, settings.Level.UnmarshalText([]byte("loud")), "debug, info, warn or error")
	require.ErrorContains(t, settings.Format.UnmarshalText([]byte("xml")), "neither text nor json")
	require.NoError(t, settings.Level.UnmarshalText([]byte("WARN")))
	var log bytes.Buffer
	logger := start(t, settings, &log).Logger
	logger.Info("hidden")
	logger.Warn("shown")
	require.NotContains(t, log.String(), "hidden")
	require.Contains(t, log.String(), "shown")
}

// collector keeps the bytes of each signal, in which protobuf leaves strings readable.
type collector struct {
	sync.Mutex
	url      string
	received map[string]string
}

func (c *collector) keep(path string, body []byte) {
	c.Lock()
	defer c.Unlock()
	for _, signal := range []string{"trace", "metrics", "logs"} {
		if strings.Contains(path, signal) {
			c.received[signal] += string(body)
		}
	}
}

func startCollector(t *testing.T, protocol string) *collector {
	t.Helper()
	c := &collector{received: map[string]string{}}
	if protocol != "grpc" {
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			c.keep(r.URL.Path, body)
		}))
		t.Cleanup(server.Close)
		c.url = server.URL
		return c
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var request emptypb.Empty
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		method, _ := grpc.MethodFromServerStream(stream)
		c.keep(method, request.ProtoReflect().GetUnknown())
		return stream.SendMsg(&emptypb.Empty{})
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	c.url = "http://" + listener.Addr().String()
	return c
}

func emit(t *testing.T) *telemetry.Telemetry {
	t.Helper()
	tel := start(t, telemetry.LogSettings{}, io.Discard)
	if tel.Tracer != nil {
		_, span := tel.Tracer.Start(t.Context(), "a span")
		span.End()
	}
	counter, err := tel.Meter.Int64Counter("a_total")
	require.NoError(t, err)
	counter.Add(t.Context(), 1)
	logger := tel.Logger.With("rule", "burst").WithGroup("alert")
	logger.Debug("below the level")
	logger.Info("a line")
	return tel
}

func TestEverySignalReachesTheCollector(t *testing.T) {
	for _, protocol := range []string{"", "http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			c := startCollector(t, protocol)
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.url)
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
			t.Setenv("OTEL_SERVICE_NAME", "edge-watch")
			require.NoError(t, emit(t).Shutdown(t.Context()))

			for signal, text := range map[string]string{"trace": "a span", "metrics": "a_total", "logs": "a line"} {
				require.Contains(t, c.received[signal], text)
				require.Contains(t, c.received[signal], "edge-watch")
			}
			require.NotContains(t, c.received["logs"], "below the level")
		})
	}
}

func TestVariablesChooseTheSignals(t *testing.T) {
	const all = "OTEL_EXPORTER_OTLP_ENDPOINT=URL "
	for variables, want := range map[string]string{
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=URL/v1/traces":                       "[trace]",
		all + "OTEL_LOGS_EXPORTER=none":                                          "[metrics trace]",
		all + "OTEL_METRICS_EXPORTER=prometheus OTEL_LOGS_EXPORTER=console,otlp": "[logs trace]",
		all + "OTEL_TRACES_SAMPLER=always_off":                                   "[logs metrics]",
		all + "OTEL_SDK_DISABLED=TRUE":                                           "[]",
	} {
		t.Run(variables, func(t *testing.T) {
			c := startCollector(t, "")
			setenv(t, strings.ReplaceAll(variables, "=URL", "="+c.url))
			require.NoError(t, emit(t).Shutdown(t.Context()))
			require.Equal(t, want, fmt.Sprint(slices.Sorted(maps.Keys(c.received))))
		})
	}
}

func setenv(t *testing.T, variables string) {
	t.Helper()
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for variables, want := range map[string]string{
		"OTEL_TRACES_EXPORTER=zipkin":                                   `OTEL_TRACES_EXPORTER: "zipkin" is neither`,
		"OTEL_LOGS_EXPORTER=otlp OTEL_EXPORTER_OTLP_PROTOCOL=http/json": `OTEL_EXPORTER_OTLP_PROTOCOL: "http/json" is neither`,
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + testenv.FreeAddr(t):     "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: want a URL",
		"OTEL_RESOURCE_ATTRIBUTES=region":                               "OTEL_RESOURCE_ATTRIBUTES: ",
	} {
		t.Run(want, func(t *testing.T) {
			setenv(t, variables)
			_, err := telemetry.New(t.Context(), telemetry.Options{Output: io.Discard})
			require.ErrorContains(t, err, want)
		})
	}
}

func TestAnEndpointThatIsWrongForEverySignalIsReportedOnce(t *testing.T) {
	setenv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+testenv.FreeAddr(t))
	_, err := telemetry.New(t.Context(), telemetry.Options{Output: io.Discard})
	require.EqualError(t, err, "OTEL_EXPORTER_OTLP_ENDPOINT: want a URL, such as http://collector:4318")
}

func TestShutdownGivesUpOnACollectorThatHangs(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	setenv(t, "OTEL_EXPORTER_OTLP_TIMEOUT=3600000 OTEL_EXPORTER_OTLP_ENDPOINT=http://"+silent.Addr().String())
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, emit(t).Shutdown(ctx), context.DeadlineExceeded)
}
