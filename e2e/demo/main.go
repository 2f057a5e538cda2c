// Command demo runs ratewatch behind a real Envoy, sends it the traffic of three well-behaved keys and one
// offender, and shows the alert firing at a webhook and resolving. Run it in a checkout, with `make demo`.
package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

const (
	rule     = "{name: burst, window: 1s, threshold: 20, per: [key], lane: critical, cooldown: 2s}"
	offender = "runaway-script"
)

var wellBehaved = []string{"mobile-app", "web-shop", "nightly-report"}

func main() {
	stay := flag.Duration("stay", time.Minute, "how long to keep running after the alert has resolved")
	flag.Parse()
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	s := &session{ctx: ctx}
	play(s, *stay)
	s.end()
}

func play(s *session, stay time.Duration) {
	s.Logf("Starting ratewatch and Envoy. The first run builds one and fetches the other.")
	resolved := make(chan struct{}, 1)
	webhook := harness.ServeHooks(s, func(hook *harness.Hook) int {
		show(s, hook)
		if hook.Type == harness.Resolved && hook.Data.Subject["key"] == harness.Fingerprint(offender) {
			select {
			case resolved <- struct{}{}:
			default:
			}
		}
		return http.StatusOK
	})
	node := harness.StartNode(s, "rules: ["+rule+"]"+webhook.Channel())
	envoy := node.StartEnvoy()
	s.Logf("\n  Envoy    http://%s\n  Console  http://%s/#token=%s\n  Rule     %s\n", envoy.Address, node.Admin, node.Token(), rule)

	say(s, "%d keys are sending 5 requests a second each.", len(wellBehaved))
	for _, key := range wellBehaved {
		go func() { _ = send(s.ctx, envoy, key, 5, math.MaxInt32) }() // until Envoy stops
	}
	pause(s.ctx, 2*time.Second, nil)

	say(s, "The key %q, which ratewatch knows only as %s, speeds up to 100.", offender, harness.Fingerprint(offender))
	if err := send(s.ctx, envoy, offender, 100, 300); err != nil {
		s.Fatalf("%v", err)
	}
	say(s, "It has stopped. Its alert resolves after 2 quiet seconds.")
	if !pause(s.ctx, time.Minute, resolved) {
		s.Fatalf("the alert did not resolve")
	}
	say(s, "ratewatch has seen %d requests. Envoy never waits for it.", node.Requests())

	s.Logf("\nGo over the limit yourself:\n\n  curl -H 'x-api-key: my-key' 'http://%s/orders/[1-50]'\n", envoy.Address)
	s.Logf("The demo ends in %s, or on Ctrl-C.", stay)
	pause(s.ctx, stay, nil)
}

func send(ctx context.Context, envoy *harness.Envoy, key string, rate, requests int) error {
	traffic := load.HTTP{Address: envoy.Address, Rate: rate, Request: func(int) load.Request { return load.WithKey(key) }}
	_, err := traffic.Run(ctx, requests)
	return err
}

// pause waits for a time, and reports whether done cut it short.
func pause(ctx context.Context, d time.Duration, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
	case <-time.After(d):
	}
	return false
}

func show(s *session, hook *harness.Hook) {
	alert := hook.Data
	outcome := alert.Reason
	if hook.Type == harness.Firing {
		outcome = fmt.Sprintf("%v requests against a limit of %v", alert.Count, alert.Threshold)
	}
	say(s, "webhook ◀ %-14s %s  %s  %s", hook.Type, alert.Rule, alert.Subject["key"], outcome)
}

func say(s *session, format string, args ...any) {
	s.Logf(time.Now().Format("15:04:05.000  ")+format, args...)
}
