package backtest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/strict"
)

const caseRules = `
- {name: burst, window: 1s, threshold: 3}
- {name: guessing, window: 1m, threshold: 5, per: [ip, route], distinct: key, when: {status: [401], method: [POST]}, lane: critical}`

func failuresOf(t *testing.T, traffic, alerts string) []string {
	t.Helper()
	var suite Suite
	require.NoError(t, strict.Decode([]byte("cases: [{name: c, traffic: ["+traffic+"], alerts: ["+alerts+"]}]"), &suite, nil))
	return suite.Cases[0].Run(setupOf(t, caseRules), filter.New(filter.Settings{})).Failures
}

func TestCasesThatPass(t *testing.T) {
	for traffic, alerts := range map[string]string{
		`{key: test, count: 3}`:                                        ``,
		`{key: test, count: 4, every: 100ms}`:                          `{rule: burst, key: "sha256:9f86d081884c7d65", at: 300ms, resolved_at: 61s}`,
		`{key: a, count: 4}, {key: b, count: 4, at: 1s}`:               `{rule: burst}, {rule: burst, key: a}`,
		`{headers: {X-API-Key: a}, count: 3}, {path: "/?api_key=a"}`:   `{rule: burst, key: a, at: 0s}`,
		`{key: a, count: 4, at: 1h}, {key: a, count: 4, every: 200ms}`: `{rule: burst, at: 1h}, {rule: burst, at: 600ms}`,

		`{key: "k{n}", ip: "2001:db8::{n}", path: "/login/{n}", method: post, status: 401, count: 6}`: `{rule: guessing, ip: "2001:db8::/64", route: "/login/{id}", lane: critical}`,
	} {
		require.Empty(t, failuresOf(t, traffic, alerts), traffic)
	}
}

func TestCasesThatFailSayHowWithoutTheKey(t *testing.T) {
	const fired = "not expected: burst for key sha256:9f86d081884c7d65, lane bulk, at 0s, resolved at 1m1s"
	for alerts, want := range map[string][]string{
		``:                                  {fired},
		`{rule: burst, key: test, at: 1ms}`: {"alerts[0] did not fire: burst for key sha256:9f86d081884c7d65, at 1ms", fired},
		`{rule: burst, lane: low}`:          {"alerts[0] did not fire: burst, lane low", fired},
		`{rule: burst}, {rule: burst}`:      {"alerts[1] did not fire: burst"},
		`{rule: brust}`:                     {"alerts[0] did not fire: brust", fired, `alerts[0]: the configuration has no rule named "brust"`},
	} {
		require.Equal(t, want, failuresOf(t, `{key: test, count: 4}`, alerts))
	}
}

func TestFilesThatWouldCheckNothingAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		``:                                         "the file has no cases",
		`cases: [{name: c, traffic: [{}]}]`:        "cases[0].alerts: list the alerts that must fire",
		`cases: [{name: c, alerts: []}]`:           "cases[0].traffic: a case needs traffic",
		withSeries(`count: 0`):                     "line 4: cases[0].traffic[0].count: must be 1 or more",
		withSeries(`count: 1000001`):               "at most 1000000 requests",
		withSeries(`count: 400, every: 1d`):        "a year at most",
		withSeries(`key: "sha256:secret"`):         "not a key fingerprint",
		withSeries(`ip: "10.0.0.{n}", count: 300`): `"10.0.0.256" is not an address`,
	} {
		require.ErrorContains(t, strict.Decode([]byte(text), new(Suite), nil), want)
	}
}

func withSeries(fields string) string {
	return "cases:\n- name: c\n  alerts: []\n  traffic: [{" + fields + "}]"
}
