package deploy_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/server/config"
)

const (
	fleet     = "config: {fleet: {counters: 'redis://valkey:6379', database: 'postgres://db/ratewatch'}}\n"
	sidecar   = "mode: sidecar\nsidecar: {envoyConfig: 'admin: {}'}\n"
	plainText = "config: {insecure: true}\n"
	token     = "a-token-of-enough-characters"
)

func helm(t *testing.T, values string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(testenv.Tool(t, "helm"), append(args, "./chart", "--values", write(t, "values.yaml", values))...)
}

// render lints and renders the chart, and has `ratewatch check` judge the configuration in it.
func render(t *testing.T, values string) (map[string]harness.Tree, *config.Config) {
	t.Helper()
	testenv.Output(t, helm(t, values, "lint", "--strict"))
	objects := manifests(t, testenv.Output(t, helm(t, values, "template", "ratewatch", "--namespace", "default")))
	var files map[string]string
	require.NoError(t, yaml.Unmarshal([]byte(objects["ConfigMap"].At("data").String()), &files))
	text := files["ratewatch.yaml"]
	settings, err := config.Parse([]byte(text), func(name string) (string, bool) { return token, name == "RATEWATCH_TOKEN" })
	require.NoError(t, err)
	if settings.Intake.TLS == nil { // whose files exist only in a pod
		check := exec.Command(testenv.Ratewatch(t), "check", "--config", write(t, "ratewatch.yaml", text))
		check.Env = []string{"RATEWATCH_TOKEN=" + token}
		testenv.Output(t, check)
	}
	return objects, settings
}

func TestChartDefaultsToOneInstanceOnAVolume(t *testing.T) {
	t.Parallel()
	objects, settings := render(t, "")
	spec := objects["StatefulSet"].At("spec")
	require.Equal(t, "1", scalar(t, spec, "replicas"))
	claim := scalar(t, spec, "volumeClaimTemplates.0.metadata.name")
	require.Equal(t, settings.DataDir, scalar(t, spec, "template.spec.containers.ratewatch.volumeMounts."+claim+".mountPath"))
	require.Equal(t, "9002", scalar(t, objects["NetworkPolicy"], "spec.ingress.0.ports.0.port"))
	require.NotContains(t, objects, "Deployment")
}

