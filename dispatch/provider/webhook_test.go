package provider

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

var markedSecret = "whsec_" + base64.StdEncoding.EncodeToString([]byte("thirty-two bytes of signing key!"))

func (r received) signedWith(key string) bool {
	mac := hmac.New(sha256.New, []byte(key))
	fmt.Fprintf(mac, "%s.%s.%s", r.header.Get("webhook-id"), r.header.Get("webhook-timestamp"), r.body)
	return strings.Contains(" "+r.header.Get("webhook-signature")+" ", " v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil))+" ")
}

func TestWebhookSendsTheFixedBodySigned(t *testing.T) {
	url, requests := receiver(t, nil)
	message := firing()
	message.Event.Time = time.Date(2027, 1, 2, 4, 4, 5, 6e6, time.FixedZone("east", 3600))
	accept(t, build(t, "webhook: {url: %q, secret: %q, headers: {x-team: api}}", url, markedSecret), message)

	got := <-requests
	require.JSONEq(t, `{"type":"alert.firing","timestamp":"2027-01-02T03:04:05.006Z",
		"data":{"rule":"burst","count":4,"subject":{"route":"orders"}}}`, string(got.body))
	require.Equal(t, "msg_1", got.header.Get("webhook-id"))
	require.Equal(t, "api", got.header.Get("X-Team"))
	verifier, err := standard.NewWebhook(markedSecret)
	require.NoError(t, err)
	require.NoError(t, verifier.Verify(got.body, got.header))
}

func TestSecretsAsPeopleWriteThem(t *testing.T) {
	for secret, keys := range map[string][]string{
		markedSecret:                         {"thirty-two bytes of signing key!"},
		strings.TrimRight(markedSecret, "="): {"thirty-two bytes of signing key!"},
		`"a plain phrase\n"`:                 {"a plain phrase"},
		"aGVsbG8h":                           {"aGVsbG8h", "hello!"},
		"[old-secret, new-secret]":           {"old-secret", "new-secret"},
	} {
		url, requests := receiver(t, nil)
		accept(t, build(t, "webhook: {url: %q, secret: %s}", url, secret), firing())
		got := <-requests
		require.Len(t, strings.Fields(got.header.Get("webhook-signature")), len(keys), secret)
		for _, key := range keys {
			require.True(t, got.signedWith(key), secret)
		}
	}
}

func TestPasswordInTheURLIsSentAsBasic(t *testing.T) {
	url, requests := receiver(t, nil)
	accept(t, build(t, "webhook: {url: %q}", strings.Replace(url, "//", "//me:pw@", 1)), firing())
	got := <-requests
	require.Equal(t, "Basic bWU6cHc=", got.header.Get("Authorization"))
	require.NotContains(t, got.header, "Webhook-Signature")
}

func TestWatchersGoToTheChannelsURLWhenItHasOne(t *testing.T) {
	url, requests := receiver(t, nil)
	accept(t, build(t, "webhook: {url: %q}", url), toWatcher(`device "7"`))
	require.Contains(t, string((<-requests).body), `"subject":{"route":"orders"},"watcher":"w1","address":"device \"7\""}}`)
}

func TestWatchersOwnSecretReplacesTheChannels(t *testing.T) {
	url, requests := receiver(t, nil)
	message := toWatcher(url)
	message.Watcher.Secret = "w1's own"
	accept(t, build(t, "webhook: {secret: the-channel's, allow_networks: 127.0.0.1}"), message)
	got := <-requests
	require.True(t, got.signedWith("w1's own"))
	require.False(t, got.signedWith("the-channel's"))
}

func TestWebhookReplies(t *testing.T) {
	for _, c := range []struct {
		status     int
		retryAfter string
		want       dispatch.Result
	}{
		{204, "", dispatch.Result{Outcome: dispatch.OutcomeAccepted}},
		{307, "", dispatch.Result{Outcome: dispatch.OutcomeRetry, Detail: "HTTP 307 Temporary Redirect: redirects are not followed"}},
		{404, "", dispatch.Result{Outcome: dispatch.OutcomeRetry, Detail: "HTTP 404 Not Found"}},
		{410, "", dispatch.Result{Outcome: dispatch.OutcomeGone, Detail: "HTTP 410 Gone"}},
		{429, "1.5", dispatch.Result{Outcome: dispatch.OutcomeThrottled, RetryAfter: 1500 * time.Millisecond, Detail: "HTTP 429 Too Many Requests"}},
		{502, "", dispatch.Result{Outcome: dispatch.OutcomeThrottled, Detail: "HTTP 502 Bad Gateway"}},
		{503, "", dispatch.Result{Outcome: dispatch.OutcomeRetry, Detail: "HTTP 503 Service Unavailable"}},
		{503, "7", dispatch.Result{Outcome: dispatch.OutcomeThrottled, RetryAfter: 7 * time.Second, Detail: "HTTP 503 Service Unavailable"}},
	} {
		url, requests := receiver(t, replying(c.status, c.retryAfter, "Cannot POST /secret-path"))
		require.Equal(t, c.want, send(t, build(t, "webhook: {allow_networks: 127.0.0.0/8}"), toWatcher(url+"/secret-path")))
		require.Len(t, requests, 1)
	}
}

func TestAChannelsURLThatIsGoneBlamesNoWatcher(t *testing.T) {
	url, _ := receiver(t, replying(http.StatusGone, "", ""))
	require.Equal(t, dispatch.OutcomeRefused, send(t, build(t, "webhook: {url: %q}", url), toWatcher("device")).Outcome)
}

func TestNoAnswerAfterTheRequestIsUnknown(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	hung, _ := receiver(t, func(_ http.ResponseWriter, r *http.Request, _ []byte) {
		cancel()
		<-r.Context().Done()
	})
	require.Equal(t, dispatch.OutcomeUnknown, build(t, "webhook: {url: %q}", hung).Send(ctx, firing()).Outcome)

	// On a reused connection too, where net/http would resend what it took to be idempotent.
	dropping, requests := receiver(t, func(_ http.ResponseWriter, r *http.Request, _ []byte) {
		if r.Header.Get("webhook-id") == "msg_2" {
			panic(http.ErrAbortHandler)
		}
	})
	provider := build(t, "webhook: {url: %q}", dropping)
	accept(t, provider, firing())
	require.Equal(t, dispatch.OutcomeUnknown, send(t, provider, resolved()).Outcome)
	require.Len(t, requests, 2)
}

func TestFailuresBeforeTheRequestAreRetriedAndNameNoURL(t *testing.T) {
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	plain, _ := receiver(t, nil)
	for url, detail := range map[string]string{
		"http://" + testenv.FreeAddr(t):            "not sent: connection refused",
		untrusted.URL:                              "not sent: the certificate is signed by an unknown authority",
		strings.Replace(plain, "http", "https", 1): "not sent: the server does not speak TLS",
	} {
		require.Equal(t, dispatch.Result{Outcome: dispatch.OutcomeRetry, Detail: detail}, send(t, build(t, "webhook: {url: %q}", url), firing()))
	}
}

func TestAnEndlessReplyIsCutShort(t *testing.T) {
	url, _ := receiver(t, func(w http.ResponseWriter, _ *http.Request, _ []byte) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 1024))
		}
	})
	require.Equal(t, dispatch.OutcomeAccepted, build(t, "webhook: {url: %q}", url).Send(t.Context(), firing()).Outcome)
}

