package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

const (
	steadyWindow, steadyCooldown = 3 * time.Second, 5 * time.Second
	steadyThreshold              = 10
	steadyRule                   = "{name: steady, window: 3s, threshold: 10, cooldown: 5s}"
	steadyRules                  = "rules: [" + steadyRule + "]"
	// steadyGap after each response keeps one client just within the rule, however loaded the machine.
	steadyGap = steadyWindow/steadyThreshold + 10*time.Millisecond
)

// traffic is steady clients of a fleet, with a record of every request from which to count exactly.
type traffic struct {
	*fleet
	stopped <-chan struct{}
	stop    func()
	clients sync.WaitGroup

	offenders []string

	mu       sync.Mutex
	requests map[string][]span // by key
	failed   int
}

// span holds the moment at which Envoy received a request.
type span struct{ sent, answered time.Time }

// startTraffic starts innocents, whom counting any slice twice or bunching any delay would put over the threshold,
// and waits for a first offender's alert.
func startTraffic(f *fleet) *traffic {
	ctx, cancel := context.WithCancel(f.t.Context())
	tr := &traffic{fleet: f, stopped: ctx.Done(), requests: map[string][]span{}}
	tr.stop = func() { cancel(); tr.clients.Wait() }
	members := f.members
	for i, m := range members {
		tr.repeat(func(turn int) { tr.request(fmt.Sprint("roaming-innocent-", i), members[turn%len(members)]) })
		tr.repeat(func(int) { tr.request(fmt.Sprint("settled-innocent-", i), m) })
	}
	tr.offend("from-the-start")()
	return tr
}

// repeat takes a step, with steadyGap after each, until the traffic stops.
func (tr *traffic) repeat(step func(i int)) {
	tr.clients.Go(func() {
		for i := 0; ; i++ {
			step(i)
			select {
			case <-tr.stopped:
				return
			case <-time.After(steadyGap):
			}
		}
	})
}

func (tr *traffic) request(key string, to *member) {
	sent := time.Now()
	result, _ := load.HTTP{Address: to.proxy.Address, Request: always(load.WithKey(key))}.Run(context.Background(), 1)
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.requests[key] = append(tr.requests[key], span{sent, time.Now()})
	tr.failed += 1 - result.Statuses[http.StatusOK]
}

// offend starts a client of a key on each of the members, by default all, so that it takes two slices to be over.
// They do not wait for answers, so a loaded machine cannot slow them. What it gives waits for the alert.
func (tr *traffic) offend(key string, members ...*member) (await func()) {
	if members == nil {
		members = tr.members
	}
	for _, m := range members {
		tr.repeat(func(int) { tr.clients.Go(func() { tr.request(key, m) }) })
	}
	tr.offenders = append(tr.offenders, key)
	return func() { tr.awaitAlert(harness.Firing, key) }
}

// peak is the most requests that can have been in one window.
func peak(requests []span) (most int) {
	for _, first := range requests {
		count := 0
		for _, other := range requests {
			if !other.answered.Before(first.answered) && other.sent.Before(first.answered.Add(steadyWindow)) {
				count++
			}
		}
		most = max(most, count)
	}
	return most
}

// finish stops the traffic, and holds every alert against the record: one for each offender, ended only once the
// offence had, and none for anyone else. It gives how many requests failed.
func (tr *traffic) finish(t *testing.T) (failed int) {
	time.Sleep(steadyCooldown) // for a wrong recovery to show
	require.Empty(t, tr.hooks.Hooks(harness.Resolved))
	tr.stop()
	ended := tr.awaitDistinct(len(tr.offenders), harness.Resolved)
	fired := tr.awaitDistinct(len(tr.offenders), harness.Firing)
	require.Len(t, ended, len(fired))
	for key, requests := range tr.requests {
		var alerts []*harness.Hook
		for _, hook := range slices.Concat(fired, ended) {
			if hook.Data.Subject["key"] == harness.Fingerprint(key) {
				alerts = append(alerts, hook)
				require.LessOrEqual(t, int(hook.Data.Count), peak(requests), key)
			}
		}
		if peak(requests) <= steadyThreshold {
			require.Empty(t, alerts, key)
			continue
		}
		require.Len(t, alerts, 2, key)
		require.Equal(t, []string{harness.Firing, alerts[0].Data.ID, "recovered"}, []string{alerts[0].Type, alerts[1].Data.ID, alerts[1].Data.Reason}, key)
	}
	return tr.failed
}
