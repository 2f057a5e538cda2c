package counters_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/counters"
)

const (
	second = int64(time.Second)
	start  = 1_800_000_000 * second
)

var (
	tenSeconds = counters.Spec{Hash: 1, Width: second, Buckets: 10}
	oneHour    = counters.Spec{Hash: 2, Width: 360 * second, Buckets: 10}
)

func add(table *counters.Table, counter *counters.Counter, subject uint64, at int64, n uint32, busy bool) int64 {
	entry := table.Lock(counters.ID{Hi: subject}, at)
	defer entry.Unlock()
	cell, _ := entry.Add(counter, at, n)
	if busy {
		entry.KeepUntil(cell.AboveUntil(0))
	}
	return cell.Count()
}

func countOf(table *counters.Table, counter *counters.Counter, subject uint64) int64 {
	entry, found := table.Find(counters.ID{Hi: subject})
	if !found {
		return 0
	}
	defer entry.Unlock()
	return entry.Cell(counter).Count()
}

// Rows grow, move, change tier and are compacted, and no subject ever gains or loses a count by it.
func TestTableAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bound := rapid.SampledFrom([]int{2, 7, 50, 1000}).Draw(t, "bound")
		table := counters.NewTable(bound)
		known := []*counters.Counter{table.Counter(oneHour), table.Counter(counters.Spec{Hash: 3, Width: 360 * second, Buckets: 300})}
		model, made := map[uint64]*[2]int64{}, 0
		for range rapid.IntRange(1, 500).Draw(t, "steps") {
			subject, which := rapid.Uint64Range(0, 80).Draw(t, "subject"), rapid.IntRange(0, 1).Draw(t, "counter")
			n := rapid.SampledFrom([]uint32{1, 1, 250}).Draw(t, "n")
			if countOf(table, known[0], subject)+countOf(table, known[1], subject) == 0 {
				require.True(t, model[subject] == nil || len(model) > bound, "forgotten below the bound")
				model[subject], made = new([2]int64), made+1
			}
			model[subject][which] += int64(n)
			add(table, known[which], subject, start, n, rapid.IntRange(0, 4).Draw(t, "busy") == 0)
			require.Equal(t, *model[subject], [2]int64{countOf(table, known[0], subject), countOf(table, known[1], subject)})
			stats := table.Stats()
			require.LessOrEqual(t, stats.Quiet+stats.Busy, int64(bound))
			require.EqualValues(t, made, stats.Quiet+stats.Busy+stats.Evicted)
		}
	})
}

func TestOneOffSubjectsNeitherGrowTheTableNorPushOutABusyOne(t *testing.T) {
	const bound = 20_000
	table := counters.NewTable(bound)
	counter := table.Counter(tenSeconds)
	add(table, counter, 0, start, 25, true)
	for subject := range uint64(2 * bound) {
		add(table, counter, subject+1, start, 1, false)
	}
	full := table.Stats()
	for subject := range uint64(10 * bound) {
		add(table, counter, subject+1+2*bound, start, 1, false)
	}
	after := table.Stats()
	require.LessOrEqual(t, after.Quiet+after.Busy, int64(bound))
	require.Equal(t, full.Bytes, after.Bytes)
	require.EqualValues(t, 12*bound, after.Evicted+after.Quiet)
	require.Zero(t, after.EvictedBusy)
	require.EqualValues(t, 25, countOf(table, counter, 0))
}

func TestTheLeastRecentlyUsedAreEvicted(t *testing.T) {
	table := counters.NewTable(80)
	counter := table.Counter(tenSeconds)
	for subject := range uint64(81) {
		add(table, counter, subject, start, 1, false)
		add(table, counter, 3, start, 1, false)
	}
	for subject := range uint64(81) {
		require.Equal(t, subject == 3 || subject > 10, countOf(table, counter, subject) > 0, subject)
	}
}

func TestEvictionsCountOnlyWhenCountsAreLost(t *testing.T) {
	table := counters.NewTable(2)
	counter := table.Counter(tenSeconds)
	add(table, counter, 1, start, 1, false)
	add(table, counter, 2, start, 1, false)
	later := start + 10*second
	add(table, counter, 3, later, 9, true)
	add(table, counter, 4, later, 9, true)
	require.Zero(t, table.Stats().Evicted)
	add(table, counter, 5, later, 1, false)
	require.Equal(t, counters.Stats{Quiet: 1, Busy: 1, Evicted: 1, EvictedBusy: 1, Bytes: table.Stats().Bytes}, table.Stats())
}

func TestSubjectsThatLeftMakeRoomBeforeTheTableGrows(t *testing.T) {
	table := counters.NewTable(1_000_000)
	counter := table.Counter(tenSeconds)
	for subject := range uint64(100_000) {
		add(table, counter, subject, start+int64(subject)*second, 1, false)
	}
	require.Less(t, table.Stats().Quiet, int64(5000))
}

func TestSweepDemotesTheCalmAndRetiresUnusedCounters(t *testing.T) {
	table := counters.NewTable(1000)
	short, long := table.Counter(tenSeconds), table.Counter(oneHour)
	for subject := range uint64(100) {
		add(table, short, subject, start, 5, true)
		add(table, long, subject, start, 7, false)
	}
	table.Sweep(start, nil)
	require.EqualValues(t, 100, table.Stats().Busy)
	table.Sweep(start+11*second, nil)
	require.Zero(t, table.Stats().Busy)
	require.Zero(t, countOf(table, table.Counter(tenSeconds), 5))
	require.EqualValues(t, 7, countOf(table, table.Counter(oneHour), 5), "a rule that comes back within its window keeps its counts")
}

func TestConcurrentCountsAreExact(t *testing.T) {
	table := counters.NewTable(100_000)
	counter := table.Counter(oneHour)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for i := range uint64(20_000) {
				add(table, counter, i%2000, start, 1, i%7 == 0)
			}
		})
	}
	workers.Go(func() { table.Sweep(start, nil); snapshot(t, table, 0) })
	workers.Wait()
	for subject := range uint64(2000) {
		require.EqualValues(t, 40, countOf(table, counter, subject))
	}
}

func BenchmarkAddToAMillionSubjects(b *testing.B) {
	table := counters.NewTable(2_000_000)
	counter := table.Counter(tenSeconds)
	for subject := range uint64(1_000_000) {
		add(table, counter, subject, start, 1, false)
	}
	for b.Loop() {
		add(table, counter, rand.Uint64N(1_000_000), start, 1, false)
	}
}
