package counters_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/counters"
)

var someone = counters.ID{Hi: 1}

func countIn(times []int64, after, upTo int64) (count int64) {
	for _, at := range times {
		if after < at && at <= upTo {
			count++
		}
	}
	return count
}

// A ring never counts more than the exact window holds, and never less than all but its oldest bucket.
func TestRingStaysBetweenTheExactCountAndItsBound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spec := counters.Spec{Width: rapid.Int64Range(1, 50).Draw(t, "width"), Buckets: rapid.Int64Range(2, 12).Draw(t, "buckets")}
		window, table := spec.Width*spec.Buckets, counters.NewTable(10)
		counter := table.Counter(spec)
		var times []int64
		var newest int64
		for range rapid.IntRange(1, 200).Draw(t, "requests") {
			at := max(0, newest+rapid.Int64Range(-window-5, window+5).Draw(t, "step")/rapid.Int64Range(1, 20).Draw(t, "damping"))
			n := rapid.SampledFrom([]int{1, 1, 1, 2, 200}).Draw(t, "n")
			times, newest = append(times, slices.Repeat([]int64{at}, n)...), max(newest, at)

			entry := table.Lock(someone, at)
			cell, counted := entry.Add(counter, at, uint32(n))
			require.LessOrEqual(t, cell.Count(), countIn(times, newest-window, newest))
			require.GreaterOrEqual(t, cell.Count(), countIn(times, newest-window+spec.Width-1, newest))
			require.Equal(t, at/spec.Width > newest/spec.Width-spec.Buckets, counted)

			limit := rapid.Int64Range(0, 5).Draw(t, "limit")
			if until := cell.AboveUntil(limit); cell.Count() > limit {
				var merger counters.Merger
				require.Greater(t, merger.Merge(counter, []counters.Cell{cell}, until-1).Count(), limit)
				require.LessOrEqual(t, merger.Merge(counter, []counters.Cell{cell}, until).Count(), limit)
			} else {
				require.Zero(t, until)
			}
			entry.Unlock()
		}
	})
}

func TestDistinctCountIsExactUpToWhatIsKept(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		window, keep := rapid.Int64Range(1, 100).Draw(t, "window"), rapid.IntRange(1, 9).Draw(t, "keep")
		table := counters.NewTable(10)
		counter := table.Counter(counters.Spec{Width: window})
		lastSeen := map[uint64]int64{}
		var newest int64
		for range rapid.IntRange(1, 200).Draw(t, "requests") {
			at, value := max(0, newest+rapid.Int64Range(-20, 20).Draw(t, "step")), rapid.Uint64Range(0, 12).Draw(t, "value")
			lastSeen[value], newest = max(lastSeen[value], at), max(newest, at)
			exact := 0
			for _, seen := range lastSeen {
				if seen > newest-window {
					exact++
				}
			}
			entry := table.Lock(someone, at)
			cell, _ := entry.See(counter, at, value, keep)
			require.EqualValues(t, min(exact, keep), cell.Count())
			entry.Unlock()
		}
	})
}

func TestMergedSharesEqualOneNodeSeeingEverything(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spec := rapid.SampledFrom([]counters.Spec{{Hash: 1, Width: 10, Buckets: 10}, {Hash: 2, Width: 100}}).Draw(t, "spec")
		tables := []*counters.Table{counters.NewTable(10), counters.NewTable(10), counters.NewTable(10), counters.NewTable(10)}
		var now int64
		for range rapid.IntRange(1, 100).Draw(t, "requests") {
			now += rapid.Int64Range(0, 15).Draw(t, "step")
			value := rapid.Uint64Range(0, 20).Draw(t, "value")
			for _, table := range []*counters.Table{tables[0], tables[rapid.IntRange(1, 3).Draw(t, "node")]} {
				entry := table.Lock(someone, now)
				if spec.Buckets == 0 {
					entry.See(table.Counter(spec), now, value, 30)
				} else {
					entry.Add(table.Counter(spec), now, 1)
				}
				entry.Unlock()
			}
		}
		counter := tables[0].Counter(spec)
		var cells []counters.Cell
		for _, table := range tables {
			entry := table.Lock(someone, now)
			share, _ := entry.AppendShare(nil)
			entry.Unlock()
			cells = append(cells, counters.Share(share).Cell(counter))
		}
		merged := new(counters.Merger).Merge(counter, cells[1:], now)
		require.Equal(t, cells[0].Count(), merged.Count())
		require.Equal(t, cells[0].Shape(10), merged.Shape(10))
		require.Equal(t, cells[0].AboveUntil(2), merged.AboveUntil(2))
	})
}

func TestShapeFoldsBucketsOldestFirst(t *testing.T) {
	table := counters.NewTable(10)
	counter := table.Counter(counters.Spec{Width: 1, Buckets: 5})
	entry := table.Lock(someone, 0)
	defer entry.Unlock()
	for at := range int64(7) {
		entry.Add(counter, at, uint32(at))
	}
	require.Equal(t, []int64{2, 3, 4, 5, 6}, entry.Cell(counter).Shape(20))
	require.Equal(t, []int64{2, 7, 11}, entry.Cell(counter).Shape(3))
}

func FuzzShare(f *testing.F) {
	table := counters.NewTable(10)
	known := []*counters.Counter{table.Counter(counters.Spec{Hash: 1, Width: 10, Buckets: 3}), table.Counter(counters.Spec{Hash: 2, Width: 100})}
	entry := table.Lock(someone, 50)
	entry.Add(known[0], 50, 3)
	entry.See(known[1], 50, 7, 4)
	share, _ := entry.AppendShare(nil)
	entry.Unlock()
	f.Add(share)
	f.Fuzz(func(t *testing.T, share []byte) {
		for _, counter := range known {
			cell := counters.Share(share).Cell(counter)
			merged := new(counters.Merger).Merge(counter, []counters.Cell{cell}, cell.Time())
			require.LessOrEqual(t, merged.Count(), cell.Count())
			require.Equal(t, cell.Count() > 0, cell.AboveUntil(0) > 0)
		}
	})
}
