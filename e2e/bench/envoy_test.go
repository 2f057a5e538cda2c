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
	proxied = flag.Int("proxied", 300_000, "requests measured through Envoy in each mode")

	peerAddress = flag.String("peer", "", "loopback `address` of a running envoy.service.ratelimit.v3 server, "+
		"set to allow a key 50 requests in 1 s and 250 in 10 s")
	peerPIDs        = flag.String("peer-pids", "", "its process id, and its store's, separated by commas")
	peerDomain      = flag.String("peer-domain", "bench", "its rate-limit domain")
	peerDescriptors = flag.String("peer-descriptors", "key", "a descriptor is sent under each of these `names`, with the API key as its value")
)

// proxy compares modes of one saturated Envoy worker on its own core. The server shares the other with the client
// and upstream. What a mode adds is a small difference of large figures, which the machine's drift would swamp, so
// the modes take many short turns.
type proxy struct {
	node     *harness.Node // generates configurations; it need not run
	upstream string
	modes    []*mode // the first has no filter
}

type mode struct {
	name       string
	envoy      *harness.Envoy
	serverPIDs []int
	counted    func(requests int) // checks that the server saw them all

	inEnvoy, inServer, perSecond float64 // means of the turns; CPU in microseconds a request
	latencies                    load.Latencies
}

const turns = 30

func newProxy(b *testing.B) *proxy {
	pinDriver(b)
	p := &proxy{node: harness.NewNode(b), upstream: harness.StartUpstream(b)}
	p.node.Configure(load.StandardRules)
	p.add(b, "no-filter", p.bareConfig(), nil)
	return p
}

func (p *proxy) bareConfig() *harness.EnvoyConfig {
	config := p.node.EnvoyConfig(p.upstream, "--intake", "access-log")
	config.Manager().Set("access_log", "[]")
	return config
}

func (p *proxy) add(b *testing.B, name string, config *harness.EnvoyConfig, serverPIDs []int) *mode {
	config.Prefix = harness.OnCore(b, measuredCore)
	m := &mode{name: name, envoy: config.Start(), serverPIDs: serverPIDs, counted: func(int) {}}
	p.modes = append(p.modes, m)
	return m
}

// addRatewatch adds a new node that has seen every key, behind a configuration with these arguments and edits.
func (p *proxy) addRatewatch(b *testing.B, name string, edit func(*harness.EnvoyConfig), args ...string) {
	node := startNode(b, driverCore, load.StandardRules)
	serverOf(node).showEachKey(b, node.Record("--intake", "access-log"))
	config := node.EnvoyConfig(p.upstream, args...)
	edit(config)
	p.add(b, name, config, []int{node.PID()}).counted = func(requests int) { node.AwaitRequests(*keyCount + requests) }
}

func asGenerated(*harness.EnvoyConfig) {}

func (m *mode) send(b *testing.B, traffic load.HTTP, count int) (inEnvoy, inServer cost) {
	traffic.Address = m.envoy.Address
	inServer = measure(b, m.serverPIDs, func() (load.Result, error) {
		inEnvoy = measure(b, []int{m.envoy.PID()}, func() (load.Result, error) { return traffic.Run(b.Context(), count) })
		return inEnvoy.Result, nil
	})
	require.Equal(b, count, inEnvoy.Statuses[http.StatusOK]+inEnvoy.Statuses[http.StatusTooManyRequests], inEnvoy.Statuses)
	return inEnvoy, inServer
}

// run measures every mode, and then each one's latency at 2,000 requests a second.
func (p *proxy) run(b *testing.B) {
	each, traffic := *proxied/turns, load.HTTP{Connections: 64, Request: load.Requests(load.Standard(*keyCount))}
	for turn := range turns + 1 {
		for _, m := range p.modes {
			if inEnvoy, inServer := m.send(b, traffic, each); turn > 0 { // the first warms up
				m.inEnvoy += inEnvoy.cpu / turns
				m.inServer += inServer.cpu / turns
				m.perSecond += inEnvoy.PerSecond() / turns
			}
		}
	}
	traffic.Rate, traffic.Connections = 2000, 4
	for _, m := range p.modes {
		paced, _ := m.send(b, traffic, each/2)
		m.latencies = paced.Latencies
		m.counted(each*(turns+1) + each/2)
	}
}

// total is what a user pays for a request: the CPU added to Envoy, and the server's.
func (p *proxy) total(m *mode) float64 { return m.inEnvoy - p.modes[0].inEnvoy + m.inServer }

// report gives each mode's figures, and its total as a ratio to a base's.
func (p *proxy) report(b *testing.B, base *mode) {
	for _, m := range p.modes {
		b.Run(m.name, func(b *testing.B) {
			report(b, m.inEnvoy, "envoy-µs/req")
			report(b, m.inEnvoy-p.modes[0].inEnvoy, "added-µs/req")
			report(b, m.inServer, "server-µs/req")
			reportRatio(b, p.total(m), p.total(base), "total-µs/req")
			report(b, m.perSecond, "req/s")
			reportLatency(b, "request", m.latencies)
		})
	}
}

// What each mode adds to a request through real Envoy, against the empty server or else a -peer.
// Targets against the fastest peer: a ratio of 0.85 through ext_proc and 0.167 through the access log.
func BenchmarkThroughEnvoy(b *testing.B) {
	var peer server
	if *peerAddress != "" {
		peer = findPeer(b, driverCore)
	}
	p := newProxy(b)
	p.addRatewatch(b, "ext-proc", asGenerated)
	p.addRatewatch(b, "ext-proc-lean", asGenerated, "--lean")
	p.addRatewatch(b, "ext-proc-status", asGenerated, "--status")
	p.addRatewatch(b, "blocking", func(c *harness.EnvoyConfig) { c.Filter().Set("observability_mode", "false") })
	p.addRatewatch(b, "access-log", asGenerated, "--intake", "access-log")
	var base *mode
	if *peerAddress != "" {
		peer.showEachKey(b, askPeer(p.bareConfig()).Record(load.WithKey))
		base = p.add(b, "peer", askPeer(p.bareConfig()), peer.pids)
	} else {
		empty, config := startEmptyServer(b, driverCore), p.node.EnvoyConfig(p.upstream)
		config.SendTo(empty.address)
		config.Cluster().Set("circuit_breakers.thresholds", "[{max_requests: 1000000, max_pending_requests: 1000000}]")
		base = p.add(b, "empty-server", config, empty.pids)
	}
	p.run(b)
	p.report(b, base)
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
	intakes, entrants := []string{"ext-proc", "access-log"}, []entrant{standardEntrant(b, peer, call, *requests)}
	for i, count := range []int{*requests, 4 * *requests} {
		node := startNode(b, measuredCore, load.StandardRules)
		entrants = append(entrants, nodeEntrant(b, node, node.Record("--intake", intakes[i]), count))
	}
	costs := inTurns(entrants...)
	for i, intake := range intakes {
		b.Run(intake, func(b *testing.B) {
			spent, base := costs[i+1], costs[0]
			reportRatio(b, spent.cpu, base.cpu, "µs/req")
			report(b, base.cpu/spent.cpu, "speedup")
			reportMemory(b, spent.peak)
			report(b, float64(base.peak)/1e6, "base-peak-MB")
		})
	}
}
