package api_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/api"
	"github.com/ratewatch/ratewatch/server/api/apitest"
)

// live is the built binary behind Envoy, with every exchange held to openapi.yaml.
type live struct {
	fixture
	node  *harness.Node
	envoy *harness.Envoy
}

func startLive(t *testing.T, settings string) live {
	t.Parallel()
	node := harness.StartNode(t, "token: "+apitest.Token+"\n"+settings)
	mux, proxy := http.NewServeMux(), httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: node.Admin})
	for pattern := range api.Routes() {
		mux.Handle(pattern, proxy)
	}
	return live{fixture{nil, apitest.Serve(t, conforming(t, mux)), t}, node, node.StartEnvoy()}
}

func (l live) use(times int, key string) {
	before := l.node.Requests()
	l.envoy.Send(times, load.WithKey(key), http.StatusOK)
	l.node.AwaitRequests(before + times)
}

func ask[T any](l live, line, body string) (answer T) {
	l.t.Helper()
	status, text := l.raw(line, body)
	require.Equal(l.t, http.StatusOK, status, text)
	require.NoError(l.t, json.Unmarshal([]byte(text), &answer))
	return answer
}

func (l live) awaitAlerts(query string, want int) (page api.Alerts) {
	l.t.Helper()
	harness.Await(l.t, func() error {
		if page = ask[api.Alerts](l, "GET /v1/alerts"+query, ""); len(page.Items) != want {
			return fmt.Errorf("%q lists %d alerts, not %d", query, len(page.Items), want)
		}
		return nil
	})
	return page
}

func standings(usages []rules.Usage) (words []string) {
	for _, u := range usages {
		words = append(words, fmt.Sprintf("%s %s %d/%d", u.Rule, u.Subject, u.Count, u.Threshold))
	}
	return words
}

func TestANodeDescribesItsTraffic(t *testing.T) {
	l := startLive(t, "rules: [{name: hourly, window: 1h, threshold: 10}, {name: errors, window: 1h, threshold: 10, per: [], ratio: {over: 50%}}]")
	l.use(2, "w1")
	l.use(5, "w2")
	w1, w2 := harness.Fingerprint("w1"), harness.Fingerprint("w2")
	want := []string{"hourly key " + w2 + " 5/10", "hourly key " + w1 + " 2/10"}
	require.Equal(t, want, standings(ask[api.Page[rules.Usage]](l, "GET /v1/top", "").Items)[:2])

	var nodes api.Nodes
	harness.Await(t, func() error {
		if nodes = ask[api.Nodes](l, "GET /v1/status", ""); nodes.Requests != 7 {
			return fmt.Errorf("the status has %d requests", nodes.Requests)
		}
		return nil
	})
	require.Equal(t, "file", nodes.Rules[0].Origin)
	require.Equal(t, "no_channel", nodes.Notices[0].Code)
	require.Empty(t, nodes.Peers)

	surveys := ask[[]rules.Survey](l, "GET /v1/survey", "")
	require.Equal(t, rules.SurveyStep{Threshold: 2, Subjects: 1, Alerts: 1}, surveys[0].Steps[2])
}

func TestLookupNeverGivesARawKeyBack(t *testing.T) {
	l := startLive(t, "rules: [{name: keys, window: 1h, threshold: 10}, {name: addresses, window: 1h, threshold: 20, per: [ip]}]")
	const hexKey, unusedKey = "0123456789abcdef", "fedcba9876543210"
	l.use(3, hexKey)
	fingerprint := harness.Fingerprint(hexKey)
	for _, key := range []string{hexKey, " " + hexKey + " ", fingerprint, strings.ToUpper(fingerprint), strings.TrimPrefix(fingerprint, "sha256:")} {
		found := ask[api.Standing](l, "POST /v1/lookup", `{"key":"`+key+`"}`)
		require.Equal(t, []string{"keys key " + fingerprint + " 3/10"}, standings(found.Usage), key)
	}
	require.Equal(t, harness.Fingerprint(unusedKey), ask[api.Standing](l, "POST /v1/lookup", `{"key":"`+unusedKey+`"}`).Subject.Key.String())
	require.Equal(t, []string{"addresses ip 127.0.0.1 3/20"}, standings(ask[api.Standing](l, "POST /v1/lookup", `{"ip":"127.0.0.1"}`).Usage))
	require.Empty(t, ask[api.Standing](l, "POST /v1/lookup", `{"route":"orders"}`).Usage)

	for _, c := range [][3]string{
		{"POST /v1/lookup", `{"key":" "}`, "give a key, ip, customer or route"},
		{"POST /v1/lookup", `{"key":"sha256:hush"}`, "key: not a key fingerprint"},
		{"POST /v1/lookup", `{"ip":"hush"}`, "ip must be one address"},
		{"GET /v1/alerts?key=hush", "", "key: not a key fingerprint"},
		{"GET /v1/alerts?state=hush", "", "state must be firing or resolved"},
		{"GET /v1/alerts?urgent=hush", "", "urgent must be true or false"},
		{"GET /v1/alerts?after=hush", "", "after must be"},
		{"GET /v1/alerts?rule=hush%00", "", "rule must be text"},
		{"GET /v1/alerts/hush", "", "16 hex digits"},
	} {
		status, body := l.raw(c[0], c[1])
		require.Equal(t, http.StatusBadRequest, status, c[0])
		require.Contains(t, body, c[2])
		require.NotContains(t, body, "hush")
	}
	require.NotContains(t, l.node.Logs(), hexKey)
}

