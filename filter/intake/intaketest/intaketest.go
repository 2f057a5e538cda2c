// Package intaketest runs a real intake and engine in a test, and records all that passes between them.
package intaketest

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/intake"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

// Config is the part of the configuration that the intake and the engine read.
type Config struct {
	Server intake.Settings `yaml:",inline"`
	Filter filter.Settings `yaml:",inline"`
	Rules  rules.List      `yaml:"rules"`
}

// Validate checks the rules and the filter. Listen checks the rest.
func (c *Config) Validate() error {
	if err := c.Rules.Validate(); err != nil {
		return err
	}
	return c.Filter.Validate()
}

// Load reads a configuration, which by default listens on any free loopback port.
func Load(t testing.TB, text string) Config {
	config := Config{Server: intake.Settings{Listen: "127.0.0.1:0"}, Rules: rules.Defaults()}
	require.NoError(t, strict.Decode([]byte(text), &config, nil))
	return config
}

// Rig is a running intake.
type Rig struct {
	*intake.Server
	*rules.Engine
	Config  Config
	Filter  *filter.Filter
	Metrics *metric.ManualReader
	Spans   *tracetest.SpanRecorder
	Stop    func() // drains, and waits

	logPath  string
	mu       sync.Mutex
	requests []rules.Request
	onNext   func()
}

// Start runs an intake until the test ends.
func Start(t testing.TB, text string) *Rig {
	r := &Rig{
		Config: Load(t, text), Engine: rules.NewEngine(rules.Options{Sink: func(rules.Reading) {}}),
		Metrics: metric.NewManualReader(), Spans: tracetest.NewSpanRecorder(), logPath: filepath.Join(t.TempDir(), "log"),
	}
	r.Filter = filter.New(r.Config.Filter)
	r.Load(rules.File{Rules: r.Config.Rules})
	log, err := os.Create(r.logPath)
	require.NoError(t, err)
	r.Server, err = intake.Listen(t.Context(), r.Config.Server, intake.Options{
		Engine: r, Filter: r.Filter, Log: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		Meter:  metric.NewMeterProvider(metric.WithReader(r.Metrics)).Meter(""),
		Tracer: trace.NewTracerProvider(trace.WithSpanProcessor(r.Spans)).Tracer(""),
	})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- r.Serve(ctx) }()
	r.Stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-served)
		require.NoError(t, log.Close())
	})
	t.Cleanup(r.Stop)
	return r
}

// Stats gives the intake's figures.
func (r *Rig) Stats() intake.Stats { return r.Server.Stats() }

// OnNext runs a function in place of recording the next request.
func (r *Rig) OnNext(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onNext = do
}

// Observe counts a request and records it.
func (r *Rig) Observe(request *rules.Request) bool {
	breached, kept := r.Engine.Observe(request), *request
	for _, text := range []*string{&kept.Route, &kept.Host, &kept.Method, &kept.Path, &kept.ID} {
		*text = strings.Clone(*text)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if do := r.onNext; do != nil {
		r.onNext = nil
		do()
	} else {
		r.requests = append(r.requests, kept)
	}
	return breached
}

// Requests gives those recorded so far.
func (r *Rig) Requests() []rules.Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

// Await waits for exactly so many requests in all.
func (r *Rig) Await(t testing.TB, count int) []rules.Request {
	t.Helper()
	Eventually(t, func() bool { return len(r.Requests()) >= count })
	requests := r.Requests()
	require.Len(t, requests, count)
	return requests
}

// Log gives all that was logged, at every level.
func (r *Rig) Log(t testing.TB) string {
	text, err := os.ReadFile(r.logPath)
	require.NoError(t, err)
	return string(text)
}

// Eventually waits for a condition, long enough for a loaded machine.
func Eventually(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 20*time.Second, time.Millisecond)
}
