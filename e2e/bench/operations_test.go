package bench

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

var ruleCount = flag.Int("rules", 10, "rules in the benchmarks of operations and of many rules")

func timed(b *testing.B, name string, job func()) {
	start := time.Now()
	job()
	report(b, micros(time.Since(start))/1000, name+"-ms")
}

// routeRules is a long window that every key has, and rules for routes that the load does not use.
func routeRules(count int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "max_subjects: %d\n%s\n  - {name: hourly, window: 1h, threshold: 100000}\n", 2**keyCount, load.StandardRules)
	for i := range count - 3 {
		fmt.Fprintf(&text, "  - {name: route-%d, window: 1m, threshold: 100, when: {route: [/v1/other/%[1]d]}}\n", i)
	}
	return text.String()
}

// Rules for other routes, as a ratio to the standard two, through the access log, where they show most.
func BenchmarkManyRules(b *testing.B) {
	compareRules(b, "access-log", routeRules(*ruleCount), routeRules(3))
}

func plansFile(b *testing.B, node *harness.Node, fingerprint func(key string) string) {
	file, err := os.Create(filepath.Join(node.Dir, "plans.csv"))
	require.NoError(b, err)
	out := bufio.NewWriter(file)
	fmt.Fprintln(out, "key,customer,plan")
	for i := range *keyCount {
		fmt.Fprintf(out, "%s,customer-%d,pro\n", fingerprint(load.Key(i)), i/4)
	}
	require.NoError(b, out.Flush())
	require.NoError(b, file.Close())
}

// What an operator waits for, on a node that holds -keys keys and -rules rules.
func BenchmarkOperations(b *testing.B) {
	node := harness.NewNode(b)
	node.Configure(routeRules(*ruleCount))
	node.Run("version") // builds the binary
	timed(b, "first-start", node.Start)
	serverOf(node).showEachKey(b, node.Record("--intake", "access-log"))
	node.AwaitRequests(*keyCount)
	reportMemory(b, harness.UsageOf(b, node.PID()).Peak)

	for _, path := range []string{"/metrics", "/v1/status", "/v1/top", "/v1/survey", "/v1/alerts", "/v1/lanes"} {
		timed(b, "get-"+filepath.Base(path), func() { node.Get(path) })
	}
	for _, command := range []string{
		"version", "check", "envoy-config", "fingerprint a-key", "suggest", "publish --topic a --version 1 --value 1",
		"deliveries list", "watchers list --topic a", "silence add --rule burst --for 1h",
	} {
		timed(b, "run-"+strings.Fields(command)[0], func() { node.Run(strings.Fields(command)...) })
	}
	timed(b, "reload", func() { node.Signal(syscall.SIGHUP); node.AwaitLog("was reloaded") })
	timed(b, "stop", func() { require.NoError(b, node.Stop()) })
	snapshot, err := os.Stat(filepath.Join(node.DataDir, "counts"))
	require.NoError(b, err)
	report(b, float64(snapshot.Size())/1e6, "snapshot-MB")
	timed(b, "restart", node.Start)
	require.EqualValues(b, *keyCount, node.Metric("ratewatch_subjects"))

	plansFile(b, node, harness.Fingerprint)
	timed(b, "reload-plans", func() { node.Configure("plans: plans.csv\n" + routeRules(*ruleCount)); node.AwaitLog("was reloaded") })
}
