package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

const tenAnHour = "rules: [{name: limit, window: 1h, threshold: 10}]"

// No slice is over any threshold. Each rule has a subject that the sum takes over, and most have one that it does not.
func TestFleetAddsUpEveryKindOfRule(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testenv.StartValkey(t).URL, testenv.Postgres(t), `
trusted_hops: 1
plans: plans.csv
rules:
  - {name: key, window: 1h, threshold: 8, when: {path: [/key]}}
  - {name: route, window: 1h, threshold: 5, per: [route], when: {path: [/busy, /calm]}}
  - {name: global, window: 1h, threshold: 2, per: [], when: {path: [/global]}}
  - {name: guessing, window: 1h, threshold: 5, per: [ip], when: {status: [401]}}
  - {name: leaked, window: 1h, threshold: 2, distinct: network}
  - {name: retrying, window: 1h, threshold: 5, ratio: {over: 50%}}
  - {name: quota, window: 1h, threshold: 5, per: [customer]}`)
	plans := []string{"fingerprint,customer,plan"}
	for i := range 3 {
		plans = append(plans, harness.Fingerprint(load.Key(i))+",acme,pro")
	}
	for _, intake := range []string{extProc, accessLog, extProc} {
		m := f.add()
		m.WriteFile("plans.csv", strings.Join(plans, "\n"))
		m.start("--intake", intake)
	}
	for i, m := range f.members {
		send := func(times int, key, path string, status int, headers ...string) {
			m.send(m.envoy, times, keyed(key, path, headers...), status)
		}
		allButLast := min(1, 2-i)
		send(2+allButLast, "at-the-limit", "/key", http.StatusOK)
		send(3, "over", "/key", http.StatusOK)
		send(1+allButLast, "any", "/calm", http.StatusOK)
		send(2, "any", "/busy", http.StatusOK)
		send(1, "any", "/global", http.StatusOK)
		send(2, "any", "/status/401", http.StatusUnauthorized)
		send(1, "two-offices", "/", http.StatusOK, fmt.Sprintf("x-forwarded-for: 10.%d.0.%d", allButLast, i))
		send(1, "leaked", "/", http.StatusOK, fmt.Sprintf("x-forwarded-for: 10.%d.0.1", i))
		send(2, "looping", "/status/503", http.StatusServiceUnavailable)
		send(7*allButLast, "one-bad-zone", "/", http.StatusOK)
		send(9*(1-allButLast), "one-bad-zone", "/status/503", http.StatusServiceUnavailable)
		send(2, load.Key(i), "/", http.StatusOK)
	}
	want := []alert{
		keyAlert("key", "over", 9), {"route", subject("route", "/busy"), 6}, {"global", subject(), 3},
		{"guessing", subject("ip", "127.0.0.1"), 6}, keyAlert("leaked", "leaked", 3), keyAlert("retrying", "looping", 6),
		{"quota", subject("customer", "acme", "plan", "pro"), 6},
	}
	f.requireFired(want...)

	// Now every node sees the breach. A ratio is the slowest to fire, so it shows that nothing else is coming.
	for _, m := range f.members {
		m.send(m.envoy, 9, keyed("over", "/key"), http.StatusOK)
		m.send(m.envoy, 2, keyed("last", "/status/503"), http.StatusServiceUnavailable)
	}
	f.requireFired(append(want, keyAlert("retrying", "last", 6))...)
}

func TestFleetCountsOnceThroughRestartsDeathsAndAnEmptiedValkey(t *testing.T) {
	t.Parallel()
	counters := testenv.StartValkey(t)
	f := startFleet(t, counters.URL, testenv.Postgres(t), tenAnHour)
	f.spread("innocent", 3, 3, 3)
	f.spread("offender", 3, 3, 3)
	awaitShares(t, counters, 6)
	counters.Restart()
	awaitShares(t, counters, 6)

	f.members[0].Restart()
	f.members[1].Kill()
	f.members[1].Start()
	f.members[2].Kill()
	f.spread("innocent", 1)
	f.spread("offender", 1, 1)
	f.requireFired(keyAlert("limit", "offender", 11))
}

