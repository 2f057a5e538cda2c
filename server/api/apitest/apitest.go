// Package apitest runs real delivery on SQLite, with a receiver, for the tests of the API and its callers.
package apitest

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/server/api"
	"github.com/ratewatch/ratewatch/server/config"
)

// Token opens the API.
const Token = "a-token-for-the-tests"

// Settings has the channel hook, which sends everything to ${HOOK}, and calls, which calls watchers' addresses.
const Settings = `
token: ` + Token + `
channels:
  - {name: hook, rate: 10000/s, receipt_secret: hook's receipts, webhook: {url: "${HOOK}"}}
  - {name: calls, receipt_secret: other receipts, webhook: {}}
`

const patience = 30 * time.Second

// Rig is a running dispatcher.
type Rig struct {
	Options api.Options
	DB      *store.DB
	HookURL string
	// HookStatus is what the receiver answers.
	HookStatus atomic.Int32

	hooks chan Hook
}

// Hook is a request that the receiver got.
type Hook struct {
	ID   string
	Type string
	Data struct {
		dispatch.EventData
		Watcher, Address string
	}
}

// Start runs a dispatcher with Settings until the test ends.
func Start(t *testing.T) *Rig {
	rig := &Rig{hooks: make(chan Hook, 1000)}
	rig.HookStatus.Store(http.StatusOK)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hook := Hook{ID: r.Header.Get("webhook-id")}
		if err := json.NewDecoder(r.Body).Decode(&hook); err != nil {
			t.Error(err)
		}
		w.WriteHeader(int(rig.HookStatus.Load()))
		rig.hooks <- hook
	}))
	t.Cleanup(receiver.Close)
	rig.HookURL = receiver.URL

	settings, err := config.Parse([]byte(Settings), func(string) (string, bool) { return receiver.URL, true })
	require.NoError(t, err)
	channels := make([]dispatch.Channel, len(settings.Channels))
	for i := range channels {
		channels[i], err = settings.Channels[i].Build()
		require.NoError(t, err)
	}
	rig.DB, err = store.Open(t.Context(), filepath.Join(t.TempDir(), "test.db"))
	require.NoError(t, err)
	dispatcher, err := dispatch.New(t.Context(), rig.DB, settings.Dispatch, channels, dispatch.Options{Reserved: []string{"key."}})
	require.NoError(t, err)
	rig.Options = api.Options{Token: Token, Dispatcher: dispatcher, Channel: settings.Channel, Logger: slog.New(slog.DiscardHandler)}

	var running sync.WaitGroup
	running.Go(func() { dispatcher.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		_ = rig.DB.Close()
	})
	return rig
}

// Serve puts a handler on loopback, and gives a client with the token.
func Serve(t *testing.T, handler http.Handler) api.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return api.Client{URL: server.URL, Token: Token}
}

// Hook waits for the receiver's next request.
func (r *Rig) Hook(t *testing.T) Hook {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	select {
	case hook := <-r.hooks:
		return hook
	case <-ctx.Done():
		require.FailNow(t, "no webhook came")
		return Hook{}
	}
}

// Await waits for a delivery to reach a state.
func (r *Rig) Await(t *testing.T, id string, state dispatch.State) {
	t.Helper()
	require.Eventually(t, func() bool {
		delivery, err := r.Options.Dispatcher.Delivery(t.Context(), id)
		return err == nil && delivery.State == state
	}, patience, 5*time.Millisecond, "%s never became %s", id, state)
}
