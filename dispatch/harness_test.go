package dispatch

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

const (
	eventually = 30 * time.Second
	tick       = 25 * time.Millisecond
)

var (
	unlimited = Rate{Count: maxRateCount, Per: time.Second}
	accepted  = Result{Outcome: OutcomeAccepted}
	stores    = map[string]func(testing.TB) string{
		"sqlite":   func(t testing.TB) string { return filepath.Join(t.TempDir(), "test.db") },
		"postgres": func(t testing.TB) string { return testenv.Postgres(t) },
	}
)

// TestMain runs more tests at once than there are cores, since they mostly wait.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	m.Run()
}

// eachStore runs a test on a fresh database of each kind.
func eachStore(t *testing.T, test func(t *testing.T, source string)) {
	t.Parallel()
	for name, source := range stores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, source(t))
		})
	}
}

// sink is a provider that records every attempt.
type sink struct {
	mu       sync.Mutex
	reply    func(context.Context, *Message) Result
	attempts []attempt
}

type attempt struct {
	Message
	at time.Time
}

func (s *sink) Send(ctx context.Context, message *Message) Result {
	s.mu.Lock()
	s.attempts = append(s.attempts, attempt{*message, time.Now()})
	reply := s.reply
	s.mu.Unlock()
	if reply == nil {
		return accepted
	}
	return reply(ctx, message)
}

func (s *sink) answer(reply func(context.Context, *Message) Result) *sink {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reply = reply
	return s
}

func (s *sink) always(result Result) *sink {
	return s.answer(func(context.Context, *Message) Result { return result })
}

func hang(ctx context.Context, _ *Message) Result {
	<-ctx.Done()
	return Result{Outcome: OutcomeUnknown}
}

func (s *sink) seen() []attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.attempts)
}

func (s *sink) await(t testing.TB, count int) []attempt {
	t.Helper()
	until(t, func() bool { return len(s.seen()) >= count })
	return s.seen()
}

// versions lists what each watcher was sent, in order. The channel's own destination is "".
func (s *sink) versions() map[string][]int64 {
	versions := map[string][]int64{}
	for _, a := range s.seen() {
		var id string
		if a.Watcher != nil {
			id = a.Watcher.ID
		}
		versions[id] = append(versions[id], a.Event.Version)
	}
	return versions
}

func until(t testing.TB, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(eventually); !condition(); time.Sleep(tick) {
		require.True(t, time.Now().Before(deadline), "the condition never held")
	}
}

func channel(name string, provider Provider, changes ...func(*Channel)) Channel {
	c := Channel{
		Name: name, Rate: unlimited,
		Watchers: true, Deduplicates: true,
		Provider: provider,
	}
	for _, change := range changes {
		change(&c)
	}
	return c
}

func duration(d time.Duration) strict.Duration { return strict.Duration(d) }

// node is a dispatcher, as one process would have.
type node struct {
	*Dispatcher
	t   testing.TB
	ctx context.Context //nolint:containedctx // the test's
}

// embedded holds the open SQLite files by path.
var embedded sync.Map

