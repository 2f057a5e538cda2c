package rules_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/counters"
	"github.com/ratewatch/ratewatch/rules"
)

// link joins a node to a store in memory, and can fail before or after a write.
type link struct {
	store           map[counters.ID]map[*link]counters.Share
	down, losesAcks bool
	trips           int
}

func (l *link) Exchange(_ context.Context, subjects []counters.Exchange) error {
	for i := 0; i < len(subjects) && !l.down; i++ {
		s := &subjects[i]
		l.trips++
		if l.store[s.ID] == nil {
			l.store[s.ID] = map[*link]counters.Share{}
		}
		if s.Write {
			l.store[s.ID][l] = slices.Clone(s.Share)
		}
		for writer, share := range l.store[s.ID] {
			if writer != l {
				s.Others = append(s.Others, share)
			}
		}
	}
	if l.down || l.losesAcks {
		return errors.New("unreachable")
	}
	return nil
}

func newFleet(t require.TestingT, text string) (nodes []*node, links []*link) {
	store := map[counters.ID]map[*link]counters.Share{}
	for range 3 {
		links = append(links, &link{store: store})
		nodes = append(nodes, newNode(t, text, links[len(links)-1]))
	}
	return nodes, links
}

// flush gives the breaches that a round of flushes finds.
func flush(nodes []*node) (breaches []string) {
	for _, n := range nodes {
		n.breaches = nil
		_ = n.Flush(context.Background())
		breaches = append(breaches, n.breaches...)
	}
	return breaches
}

func TestTheFleetNeverCountsTooMuchWhateverIsDelayedOrRepeated(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes, links := newFleet(t, "[{name: r, window: 1s, threshold: 5}]")
		var times []int64
		now := start
		for range rapid.IntRange(1, 300).Draw(t, "steps") {
			i := rapid.IntRange(0, 2).Draw(t, "node")
			switch rapid.IntRange(0, 9).Draw(t, "step") {
			case 0:
				links[i].down, links[i].losesAcks = rapid.Bool().Draw(t, "down"), rapid.Bool().Draw(t, "loses")
			case 1:
				_ = nodes[i].Refill(context.Background(), now)
			case 2, 3:
				_ = nodes[i].Flush(context.Background())
			default:
				now += rapid.Int64Range(0, second/3).Draw(t, "gap")
				times = append(times, now)
				nodes[i].send(1, rules.Request{Key: 9, Time: now})
			}
		}
		for _, n := range nodes {
			for _, r := range n.readings {
				endOfBucket := (r.Time/(second/10)+1)*(second/10) - 1
				require.LessOrEqual(t, r.Count, exactCount(times, endOfBucket, second))
			}
		}
	})
}

func TestTheFleetMissesOnlyTheOldestBucketAndOneFlush(t *testing.T) {
	const flushEvery = second / 10
	rapid.Check(t, func(t *rapid.T) {
		nodes, _ := newFleet(t, "[{name: r, window: 1s, threshold: 8}]")
		var times []int64
		begin := start + rapid.Int64Range(0, second).Draw(t, "phase")
		for round := range int64(40) {
			due, found := false, false
			for _, offset := range slices.Sorted(slices.Values(rapid.SliceOfN(rapid.Int64Range(0, flushEvery-1), 0, 3).Draw(t, "offsets"))) {
				now := begin + round*flushEvery + offset
				times = append(times, now)
				found = rapid.SampledFrom(nodes).Draw(t, "node").send(1, rules.Request{Key: 9, Time: now}) != nil || found
				due = due || exactCount(times, now, second-second/10-flushEvery) > 8
			}
			found = flush(nodes) != nil || found
			require.True(t, found || !due, "missed in round %d", round)
		}
	})
}

func TestDistinctValuesAreCountedOnceAcrossNodes(t *testing.T) {
	nodes, _ := newFleet(t, "[{name: r, window: 1m, threshold: 2, distinct: ip}]")
	for _, n := range nodes {
		n.send(1, rules.Request{Key: 9, Address: from("192.0.2.1")})
		n.send(1, rules.Request{Key: 9, Address: from("192.0.2.2")})
	}
	require.Empty(t, flush(nodes))
	nodes[0].send(1, rules.Request{Key: 8, Address: from("192.0.2.1")})
	nodes[1].send(1, rules.Request{Key: 8, Address: from("192.0.2.2")})
	nodes[2].send(1, rules.Request{Key: 8, Address: from("192.0.2.3")})
	require.Equal(t, []string{"r key 8"}, flush(nodes))
}

// confirm gives the ratios that are found over when every node has shared its counts up to a time.
func confirm(nodes []*node, through int64) (breaches []string) {
	for _, n := range nodes {
		n.breaches = nil
		require.NoError(n.t, n.Confirm(context.Background(), start, through))
		breaches = append(breaches, n.breaches...)
	}
	return breaches
}

