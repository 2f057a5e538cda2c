package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
)

func TestEnvoyWatchersHearOfTheirOwnKeyAndNoOther(t *testing.T) {
	t.Parallel()
	watchers := harness.StartReceiver(t)
	node := harness.StartNode(t, `
routes: ["/v1/orders/{id}"]
rules:
  - {name: quiet, window: 1h, threshold: 1}
  - {name: burst, window: 1h, threshold: 3, publish: true, runbook: "https://wiki.example.com/internal"}
  - {name: busy, window: 1h, threshold: 7, per: [route], publish: true}
channels:
  - {name: calls, webhook: {secret: `+harness.HookSecret+`, allow_networks: [127.0.0.1]}}`)
	alpha, beta := harness.Fingerprint("alpha's key"), harness.Fingerprint("beta's key")
	lines := []string{"topic,id,address"}
	for _, row := range []string{
		"rule.quiet,nobody", "rule.burst,partner", "rule.burst,alpha", "key." + alpha + ",alpha", "key." + beta + ",beta", "route./v1/orders/{id},beta",
	} {
		lines = append(lines, fmt.Sprintf("%s,%s", row, watchers.Endpoint))
	}
	node.Run("watchers", "import", "--channel", "calls", node.WriteFile("watchers.csv", strings.Join(lines, "\n")))
	envoy := node.StartEnvoy()
	envoy.Send(4, keyed("alpha's key", "/v1/orders/1"), http.StatusOK)
	envoy.Send(4, keyed("beta's key", "/v1/orders/2"), http.StatusOK)

	heard := map[string][]alert{}
	for _, hook := range watchers.Await(6, harness.Firing) {
		require.NotRegexp(t, "wiki|/#/alerts", string(hook.Body), "the runbook and the console are the operator's")
		heard[hook.Data.Watcher] = append(heard[hook.Data.Watcher], alert{hook.Data.Rule, fmt.Sprint(hook.Data.Subject), int(hook.Data.Count)})
	}
	someone := alert{"burst", subject(), 4}
	require.ElementsMatch(t, []alert{someone, someone}, heard["partner"])
	require.ElementsMatch(t, []alert{keyAlert("burst", "alpha's key", 4), someone}, heard["alpha"])
	require.ElementsMatch(t, []alert{keyAlert("burst", "beta's key", 4), {"busy", subject("route", "/v1/orders/{id}"), 8}}, heard["beta"])
	require.Empty(t, heard["nobody"])

	// A rule that stops publishing still owes its watchers the end of what they heard.
	for _, change := range []func(string) string{
		func(text string) string { return strings.ReplaceAll(text, "publish: true", "publish: false") },
		func(text string) string { return strings.ReplaceAll(text, "name: b", "name: renamed-b") },
	} {
		text, err := os.ReadFile(node.ConfigPath())
		require.NoError(t, err)
		(&watch{Node: node, t: t}).reload(func() { node.WriteFile("ratewatch.yaml", change(string(text))) })
	}
	watchers.Await(6, harness.Resolved)
}