func TestAlertsArePagedFiringAndResolved(t *testing.T) {
	const kept = "{name: kept, window: 1h, threshold: 3}"
	l := startLive(t, "rules: [{name: removed, window: 1h, threshold: 1}, "+kept+"]")
	for _, key := range []string{"w1", "w2", "w3"} {
		l.use(2, key)
	}
	l.use(3, "w3")
	walk := func(query string, want int) {
		all, paged := l.awaitAlerts(query, want).Items, []api.Alert{}
		for page := (api.Alerts{}); len(paged) == 0 || page.Next != ""; paged = append(paged, page.Items...) {
			page = ask[api.Alerts](l, "GET /v1/alerts"+query+"&limit=2&after="+page.Next, "")
		}
		require.Equal(t, all, paged)
	}
	walk("?state=firing", 4)
	l.awaitAlerts("?key="+harness.Fingerprint("w3"), 2)
	page := l.awaitAlerts("?rule=kept", 1)
	require.EqualValues(t, 4, page.Open)

	silence, err := l.AddSilence(t.Context(), api.NewSilence{Matchers: map[string]string{"rule": "kept"}, For: "1h"})
	require.NoError(t, err)
	alert := ask[api.Alert](l, "GET /v1/alerts/"+page.Items[0].ID, "")
	require.Equal(t, silence.Until, alert.SilencedUntil)
	require.EqualValues(t, 5, alert.History[len(alert.History)-1].Count)
	require.Zero(t, l.awaitAlerts("?rule=removed", 3).Items[0].SilencedUntil)

	l.node.Configure("token: " + apitest.Token + "\nrules: [" + kept + "]")
	walk("?state=resolved", 3)
	status, body := l.raw("GET /v1/alerts/0000000000000001", "")
	require.Equal(t, http.StatusNotFound, status)
	require.Contains(t, body, "no alert 0000000000000001")
}

func TestUrgentAlertsFollowTheirRulesLane(t *testing.T) {
	const settings = `rules:
  - {name: page, window: 1h, threshold: 1, lane: critical}
  - {name: trial, window: 1h, threshold: 1, lane: critical, dry_run: true}
  - {name: raised, window: 1h, threshold: 1, cooldown: 3s, lane: %s}
`
	for name, store := range map[string]string{"sqlite": "", "postgres": fmt.Sprintf("fleet: {database: %q}", testenv.Postgres(t))} {
		t.Run(name, func(t *testing.T) {
			l := startLive(t, fmt.Sprintf(settings, "bulk")+store)
			l.use(2, "w1")
			l.awaitAlerts("?urgent=false", 3)
			require.Equal(t, "page", l.awaitAlerts("?urgent=true", 1).Items[0].Rule)
			l.awaitAlerts("?urgent=true&key="+harness.Fingerprint("w1"), 1)

			l.node.Configure("token: " + apitest.Token + "\n" + fmt.Sprintf(settings, "critical") + store)
			l.node.AwaitLog("reloaded")
			l.use(1, "w1") // a row is written again when its count has moved
			l.awaitAlerts("?urgent=true", 2)
		})
	}
}

func TestANodeWithoutItsDatabaseStillExplainsItself(t *testing.T) {
	l := startLive(t, fmt.Sprintf("fleet: {database: 'postgres://ratewatch@%s/ratewatch'}", testenv.FreeAddr(t)))
	harness.Await(t, func() error {
		if _, body := l.raw("GET /v1/status", ""); !strings.Contains(body, "store_down") {
			return fmt.Errorf("the status is %s", body)
		}
		return nil
	})
	ask[api.Standing](l, "POST /v1/lookup", `{"key":"0123456789abcdef"}`)
	status, body := l.raw("GET /v1/alerts", "")
	require.Equal(t, http.StatusServiceUnavailable, status)
	require.Contains(t, body, "the database has not been reached yet")
}
