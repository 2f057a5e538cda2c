package rules_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

func TestABadRuleNamesItsLineFieldAndCause(t *testing.T) {
	for field, want := range map[string]string{
		"window: 50ms":                      "window: a rule needs a window from 100ms to 24h",
		"window: 10":                        `window: "10" is not a duration`,
		"treshold: 3":                       "treshold: unknown field; the fields here are buckets,",
		"buckets: 1":                        "buckets: must be from 2 to 1000",
		"buckets: 2.5":                      `buckets: "2.5" is not a whole number`,
		"per: [user]":                       `per[0]: "user" is not one of key, route, ip`,
		"per: [network]":                    "per: network is only for distinct",
		"distinct: key":                     "distinct: each subject has only one key",
		"distinct: ip+route":                "distinct: want network, ip, route or key",
		"clear: 4":                          "clear: must be from 0 to the rule's threshold",
		"lane: fast":                        `lane: "fast" is not one of critical, bulk, low`,
		"repeat: 10ms":                      "repeat: must be 1s or more",
		"runbook: javascript:x":             "runbook: want an http or https URL",
		"when: {status: 99}":                `when.status[0]: "99" is neither a status`,
		"when: {path: v1}":                  `when.path[0]: "v1" is not a plain prefix`,
		"when: {host: 'a:80'}":              `when.host[0]: "a:80" is not a host name`,
		"ratio: {over: 50}":                 `ratio.over: "50" is ambiguous`,
		"ratio: {status: 5xx}":              "ratio.over: must be between 0% and 100%",
		"levels: [{at: 0.8}, {at: 80%}]":    "levels[1]: another level has the same share",
		"exempt: {key: sk_live_canary}":     "exempt.key[0]: not a key fingerprint",
		"thresholds: {key: {sk_canary: 1}}": "not a key fingerprint",
	} {
		text := "- name: r\n  threshold: 3\n  " + field
		if field[:6] != "window" {
			text += "\n  window: 1s"
		}
		err := strict.Decode([]byte(text), new(rules.List), nil)
		require.ErrorContains(t, err, want, field)
		require.ErrorContains(t, err, "line 3: ", field)
		require.NotContains(t, err.Error(), "canary")
	}
}

func TestAPathPrefixIsAcceptedOnlyAsNormalisingSpellsIt(t *testing.T) {
	prefixes := []string{"/", "/a/", "/.well-known", "/é", "/a//b", "/a/./b", "/a/../b", "/100%", "/%4"}
	for c := range 256 {
		prefixes = append(prefixes, fmt.Sprintf("/a%%%02X", c), fmt.Sprintf("/a%%%02x", c))
		if c != '*' { // which is taken for a pattern
			prefixes = append(prefixes, "/a"+string(rune(c)))
		}
	}
	plain := filter.New(filter.Settings{})
	for _, prefix := range prefixes {
		rule := rules.Defaults()[0]
		rule.When.Path = []string{prefix}
		var request rules.Request
		new(filter.Reader).Read(plain, nil, rules.NeedsPath, &filter.Raw{Target: prefix + "x"}, &request)
		require.Equal(t, request.Path == prefix+"x", rule.Validate() == nil, prefix)
	}
}

func TestRulesNeedAThresholdAndTheirOwnName(t *testing.T) {
	require.EqualError(t, strict.Decode([]byte("- {name: a, window: 1s}"), new(rules.List), nil), "line 1: [0].threshold: a rule needs a threshold")
	twins := "- {name: a, window: 1s, threshold: 1}\n- {name: a, window: 2s, threshold: 1}"
	require.EqualError(t, strict.Decode([]byte(twins), new(rules.List), nil), `line 2: [1].name: another rule is already named "a"`)
}

func TestParseKey(t *testing.T) {
	for _, text := range []string{
		"sha256:9f86d081884c7d65", "9F86D081884C7D65", "SHA256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
	} {
		key, err := rules.ParseKey(text)
		require.NoError(t, err)
		require.Equal(t, "sha256:9f86d081884c7d65", key.String())
	}
	for _, text := range []string{"", "sha256:", "9f86d081884c7d6", "9f86d081884c7d6g", "+f86d081884c7d65"} {
		_, err := rules.ParseKey(text)
		require.Error(t, err, text)
	}
}

func TestDescribeMentionsThresholdsOfASubjectsOwn(t *testing.T) {
	for fields, want := range map[string]string{
		"threshold: 10": "more than 10 requests in 1h per key",
		"threshold: 10, thresholds: {plan: {pro: 50}}":       "more than 10 requests (or its own threshold) in 1h per key",
		"thresholds: {plan: {pro: 50}}, levels: [{at: 80%}]": "more requests than 80% of its own threshold in 1h per key",
	} {
		info := newNode(t, "[{name: r, window: 1h, "+fields+"}]", nil).Rules()[0]
		require.Equal(t, want, info.Describe(info.Checks[0]))
	}
}
