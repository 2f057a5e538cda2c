package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

func TestEnvoyRequestsAreCountedExactly(t *testing.T) {
	const total = 100_000
	for _, c := range []struct {
		name, intake string
		edit         func(*harness.EnvoyConfig)
	}{
		{"ext-proc", extProc, func(*harness.EnvoyConfig) {}},
		{"access-log", accessLog, func(*harness.EnvoyConfig) {}},
		{"blocking", extProc, block},
		// This version resets a stream before it is read unless something may follow for the response,
		// and crashes if it is told to close streams gracefully.
		{"1.38.3", extProc, func(c *harness.EnvoyConfig) { c.Binary = testenv.EnvoyVersion(t, "1.38.3") }},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := startWatch(t, fmt.Sprintf("rules: [{name: all, window: 1h, threshold: %d, per: []}]", total))
			config := w.envoyConfig("--intake", c.intake)
			deny(config, "/denied", http.StatusUnauthorized)
			c.edit(config)
			envoy := config.Start()

			paths := []string{"/slow/20ms", "/denied", "/denied", "/denied", "/", "/", "/", "/", "/", "/"}
			result, err := load.HTTP{Address: envoy.Address, Connections: 128, Request: func(i int) load.Request {
				return keyed(load.Key(i%1000), paths[i%len(paths)])
			}}.Run(t.Context(), total)
			require.NoError(t, err)
			require.Equal(t, map[int]int{http.StatusOK: total / 10 * 7, http.StatusUnauthorized: total / 10 * 3}, result.Statuses)
			w.AwaitRequests(total)

			w.use(envoy, 1, "last")
			w.requireFired(alert{"all", subject(), total + 1})
		})
	}
}

// A stream that lasted as long as its request would fill Envoy's circuit breaker, and blind every rule.
func TestEnvoyStreamsEndWhileTheUpstreamIsStillWorking(t *testing.T) {
	t.Parallel()
	const held = 200
	release := make(chan struct{})
	upstream := harness.Serve(t, func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-release:
		case <-r.Context().Done():
		}
	})
	node := harness.StartNode(t, "")
	config := node.EnvoyConfig(upstream)
	config.Routes().Set("0.route.timeout", "0s")
	envoy := config.Start()
	stop := inBackground(t, load.HTTP{Address: envoy.Address, Connections: held, Request: load.Requests(load.Sequence(0, 1))})

	node.AwaitRequests(held)
	harness.Await(t, func() error {
		streams, requests := envoy.Stat(`^cluster.ratewatch.upstream_rq_active$`), envoy.Stat(`^cluster.upstream.upstream_rq_active$`)
		if streams != 0 || requests != held {
			return fmt.Errorf("%d streams are open for %d requests", streams, requests)
		}
		return nil
	})
	close(release)
	stop()
}

func TestEnvoyClientWithBadUTF8IsCounted(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := startWatch(t, "rules: [{name: limit, window: 1h, threshold: 2}]")
		config := w.envoyConfig("--intake", intake)
		if intake == extProc {
			config.Filter().At("request_attributes").Prepend("request.useragent") // Envoy passes its bytes on unchecked
		}
		request := keyed("hostile", "/", "user-agent: \xff\xfe", "authorization: Bearer \xc3\x28")
		w.send(config.Start(), 3, request, http.StatusOK)
		w.requireFired(keyAlert("limit", "hostile", 3))
	})
}

func TestEnvoyAlertFiresOnceAndResolves(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := startWatch(t, `
rules:
  - {name: paged, window: 5s, threshold: 3, cooldown: 1s, lane: critical}
  - {name: noted, window: 5s, threshold: 3, cooldown: 1s}`)
		envoy := w.StartEnvoy("--intake", intake)
		w.use(envoy, 3, "at-the-limit")
		w.use(envoy, 4, "offender")
		fired := w.requireFired(keyAlert("paged", "offender", 4), keyAlert("noted", "offender", 4))
		w.use(envoy, 50, "offender")

		resolved := w.hooks.Await(2, harness.Resolved)
		require.ElementsMatch(t, []string{fired[0].Data.ID, fired[1].Data.ID}, []string{resolved[0].Data.ID, resolved[1].Data.ID})
		require.Equal(t, "recovered", resolved[0].Data.Reason)
		require.Len(t, w.hooks.Hooks(harness.Firing), 2)
		require.Contains(t, w.Log(), harness.Fingerprint("offender"))
	})
}

func TestEnvoyGoneIsNotRecovery(t *testing.T) {
	t.Parallel()
	w := startWatch(t, "rules: [{name: limit, window: 5s, threshold: 3, cooldown: 1s}]")
	envoy := w.StartEnvoy()
	w.use(envoy, 4, "offender")
	envoy.Kill()
	require.Equal(t, "no_data", w.hooks.Await(1, harness.Resolved)[0].Data.Reason)
}

func TestFloodOfOneOffKeysNeitherGrowsMemoryNorHidesAnOffender(t *testing.T) {
	const bound, flood = 100_000, 5_000_000
	w := startWatch(t, fmt.Sprintf("max_subjects: %d\n", bound)+hourlyLimit(10))
	call := w.Record("--intake", accessLog)
	send := func(keys load.Keys, count int) (resident int) {
		_, err := load.GRPC{Address: w.Listen, Template: call, Keys: keys}.Run(t.Context(), count)
		require.NoError(t, err)
		return harness.UsageOf(t, w.PID()).Resident
	}
	send(load.One(0), 5)
	full := send(load.Sequence(1, 1), 2*bound)
	flooded := send(load.Sequence(1+2*bound, 1), flood)
	send(load.One(0), 6)
	w.requireFired(keyAlert("limit", load.Key(0), 11))
	require.Less(t, flooded, 2*full)
	require.Greater(t, w.Metric("ratewatch_evictions_total"), float64(flood))
}
