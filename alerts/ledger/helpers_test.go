package ledger

import (
	"context"
	"flag"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/rules"
)

// A key's second request fires. Under `lasting` the alert stays open, and under `brief` it resolves by itself.
const (
	lasting = "[{name: r, window: 1h, threshold: 1}]"
	brief   = "[{name: r, window: 1s, threshold: 1, cooldown: 100ms}]"

	firing, resolved = "alert.firing", "alert.resolved"
)

// These tests mostly wait, so more of them can run at once than there are cores.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the flag exists, and the command line can still replace it
	m.Run()
}

// world is a database, and everything that its nodes send and log.
type world struct {
	t      *testing.T
	source string
	db     *store.DB

	mu   sync.Mutex
	sent []*dispatch.Message
	log  strings.Builder
}

func eachStore(t *testing.T, test func(t *testing.T, w *world)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, newWorld(t, filepath.Join(t.TempDir(), "alerts.db")))
	})
	t.Run("postgres", func(t *testing.T) { test(t, sharedWorld(t)) })
}

func sharedWorld(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, testenv.Postgres(t))
}

func newWorld(t *testing.T, source string) *world {
	db, err := store.Open(t.Context(), source)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	require.NoError(t, Migrate(t.Context(), db))
	return &world{t: t, source: source, db: db}
}

func (w *world) Send(_ context.Context, message *dispatch.Message) dispatch.Result {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = append(w.sent, new(*message))
	return dispatch.Result{}
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *world) logged(text string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Count(w.log.String(), text)
}

func (w *world) await(what string, holds func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.t.Fatalf("still waiting for %s; the log:\n%s", what, w.log.String())
		}
	}
}

// messages waits for so many messages of a type, and gives all that have come, each once.
func (w *world) messages(count int, kind string) (found []*dispatch.Message) {
	w.t.Helper()
	w.await(kind, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		found = nil
		seen := map[string]bool{}
		for _, message := range w.sent {
			if message.Event.Type == kind && !seen[message.ID] {
				found, seen[message.ID] = append(found, message), true
			}
		}
		return len(found) >= count
	})
	return found
}

func (w *world) count(from string) (n int) {
	require.NoError(w.t, w.db.Reader(store.Normal).Get(w.t.Context(), "SELECT count(*) FROM "+from, nil, &n))
	return n
}

func (w *world) exec(statement string) {
	require.NoError(w.t, w.db.Write(w.t.Context(), store.Normal, func(tx *store.Tx) error {
		_, err := tx.Exec(w.t.Context(), statement)
		return err
	}))
}

// node is one ratewatch from its engine on.
type node struct {
	*Ledger
	Book
	world  *world
	outbox *dispatch.Dispatcher
	sight  atomic.Pointer[alerts.Sight]
	stop   func()
}

type accounts struct{}

func (accounts) Account(key rules.Key) (customer, plan string) {
	if key == acmeKey {
		return "acme", "pro"
	}
	return "", ""
}

const acmeKey = rules.Key(0xac3e)

func testSettings(retention time.Duration) Settings {
	return Settings{Routing{func(*rules.Check) []string { return []string{"hook"} }, "https://console.example"}, retention}
}

func (w *world) prepare(db *store.DB, list string) *node {
	tracker, n := alerts.NewTracker(0), &node{world: w}
	n.Book = Book{db, tracker}
	n.sight.Store(&alerts.Sight{})
	var err error
	n.Ledger, err = New(Options{
		Engine: rules.NewEngine(rules.Options{MaxSubjects: 10_000, Sink: tracker.Observe}), Tracker: tracker,
		Sight: func() alerts.Sight { return *n.sight.Load() }, Shared: db.Shared(), Log: slog.New(slog.NewTextHandler(w, nil)), Meter: noop.Meter{},
	}, testSettings(time.Hour))
	require.NoError(w.t, err)
	n.timing = timingOf(200 * time.Millisecond)
	n.load(list)
	hook := dispatch.Channel{Provider: w, Watchers: true, Deduplicates: true}
	hook.Name, hook.Rate = "hook", dispatch.Rate{Count: 100_000, Per: time.Second}
	n.outbox, err = dispatch.New(w.t.Context(), db, dispatch.Settings{}, []dispatch.Channel{hook}, dispatch.Options{})
	require.NoError(w.t, err)
	return n
}

func (w *world) start(list string) *node { return w.prepare(w.db, list).run() }

func (n *node) run() *node {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() { n.Follow(ctx) })
	group.Go(func() { n.Commit(ctx, n.DB, n.outbox) })
	group.Go(func() { n.outbox.Run(ctx) })
	n.stop = func() { cancel(); group.Wait() }
	n.world.t.Cleanup(n.stop)
	return n
}

func (n *node) load(text string) {
	var list rules.List
	require.NoError(n.world.t, strict.Decode([]byte(text), &list, nil))
	n.Engine.Load(rules.File{Rules: list, Accounts: accounts{}})
	n.Reload(context.Background(), testSettings(time.Hour))
}

func (n *node) send(times int, request rules.Request) {
	if request.Stage = rules.Whole; request.Time == 0 {
		request.Time = time.Now().UnixNano()
	}
	for range times {
		n.Engine.Observe(&request)
	}
}

func (n *node) breach(keys ...rules.Key) {
	for _, key := range keys {
		n.send(2, rules.Request{Key: key})
	}
}

func (n *node) follows() int64 {
	open, _ := n.Ledger.Tracker.Stats()
	return open
}

// settle waits until the node has stored all that it has to.
func (n *node) settle() {
	n.world.t.Helper()
	n.world.await("the node to settle", func() bool {
		why, waiting := n.Failure()
		return n.Ledger.Tracker.NextDue() > n.now() && why == "" && waiting == 0
	})
}

func keysUpTo(last rules.Key) (keys []rules.Key) {
	for key := range last {
		keys = append(keys, key+1)
	}
	return keys
}