// openStore gives nodes one handle on a SQLite file, as only one process may have it.
func openStore(t testing.TB, source string) *store.DB {
	if db, open := embedded.Load(source); open {
		return db.(*store.DB)
	}
	db, err := store.Open(t.Context(), source)
	require.NoError(t, err)
	if !db.Shared() {
		embedded.Store(source, db)
	}
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func openWith(t testing.TB, source string, settings Settings, options Options, channels ...Channel) node {
	t.Helper()
	d, err := New(t.Context(), openStore(t, source), settings, channels, options)
	require.NoError(t, err)
	d.timing.poll, d.timing.backoff, d.timing.breaker, d.timing.grace = 100*time.Millisecond, 20*time.Millisecond, 200*time.Millisecond, time.Second
	return node{d, t, t.Context()}
}

func open(t testing.TB, source string, channels ...Channel) node {
	t.Helper()
	return openWith(t, source, Settings{}, Options{}, channels...)
}

// run delivers until stop is called or the test ends, and fails the test if the database fails.
func (n node) run() (stop func()) {
	stop = n.runThroughFailures()
	n.t.Cleanup(func() {
		_, err := n.health.state()
		require.NoError(n.t, err)
	})
	return stop
}

func (n node) runThroughFailures() (stop func()) {
	ctx, cancel := context.WithCancel(n.ctx)
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	n.t.Cleanup(stop)
	return stop
}

func (n node) append(events ...Event) {
	n.t.Helper()
	require.NoError(n.t, n.Write(n.ctx, events[0].Lane, func(tx *Tx) error { return tx.Append(n.ctx, events...) }))
}

func (n node) list(filter Filter) []Delivery {
	n.t.Helper()
	filter.Limit = MaxPage
	deliveries, err := n.Deliveries(n.ctx, filter)
	require.NoError(n.t, err)
	return deliveries
}

// reach waits until that many deliveries are in a state.
func (n node) reach(state State, count int) []Delivery {
	n.t.Helper()
	until(n.t, func() bool {
		return n.number(`SELECT count(*) FROM deliveries WHERE state = $1`, int64(state)) == int64(count)
	})
	return n.list(Filter{States: []State{state}})
}

func (n node) number(query string, args ...any) (value int64) {
	n.t.Helper()
	require.NoError(n.t, n.db.Reader(store.Normal).Get(n.ctx, query, args, &value))
	return value
}

func (n node) sql(statement string, args ...any) {
	n.t.Helper()
	_, err := n.exec(n.ctx, store.Normal, statement, args...)
	require.NoError(n.t, err)
}

// recount takes a census now, however long the last one took.
func (n node) recount() {
	n.t.Helper()
	_, err := n.survey(n.ctx)
	require.NoError(n.t, err)
}

// drain waits until nothing is left to do.
func (n node) drain() {
	n.t.Helper()
	until(n.t, func() bool {
		return n.number(`SELECT (SELECT count(*) FROM ranges) + (SELECT count(*) FROM deliveries WHERE queue IS NOT NULL)`) == 0
	})
}

func (n node) publish(topic string, version int64, value string) {
	n.t.Helper()
	_, err := n.Publish(n.ctx, Publication{Topic: topic, Version: version, Value: json.Number(value)})
	require.NoError(n.t, err)
}

func (n node) watch(topic, id, channel string, preferences ...Preferences) {
	n.t.Helper()
	require.NoError(n.t, n.PutWatcher(n.ctx, Watcher{
		Topic: topic, ID: id, Channel: channel, Address: "http://127.0.0.1/" + id, Preferences: append(preferences, Preferences{})[0],
	}))
}

func (n node) fill(topic, channel string, count int) {
	n.t.Helper()
	imported, err := n.Import(n.ctx, crowd(topic, channel, count))
	require.NoError(n.t, err)
	require.EqualValues(n.t, count, imported)
}

func crowd(topic, channel string, count int) iter.Seq2[Watcher, error] {
	return func(yield func(Watcher, error) bool) {
		for i := range count {
			id := fmt.Sprintf("w%07d", i)
			if !yield(Watcher{Topic: topic, ID: id, Channel: channel, Address: id + "@example.com"}, nil) {
				return
			}
		}
	}
}

func firing(id int, notify ...string) Event {
	return Event{
		Topic: fmt.Sprintf("alert.%07d", id), Version: 1, Type: "alert.firing", Time: time.Now(), Lane: Bulk, Phase: Opens, Notify: notify,
		Summary: fmt.Sprint("alert ", id), Labels: map[string]string{"rule": "burst", "key": fmt.Sprint(id)},
		Group: "burst", Weight: int64(id),
	}
}

func resolved(id int, notify ...string) Event {
	event := firing(id, notify...)
	event.Version, event.Type, event.Phase = 2, "alert.resolved", Closes
	return event
}

func critical(event Event) Event {
	event.Lane = Critical
	return event
}

func many(count int, event func(int, ...string) Event, notify ...string) []Event {
	events := make([]Event, count)
	for i := range events {
		events[i] = event(i, notify...)
	}
	return events
}