// mount writes a Secret's files as a pod would see them, and returns their folder.
func mount(t *testing.T, secret harness.Tree) string {
	t.Helper()
	var files map[string]string
	require.NoError(t, yaml.Unmarshal([]byte(secret.At("data").String()), &files))
	dir := t.TempDir()
	for name, encoded := range files {
		content, err := base64.StdEncoding.DecodeString(encoded)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}

func TestChartsOwnCertificatesWorkInEnvoy(t *testing.T) {
	t.Parallel()
	objects, settings := render(t, "")
	require.False(t, settings.Intake.Insecure)
	pod, tls := objects["StatefulSet"].At("spec.template.spec"), settings.Intake.TLS
	inPod := fmt.Sprintf("tls: {cert: %q, key: %q, client_ca: %q}", tls.Cert, tls.Key, tls.ClientCA)
	node := harness.StartNode(t, strings.ReplaceAll(inPod,
		scalar(t, pod, "containers.ratewatch.volumeMounts.tls.mountPath"), mount(t, objects["Secret/"+scalar(t, pod, "volumes.tls.secret.secretName")])))

	dir := mount(t, objects["Secret/ratewatch-envoy-tls"])
	for i, host := range []string{"ratewatch.default.svc", "ratewatch-pods.default.svc", "ratewatch-0.ratewatch-pods.default.svc.cluster.local"} {
		node.StartEnvoy("--tls-dir", dir, "--tls-name", host).Send(1, load.WithKey("first"), 200)
		node.AwaitRequests(i + 1)
	}
}

func TestOnlyTheUserTurnsOffTLS(t *testing.T) {
	t.Parallel()
	for values, insecure := range map[string]bool{plainText: true, "config: {insecure: false}": false, "central: {networkPolicy: {enabled: false}}": false} {
		objects, settings := render(t, values)
		_, made := objects["Secret/ratewatch-tls"]
		require.Equal(t, []bool{insecure, insecure, insecure}, []bool{settings.Intake.Insecure, settings.Intake.TLS == nil, !made}, values)
	}
}

func TestReplicasShareOneToken(t *testing.T) {
	t.Parallel()
	const source = "spec.template.spec.containers.ratewatch.env.RATEWATCH_TOKEN.valueFrom.secretKeyRef.name"
	objects, settings := render(t, fleet+"replicas: 3")
	require.Equal(t, token, settings.Token)
	require.Equal(t, scalar(t, objects["Secret/ratewatch"], "metadata.name"), scalar(t, objects["StatefulSet"], source))

	objects, _ = render(t, plainText+"tokenSecret: mine")
	require.Equal(t, "mine", scalar(t, objects["StatefulSet"], source))
	require.NotContains(t, objects, "Secret")
}

func TestChartPassesSettingsOnUnchanged(t *testing.T) {
	t.Parallel()
	objects, settings := render(t, `
config:
  max_subjects: 20000000
  public: ":9004"
  public_url: https://rates.example.com
  rules: [{name: total, window: 1s, threshold: 5000000, per: []}]
central: {tlsSecret: certificates}
env: [{name: GOGC, value: "50"}]
volumes: [{name: plans, configMap: {name: plans}}]
volumeMounts: [{name: plans, mountPath: /plans}]`)
	require.Equal(t, 20_000_000, settings.MaxSubjects)
	require.EqualValues(t, 5_000_000, *settings.Rules[0].Threshold)
	require.NotNil(t, settings.Rules[0].Per)
	require.False(t, settings.Intake.Insecure)
	pod := objects["StatefulSet"].At("spec.template.spec")
	require.Equal(t, filepath.Dir(settings.Intake.TLS.ClientCA), scalar(t, pod, "containers.ratewatch.volumeMounts.tls.mountPath"))
	require.Equal(t, "certificates", scalar(t, pod, "volumes.tls.secret.secretName"))
	require.Equal(t, "plans", scalar(t, pod, "volumes.plans.configMap.name"))
	require.Equal(t, "9004", scalar(t, objects["NetworkPolicy"], "spec.ingress.1.ports.1.port"))
}

func TestNewRulesDoNotRestartPods(t *testing.T) {
	t.Parallel()
	pod := func(values string) string {
		objects, _ := render(t, values)
		return objects["StatefulSet"].At("spec.template").String()
	}
	before := pod("")
	require.Equal(t, before, pod("config: {rules: [{name: a, window: 1s, threshold: 9}]}"))
	require.NotEqual(t, before, pod("config: {max_subjects: 100000}"))
}

func TestChartRefuses(t *testing.T) {
	t.Parallel()
	for values, reason := range map[string]string{
		"replicas: 2":           "several replicas need config.fleet",
		sidecar + "replicas: 2": "several replicas need config.fleet",
		"replicas: 2\nconfig: {fleet: {counters: 'redis://valkey'}}":            "several replicas need config.fleet",
		sidecar + "replicas: 2\nconfig: {fleet: {database: 'postgres://db/r'}}": "several sidecars need config.fleet.counters",
		"replica: 2":                           "replica",
		"mode: daemon":                         "mode",
		"mode: sidecar":                        "sidecar.envoyConfig",
		"config: {token: in-the-open}":         "config.token is set by the chart",
		"central: {networkPolicy: {from: []}}": "from",
	} {
		output, err := helm(t, values, "template", "ratewatch").CombinedOutput()
		require.Error(t, err, values)
		require.Contains(t, string(output), reason)
	}
}

func TestSidecarNeverGatesItsPod(t *testing.T) {
	t.Parallel()
	objects, settings := render(t, sidecar+fleet+"replicas: 2")
	require.Equal(t, "127.0.0.1:9002", settings.Intake.Listen)
	container := objects["Deployment"].At("spec.template.spec.initContainers.ratewatch")
	require.Equal(t, "Always", scalar(t, container, "restartPolicy"), "which is what stops it after Envoy")
	require.NotContains(t, container.String(), "Probe")
	require.NotContains(t, container.String(), "limits")

	node := harness.NewNode(t)
	node.Configure("")
	cmd := exec.Command("sh", "-c", scalar(t, container, "command.2"))
	cmd.Env = append(os.Environ(), "RATEWATCH_CONFIG="+node.ConfigPath(), "PATH="+filepath.Dir(testenv.Ratewatch(t))+":"+os.Getenv("PATH"))
	shell := testenv.Start(t, cmd)
	server := func(not int) (pid int) {
		shell.Await(func() (err error) {
			found, _ := exec.Command(testenv.Tool(t, "pgrep"), "-P", strconv.Itoa(shell.PID()), "ratewatch").Output()
			if pid, err = strconv.Atoi(strings.TrimSpace(string(found))); pid == not {
				return errors.New("no new server")
			}
			return err
		})
		shell.AwaitListening(node.Admin)
		return pid
	}
	first := server(0)
	require.NoError(t, syscall.Kill(first, syscall.SIGKILL))
	second := server(first)
	require.NoError(t, shell.Stop())
	require.ErrorIs(t, syscall.Kill(second, 0), syscall.ESRCH, "the shell ends only after the server")
}
