package dispatch

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCriticalPassesAHungBulkLane(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := (&sink{}).answer(func(ctx context.Context, m *Message) Result {
			if m.Event.Lane == Critical {
				return accepted
			}
			return hang(ctx, m)
		})
		n := open(t, source, channel("hook", hook, func(c *Channel) { c.Concurrency, c.Watchers, c.Timeout = 4, false, duration(time.Hour) }))
		n.timing.grace = 200 * time.Millisecond
		n.runThroughFailures()
		n.append(many(200, firing, "hook")...)
		hook.await(t, 4)
		low := firing(300, "hook")
		low.Lane = Low
		n.append(low)
		n.append(critical(firing(301, "hook")))
		n.reach(Accepted, 1)
		require.Len(t, hook.seen(), 5, "bulk has its four workers, and low waits for it")
		require.LessOrEqual(t, len(n.list(Filter{States: []State{Sending}})), 12, "the backlog stays in the database")
	})
}

func TestAHungAddressDelaysNoOther(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		release := make(chan struct{})
		hook := (&sink{}).answer(func(_ context.Context, m *Message) Result {
			if m.Watcher.ID == "hung" {
				<-release
			}
			return accepted
		})
		n := open(t, source, channel("hook", hook, func(c *Channel) { c.Concurrency = 8 }))
		for i := range 30 {
			n.watch(fmt.Sprint("sku.", i), "hung", "hook")
			n.watch(fmt.Sprint("sku.", i), "well", "hook")
			n.publish(fmt.Sprint("sku.", i), 1, "1")
		}
		n.run()
		defer close(release)
		n.reach(Accepted, 30)
		require.Len(t, hook.versions()["hung"], 2)
	})
}

func TestAHungHostDelaysNoOther(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	hook := (&sink{}).answer(func(_ context.Context, m *Message) Result {
		if strings.HasPrefix(m.Watcher.ID, "hung") {
			<-release
		}
		return accepted
	})
	n := open(t, stores["sqlite"](t), channel("hook", hook, func(c *Channel) { c.Concurrency = 8 }))
	for i := range 20 {
		n.watch("sku", fmt.Sprint("hung", i), "hook")
	}
	n.fill("sku", "hook", 20)
	n.publish("sku", 1, "1")
	n.run()
	defer close(release)
	n.reach(Accepted, 20)
	require.Len(t, hook.seen(), 20+6)
}

func TestTheBreakerBoundsAttemptsAcrossNewEvents(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := (&sink{}).always(Result{Outcome: OutcomeRetry, Detail: "503"})
		down := channel("hook", hook, func(c *Channel) { c.Concurrency = 1 })
		n := open(t, source, down)
		n.timing.breaker = time.Hour
		stop := n.run()
		n.append(many(40, firing, "hook")...)
		until(t, func() bool { return n.number(`SELECT count(*) FROM deliveries WHERE detail <> ''`) == 40 })
		require.LessOrEqual(t, len(hook.seen()), tripAfter+1)
		status := n.Status(n.ctx).Channels[0]
		require.Equal(t, 1, status.OpenBreakers)
		require.Equal(t, "503", status.LastError)
		stop()

		// Every retry is still due after a restart, and a breaker lets them through once its destination answers.
		n = open(t, source, down)
		n.run()
		hook.await(t, 2*tripAfter+3)
		hook.always(accepted)
		n.reach(Accepted, 40)
	})
}

func TestPausesHoldAcrossNodesAndRestarts(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook, other := &sink{}, open(t, source)
		require.NoError(t, other.Pause(other.ctx, Bulk))
		require.ErrorIs(t, other.Pause(other.ctx, Critical), ErrInvalid)
		n := open(t, source, channel("hook", hook))
		n.run()
		n.append(firing(1, "hook"))
		n.append(critical(firing(2, "hook")))
		n.reach(Accepted, 1)
		until(t, func() bool { return strings.Contains(n.list(Filter{Lane: Bulk})[0].Explanation, "resumed") })
		n.recount()
		bulk := n.Status(n.ctx).Lanes[Bulk.rank()]
		require.True(t, bulk.Paused)
		require.EqualValues(t, 1, bulk.Depth)
		require.WithinDuration(t, time.Now(), bulk.Oldest, time.Minute)
		require.Len(t, hook.seen(), 1)
		require.NoError(t, other.Resume(other.ctx, Bulk))
		n.reach(Accepted, 2)
	})
}

