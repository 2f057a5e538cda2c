package backtest

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

// setupOf sends each alert to the channels that its rule names.
func setupOf(t require.TestingT, text string) Setup {
	list := rules.List(rules.Defaults())
	require.NoError(t, strict.Decode([]byte(text), &list, nil))
	return Setup{Rules: list, Channels: func(check *rules.Check) int { return len(check.Notify) }}
}

func from(key rules.Key, seconds ...float64) (requests []rules.Request) {
	for _, second := range seconds {
		requests = append(requests, rules.Request{Time: int64(second * 1e9), Stage: rules.Whole, Key: key})
	}
	return requests
}

func trafficOf(series ...[]rules.Request) Traffic {
	requests := slices.Concat(series...)
	slices.SortStableFunc(requests, func(a, b rules.Request) int { return int(a.Time - b.Time) })
	return func(_ rules.Needs, visit func(*rules.Request)) error {
		for i := range requests {
			visit(&requests[i])
		}
		return nil
	}
}

func replay(t require.TestingT, setup Setup, series ...[]rules.Request) *Report {
	report, err := Replay(setup, trafficOf(series...), Options{Listed: 3, Exact: true})
	require.NoError(t, err)
	return report
}

func TestDefaultRulesNotifyFourTimes(t *testing.T) {
	report := replay(t, setupOf(t, ""), from(1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 9, 10, 10, 15))
	require.EqualValues(t, 4, report.Notifications)
	require.Equal(t, []RuleReport{{"burst", 3, 1, 1}, {"sustained", 1, 1, 1}}, report.Rules)
	require.Empty(t, report.Warnings)
}

func TestWhoAlertedWhenAndThroughWhichLane(t *testing.T) {
	report := replay(t, setupOf(t, `
- {name: quota, window: 1s, threshold: 2, cooldown: 10s, notify: [chat], levels: [{at: 50%, lane: low}, {at: 100%, lane: critical, notify: [chat, pager]}]}
- {name: trial, window: 1s, threshold: 3, dry_run: true, notify: [chat]}`,
	), from(1, 5, 5, 5, 5), from(2, 100, 100), from(3, 101, 101))
	require.Equal(t, []RuleReport{{"quota", 5, 3, 4}, {"trial", 1, 1, 1}}, report.Rules)
	require.Equal(t, []LaneReport{{rules.Critical, 2, 4}, {rules.Bulk, 0, 0}, {rules.Low, 4, 4}}, report.Lanes)
	require.Equal(t, Alert{
		Rule: "quota", Level: 10_000, Lane: rules.Critical, Subject: rules.Subject{Key: 1}, FiredAt: utc(5e9), ResolvedAt: utc(16e9), Peak: 4, Threshold: 2,
	}, report.Alerts[1])
	require.Regexp(t, `\n5s +11s +quota \(100%\) +4 +2 +key sha256:0000000000000001\n`, report.String())
	require.Contains(t, report.String(), "and 2 more alerts")
}

func TestAnAlertThatOutlastsTheLogStaysOpen(t *testing.T) {
	requests := from(1, 5, 5, 5)
	for i := range requests {
		requests[i].Route = "a\x1b[2Jb"
	}
	report := replay(t, setupOf(t, `[{name: r, window: 1s, threshold: 1, per: [route]}]`), requests)
	require.Regexp(t, "to the end +r +3 +1 +route a \\[2Jb", report.String())
}

func TestWarningsSayWhatTheRulesCouldNotSee(t *testing.T) {
	report := replay(t, setupOf(t, `
- {name: keyed, window: 1s, threshold: 1, when: {status: [401]}}
- {name: all, window: 500ms, threshold: 1, per: [], exempt: {ip: [192.0.2.1]}}`), from(0, 1, 2))
	require.Equal(t, []string{
		"Rule keyed could match nothing: no line had a key or a status.",
		"Rule all counts too much: its window is 500ms, and the times are whole seconds.",
		"Logs rarely hold keys. Count by address with --per ip, or name the key's column with --column key=NAME.",
	}, report.Warnings)

	setup := setupOf(t, `[{name: posts, window: 1s, threshold: 1, when: {method: POST}}, {name: any, window: 1s, threshold: 0}]`)
	setup.MaxSubjects, setup.MaxOpen = 2, 2
	require.Equal(t, []string{
		"Rule posts could match nothing: no line passed its `when` and `exempt`.",
		"1 request had no key, so rules that count by key left them out.",
		"The counts of 1 subject were forgotten early: raise max_subjects.",
		"The cap on open alerts was reached, and 1 breach raised none.",
	}, replay(t, setup, []rules.Request{{Stage: rules.Whole, Method: "GET"}}, from(1, 1), from(2, 1), from(3, 1)).Warnings)
}

// drawTraffic gives bursts and silences from three keys.
func drawTraffic(t *rapid.T, gaps ...time.Duration) (requests []rules.Request) {
	var now int64
	for range rapid.IntRange(1, 300).Draw(t, "requests") {
		now += int64(rapid.SampledFrom(gaps).Draw(t, "gap"))
		requests = append(requests, rules.Request{Time: now, Stage: rules.Whole, Key: rules.Key(rapid.IntRange(1, 3).Draw(t, "key"))})
	}
	return requests
}
