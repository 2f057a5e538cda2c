package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
)

// reload makes a change, and waits until the node has taken it up.
func (w *watch) reload(change func()) {
	w.t.Helper()
	reloads := func() int { return strings.Count(w.Log(), "the configuration was reloaded") }
	before := reloads()
	change()
	w.Await(func() error {
		if reloads() == before {
			return errors.New("the configuration has not been reloaded")
		}
		return nil
	})
}

func hourlyLimit(threshold int) string {
	return fmt.Sprintf("rules:\n  - {name: limit, window: 1h, threshold: %d}\n", threshold)
}

// mountConfigMap swaps the configuration in as Kubernetes does: the file is a link through a link to a folder.
func (w *watch) mountConfigMap(version, settings string) {
	name, data := filepath.Base(w.ConfigPath()), filepath.Join(w.Dir, "..data")
	w.WriteFile(filepath.Join(version, name), w.ConfigText(settings+w.hooks.Channel()))
	require.NoError(w.t, os.Symlink(version, data+"_tmp"))
	require.NoError(w.t, os.Rename(data+"_tmp", data))
	if _, err := os.Readlink(w.ConfigPath()); err != nil {
		require.NoError(w.t, os.Remove(w.ConfigPath()))
		require.NoError(w.t, os.Symlink(filepath.Join("..data", name), w.ConfigPath()))
	}
}

func TestReloadKeepsCountsAndOpenAlerts(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(w *watch, threshold int){
		"file replaced": func(w *watch, threshold int) { w.configure(hourlyLimit(threshold)) },
		"file rewritten": func(w *watch, threshold int) {
			require.NoError(w.t, os.WriteFile(w.ConfigPath(), []byte(w.ConfigText(hourlyLimit(threshold)+w.hooks.Channel())), 0o600))
		},
		"symlink swapped": func(w *watch, threshold int) {
			w.mountConfigMap(fmt.Sprintf("..%d", threshold), hourlyLimit(threshold))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWatch(t, "")
			write(w, 10)
			w.Start()
			envoy := w.StartEnvoy()
			w.use(envoy, 11, "open")
			w.use(envoy, 8, "near")
			w.requireFired(keyAlert("limit", "open", 11))

			w.reload(func() { write(w, 5) })
			w.use(envoy, 5, "open")
			w.use(envoy, 1, "near")
			w.requireFired(keyAlert("limit", "open", 11), keyAlert("limit", "near", 9))
			require.Empty(t, w.hooks.Hooks(harness.Resolved))
		})
	}
}

func TestReloadOnSIGHUP(t *testing.T) {
	t.Parallel()
	w := startWatch(t, hourlyLimit(2))
	envoy := w.StartEnvoy()
	w.use(envoy, 2, "offender")
	w.reload(func() { w.Signal(syscall.SIGHUP) })
	w.use(envoy, 1, "offender")
	w.requireFired(keyAlert("limit", "offender", 3))
}

func TestReloadThatRemovesARuleEndsItsAlert(t *testing.T) {
	t.Parallel()
	w := startWatch(t, hourlyLimit(2))
	w.use(w.StartEnvoy(), 3, "offender")
	fired := w.requireFired(keyAlert("limit", "offender", 3))[0]
	w.configure("rules: [{name: other, window: 1h, threshold: 100, per: [route]}]")
	resolved := w.hooks.Await(1, harness.Resolved)[0]
	require.Equal(t, fired.Data.ID, resolved.Data.ID)
	require.Equal(t, "rule_changed", resolved.Data.Reason)
}

func TestReloadRefusesABadFileAsCheckDoes(t *testing.T) {
	t.Parallel()
	const verdict = `line 3: .*treshold: unknown field`
	w := startWatch(t, hourlyLimit(2))
	envoy := w.StartEnvoy()
	w.Run("check")
	w.configure(hourlyLimit(1000) + "  - {name: typo, window: 1s, treshold: 1}\n")
	w.AwaitLog("treshold")
	require.Regexp(t, verdict, w.Log())
	output, err := w.Command("check").CombinedOutput()
	require.Error(t, err)
	require.Regexp(t, verdict, string(output))

	require.EqualValues(t, 1, w.AwaitMetric(1, "ratewatch_reload_failures_total"))
	w.use(envoy, 3, "offender")
	w.requireFired(keyAlert("limit", "offender", 3))
}
