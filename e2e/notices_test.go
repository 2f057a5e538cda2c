package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

func TestFirstMistakesWithEnvoyExplainThemselves(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, "")
	config := node.EnvoyConfig(harness.StartUpstream(t))
	config.Filter().Set("observability_mode", "false")
	config.Filter().Set("message_timeout", "10s")
	node.Configure(`max_subjects: 1000
rules:
  - {name: burst, window: 1s, threshold: 3}
  - {name: address, window: 1s, threshold: 1000, per: [ip]}
  - {name: guessing, window: 1m, threshold: 50, per: [ip], when: {status: 401}}`)
	node.AwaitLog("notice=needs_restart")
	require.Contains(t, node.Get("/v1/status"), "No Envoy has connected")

	config.Start().Send(30, load.Request{Headers: []string{"x-my-key: secret"}}, http.StatusOK)
	for _, code := range []string{"no_channel", "no_key", "one_address", "blocking", "no_status", "rule_idle"} {
		node.AwaitLog("notice=" + code)
		require.Contains(t, node.Get("/v1/status"), code)
	}
	require.NotContains(t, node.Get("/v1/status"), "no_envoy")
}

func TestAServerRefusesAFolderInUseAndGuardsItsProfiles(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, "")
	output, err := node.Command("serve").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "another ratewatch is using")

	response, err := http.Get("http://" + node.Admin + "/debug/pprof/heap")
	require.NoError(t, err)
	require.Equal(t, http.StatusUnauthorized, response.StatusCode)
	require.Contains(t, node.Get("/debug/pprof/"), "goroutine")
}
