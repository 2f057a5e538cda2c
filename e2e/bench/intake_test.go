package bench

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

func benchmarkIntake(b *testing.B, intake string, count int) {
	pinDriver(b)
	node := startNode(b, measuredCore, load.StandardRules)
	ours, empty := nodeEntrant(b, node, node.Record("--intake", intake), count), emptyEntrant(b, node)
	defer profile(b, node)()
	costs := inTurns(ours, empty)
	reportRatio(b, costs[0].cpu, costs[1].cpu, "µs/req")
	report(b, costs[0].PerSecond(), "req/s")
	reportMemory(b, costs[0].peak)
}

// compareRules reports the standard load's cost under some rules, as a ratio to that under others.
func compareRules(b *testing.B, intake, rules, baseRules string) {
	pinDriver(b)
	enter := func(rules string) entrant {
		node := startNode(b, measuredCore, rules)
		return nodeEntrant(b, node, node.Record("--intake", intake), *requests)
	}
	costs := inTurns(enter(rules), enter(baseRules))
	reportRatio(b, costs[0].cpu, costs[1].cpu, "µs/req")
	reportMemory(b, costs[0].peak)
}

// Target: a ratio of at most 0.6 to the empty server, in at most 200 MB.
func BenchmarkExtProc(b *testing.B) { benchmarkIntake(b, "ext-proc", *requests) }

// Target: a ratio of at most 0.125 to the empty server.
func BenchmarkAccessLog(b *testing.B) { benchmarkIntake(b, "access-log", 4**requests) }

const tenRules = load.StandardRules + `
  - {name: minute, window: 1m, threshold: 100000}
  - {name: reads, window: 10s, threshold: 100000, when: {method: [GET]}}
  - {name: route-burst, window: 1s, threshold: 100000, per: [key, route]}
  - {name: route-sustained, window: 10s, threshold: 100000, per: [key, route]}
  - {name: orders, window: 1m, threshold: 100000, per: [key, route], when: {path: [/v1/orders]}}
  - {name: address-burst, window: 1s, threshold: 100000, per: [ip]}
  - {name: address-hour, window: 1h, threshold: 100000, per: [ip]}
  - {name: address-host, window: 10s, threshold: 100000, per: [ip], when: {host: [api.example.com]}}
`

// Ten rules over three groupings, all matching. Target: a ratio of at most 2 to the standard two.
func BenchmarkTenRules(b *testing.B) { compareRules(b, "ext-proc", tenRules, load.StandardRules) }

// Traffic of other shapes through ext_proc, as a ratio to the standard load on the same node.
func BenchmarkShapes(b *testing.B) {
	pinDriver(b)
	node := startNode(b, measuredCore, load.StandardRules)
	call, upstream := node.Record(), harness.StartUpstream(b)
	serverOf(node).showEachKey(b, call)
	recorded := func(request func(key string) load.Request) *load.Template {
		return node.EnvoyConfig(upstream).Record(request)
	}
	withRules := node.EnvoyConfig(upstream)
	withRules.Routes().Prepend(harness.Route("/", "x-ratewatch-route", "orders",
		"x-ratewatch-rules", "[{name: burst, window: 1s, threshold: 40}, {name: sustained, window: 10s, threshold: 200}]"))
	for _, shape := range []struct {
		name string
		call *load.Template
		keys load.Keys
	}{
		{"skewed", call, load.Skewed(*keyCount)},
		{"hot-key", call, load.One(0)},
		{"route-rules", withRules.Record(load.WithKey), load.Standard(*keyCount)},
		{"bearer", recorded(func(key string) load.Request {
			return load.Request{Headers: []string{"authorization: Bearer " + key}}
		}), load.Standard(*keyCount)},
		{"query", recorded(func(key string) load.Request {
			return load.Request{Path: "/v1/orders/12345?expand=items&api_key=" + key}
		}), load.Standard(*keyCount)},
		{"4kB-token", recorded(func(key string) load.Request {
			return load.Request{Headers: []string{"authorization: Bearer " + strings.Repeat("x", 4000) + key}}
		}), load.Standard(*keyCount)},
	} {
		b.Run(shape.name, func(b *testing.B) {
			base := standardEntrant(b, serverOf(node), call, *requests/2)
			shaped := base
			shaped.turn = func(count int) cost { return shaped.drive(b, shape.call, shape.keys, count) }
			costs := inTurns(shaped, base)
			reportRatio(b, costs[0].cpu, costs[1].cpu, "µs/req")
		})
	}
}

// The time to a reply in blocking mode, at 10,000 requests a second. Target: 1 ms at p99.
func BenchmarkBlockingReply(b *testing.B) {
	pinDriver(b)
	node := startNode(b, measuredCore, load.StandardRules)
	config := node.EnvoyConfig(harness.StartUpstream(b))
	config.Filter().Set("observability_mode", "false")
	call := config.Record(load.WithKey)
	latencies := func(s server) load.Latencies {
		result, err := load.GRPC{Address: s.address, Template: call, Keys: load.Standard(*keyCount), Rate: 10_000}.Run(b.Context(), *requests/20)
		require.NoError(b, err)
		return result.Latencies
	}
	serverOf(node).showEachKey(b, call)
	reportLatency(b, "reply", latencies(serverOf(node)))
	node.Kill()
	reportLatency(b, "base", latencies(startEmptyServer(b, measuredCore)))
}

// profile takes four seconds of the node's CPU profile if -profiles asks for it. What it returns waits for that.
func profile(b *testing.B, node *harness.Node) (wait func()) {
	if *profiles == "" {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		path := filepath.Join(*profiles, strings.ReplaceAll(b.Name(), "/", "-")+".pprof")
		if err := os.WriteFile(path, []byte(node.Get("/debug/pprof/profile?seconds=4")), 0o600); err != nil {
			b.Error(err)
		}
	}()
	return func() { <-done }
}
