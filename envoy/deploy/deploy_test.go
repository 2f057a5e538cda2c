// Package deploy_test checks the files for installing and deploying ratewatch.
package deploy_test

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func ratewatch(t *testing.T, args ...string) string {
	t.Helper()
	return testenv.Output(t, exec.Command(testenv.Ratewatch(t), args...))
}

// manifests returns each Kubernetes object as kind/name, and the first of each kind as kind.
func manifests(t *testing.T, text string) map[string]harness.Tree {
	t.Helper()
	objects := map[string]harness.Tree{}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document map[string]any // decoding refuses a repeated key
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		plain, err := yaml.Marshal(document)
		require.NoError(t, err)
		if kind, ok := document["kind"].(string); ok {
			object := harness.ParseTree(t, string(plain))
			objects[kind], objects[kind+"/"+scalar(t, object, "metadata.name")] = cmp.Or(objects[kind], object), object
		}
	}
}

// scalar returns the value at a path as text.
func scalar(t *testing.T, tree harness.Tree, path string) (value string) {
	t.Helper()
	require.NoError(t, yaml.Unmarshal([]byte(tree.At(path).String()), &value))
	return value
}

func TestComposeFilesAreValidAndCurrent(t *testing.T) {
	t.Parallel()
	testenv.Output(t, exec.Command(testenv.Tool(t, "docker-compose"), "-f", "compose/compose.yaml", "config"))
	ratewatch(t, "check", "--config", "compose/ratewatch.yaml")
	testenv.Output(t, exec.Command(testenv.Envoy(t), "--mode", "validate", "-c", "compose/envoy.yaml"))

	args := strings.Fields("envoy-config --config compose/ratewatch.yaml --pool ratewatch:9002 --proxy 0.0.0.0:8080 --upstream backend:80")
	require.YAMLEq(t, ratewatch(t, args...), read(t, "compose/envoy.yaml"), "run: ratewatch %s", strings.Join(args, " "))
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("systemd exists only on Linux")
	}
	unit := strings.ReplaceAll(read(t, "ratewatch.service"), "/usr/local/bin/ratewatch", testenv.Ratewatch(t))
	// A misspelt setting is only a warning.
	output, err := exec.Command(testenv.Tool(t, "systemd-analyze"), "verify", write(t, "ratewatch.service", unit)).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.NotContains(t, string(output), "ratewatch.service")
}

// systemd reads the environment file again for a reload's commands, though not for the server.
func TestTheUnitChecksAReloadInTheServersEnvironment(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("systemd exists only on Linux")
	}
	config := "RATEWATCH_CONFIG=" + write(t, "ratewatch.yaml", `token: "${NEW_SECRET}"`)
	const secret = "NEW_SECRET=with spaces, and long enough"
	line := regexp.MustCompile(`(?m)^ExecReload=(.*)`).FindStringSubmatch(read(t, "ratewatch.service"))[1]
	line = strings.NewReplacer("/usr/local/bin/ratewatch", testenv.Ratewatch(t), "$$", "$").Replace(line)
	reload := func(environment ...string) (string, error) {
		// The outer shell stands for the server.
		check := exec.Command("sh", "-c", `env MAINPID=$$ "$0" sh -c "$1"; exit $?`, secret, line)
		check.Env = environment
		output, err := check.CombinedOutput()
		return string(output), err
	}

	output, err := reload(config)
	require.Error(t, err, output)
	require.Contains(t, output, "NEW_SECRET is not set")
	output, err = reload(config, secret)
	require.NoError(t, err, output)
}

// countsAndFailsOpen sends traffic through real Envoy, with ratewatch up and then dead.
func countsAndFailsOpen(t *testing.T, edit func(*harness.EnvoyConfig)) {
	t.Helper()
	node := harness.StartNode(t, "")
	config := node.EnvoyConfig(harness.StartUpstream(t))
	edit(config)
	config.SendTo(node.Listen)
	envoy := config.Start()

	harness.Await(t, func() error { // the cluster may still be warming
		envoy.Send(1, load.WithKey("first"), 200)
		if node.Requests() == 0 {
			return errors.New("ratewatch has seen no request")
		}
		return nil
	})
	envoy.Send(500, load.Request{}, 200)
	require.Equal(t, 500, node.AwaitMetric(500, "ratewatch_keyless_requests_total"))
	require.Zero(t, node.Metric("ratewatch_blocking_requests_total"))
	require.Zero(t, node.Metric("ratewatch_incomplete_requests_total"))

	node.Kill()
	envoy.Send(100, load.WithKey("second"), 200)
}

func TestIstioPatchesWorkInEnvoy(t *testing.T) {
	t.Parallel()
	patches := manifests(t, read(t, "istio.yaml"))["EnvoyFilter"].At("spec.configPatches")
	cluster, filter := patches.At("0.patch.value"), patches.At("1.patch.value.typed_config")
	countsAndFailsOpen(t, func(config *harness.EnvoyConfig) {
		require.YAMLEq(t, config.Filter().String(), filter.String())
		for _, limit := range []string{"per_connection_buffer_limit_bytes", "circuit_breakers"} {
			require.YAMLEq(t, config.Cluster().At(limit).String(), cluster.At(limit).String())
		}
		config.Set("static_resources.clusters.ratewatch", cluster.String())
	})
}

// The policy is turned into a filter here as Envoy Gateway 1.9 does it.
func TestGatewayPolicyWorksInEnvoy(t *testing.T) {
	t.Parallel()
	policy := manifests(t, read(t, "envoy-gateway.yaml"))["EnvoyExtensionPolicy"].At("spec.extProc.0")
	countsAndFailsOpen(t, func(config *harness.EnvoyConfig) {
		require.Equal(t, "1Gi", scalar(t, policy, "backendSettings.connection.bufferLimit"))
		require.Equal(t, scalar(t, config.Cluster(), "circuit_breakers.thresholds.0.max_requests"),
			scalar(t, policy, "backendSettings.circuitBreaker.maxParallelRequests"))
		require.YAMLEq(t, "{}", policy.At("processingMode.response").String())

		filter := config.Filter()
		filter.Set("observability_mode", scalar(t, policy, "shadowMode"))
		filter.Set("failure_mode_allow", scalar(t, policy, "failOpen"))
		filter.Set("request_attributes", policy.At("processingMode.request.attributes").String())
		filter.Set("processing_mode", "{request_header_mode: SEND, response_header_mode: SEND}")
		filter.Set("forward_rules", "{}")
	})
}
