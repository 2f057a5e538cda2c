package console

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

const hourly = "rules: [{name: hourly, window: 1h, threshold: 5, runbook: 'https://wiki.example.com/rates'}]\n"

func use(envoy *harness.Envoy, times int, key string) {
	envoy.Send(times, load.WithKey(key), http.StatusOK)
}

func TestAPagedOperatorNeedsOnlyAKeyboard(t *testing.T) {
	parallel(t)
	hooks := harness.StartReceiver(t)
	node := harness.StartNode(t, hourly+hooks.Channel())
	use(node.StartEnvoy(), 8, "alpha")
	id := hooks.Await(1, harness.Firing)[0].Data.ID

	b := openTab(t, node)
	b.expectRefusals()
	b.do(chromedp.Navigate(b.origin + "#/alerts/" + id))
	b.sees("h1", "Sign in")
	b.keys("wrong" + kb.Enter)
	b.sees("[role=alert]", "That token was not accepted.")
	b.keys(node.Token() + kb.Enter)
	b.sees("h1", harness.Fingerprint("alpha"))
	b.until(`document.querySelector(".plot [role=img]").ariaLabel.includes("peaked at 8, against 5")`)
	b.sees(section("Deliveries"), "hook", "accepted")
	require.Equal(t, "(1) Alert · ratewatch", eval[string](b, "document.title"))
	b.tabTo("Runbook")
	require.Equal(t, "https://wiki.example.com/rates", eval[string](b, "document.activeElement.href"))

	b.tabTo("Silence hourly")
	b.keys(kb.Enter)
	b.sees("dialog", "Silence")
	b.keys(kb.Escape)
	b.until(`document.activeElement.innerText === "Silence" && !document.querySelector("dialog").open`)
	b.keys(kb.Enter + kb.Tab + "a load test" + kb.Enter)
	b.sees("[role=status]", "Silenced until")
	b.sees(".heading", "silenced")

	b.tabTo("Silences")
	b.keys(kb.Enter)
	b.sees("tr", "rule=hourly", "key="+harness.Fingerprint("alpha"), "a load test")
	b.tabTo("End now")
	b.keys(kb.Enter)
	b.sees("main", "Nothing is silenced.")
	require.JSONEq(t, `{"items":[]}`, node.Get("/v1/silences"))
	b.tabTo("New silence")
	b.keys(kb.Enter + kb.Enter)
	b.sees("dialog", "needs at least one matcher")
	b.keys("hour*" + kb.Enter)
	b.sees("tr", "rule=hour*")
	b.tabTo("New silence")
	b.keys(kb.Enter + "huorly" + kb.Enter)
	b.sees("dialog", "Silenced until", `No rule in force is named "huorly"`, "hourly")
	b.keys(kb.Enter)
	b.until(`!document.querySelector("dialog").open`)
	b.sees("tr", "rule=huorly")

	b.tabTo("Sign out")
	b.keys(kb.Enter)
	b.sees("h1", "Sign in")
	require.Zero(t, eval[int](b, "sessionStorage.length + localStorage.length"))
	b.keys(node.Token() + kb.Tab + " " + kb.Enter)
	b.sees("h1", "Silences")
	require.Equal(t, 1, eval[int](b, "localStorage.length"))
}

func TestEmptyAndBrokenStatesSayWhatTheyAre(t *testing.T) {
	parallel(t)
	node := harness.StartNode(t, "")
	b := signedIn(t, node)
	require.Equal(t, b.origin+"#/", eval[string](b, "location.href"))
	require.Zero(t, eval[int](b, "localStorage.length"))
	b.sees("main", "Waiting for traffic", "No Envoy has connected to "+node.Listen, "No rule notifies a channel", "No rule has a request")
	b.shoot("first-start")
	for view, text := range map[string]string{
		"Alerts": "No alerts are firing.", "Delivery": "No channel is configured", "Silences": "Nothing is silenced.", "Nodes": "This node stands alone.",
	} {
		b.visit(view)
		b.sees("main", text)
	}
	b.visit("Rules")
	b.sees("tr", "burst", "more than 3 requests in 1s per key", "Built-in default", "no match yet")
	node.Configure("rules: [{name: broken, window: soon}]")
	b.sees(section("Last reload"), "refused", "soon")
	b.shoot("refused-reload")
	node.Configure(hourly)
	b.sees("main", "hourly", "Configuration file", "loaded")

	b.expectRefusals()
	node.Kill()
	b.sees("body", "Offline", "The server is not answering", "how things stood at", "hourly")
	b.shoot("offline")
	node.Configure(fmt.Sprintf("fleet: {database: 'postgres://ratewatch@%s/ratewatch'}", testenv.FreeAddr(t)))
	node.Start()
	b.sees("#bar", "Live")
	b.visit("Overview")
	b.sees("main", "Alerts cannot be read", "Alerts cannot be stored", "Could not be loaded")
	b.shoot("no-database")

	node.Configure("token: another-token-than-before")
	node.Restart()
	b.sees("main", "Sign in", "That token was not accepted.")
	b.shoot("sign-in")
}

