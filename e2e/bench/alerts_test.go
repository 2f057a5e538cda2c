package bench

import (
	"flag"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

var (
	alertCount = flag.Int("alerts", 100_000, "alerts in a storm or a backlog")
	probeTime  = flag.Duration("probe", 10*time.Second, "how long the latency of alerts is sampled")
)

// A key's second request raises a bulk alert, and its third a critical one.
const (
	bulk, critical = "bulk", "critical"
	probeRules     = `
rules:
  - {name: bulk, window: 1h, threshold: 1}
  - {name: critical, window: 1h, threshold: 2, lane: critical}
`
	firstProbeKey = 1 << 30
)

// probe raises a few alerts a second, and times each from its breach to its webhook.
type probe struct {
	mu        sync.Mutex
	breached  map[[2]string]time.Time // by rule and fingerprint, until the webhook comes
	latencies map[string]load.Latencies
	requests  int
}

func newProbe() *probe {
	return &probe{breached: map[[2]string]time.Time{}, latencies: map[string]load.Latencies{}}
}

// nextKey is called just before each request is sent.
func (p *probe) nextKey(int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	key, rule := firstProbeKey+p.requests/3, [...]string{"", bulk, critical}[p.requests%3]
	if p.requests++; rule != "" {
		p.breached[[2]string{rule, harness.Fingerprint(load.Key(key))}] = time.Now()
	}
	return key
}

func (p *probe) receive(hook *harness.Hook) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	alert := [2]string{hook.Data.Rule, hook.Data.Subject["key"]}
	if at, ok := p.breached[alert]; ok {
		p.latencies[alert[0]] = append(p.latencies[alert[0]], hook.Received.Sub(at))
		delete(p.breached, alert)
	}
	return http.StatusOK
}

// run raises 50 alerts of each rule a second.
func (p *probe) run(b *testing.B, node *harness.Node, call *load.Template, d time.Duration) {
	const rate = 3 * 50
	_, err := load.GRPC{Address: node.Listen, Template: call, Keys: p.nextKey, Rate: rate}.Run(b.Context(), int(d.Seconds()*rate)/3*3)
	require.NoError(b, err)
}

// await gives a rule's latencies once all its alerts have come.
func (p *probe) await(b *testing.B, rule string) (latencies load.Latencies) {
	harness.Await(b, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if latencies = p.latencies[rule]; len(latencies) < p.requests/3 {
			return fmt.Errorf("%d %s alerts of %d have come", len(latencies), rule, p.requests/3)
		}
		return nil
	})
	return latencies
}

// raiseBulk raises so many bulk alerts at once.
func raiseBulk(b *testing.B, node *harness.Node, call *load.Template) {
	serverOf(node).drive(b, call, load.Sequence(0, 2), 2**alertCount)
}

// Breach to webhook received, on an idle node. Target: 50 ms at p99.
func BenchmarkAlertLatency(b *testing.B) {
	p := newProbe()
	node := harness.StartNode(b, probeRules+harness.ServeHooks(b, p.receive).Channel())
	p.run(b, node, node.Record(), *probeTime)
	reportLatency(b, critical, p.await(b, critical))
	reportLatency(b, bulk, p.await(b, bulk))
}

// Distinct alerts from breach to accepted. Target: 15,000 a second in at most 300 MB.
func BenchmarkStorm(b *testing.B) {
	tally, number := harness.NewTally(b, *alertCount), harness.KeyNumbers(*alertCount)
	node := harness.StartNode(b, probeRules+harness.ServeHooks(b, func(hook *harness.Hook) int {
		tally.Add(number(hook), hook)
		return http.StatusOK
	}).Channel())
	call := node.Record("--intake", "access-log")
	defer profile(b, node)()
	before, start := harness.UsageOf(b, node.PID()), time.Now()
	raiseBulk(b, node, call)
	tally.Await(*alertCount)
	report(b, float64(*alertCount)/tally.Last().Sub(start).Seconds(), "alerts/s")
	usage := harness.UsageOf(b, node.PID())
	report(b, micros(usage.CPU-before.CPU)/float64(*alertCount), "µs/alert")
	reportMemory(b, usage.Peak)
}

// Critical alerts on a channel whose bulk lane has a backlog, from the moment the storm has been counted. Target: 100 ms at p99.
func BenchmarkCriticalBehindBulk(b *testing.B) {
	for name, hang := range map[string]bool{"backlog": false, "provider-hangs": true} {
		b.Run(name, func(b *testing.B) {
			p := newProbe()
			var bulkCalls atomic.Int64
			endpoint := harness.ServeHooks(b, func(hook *harness.Hook) int {
				if hook.Data.Rule == bulk {
					if bulkCalls.Add(1); hang {
						<-b.Context().Done()
					}
				}
				return p.receive(hook)
			})
			node := harness.StartNode(b, probeRules+"channels: [{name: hook, rate: 1000/s, webhook: "+endpoint.Webhook()+"}]")
			call := node.Record()
			raiseBulk(b, node, node.Record("--intake", "access-log"))
			p.run(b, node, call, *probeTime)
			reportLatency(b, critical, p.await(b, critical))
			report(b, float64(int64(*alertCount)-bulkCalls.Load()), "backlog")
			reportMemory(b, harness.UsageOf(b, node.PID()).Peak)
		})
	}
}
