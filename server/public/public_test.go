package public

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/server/api/apitest"
)

const topic = "route./<script>alert(1)</script>"

type fixture struct {
	*apitest.Rig
	*dispatch.Dispatcher
	handler http.Handler
}

func start(t *testing.T) fixture {
	rig := apitest.Start(t)
	d := rig.Options.Dispatcher
	require.NoError(t, d.PutWatcher(t.Context(), dispatch.Watcher{Topic: topic, ID: "w1", Channel: "hook", Address: "x"}))
	return fixture{rig, d, New(Options{Dispatcher: d, Channel: rig.Options.Channel, Logger: rig.Options.Logger})}
}

func (f fixture) call(method, url, body string, header http.Header) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(method, url, strings.NewReader(body)), httptest.NewRecorder()
	request.Header = header
	f.handler.ServeHTTP(reply, request)
	return reply
}

func TestOnlyASignedPostUnsubscribes(t *testing.T) {
	f := start(t)
	unsubscribed := func() bool {
		watcher, err := f.Watcher(t.Context(), topic, "w1")
		require.NoError(t, err)
		return watcher.Unsubscribed
	}
	link := UnsubscribeURL("https://example.com/", f.Secret(), topic, "w1")

	asked := f.call(http.MethodGet, link, "", nil)
	require.Contains(t, asked.Body.String(), `<form method="post">`)
	require.Contains(t, asked.Body.String(), "&lt;script&gt;")
	require.Equal(t, http.StatusOK, f.call(http.MethodHead, link, "", nil).Code)
	for _, forged := range []string{UnsubscribeURL("", []byte("guess"), topic, "w1"), link[:len(link)-4], unsubscribePath + "AA"} {
		require.Equal(t, http.StatusNotFound, f.call(http.MethodPost, forged, "", nil).Code)
	}
	require.False(t, unsubscribed())

	for range 2 {
		require.Equal(t, http.StatusOK, f.call(http.MethodPost, link, "List-Unsubscribe=One-Click", nil).Code)
		require.True(t, unsubscribed())
	}
}

func TestReceipts(t *testing.T) {
	f := start(t)
	_, err := f.Publish(t.Context(), dispatch.Publication{Topic: topic, Version: 1})
	require.NoError(t, err)
	id := f.Hook(t).ID
	f.Await(t, id, dispatch.Accepted)

	const secret = "hook's receipts"
	for _, c := range []struct {
		channel, secret, id, state string
		age                        time.Duration
		status                     int
		then                       dispatch.State
	}{
		{"hook", "a guess", id, "delivered", 0, 401, dispatch.Accepted},
		{"hook", secret, id, "delivered", time.Hour, 401, dispatch.Accepted},
		{"pigeon", secret, id, "delivered", 0, 401, dispatch.Accepted},
		{"calls", "other receipts", id, "delivered", 0, 404, dispatch.Accepted},
		{"hook", secret, id + "0", "delivered", 0, 404, dispatch.Accepted},
		{"hook", secret, id, "silenced", 0, 400, dispatch.Accepted},
		{"hook", secret, id, strings.Repeat("x", maxReceipt), 0, 413, dispatch.Accepted},
		{"hook", secret, id, "failed", 0, 204, dispatch.Failed},
		{"hook", secret, "<" + id + "@example.com>", "delivered", 0, 204, dispatch.Delivered},
		{"hook", secret, id, "delivered", 0, 204, dispatch.Delivered},
		{"hook", secret, id, "failed", 0, 204, dispatch.Delivered},
	} {
		body, at := fmt.Sprintf(`{"id": %q, "state": %q}`, c.id, c.state), time.Now().Add(-c.age)
		signer, err := standard.NewWebhookRaw([]byte(c.secret))
		require.NoError(t, err)
		signature, err := signer.Sign("receipt_1", at, []byte(body))
		require.NoError(t, err)
		reply := f.call(http.MethodPost, "/receipts/"+c.channel, body, http.Header{
			"Webhook-Id": {"receipt_1"}, "Webhook-Timestamp": {strconv.FormatInt(at.Unix(), 10)}, "Webhook-Signature": {signature},
		})
		require.Equal(t, c.status, reply.Code, "%.200v", c)
		f.Await(t, id, c.then)
	}
}

func TestNothingElseIsServed(t *testing.T) {
	f := start(t)
	for _, url := range []string{"/", "/v1/lanes", "/metrics", "/healthz"} {
		require.Equal(t, http.StatusNotFound, f.call(http.MethodGet, url, "", http.Header{"Authorization": {"Bearer " + apitest.Token}}).Code)
	}
}

// Links that have been mailed must go on working.
func TestTheLinksFormatIsFixed(t *testing.T) {
	topic, watcher, ok := readToken([]byte("secret"), "ECQSboqU85b0c8Y0eoNQ3HNrdS40MgB3MQ")
	require.Equal(t, []any{"sku.42", "w1", true}, []any{topic, watcher, ok})
}

func FuzzToken(f *testing.F) {
	f.Add("sku.42", "w1")
	f.Fuzz(func(t *testing.T, topic, watcher string) {
		_, _, ok := readToken([]byte("secret"), topic)
		require.False(t, ok)
		topic = strings.ReplaceAll(topic, "\x00", "")
		gotTopic, gotWatcher, ok := readToken([]byte("secret"), path.Base(UnsubscribeURL("", []byte("secret"), topic, watcher)))
		require.Equal(t, []any{topic, watcher, true}, []any{gotTopic, gotWatcher, ok})
	})
}
