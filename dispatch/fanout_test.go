package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

func withPolicy(t *testing.T, source string, topic TopicSettings, channels ...Channel) node {
	t.Helper()
	topic.Match = "sku*"
	return openWith(t, source, Settings{Topics: []TopicSettings{topic}}, Options{}, channels...)
}

// metered is a provider that accepts only as many messages as it has been allowed.
func metered() (*sink, chan struct{}) {
	allowance := make(chan struct{})
	return (&sink{}).answer(func(ctx context.Context, _ *Message) Result {
		select {
		case <-allowance:
		case <-ctx.Done(): // so that a test which fails can end
		}
		return accepted
	}), allowance
}

// fanOut makes one page or one cut, and sends nothing.
func (n node) fanOut() {
	n.t.Helper()
	_, err := fanout{n.Dispatcher, Bulk}.step(n.ctx)
	require.NoError(n.t, err)
}

// smallPages has pages of 200.
func smallPages(c *Channel) { c.Rate, c.Concurrency = Rate{Count: 1000, Per: time.Second}, 8 }

func TestPublishing(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := openWith(t, source, Settings{Topics: []TopicSettings{{Match: "sku.*", Lane: Low}}}, Options{Reserved: []string{"alert."}}, channel("hook", hook))
		n.watch("sku.42", "a", "hook")
		n.publish("sku.42", 5, "5000")
		drop := Publication{Topic: "sku.42", Version: 7, Value: "3999", Payload: json.RawMessage(`{"b":12345678901234567890,"a":"<"}`)}
		published, err := n.Publish(n.ctx, drop)
		require.NoError(t, err)
		require.Equal(t, Published{Topic: "sku.42", Version: 7, Lane: Low, Policy: Every}, published)
		require.Empty(t, n.list(Filter{}), "publishing touches no watcher")

		drop.Value, drop.Payload = "3999.0", json.RawMessage(`{"a": "<", "b": 12345678901234567890}`)
		published, err = n.Publish(n.ctx, drop)
		require.NoError(t, err)
		require.True(t, published.Repeat)
		for kind, refused := range map[error][]Publication{
			ErrConflict: {{Topic: "sku.42", Version: 6}, {Topic: "sku.42", Version: 7, Value: "1"}},
			ErrInvalid: {
				{Topic: "alert.1", Version: 1}, {Topic: "digest.1", Version: 1}, {Version: 1}, {Topic: "a"},
				{Topic: "a", Version: 1, Value: "0x10"}, {Topic: "a", Version: 1, Value: "1e999"}, {Topic: "a", Version: 1, Payload: json.RawMessage(`{`)},
				{Topic: "a", Version: 1, Payload: json.RawMessage(strings.Repeat("1", MaxPayload+1))},
			},
		} {
			for _, publication := range refused {
				_, err := n.Publish(n.ctx, publication)
				require.ErrorIs(t, err, kind)
			}
		}
		n.run()
		n.drain()
		require.Len(t, hook.seen(), 2)
		require.Contains(t, string(hook.seen()[1].Event.Data), `{"topic":"sku.42","version":7,"value":3999,"previous":5000,"payload":{"b":12345678901234567890,"a":"<"}}`)
		require.Equal(t, "sku.42 is now 3999 (was 5000)", hook.seen()[1].Event.Summary)
	})
}

func TestEveryVersionKeepsItsOrderAcrossNodesRangesAndRetries(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		const watchers = 450
		took, calls := &sink{}, atomic.Int64{}
		hook := (&sink{}).answer(func(ctx context.Context, m *Message) Result {
			if calls.Add(1)%7 == 0 {
				return Result{Outcome: OutcomeRetry}
			}
			return took.Send(ctx, m)
		})
		n, other := open(t, source, channel("hook", hook)), open(t, source, channel("hook", hook))
		n.rangeSize, other.rangeSize = 60, 60
		n.fill("sku", "hook", watchers)
		n.run()
		other.run()
		for version := range int64(3) {
			n.publish("sku", version+1, "1")
		}
		n.drain()
		require.Len(t, took.versions(), watchers)
		for _, versions := range took.versions() {
			require.Equal(t, []int64{1, 2, 3}, versions)
		}
	})
}

