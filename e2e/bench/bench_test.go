// Package bench measures the built binary against the project's speed targets. It needs Linux and two cores.
//
//	go test ./e2e/bench -run '^$' -bench . -benchtime 1x
//
// Each benchmark runs its load once. It reports its figure and, where the target is a ratio, the
// baseline from the same run and that ratio. Sizes are flags: see `go test ./e2e/bench -args -help`.
package bench

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

var (
	keyCount = flag.Int("keys", 1_000_000, "keys in the standard load")
	requests = flag.Int("requests", 1_000_000, "requests measured, after each key has been seen once")
	profiles = flag.String("profiles", "", "a `folder` for CPU profiles of ratewatch under the standard load")
)

// What is measured has one core, and whatever drives it has the other.
const measuredCore, driverCore = 0, 1

// pinDriver builds ratewatch, while it still has both cores to do so, and moves this process to its own.
func pinDriver(b *testing.B) {
	testenv.Ratewatch(b)
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0)) // or the runtime would follow the pinning, in the midst of a run
	harness.Pin(b, os.Getpid(), driverCore)
}

func startNode(b *testing.B, core int, settings string) *harness.Node {
	node := harness.NewNode(b)
	node.Prefix = harness.OnCore(b, core)
	node.Configure(settings)
	node.Start()
	return node
}

// server is a gRPC server that load can be sent to.
type server struct {
	address string
	pids    []int
}

func serverOf(node *harness.Node) server { return server{node.Listen, []int{node.PID()}} }

func startEmptyServer(b *testing.B, core int) server {
	binary, address := filepath.Join(testenv.Root(b), "bin", "emptyserver"), testenv.FreeAddr(b)
	testenv.Output(b, exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../load/emptyserver"))
	process := testenv.Start(b, harness.Command(harness.OnCore(b, core), binary, address))
	process.AwaitListening(address)
	return server{address, []int{process.PID()}}
}

// cost is what some load cost the processes that took it.
type cost struct {
	load.Result
	cpu  float64 // microseconds a request
	peak int     // bytes resident
}

func measure(b *testing.B, pids []int, run func() (load.Result, error)) cost {
	before := harness.UsageOf(b, pids...)
	result, err := run()
	require.NoError(b, err)
	after := harness.UsageOf(b, pids...)
	return cost{result, micros(after.CPU-before.CPU) / float64(result.Requests), after.Peak}
}

// drive sends calls as fast as the server takes them.
func (s server) drive(b *testing.B, call *load.Template, keys load.Keys, count int) cost {
	return measure(b, s.pids, func() (load.Result, error) {
		return load.GRPC{Address: s.address, Template: call, Keys: keys}.Run(b.Context(), count)
	})
}

// showEachKey is the first part of the standard load.
func (s server) showEachKey(b *testing.B, call *load.Template) {
	s.drive(b, call, load.Sequence(0, 1), *keyCount)
}

// baseline is the empty server's cost, for a load that cannot take turns with it.
func baseline(b *testing.B, node *harness.Node) cost { return inTurns(emptyEntrant(b, node))[0] }

// report replaces the time an operation, which means nothing here, with a figure.
func report(b *testing.B, figure float64, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(figure, unit)
}

func reportRatio(b *testing.B, figure, base float64, unit string) {
	report(b, figure, unit)
	report(b, base, "base-"+unit)
	report(b, figure/base, "ratio")
}

func reportLatency(b *testing.B, name string, latencies load.Latencies) {
	require.NotEmpty(b, latencies, name)
	report(b, micros(latencies.Percentile(50))/1000, name+"-p50-ms")
	report(b, micros(latencies.Percentile(99))/1000, name+"-p99-ms")
}

func reportMemory(b *testing.B, bytes int) { report(b, float64(bytes)/1e6, "peak-MB") }

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
