package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

// A request that waits for ratewatch waits for 5 s or more. A loaded machine alone delays it far less.
const stalled = 4 * time.Second

func requireUnharmed(t *testing.T, result load.Result) {
	t.Helper()
	require.Equal(t, map[int]int{http.StatusOK: result.Requests}, result.Statuses)
	require.Less(t, result.Latencies.Percentile(100), stalled)
}

func TestEnvoyServesWhileRatewatchIsAbsentKilledAndRestarted(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := newWatch(t, load.StandardRules)
		envoy := w.StartEnvoy("--intake", intake)
		envoy.Send(2000, load.WithKey("early"), http.StatusOK)
		require.Less(t, strings.Count(envoy.Log(), "\n"), 100, "Envoy logs each request that ratewatch misses")
		if intake == extProc {
			require.Positive(t, envoy.Stat(`ext_proc.*failure_mode_allowed$`), "operators watch this for missed requests")
		}

		stop := inBackground(t, load.HTTP{Address: envoy.Address, Connections: 16, Rate: 500, Request: func(i int) load.Request {
			return keyed(load.Key(i), "/slow/10ms")
		}})
		for _, disturb := range []func(){w.Start, func() { w.Kill(); w.Start() }, w.Restart} {
			disturb()
			w.AwaitMetric(200, "ratewatch_requests_total")
		}
		w.Kill()
		envoy.Send(100, load.WithKey("late"), http.StatusOK)
		requireUnharmed(t, stop())
	})
}

// freeze is a node under the traffic that is known to stall behind a frozen server: large uploads with a large
// forwarded header. Each of its connections waits 100 ms for the upstream, so the key is never over its limit.
type freeze struct {
	*watch
	envoy  *harness.Envoy
	stop   func() load.Result
	before int // requests counted before it froze
}

const freezeConnections, freezeLimit = 15, 200

func startFreeze(t *testing.T, intake string, socket bool) *freeze {
	settings := fmt.Sprintf("rules: [{name: limit, window: 1s, threshold: %d}, {name: probe, window: 1h, threshold: 1, when: {method: [DELETE]}}]", freezeLimit)
	f := &freeze{watch: newWatch(t, settings)}
	if socket {
		f.Listen = "unix:" + filepath.Join(f.Dir, "grpc.sock")
		f.configure(settings)
	}
	f.Start()
	f.envoy = f.StartEnvoy("--intake", intake)
	upload := keyed("steady", "/slow/100ms", "authorization: Custom "+strings.Repeat("x", 30_000))
	upload.Method, upload.Body = http.MethodPost, bytes.Repeat([]byte("u"), 400_000)
	f.stop = inBackground(t, load.HTTP{Address: f.envoy.Address, Connections: freezeConnections, Request: always(upload)})
	f.before = f.AwaitMetric(50, "ratewatch_requests_total")
	return f
}

func TestEnvoyServesWhileRatewatchIsFrozen(t *testing.T) {
	t.Parallel()
	freezes := map[string]*freeze{
		"ext-proc":   startFreeze(t, extProc, false),
		"socket":     startFreeze(t, extProc, true),
		"access-log": startFreeze(t, accessLog, false),
	}
	for _, f := range freezes {
		f.Freeze()
	}
	time.Sleep(30 * time.Second)
	for _, f := range freezes {
		f.Thaw()
	}

	for name, f := range freezes {
		result := f.stop()
		t.Run(name+"/no upload fails or stalls", func(t *testing.T) {
			requireUnharmed(t, result)
			require.Greater(t, result.Requests, 1000)
		})
		t.Run(name+"/Envoy's memory is bounded", func(t *testing.T) {
			require.Less(t, f.envoy.Stat(`^server.memory_heap_size$`), 400<<20)
		})
		t.Run(name+"/Envoy does not keep reconnecting", func(t *testing.T) {
			require.Less(t, f.envoy.Stat(`^cluster.ratewatch.upstream_cx_total$`), 20)
		})
		t.Run(name+"/Envoy's log stays quiet", func(t *testing.T) {
			require.Less(t, strings.Count(f.envoy.Log(), "\n"), 100)
		})

		// The backlog came at once, but each request counts at its own time.
		f.AwaitMetric(f.before+freezeLimit, "ratewatch_requests_total")
		f.envoy.Send(2, load.Request{Method: http.MethodDelete, Headers: []string{"x-api-key: probe"}}, http.StatusOK)
		f.requireFired(keyAlert("probe", "probe", 2))
	}
}
