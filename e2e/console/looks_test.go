package console

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/accessibility"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

var (
	update = flag.Bool("update", false, "remake docs/console.png")
	shots  = flag.String("shots", "", "a `folder` for screenshots of every view")
)

const shop = `
plans: plans.csv
routes: ["/v1/orders/{id}"]
rules:
  - {name: burst, window: 1s, threshold: 25, lane: critical, notify: [oncall], runbook: "https://wiki.example.com/rates"}
  - {name: sustained, window: 10s, threshold: 150, per: [key, route], notify: [team]}
  - {name: guessing, window: 1m, threshold: 60, per: [ip], when: {status: [401]}, dry_run: true}
channels:
  - {name: oncall, webhook: %s}
  - {name: team, webhook: %s}
  - {name: hook, rate: 20/s, webhook: %[1]s}
`

// startShop runs a node with the traffic of a small API, in which one customer surges, until the test ends.
func startShop(t *testing.T) (node *harness.Node, publish func()) {
	node = harness.NewNode(t)
	customers := []string{"acme", "globex", "initech", "umbrella", "hooli"}
	plans := []byte("fingerprint,customer,plan\n")
	for i, customer := range customers {
		plans = fmt.Appendf(plans, "%s,%s,%s\n", harness.Fingerprint(customer), customer, []string{"pro", "free"}[i%2])
	}
	node.WriteFile("plans.csv", string(plans))
	hooks := harness.ServeHooks(t, func(hook *harness.Hook) int {
		if hook.Data.Topic == "sku.7" {
			return http.StatusGone
		}
		return http.StatusOK
	})
	node.Configure(fmt.Sprintf(shop, hooks.Webhook(), hooks.Webhook()))
	node.Start()
	config := node.EnvoyConfig(harness.StartUpstream(t))
	config.Routes().Prepend("{match: {prefix: /v1/login}, direct_response: {status: 401}}")
	envoy := config.Start()

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	send := func(from string, rate int, request func(i int) load.Request) {
		running.Go(func() {
			_, err := load.HTTP{Address: envoy.Address, From: from, Rate: rate, Request: request}.Run(t.Context(), 300*rate)
			assert.NoError(t, err)
		})
	}
	random, paths := rand.New(rand.NewPCG(1, 2)), []string{"/v1/search", "/v1/orders/17", "/v1/orders/18", "/v1/invoices", "/v1/search"}
	const rate = 100
	send("", rate, func(i int) load.Request {
		second := float64(i) / rate
		surge, pick := 0.2+0.25*min(1, second/15)+0.06*math.Sin(second/2), random.Float64()
		who := slices.IndexFunc([]float64{surge, surge + 0.09, surge + 0.15, surge + 0.19, surge + 0.22}, func(bound float64) bool { return pick < bound })
		if who < 0 {
			return load.WithKey(load.Key(random.IntN(2000)))
		}
		return load.Request{Path: paths[who], Headers: []string{"x-api-key: " + customers[who]}}
	})
	for i, rate := range []int{4, 1} {
		send(fmt.Sprintf("127.0.0.%d", 21+i), rate, func(int) load.Request { return load.Request{Path: "/v1/login"} })
	}
	return node, func() {
		for topic, watchers := range map[string]int{"sku.7": 2, "sku.42": 5000} {
			node.Run("watchers", "import", "--topic", topic, harness.WatchersFile(t, watchers))
		}
		for _, topic := range []string{"sku.7", "sku.42"} {
			node.Run("publish", "--topic", topic, "--version", "1", "--value", "3999")
		}
	}
}

func TestEveryViewIsLegible(t *testing.T) {
	parallel(t)
	node, publish := startShop(t)
	b := signedIn(t, node)
	b.sees(section("Firing"), "burst", "sustained", "acme")
	if *update {
		time.Sleep(25 * time.Second) // for the plots to have a story to tell
		b.resize(1280, 860)
		b.save(filepath.Join(testenv.Root(t), "docs", "console.png"), chromedp.CaptureScreenshot())
	}
	publish()
	b.inspect("overview")
	b.press(section("Firing"), "acme")
	b.sees(section("Deliveries"), "accepted")
	b.inspect("alert")
	b.click(".heading", "Silence")
	b.fill("comment", "Their import job; they are slowing it down.")
	b.inspect("dialog")
	b.click("dialog", "Silence")
	b.sees(".heading", "silenced")
	b.click(".heading", "Look up")
	b.sees(section("Counts now"), "burst", "sustained")
	b.inspect("lookup")
	for _, view := range [][2]string{{"Alerts", "acme"}, {"Rules", "dry run"}, {"Delivery", "2 in all"}, {"Silences", "import job"}, {"Nodes", "this node"}} {
		b.visit(view[0])
		b.sees("main", view[1])
		b.inspect(strings.ToLower(view[0]))
	}
}

// inspect checks the page as it stands in both schemes and at several widths.
func (b *tab) inspect(name string) {
	b.t.Helper()
	for _, look := range []struct {
		scheme string
		width  int64
	}{{"light", 320}, {"dark", 390}, {"dark", 980}, {"light", 1280}} {
		b.scheme(look.scheme)
		b.resize(look.width, 800)
		b.requireFit(look.width)
		require.Empty(b.t, eval[[]string](b, faintText), "%s, %s", name, look.scheme)
		b.shoot(fmt.Sprintf("%s-%s-%d", name, look.scheme, look.width))
	}
	tree, err := chromedp.Call(b.ctx, accessibility.GetFullAXTree, accessibility.GetFullAXTreeParams{})
	require.NoError(b.t, err)
	named := 0
	for _, node := range tree.Nodes {
		if !node.Ignored && slices.Contains([]string{"button", "link", "textbox", "combobox", "image", "dialog", "navigation"}, strings.Trim(string(node.Role.Value), `"`)) {
			require.NotEqual(b.t, `""`, string(node.Name.Value), "%s has a %s without a name", name, node.Role.Value)
			named++
		}
	}
	require.Positive(b.t, named)
}

func (b *tab) requireFit(width int64) {
	b.t.Helper()
	require.LessOrEqual(b.t, eval[int64](b, "document.documentElement.scrollWidth"), width, "%s scrolls sideways", eval[string](b, "location.hash"))
}

// faintText lists the text whose contrast is under the 4.5 to 1 that WCAG asks for at level AA.
const faintText = `(() => {
	const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
	const luminance = (colour) => {
		canvas.fillStyle = colour;
		canvas.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255).map((v) => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b;
	};
	const behind = (e) => ((colour) => colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour)(getComputedStyle(e).backgroundColor);
	return [...document.querySelectorAll("body *")].filter((e) => {
		if (![...e.childNodes].some((node) => node.data?.trim())) return false;
		const pair = [getComputedStyle(e)[e instanceof SVGElement ? "fill" : "color"], behind(e)].map(luminance);
		return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05) < 4.5;
	}).map((e) => e.outerHTML);
})()`

func (b *tab) shoot(name string) {
	if *shots != "" {
		b.save(filepath.Join(*shots, name+".png"), chromedp.FullScreenshot(100))
	}
}

func (b *tab) save(path string, capture chromedp.Action[[]byte]) {
	picture, err := chromedp.Run(b.ctx, capture)
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(path, picture, 0o600))
}
