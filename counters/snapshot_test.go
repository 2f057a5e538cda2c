package counters_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/counters"
)

func snapshot(t testing.TB, table *counters.Table, lasting int64) []byte {
	var file bytes.Buffer
	require.NoError(t, counters.WriteSnapshot(&file, "writer", map[uint8]*counters.Table{3: table}, start, lasting))
	return file.Bytes()
}

func restore(file []byte, bound int) (*counters.Table, string, error) {
	table := counters.NewTable(bound)
	writer, err := counters.ReadSnapshot(bytes.NewReader(file), func(uint8) *counters.Table { return table }, start)
	return table, writer, err
}

func TestSnapshotRestoresCountsTiersAndWriter(t *testing.T) {
	table := counters.NewTable(100_000)
	for subject := range uint64(30_000) {
		add(table, table.Counter(tenSeconds), subject, start, 1, false)
		add(table, table.Counter(oneHour), subject, start, uint32(subject%400)+1, subject < 10)
	}
	restored, writer, err := restore(snapshot(t, table, 0), 100_000)
	require.NoError(t, err)
	require.Equal(t, "writer", writer)
	require.EqualValues(t, 10, restored.Stats().Busy)
	for subject := range uint64(30_000) {
		require.EqualValues(t, subject%400+2, add(restored, restored.Counter(oneHour), subject, start, 1, false))
	}
	require.EqualValues(t, 1, countOf(restored, restored.Counter(tenSeconds), 7))

	longOnly, _, err := restore(snapshot(t, table, 30*second), 100_000)
	require.NoError(t, err)
	require.Zero(t, countOf(longOnly, longOnly.Counter(tenSeconds), 7))
	require.EqualValues(t, 8, countOf(longOnly, longOnly.Counter(oneHour), 7))
}

func TestNotesStartAfreshAfterASnapshot(t *testing.T) {
	table := counters.NewTable(100)
	entry := table.Lock(counters.ID{}, start)
	cell, _ := entry.Add(table.Counter(oneHour), start, 9)
	*cell.Note() = [4]byte{1, 2, 3, 4}
	entry.Unlock()

	restored, _, err := restore(snapshot(t, table, 0), 100)
	require.NoError(t, err)
	entry = restored.Lock(counters.ID{}, start)
	defer entry.Unlock()
	cell = entry.Cell(restored.Counter(oneHour))
	require.EqualValues(t, 9, cell.Count())
	require.Zero(t, *cell.Note())
}

func smallSnapshot(t testing.TB) []byte {
	table := counters.NewTable(100)
	add(table, table.Counter(oneHour), 1, start, 9, false)
	return snapshot(t, table, 0)
}

func TestEveryDamageToASnapshotIsNoticed(t *testing.T) {
	file := smallSnapshot(t)
	for i := range file {
		_, _, err := restore(file[:i], 100)
		require.Error(t, err, "cut at %d", i)
		flipped := bytes.Clone(file)
		flipped[i] ^= 1
		table, writer, err := restore(flipped, 100)
		require.Error(t, err, "flipped at %d", i)
		if count := countOf(table, table.Counter(oneHour), 1); count != 0 {
			require.EqualValues(t, 9, count)
			require.Equal(t, "writer", writer, "or a fleet would count them twice")
		}
	}
}

const format = "ratewatch counts 1\n"

// reseal gives each block the checksum of what it now holds, so that damage gets past that guard.
func reseal(file []byte) []byte {
	file = bytes.Clone(file)
	for rest := file[min(len(format), len(file)):]; len(rest) >= 9; {
		end := 5 + int(binary.LittleEndian.Uint32(rest[1:]))
		if end+4 > len(rest) {
			break
		}
		binary.LittleEndian.PutUint32(rest[end:], crc32.Checksum(rest[:end], crc32.MakeTable(crc32.Castagnoli)))
		rest = rest[end+4:]
	}
	return file
}

func FuzzSnapshot(f *testing.F) {
	table, networks := counters.NewTable(100), counters.Spec{Hash: 3, Width: 60 * second}
	for subject := range uint64(6) {
		add(table, table.Counter(tenSeconds), subject, start, uint32(subject)*60+1, subject%2 == 0)
		entry := table.Lock(counters.ID{Hi: subject}, start)
		entry.See(table.Counter(networks), start, subject, 4)
		entry.Unlock()
	}
	f.Add(snapshot(f, table, 0))
	f.Fuzz(func(t *testing.T, file []byte) {
		table, _, _ := restore(reseal(file), 4)
		for subject := range uint64(12) {
			require.LessOrEqual(t, table.Stats().Quiet+table.Stats().Busy, int64(4))
			add(table, table.Counter(tenSeconds), subject, start, 200, subject%3 == 0)
			entry := table.Lock(counters.ID{Hi: subject}, start)
			entry.See(table.Counter(networks), start, 99, 4)
			entry.Unlock()
			table.Sweep(start+int64(subject)*second, nil)
		}
		_, _, err := restore(snapshot(t, table, 0), 4)
		require.NoError(t, err)
	})
}

