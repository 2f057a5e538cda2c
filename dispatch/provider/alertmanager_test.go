package provider

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

func startAlertmanager(t *testing.T) string {
	dir, address := t.TempDir(), testenv.FreeAddr(t)
	config := filepath.Join(dir, "alertmanager.yml")
	require.NoError(t, os.WriteFile(config, []byte("{route: {receiver: none}, receivers: [{name: none}]}"), 0o600))
	testenv.Start(t, exec.Command(testenv.Alertmanager(t), "--config.file="+config, "--storage.path="+dir,
		"--web.listen-address="+address, "--cluster.listen-address=")).AwaitListening(address)
	return "http://" + address
}

func activeAlerts(t *testing.T, url string) []postableAlert {
	reply, err := http.Get(url + "/api/v2/alerts")
	require.NoError(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	return decode[[]postableAlert](t, body)
}

func TestAlertmanagerFiresRefreshesAndResolves(t *testing.T) {
	first, second := startAlertmanager(t), startAlertmanager(t)
	provider := build(t, "alertmanager: {url: [%q, %q], labels: {team: api}}", first, second+"/api/v2/alerts/")
	message := firing()
	message.Event.Labels["1st-seen"] = "yes"
	accept(t, provider, message)

	alerts := activeAlerts(t, first)
	require.Len(t, alerts, 1)
	require.Equal(t, map[string]string{
		"alertname": "burst", "severity": "critical", "rule": "burst", "route": "orders", "team": "api", "_st_seen": "yes", "ratewatch_topic": "alert.7",
	}, alerts[0].Labels)
	require.Equal(t, map[string]string{
		"summary": message.Event.Summary, "description": "Limit: 3 in 1s\nRunbook: https://example.com/runbook", "runbook_url": "https://example.com/runbook",
	}, alerts[0].Annotations)
	require.Equal(t, message.Event.Link, alerts[0].Link)
	require.True(t, alerts[0].StartsAt.Equal(message.Event.Since))

	time.Sleep(2 * time.Millisecond) // Alertmanager reports times in milliseconds
	accept(t, provider, message)
	refreshed := activeAlerts(t, first)
	require.Len(t, refreshed, 1)
	require.True(t, refreshed[0].EndsAt.After(alerts[0].EndsAt))

	// The next episode begins before this one's resolve arrives, and must outlive it.
	next, end := firing(), resolved()
	next.Event.Topic, next.Event.Labels, end.Event.Labels = "alert.8", message.Event.Labels, message.Event.Labels
	accept(t, provider, next)
	accept(t, provider, end)
	alerts = activeAlerts(t, first)
	require.Len(t, alerts, 1)
	require.Equal(t, "alert.8", alerts[0].Labels["ratewatch_topic"])
	require.NotEmpty(t, activeAlerts(t, second))
}

func TestOneLiveReplicaIsEnough(t *testing.T) {
	dead := "http://" + testenv.FreeAddr(t)
	hung, hungRequests := receiver(t, func(_ http.ResponseWriter, r *http.Request, _ []byte) { <-r.Context().Done() })
	live, _ := receiver(t, nil)
	require.Equal(t, dispatch.OutcomeAccepted, build(t, "alertmanager: {url: [%q, %q, %q]}", dead, live, hung).Send(t.Context(), firing()).Outcome)
	require.Len(t, hungRequests, 1)

	refusing, _ := receiver(t, replying(http.StatusBadRequest, "", `"invalid label set"`))
	require.Equal(t, dispatch.OutcomeRetry, send(t, build(t, "alertmanager: {url: [%q, %q]}", refusing, dead), firing()).Outcome)
	require.Equal(t, refused("HTTP 400 Bad Request: invalid label set"), send(t, build(t, "alertmanager: {url: %q}", refusing), firing()))
}
