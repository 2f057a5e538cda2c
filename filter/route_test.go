package filter_test

import (
	"math/rand/v2"
	"net/netip"
	"path"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/rules"
)

var plain = filter.New(filter.Settings{})

func normalPath(target string) string { return read(plain, filter.Raw{Target: target}).Path }

func TestNormalPath(t *testing.T) {
	for target, want := range map[string]string{
		"/":                        "/",
		"//a///b/?k=secret":        "/a/b/",
		"/a/./b/../%63#x":          "/a/c",
		"/../%2e%2E/login":         "/login",
		"/login;jsessionid=abc/x":  "/login/x",
		"/a%2fb/%zz/%4":            "/a%2Fb/%25zz/%254",
		"/é\n\xff":                 "/%C3%A9%0A%FF",
		"https://u:p@host/a?b=/c":  "/a",
		"http://host?next=/secret": "/",
		"*":                        "",
		"host:443":                 "",
	} {
		require.Equal(t, want, normalPath(target), target)
	}
}

func TestNormalPathAgreesWithClean(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		target := rapid.StringMatching(`/[ab./]{0,20}`).Draw(t, "target")
		require.Equal(t, strings.TrimSuffix(path.Clean(target), "/"), strings.TrimSuffix(normalPath(target), "/"))
	})
}

func TestFolding(t *testing.T) {
	f := load(t, "")
	for _, kept := range []string{
		"/", "/v1/orders", "/v2.1/oauth2/token", "/apis/v1beta1/i18n", "/.well-known/openid-configuration", "/robots.txt",
		"/google.firestore.v1.Firestore/BatchGetDocuments", "/s3/ListObjectsV2", "/users/me:setIamPolicy", "/feed", "/$metadata",
		"/xmlrpc.php", "/.well-known/jwks.json", "/apis/rbac.authorization.k8s.io/v1", "/js/jquery.min.js", "/uzytkownicy/zamowienia",
		"/getUserByID", "/GET_CUSTOMER_ORDERS", "/grpc.health.v1.Health/Check", "/v1alpha1/graphql", "/xmlrpc/jsonrpc", "/ADD_PUBLIC_KEY",
		"/wp-login.php", "/vpcFlowLogsConfigs", "/GetWorkloadAccessTokenForJWT", "/gpg_keys/webauthn", "/bestellungen/wachtwoord", "/getAPIKey",
	} {
		require.Equal(t, kept, read(f, filter.Raw{Target: kept + "?k=v"}).Route)
	}
	for _, id := range []string{
		"7", "12345", "order-17", "2027-01-02", "3f2b8c1e-9d4a-4b7e-8c55-0a1b2c3d4e5f", "deadbeefcafe", "01ARZ3NDEKTSV4RRFFQ69G5FAV",
		"cus_NffrFeUfNV2Hib", "sk_live_canary", "xKqPzLmNwQ", "qwertzuiopasdfghjklyxc", "w1@example.com", "a%3Fapi_key=abc",
		"eyJhbGciOiJub25lIn0.e30.", "%3Cscript%3E", strings.Repeat("ab-", 30),
	} {
		require.Equal(t, "/users/{id}/orders", read(f, filter.Raw{Target: "/users/" + id + "/orders/"}).Route, id)
	}
	require.Equal(t, strings.Repeat("/a", 10)+"/...", read(f, filter.Raw{Target: strings.Repeat("/a", 5000)}).Route)
}

// A token in a path may be a secret, and some tokens have no digits by chance.
func TestRandomTokensAreFolded(t *testing.T) {
	const base62 = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	f, random := load(t, ""), rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		alphabet     string
		length, most int // kept, of 10,000
	}{
		{base62, 8, 200}, {base62, 11, 20}, {base62, 14, 5}, {base62, 20, 0}, {base62, 32, 0},
		{base62 + "-_", 11, 70}, {base62 + "-_", 22, 0}, {base62[:52], 32, 0}, {base62[:26] + base62[52:], 16, 20},
	} {
		kept, token := 0, make([]byte, c.length)
		for range 10_000 {
			for i := range token {
				token[i] = c.alphabet[random.IntN(len(c.alphabet))]
			}
			if read(f, filter.Raw{Target: "/reset/" + string(token) + "/invitation-" + string(token)}).Route != "/reset/{id}/{id}" {
				kept++
			}
		}
		require.LessOrEqual(t, kept, c.most, "%+v", c)
	}
}

