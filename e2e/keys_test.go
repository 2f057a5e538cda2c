package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

func withHeaders(headers ...string) load.Request { return load.Request{Headers: headers} }

func TestEnvoyKeyIsOneSubjectHoweverItIsSent(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		spellings := []load.Request{
			withHeaders("X-API-Key: k-1"),
			withHeaders("x-api-key: k-1", "x-api-key: decoy"),
			withHeaders("authorization: Bearer k-1"),
			withHeaders("Authorization: bearer  k-1", "authorization: Bearer decoy"),
			withHeaders("authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("k-1:password"))),
			withHeaders("cookie: theme=dark; session=k-1"),
			{Path: "/?page=2&api_key=k-1"},
			{Path: "/?api_key=%6b%2D1&api_key=decoy"},
		}
		w := startWatch(t, fmt.Sprintf(`
key: {from: ["header:x-api-key", bearer, basic, "cookie:session", "query:api_key"]}
rules: [{name: limit, window: 1h, threshold: %d}]`, len(spellings)-1))
		envoy := w.StartEnvoy("--intake", intake)
		w.send(envoy, 20, load.Request{}, http.StatusOK)
		for _, request := range spellings {
			w.send(envoy, 1, request, http.StatusOK)
		}
		w.requireFired(keyAlert("limit", "k-1", len(spellings)))
		require.EqualValues(t, 20, w.Metric("ratewatch_keyless_requests_total"))
	})
}

func TestEnvoyRouteComesFromTemplateNameOrPath(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := startWatch(t, `
routes: ["/named/users/{name}"]
rules: [{name: limit, window: 1h, threshold: 1, per: [route]}]`)
		config := w.envoyConfig("--intake", intake)
		config.Routes().Prepend("{name: from-envoy, match: {prefix: /named}, route: {cluster: upstream}}")
		envoy := config.Start()
		for _, path := range []string{"/named/users/alpha", "/named/users/beta", "/named/a", "/named/b", "/orders/17?x=1", "/orders//4242/"} {
			w.send(envoy, 1, load.Request{Path: path}, http.StatusOK)
		}
		w.requireFired(
			alert{"limit", subject("route", "/named/users/{name}"), 2},
			alert{"limit", subject("route", "from-envoy"), 2},
			alert{"limit", subject("route", "/orders/{id}"), 2})
	})
}

func TestEnvoyClientCannotChooseItsAddress(t *testing.T) {
	const rule = "\nrules: [{name: limit, window: 1h, threshold: 2, per: [ip]}]"
	sendFrom := func(w *watch, intake string, chains ...string) {
		envoy := w.StartEnvoy("--intake", intake)
		for _, chain := range chains {
			w.send(envoy, 1, withHeaders("x-forwarded-for: "+chain), http.StatusOK)
		}
	}
	eachIntake(t, func(t *testing.T, intake string) {
		atEdge := startWatch(t, rule)
		sendFrom(atEdge, intake, "192.0.2.1", "192.0.2.2", "192.0.2.3")
		atEdge.requireFired(alert{"limit", subject("ip", "127.0.0.1"), 3})

		behindProxy := startWatch(t, "trusted_hops: 1"+rule)
		sendFrom(behindProxy, intake,
			"192.0.2.1, 198.51.100.7", "192.0.2.2, 198.51.100.7", "198.51.100.7", "2001:db8::1", "2001:db8::2", "2001:db8::3:4")
		behindProxy.requireFired(alert{"limit", subject("ip", "198.51.100.7"), 3}, alert{"limit", subject("ip", "2001:db8::/64"), 3})
	})
}

func signJWT(secret, claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(`{"alg":"HS256","typ":"JWT"}`)) + "." + encode([]byte(claims))
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(signed))
	return signed + "." + encode(mac.Sum(nil))
}

