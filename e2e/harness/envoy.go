package harness

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

// Envoy is a running proxy with one worker.
type Envoy struct {
	*testenv.Process
	Address string // where it takes requests

	t     T
	admin string
}

// StartEnvoy starts a new upstream and an Envoy before it, configured by `envoy-config` with these arguments.
func (n *Node) StartEnvoy(args ...string) *Envoy {
	n.t.Helper()
	return n.EnvoyConfig(StartUpstream(n.t), args...).Start()
}

// Start runs Envoy with the configuration, plus an admin port, and waits until it is ready.
func (c *EnvoyConfig) Start() *Envoy {
	c.t.Helper()
	e := &Envoy{Address: c.Address, t: c.t, admin: testenv.FreeAddr(c.t)}
	c.Set("admin.address", socketAddress(c.t, e.admin))
	path := filepath.Join(testenv.TempDir(c.t), "envoy.yaml")
	must(c.t, os.WriteFile(path, []byte(c.String()), 0o600))
	args := []string{"-c", path, "--concurrency", "1", "--disable-hot-restart", "-l", "warn", "--component-log-level", "ext_proc:error"}
	e.Process = testenv.Start(c.t, Command(c.Prefix, c.Binary, append(args, c.Args...)...))
	e.Await(func() error {
		_, err := get("http://"+e.admin+"/ready", "")
		return err
	})
	e.AwaitListening(e.Address)
	return e
}

// Record returns the call that Envoy makes for a request under this configuration, to replay as load.
// The configuration is used up.
func (c *EnvoyConfig) Record(request func(key string) load.Request) *load.Template {
	c.t.Helper()
	listener := Listen(c.t)
	c.SendTo(listener.Addr().String())
	envoy := c.Start()
	defer envoy.Kill()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	template, err := load.Record(ctx, listener, envoy.Address, request)
	must(c.t, err)
	return template
}

// Record returns the call that the node gets for the usual request, through an Envoy as StartEnvoy starts it.
func (n *Node) Record(args ...string) *load.Template {
	n.t.Helper()
	return n.EnvoyConfig(StartUpstream(n.t), args...).Record(load.WithKey)
}

// Send sends a request so many times, one after another. Each must get the wanted status.
func (e *Envoy) Send(times int, request load.Request, status int) {
	e.t.Helper()
	result, err := load.HTTP{Address: e.Address, Request: func(int) load.Request { return request }}.Run(context.Background(), times)
	must(e.t, err)
	if result.Statuses[status] != times {
		e.t.Fatalf("want %d responses with status %d, got %v", times, status, result.Statuses)
	}
}

// Stat sums the counters and gauges whose names match a regular expression. One at least must.
func (e *Envoy) Stat(pattern string) (sum int) {
	e.t.Helper()
	text, err := get("http://"+e.admin+"/stats?filter="+url.QueryEscape(pattern), "")
	must(e.t, err)
	if text == "" {
		e.t.Fatalf("Envoy has no statistic like %s", pattern)
	}
	for line := range strings.Lines(text) {
		_, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		number, err := strconv.Atoi(value)
		must(e.t, err)
		sum += number
	}
	return sum
}

// Prometheus gives all statistics as Prometheus scrapes them.
func (e *Envoy) Prometheus() string {
	e.t.Helper()
	text, err := get("http://"+e.admin+"/stats/prometheus", "")
	must(e.t, err)
	return text
}

// StartUpstream starts the API behind Envoy and returns its address. /echo answers with the request's
// body, /slow/DURATION after that long, /status/CODE with that status, and any other path with 200.
func StartUpstream(t T) string {
	t.Helper()
	return Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/echo" {
			body, _ := io.ReadAll(r.Body) // the client sees what is missing
			_, _ = w.Write(body)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		if text, ok := strings.CutPrefix(r.URL.Path, "/slow/"); ok {
			delay, _ := time.ParseDuration(text)
			time.Sleep(delay)
		}
		if text, ok := strings.CutPrefix(r.URL.Path, "/status/"); ok {
			status, _ := strconv.Atoi(text)
			w.WriteHeader(status)
		}
	})
}