func TestALargeFanOutHoldsUpNeitherAlertsNorOtherTopicsNorOtherChannels(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		const large = 3000
		hook, allowance := metered()
		mail := &sink{}
		n := open(t, source, channel("hook", hook, smallPages), channel("mail", mail))
		n.rangeSize = 500
		n.fill("hot", "hook", large)
		n.watch("hot", "z", "mail")
		n.fill("small", "hook", 3)
		n.fill("middling", "hook", 150)
		n.publish("hot", 1, "1")
		n.publish("hot", 2, "1")
		n.run()
		defer close(allowance)
		mail.await(t, 2)
		hook.await(t, 1)
		n.publish("small", 1, "1")
		n.publish("middling", 1, "1")
		n.append(firing(1, "hook"))
		until(t, func() bool { return len(n.list(Filter{Topic: "middling"})) == 150 })
		require.Less(t, n.number(`SELECT count(*) FROM deliveries`), int64(1200), "fan-out waits for sending")
		fanouts, err := n.Fanouts(n.ctx, 0)
		require.NoError(t, err)
		require.Equal(t, []string{"hot", "middling", "small"}, pluck(fanouts, func(p Progress) string { return p.Topic }))

		for range 1200 {
			allowance <- struct{}{}
		}
		topics := pluck(hook.seen(), func(a attempt) string { return a.Event.Topic })
		require.Less(t, slices.Index(topics, firing(1).Topic), 150)
		require.Len(t, slices.DeleteFunc(topics, func(topic string) bool { return topic == "hot" }), 154)
		progress, err := n.Progress(n.ctx, "hot")
		require.NoError(t, err)
		require.EqualValues(t, large+2, progress.Done+progress.Left)
		require.True(t, progress.Counting, "version 2 has not been counted yet")
		require.Positive(t, progress.Seconds)
	})
}

func TestLatestReachesTheLastWatcherInOnePassHoweverOftenItChanges(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		const watchers, changes = 600, 8
		hook, allowance := metered()
		n := withPolicy(t, source, TopicSettings{Policy: Latest}, channel("hook", hook, smallPages))
		n.fill("sku", "hook", watchers)
		n.run()
		for version := range int64(changes) {
			n.publish("sku", version+1, "1")
			for range 100 {
				allowance <- struct{}{}
			}
		}
		require.Len(t, hook.versions(), watchers, "800 messages have reached all 600")
		require.LessOrEqual(t, n.number(`SELECT count(*) FROM ranges`), int64(3))
		close(allowance)
		n.drain()
		for _, versions := range hook.versions() {
			require.IsIncreasing(t, versions)
			require.EqualValues(t, changes, versions[len(versions)-1])
		}
	})
}

func TestLatestReplacesWhatIsPending(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := withPolicy(t, source, TopicSettings{Policy: Latest}, channel("hook", hook))
		n.watch("sku", "all", "hook")
		n.watch("sku", "bargains", "hook", Preferences{Below: new(4000.0)})
		n.publish("sku", 1, "3999")
		n.fanOut()
		n.age(time.Second)
		n.publish("sku", 2, "3899")
		n.watch("sku", "late", "hook")
		n.publish("sku", 3, "5000")
		n.run()
		n.drain()
		require.Equal(t, map[string][]int64{"all": {3}, "late": {3}}, hook.versions())
		n.reach(Superseded, 2)
		require.EqualValues(t, 1, n.meters.coalesced.Load())
	})
}

func TestDebounceWaitsForQuietButNotForEver(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := withPolicy(t, source, TopicSettings{Policy: Debounce, Wait: duration(time.Hour), MaxWait: duration(3 * time.Hour)}, channel("hook", hook))
		n.watch("sku", "a", "hook")
		n.run()
		var waits []int64
		for version := range int64(4) {
			require.Empty(t, hook.seen())
			n.sql(`UPDATE ranges SET created = created - 3600000`)
			n.publish("sku", version+1, "1")
			waits = append(waits, n.number(`SELECT coalesce(min(due - {now} + 1800000), 0) / 3600000 FROM ranges`))
		}
		require.Equal(t, []int64{1, 1, 1, 0}, waits)
		n.drain()
		require.Equal(t, map[string][]int64{"a": {4}}, hook.versions())
	})
}

func TestAnEpochReachesEachWatcherOnceAcrossRestarts(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		for version, value := range []string{"5000", "3999", "3899", "3799"} {
			n := withPolicy(t, source, TopicSettings{Policy: Epoch}, channel("hook", hook))
			n.watch("sku", "all", "hook")
			n.watch("sku", "bargains", "hook", Preferences{Below: new(4000.0)})
			if version == 3 {
				n.sql(`UPDATE topics SET epoch_ends = epoch_ends - 3600000`)
			}
			stop := n.run()
			n.publish("sku", int64(version+1), value)
			n.drain()
			stop()
		}
		require.Equal(t, map[string][]int64{"all": {1, 4}, "bargains": {2, 4}}, hook.versions())
	})
}

