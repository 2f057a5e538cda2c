package server

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/intake"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

// machine is a server with one rule, whose clocks a test moves.
type machine struct {
	server
	elapsed, lead time.Duration
	heard         map[alerts.Kind][]time.Duration // by the monotonic clock
}

func newMachine(t *testing.T, rule string) *machine {
	var list rules.List
	require.NoError(t, strict.Decode([]byte("[{name: r, threshold: 3, cooldown: 5s, "+rule+"}]"), &list, nil))
	m := &machine{heard: map[alerts.Kind][]time.Duration{}}
	m.log, m.tracker = slog.New(slog.DiscardHandler), alerts.NewTracker(0)
	m.engine = rules.NewEngine(rules.Options{MaxSubjects: 100, Sink: m.tracker.Observe})
	m.engine.Load(rules.File{Rules: list})
	return m
}

func (m *machine) wall() int64 { return int64(1_800_000_000*time.Second + m.elapsed + m.lead) }

func (m *machine) send(times int) {
	for range times {
		m.engine.Observe(&rules.Request{Time: m.wall(), Stage: rules.Whole, Key: 1})
	}
}

// wait does as the ledger does, twice a second.
func (m *machine) wait(while time.Duration) {
	for end := m.elapsed + while; m.elapsed < end; m.elapsed += 500 * time.Millisecond {
		m.noteLead(m.wall(), m.lead)
		m.rewind(m.wall())
		m.tracker.See(alerts.Sight{BlindAt: m.sight.blindAt})
		m.tracker.Advance(m.engine.Clock(m.wall()), func(c *alerts.Change) { m.heard[c.Kind] = append(m.heard[c.Kind], m.elapsed) })
	}
}

func TestCountsDoNotAddUpAcrossAStepBackEvenBeforeItIsNoticed(t *testing.T) {
	m := newMachine(t, "window: 10s")
	m.send(3)
	m.wait(11 * time.Second)
	m.lead -= 8 * time.Second
	m.send(1)
	m.wait(time.Second)
	m.send(3)
	m.wait(time.Second)
	require.Empty(t, m.heard)
	m.send(1)
	m.wait(time.Second)
	require.Len(t, m.heard[alerts.Fired], 1)
}

func TestABreachFromJustBeforeAStepBackStillFires(t *testing.T) {
	m := newMachine(t, "window: 10s")
	m.send(4)
	m.lead -= time.Hour
	m.wait(time.Second)
	require.Len(t, m.heard[alerts.Fired], 1)
}

func TestAStepNeitherHoldsAnAlertOpenNorEndsItEarly(t *testing.T) {
	for _, step := range []time.Duration{-time.Hour, time.Hour} {
		m := newMachine(t, "window: 10s")
		m.send(4)
		m.wait(5 * time.Second)
		m.lead += step
		m.wait(time.Minute)
		require.Len(t, m.heard[alerts.Resolved], 1, step)
		require.GreaterOrEqual(t, m.heard[alerts.Resolved][0], 15*time.Second, step)
		require.LessOrEqual(t, m.heard[alerts.Resolved][0], 20*time.Second, step)
	}
}

func TestAnAlertFromWhileTheClockWasAheadOfTheFleetsIsNotHeldOpen(t *testing.T) {
	m := newMachine(t, "window: 10s")
	m.lead += time.Hour
	m.send(4)
	m.wait(time.Second)
	m.noteOffset(m.wall(), -time.Hour)
	m.wait(20 * time.Second)
	require.Len(t, m.heard[alerts.Resolved], 1)
}

func TestALongWindowOutlivesASuspension(t *testing.T) {
	m := newMachine(t, "window: 1h")
	m.send(3)
	m.lead += 10 * time.Minute
	m.wait(time.Second)
	m.send(1)
	m.wait(time.Second)
	require.Len(t, m.heard[alerts.Fired], 1)
}

func TestEachLookComparesTheMachinesOwnClocks(t *testing.T) {
	m := newMachine(t, "window: 1h")
	listening, err := intake.Listen(t.Context(), intake.Settings{Listen: "127.0.0.1:0"}, intake.Options{
		Engine: m.engine, Filter: filter.New(filter.Settings{}), Log: m.log, Meter: noop.Meter{},
	})
	require.NoError(t, err)
	ended, end := context.WithCancel(t.Context())
	end()
	defer func() { require.NoError(t, listening.Serve(ended)) }()
	m.intake = listening
	followedAfter := func(requests int) int64 {
		m.look()
		m.send(requests)
		open, _ := m.tracker.Stats()
		return open
	}
	m.send(3)
	m.clock.lead += time.Hour // so the clock now reads as set back
	require.Zero(t, followedAfter(3))
	require.EqualValues(t, 1, followedAfter(1))
}