func TestASnapshotThatRepeatsATableIsDamaged(t *testing.T) {
	file := smallSnapshot(t)
	end := len(file) - 9
	_, _, err := restore(slices.Concat(file[:end], file[len(format):]), 100)
	require.ErrorContains(t, err, "damaged")
}

func allocated(by func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	by()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestALoweredBoundAlsoBoundsTheMemoryOfARestore(t *testing.T) {
	table := counters.NewTable(2_000_000)
	for subject := range uint64(50_000) {
		add(table, table.Counter(oneHour), subject, start, 1, false)
	}
	file := snapshot(t, table, 0)
	require.Less(t, allocated(func() { table, _, _ = restore(file, 100) }), len(file)/4)
	require.EqualValues(t, 100, table.Stats().Quiet)
}

func TestTheCostOfARestoreGrowsNoFasterThanItsCounters(t *testing.T) {
	table := counters.NewTable(100)
	for hash := range uint64(2000) {
		table.Counter(counters.Spec{Hash: hash, Width: second, Buckets: 10})
	}
	file := snapshot(t, table, 0)
	require.Less(t, allocated(func() { _, _, _ = restore(file, 100) }), 50*len(file))
}

func TestAFullTableStillEvictsTheLeastRecentlyUsedAfterARestore(t *testing.T) {
	table := counters.NewTable(80)
	for subject := range uint64(80) {
		add(table, table.Counter(oneHour), subject, start, 1, false)
	}
	restored, _, err := restore(snapshot(t, table, 0), 80)
	require.NoError(t, err)
	add(restored, restored.Counter(oneHour), 79, start, 1, false)
	add(restored, restored.Counter(oneHour), 80, start, 1, false)
	require.EqualValues(t, 2, countOf(restored, restored.Counter(oneHour), 79))
	require.Zero(t, countOf(restored, restored.Counter(oneHour), 0))
}

func TestALoweredBoundKeepsTheBusySubjectsOfASnapshot(t *testing.T) {
	table := counters.NewTable(10_000)
	for subject := range uint64(5000) {
		add(table, table.Counter(oneHour), subject, start, 2, subject%500 == 0)
	}
	restored, _, err := restore(snapshot(t, table, 0), 100)
	require.NoError(t, err)
	stats := restored.Stats()
	require.LessOrEqual(t, stats.Quiet+stats.Busy, int64(100))
	require.EqualValues(t, 5000, stats.Quiet+stats.Busy+stats.Evicted)
	for subject := uint64(0); subject < 5000; subject += 500 {
		require.EqualValues(t, 2, countOf(restored, restored.Counter(oneHour), subject))
	}
}

func TestAShardOfLargeRowsIsSavedInSeveralBlocks(t *testing.T) {
	table, fine := counters.NewTable(8000), counters.Spec{Hash: 3, Width: second, Buckets: 1000}
	for subject := range uint64(1000) {
		add(table, table.Counter(fine), subject, start, 300, false)
	}
	file := snapshot(t, table, 0)
	restored, _, err := restore(file, 8000)
	require.NoError(t, err)
	require.EqualValues(t, 1000, restored.Stats().Quiet)
	restored, _, err = restore(file[:len(file)/2], 8000)
	require.ErrorContains(t, err, "ends early")
	require.EqualValues(t, 300, countOf(restored, restored.Counter(fine), 0))
}

func TestCountsSavedBeforeTheClockSteppedBackAreLeftOutOfWindowsThatTheyCouldFalsify(t *testing.T) {
	table := counters.NewTable(100)
	add(table, table.Counter(tenSeconds), 1, start+5*second, 3, false)
	add(table, table.Counter(oneHour), 1, start+5*second, 3, false)
	restored, _, err := restore(snapshot(t, table, 0), 100)
	require.NoError(t, err)
	require.Zero(t, countOf(restored, restored.Counter(tenSeconds), 1))
	require.EqualValues(t, 3, countOf(restored, restored.Counter(oneHour), 1))
}

func BenchmarkSnapshot(b *testing.B) {
	for _, subjects := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(subjects), func(b *testing.B) {
			file, err := os.Create(filepath.Join(b.TempDir(), "counts"))
			require.NoError(b, err)
			defer file.Close()
			table := counters.NewTable(2 * subjects)
			short, long := table.Counter(tenSeconds), table.Counter(oneHour)
			for subject := range uint64(subjects) {
				add(table, short, subject, start, 1, false)
				add(table, long, subject, start, 1, false)
			}
			b.Run("write", func(b *testing.B) {
				for b.Loop() {
					require.NoError(b, counters.WriteSnapshot(io.NewOffsetWriter(file, 0), "writer", map[uint8]*counters.Table{1: table}, start, 0))
				}
			})
			b.Run("sync", func(b *testing.B) {
				for b.Loop() {
					require.NoError(b, file.Sync())
				}
			})
			b.Run("read", func(b *testing.B) {
				for b.Loop() {
					table = counters.NewTable(2 * subjects)
					_, err := counters.ReadSnapshot(io.NewSectionReader(file, 0, 1<<40), func(uint8) *counters.Table { return table }, start)
					require.NoError(b, err)
				}
			})
		})
	}
}
