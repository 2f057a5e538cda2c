// Package e2e tests the built binary with real Envoy and real stores.
//
// Tests that mostly wait run in parallel, and those that saturate the machine run alone.
// ENVOY_VERSION picks the Envoy that they use.
package e2e

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

const (
	extProc   = "ext-proc"
	accessLog = "access-log"
)

// eachIntake runs a test for both intakes, in parallel with other tests.
func eachIntake(t *testing.T, test func(t *testing.T, intake string)) {
	t.Parallel()
	for _, intake := range []string{extProc, accessLog} {
		t.Run(intake, func(t *testing.T) {
			t.Parallel()
			test(t, intake)
		})
	}
}

// watch is a node whose alerts go to a receiver.
type watch struct {
	*harness.Node
	hooks *harness.Receiver
	t     *testing.T
}

// newWatch prepares a node with these settings and one webhook channel, and does not start it.
func newWatch(t *testing.T, settings string) *watch {
	w := &watch{harness.NewNode(t), harness.StartReceiver(t), t}
	w.configure(settings)
	return w
}

func startWatch(t *testing.T, settings string) *watch {
	w := newWatch(t, settings)
	w.Start()
	return w
}

func (w *watch) configure(settings string) { w.Configure(settings + w.hooks.Channel()) }

// envoyConfig is the generated configuration before a new upstream.
func (w *watch) envoyConfig(args ...string) *harness.EnvoyConfig {
	return w.EnvoyConfig(harness.StartUpstream(w.t), args...)
}

// send sends a request so many times, and waits until the node has counted them.
func (w *watch) send(envoy *harness.Envoy, times int, request load.Request, status int) {
	w.t.Helper()
	before := w.Requests()
	envoy.Send(times, request, status)
	w.AwaitRequests(before + times)
}

// use sends the usual request with a key.
func (w *watch) use(envoy *harness.Envoy, times int, key string) {
	w.t.Helper()
	w.send(envoy, times, load.WithKey(key), http.StatusOK)
}

// alert is what a test expects of a webhook.
type alert struct {
	rule    string
	subject string
	count   int
}

func keyAlert(rule, key string, count int) alert {
	return alert{rule, subject("key", harness.Fingerprint(key)), count}
}

// subject spells a subject from names and values.
func subject(pairs ...string) string {
	fields := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		fields[pairs[i]] = pairs[i+1]
	}
	return fmt.Sprint(fields)
}

// requireFired waits for these alerts, and fails if any other has fired. A lane keeps its order closely
// enough that a test can show that something did not fire by making something else fire after it.
func (w *watch) requireFired(want ...alert) []*harness.Hook {
	w.t.Helper()
	hooks := w.hooks.Await(len(want), harness.Firing)
	var got []alert
	for _, hook := range hooks {
		got = append(got, alert{hook.Data.Rule, fmt.Sprint(hook.Data.Subject), int(hook.Data.Count)})
	}
	require.ElementsMatch(w.t, want, got)
	return hooks
}

// inBackground sends requests until what it returns is called, which gives the result.
func inBackground(t *testing.T, traffic load.HTTP) (stop func() load.Result) {
	ctx, cancel := context.WithCancel(t.Context())
	var result load.Result
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = traffic.Run(ctx, math.MaxInt32)
		done <- err
	}()
	return func() load.Result {
		t.Helper()
		cancel()
		require.NoError(t, <-done)
		return result
	}
}

func always(request load.Request) func(int) load.Request {
	return func(int) load.Request { return request }
}

// keyed is a request for a path with a key, and any further headers.
func keyed(key, path string, headers ...string) load.Request {
	return load.Request{Path: path, Headers: append(headers, "x-api-key: "+key)}
}

// deny adds a route on which Envoy answers by itself.
func deny(config *harness.EnvoyConfig, prefix string, status int) {
	config.Routes().Prepend(fmt.Sprintf("{match: {prefix: %s}, direct_response: {status: %d}}", prefix, status))
}

// block makes Envoy wait for ratewatch's replies, however loaded the machine, and fail a request that gets none.
func block(config *harness.EnvoyConfig) {
	config.Filter().Set("observability_mode", "false")
	config.Filter().Set("failure_mode_allow", "false")
	config.Filter().Set("message_timeout", "60s")
}
