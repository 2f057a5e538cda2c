package bench

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

// The standard load while a console is open, as a ratio to the same node with none. Rounds alternate, so that
// drift falls on both. Target: a ratio of 1, within the machine's noise.
func BenchmarkOpenConsole(b *testing.B) {
	const rounds = 4
	pinDriver(b)
	node := startNode(b, measuredCore, load.StandardRules)
	call := node.Record()
	serverOf(node).showEachKey(b, call)
	round := func() float64 { return serverOf(node).drive(b, call, load.Standard(*keyCount), *requests/rounds).cpu }
	var open, closed float64
	var refreshes load.Latencies
	for range rounds {
		closed += round()
		closeConsole := openConsole(b, node)
		open += round()
		refreshes = append(refreshes, closeConsole()...)
	}
	require.Contains(b, node.Get("/v1/top"), "sha256:")
	reportRatio(b, open/rounds, closed/rounds, "µs/req")
	reportLatency(b, "refresh", refreshes)
}

// openConsole asks for what the overview does, the costliest view, and as often. A browser would take the driver's core.
func openConsole(b *testing.B, node *harness.Node) (closeConsole func() load.Latencies) {
	ctx, cancel := context.WithCancel(b.Context())
	var refreshes load.Latencies
	var polling sync.WaitGroup
	polling.Go(func() {
		for ctx.Err() == nil {
			began := time.Now()
			for _, path := range []string{"status", "alerts?limit=1", "alerts?limit=100", "top", "lanes"} {
				node.Get("/v1/" + path)
			}
			refreshes = append(refreshes, time.Since(began))
			select {
			case <-ctx.Done():
			case <-time.After(2 * time.Second):
			}
		}
	})
	return func() load.Latencies {
		cancel()
		polling.Wait()
		return refreshes
	}
}
