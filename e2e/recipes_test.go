package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

func TestEnvoyRecipeGuessing(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		if intake == extProc {
			testenv.SkipOnEnvoy136(t, "keeps its own replies from ext_proc")
		}
		w := startWatch(t, `
rules:
  - {name: guessing, window: 1h, threshold: 5, per: [ip], when: {status: [401]}}
  - {name: refused, window: 1h, threshold: 9, per: [ip], when: {status: [4xx]}}
  - {name: all, window: 1h, threshold: 29, per: [ip]}`)
		config := w.envoyConfig("--intake", intake)
		deny(config, "/denied", http.StatusUnauthorized)
		deny(config, "/limited", http.StatusTooManyRequests)
		envoy := config.Start()
		w.send(envoy, 20, load.Request{}, http.StatusOK)
		w.send(envoy, 4, load.Request{Path: "/limited"}, http.StatusTooManyRequests)
		w.send(envoy, 3, load.Request{Path: "/status/401"}, http.StatusUnauthorized)
		w.send(envoy, 3, load.Request{Path: "/denied"}, http.StatusUnauthorized)
		client := subject("ip", "127.0.0.1")
		w.requireFired(alert{"guessing", client, 6}, alert{"refused", client, 10}, alert{"all", client, 30})
	})
}

func TestEnvoyRecipeLeakedKey(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := startWatch(t, `
trusted_hops: 1
rules:
  - {name: leaked, window: 10m, threshold: 3, distinct: network}
  - {name: scanning, window: 10m, threshold: 3, distinct: route}
  - {name: stuffing, window: 10m, threshold: 3, per: [ip], distinct: key}`)
		envoy := w.StartEnvoy("--intake", intake)
		fourWays := func(request func(i int) load.Request) {
			for i := range 4 {
				w.send(envoy, 5, request(i), http.StatusOK)
			}
		}
		from := func(format string, args ...any) string { return "x-forwarded-for: " + fmt.Sprintf(format, args...) }
		fourWays(func(i int) load.Request { return keyed("office", "/", from("192.0.2.%d", i)) })
		fourWays(func(i int) load.Request { return keyed("leaked", "/", from("10.%d.0.1", i)) })
		fourWays(func(i int) load.Request { return keyed("scanner", fmt.Sprintf("/%c", 'p'+i), from("198.51.100.1")) })
		fourWays(func(i int) load.Request { return keyed(load.Key(i), "/", from("203.0.113.9")) })
		w.requireFired(keyAlert("leaked", "leaked", 4), keyAlert("scanning", "scanner", 4), alert{"stuffing", subject("ip", "203.0.113.9"), 4})
	})
}

func TestEnvoyRecipeRetryLoop(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := startWatch(t, "rules: [{name: retrying, window: 1h, threshold: 10, ratio: {over: 50%}}]")
		envoy := w.StartEnvoy("--intake", intake)
		for _, client := range []struct {
			key          string
			good, failed int
		}{{"busy", 40, 20}, {"unlucky", 0, 10}, {"looping", 2, 9}} {
			w.use(envoy, client.good, client.key)
			w.send(envoy, client.failed, keyed(client.key, "/status/503"), http.StatusServiceUnavailable)
		}
		w.requireFired(keyAlert("retrying", "looping", 11))
	})
}

func TestEnvoyRecipePlans(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w, watchers := newWatch(t, ""), harness.StartReceiver(t)
		writePlans := func(acmePlan string) {
			w.WriteFile("plans.csv", fmt.Sprintf("fingerprint,customer,plan\n%s,acme,%s\n%s,acme,%[2]s\n%[4]s,globex,pro\n%s,ours,internal\n",
				harness.Fingerprint("acme-1"), acmePlan, harness.Fingerprint("acme-2"), harness.Fingerprint("globex"), harness.Fingerprint("ours")))
		}
		writePlans("pro")
		w.Configure(`
plans: plans.csv
rules:
  - name: quota
    window: 1h
    per: [customer]
    threshold: 5
    thresholds: {plan: {free: 20, pro: 100}}
    exempt: {plan: [internal]}
    levels: [{at: 80%, lane: low}, {at: 100%, lane: critical}]
    publish: true` + w.hooks.Channel() + `
  - {name: customers, webhook: {secret: ` + harness.HookSecret + `, allow_networks: [127.0.0.1]}}`)
		w.Start()
		for _, customer := range []string{"acme", "globex"} {
			w.Run("watchers", "import", "--topic", "customer."+customer,
				w.WriteFile("watchers.csv", fmt.Sprintf("id,channel,address\n%s-ops,customers,%s\n", customer, watchers.Endpoint)))
		}
		envoy := w.StartEnvoy("--intake", intake)
		w.use(envoy, 30, "ours")
		w.use(envoy, 30, "globex")
		w.use(envoy, 16, "acme-1")

		w.reload(func() { writePlans("free") })
		acme := subject("customer", "acme", "plan", "free")
		w.use(envoy, 1, "acme-2")
		w.requireFired(alert{"quota", acme, 17})
		w.use(envoy, 4, "acme-2")
		w.requireFired(alert{"quota", acme, 17}, alert{"quota", acme, 21})
		for _, hook := range watchers.Await(2, harness.Firing) {
			require.Equal(t, "acme-ops", hook.Data.Watcher)
		}
	})
}

func TestEnvoyRecipeDryRun(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := startWatch(t, `
rules:
  - {name: on-trial, window: 1h, threshold: 2, dry_run: true}
  - {name: limit, window: 1h, threshold: 5}`)
		envoy := w.StartEnvoy("--intake", intake)
		w.use(envoy, 3, "offender")
		w.AwaitLog(harness.Fingerprint("offender"))
		w.use(envoy, 3, "offender")
		w.requireFired(keyAlert("limit", "offender", 6))
	})
}

func TestEnvoyRuleSelectsByHostMethodAndPath(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := startWatch(t, "rules: [{name: logins, window: 1h, threshold: 1, when: {host: [id.example.com], method: [POST], path: [/login]}}]")
		envoy := w.StartEnvoy("--intake", intake)
		for i, request := range []load.Request{
			{Method: http.MethodGet, Host: "id.example.com", Path: "/login"},
			{Method: http.MethodPost, Host: "api.example.com", Path: "/login"},
			{Method: http.MethodPost, Host: "id.example.com", Path: "/logout"},
			{Method: http.MethodPost, Host: "ID.example.com:443", Path: "/x/../login?next=1"},
		} {
			request.Headers, request.Body = []string{"x-api-key: " + load.Key(i)}, []byte{}
			w.send(envoy, 2, request, http.StatusOK)
		}
		w.requireFired(keyAlert("logins", load.Key(3), 2))
	})
}
