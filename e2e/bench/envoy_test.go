package bench

import (
	"flag"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

var (
	proxied = flag.Int("proxied", 150_000, "requests measured through Envoy in each mode")

	peerAddress = flag.String("peer", "", "loopback `address` of a running envoy.service.ratelimit.v3 server, "+
		"set to allow a key 50 requests in 1 s and 250 in 10 s")
	peerPIDs        = flag.String("peer-pids", "", "its process id, and its store's, separated by commas")
	peerDomain      = flag.String("peer-domain", "bench", "its rate-limit domain")
	peerDescriptors = flag.String("peer-descriptors", "key", "a descriptor is sent under each of these `names`, with the API key as its value")
)

// proxy measures one saturated Envoy worker on its own core. The server shares the other with the client and upstream.
type proxy struct {
	node     *harness.Node // generates configurations; it need not run
	upstream string
	bare     proxyCost // with no filter
}

type proxyCost struct {
	envoy, server float64 // microseconds a request
	perSecond     float64
	latencies     load.Latencies // at 2,000 requests a second
}

func newProxy(b *testing.B) *proxy {
	pinDriver(b)
	p := &proxy{node: harness.NewNode(b), upstream: harness.StartUpstream(b)}
	p.node.Configure(load.StandardRules)
	p.bare = p.run(b, p.bareConfig(), nil)
	return p
}

func (p *proxy) bareConfig() *harness.EnvoyConfig {
	config := p.node.EnvoyConfig(p.upstream, "--intake", "access-log")
	config.Manager().Set("access_log", "[]")
	return config
}

func (p *proxy) run(b *testing.B, config *harness.EnvoyConfig, serverPIDs []int) proxyCost {
	config.Prefix = harness.OnCore(b, measuredCore)
	envoy := config.Start()
	traffic := load.HTTP{Address: envoy.Address, Connections: 64, Request: load.Requests(load.Standard(*keyCount))}
	send := func(count int) cost {
		spent := measure(b, []int{envoy.PID()}, func() (load.Result, error) { return traffic.Run(b.Context(), count) })
		require.Equal(b, count, spent.Statuses[http.StatusOK]+spent.Statuses[http.StatusTooManyRequests], spent.Statuses)
		return spent
	}
	send(*proxied / 10)
	var inEnvoy cost
	inServer := measure(b, serverPIDs, func() (load.Result, error) {
		inEnvoy = send(*proxied)
		return inEnvoy.Result, nil
	})
	traffic.Rate, traffic.Connections = 2000, 4
	return proxyCost{inEnvoy.cpu, inServer.cpu, inEnvoy.PerSecond(), send(*proxied / 30).Latencies}
}

// ratewatch measures a new node that has seen every key, behind a configuration with these arguments and edits.
func (p *proxy) ratewatch(b *testing.B, edit func(*harness.EnvoyConfig), args ...string) proxyCost {
	node := startNode(b, driverCore, load.StandardRules)
	defer node.Kill()
	serverOf(node).showEachKey(b, node.Record("--intake", "access-log"))
	config := node.EnvoyConfig(p.upstream, args...)
	edit(config)
	spent := p.run(b, config, []int{node.PID()})
	node.AwaitRequests(*keyCount + *proxied/10 + *proxied + *proxied/30)
	return spent
}

func asGenerated(*harness.EnvoyConfig) {}

// total is what a user pays for a request: the CPU added to Envoy, and the server's.
func (p *proxy) total(c proxyCost) float64 { return c.envoy - p.bare.envoy + c.server }

func (p *proxy) report(b *testing.B, c proxyCost) {
	report(b, c.envoy-p.bare.envoy, "added-µs/req")
	report(b, c.server, "server-µs/req")
	report(b, p.total(c), "total-µs/req")
	report(b, c.perSecond, "req/s")
	reportLatency(b, "request", c.latencies)
}

// What each mode adds to a request through real Envoy.
func BenchmarkThroughEnvoy(b *testing.B) {
	p := newProxy(b)
	b.Run("no-filter", func(b *testing.B) {
		report(b, p.bare.envoy, "envoy-µs/req")
		report(b, p.bare.perSecond, "req/s")
		reportLatency(b, "request", p.bare.latencies)
	})
	b.Run("ext-proc", func(b *testing.B) { p.report(b, p.ratewatch(b, asGenerated)) })
	b.Run("ext-proc-lean", func(b *testing.B) { p.report(b, p.ratewatch(b, asGenerated, "--lean")) })
	b.Run("ext-proc-status", func(b *testing.B) { p.report(b, p.ratewatch(b, asGenerated, "--status")) })
	b.Run("blocking", func(b *testing.B) {
		p.report(b, p.ratewatch(b, func(c *harness.EnvoyConfig) { c.Filter().Set("observability_mode", "false") }))
	})
	b.Run("access-log", func(b *testing.B) { p.report(b, p.ratewatch(b, asGenerated, "--intake", "access-log")) })
	b.Run("empty-server", func(b *testing.B) {
		empty, config := startEmptyServer(b, driverCore), p.node.EnvoyConfig(p.upstream)
		config.SendTo(empty.address)
		config.Cluster().Set("circuit_breakers.thresholds", "[{max_requests: 1000000, max_pending_requests: 1000000}]")
		p.report(b, p.run(b, config, empty.pids))
	})
}

// findPeer reads the flags, and moves the peer to a core for the length of the benchmark.
func findPeer(b *testing.B, core int) server {
	if *peerAddress == "" {
		b.Skip("give -peer and -peer-pids to measure another rate-limit service")
	}
	address, err := netip.ParseAddrPort(*peerAddress)
	require.NoError(b, err, "-peer")
	require.True(b, address.Addr().IsLoopback(), "-peer must be on this machine")
	peer := server{address: *peerAddress}
	for text := range strings.SplitSeq(*peerPIDs, ",") {
		pid, err := strconv.Atoi(text)
		require.NoError(b, err, "-peer-pids")
		harness.Pin(b, pid, core)
		peer.pids = append(peer.pids, pid)
	}
	return peer
}

// askPeer adds Envoy's rate-limit filter to a configuration that has no ext_proc, in place of any access log.
func askPeer(config *harness.EnvoyConfig) *harness.EnvoyConfig {
	config.Manager().Set("access_log", "[]")
	config.Manager().At("http_filters").Prepend(fmt.Sprintf(`
name: envoy.filters.http.ratelimit
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
  domain: %q
  timeout: 10s
  failure_mode_deny: true
  rate_limit_service: {transport_api_version: V3, grpc_service: {envoy_grpc: {cluster_name: ratewatch}}}`, *peerDomain))
	var limits []string
	for name := range strings.SplitSeq(*peerDescriptors, ",") {
		limits = append(limits, fmt.Sprintf("{actions: [{request_headers: {header_name: x-api-key, descriptor_key: %q}}]}", name))
	}
	config.Routes().Set("0.route.rate_limits", "["+strings.Join(limits, ", ")+"]")
	config.SendTo(*peerAddress)
	return config
}

// Another service under the standard load, as the baseline of ratewatch. Start it afresh for each run.
// Targets against the fastest: a speedup of 2.5 through ext_proc and 12 through the access log, in a tenth of the memory.
func BenchmarkPeerDirect(b *testing.B) {
	peer := findPeer(b, measuredCore)
	pinDriver(b)
	idle := harness.NewNode(b)
	idle.Configure(load.StandardRules)
	call := askPeer(idle.EnvoyConfig(harness.StartUpstream(b), "--intake", "access-log")).Record(load.WithKey)
	peer.showEachKey(b, call)
	base := peer.drive(b, call, load.Standard(*keyCount), *requests)
	for intake, count := range map[string]int{"ext-proc": *requests, "access-log": 4 * *requests} {
		b.Run(intake, func(b *testing.B) {
			node := startNode(b, measuredCore, load.StandardRules)
			spent := standardCost(b, node, node.Record("--intake", intake), load.Standard(*keyCount), count)
			reportRatio(b, spent.cpu, base.cpu, "µs/req")
			report(b, base.cpu/spent.cpu, "speedup")
			reportMemory(b, spent.peak)
			report(b, float64(base.peak)/1e6, "base-peak-MB")
		})
	}
}

// The same through real Envoy. Targets against the fastest: a ratio of 0.85 through ext_proc and 0.167 through the access log.
func BenchmarkPeerThroughEnvoy(b *testing.B) {
	peer := findPeer(b, driverCore)
	p := newProxy(b)
	peer.showEachKey(b, askPeer(p.bareConfig()).Record(load.WithKey))
	base := p.run(b, askPeer(p.bareConfig()), peer.pids)
	b.Run("peer", func(b *testing.B) { p.report(b, base) })
	for name, args := range map[string][]string{"ext-proc": nil, "ext-proc-lean": {"--lean"}, "access-log": {"--intake", "access-log"}} {
		b.Run(name, func(b *testing.B) {
			spent := p.ratewatch(b, asGenerated, args...)
			p.report(b, spent)
			report(b, p.total(spent)/p.total(base), "ratio")
		})
	}
}
