package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

// fleet is nodes that share their stores and a receiver.
type fleet struct {
	t                  *testing.T
	counters, database string
	rules              string
	hooks              *harness.Receiver
	members            []*member
}

// member is a node and the Envoy beside it.
type member struct {
	*watch
	proxy *harness.EnvoyConfig
	envoy *harness.Envoy
}

func newFleet(t *testing.T, counters, database, rules string) *fleet {
	return &fleet{t: t, counters: counters, database: database, rules: rules, hooks: harness.StartReceiver(t)}
}

// startFleet starts three members.
func startFleet(t *testing.T, counters, database, rules string) *fleet {
	f := newFleet(t, counters, database, rules)
	for range 3 {
		f.add().start()
	}
	return f
}

func (f *fleet) settings() string {
	return fmt.Sprintf("%s\nfleet: {counters: %q, database: %q}\n", f.rules, f.counters, f.database)
}

// add prepares a member with the fleet's present settings.
func (f *fleet) add() *member {
	m := &member{watch: &watch{harness.NewNode(f.t), f.hooks, f.t}}
	m.configure(f.settings())
	f.members = append(f.members, m)
	return m
}

func (m *member) start(args ...string) {
	m.Start()
	m.proxy = m.envoyConfig(args...)
	m.envoy = m.proxy.Start()
}

func (m *member) take(times int, key string) { m.use(m.envoy, times, key) }

// spread sends a key's requests to each member in turn.
func (f *fleet) spread(key string, times ...int) {
	for i, n := range times {
		f.members[i].take(n, key)
	}
}

func (f *fleet) requireFired(want ...alert) []*harness.Hook {
	return f.members[0].requireFired(want...)
}

func (f *fleet) awaitDegraded(want float64) {
	f.t.Helper()
	for _, m := range f.members {
		m.Await(func() error {
			if got := m.Metric("ratewatch_fleet_degraded"); got != want {
				return fmt.Errorf("ratewatch_fleet_degraded is %v", got)
			}
			return nil
		})
	}
}

// awaitShares waits until Valkey holds so many shares: one for each node, subject and counter.
func awaitShares(t *testing.T, server *testenv.Server, want int64) {
	t.Helper()
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{server.Addr}, DisableCache: true})
	require.NoError(t, err)
	defer client.Close()
	const count = "local n = 0; for _, key in ipairs(redis.call('KEYS', 'rw1:s*')) do n = n + redis.call('HLEN', key) end; return n"
	harness.Await(t, func() error {
		if got, err := client.Do(t.Context(), client.B().Eval().Script(count).Numkeys(0).Build()).AsInt64(); got != want {
			return fmt.Errorf("%d shares of %d: %w", got, want, err)
		}
		return nil
	})
}

// awaitAlert waits for a webhook of a type about a key.
func (f *fleet) awaitAlert(kind, key string) (found *harness.Hook) {
	f.t.Helper()
	harness.Await(f.t, func() error {
		hooks := f.hooks.Hooks(kind)
		i := slices.IndexFunc(hooks, func(hook *harness.Hook) bool { return hook.Data.Subject["key"] == harness.Fingerprint(key) })
		if i < 0 {
			return fmt.Errorf("no %s for %s", kind, key)
		}
		found = hooks[i]
		return nil
	})
	return found
}

// awaitDistinct leaves out the repeats of a delivery, which a node sends when it cannot know that another did.
func (f *fleet) awaitDistinct(count int, kind string) []*harness.Hook {
	f.t.Helper()
	byID := map[string]*harness.Hook{}
	harness.Await(f.t, func() error {
		for _, hook := range f.hooks.Hooks(kind) {
			byID[hook.ID] = hook
		}
		if len(byID) < count {
			return fmt.Errorf("%d different webhooks of type %s have come, want %d", len(byID), kind, count)
		}
		return nil
	})
	return slices.Collect(maps.Values(byID))
}
