package e2e

import (
	"database/sql"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

func (w *watch) database() string { return filepath.Join(w.DataDir, "ratewatch.db") }

func TestRestartCarriesOnCountsAndOpenAlerts(t *testing.T) {
	t.Parallel()
	w := startWatch(t, `
rules:
  - {name: daily, window: 24h, threshold: 11}
  - {name: short, window: 10s, threshold: 10, cooldown: 1s}`)
	envoy := w.StartEnvoy()
	w.use(envoy, 11, "offender")
	fired := w.requireFired(keyAlert("short", "offender", 11))[0]

	w.Restart()
	w.use(envoy, 1, "offender")
	resolved := w.hooks.Await(1, harness.Resolved)[0]
	require.Equal(t, fired.Data.ID, resolved.Data.ID)
	require.Equal(t, "recovered", resolved.Data.Reason)
	w.requireFired(keyAlert("short", "offender", 11), keyAlert("daily", "offender", 12))
}

func TestDamagedSnapshotCostsTheCountsAndNothingElse(t *testing.T) {
	t.Parallel()
	const beforeAnyCounts = 40 // those ahead of the damage would be kept
	for name, damage := range map[string]func(snapshot []byte) []byte{
		"cut short":   func(snapshot []byte) []byte { return snapshot[:beforeAnyCounts] },
		"bit flipped": func(snapshot []byte) []byte { snapshot[beforeAnyCounts] ^= 1; return snapshot },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := startWatch(t, hourlyLimit(5))
			envoy := w.StartEnvoy()
			w.use(envoy, 6, "open")
			w.use(envoy, 5, "forgotten")
			w.requireFired(keyAlert("limit", "open", 6))

			require.NoError(t, w.Stop())
			path := filepath.Join(w.DataDir, "counts")
			snapshot, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(path, damage(snapshot), 0o600))
			w.Start()
			require.Regexp(t, `(WARN|ERROR).*snapshot`, w.Log())
			w.use(envoy, 6, "open")
			w.use(envoy, 5, "forgotten")
			w.use(envoy, 6, "new")
			w.requireFired(keyAlert("limit", "open", 6), keyAlert("limit", "new", 6))
			require.Empty(t, w.hooks.Hooks(harness.Resolved))
		})
	}
}

// requireRidesOut breaks the node's store, raises alerts that cannot be committed, and mends it.
func (w *watch) requireRidesOut(complaint string, breakStore func() (mend func())) {
	envoy := w.StartEnvoy()
	mend := breakStore()
	var want []alert
	for i := range 200 {
		envoy.Send(3, load.WithKey(load.Key(i)), http.StatusOK)
		want = append(want, keyAlert("limit", load.Key(i), 3))
	}
	w.AwaitRequests(3 * len(want))
	w.AwaitLog(complaint)
	require.Regexp(w.t, "ERROR.*"+complaint, w.Log())
	require.Less(w.t, len(w.hooks.Hooks(harness.Firing)), len(want), "alerts were sent without being committed")
	mend()
	w.requireFired(want...)
}

func TestAlertsWaitWhileTheDatabaseIsLocked(t *testing.T) {
	t.Parallel()
	w := startWatch(t, hourlyLimit(2))
	w.requireRidesOut("locked", func() func() {
		database, err := sql.Open("sqlite", w.database()+"?_txlock=immediate&_pragma=busy_timeout(60000)")
		require.NoError(t, err)
		t.Cleanup(func() { _ = database.Close() })
		lock, err := database.Begin()
		require.NoError(t, err)
		return func() { require.NoError(t, lock.Rollback()) }
	})
}

func TestAlertsWaitWhileTheDiskIsFull(t *testing.T) {
	t.Parallel()
	w := newWatch(t, hourlyLimit(2))
	require.NoError(t, os.Mkdir(w.DataDir, 0o700))
	// The node's data is on a small file system in a mount namespace of its own, which ends with it.
	w.Prefix = []string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"`, w.DataDir}
	w.Start()
	w.requireRidesOut("full", func() func() {
		filler, err := os.Create(fmt.Sprintf("/proc/%d/root%s/filler", w.PID(), w.DataDir))
		require.NoError(t, err)
		_, err = filler.Write(make([]byte, 16<<20))
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.NoError(t, filler.Close())
		return func() { require.NoError(t, os.Remove(filler.Name())) }
	})
}
