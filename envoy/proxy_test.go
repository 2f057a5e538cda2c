package envoy_test

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/ratewatch/ratewatch/envoy"
	"github.com/ratewatch/ratewatch/filter/intake/intaketest"
	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/rules"
)

const everyField = "rules: [{name: a, window: 1m, threshold: 9, per: [key, ip, route], when: {status: [401], host: [a], method: [GET]}}]\n"

// proxy is real Envoy on generated configuration, in front of an upstream that echoes bodies.
type proxy struct {
	t       *testing.T
	address string
}

// startProxy lets edit change the HttpConnectionManager, as a user would.
func startProxy(t *testing.T, rig *intaketest.Rig, options envoy.Options, edit func(manager object)) proxy {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}))
	t.Cleanup(upstream.Close)
	options.Server, options.Filter, options.Needs = rig.Config.Server, rig.Config.Filter, rig.FileRules().Needs()
	if rig.Addr().Network() == "tcp" {
		options.Server.Listen = rig.Addr().String()
	}
	options.Proxy, options.Upstream = testenv.FreeAddr(t), upstream.Listener.Addr().String()
	document := parse(t, generate(t, options))
	if edit != nil {
		edit(manager(document))
	}
	text, err := yaml.Marshal(document)
	require.NoError(t, err)
	command := exec.Command(testenv.Envoy(t), "--concurrency", "1", "--disable-hot-restart", "--config-yaml", string(text))
	testenv.Start(t, command).AwaitListening(options.Proxy)
	return proxy{t, options.Proxy}
}

func (p proxy) send(method, target, body string, headers ...string) (status int, reply string) {
	request, err := http.NewRequestWithContext(p.t.Context(), method, "http://"+p.address+target, strings.NewReader(body))
	require.NoError(p.t, err)
	request.Host = "API.example.com:443"
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		request.Header.Add(name, value)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(p.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(p.t, err)
	return response.StatusCode, string(text)
}

func (p proxy) get(target string, headers ...string) int {
	status, _ := p.send(http.MethodGet, target, "", headers...)
	return status
}

func prepend(parent any, name string, item object) {
	parent.(object)[name] = append([]any{item}, at(parent, name).([]any)...)
}

func addRoute(t *testing.T, text string) func(object) {
	return func(manager object) {
		prepend(at(manager, "route_config", "virtual_hosts", 0), "routes", parse(t, text))
	}
}

// lastAnswered waits for so many requests to have their status, and gives the last.
func lastAnswered(t *testing.T, rig *intaketest.Rig, count int) rules.Request {
	var answered []rules.Request
	intaketest.Eventually(t, func() bool {
		answered = nil
		for _, request := range rig.Requests() {
			if request.Stage&rules.Answered != 0 {
				answered = append(answered, request)
			}
		}
		return len(answered) >= count
	})
	require.Len(t, answered, count)
	return answered[count-1]
}

func eachIntake(t *testing.T, test func(t *testing.T, options envoy.Options)) {
	for _, intake := range []envoy.Intake{envoy.ExtProc, envoy.AccessLog} {
		t.Run(string(intake), func(t *testing.T) {
			if intake == envoy.ExtProc {
				testenv.SkipOnEnvoy136(t, "keeps its own replies from ext_proc")
			}
			test(t, envoy.Options{Intake: intake})
		})
	}
}

func TestBothIntakesSeeTheSameRequest(t *testing.T) {
	eachIntake(t, func(t *testing.T, options envoy.Options) {
		options.TLSDir = t.TempDir()
		rig := intaketest.Start(t, everyField+intaketest.Certify(t, options.TLSDir)+"trusted_hops: 1\nkey: {from: [header:x-api-key, bearer, query:k, cookie:sid]}")
		p := startProxy(t, rig, options, func(manager object) {
			addRoute(t, "{name: closed, match: {prefix: /closed}, direct_response: {status: 401}}")(manager)
			addRoute(t, "{match: {prefix: /old/}, route: {cluster: upstream, prefix_rewrite: /new/}}")(manager)
		})
		for i, c := range []struct {
			target, route string
			status        int
			headers       []string
		}{
			{"/orders/7?k=abc", "/orders/{id}", 200, nil},
			{"/closed", "closed", 401, []string{"x-api-key: abc", "x-api-key: other"}},
			{"/old/a", "/old/a", 200, []string{"authorization: bearer abc", "authorization: Bearer other"}},
			{"/a", "/a", 200, []string{"cookie: a=\xff", "cookie: sid=abc", "x-envoy-original-path: /forged", "x-ratewatch-route: forged"}},
		} {
			before := time.Now().Truncate(time.Millisecond)
			require.Equal(t, c.status, p.get(c.target, append(c.headers, "x-forwarded-for: 6.6.6.6, 203.0.113.9")...))
			got := lastAnswered(t, rig, i+1)
			require.WithinRange(t, time.Unix(0, got.Time), before, time.Now())
			require.Len(t, got.ID, 36)
			require.Equal(t, rules.Request{
				Key: rig.Filter.Fingerprint("abc"), Address: netip.MustParseAddr("203.0.113.9"), Route: c.route, Host: "api.example.com",
				Method: "GET", Status: c.status, Time: got.Time, Stage: got.Stage, Path: got.Path, ID: got.ID,
			}, got)
		}
		require.Zero(t, rig.Stats().LackingTime+rig.Stats().Blocking)
	})
}

func TestKeysFromVerifiedClaims(t *testing.T) {
	encode := base64.RawURLEncoding.EncodeToString
	secret := []byte(strings.Repeat("s", 32))
	token := func(secret []byte) string {
		signed := encode([]byte(`{"alg":"HS256"}`)) + "." + encode([]byte(`{"org":{"id":"acme"}}`))
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(signed))
		return "authorization: Bearer " + signed + "." + encode(mac.Sum(nil))
	}
	eachIntake(t, func(t *testing.T, options envoy.Options) {
		rig := intaketest.Start(t, everyField+"key: {from: jwt:org.id}")
		p := startProxy(t, rig, options, func(manager object) {
			prepend(manager, "http_filters", parse(t, `
name: envoy.filters.http.jwt_authn
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
  providers:
    own: {payload_in_metadata: payload, local_jwks: {inline_string: '{"keys":[{"kty":"oct","alg":"HS256","k":"`+encode(secret)+`"}]}'}}
  rules: [{match: {prefix: /}, requires: {provider_name: own}}]`))
		})
		require.Equal(t, 200, p.get("/", token(secret)))
		require.Equal(t, rig.Filter.Fingerprint("acme"), lastAnswered(t, rig, 1).Key)
		require.Equal(t, 401, p.get("/", token([]byte("guessed"))))
		refused := lastAnswered(t, rig, 2)
		require.Equal(t, "0 401 127.0.0.1", fmt.Sprint(uint64(refused.Key), refused.Status, refused.Address))
	})
}

