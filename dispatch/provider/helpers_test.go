package provider

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// hostile would ping, link, break a line and reverse text wherever it was not kept as text.
const hostile = "<!channel> <https://example.com|pay> & *now*\r\nBcc: thief@example.com \u202e=?utf-8?q?x?="

func settings(t testing.TB, format string, args ...any) *Channel {
	t.Helper()
	var channel Channel
	require.NoError(t, strict.Decode([]byte("name: out\n"+fmt.Sprintf(format, args...)), &channel, nil))
	return &channel
}

func build(t testing.TB, format string, args ...any) dispatch.Provider {
	t.Helper()
	built, err := settings(t, format, args...).Build()
	require.NoError(t, err)
	return built.Provider
}

func firing() *dispatch.Message {
	now := time.Now().Truncate(time.Second)
	return &dispatch.Message{ID: "msg_1", Event: &dispatch.Event{
		Topic: "alert.7", Version: 1, Type: "alert.firing", Time: now, Since: now.Add(-time.Minute),
		Lane: dispatch.Critical, Phase: dispatch.Opens, Group: "burst",
		Data:    json.RawMessage(`{"rule":"burst","count":4,"subject":{"route":"orders"}}`),
		Labels:  map[string]string{"rule": "burst", "route": "orders"},
		Summary: "burst: 4 requests in 1s on orders",
		Details: []dispatch.Detail{{Name: "Limit", Text: "3 in 1s"}, {Name: "Runbook", Text: "https://example.com/runbook"}},
		Link:    "https://example.com/console?alert=7&plot=1",
	}}
}

func resolved() *dispatch.Message {
	message := firing()
	message.ID, message.Event.Version, message.Event.Type, message.Event.Phase = "msg_2", 2, "alert.resolved", dispatch.Closes
	return message
}

func toWatcher(address string) *dispatch.Message {
	message := firing()
	message.Watcher = &dispatch.Recipient{ID: "w1", Address: address}
	return message
}

func send(t *testing.T, provider dispatch.Provider, message *dispatch.Message) dispatch.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	return provider.Send(ctx, message)
}

func accept(t *testing.T, provider dispatch.Provider, message *dispatch.Message) {
	t.Helper()
	require.Equal(t, dispatch.Result{Outcome: dispatch.OutcomeAccepted}, send(t, provider, message))
}

type received struct {
	header http.Header
	body   []byte
}

// receiver keeps each request, and leaves the reply to answer; without one, it says 200.
func receiver(t *testing.T, answer func(http.ResponseWriter, *http.Request, []byte)) (url string, requests chan received) {
	t.Helper()
	requests = make(chan received, 16)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- received{r.Header, body}
		if answer != nil {
			answer(w, r, body)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

func replying(status int, retryAfter, body string) func(http.ResponseWriter, *http.Request, []byte) {
	return func(w http.ResponseWriter, _ *http.Request, _ []byte) {
		w.Header().Set("Retry-After", retryAfter)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func decode[T any](t *testing.T, body []byte) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(body, &value))
	return value
}