func TestFleetStartsWithoutItsStoresAndNoRequestWaitsForThem(t *testing.T) {
	t.Parallel()
	counters, database := testenv.StartValkey(t), testenv.StartPostgres(t, "fsync=off")
	counters.Kill()
	database.Kill()
	f := newFleet(t, counters.URL, database.URL, tenAnHour)
	for range 2 {
		m := f.add()
		m.Start()
		m.proxy = m.envoyConfig()
		block(m.proxy)
		m.envoy = m.proxy.Start()
	}
	f.awaitDegraded(1)
	f.spread("spread", 6, 5)
	f.spread("loud", 11)
	f.members[0].AwaitLog(harness.Fingerprint("loud"))
	counters.Restart()
	database.Restart()
	f.requireFired(keyAlert("limit", "loud", 11), keyAlert("limit", "spread", 11))
	f.awaitDegraded(0)

	// Envoy waits for each reply here, so a request that waited for a store's timeout would take seconds.
	counters.Freeze()
	database.Freeze()
	result, err := load.HTTP{Address: f.members[0].envoy.Address, Request: load.Requests(load.Sequence(0, 20))}.Run(t.Context(), 400)
	require.NoError(t, err)
	require.Equal(t, map[int]int{http.StatusOK: 400}, result.Statuses)
	require.Less(t, result.Latencies.Percentile(99), time.Second)
}

func TestFleetFinishesADeadNodesDeliveryAndEndsItsAlert(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testenv.StartValkey(t).URL, testenv.Postgres(t), "rules: [{name: limit, window: 5s, threshold: 1, cooldown: 1s}]")
	var first atomic.Pointer[harness.Hook]
	hooks := make(chan *harness.Hook, 10)
	channel := harness.ServeHooks(t, func(hook *harness.Hook) int {
		if hooks <- hook; first.CompareAndSwap(nil, hook) {
			<-t.Context().Done()
		}
		return http.StatusOK
	}).Channel()
	next := func() *harness.Hook {
		require.Eventually(t, func() bool { return len(hooks) > 0 }, time.Minute, 10*time.Millisecond)
		return <-hooks
	}
	doomed, heir := f.add(), f.add()
	doomed.Configure(f.settings() + channel)
	heir.Configure(f.settings() + channel)
	doomed.start()
	doomed.take(2, "offender")
	unanswered := next()
	doomed.Kill()
	heir.Start()

	again, end := next(), next()
	require.Equal(t, unanswered.ID, again.ID)
	require.Equal(t, []string{harness.Resolved, unanswered.Data.ID}, []string{end.Type, end.Data.ID})
}

func TestFleetSharesRateLimitsPausesAndSilences(t *testing.T) {
	t.Parallel()
	const perSecond, keys = 10, 60
	f := newFleet(t, testenv.StartValkey(t).URL, testenv.Postgres(t),
		"rules: [{name: bulk, window: 1h, threshold: 0}, {name: urgent, window: 1h, threshold: 1, lane: critical}]")
	for range 3 {
		m := f.add()
		m.Configure(f.settings() + fmt.Sprintf("channels: [{name: hook, rate: %d/s, webhook: %s}]", perSecond, f.hooks.Webhook()))
		m.start()
	}
	f.members[0].Run("lanes", "pause", "bulk")
	f.members[1].Run("silence", "--key", harness.Fingerprint("muted"))
	f.members[2].take(2, "muted")
	want := []alert{keyAlert("urgent", "urgent", 2)}
	for i := range keys {
		f.members[i%3].take(1, load.Key(i))
	}
	f.spread("urgent", 1, 0, 1)
	f.requireFired(want...)

	resumed := time.Now()
	f.members[2].Run("lanes", "resume", "bulk")
	hooks := f.hooks.Await(len(want)+keys+1, harness.Firing)
	for i, hook := range hooks {
		require.NotEqual(t, harness.Fingerprint("muted"), hook.Data.Subject["key"])
		// A second's worth may go at once. Three nodes that each kept the limit alone would be far ahead of this.
		require.LessOrEqual(t, float64(i), perSecond*(max(0, hook.Received.Sub(resumed).Seconds())+1))
	}
}

