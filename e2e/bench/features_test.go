package bench

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

const (
	keySecret = "a secret for the benchmark's keys"
	// everything gives the standard load's rules each setting that a request pays for.
	everything = `
plans: plans.csv
key: {secret: "` + keySecret + `"}
routes: ["/v1/orders/{id}", "/v1/orders/{id}/items", "/v1/customers/{id}"]
rules:
  - {name: burst, window: 1s, threshold: 10, thresholds: {plan: {pro: 50}}, when: {route: ["/v1/orders/{id}"]}, lane: critical}
  - {name: sustained, window: 10s, threshold: 50, thresholds: {plan: {pro: 250}}, levels: [{at: 80%}, {at: 100%}], publish: true}
`
	unsampled = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00"
	sampled   = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
)

func secretFingerprint(key string) string {
	mac := hmac.New(sha256.New, []byte(keySecret))
	mac.Write([]byte(key))
	return fmt.Sprintf("%x", mac.Sum(nil))
}

// startEverything starts a node with plans for every key, a key secret, templates, levels, a channel and OTLP export.
// It counts the bytes of spans that the node exports.
func startEverything(b *testing.B, spanBytes *atomic.Int64) *harness.Node {
	collector := harness.Serve(b, func(_ http.ResponseWriter, r *http.Request) {
		if size, _ := io.Copy(io.Discard, r.Body); r.URL.Path == "/v1/traces" {
			spanBytes.Add(size)
		}
	})
	node := harness.NewNode(b)
	node.Prefix, node.Env = harness.OnCore(b, measuredCore), []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + collector}
	plansFile(b, node, secretFingerprint)
	node.Configure(everything + harness.ServeHooks(b, func(*harness.Hook) int { return http.StatusOK }).Channel())
	node.Start()
	return node
}

// tracedEntrant is the standard load through ext_proc, from an Envoy that samples one request in a hundred.
func tracedEntrant(b *testing.B, node *harness.Node) entrant {
	call := func(parent string) *load.Template {
		config := node.EnvoyConfig(harness.StartUpstream(b))
		config.Filter().Set("grpc_service.initial_metadata", "[{key: traceparent, value: "+parent+"}]")
		return config.Record(load.WithKey)
	}
	e, few := nodeEntrant(b, node, call(unsampled), *requests), standardEntrant(b, serverOf(node), call(sampled), 0)
	most := e.turn
	e.turn = func(count int) cost {
		return measure(b, e.pids, func() (load.Result, error) {
			return load.Result{Requests: count, Elapsed: few.turn(count/100).Elapsed + most(count-count/100).Elapsed}, nil
		})
	}
	return e
}

// The standard load with everything switched on and a console open. Targets: those of ExtProc and AccessLog.
func BenchmarkEverythingOn(b *testing.B) {
	pinDriver(b)
	var spanBytes atomic.Int64
	byProc, byLog := startEverything(b, &spanBytes), startEverything(b, &spanBytes)
	entrants := []entrant{
		tracedEntrant(b, byProc), nodeEntrant(b, byLog, byLog.Record("--intake", "access-log"), 4**requests), emptyEntrant(b, byProc),
	}
	defer openConsole(b, byProc)()
	defer openConsole(b, byLog)()
	defer profile(b, byLog)()
	costs := inTurns(entrants...)
	require.Positive(b, spanBytes.Load())
	require.Contains(b, byLog.Get("/v1/top"), "customer-")
	for i, name := range []string{"ext-proc", "access-log"} {
		b.Run(name, func(b *testing.B) {
			reportRatio(b, costs[i].cpu, costs[2].cpu, "µs/req")
			reportMemory(b, costs[i].peak)
		})
	}
}
