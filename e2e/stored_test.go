package e2e

import (
	"flag"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/alerts/ledger"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/config"
)

var saveAs = flag.String("save-stored", "", "first save what this version stores, as testdata/stored/`NAME`; do so for each release that changes a format")

const storedRules = `
rules:
  - {name: daily, window: 24h, threshold: 300, publish: true}
  - {name: brief, window: 100ms, threshold: 0, cooldown: 0s, when: {path: /brief}}
  - {name: pair, window: 1h, threshold: 1000, per: [key, route], when: {method: GET}}
  - {name: spread, window: 1h, threshold: 5, per: [ip], distinct: key}
  - {name: failing, window: 1h, threshold: 1000, per: [], ratio: {over: 50%}}
`

// storeEverything leaves one of each thing that users store, and stops the node.
func storeEverything(t *testing.T, settings string) *watch {
	w := startWatch(t, settings+storedRules)
	w.Run("watchers", "add", "--topic", "sku.42", "w1", "--channel", "hook", "--address", "w1@example.com", "--below", "4000")
	w.Run("publish", "--topic", "sku.42", "--version", "7", "--value", "3999")
	w.Run("silence", "add", "--rule", "other", "--until", "2200-01-01T00:00:00Z")
	envoy := w.StartEnvoy()
	w.send(envoy, 1, keyed("passer-by", "/brief"), http.StatusOK)
	w.use(envoy, 301, "offender")
	w.hooks.Await(2, harness.Firing)
	w.hooks.Await(1, harness.Resolved)
	w.hooks.Await(1, "event")
	w.Run("lanes", "pause", "bulk")
	w.Run("publish", "--topic", "sku.42", "--version", "8", "--value", "2999")
	require.NoError(t, w.Stop())
	return w
}

func postgresTool(t *testing.T, name string, args ...string) string {
	return testenv.Output(t, exec.Command(filepath.Join(filepath.Dir(testenv.Tool(t, "postgres")), name), args...))
}

func copyFile(t *testing.T, from, to string) string {
	content, err := os.ReadFile(from)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(to, content, 0o600))
	return to
}

func saveStored(t *testing.T, dir string) {
	require.NoError(t, os.Mkdir(dir, 0o750), "what a release stored is never replaced")
	w := storeEverything(t, "")
	for _, name := range []string{"ratewatch.db", "counts"} {
		copyFile(t, filepath.Join(w.DataDir, name), filepath.Join(dir, name))
	}
	database := testenv.Postgres(t)
	storeEverything(t, "fleet: {database: '"+database+"'}")
	dump := postgresTool(t, "pg_dump", "--no-owner", "--no-privileges", "--inserts", database)
	dump = regexp.MustCompile(`(?m)^(--.*|\\.*|SET .*)?\n`).ReplaceAllString(dump+"\n", "")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "postgres.sql"), []byte(dump), 0o600))
}

// The files are opened without a running server, whose clock would age them out.
func TestWhatEveryReleaseStoredStillOpens(t *testing.T) {
	t.Parallel()
	if *saveAs != "" {
		saveStored(t, filepath.Join("testdata", "stored", *saveAs))
	}
	releases, _ := filepath.Glob("testdata/stored/*")
	require.NotEmpty(t, releases)
	for _, dir := range releases {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			settings, err := config.Parse([]byte(storedRules), nil)
			require.NoError(t, err)
			file, err := settings.EngineFile()
			require.NoError(t, err)
			engine := rules.NewEngine(rules.Options{})
			engine.Load(file)

			database := testenv.Postgres(t)
			postgresTool(t, "psql", "--set", "ON_ERROR_STOP=1", "--file", filepath.Join(dir, "postgres.sql"), database)
			requireDatabaseWhole(t, engine, database)
			savedAt := requireDatabaseWhole(t, engine, copyFile(t, filepath.Join(dir, "ratewatch.db"), filepath.Join(t.TempDir(), "db")))
			requireCountsWhole(t, engine, filepath.Join(dir, "counts"), savedAt)
		})
	}
}

// requireDatabaseWhole gives the time of the open alert.
func requireDatabaseWhole(t *testing.T, engine *rules.Engine, source string) int64 {
	ctx := t.Context()
	db, err := store.Open(ctx, source)
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, ledger.Migrate(ctx, db))

	book := ledger.Book{DB: db, Tracker: alerts.NewTracker(0)}
	open, err := book.List(ctx, ledger.Query{Limit: 10})
	require.NoError(t, err)
	require.Len(t, open, 1)
	require.Equal(t, harness.Fingerprint("offender"), open[0].Subject.Key.String())
	require.EqualValues(t, 301, open[0].Count)
	require.NotNil(t, engine.Current(open[0].Check), "its rule must not look changed")
	past, err := book.List(ctx, ledger.Query{Resolved: true, Limit: 10})
	require.NoError(t, err)
	require.Len(t, past, 1)
	require.Equal(t, alerts.Recovered, past[0].Reason)

	dispatcher, err := dispatch.New(ctx, db, dispatch.Settings{}, nil, dispatch.Options{})
	require.NoError(t, err)
	accepted, err := dispatcher.Deliveries(ctx, dispatch.Filter{States: []dispatch.State{dispatch.Accepted}})
	require.NoError(t, err)
	require.Len(t, accepted, 4)
	watchers, err := dispatcher.Audience(ctx, "sku.42", 7, "", 10)
	require.NoError(t, err)
	require.Len(t, watchers, 1)
	require.Equal(t, "w1@example.com", watchers[0].Address)
	require.EqualValues(t, 4000, *watchers[0].Below)
	waiting, err := dispatcher.Progress(ctx, "sku.42")
	require.NoError(t, err)
	require.True(t, waiting.Version == 8 && !waiting.Finished, waiting)
	silences, err := dispatcher.Silences(ctx)
	require.NoError(t, err)
	require.Len(t, silences, 1)
	return open[0].BreachedAt
}

func requireCountsWhole(t *testing.T, engine *rules.Engine, path string, savedAt int64) {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	now := savedAt + int64(time.Minute)
	_, err = engine.ReadSnapshot(file, now)
	require.NoError(t, err)

	subjects := engine.Lookup(rules.Subject{
		Key: filter.New(filter.Settings{}).Fingerprint("offender"), Route: "/v1/orders/{id}", Address: rules.Address(filter.ParseAddress("127.0.0.1")),
	})
	subjects[engine.Rules()[4].ID] = []rules.Subject{{}}
	usages, err := engine.Usage(t.Context(), subjects, now)
	require.NoError(t, err)
	counts := map[string]int64{}
	for _, usage := range usages {
		counts[usage.Rule] = usage.Count
	}
	require.Equal(t, map[string]int64{"daily": 301, "brief": 0, "pair": 301, "spread": 2, "failing": 302}, counts)
}