func TestFleetAsAPoolBehindOneEnvoy(t *testing.T) {
	t.Parallel()
	testenv.SkipOnEnvoy136(t, "cannot hash for ext_proc")
	const keys = 40
	f := newFleet(t, "", testenv.Postgres(t), "rules: [{name: limit, window: 1h, threshold: 3}]")
	var pool []string
	for range 3 {
		m := f.add()
		m.Start()
		pool = append(pool, m.Listen)
	}
	envoy := f.members[0].StartEnvoy("--pool", strings.Join(pool, ","))
	awaitHealthy := func(want int) {
		envoy.Await(func() error {
			if got := envoy.Stat(`^cluster\.ratewatch\.membership_healthy$`); got != want {
				return fmt.Errorf("%d members are healthy", got)
			}
			return nil
		})
	}
	var want []alert
	offend := func(from, to int) {
		for i := from; i < to; i++ {
			envoy.Send(4, load.WithKey(load.Key(i)), http.StatusOK)
			if i == len(want) {
				want = append(want, keyAlert("limit", load.Key(i), 4))
			}
		}
		require.Len(t, f.awaitDistinct(len(want), harness.Firing), len(want))
	}
	awaitHealthy(3)
	offend(0, keys)
	f.requireFired(want...)
	for _, m := range f.members {
		require.Positive(t, m.Requests())
	}

	// The dead member's keys breach again on the others, within the alerts that it opened.
	f.members[0].Kill()
	awaitHealthy(2)
	offend(0, 2*keys)
	require.Empty(t, f.hooks.Hooks(harness.Resolved))
}

func TestFleetMemoryIsBoundedWhileBothStoresAreDown(t *testing.T) {
	const keysEach, maxOpen = 500_000, 2000
	counters, database := testenv.StartValkey(t), testenv.StartPostgres(t, "fsync=off")
	f := newFleet(t, counters.URL, database.URL, fmt.Sprintf(`
max_subjects: 50000
max_open_alerts: %d
rules:
  - {name: bulk, window: 1h, threshold: 0}
  - {name: urgent, window: 1h, threshold: 1, lane: critical}`, maxOpen))
	m := f.add()
	m.Start()
	call := m.Record("--intake", accessLog)
	counters.Kill()
	database.Kill()
	flood := func(round int) (peak int) {
		_, err := load.GRPC{Address: m.Listen, Template: call, Keys: load.Sequence(round*keysEach, 1)}.Run(t.Context(), keysEach)
		require.NoError(t, err)
		m.AwaitRequests((round + 1) * keysEach)
		return harness.UsageOf(t, m.PID()).Peak
	}
	flood(0)
	full := flood(1)
	flood(2)
	require.Less(t, flood(3), full*3/2)
	require.EqualValues(t, 200_000, m.Metric("ratewatch_fleet_unflushed_subjects"))
	require.Positive(t, m.Metric("ratewatch_fleet_overflowed_total"))
	require.EqualValues(t, maxOpen*9/10, m.Metric("ratewatch_alerts_open"))

	_, err := load.GRPC{Address: m.Listen, Template: call, Keys: load.One(4 * keysEach)}.Run(t.Context(), 2)
	require.NoError(t, err)
	m.AwaitLog(harness.Fingerprint(load.Key(4 * keysEach)))
	counters.Restart()
	database.Restart()
	require.Equal(t, "urgent", f.awaitAlert(harness.Firing, load.Key(4*keysEach)).Data.Rule, "a critical alert finds room")
	f.hooks.Await(maxOpen*9/10+1, harness.Firing)
	f.awaitDegraded(0)
}