func TestARawKeyIsLookedUpAndForgotten(t *testing.T) {
	parallel(t)
	const key = "sk_live_hush"
	node := harness.StartNode(t, `rules:
  - {name: hourly, window: 1h, threshold: 5}
  - {name: errors, window: 1h, threshold: 2, ratio: {over: 50%}}
  - {name: routes, window: 1h, threshold: 10, per: [key, route]}`)
	envoy := node.StartEnvoy()
	use(envoy, 6, key)
	envoy.Send(1, load.Request{Path: "/status/500", Headers: []string{"x-api-key: " + key}}, http.StatusInternalServerError)
	b := signedIn(t, node)
	b.visit("Look up")
	b.fill("key", key+kb.Enter)
	b.sees(section("Counts now"), harness.Fingerprint(key), "hourly", "7 of 5", "140%")
	b.sees("tr", "errors", "1 of 7 failing", "29%")
	b.sees("tr", "routes", "/v1/orders/{id}", "6 of 10")
	b.sees(section("Firing"), "hourly", "limit 5 in 1h")
	require.Equal(t, harness.Fingerprint(key), eval[string](b, `document.querySelector("[name=key]").value`))
	require.NotContains(t, eval[string](b, "location.href + document.body.outerHTML")+node.Logs(), key)
	require.Zero(t, b.asked(key))

	b.expectRefusals()
	b.fill("ip", "nowhere"+kb.Enter)
	b.sees("[role=alert]", "must be one address")
}

func TestAlertsAreFilteredAndPaged(t *testing.T) {
	parallel(t)
	const kept = "{name: kept, window: 1h, threshold: 1}"
	node := harness.StartNode(t, "rules: [{name: any, window: 1h, threshold: 0}, "+kept+"]")
	envoy := node.StartEnvoy()
	for i := range 53 {
		use(envoy, 1, load.Key(i))
	}
	use(envoy, 1, load.Key(0))
	b := signedIn(t, node)
	rows := func(want string) { b.until(`document.querySelectorAll("tbody tr").length == %s`, want) }
	b.click(section("Firing"), "All 54")
	rows("50")
	b.click("footer", "Next page")
	rows("4")
	b.until(`document.querySelector("select").focus() ?? true`)
	b.keys("k")
	rows("1")

	node.Configure("rules: [{name: any, window: 1h, threshold: 0}]")
	b.sees("main", "No alerts are firing.")
	b.click("main", "Resolved")
	b.sees("tr", "kept", "2 requests", "Rule changed")
	b.click("tr", harness.Fingerprint(load.Key(0)))
	b.sees("main", "resolved", "Lasted", "No message about this alert")

	b.visit("Overview")
	b.click("footer", "Show 15 more")
	b.until(`document.querySelectorAll(".leaders li").length === 20`)
	b.expectRefusals()
	b.until(`location.hash = "#/alerts/1"`)
	b.sees("main", "There is no alert 0000000000000001")
}

func TestAStormDoesNotHideACriticalAlert(t *testing.T) {
	parallel(t)
	node := harness.StartNode(t, `rules:
  - {name: page, window: 1h, threshold: 2, lane: critical}
  - {name: storm, window: 1h, threshold: 0}
  - {name: trial, window: 1h, threshold: 0, lane: critical, dry_run: true}`)
	envoy := node.StartEnvoy()
	use(envoy, 3, "alpha")
	b := signedIn(t, node)
	b.sees("h1", "3 alerts firing")
	for i := range 150 {
		use(envoy, 1, load.Key(i))
	}
	b.sees("h1", "303 alerts firing")
	b.sees("tbody tr:first-child", harness.Fingerprint("alpha"), "page", "critical")
}