func TestGuardKeepsWatchersOffLoopback(t *testing.T) {
	url, requests := receiver(t, nil)
	for _, channel := range []string{"webhook: {}", "webhook: {allow_networks: 10.0.0.0/8}", "slack: {}"} {
		result := send(t, build(t, "%s", channel), toWatcher(url))
		require.Equal(t, dispatch.OutcomeRefused, result.Outcome)
		require.Contains(t, result.Detail, "allow_networks")
	}
	require.Empty(t, requests)
}

// The check is called by itself: nothing is dialled.
func TestGuardCheck(t *testing.T) {
	var office Network
	require.NoError(t, office.UnmarshalText([]byte("10.1.0.0/16")))
	guard := newGuard([]Network{office})
	for address, allowed := range map[string]bool{
		"10.1.2.3:9000": true, "93.184.215.14:443": true, "[2606:2800::1]:8443": true,
		"10.2.0.1:443": false, "127.0.0.1:80": false, "169.254.1.1:80": false, "0.0.0.0:80": false, "93.184.215.14:22": false,
		"[::1]:443": false, "[::ffff:127.0.0.1]:443": false, "[fd00::1]:443": false, "[64:ff9b::a00:1]:443": false,
	} {
		require.Equal(t, allowed, guard.check("tcp4", address, nil) == nil, address)
	}
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2027, 1, 2, 3, 4, 0, 0, time.UTC)
	for header, want := range map[string]time.Duration{
		"30": 30 * time.Second, "Sat, 02 Jan 2027 03:05:00 GMT": time.Minute, "Sat, 02 Jan 2027 03:00:00 GMT": 0,
		"": 0, "-1": 0, "NaN": 0, "soon": 0, "1e300": maxRetryAfter,
	} {
		require.Equal(t, want, retryAfter(header, now), header)
	}
}

func FuzzWebhookBody(f *testing.F) {
	f.Add(` { } `, "w1", hostile)
	f.Add(`{"watcher":"forged"}`, `"}`, "\\")
	f.Fuzz(func(t *testing.T, data, id, address string) {
		var fields map[string]json.RawMessage
		if json.Unmarshal([]byte(data), &fields) != nil || fields == nil || !utf8.ValidString(id) || !utf8.ValidString(address) {
			return
		}
		message := toWatcher(address)
		message.Event.Data, message.Watcher.ID = json.RawMessage(data), id
		got := decode[struct{ Data map[string]json.RawMessage }](t, webhookBody(message))
		require.Equal(t, id, decode[string](t, got.Data["watcher"]))
		require.Equal(t, address, decode[string](t, got.Data["address"]))
	})
}

func FuzzParseSecret(f *testing.F) {
	f.Add(markedSecret)
	f.Add("====")
	f.Fuzz(func(t *testing.T, secret string) {
		keys, err := parseSecret(secret)
		if err != nil {
			require.True(t, strings.TrimSpace(secret) == "" || strings.Contains(secret, secretPrefix))
			return
		}
		now := time.Now()
		header := http.Header{"Webhook-Id": {"id"}, "Webhook-Timestamp": {fmt.Sprint(now.Unix())}, "Webhook-Signature": {keys.sign("id", now, nil)}}
		require.True(t, keys.verify(nil, header))
		require.False(t, keys.verify([]byte("other"), header))
	})
}

// BenchmarkWebhook includes the receiver, and calls a watcher's address through the guard.
func BenchmarkWebhook(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusNoContent)
	}))
	defer server.Close()
	provider, message := build(b, "webhook: {secret: %q, allow_networks: 127.0.0.1}", markedSecret), toWatcher(server.URL)
	b.SetParallelism(32)
	b.ReportAllocs()
	b.RunParallel(func(turns *testing.PB) {
		for turns.Next() {
			if result := provider.Send(b.Context(), message); result.Outcome != dispatch.OutcomeAccepted {
				b.Error(result.Detail)
			}
		}
	})
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "posts/s")
}
