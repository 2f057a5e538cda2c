package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/rules"
)

// backtestRun runs a command among files, given as name and text in turn.
func backtestRun(t *testing.T, command, stdin string, files ...string) (stdout, stderr string, err error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for i := 0; i < len(files); i += 2 {
		require.NoError(t, os.WriteFile(files[i], []byte(files[i+1]), 0o600))
	}
	var out, errs strings.Builder
	err = run(&app{ctx: t.Context(), stdin: strings.NewReader(stdin), stdout: &out, stderr: &errs}, strings.Fields(command))
	return out.String(), errs.String(), err
}

const keylessLine = `192.0.2.7 - - [14/Mar/2026:12:00:05 +0000] "GET /a HTTP/1.1" 200 1` + "\n"

func TestReplayOfTimestampsPrintsTheFixedShape(t *testing.T) {
	stdout, stderr, err := backtestRun(t, "replay --json", "[1,1,1,1,1,2,2,2,3,3,3,3,4,4,5,5,6,6,7,7,8,8,9,9,10,10,15]")
	require.NoError(t, err)
	require.Empty(t, stderr)
	require.JSONEq(t, `{"requests": 27, "skipped": 0, "notifications": 4, "rules": [
		{"name": "burst", "breaches": 3, "subjects": 1, "alerts": 1}, {"name": "sustained", "breaches": 1, "subjects": 1, "alerts": 1}]}`, stdout)
}

func TestReplaySaysWhenNoLineHadAKey(t *testing.T) {
	_, stderr, err := backtestRun(t, "replay", keylessLine)
	require.NoError(t, err)
	require.Contains(t, stderr, "Rule burst could match nothing: no line had a key.")
}

func TestReplayMergesFilesAndReadsEachOnce(t *testing.T) {
	stdout, _, err := backtestRun(t, "replay --per ip a.log - ./a.log b.log", keylessLine, "a.log", keylessLine+keylessLine, "b.log", keylessLine)
	require.NoError(t, err)
	require.Contains(t, stdout, "4 requests")
	require.Regexp(t, `2026-03-14T12:00:05Z +to the end +burst +4 +3 +ip 192.0.2.7`, stdout)
}

func TestReplayUsesPlansAndChannelsAndShowsNoKey(t *testing.T) {
	stdout, stderr, err := backtestRun(t, "replay --config c.yaml --json --details --exact --column key=client log.csv", "",
		"c.yaml", `{plans: p.csv, rules: [{name: r, window: 1s, thresholds: {plan: {free: 1, por: 9}}}], channels: [{name: c, webhook: {url: "https://example.com", secret: "${UNSET_SECRET}"}}]}`,
		"p.csv", "key,customer,plan\n9f86d081884c7d65,acme,Free\n",
		"log.csv", "time,client,path\n1,test,/?q=canary\n1,test,/\n1,canary,/\ncanary,canary,/\n")
	require.NoError(t, err)
	require.NotContains(t, stdout+stderr, "canary")
	require.Contains(t, stderr, "Skipped 1 of the lines: no time that can be read")
	require.Contains(t, stderr, `Rule r names a plan that no key is on: "por".`)
	var report replayReport
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	require.EqualValues(t, 1, report.Skipped)
	require.EqualValues(t, 1, report.Exact[0].Breaches)
	require.Equal(t, "acme", report.Details.Alerts[0].Subject.Customer)
	require.EqualValues(t, 1, report.Details.Lanes[1].Messages)
}

func TestReplayPerAddressLeavesARuleThatCannotCountSo(t *testing.T) {
	stdout, stderr, err := backtestRun(t, "replay --per ip --config c.yaml", keylessLine+keylessLine, "c.yaml",
		"rules: [{name: leaked, window: 1m, threshold: 1, distinct: network}, {name: burst, window: 1s, threshold: 1}]")
	require.NoError(t, err)
	require.Contains(t, stderr, "Rule leaked cannot count by ip, so it keeps its own per.")
	require.NotContains(t, stderr, "--per ip")
	require.Regexp(t, `burst +2 +1 +ip 192.0.2.7`, stdout)
}

func TestReplayRefuses(t *testing.T) {
	for command, want := range map[string]string{
		"replay --format envoy": "no request was found",
		"replay --format xml":   `"xml" is not a format`,
		"replay --per customer": "with --per: rules[0]: it uses customers or plans",
		"replay absent.log":     "absent.log: no such file",
		"replay .":              "is a directory",
	} {
		_, _, err := backtestRun(t, command, keylessLine)
		require.ErrorContains(t, err, want)
	}
}

func TestSuggestFromALog(t *testing.T) {
	stdout, _, err := backtestRun(t, "suggest --per ip --alerts-per-day 0 -", strings.Repeat(keylessLine, 7))
	require.NoError(t, err)
	require.Contains(t, stdout, "Suggested threshold: 7,")
}

func TestSuggestWithNoLogAsksTheServer(t *testing.T) {
	const token = "a-token-of-some-length"
	engine := rules.NewEngine(rules.Options{Sink: func(rules.Reading) {}})
	engine.Load(rules.File{Rules: rules.Defaults()})
	engine.Tick(1)
	for range 9 {
		engine.Observe(&rules.Request{Time: 2, Stage: rules.Whole, Key: 1})
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/survey" || r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_ = writeJSON(w, engine.Surveys(int64(time.Hour)))
	}))
	defer server.Close()
	settings := "{admin: '" + server.Listener.Addr().String() + "', token: " + token + "}"

	stdout, _, err := backtestRun(t, "suggest --config c.yaml", "", "c.yaml", settings)
	require.NoError(t, err)
	require.Contains(t, stdout, "Rule burst (1s, per key): 1 subject")
	require.Contains(t, stdout, "Suggested threshold: 9,")

	_, _, err = backtestRun(t, "suggest --config c.yaml --per ip", "", "c.yaml", settings)
	require.ErrorContains(t, err, "are for logs")
}

func TestTheManualsCasesPassAndAWrongOneFails(t *testing.T) {
	page, err := os.ReadFile(filepath.Join("..", "..", "docs", "backtesting.md"))
	require.NoError(t, err)
	_, cases, _ := strings.Cut(string(page), "```yaml cases\n")
	cases, _, _ = strings.Cut(cases, "```")

	stdout, _, err := backtestRun(t, "test cases.yaml", "", "cases.yaml", cases)
	require.NoError(t, err)
	require.Contains(t, stdout, "2 passed, 0 failed.")

	stdout, _, err = backtestRun(t, "test --json cases.yaml", "", "cases.yaml", strings.Replace(cases, "count: 3", "count: 4", 1))
	require.EqualError(t, err, "1 of 2 cases failed")
	require.Contains(t, stdout, "not expected: burst for key sha256:")
	require.NotContains(t, stdout, "my-key")
}