func TestAdviceDoesNotPushAlertsOffAPhone(t *testing.T) {
	parallel(t)
	settings := []byte("rules:\n- {name: page, window: 1h, threshold: 2}\n")
	for i := range 8 {
		settings = fmt.Appendf(settings, "- {name: idle%d, window: 1h, threshold: 2, when: {status: [50%[1]d]}}\n", i)
	}
	node := harness.StartNode(t, string(settings))
	use(node.StartEnvoy(), 20, "alpha")
	b := signedIn(t, node)
	b.resize(390, 700, chromedp.EmulateMobile)
	b.sees("main", "1 alert firing", `Rule "idle7" has matched no request`)
	require.Less(t, eval[float64](b, `document.querySelector("tbody tr").getBoundingClientRect().bottom`), 700.0)
}

func TestDeliveryIsPausedAndRetried(t *testing.T) {
	parallel(t)
	var status, accepted atomic.Int32
	status.Store(http.StatusGone)
	hooks := harness.ServeHooks(t, func(*harness.Hook) int {
		answer := status.Load()
		if answer == http.StatusOK {
			accepted.Add(1)
		}
		return int(answer)
	})
	node := harness.StartNode(t, hooks.Channel())
	node.Run("watchers", "import", "--topic", "sku.42", harness.WatchersFile(t, 3))
	b := signedIn(t, node)
	b.visit("Delivery")
	b.click("main", "Pause the bulk lane")
	b.sees(section("The bulk lane"), "paused")
	node.Run("publish", "--topic", "sku.42", "--version", "7", "--value", "3999")
	b.sees(section("Fan-outs"), "sku.42", "version 7", "0 of ")
	b.visit("Overview")
	b.sees(".notice", "The bulk lane is paused")
	b.click(".notice", "See delivery")
	b.click("main", "Resume the bulk lane")
	b.sees(section("Dead letters"), "3 in all", "failed", "HTTP 410")
	b.sees(section("Fan-outs"), "No event is on its way")

	status.Store(http.StatusOK)
	b.click("tr", "Retry")
	b.sees("body", "1 delivery will be sent again", "2 in all")
	b.click(section("Dead letters"), "Retry all")
	b.click("dialog", "Retry all")
	b.sees("body", "2 deliveries will be sent again", "No delivery has been given up on.")
	b.until(`/Sent\s+3/.test(document.querySelector(%s).innerText)`, section("The bulk lane"))
	require.EqualValues(t, 3, accepted.Load())
}

func TestRefreshLeavesTheOperatorAlone(t *testing.T) {
	parallel(t)
	node := harness.StartNode(t, "rules: [{name: hourly, window: 1h, threshold: 100}]")
	envoy, alpha := node.StartEnvoy(), harness.Fingerprint("alpha")
	use(envoy, 1, "alpha")
	use(envoy, 2, "beta")
	b := signedIn(t, node)

	b.sees(".leaders li:last-child", alpha)
	b.tabTo(alpha)
	b.until(`getSelection().selectAllChildren(document.activeElement) ?? true`)
	use(envoy, 2, "alpha")
	b.sees(".leaders li:first-child", alpha, "3 of 100")
	use(envoy, 2, "beta")
	b.sees(".leaders li:last-child", alpha)
	b.sees("#bar", "Selection held")
	require.Equal(t, alpha, b.focused())
	require.Equal(t, alpha, eval[string](b, "String(getSelection())"))

	b.keys(kb.Enter)
	b.sees(section("Counts now"), "3 of 100")
	b.fill("route", "half-ty")
	use(envoy, 1, "alpha")
	b.sees(section("Counts now"), "4 of 100")
	b.keys("ped")
	require.Equal(t, "half-typed", eval[string](b, "document.activeElement.value"))

	b.setWindow(browser.WindowStateMinimized)
	b.until("document.hidden")
	before := b.asked("v1/status")
	use(envoy, 1, "alpha")
	time.Sleep(7 * time.Second) // three refreshes' time, in which one that was under way may still be seen
	require.LessOrEqual(t, b.asked("v1/status"), before+1)
	b.setWindow(browser.WindowStateNormal)
	b.sees(section("Counts now"), "5 of 100")
}

