package e2e

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

func TestEnvoyCanaryKeyIsInNoOutputOrFile(t *testing.T) {
	const canary = "canary-in-the-mine"
	basic := base64.StdEncoding.EncodeToString([]byte(canary + ":" + canary))
	requests := []load.Request{
		keyed(canary, "/orders?password="+canary),
		withHeaders("authorization: Bearer " + canary),
		withHeaders("authorization: Basic " + basic),
		withHeaders("cookie: session=" + canary),
		{Path: "/orders?api_key=" + canary},
		{Path: "/orders?%zz=" + canary, Headers: []string{"authorization: " + canary, "x-api-key: \xff" + canary}},
	}
	eachIntake(t, func(t *testing.T, intake string) {
		spans := startCollector(t)
		w := newWatch(t, `
log: {level: debug}
key: {from: ["header:x-api-key", bearer, basic, "cookie:session", "query:api_key"]}
rules:
  - {name: key, window: 1h, threshold: 9}
  - {name: route, window: 1h, threshold: 5, per: [key, route]}`)
		w.Env = append(spans.environment("ratewatch"), "GRPC_GO_LOG_SEVERITY_LEVEL=info", "GRPC_GO_LOG_VERBOSITY_LEVEL=99")
		w.Start()
		config := w.envoyConfig("--intake", intake)
		spans.trace(config)
		envoy := config.Start()
		for _, request := range requests {
			w.send(envoy, 3, request, http.StatusOK)
		}
		outputs := map[string]string{}
		for i, hook := range w.hooks.Await(3, harness.Firing) {
			outputs[fmt.Sprint("webhook ", i)] = string(hook.Body)
		}
		for _, path := range []string{"/metrics", "/v1/deliveries", "/v1/alerts", "/v1/top", "/v1/status"} {
			outputs[path] = w.Get(path)
		}
		if intake == extProc {
			spans.await("ratewatch", "a request", func(*tracev1.Span) bool { return true })
		}
		outputs["deliveries"] = w.Run("deliveries", "--json")
		readFiles(t, w.DataDir, outputs, "running ")
		require.NoError(t, w.Stop())
		readFiles(t, w.DataDir, outputs, "stopped ")
		outputs["log"], outputs["spans"] = w.Logs(), fmt.Sprint(spans.of("ratewatch"))

		require.Contains(t, outputs["log"], harness.Fingerprint(canary))
		for name, output := range outputs {
			require.False(t, strings.Contains(output, canary) || strings.Contains(output, basic), "the key is in %s", name)
		}
	})
}

func readFiles(t *testing.T, dir string, into map[string]string, label string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		into[label+path] = string(content)
		return err
	}))
}