func TestAKeyIsNotShownWhereAClientRepeatsIt(t *testing.T) {
	raw := headers("x-api-key:open-sesame")
	raw.Target, raw.ID = "/keys/open-sesame", "id-open-sesame"
	request := read(load(t, ""), raw)
	require.Equal(t, "/keys/{id}", request.Route)
	require.Empty(t, request.ID)

	raw = headers("x-api-key:short")
	raw.ID = "short"
	require.Empty(t, read(load(t, ""), raw).ID)
}

func TestAClientCannotLeaveARouteBySendingItsWordAsAKey(t *testing.T) {
	f := load(t, "")
	for _, key := range []string{"an-honest-key", "authenticate", "thenticat"} {
		raw := headers("x-api-key:" + key)
		raw.Target = "/v1/authenticate"
		require.Equal(t, "/v1/authenticate", read(f, raw).Route, key)
	}
	for range 2 { // a route does not become public through the key's own requests
		raw := headers("x-api-key:open-sesame")
		raw.Target = "/keys/open-sesame"
		require.Equal(t, "/keys/{id}", read(f, raw).Route)
	}
}

func TestABrowsersPreflightDoesNotGiveAwayAKeyInThePath(t *testing.T) {
	f := load(t, "")
	read(f, filter.Raw{Method: "OPTIONS", Target: "/keys/open-sesame"})
	raw := headers("x-api-key:open-sesame")
	raw.Target = "/keys/open-sesame"
	require.Equal(t, "/keys/{id}", read(f, raw).Route)
}

func TestRoutePrecedence(t *testing.T) {
	f := load(t, `routes: ["/", "/o/{id}", "/o/new", "/o/{id}:cancel", "/o/{id}/items/", "/o/new/draft", "/f/{path...}", "/f/{name}.json", "/é"]`)
	for target, want := range map[string]string{
		"/": "/", "/o/7/": "/o/{id}", "/o/new": "/o/new", "/o/7:cancel": "/o/{id}:cancel", "/o/new/items": "/o/{id}/items/",
		"/f/a/b": "/f/{path...}", "/f/a.json": "/f/{name}.json", "/%c3%a9": "/é", "/o": "envoy", "/o/7/other": "envoy", "": "envoy",
	} {
		require.Equal(t, want, read(f, filter.Raw{Target: target, ProxyRoute: "envoy"}).Route, target)
	}
	require.Equal(t, "named", read(f, filter.Raw{Target: "/o/7", Route: "named", ProxyRoute: "envoy"}).Route)
	require.Equal(t, "/a", read(f, filter.Raw{Route: "/a?api_key=secret"}).Route)
}

func TestHost(t *testing.T) {
	for authority, want := range map[string]string{"API.Example.com.:8443": "api.example.com", "[2001:DB8::1]:80": "2001:db8::1", "": ""} {
		require.Equal(t, want, read(load(t, ""), filter.Raw{Authority: authority}).Host)
	}
}

func TestAddress(t *testing.T) {
	for _, c := range []struct{ settings, forwardedFor, want string }{
		{"", "203.0.113.9, 192.0.2.1", "192.0.2.1"},
		{"trusted_hops: 1", "6.6.6.6, 203.0.113.9:4711,192.0.2.1", "203.0.113.9"},
		{"trusted_hops: 2", "[2001:db8::1%eth0]:1, 203.0.113.9, 192.0.2.1", "2001:db8::1"},
		{"trusted_hops: 2", "203.0.113.9, 192.0.2.1", "192.0.2.1"},
		{"trusted_hops: 1", "unknown, 192.0.2.1", "192.0.2.1"},
	} {
		request := read(load(t, c.settings), filter.Raw{Peer: "192.0.2.1:5000", ForwardedFor: c.forwardedFor})
		require.Equal(t, netip.MustParseAddr(c.want), request.Address, "%+v", c)
	}
}