func (b *tab) setWindow(state browser.WindowState) {
	window, err := chromedp.Call(b.ctx, browser.GetWindowForTarget, browser.GetWindowForTargetParams{})
	require.NoError(b.t, err)
	_, err = chromedp.Call(b.ctx, browser.SetWindowBounds, browser.SetWindowBoundsParams{WindowID: window.WindowID, Bounds: &browser.Bounds{WindowState: state}})
	require.NoError(b.t, err)
}

func TestHostileTextStaysText(t *testing.T) {
	parallel(t)
	hostile := func(place string) string { return "<img/src=x/onerror=alert(1)><b>'" + place }
	hooks := harness.StartReceiver(t)
	node := harness.NewNode(t)
	node.WriteFile("plans.csv", fmt.Sprintf("fingerprint,customer,plan\n%s,%s,%s\n", harness.Fingerprint("alpha"), hostile("customer"), hostile("plan")))
	node.Configure("plans: plans.csv\nrules: [{name: routes, window: 1h, threshold: 0, per: [key, route]}]" + hooks.Channel())
	node.Start()
	config := node.EnvoyConfig(harness.StartUpstream(t))
	config.Manager().Set("preserve_external_request_id", "true")
	config.Routes().Prepend(harness.Route("/named", "x-ratewatch-route", hostile("route"), "x-ratewatch-rules", "[{name: own, window: 1h, threshold: 9}]"))
	envoy := config.Start()
	envoy.Send(1, load.Request{Path: "/<b>path", Headers: []string{"x-api-key: beta"}}, http.StatusOK)
	envoy.Send(1, load.Request{Path: "/named", Headers: []string{"x-api-key: alpha", "x-request-id: " + hostile("header")}}, http.StatusOK)

	b := signedIn(t, node)
	b.resize(320, 700, chromedp.EmulateMobile)
	shows := func(texts ...string) {
		t.Helper()
		b.sees("main", texts...)
		require.Zero(t, eval[int](b, `document.querySelectorAll("b, img[onerror], main img").length`))
		b.requireFit(320)
	}
	shows(hostile("customer"), hostile("route"), "/{id}") // markup in a path is folded away before it is counted
	b.click(section("Firing"), hostile("customer"))
	shows(hostile("header"), hostile("plan"), hostile("route"), "accepted")
	b.click(".heading", "Silence")
	b.fill("comment", hostile("comment")+kb.Enter)
	shows("silenced")
	b.click(".heading", "Look up")
	shows(hostile("customer"), "own on "+hostile("route"))
	b.visit("Silences")
	shows(hostile("comment"), "route="+hostile("route"))
	b.visit("Rules")
	shows("own on "+hostile("route"), "Envoy’s configuration")
	require.Equal(t, "TypeError", eval[string](b, `(() => { try { document.body.innerHTML = "<b>" } catch (e) { return e.name } })()`))
	harness.Await(t, func() error { return b.takeError("TrustedHTML") })
}

// takeError accepts an error in the page that the test provoked.
func (b *tab) takeError(text string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last := len(b.errors) - 1; last >= 0 && strings.Contains(b.errors[last], text) {
		b.errors = b.errors[:last]
		return nil
	}
	return fmt.Errorf("no error says %q", text)
}

func TestAFleetIsShownWhole(t *testing.T) {
	parallel(t)
	valkey := testenv.StartValkey(t)
	settings := hourly + fmt.Sprintf("token: one-token-for-the-fleet\nfleet: {counters: %q, database: %q}", valkey.URL, testenv.Postgres(t))
	here, there := harness.StartNode(t, settings), harness.StartNode(t, settings)
	near, far := here.StartEnvoy(), there.StartEnvoy()
	use(near, 3, "alpha")
	use(far, 4, "alpha")
	use(far, 2, "beta")

	b := openTab(t, here)
	b.do(chromedp.Navigate(b.origin + "#token=one-token-for-the-fleet"))
	b.sees("main", "Across 2 nodes", "1 alert firing", "2 of 2 nodes")
	b.sees(".leaders li", harness.Fingerprint("alpha"), "7 of 5")
	b.sees(".leaders li", harness.Fingerprint("beta"), "2 of 5")
	b.visit("Rules")
	b.sees("tr", "hourly", "on 2 of 2 nodes")
	b.visit("Nodes")
	b.until(`[...document.querySelectorAll("td[data-title=Requests]")].map((e) => e.innerText).sort().join() === "3,6"`)
	b.shoot("fleet")
	valkey.Kill()
	b.sees("main", "cut off from the fleet")
}
