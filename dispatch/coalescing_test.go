package dispatch

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAPercentWatcherWhoIsOwedAMessageKeepsItThroughASmallChange(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := withPolicy(t, source, TopicSettings{Policy: Latest}, channel("hook", hook))
		n.watch("sku", "a", "hook", Preferences{Percent: new(10.0)})
		stop := n.run()
		n.publish("sku", 1, "100")
		n.drain()
		stop()
		for i, value := range []string{"109", "111", "112"} {
			n.publish("sku", int64(i+2), value)
			n.fanOut()
		}
		n.age(time.Second)
		n.run()
		n.drain()
		require.Equal(t, map[string][]int64{"a": {1, 4}}, hook.versions())
	})
}

func TestAPageThatCommitsLateSendsNothingStale(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := withPolicy(t, source, TopicSettings{Policy: Latest}, channel("hook", hook))
		n.timing.lease = time.Hour
		n.watch("sku", "a", "hook")
		n.publish("sku", 1, "1")
		n.fanOut()
		n.age(time.Second)
		n.publish("sku", 2, "2")
		slow := fanout{n.Dispatcher, Bulk}
		ids, err := slow.choose(n.ctx)
		require.NoError(t, err)
		ranges, err := slow.lease(n.ctx, ids)
		require.NoError(t, err)
		require.NoError(t, slow.read(n.ctx, ranges))

		n.publish("sku", 3, "3")
		stop := n.run()
		n.reach(Accepted, 1)
		stop()
		require.NoError(t, slow.commit(n.ctx, ranges))
		n.sql(`UPDATE deliveries SET created = created + 60000 WHERE slot = 2`) // however slow the machine, it is claimed young
		n.run()
		n.drain()
		require.Equal(t, map[string][]int64{"a": {3}}, hook.versions())
	})
}

func TestEachPolicyKeepsItsWordWhileVersionsAndWatchersComeAndGo(t *testing.T) {
	const stayers, versions = 260, 6
	for _, topic := range []TopicSettings{{Policy: Every}, {Policy: Latest}, {Policy: Debounce, Wait: duration(tick)}, {Policy: Epoch}} {
		t.Run(string(topic.Policy), func(t *testing.T) {
			eachStore(t, func(t *testing.T, source string) {
				took, calls := &sink{}, atomic.Int64{}
				hook := channel("hook", (&sink{}).answer(func(ctx context.Context, m *Message) Result {
					if calls.Add(1)%11 == 0 {
						return Result{Outcome: OutcomeRetry}
					}
					return took.Send(ctx, m)
				}), smallPages)
				n, other := withPolicy(t, source, topic, hook), withPolicy(t, source, topic, hook)
				n.rangeSize, other.rangeSize = 50, 50
				n.fill("sku", "hook", stayers+versions)
				n.run()
				other.run()
				joined, left := map[string]int64{}, map[string]int64{} // the first version with, and without, each
				for version := int64(1); version <= versions; version++ {
					joiner, leaver := fmt.Sprintf("w%07d+", version*40), fmt.Sprintf("w%07d", version*41)
					joined[joiner], left[leaver] = version, version
					other.watch("sku", joiner, "hook")
					require.NoError(t, other.RemoveWatcher(n.ctx, "sku", leaver))
					n.publish("sku", version, strconv.FormatInt(version, 10))
					took.await(t, int(version)*30)
				}
				n.drain()
				heard := took.versions()
				for id, gone := range left {
					require.Less(t, slices.Max(append(heard[id], 0)), gone, id)
					delete(heard, id)
				}
				require.Len(t, heard, stayers+versions)
				for id, got := range heard {
					first := max(joined[id], 1)
					require.GreaterOrEqual(t, got[0], first, id)
					require.IsIncreasing(t, got, id)
					switch topic.Policy {
					case Every:
						require.Len(t, got, int(versions-first+1), id)
					case Epoch:
						require.Len(t, got, 1, id)
					default:
						require.EqualValues(t, versions, got[len(got)-1], id)
					}
				}
			})
		})
	}
}
