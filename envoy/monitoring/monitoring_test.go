// Package monitoring_test checks the dashboard, the Prometheus rules and the manual against real metrics.
package monitoring_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

const manual = "../../docs/telemetry.md"

var (
	selector = regexp.MustCompile(`\b((?:ratewatch|envoy|process)_\w+)(=?)`)
	family   = regexp.MustCompile(`(?m)^# TYPE (ratewatch_\w+)`)
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func promtool(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(testenv.Tool(t, "promtool"), args...)
}

func TestRulesFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	testenv.Output(t, promtool(t, "check", "rules", "rules.yaml"))
	testenv.Output(t, promtool(t, "test", "rules", "rules_test.yaml"))
}

type panel struct {
	Type, Title string
	Targets     []struct {
		Expr    string
		Instant bool
	}
}

func panels(t *testing.T) []panel {
	t.Helper()
	var dashboard struct{ Panels []panel }
	require.NoError(t, json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	return dashboard.Panels
}

// Given a range, Grafana shows the last value in it, so a dead server would go on looking well.
func TestSingleFiguresAskForThePresent(t *testing.T) {
	t.Parallel()
	for _, panel := range panels(t) {
		for _, target := range panel.Targets {
			assert.Equal(t, panel.Type == "stat", target.Instant, panel.Title)
		}
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	t.Parallel()
	var rules []string
	for _, panel := range panels(t) {
		for _, target := range panel.Targets {
			rules = append(rules, fmt.Sprintf("{record: query%d, expr: %q}", len(rules), strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")))
		}
	}
	require.NotEmpty(t, rules)
	path := filepath.Join(t.TempDir(), "queries.yaml")
	require.NoError(t, os.WriteFile(path, []byte("groups: [{name: dashboard, rules: ["+strings.Join(rules, ", ")+"]}]"), 0o600))
	testenv.Output(t, promtool(t, "check", "rules", path))
}

func TestEveryNamedMetricExists(t *testing.T) {
	t.Parallel()
	receiver := harness.StartReceiver(t)
	node := harness.StartNode(t, fmt.Sprintf("fleet: {counters: %q, database: %q}%s",
		testenv.StartValkey(t).URL, testenv.Postgres(t), receiver.Channel()))
	node.AwaitMetric(1, "ratewatch_notices") // that no Envoy has connected
	ours := node.Get("/metrics")

	extProc, accessLog := node.StartEnvoy(), node.StartEnvoy("--intake", "access-log")
	accessLog.Send(1, load.WithKey("quiet"), 200)
	harness.Await(t, func() error {
		extProc.Send(30, load.WithKey("busy"), 200)
		if !strings.Contains(node.Get("/metrics"), "ratewatch_delivery_latency_seconds") {
			return errors.New("nothing was delivered")
		}
		return nil
	})
	ours += node.Get("/metrics")

	scraped := ours + extProc.Prometheus() + accessLog.Prometheus()
	for _, path := range []string{"rules.yaml", "dashboard.json", manual} {
		for _, match := range selector.FindAllStringSubmatch(read(t, path), -1) {
			name, isLabel := match[1], match[2] != ""
			if path == manual && name == "ratewatch_fanout_topic_left" {
				continue // it has series only while a fan-out is under way
			}
			found := regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[ {]`).MatchString(scraped)
			assert.True(t, found || isLabel && strings.Contains(scraped, name+"="), "%s names %s", path, name)
		}
	}
	for _, match := range family.FindAllStringSubmatch(ours, -1) {
		assert.True(t, strings.Contains(read(t, manual), "`"+match[1]+"`"), "the manual lacks %s", match[1])
	}

	lint := promtool(t, "check", "metrics")
	lint.Stdin = strings.NewReader(node.Get("/metrics"))
	testenv.Output(t, lint)
}

func TestEnvoyCountsWhatItFailsToShow(t *testing.T) {
	t.Parallel()
	absent := harness.NewNode(t)
	absent.Configure("")
	for intake, counter := range map[string]string{
		"ext-proc":   `envoy_http_ext_proc_failure_mode_allowed{.*}`,
		"access-log": `envoy_cluster_upstream_cx_connect_fail{envoy_cluster_name="ratewatch"}`,
	} {
		envoy := absent.StartEnvoy("--intake", intake)
		harness.Await(t, func() error {
			envoy.Send(1, load.Request{Path: "/slow/20ms"}, 200)
			if !regexp.MustCompile(counter + " [1-9]").MatchString(envoy.Prometheus()) {
				return fmt.Errorf("%s has not risen", counter)
			}
			return nil
		})
	}
}
