package bench

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

var (
	watcherCount = flag.Int("watchers", 500_000, "watchers of the topic that is fanned out")
	killHalfway  = flag.Bool("kill", false, "kill ratewatch halfway through a fan-out")
)

const topic = "sku.42"

func importWatchers(b *testing.B, node *harness.Node, count int) time.Duration {
	file := harness.WatchersFile(b, count)
	start := time.Now()
	node.Run("watchers", "import", "--topic", topic, file)
	return time.Since(start)
}

// publish times a call to the API, which a run of the command line would hide.
func publish(b *testing.B, node *harness.Node, topic string, version int) time.Duration {
	event := fmt.Sprintf(`{"topic": %q, "version": %d, "value": 3999}`, topic, version)
	request, err := http.NewRequestWithContext(b.Context(), http.MethodPost, "http://"+node.Admin+"/v1/events", strings.NewReader(event))
	require.NoError(b, err)
	request.Header = http.Header{"Authorization": {"Bearer " + node.Token()}, "Content-Type": {"application/json"}}
	start := time.Now()
	response, err := http.DefaultClient.Do(request)
	require.NoError(b, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(b, err)
	require.Less(b, response.StatusCode, 300, string(answer))
	return time.Since(start)
}

// One event to many watchers, checked at the receiver, while other events are published and alerts raised.
// Targets: importing 300,000 a second; sending 30,000 on SQLite and 20,000 on PostgreSQL, in at most 300 MB;
// at p99, 20 ms to publish, 100 ms for a critical alert and 1 s for a bulk one. The full run is
//
//	go test ./e2e/bench -run '^$' -bench FanOut/sqlite -benchtime 1x -timeout 0 -watchers 10000000 -kill
func BenchmarkFanOut(b *testing.B) {
	for _, store := range harness.Stores {
		b.Run(store, func(b *testing.B) {
			f := startFanOut(b, store)
			report(b, float64(*watcherCount)/importWatchers(b, f.node, *watcherCount).Seconds(), "imports/s")
			defer profile(b, f.node)()
			start := time.Now()
			f.publishes = append(f.publishes, publish(b, f.node, topic, 1))
			if *killHalfway {
				f.probeUntil(b, *watcherCount/2)
				f.node.Kill()
				f.node.Start()
			}
			f.probeUntil(b, *watcherCount)
			_, repeats := f.tally.Counts()
			report(b, float64(*watcherCount)/f.tally.Last().Sub(start).Seconds(), "deliveries/s")
			report(b, float64(repeats), "repeats")
			reportMemory(b, f.peak)
			reportLatency(b, "publish", f.publishes)
			reportLatency(b, critical, f.probe.await(b, critical))
			reportLatency(b, bulk, f.probe.await(b, bulk))
		})
	}
}

type fanOut struct {
	node      *harness.Node
	call      *load.Template
	tally     *harness.Tally
	probe     *probe
	publishes load.Latencies
	peak      int
}

func startFanOut(b *testing.B, store string) *fanOut {
	f := &fanOut{tally: harness.NewTally(b, *watcherCount), probe: newProbe()}
	endpoint := harness.ServeHooks(b, func(hook *harness.Hook) int {
		if hook.Type != harness.Event {
			return f.probe.receive(hook)
		}
		f.tally.Add(harness.WatcherNumber(hook), hook)
		return http.StatusOK
	})
	f.node = harness.StartNode(b, probeRules+harness.StoreSettings(b, store)+endpoint.Channel())
	f.call = f.node.Record()
	return f
}

// probeUntil samples latencies until so many watchers have been reached.
func (f *fanOut) probeUntil(b *testing.B, reached int) {
	start := time.Now()
	for distinct := 0; distinct < reached; distinct, _ = f.tally.Counts() {
		f.probe.run(b, f.node, f.call, 60*time.Millisecond)
		f.publishes = append(f.publishes, publish(b, f.node, "sku.other", len(f.publishes)))
		require.Less(b, min(time.Since(start), time.Since(f.tally.Last())), time.Minute, "stuck at %d watchers", distinct)
	}
	f.tally.Await(reached)
	f.probe.await(b, critical)
	f.probe.await(b, bulk)
	f.peak = max(f.peak, harness.UsageOf(b, f.node.PID()).Peak)
}

// A fan-out on a channel limited to 10,000 a second. Target: within 2% under that, and never over.
// The busiest second is measured at the receiver, so it includes any requests that were delayed into it.
func BenchmarkChannelRate(b *testing.B) {
	const limit = 10_000
	count := max(*watcherCount/5, 2*limit)
	tally := harness.NewTally(b, count)
	var mu sync.Mutex
	var arrivals []time.Time
	endpoint := harness.ServeHooks(b, func(hook *harness.Hook) int {
		mu.Lock()
		defer mu.Unlock()
		arrivals = append(arrivals, hook.Received)
		tally.Add(harness.WatcherNumber(hook), hook)
		return http.StatusOK
	})
	node := harness.StartNode(b, fmt.Sprintf("channels: [{name: hook, rate: %d/s, webhook: %s}]", limit, endpoint.Webhook()))
	importWatchers(b, node, count)
	publish(b, node, topic, 1)
	tally.Await(count)

	mu.Lock()
	defer mu.Unlock()
	slices.SortFunc(arrivals, time.Time.Compare)
	busiest := 0
	for first, at := range arrivals {
		end, _ := slices.BinarySearchFunc(arrivals, at.Add(time.Second), time.Time.Compare)
		busiest = max(busiest, end-first)
	}
	reportRatio(b, float64(len(arrivals)-1)/arrivals[len(arrivals)-1].Sub(arrivals[0]).Seconds(), limit, "deliveries/s")
	report(b, float64(busiest), "busiest-second")
}