func TestARatioWaitsForEveryNodesSuccesses(t *testing.T) {
	nodes, links := newFleet(t, "[{name: r, window: 1m, threshold: 10, ratio: {over: 50%}}]")
	answer := func(n *node, times, status int) {
		for range times {
			n.Observe(&rules.Request{Time: start, Stage: rules.Whole, Key: 9, Status: status})
		}
	}
	answer(nodes[0], 20, 500)
	answer(nodes[2], 30, 200)
	require.Empty(t, nodes[0].readings)
	links[2].down = true
	for range 5 {
		require.Empty(t, slices.Concat(flush(nodes), confirm(nodes, start-1)))
	}
	links[2].down = false
	flush(nodes)

	// These failures come after the time that all have shared, and so do the successes that outweigh them.
	answer(nodes[0], 20, 500)
	answer(nodes[2], 30, 200)
	require.Empty(t, confirm(nodes, start))
	require.Empty(t, slices.Concat(flush(nodes), confirm(nodes, start)))

	answer(nodes[1], 21, 503)
	require.Empty(t, flush(nodes))
	require.Equal(t, []string{"r key 9"}, confirm(nodes, start))
	require.Empty(t, confirm(nodes, start))
}

func TestFailuresAreNotWeighedAgainstCountsThatTheStoreHasLetExpire(t *testing.T) {
	for _, c := range []struct {
		name           string
		found, settled int64
		expired        bool
	}{
		{"held beyond the window", 0, 60 * second, true},
		{"held within the window", 0, 9 * second, false},
		{"found late, after an outage", 60 * second, 61 * second, false},
	} {
		nodes, links := newFleet(t, "[{name: r, window: 10s, threshold: 10, ratio: {over: 50%}}]")
		for range 20 {
			nodes[0].Observe(&rules.Request{Time: start, Stage: rules.Whole, Key: 9, Status: 500})
		}
		flush(nodes)
		require.NoError(t, nodes[0].Confirm(t.Context(), start+c.found, 0))
		if c.expired {
			for range 30 {
				nodes[1].Observe(&rules.Request{Time: start, Stage: rules.Whole, Key: 9, Status: 200})
			}
			flush(nodes)
			clear(links[0].store)
		}
		require.NoError(t, nodes[0].Confirm(t.Context(), start+c.settled, start+c.settled))
		require.Equal(t, c.expired, len(nodes[0].breaches) == 0, c.name)
	}
}

func TestFailuresAreNotWeighedAgainstCountsThatStartedAfresh(t *testing.T) {
	nodes, _ := newFleet(t, "[{name: r, window: 1m, threshold: 10, ratio: {over: 50%}}]")
	for range 20 {
		nodes[0].Observe(&rules.Request{Time: start, Stage: rules.Whole, Key: 9, Status: 500})
	}
	flush(nodes)
	require.True(t, nodes[0].Forget(nodes[0].SetOffset(-5*time.Second)))
	for range 30 {
		nodes[0].Observe(&rules.Request{Time: start + 10*second, Stage: rules.Whole, Key: 9, Status: 200})
	}
	require.Empty(t, slices.Concat(flush(nodes), confirm(nodes, start)))
}

func TestAnOutageHoldsBoundedChangesAndARefillSendsTheRest(t *testing.T) {
	const subjects = 200_010
	store := &link{store: map[counters.ID]map[*link]counters.Share{}}
	engine := rules.NewEngine(rules.Options{Fleet: store, Sink: func(rules.Reading) {}})
	engine.Load(rules.File{Rules: rules.Defaults()[:1]})
	for key := range rules.Key(subjects) {
		engine.Observe(&rules.Request{Time: start, Stage: rules.Whole, Key: key + 1})
	}
	waiting, overflowed := engine.Unflushed()
	require.Equal(t, []int64{200_000, 10}, []int64{waiting, overflowed})
	require.NoError(t, engine.Refill(context.Background(), start))
	require.Equal(t, subjects, len(store.store))
}

func TestAHotKeyIsWrittenOnceAFlush(t *testing.T) {
	nodes, links := newFleet(t, "[{name: r, window: 1s, threshold: 5}, {name: s, window: 1m, threshold: 5}]")
	nodes[0].send(1000, rules.Request{Key: 9})
	nodes[1].send(1, rules.Request{Key: 8})
	flush(nodes)
	flush(nodes)
	require.Equal(t, []int{1, 1, 0}, []int{links[0].trips, links[1].trips, links[2].trips})
}

func TestRejudgeSeesABreachOnAnotherNode(t *testing.T) {
	nodes, _ := newFleet(t, "[{name: r, window: 1m, threshold: 2}]")
	nodes[0].send(3, rules.Request{Key: 9})
	flush(nodes)
	seen := nodes[0].readings[0]
	require.NoError(t, nodes[1].Rejudge(context.Background(), []rules.Open{{Check: seen.Check, Subject: seen.Subject, SubjectID: seen.SubjectID}}))
	require.Equal(t, seen.AboveUntil, nodes[1].readings[0].AboveUntil)
}

func TestAStepOfTheClockForgetsOnlyWindowsThatItCouldFalsify(t *testing.T) {
	n := newNode(t, "[{name: short, window: 10s, threshold: 3}, {name: long, window: 1h, threshold: 3}]", nil)
	require.False(t, n.Forget(n.SetOffset(time.Millisecond)))
	n.send(3, rules.Request{Key: 9})
	require.True(t, n.Forget(n.SetOffset(3*time.Second)))
	require.Equal(t, []string{"long key 9"}, n.send(1, rules.Request{Key: 9}))
	require.Equal(t, start+3*second, n.readings[0].Time)
}