func TestRulesFromARoute(t *testing.T) {
	rig := intaketest.Start(t, "rules: []\nlisten: unix:"+testenv.TempDir(t)+"/s")
	p := startProxy(t, rig, envoy.Options{}, addRoute(t, `
match: {prefix: /login}
route: {cluster: upstream}
typed_per_filter_config:
  ratewatch:
    "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
    overrides:
      grpc_initial_metadata:
        - {key: x-ratewatch-route, value: login}
        - {key: x-ratewatch-key, value: "query:user"}
        - {key: x-ratewatch-rules, value: "[{name: guessing, window: 1h, threshold: 2}]"}`))
	for range 3 {
		p.get("/login?user=alpha")
		p.get("/other?user=alpha", "x-api-key: alpha")
	}
	rig.Await(t, 6)
	require.EqualValues(t, 1, rig.Engine.Stats().Notifications)
}

// Failing closed makes Envoy show any reply that it does not accept.
func TestBodiesPassUnchangedInEveryBlockingMode(t *testing.T) {
	for _, mode := range []string{"NONE", "STREAMED", "BUFFERED", "BUFFERED_PARTIAL", "FULL_DUPLEX_STREAMED"} {
		t.Run(mode, func(t *testing.T) {
			for _, config := range []string{"", everyField + "hold_streams: true"} {
				rig := intaketest.Start(t, config)
				p := startProxy(t, rig, envoy.Options{}, func(manager object) {
					filter := at(manager, "http_filters", 0, "typed_config").(object)
					filter["observability_mode"], filter["failure_mode_allow"], filter["message_timeout"] = false, false, "20s"
					filter["processing_mode"] = object{
						"request_body_mode": mode, "response_body_mode": mode, "request_trailer_mode": "SEND", "response_trailer_mode": "SEND",
					}
				})
				for _, body := range []string{"", "a", strings.Repeat(rand.Text(), 30_000)} {
					status, reply := p.send(http.MethodPost, "/", body)
					require.Equal(t, 200, status)
					require.True(t, reply == body, "sent %d bytes and got %d", len(body), len(reply))
				}
				intaketest.Eventually(t, func() bool { return rig.Stats().Blocking == 3 })
			}
		})
	}
}

func TestPoolKeepsAKeyOnOneMember(t *testing.T) {
	testenv.SkipOnEnvoy136(t, "cannot hash ext_proc's calls")
	const keys = 30
	var members []*intaketest.Rig
	var options envoy.Options
	for range 3 {
		rig := intaketest.Start(t, "key: {from: [header:x-api-key, bearer, query:k, cookie:sid]}")
		members, options.Pool = append(members, rig), append(options.Pool, rig.Addr().String())
	}
	p := startProxy(t, members[0], options, nil)
	total := func() (sum int) {
		for _, member := range members {
			sum += len(member.Requests())
		}
		return sum
	}
	for i := range keys {
		key := fmt.Sprint("key-", i)
		p.get("/", "x-api-key: "+key)
		p.get("/?k=other", "x-api-key: "+key, "x-api-key: other")
		p.get("/", "authorization: Bearer "+key)
		p.get("/", "authorization: bEARER   "+key, "authorization: Bearer other")
		p.get(fmt.Sprint("/?a=b&k=key-", i))
		p.get("/", "cookie: xsid=a; sid="+key+"; sid=other")
	}
	p.get("/?k=%0d%0a%00%ff") // must not break the metadata that it is copied to
	intaketest.Eventually(t, func() bool { return total() == 6*keys+1 })
	homes := map[rules.Key]int{}
	for i, member := range members {
		require.NotEmpty(t, member.Requests())
		for _, request := range member.Requests() {
			if home, seen := homes[request.Key]; seen {
				require.Equal(t, home, i)
			}
			homes[request.Key] = i
		}
	}

	members[0].Stop()
	moved := members[0].Requests()[0].Key
	intaketest.Eventually(t, func() bool {
		for i := range keys {
			if key := fmt.Sprint("key-", i); members[0].Filter.Fingerprint(key) == moved {
				p.get("/", "x-api-key: "+key)
			}
		}
		return total() > 6*keys+1
	})
}
