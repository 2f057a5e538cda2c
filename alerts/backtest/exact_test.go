package backtest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/rules"
)

func TestTheExactCountAgreesWithCountingByHand(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		setup := setupOf(t, `[{name: r, window: 1s, buckets: 4, threshold: 2, thresholds: {key: {"0000000000000002": 0}}, exempt: {key: ["0000000000000003"]}}]`)
		setup.MaxSubjects = 100
		requests := drawTraffic(t, 0, time.Nanosecond, 70*time.Millisecond, 500*time.Millisecond, time.Second, 3*time.Second)
		var want int64
		for i, request := range requests {
			count := 0
			for _, earlier := range requests[:i+1] {
				if earlier.Key == request.Key && earlier.Time > request.Time-1e9 {
					count++
				}
			}
			if request.Key == 1 && count > 2 || request.Key == 2 {
				want++
			}
		}
		report := replay(t, setup, requests)
		accuracy := report.Accuracy[0]
		require.Equal(t, want, accuracy.Breaches)
		require.Equal(t, report.Rules[0].Breaches, accuracy.Methods[0].Breaches)
		for _, m := range accuracy.Methods {
			require.Equal(t, want, m.Breaches-m.False+m.Missed)
			require.True(t, m.False == 0 || m.Name == "weighted blend")
		}
	})
}

func TestTheBlendErrsBothWays(t *testing.T) {
	setup := setupOf(t, `[{name: r, window: 10s, threshold: 4}, {name: d, window: 1s, threshold: 9, per: [], distinct: key}]`)
	early := replay(t, setup, from(1, 0, 0, 0, 0, 11))
	require.EqualValues(t, 1, early.Accuracy[0].Methods[2].False)
	require.InDelta(t, 3.6/11, early.Accuracy[0].Methods[2].Error, 1e-9)
	require.Equal(t, []string{"Rule d is not compared: only plain counts are."}, early.Warnings)
	require.EqualValues(t, 1, replay(t, setup, from(1, 9, 9, 9, 9, 18)).Accuracy[0].Methods[2].Missed)
}

// shapes give one key's times over ten minutes, for a rule of 100 in 10 s.
var shapes = []struct {
	name  string
	times func(random *rand.Rand) []float64
}{
	{"Steady", func(random *rand.Rand) (times []float64) {
		rate := 8 + 4*random.Float64()
		for now := 0.0; now < 600; now += random.ExpFloat64() / rate {
			times = append(times, now)
		}
		return times
	}},
	{"Bursty", func(random *rand.Rand) (times []float64) {
		for start := 0.0; start < 600; start += 20 * random.ExpFloat64() {
			times = append(times, burst(random, start, 1, 20+random.IntN(111))...)
		}
		return times
	}},
	{"Straddling", func(random *rand.Rand) (times []float64) {
		for boundary := 10.0; boundary < 600; boundary += 30 {
			times = append(times, burst(random, boundary-1, 1, 60)...)
			times = append(times, burst(random, boundary+9*random.Float64(), 1, 60)...)
		}
		return times
	}},
}

func burst(random *rand.Rand, start, length float64, requests int) (times []float64) {
	for range requests {
		times = append(times, start+length*random.Float64())
	}
	return times
}

// TestPublishedError prints the table in docs/backtesting.md, and fails if the page says anything else.
func TestPublishedError(t *testing.T) {
	var table strings.Builder
	for _, shape := range shapes {
		var series [][]rules.Request
		for key := range uint64(20) {
			series = append(series, from(rules.Key(key+1), shape.times(rand.New(rand.NewPCG(1, key)))...))
		}
		exact := replay(t, setupOf(t, `[{name: r, window: 10s, threshold: 100}]`), series...).Accuracy[0]
		for _, m := range exact.Methods {
			share := func(n int64) float64 { return 100 * float64(n) / float64(exact.Breaches) }
			fmt.Fprintf(&table, "| %s | %s | %.1f%% | %.1f%% | %.1f%% |\n", shape.name, m.Name, share(m.False), share(m.Missed), 100*m.Error)
		}
	}
	t.Log("\n" + table.String())
	page, err := os.ReadFile("../../docs/backtesting.md")
	require.NoError(t, err)
	require.True(t, strings.Contains(string(page), table.String()), "docs/backtesting.md has another table")
}