var typical = map[string]filter.Raw{
	"header": headers("x-api-key:sk_live_4eC39HqLyjWDarjtT1zdp7dc"),
	"bearer": headers("authorization:Bearer sk_live_4eC39HqLyjWDarjtT1zdp7dc"),
	"basic":  headers("authorization:Basic " + basic("sk_live_4eC39HqLyjWDarjtT1zdp7dc:")),
	"cookie": headers("cookie:theme=dark; sid=sk%5Flive_4eC39HqLyjWDarjtT1zdp7dc"),
	"query":  {Target: "/v1/orders/123?page=2&api_key=sk%5Flive_4eC39HqLyjWDarjtT1zdp7dc"},
}

func TestReadingDoesNotAllocate(t *testing.T) {
	f := load(t, allSources+"\nroutes: ['/v1/users/{id}']")
	var reader filter.Reader
	var request rules.Request
	for name, raw := range typical {
		raw.Peer, raw.Authority = "[2001:db8::1]:443", "API.example.com"
		require.Zero(t, testing.AllocsPerRun(100, func() { reader.Read(f, nil, everything, &raw, &request) }), name)
		require.NotZero(t, request.Key)
	}
}

func BenchmarkRead(b *testing.B) {
	run := func(name, settings string, needs rules.Needs, raw filter.Raw) {
		b.Run(name, func(b *testing.B) {
			f, reader, request := load(b, settings), new(filter.Reader), new(rules.Request)
			raw.ID = "3f2b8c1e-9d4a-4b7e-8c55-0a1b2c3d4e5f"
			for b.Loop() {
				reader.Read(f, nil, needs, &raw, request)
			}
		})
	}
	for name, raw := range typical {
		run(name, allSources, rules.NeedsKey, raw)
	}
	raw := typical["header"]
	raw.Target, raw.Peer, raw.Authority = "/v1/orders/123/items?page=2", "192.0.2.1:5000", "api.example.com"
	run("hmac", "key: {secret: pepper}", rules.NeedsKey, raw)
	run("everything", "", everything, raw)
	run("template", "routes: ['/v1/orders/{id}/items']", everything, raw)
}

func FuzzRead(f *testing.F) {
	f.Add("/a/../%7e/{x};y?api_key=%", `Basic "YTo=", b`, "[::1]:80, a")
	under := load(f, "key: {from: [header:h, bearer, basic, query:api_key, cookie:c, ip]}\nroutes: ['/a/x{b}y/{c...}']\ntrusted_hops: 1")
	f.Fuzz(func(t *testing.T, target, value, other string) {
		raw := headers("authorization:"+value, "cookie:"+value)
		raw.Target, raw.Peer, raw.ForwardedFor, raw.Authority, raw.ID = target, other, other, other, other
		request := read(under, raw)
		require.Equal(t, request.Path, normalPath(request.Path))
		for _, route := range []string{request.Route, filter.RouteName(other)} {
			require.NotContains(t, route, "?")
			require.LessOrEqual(t, len(route), filter.MaxRoute)
			require.True(t, utf8.ValidString(route))
		}
	})
}

func FuzzTemplate(f *testing.F) {
	f.Add("/v1/{id}.json/{rest...}", "/v1/a.json/b")
	f.Fuzz(func(t *testing.T, text, target string) {
		var template filter.Template
		if template.UnmarshalText([]byte(text)) != nil {
			return
		}
		under := filter.New(filter.Settings{Routes: []filter.Template{template}})
		require.Contains(t, []string{text, "envoy"}, read(under, filter.Raw{Target: target, ProxyRoute: "envoy"}).Route)
	})
}
