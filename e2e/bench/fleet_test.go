package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
	"golang.org/x/sync/errgroup"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

// fleet is nodes and their Valkey on the measured core. PostgreSQL is on the other.
type fleet struct {
	b      *testing.B
	nodes  []*harness.Node
	valkey *testenv.Server
	client valkey.Client
}

func startFleet(b *testing.B, size int, settings string) *fleet {
	f := &fleet{b: b, valkey: testenv.StartValkey(b)}
	harness.Pin(b, f.valkey.PID(), measuredCore)
	var err error
	f.client, err = valkey.NewClient(valkey.ClientOption{InitAddress: []string{f.valkey.Addr}, DisableCache: true})
	require.NoError(b, err)
	b.Cleanup(f.client.Close)
	settings += fmt.Sprintf("\nfleet: {counters: %q, database: %q}", f.valkey.URL, testenv.StartPostgres(b).URL)
	for range size {
		f.nodes = append(f.nodes, startNode(b, measuredCore, settings))
	}
	return f
}

// info reads a figure of Valkey's own.
func (f *fleet) info(name string) float64 {
	text, err := f.client.Do(f.b.Context(), f.client.B().Info().Build()).ToString()
	require.NoError(f.b, err)
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), name+":"); ok {
			figure, err := strconv.ParseFloat(value, 64)
			require.NoError(f.b, err)
			return figure
		}
	}
	require.Fail(f.b, "Valkey does not report "+name)
	return 0
}

// drive gives each node an equal slice of the requests, and returns once their counts have all reached Valkey.
func (f *fleet) drive(call *load.Template, keys load.Keys, count int) (load.Result, error) {
	each, picked := count/len(f.nodes), make([]int, count)
	for i := range picked {
		picked[i] = keys(i)
	}
	var group errgroup.Group
	began := time.Now()
	for n, node := range f.nodes {
		group.Go(func() error {
			_, err := load.GRPC{Address: node.Listen, Template: call, Keys: func(i int) int { return picked[n*each+i] }}.Run(f.b.Context(), each)
			return err
		})
	}
	err := group.Wait()
	result := load.Result{Requests: each * len(f.nodes), Elapsed: time.Since(began)}
	// Nodes with nothing left to flush send a few commands a flush, and some more once a second.
	for sent := math.MaxFloat64; sent > 100*float64(len(f.nodes)); {
		before := f.info("total_commands_processed")
		time.Sleep(200 * time.Millisecond)
		sent = f.info("total_commands_processed") - before
	}
	return result, err
}

func (f *fleet) metric(name string) (sum float64) {
	for _, node := range f.nodes {
		sum += node.Metric(name)
	}
	return sum
}

// cost reports what some traffic costs Valkey, and gives what it costs the nodes and Valkey together.
func (f *fleet) cost(call *load.Template, keys load.Keys, count int) cost {
	b, pids := f.b, []int{f.valkey.PID()}
	for _, node := range f.nodes {
		pids = append(pids, node.PID())
	}
	seen, commands, valkeyCPU := f.metric("ratewatch_requests_total"), f.info("total_commands_processed"), harness.UsageOf(b, pids[0]).CPU
	wait := profile(b, f.nodes[0])
	spent := measure(b, pids, func() (load.Result, error) { return f.drive(call, keys, count) })
	wait()
	requests := float64(spent.Requests)
	report(b, micros(harness.UsageOf(b, pids[0]).CPU-valkeyCPU)/requests, "valkey-µs/req")
	report(b, (f.info("total_commands_processed")-commands)/requests, "commands/req")
	report(b, spent.PerSecond(), "req/s")
	require.Equal(b, seen+requests, f.metric("ratewatch_requests_total"))
	require.Zero(b, f.metric("ratewatch_fleet_overflowed_total"), "counts that were not flushed would flatter the cost")
	return spent
}

// reportBytes divides what Valkey holds among its subjects, if there are enough for the rest not to matter.
func (f *fleet) reportBytes(empty float64) {
	keys, err := f.client.Do(f.b.Context(), f.client.B().Dbsize().Build()).AsInt64()
	require.NoError(f.b, err)
	if keys > 10_000 {
		report(f.b, (f.held()-empty)/float64(keys), "valkey-B/key")
	}
}

func (f *fleet) held() float64 { return f.info("used_memory") - f.info("mem_clients_normal") }

// The standard load shared among the nodes, and other shapes of it. Target: nodes and Valkey together at a
// ratio of at most 1.3 to the empty server.
func BenchmarkFleet(b *testing.B) {
	pinDriver(b)
	recorder := harness.NewNode(b)
	recorder.Configure(load.StandardRules)
	call, base := recorder.Record(), baseline(b, recorder)
	for _, size := range []int{3, 10} {
		for _, shape := range []struct {
			name string
			keys load.Keys
		}{{"even", load.Standard(*keyCount)}, {"skewed", load.Skewed(*keyCount)}, {"hot-key", load.One(0)}} {
			b.Run(fmt.Sprintf("%d-nodes-%s", size, shape.name), func(b *testing.B) {
				f := startFleet(b, size, load.StandardRules)
				empty := f.held()
				if shape.name == "even" {
					_, err := f.drive(call, load.Sequence(0, 1), *keyCount)
					require.NoError(b, err)
				}
				reportRatio(b, f.cost(call, shape.keys, *requests).cpu, base.cpu, "µs/req")
				f.reportBytes(empty)
			})
		}
	}
}

// From the request that takes the sum of three slices over a threshold to its webhook. Target: 300 ms.
func BenchmarkFleetAlert(b *testing.B) {
	pinDriver(b)
	arrived := make(chan time.Time, 1)
	f := startFleet(b, 3, "rules: [{name: spread, window: 1h, threshold: 2}]"+harness.ServeHooks(b, func(hook *harness.Hook) int {
		arrived <- hook.Received
		return http.StatusOK
	}).Channel())
	call := f.nodes[0].Record()
	var latencies load.Latencies
	for key, end := 0, time.Now().Add(*probeTime); time.Now().Before(end); key++ {
		time.Sleep(rand.N(100 * time.Millisecond)) // or each would begin just after a flush
		var breached time.Time
		for _, node := range f.nodes {
			breached = time.Now()
			_, err := load.GRPC{Address: node.Listen, Template: call, Keys: load.One(key)}.Run(b.Context(), 1)
			require.NoError(b, err)
		}
		require.Eventually(b, func() bool { return len(arrived) > 0 }, time.Minute, 10*time.Millisecond)
		latencies = append(latencies, (<-arrived).Sub(breached))
	}
	reportLatency(b, "alert", latencies)
}
