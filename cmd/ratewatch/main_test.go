package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFingerprintKeepsALineForEachLine(t *testing.T) {
	stdout, _, err := backtestRun(t, "fingerprint", "\uFEFFtest\r\n\r\n test \r\n")
	require.NoError(t, err)
	require.Equal(t, "sha256:9f86d081884c7d65\n\nsha256:9f86d081884c7d65\n", stdout)

	stdout, _, err = backtestRun(t, "fingerprint test --json --config c.yaml", "", "c.yaml", "key: {secret: a-secret-of-some-length}")
	require.NoError(t, err)
	require.Regexp(t, `^{"fingerprint": "sha256:[0-9a-f]{16}"}\n$`, stdout)
	require.NotContains(t, stdout, "9f86d081884c7d65")
}

func TestFingerprintReadsAKeyAsTrafficIsRead(t *testing.T) {
	stdout, _, err := backtestRun(t, "fingerprint", "\"test\"\nBearer test\n")
	require.NoError(t, err)
	require.Equal(t, "sha256:9f86d081884c7d65\nsha256:9f86d081884c7d65\n", stdout)
}

func TestCheckWarnsOfAPlanThatTheTableLacks(t *testing.T) {
	_, stderr, err := backtestRun(t, "check c.yaml", "", "p.csv", "key,customer,plan\n9f86d081884c7d65,acme,pro\n",
		"c.yaml", "plans: p.csv\nrules: [{name: r, window: 1s, threshold: 5, thresholds: {plan: {por: 50}}}]")
	require.NoError(t, err)
	require.Contains(t, stderr, "por")
}

func TestCheckSaysWhatEachRuleDoes(t *testing.T) {
	stdout, _, err := backtestRun(t, "check c.yaml", "", "c.yaml", `
rules: [{name: guessing, window: 1m, threshold: 50, per: [ip], when: {status: [401]}, levels: [{at: 80%}, {at: 100%, lane: critical}]}]
channels: [{name: pager, pagerduty: {routing_key: "0123456789abcdef0123456789abcdef"}}]`)
	require.NoError(t, err)
	require.Regexp(t, `guessing +more than 40 requests in 1m per ip, status 401 +bulk +only the log and console\n`, stdout)
	require.Regexp(t, `guessing +more than 50 requests in 1m per ip, status 401 +critical +pager\n`, stdout)
}

func TestCheckFailsForWhatTheServerWouldRefuse(t *testing.T) {
	stdout, _, err := backtestRun(t, "check --json --config c.yaml", "", "c.yaml", "rules:\n  - {name: a, window: 1s}")
	require.Error(t, err)
	require.JSONEq(t, `{"ok": false, "error": "c.yaml: line 2: rules[0].threshold: a rule needs a threshold"}`, stdout)

	_, _, err = backtestRun(t, "check c.yaml", "", "c.yaml", "plans: p.csv", "p.csv", "key,customer,plan\nraw-key,acme,pro\n")
	require.ErrorContains(t, err, "line 2")
}
