package harness

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// HookSecret signs the webhooks that a test's receivers take.
const HookSecret = "whsec_b25seSB0ZXN0cyBzaWduIHdpdGggdGhpcyBzZWNyZXQ="

// The types of webhook.
const (
	Firing   = "alert.firing"
	Resolved = "alert.resolved"
	Event    = "event"
)

// Hook is a webhook whose signature was right.
type Hook struct {
	ID       string    `json:"-"`
	Received time.Time `json:"-"`
	Body     []byte    `json:"-"`
	Type     string    `json:"type"`
	Data     HookData  `json:"data"`
}

// HookData has the fields of alerts and of events.
type HookData struct {
	ID        string            `json:"id"`
	Rule      string            `json:"rule"`
	Subject   map[string]string `json:"subject"`
	Count     float64           `json:"count"`
	Threshold float64           `json:"threshold"`
	Reason    string            `json:"reason"`

	Topic   string `json:"topic"`
	Version int    `json:"version"`
	Watcher string `json:"watcher"`
}

// Fingerprint gives a key as alerts show it, worked out as a user would.
func Fingerprint(key string) string {
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("sha256:%x", sum[:8])
}

// Endpoint is the URL of a server that takes webhooks.
type Endpoint string

// Webhook is the settings of a webhook to the endpoint, as YAML.
func (e Endpoint) Webhook() string {
	return fmt.Sprintf("{url: %q, secret: %q}", string(e), HookSecret)
}

// Channel is a `channels` setting whose only channel, "hook", leads to the endpoint at any rate.
func (e Endpoint) Channel() string {
	return "\nchannels:\n  - {name: hook, rate: 1000000/s, webhook: " + e.Webhook() + "}\n"
}

// ServeHooks hands each webhook to handle, which is called from many goroutines and returns the status
// to answer with. A webhook that is badly signed or is not JSON fails the test at its end.
func ServeHooks(t T, handle func(*Hook) int) Endpoint {
	t.Helper()
	verifier, err := standardwebhooks.NewWebhook(HookSecret)
	must(t, err)
	fault := make(chan error, 1)
	t.Cleanup(func() {
		if len(fault) > 0 {
			t.Fatalf("bad webhook: %v", <-fault)
		}
	})
	return Endpoint("http://" + Serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the sender was killed
		}
		hook := Hook{ID: r.Header.Get("Webhook-Id"), Received: time.Now(), Body: body}
		if err := errors.Join(verifier.Verify(body, r.Header), json.Unmarshal(body, &hook)); err != nil {
			select {
			case fault <- fmt.Errorf("%w: %s", err, body):
			default:
			}
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		w.WriteHeader(handle(&hook))
	}))
}

// Receiver accepts webhooks and keeps them, repeats included.
type Receiver struct {
	Endpoint

	t     T
	mu    sync.Mutex
	hooks map[string][]*Hook // by type, in order of arrival
}

// StartReceiver starts a receiver.
func StartReceiver(t T) *Receiver {
	t.Helper()
	r := &Receiver{t: t, hooks: map[string][]*Hook{}}
	r.Endpoint = ServeHooks(t, func(hook *Hook) int {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.hooks[hook.Type] = append(r.hooks[hook.Type], hook)
		return http.StatusOK
	})
	return r
}

// Hooks gives the webhooks of a type that have come so far. The caller must not change the slice.
func (r *Receiver) Hooks(kind string) []*Hook {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.hooks[kind])
}

// Await waits for at least so many webhooks of a type, and returns all that have come.
func (r *Receiver) Await(count int, kind string) (hooks []*Hook) {
	r.t.Helper()
	Await(r.t, func() error {
		if hooks = r.Hooks(kind); len(hooks) < count {
			return fmt.Errorf("%d webhooks of type %s have come, want %d", len(hooks), kind, count)
		}
		return nil
	})
	return hooks
}