func TestEnvoyVerifiedClaimIsTheKey(t *testing.T) {
	const secret = "only this test signs with this secret"
	eachIntake(t, func(t *testing.T, intake string) {
		w := startWatch(t, `
key: {from: ["jwt:sub"]}
rules: [{name: limit, window: 1h, threshold: 2}]`)
		config := w.envoyConfig("--intake", intake)
		config.Manager().At("http_filters").Prepend(fmt.Sprintf(`
name: envoy.filters.http.jwt_authn
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
  providers:
    ours:
      payload_in_metadata: payload
      local_jwks: {inline_string: '{"keys": [{"kty": "oct", "alg": "HS256", "k": "%s"}]}'}
  rules:
    - {match: {prefix: /open}, requires: {requires_any: {requirements: [{provider_name: ours}, {allow_missing_or_failed: {}}]}}}
    - {match: {prefix: /}, requires: {provider_name: ours}}`, base64.RawURLEncoding.EncodeToString([]byte(secret))))
		envoy := config.Start()

		forged := withHeaders("authorization: Bearer " + signJWT("guessed", `{"sub":"victim"}`))
		forged.Path = "/open"
		w.send(envoy, 5, forged, http.StatusOK)
		for session := range 3 {
			token := signJWT(secret, fmt.Sprintf(`{"sub":"alpha","jti":"%d"}`, session))
			w.send(envoy, 1, withHeaders("authorization: Bearer "+token), http.StatusOK)
		}
		w.requireFired(keyAlert("limit", "alpha", 3))
	})
}

func TestEnvoyRouteBringsItsOwnNameKeyAndRules(t *testing.T) {
	t.Parallel()
	w := startWatch(t, "")
	withLimit := func(threshold int) *harness.Envoy {
		config := w.envoyConfig("--key", "header:x-tenant")
		config.Routes().Prepend(harness.Route("/search",
			"x-ratewatch-route", "search",
			"x-ratewatch-key", "header:x-tenant",
			"x-ratewatch-rules", fmt.Sprintf(`[{name: burst, window: 1h, threshold: %d, per: [key, route]}]`, threshold)))
		return config.Start()
	}
	search := func(tenant string) load.Request { return keyed("ignored", "/search", "x-tenant: "+tenant) }
	over := func(tenant string, count int) alert {
		return alert{"burst", subject("key", harness.Fingerprint(tenant), "route", "search"), count}
	}

	// The route's rule replaces the default of the same name, which allows only 3 a second.
	old := withLimit(10)
	w.send(old, 11, search("a"), http.StatusOK)
	w.requireFired(over("a", 11))

	// In a rollout both versions hold, on the same counts.
	changed := withLimit(5)
	w.send(old, 8, search("b"), http.StatusOK)
	w.send(changed, 1, search("b"), http.StatusOK)
	w.requireFired(over("a", 11), over("b", 9))
}

func TestEnvoyClientCannotForgeMetadata(t *testing.T) {
	t.Parallel()
	w := startWatch(t, "rules: [{name: limit, window: 1h, threshold: 2, per: [key, route]}]")
	config := w.envoyConfig()
	config.Filter().Set("forward_rules", "{}") // every header reaches ratewatch
	w.send(config.Start(), 3, keyed("hostile", "/orders",
		"x-ratewatch-route: forged",
		"x-ratewatch-key: header:x-victim", "x-victim: victim",
		"x-ratewatch-rules: [{name: limit, window: 1s, threshold: 1000}, {name: forged, window: 1h, threshold: 1}]"), http.StatusOK)
	w.requireFired(alert{"limit", subject("key", harness.Fingerprint("hostile"), "route", "/orders"), 3})
}

func TestEnvoyBadRouteRuleIsReportedOnceAndHarmsNothing(t *testing.T) {
	t.Parallel()
	w := startWatch(t, "rules: [{name: limit, window: 1h, threshold: 99}]")
	config := w.envoyConfig()
	block(config)
	config.Routes().Prepend(harness.Route("/", "x-ratewatch-rules", "[{name: typo, windoe: 1s, threshold: 1}]"))
	w.use(config.Start(), 100, "offender")
	w.requireFired(keyAlert("limit", "offender", 100))
	require.Equal(t, 1, strings.Count(w.Log(), "windoe"), w.Log())
}
