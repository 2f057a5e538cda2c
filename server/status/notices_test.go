package status_test

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/filter/intake"
	"github.com/ratewatch/ratewatch/server/status"
)

func healthy() *status.Facts {
	facts := &status.Facts{
		SinceLoad: time.Hour, NeedsKey: true,
		Rules: []status.Rule{{Name: "burst", Matched: true, Levels: []status.Level{{Notify: []string{"oncall"}}}}},
	}
	now := &facts.Now.Intake
	now.EverConnected, now.Connections, now.Requests, now.Keyless, now.Addressed = true, 1, 100, 99, 100
	now.Blocking, facts.MinuteAgo.Intake.Blocking = 5, 5 // mended since
	return facts
}

func TestEachMistakeRaisesItsOwnNoticeAndNoOther(t *testing.T) {
	require.Empty(t, healthy().Notices())
	for code, spoil := range map[string]func(*status.Facts, *intake.Stats){
		"no_envoy":      func(_ *status.Facts, s *intake.Stats) { *s = intake.Stats{} },
		"envoy_gone":    func(_ *status.Facts, s *intake.Stats) { s.Connections = 0 },
		"no_key":        func(_ *status.Facts, s *intake.Stats) { s.Keyless++ },
		"keyless_route": func(_ *status.Facts, s *intake.Stats) { s.KeylessRoutes = []intake.KeylessRoute{{Name: "login"}} },
		"one_address":   func(_ *status.Facts, s *intake.Stats) { s.OnlyAddress = netip.MustParseAddr("10.0.0.1") },
		"blocking":      func(_ *status.Facts, s *intake.Stats) { s.Blocking++ },
		"no_time":       func(_ *status.Facts, s *intake.Stats) { s.LackingTime++ },
		"no_address":    func(_ *status.Facts, s *intake.Stats) { s.LackingAddress++ },
		"no_status":     func(_ *status.Facts, s *intake.Stats) { s.LackingStatus++ },
		"no_header":     func(_ *status.Facts, s *intake.Stats) { s.LackingHeader++ },
		"bad_metadata": func(_ *status.Facts, s *intake.Stats) {
			s.Faults = []intake.Fault{{Err: errors.New("x"), LastSeen: time.Now()}}
		},
		"rule_idle":       func(f *status.Facts, _ *intake.Stats) { f.Rules[0].Matched = false },
		"plans_mismatch":  func(f *status.Facts, _ *intake.Stats) { f.Rules[0].Doubts = []string{"x"} },
		"no_channel":      func(f *status.Facts, _ *intake.Stats) { f.Rules[0].Levels[0].Notify = nil },
		"reload_failed":   func(f *status.Facts, _ *intake.Stats) { f.ReloadError = "x" },
		"needs_restart":   func(f *status.Facts, _ *intake.Stats) { f.NeedsRestart = []string{"admin"} },
		"store_down":      func(f *status.Facts, _ *intake.Stats) { f.StoreError = "x" },
		"degraded":        func(f *status.Facts, _ *intake.Stats) { f.FleetError = "x" },
		"too_many_alerts": func(f *status.Facts, _ *intake.Stats) { f.Now.Overflowed++ },
		"evicting":        func(f *status.Facts, _ *intake.Stats) { f.Now.Evicted++ },
	} {
		facts := healthy()
		spoil(facts, &facts.Now.Intake)
		notices := facts.Notices()
		require.Len(t, notices, 1, code)
		require.Equal(t, code, notices[0].Code)
	}
}
