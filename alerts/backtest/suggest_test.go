package backtest

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/rules"
)

func suggestion(t require.TestingT, setup Setup, alertsPerDay float64, series ...[]rules.Request) Suggestion {
	surveys, _, err := Survey(setup, trafficOf(series...))
	require.NoError(t, err)
	return Suggest(surveys, alertsPerDay)[0]
}

func TestSuggestedThresholdsKeepTheirWordInAReplay(t *testing.T) {
	for name, text := range map[string]string{
		"plain":          `[{name: r, window: 1s, threshold: 1, cooldown: 5s}]`,
		"no cooldown":    `[{name: r, window: 100ms, threshold: 1, cooldown: 0s}]`,
		"shared counter": `[{name: r, window: 1s, threshold: 1, cooldown: 1s}, {name: twin, window: 1s, threshold: 1, cooldown: 1h}]`,
		"levels":         `[{name: r, window: 1s, threshold: 1, cooldown: 5s, levels: [{at: 80%}, {at: 100%}]}]`,
		"ratio":          `[{name: r, window: 10s, threshold: 1, cooldown: 0s, ratio: {over: 50%}}]`,
		"exempt":         `[{name: r, window: 1s, threshold: 1, cooldown: 5s, exempt: {key: "0000000000000002"}}]`,
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			setup := setupOf(t, text)
			setup.MaxSubjects = 100
			requests := drawTraffic(t, 0, 0, 0, 0, 0, 0, 300*time.Millisecond, 2*time.Second, 7*time.Second, time.Hour)
			for i := range requests {
				requests[i].Status = rapid.SampledFrom([]int{200, 500}).Draw(t, "status")
			}
			budget := float64(rapid.IntRange(0, 30).Draw(t, "budget"))
			s := suggestion(t, setup, budget, requests)
			if s.Subjects > 0 {
				require.LessOrEqual(t, s.Suggested.AlertsPerDay, budget)
			}
			for _, step := range s.Steps {
				setup.Rules[0].Threshold = &step.Threshold
				report, err := Replay(setup, trafficOf(requests), Options{})
				require.NoError(t, err)
				require.LessOrEqual(t, report.Rules[0].Alerts, step.Alerts, "threshold %d", step.Threshold)
				require.Equal(t, report.Rules[0].Subjects, step.Subjects, "threshold %d", step.Threshold)
			}
		}))
	}
}

func TestSuggestSaysThatItTriesOneThresholdForAll(t *testing.T) {
	s := suggestion(t, setupOf(t, `[{name: r, window: 1s, threshold: 1, thresholds: {key: {"0000000000000002": 9}}}]`), 1, from(1, 1))
	require.Contains(t, s.String(), "as if it had no `thresholds`")
}

func TestSuggestTakesTheLowestThresholdWithinTheBudget(t *testing.T) {
	var series [][]rules.Request
	for key := 1; key <= 20; key++ { // key n peaks at n, once in two days
		series = append(series, from(rules.Key(key), slices.Repeat([]float64{float64(key-1) * 172_800 / 19}, key)...))
	}
	surveys, warnings, err := Survey(setupOf(t, ""), trafficOf(series...))
	require.NoError(t, err)
	require.Empty(t, warnings)
	s := Suggest(surveys, 2)[0]
	require.Equal(t, Peaks{P50: 10, P90: 18, P99: 20, P999: 20, Max: 20}, s.Peaks)
	require.Contains(t, s.String(), "Suggested threshold: 16, for at most 2 alerts a day.")
	require.Empty(t, s.Notes)
}

func TestASurveyOfALogCountsDistinctValuesPastTheThreshold(t *testing.T) {
	var series [][]rules.Request
	for key := range rules.Key(12) {
		series = append(series, from(key+1, 1))
	}
	surveys, _, err := Survey(setupOf(t, `[{name: r, window: 1m, threshold: 2, per: [], distinct: key}]`), trafficOf(series...))
	require.NoError(t, err)
	require.EqualValues(t, 12, Suggest(surveys, 1)[0].Suggested.Threshold)

	surveys[0].Rule.Threshold = new(int64(11)) // as a server would have it
	require.Nil(t, Suggest(surveys, 1)[0].Suggested)
}

func TestAThresholdWithALevelBetweenTwoStepsIsNotSuggested(t *testing.T) {
	var hovering []float64 // 32 in each second and 34 in every twentieth, between the steps 31 and 35
	for second := range 200 {
		hovering = append(hovering, slices.Repeat([]float64{float64(second)}, 34-2*min(1, second%20))...)
	}
	series := [][]rules.Request{from(1, hovering...)}
	for key := range rules.Key(10) { // which rule out the lower thresholds
		series = append(series, from(key+2, slices.Repeat([]float64{1}, 31)...))
	}
	setup := setupOf(t, `[{name: r, window: 1s, threshold: 1, cooldown: 5s, levels: [{at: 95%}, {at: 100%}]}]`)
	s := suggestion(t, setup, 1000, series...)
	setup.Rules[0].Threshold = &s.Suggested.Threshold
	require.LessOrEqual(t, replay(t, setup, series...).Rules[0].Alerts, s.Suggested.Alerts)
	require.Contains(t, s.String(), "33 may do as well")
}
