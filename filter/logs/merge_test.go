package logs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/rules"
)

// stamp is a line: a time in milliseconds, and a key that tells it from every other.
type stamp struct {
	time int64
	key  rules.Key
}

const epoch = 1_773_489_605_000

func inputOf(name string, stamps []stamp) Input {
	var text strings.Builder
	text.WriteString("time,fingerprint\n")
	for _, s := range stamps {
		fmt.Fprintf(&text, "%d,%s\n", s.time, s.key)
	}
	return Input{name, strings.NewReader(text.String())}
}

// mergeAll holds no more than it must, and gives the most that it did hold.
func mergeAll(t *testing.T, most int, inputs ...Input) (stamps []stamp, held int, summary Summary) {
	t.Helper()
	m := &merger{most: most}
	m.visit = func(r *rules.Request) { stamps, held = append(stamps, stamp{r.Time / 1e6, r.Key}), max(held, m.held) }
	summary, err := read(t.Context(), inputs, Options{Filter: plain}, m)
	require.NoError(t, err)
	return stamps, held, summary
}

// disordered gives ten lines a second, each stamped with a whole second up to five minutes before it was written.
func disordered(seed uint64, start int64, lines int) []stamp {
	random, stamps := rand.New(rand.NewPCG(seed, 0)), make([]stamp, lines)
	for i := range stamps {
		stamps[i] = stamp{start + (int64(i/10)-random.Int64N(301))*1000, rules.Key(seed<<32) + rules.Key(i+1)}
	}
	return stamps
}

func TestFiveMinutesOfDisorderAreSortedStablyInBoundedMemory(t *testing.T) {
	written := disordered(1, epoch, 60_000)
	got, held, summary := mergeAll(t, maxHeld, inputOf("log", written))
	slices.SortStableFunc(written, func(a, b stamp) int { return cmp.Compare(a.time, b.time) })
	require.Empty(t, summary.Skipped)
	require.True(t, slices.Equal(written, got))
	require.Less(t, held, 4*blockLines)
}

func TestFilesAreMergedWhateverOrderTheyAreGivenIn(t *testing.T) {
	today, replica, yesterday := disordered(1, epoch, 15_000), disordered(2, epoch, 9_000), disordered(3, epoch-86_400_000, 15_000)
	got, _, summary := mergeAll(t, maxHeld, inputOf("a", today), inputOf("b", replica), inputOf("c", yesterday), inputOf("d", nil))
	require.Empty(t, summary.Skipped)
	require.Len(t, got, 39_000)
	require.True(t, slices.IsSortedFunc(got, func(a, b stamp) int { return cmp.Compare(a.time, b.time) }))
	again, _, _ := mergeAll(t, maxHeld, inputOf("c", yesterday), inputOf("b", replica), inputOf("a", today))
	require.True(t, slices.Equal(got, again))
}

func TestWildTimesCostOnlyTheirOwnLines(t *testing.T) {
	written := disordered(1, epoch, 30_000)
	written[100].time += 24 * time.Hour.Milliseconds()
	written[29_000].time = epoch
	got, _, summary := mergeAll(t, maxHeld, inputOf("log", written))
	require.Len(t, got, 29_999)
	require.Equal(t, written[100], got[len(got)-1])
	require.Equal(t, []Skipped{{errLate.Error(), 1, []string{"log: the line stamped 2026-03-14T12:00:05Z"}}}, summary.Skipped)
}

func TestPastTheBoundLinesAreSkippedAndCounted(t *testing.T) {
	got, held, summary := mergeAll(t, 100, inputOf("log", disordered(1, epoch, 20_000)))
	require.LessOrEqual(t, held, 100+blockLines)
	require.Positive(t, summary.SkippedLines())
	require.EqualValues(t, 20_000, int64(len(got))+summary.SkippedLines())
}

func TestAShortLogMayBeNewestFirst(t *testing.T) {
	written, count := disordered(1, epoch, 20_000), 0
	slices.Reverse(written)
	_, err := Read(t.Context(), []Input{inputOf("log", written)}, Options{Filter: plain}, func(*rules.Request) { count++ })
	require.NoError(t, err)
	require.Equal(t, len(written), count)
}

func TestCancellingEndsAWaitForInput(t *testing.T) {
	silent, writer := io.Pipe()
	defer writer.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Read(ctx, []Input{{"stdin", silent}}, Options{Filter: plain}, nil)
	require.ErrorIs(t, err, context.Canceled)
}