func TestRetryAfterHoldsOnOtherNodes(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		const pause = 1500 * time.Millisecond
		first, second := (&sink{}).always(Result{Outcome: OutcomeThrottled, RetryAfter: pause}), &sink{}
		n := open(t, source, channel("hook", first))
		stop := n.run()
		n.append(firing(1, "hook"))
		throttled := first.await(t, 1)[0].at
		stop()
		n = open(t, source, channel("hook", second))
		n.run()
		n.append(critical(firing(2, "hook")))
		require.Greater(t, second.await(t, 2)[0].at.Sub(throttled), pause-10*time.Millisecond)
	})
}

func TestARateHoldsForTheWholeFleet(t *testing.T) {
	t.Parallel()
	const sends, perSecond = 150, 100
	limits := map[string]func(*Settings, *Channel){
		"channel": func(_ *Settings, c *Channel) { c.Rate = Rate{Count: perSecond, Per: time.Second} },
		"lane":    func(s *Settings, _ *Channel) { s.Lanes.Bulk.Rate = Rate{Count: perSecond, Per: time.Second} },
	}
	for name, limit := range limits {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, sinks := stores["postgres"](t), []*sink{{}, {}, {}}
			var n node
			for _, hook := range sinks {
				settings, limited := Settings{}, channel("hook", hook)
				limit(&settings, &limited)
				n = openWith(t, source, settings, Options{}, limited)
				n.run()
			}
			began := time.Now()
			n.append(many(sends, firing, "hook")...)
			n.drain()
			all := slices.Concat(sinks[0].seen(), sinks[1].seen(), sinks[2].seen())
			require.Len(t, all, sends)
			slices.SortFunc(all, func(a, b attempt) int { return a.at.Compare(b.at) })
			for i, sent := range all {
				require.GreaterOrEqual(t, sent.at.Sub(began), time.Duration(i)*time.Second/perSecond)
			}
		})
	}
}

func TestAFullBacklogMakesDeadLettersAndHoldsUpNoOtherChannel(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		full, other := &sink{}, &sink{}
		n := openWith(t, source, Settings{MaxBacklog: 4}, Options{}, channel("full", full), channel("other", other))
		n.append(many(6, firing, "full")...)
		n.append(firing(6, "full", "other"), resolved(0, "full"))
		require.Len(t, n.list(Filter{States: []State{Dropped}}), 3, "the end of an episode is never dropped")
		require.EqualValues(t, 3, n.Status(n.ctx).Channels[0].Ended[Dropped])

		n.watch("sku", "a", "other")
		n.publish("sku", 1, "1")
		n.publish("sku", 2, "1")
		n.recount()
		require.EqualValues(t, 2, n.Status(n.ctx).Lanes[Bulk.rank()].Fanouts)
		_, err := n.Publish(n.ctx, Publication{Topic: "sku", Version: 3})
		require.ErrorIs(t, err, ErrFull)

		n.run()
		n.reach(Accepted, 8)
		_, err = n.Retry(n.ctx, Filter{Channel: "full"})
		require.NoError(t, err)
		n.reach(Accepted, 11)
	})
}

func TestRetriesLeaveRoomForFirstAttempts(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("hook", hook, func(c *Channel) { c.Concurrency, c.Prefer = 2, Miss }))
		n.append(many(120, firing, "hook")...)
		n.sql(`UPDATE deliveries SET queue = ` + sqlRetry + `, due = 0 WHERE id <= 60`)
		n.run()
		var retries int64
		for _, sent := range hook.await(t, 60)[:60] {
			retries += oneIf(sent.Event.Weight < 60)
		}
		require.Positive(t, retries)
		require.Less(t, retries, int64(20))
	})
}

func TestChannelsCanBeSwappedWhileRunning(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		old, replaced, added := &sink{}, &sink{}, &sink{}
		n := open(t, source, channel("hook", old))
		n.run()
		n.append(firing(1, "hook", "added"))
		n.reach(Accepted, 1)
		require.Contains(t, n.reach(Pending, 1)[0].Explanation, "configuration does not have")
		n.Configure(Settings{}, []Channel{channel("hook", replaced), channel("added", added)})
		n.append(firing(2, "hook"))
		n.reach(Accepted, 3)
		require.Equal(t, []int{1, 1, 1}, []int{len(old.seen()), len(replaced.seen()), len(added.seen())})
	})
}
