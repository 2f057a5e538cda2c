package dispatch

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

// seize claims deliveries as a node would just before it froze.
func (n node) seize(name string) (*claimer, []*job) {
	n.t.Helper()
	frozen := &claimer{pump: n.setup.Load().outlets[name].pumps[Bulk.rank()]}
	jobs, err := frozen.exchange(n.ctx, maxBatch, []queue{queueDirect})
	require.NoError(n.t, err)
	return frozen, jobs
}

func TestOthersFinishADeadNodesDeliveriesAndFenceItOut(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook, mail := &sink{}, &sink{}
		channels := []Channel{channel("hook", hook), channel("mail", mail, func(c *Channel) { c.Deduplicates = false })}
		dead := open(t, source, channels...)
		dead.timing.lease = 100 * time.Millisecond
		dead.append(many(3, firing, "hook", "mail")...)
		frozen, jobs := dead.seize("hook")
		require.Len(t, jobs, 3)
		dead.seize("mail")

		n := open(t, source, channels...)
		n.run()
		n.drain()
		require.Len(t, hook.seen(), 3)
		require.Empty(t, mail.seen(), "what may have gone out is not repeated on a channel that prefers a miss")
		n.reach(Unknown, 3)

		for _, j := range jobs {
			frozen.finish(j, verdict{state: Pending, queue: queueRetry})
		}
		_, err := frozen.exchange(n.ctx, 0, nil)
		require.NoError(t, err)
		require.Empty(t, n.list(Filter{States: []State{Pending}}))
		for _, delivery := range n.reach(Accepted, 3) {
			require.Equal(t, []int{2, 1}, []int{delivery.Attempts, delivery.Unknowns})
		}
	})
}

func TestALeaseIsRenewedThroughASlowRequest(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		release := make(chan struct{})
		hook := (&sink{}).answer(func(context.Context, *Message) Result {
			<-release
			return accepted
		})
		n := open(t, source, channel("hook", hook))
		n.run()
		defer close(release)
		n.append(firing(1, "hook"))
		hook.await(t, 1)
		first := n.number(`SELECT due FROM deliveries`)
		until(t, func() bool { return n.number(`SELECT due FROM deliveries`) > first })
		require.EqualValues(t, 1, n.number(`SELECT epoch FROM deliveries`), "it is the same lease")
	})
}

func TestARangeGoesOnFromItsSavedProgressAndFencesOutItsOldWorker(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		dead := open(t, source, channel("hook", hook))
		dead.fill("sku", "hook", 250)
		dead.publish("sku", 1, "1")
		worker := fanout{dead.Dispatcher, Bulk}
		for range 2 { // the first page, and the cut
			_, err := worker.step(dead.ctx)
			require.NoError(t, err)
		}
		dead.timing.lease = 100 * time.Millisecond
		ids, err := worker.choose(dead.ctx)
		require.NoError(t, err)
		ranges, err := worker.lease(dead.ctx, ids)
		require.NoError(t, err)
		require.NoError(t, worker.read(dead.ctx, ranges))
		require.Len(t, ranges[0].names, 250-firstPage)
		progress, err := dead.Progress(dead.ctx, "sku")
		require.NoError(t, err)
		require.Equal(t, []int64{0, 250}, []int64{progress.Done, progress.Left})

		n := open(t, source, channel("hook", hook))
		n.run()
		n.drain()
		require.ErrorIs(t, worker.commit(dead.ctx, ranges), errFenced)
		require.Len(t, hook.seen(), 250)
		require.Len(t, hook.versions(), 250)
		progress, err = n.Progress(n.ctx, "sku")
		require.NoError(t, err)
		require.Equal(t, Progress{Topic: "sku", Version: 1, Finished: true, Done: 250}, progress)
	})
}

func TestShutdownHandsBackWhatWasNotSentAndLeavesNothingRunning(t *testing.T) {
	hook := &sink{}
	slow := channel("hook", hook, func(c *Channel) { c.Rate, c.Prefer = Rate{Count: 50, Per: time.Second}, Miss })
	n := open(t, stores["sqlite"](t), slow)
	n.timing.grace = eventually
	n.append(many(500, firing, "hook")...)
	others := goleak.IgnoreCurrent()
	stop := n.run()
	hook.await(t, 2)
	stop()
	goleak.VerifyNone(t, others)
	sent := len(hook.seen())
	require.Len(t, n.list(Filter{States: []State{Accepted}}), sent)
	require.Len(t, n.list(Filter{States: []State{Pending}}), 500-sent)
	require.EqualValues(t, sent, n.number(`SELECT sum(attempts) FROM deliveries`))
}

type lockedBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(text []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(text)
}

func TestAnOutageIsLoggedOnceAndLosesNothing(t *testing.T) {
	t.Parallel()
	server, log, release := testenv.StartPostgres(t), &lockedBuffer{}, make(chan struct{})
	hook := (&sink{}).answer(func(context.Context, *Message) Result {
		<-release
		return accepted
	})
	n := openWith(t, server.URL, Settings{}, Options{Logger: slog.New(slog.NewTextHandler(log, nil))}, channel("hook", hook))
	n.append(many(200, firing, "hook")...)
	stop := n.runThroughFailures()
	hook.await(t, 1)
	server.Kill()
	close(release)
	until(t, func() bool {
		failures, _ := n.health.state()
		return failures > 20
	})
	require.NotEmpty(t, n.Status(n.ctx).Outage)
	server.Restart()
	until(t, func() bool { return n.Status(n.ctx).Channels[0].Ended[Accepted] >= 200 })
	stop()
	ids := map[string]bool{}
	for _, sent := range hook.seen() {
		ids[sent.ID] = true
	}
	require.Len(t, ids, 200)
	require.Equal(t, 1, strings.Count(log.text.String(), "cannot use its database"))
}

// age moves everything that is stored into the past.
func (n node) age(by time.Duration) {
	n.sql(`UPDATE events SET created = created - $1`, by.Milliseconds())
	n.sql(`UPDATE deliveries SET created = created - $1, due = due - $1`, by.Milliseconds())
}

func (n node) prune(j *janitor) {
	n.t.Helper()
	n.recount()
	for range 3 {
		j.swept = time.Unix(1, 0)
		for rest := pruneRest; rest == pruneRest; {
			var err error
			rest, err = j.step(n.ctx)
			require.NoError(n.t, err)
		}
	}
}

func TestPruningKeepsOneRowOfAWatcherWhoIsImportedAsUnsubscribedAgainAndAgain(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("hook", &sink{}))
		for _, unsubscribed := range []bool{true, true, true, false} {
			_, err := n.Import(n.ctx, func(yield func(Watcher, error) bool) {
				yield(Watcher{Topic: "sku", ID: "a", Channel: "hook", Address: "a@example.com", Unsubscribed: unsubscribed}, nil)
			})
			require.NoError(t, err)
		}
		n.prune(&janitor{Dispatcher: n.Dispatcher})
		require.EqualValues(t, 2, n.number(`SELECT count(*) FROM watchers`), "the newest, and the newest that is unsubscribed")
		watcher, err := n.Watcher(n.ctx, "sku", "a")
		require.NoError(t, err)
		require.True(t, watcher.Unsubscribed)
	})
}

func TestPruningKeepsOnlyWhatIsStillNeeded(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("hook", &sink{}))
		sweeper := &janitor{Dispatcher: n.Dispatcher}
		n.fill("sku", "hook", 5)
		n.publish("sku", 1, "1")
		n.fill("sku", "hook", 4)
		require.NoError(t, n.RemoveWatcher(n.ctx, "sku", "w0000004"))
		n.append(many(260, firing, "hook")...)
		n.append(many(259, resolved, "hook")...)
		stop := n.run()
		n.drain()
		stop()
		n.append(Event{Topic: "orphan", Version: 1, Notify: []string{"removed"}})
		rows := func() []int64 {
			return pluck([]string{"events", "deliveries", "watchers"}, func(table string) int64 { return n.number(`SELECT count(*) FROM ` + table) })
		}
		n.prune(sweeper)
		require.Equal(t, []int64{521, 525, 10}, rows(), "all is within retention, and version 1's audience can be read back")

		n.age(8 * 24 * time.Hour)
		n.prune(sweeper)
		require.Equal(t, []int64{2, 2, 4}, rows(), "an open episode and a fresh dead letter stay")
		require.Equal(t, "orphan", n.reach(Expired, 1)[0].Topic)
		watchers, err := n.Watchers(n.ctx, "sku", "", 0)
		require.NoError(t, err)
		require.Len(t, watchers, 4)
		published, err := n.Publish(n.ctx, Publication{Topic: "sku", Version: 1, Value: "1"})
		require.NoError(t, err)
		require.True(t, published.Repeat)
	})
}
