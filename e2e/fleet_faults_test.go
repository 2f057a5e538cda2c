package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

// outlast is long enough for an alert whose traffic went unseen to seem over.
const outlast = steadyWindow + steadyCooldown + time.Second

func TestFleetLosesEachNodeAndEnvoyInTurn(t *testing.T) {
	t.Parallel()
	f := startFleet(t, testenv.StartValkey(t).URL, testenv.Postgres(t), steadyRules)
	tr, a, b, c := startTraffic(f), f.members[0], f.members[1], f.members[2]

	a.Kill()
	tr.offend("while-a-node-is-dead")()
	a.Start()

	b.Freeze()
	tr.offend("while-a-node-is-frozen")()
	time.Sleep(steadyWindow)
	b.Thaw()

	c.envoy.Freeze()
	tr.offend("while-an-envoy-is-frozen")()
	c.envoy.Thaw()
	tr.mu.Lock()
	require.Zero(t, tr.failed)
	tr.mu.Unlock()

	c.envoy.Kill()
	tr.offend("while-an-envoy-is-dead")()
	c.envoy = c.proxy.Start()

	tr.offend("on-those-that-came-back", a, c)()
	tr.finish(t)
}

func TestFleetLosesEachStoreInTurn(t *testing.T) {
	t.Parallel()
	counters, database := testenv.StartValkey(t), testenv.StartPostgres(t, "fsync=off")
	f := startFleet(t, counters.URL, database.URL, steadyRules)
	tr, a := startTraffic(f), f.members[0]

	withoutValkey := func(name string, lose, restore func(), lasting time.Duration) {
		lose()
		over, spread := time.After(lasting), tr.offend("spread-while-valkey-is-"+name)
		tr.offend("on-one-node-while-valkey-is-"+name, a, a)()
		f.awaitDegraded(1)
		<-over
		restore()
		f.awaitDegraded(0)
		spread()
	}
	withoutValkey("frozen", counters.Freeze, counters.Thaw, outlast)
	withoutValkey("dead", counters.Kill, counters.Restart, 0)

	withoutPostgres := func(name string, lose, restore func(), lasting time.Duration) {
		lose()
		key := "while-postgres-is-" + name
		over, await := time.After(lasting), tr.offend(key)
		a.AwaitLog(harness.Fingerprint(key))
		<-over
		restore()
		await()
	}
	withoutPostgres("frozen", database.Freeze, database.Thaw, outlast)
	withoutPostgres("dead", database.Kill, database.Restart, 0)
	require.Zero(t, tr.finish(t))
}

// The node has never reached Valkey, so only the database can say that it is there.
func TestFleetJudgesNoRatioWithoutTheSuccessesOfANodeThatIsCutOff(t *testing.T) {
	t.Parallel()
	counters := testenv.StartValkey(t)
	var parted atomic.Bool
	parted.Store(true)
	url := startRelay(t, counters.Addr, func([]byte) {
		for parted.Load() && t.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}, func([]byte) {})
	f := newFleet(t, url, testenv.Postgres(t), "rules: [{name: failing, window: 1h, threshold: 5, ratio: {over: 50%}}]")
	cutOff := f.add()
	cutOff.start()
	f.awaitDegraded(1)
	cutOff.take(20, "innocent")

	f.counters = counters.URL
	other := f.add()
	other.start()
	time.Sleep(3 * time.Second) // for each to have spoken to the database
	for _, key := range []string{"innocent", "offender"} {
		other.send(other.envoy, 6, keyed(key, "/status/503"), http.StatusServiceUnavailable)
	}
	time.Sleep(2 * time.Second)
	parted.Store(false)
	f.requireFired(keyAlert("failing", "offender", 6))
}

func TestFleetThroughAValkeyFailover(t *testing.T) {
	t.Parallel()
	primary := testenv.StartValkey(t, "--repl-diskless-sync-delay", "0")
	host, port, _ := net.SplitHostPort(primary.Addr)
	awaitOutput(testenv.StartValkey(t, "--replicaof", host, port).Process, "Finished with success")
	own, path := testenv.FreePort(t), filepath.Join(testenv.TempDir(t), "sentinel.conf")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "bind %s\nport %d\nsentinel monitor counts %[1]s %[3]s 1\n"+
		"sentinel down-after-milliseconds counts 3000\nsentinel failover-timeout counts 10000\n", host, own, port), 0o600))
	sentinel := testenv.Start(t, exec.Command(testenv.Valkey(t), path, "--sentinel"))
	awaitOutput(sentinel, "+slave")
	f := startFleet(t, fmt.Sprintf("redis://%s:%d?master_set=counts", host, own), testenv.Postgres(t), steadyRules)
	tr := startTraffic(f)

	primary.Freeze() // harder than a kill, as its connections stay open
	tr.offend("during-the-failover")()
	awaitOutput(sentinel, "+switch-master")
	primary.Thaw()
	tr.offend("while-the-old-primary-is-back")()
	f.awaitDegraded(0)
	require.Zero(t, tr.finish(t))
}

func awaitOutput(process *testenv.Process, text string) {
	process.Await(func() error {
		if !strings.Contains(process.Log(), text) {
			return fmt.Errorf("the log does not say %q", text)
		}
		return nil
	})
}

func TestFleetThroughARolloutAndScaling(t *testing.T) {
	t.Parallel()
	f := startFleet(t, testenv.StartValkey(t).URL, testenv.Postgres(t), steadyRules)
	tr := startTraffic(f)

	f.rules = "rules: [{name: new, window: 1m, threshold: 1000}, " + strings.Replace(steadyRule, "threshold: 10", "threshold: 11", 1) + "]"
	for i, m := range f.members {
		require.NoError(t, m.Stop())
		m.configure(f.settings())
		m.Start()
		tr.offend(fmt.Sprint("after-restart-", i))()
	}

	// A node without the rule takes on the open alerts as it starts, and sees no count that would keep them open.
	f.rules = "rules: [{name: new, window: 1m, threshold: 1000}]"
	stranger := f.add()
	stranger.start()
	over := time.After(outlast)
	f.rules = steadyRules
	added := f.add()
	added.start()
	tr.offend("partly-on-a-new-node", f.members[0], added)()
	<-over
	require.NoError(t, stranger.Stop())
	require.NoError(t, f.members[1].Stop())
	tr.offend("after-scaling-down")()
	require.Zero(t, tr.finish(t))
}