func TestThresholds(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("hook", hook))
		n.watch("sku", "above", "hook", Preferences{Above: new(100.0)})
		n.watch("sku", "outside", "hook", Preferences{Above: new(110.0), Below: new(100.0)})
		n.watch("sku", "percent", "hook", Preferences{Percent: new(10.0)})
		n.run()
		for i, value := range []int{100, 104, 108, 110, 112, 99} {
			n.publish("sku", int64(i+1), strconv.Itoa(value))
		}
		n.publish("sku", 7, "")
		n.drain()
		require.Equal(t, map[string][]int64{"above": {2, 3, 4, 5, 7}, "outside": {5, 6, 7}, "percent": {1, 4, 6, 7}}, hook.versions())
	})
}

func TestAPayloadThatCouldNotBeReadBackIsRefused(t *testing.T) {
	t.Parallel()
	hook := &sink{}
	n := open(t, stores["sqlite"](t), channel("hook", hook))
	n.watch("sku", "a", "hook")
	publish := func(payload string) error {
		_, err := n.Publish(n.ctx, Publication{Topic: "sku", Version: 1, Payload: json.RawMessage(payload)})
		return err
	}
	nested := func(pairs int) string { return strings.Repeat(`{"[":[`, pairs) + strings.Repeat("]}", pairs) }
	require.ErrorContains(t, publish(nested(5000)), "payload")
	require.ErrorContains(t, publish("["+nested(64)+"]"), "payload nests 129 deep, and the limit is 128")
	require.ErrorContains(t, publish("\"caf\xe9\""), "payload is not JSON in UTF-8")
	require.NoError(t, publish(nested(64)))
	n.run()
	require.Contains(t, string(hook.await(t, 1)[0].Event.Data), nested(64))
}

func TestProgressCountsTheVersionThatAPassWentOnWith(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := withPolicy(t, source, TopicSettings{Policy: Latest}, channel("hook", &sink{}))
		n.fill("sku", "hook", 3*firstPage)
		n.publish("sku", 1, "1")
		n.fanOut()
		n.sql(`UPDATE deliveries SET state = ` + sqlAccepted + `, queue = NULL`)
		n.publish("sku", 2, "2")
		n.run()
		n.drain()
		progress, err := n.Progress(n.ctx, "sku")
		require.NoError(t, err)
		require.Equal(t, Progress{Topic: "sku", Version: 2, Finished: true, Done: 3 * firstPage}, progress)
	})
}

func TestAPassEndsThoughItsChannelHasBeenRemoved(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		const watchers = 2*maxBatch + 2*firstPage
		open(t, source, channel("old", &sink{})).fill("sku", "old", watchers)
		n := open(t, source, channel("new", &sink{}))
		n.publish("sku", 1, "1")
		settle := func() int64 {
			for range 6 {
				n.fanOut()
			}
			return n.number(`SELECT count(*) FROM deliveries`)
		}
		require.EqualValues(t, firstPage+maxBatch, settle(), "another node may have the channel")
		n.sql(`UPDATE ranges SET created = created - $1`, (orphanPatience + time.Second).Milliseconds())
		require.EqualValues(t, watchers, settle())
		require.Zero(t, n.number(`SELECT count(*) FROM ranges`))
	})
}

func TestOfRivalPublicationsOfOneVersionOneHolds(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source)
		for version := range int64(3) {
			errs := make([]error, 4)
			var rivals sync.WaitGroup
			for i := range errs {
				rivals.Go(func() {
					_, errs[i] = n.Publish(n.ctx, Publication{Topic: "sku", Version: version + 1, Value: json.Number(strconv.Itoa(i))})
				})
			}
			rivals.Wait()
			require.Equal(t, []error{nil}, slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, ErrConflict) }))
		}
		require.EqualValues(t, 2, n.number(`SELECT count(*) FROM events e JOIN events p ON p.version = e.version - 1 AND p.value = e.previous`))
	})
}

// interrupting runs something after each query.
type interrupting struct {
	store.Querier
	after func()
}

func (i interrupting) Each(ctx context.Context, query string, args []any, row func(store.Row) error) error {
	defer i.after()
	return i.Querier.Each(ctx, query, args, row)
}

func TestProgressCountsAPageThatCommitsMeanwhileOnce(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("hook", &sink{}))
		n.fill("sku", "hook", 3*firstPage)
		n.publish("sku", 1, "1")
		n.fanOut()
		n.fanOut()
		found, err := largest(n.ctx, interrupting{n.db.Reader(store.Normal), n.fanOut}, 1)
		require.NoError(t, err)
		require.Equal(t, []int64{0, 3 * firstPage}, []int64{found[0].Done, found[0].Left})
	})
}
