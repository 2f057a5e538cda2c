//go:build soak

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

var soakLength = flag.Duration("soak", 30*time.Minute, "how long the soak test runs: 5m at least, for anything to level off")

const (
	soakRound     = 10 * time.Second
	soakStormKeys = 2000
	soakLimit     = 3
)

// soakSettings differ from round to round, in a rule that never fires.
func soakSettings(round int, endpoint harness.Endpoint) string {
	return fmt.Sprintf(`
max_subjects: 50000
retention: 30s
rules:
  - {name: limit, window: 10s, threshold: %d, cooldown: 2s}
  - {name: changing, window: %ds, threshold: 1000000, per: [key, route]}`, soakLimit, 10+round) + endpoint.Channel()
}

// flaky refuses one webhook in ten, is slow with one in a hundred, and is down for 3 s of each minute.
func flaky(accept func(*harness.Hook)) func(*harness.Hook) int {
	return func(hook *harness.Hook) int {
		luck := rand.IntN(100)
		if luck < 10 || hook.Received.Second() < 3 {
			return http.StatusInternalServerError
		}
		if luck == 99 {
			time.Sleep(500 * time.Millisecond)
		}
		accept(hook)
		return http.StatusOK
	}
}

// Each round has a reload and a storm, over steady traffic in which every key is new.
func TestSoak(t *testing.T) {
	rounds := int(*soakLength / soakRound)
	alerts := rounds * soakStormKeys
	tallies := map[string]*harness.Tally{harness.Firing: harness.NewTally(t, alerts), harness.Resolved: harness.NewTally(t, alerts)}
	number := harness.KeyNumbers(alerts)
	endpoint := harness.ServeHooks(t, flaky(func(hook *harness.Hook) { tallies[hook.Type].Add(number(hook), hook) }))
	w := &watch{Node: harness.StartNode(t, soakSettings(0, endpoint)), t: t}
	churnEnvoy, stormEnvoy := w.StartEnvoy("--intake", accessLog), w.StartEnvoy()
	stop := inBackground(t, load.HTTP{Address: churnEnvoy.Address, Connections: 8, Rate: 2000, Request: load.Requests(load.Sequence(alerts, 1))})

	samples := map[string][]int{}
	ticker := time.NewTicker(soakRound)
	defer ticker.Stop()
	for round := range rounds {
		keys := load.Sequence(round*soakStormKeys, soakLimit+1)
		result, err := load.HTTP{Address: stormEnvoy.Address, Connections: 16, Request: load.Requests(keys)}.Run(t.Context(), soakStormKeys*(soakLimit+1))
		require.NoError(t, err)
		requireUnharmed(t, result)
		w.reload(func() { w.Configure(soakSettings(round+1, endpoint)) })
		<-ticker.C
		sample := w.footprint()
		t.Logf("round %d of %d: %v", round+1, rounds, sample)
		for name, value := range sample {
			samples[name] = append(samples[name], value)
		}
	}

	churned := stop()
	requireUnharmed(t, churned)
	w.AwaitRequests(churned.Requests + alerts*(soakLimit+1))
	for kind, tally := range tallies {
		harness.AwaitFor(t, 15*time.Minute, func() error { // the unluckiest have backed off a long way
			if distinct, _ := tally.Counts(); distinct < alerts {
				return fmt.Errorf("%d webhooks of type %s have come, want %d", distinct, kind, alerts)
			}
			return nil
		})
		tally.Await(alerts)
	}
	for name, values := range samples {
		middle, last := mean(values[rounds/3:rounds*2/3]), mean(values[rounds*2/3:])
		require.Less(t, last, middle*1.15, "%s has not levelled off: %v", name, values)
	}
}

// footprint measures what must not keep growing.
func (w *watch) footprint() map[string]int {
	var goroutines, disk int
	_, err := fmt.Fscanf(strings.NewReader(w.Get("/debug/pprof/goroutine?debug=1")), "goroutine profile: total %d", &goroutines)
	require.NoError(w.t, err)
	files, err := filepath.Glob(w.database() + "*")
	require.NoError(w.t, err)
	for _, file := range files {
		info, err := os.Stat(file)
		require.NoError(w.t, err)
		disk += int(info.Size())
	}
	return map[string]int{"memory": harness.UsageOf(w.t, w.PID()).Resident, "goroutines": goroutines, "database": disk}
}

func mean(values []int) float64 {
	sum := 0
	for _, value := range values {
		sum += value
	}
	return float64(sum) / float64(len(values))
}
