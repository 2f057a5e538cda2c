package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

type activeAlert struct {
	Labels map[string]string
	EndsAt time.Time
}

// awaitActive waits until Alertmanager has that many active alerts, all of which end after a time.
func awaitActive(t *testing.T, address string, count int, after time.Time) (alerts []activeAlert) {
	t.Helper()
	harness.Await(t, func() error {
		reply, err := http.Get("http://" + address + "/api/v2/alerts")
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		alerts = nil
		if err := json.NewDecoder(reply.Body).Decode(&alerts); err != nil {
			return err
		}
		if len(alerts) != count || count > 0 && !alerts[0].EndsAt.After(after) {
			return fmt.Errorf("Alertmanager has %v", alerts)
		}
		return nil
	})
	return alerts
}

func TestAlertmanagerFollowsAnAlertThroughRestartsAndAChangeOfLane(t *testing.T) {
	t.Parallel()
	node, address := harness.NewNode(t), testenv.FreeAddr(t)
	startAlertmanager := func() *testenv.Process {
		config := node.WriteFile("alertmanager.yml", "{route: {receiver: none}, receivers: [{name: none}]}")
		process := testenv.Start(t, exec.Command(testenv.Alertmanager(t), "--config.file="+config, "--storage.path="+t.TempDir(),
			"--web.listen-address="+address, "--cluster.listen-address="))
		process.AwaitListening(address)
		return process
	}
	w := &watch{Node: node, t: t}
	configure := func(rule, refresh string) {
		w.Configure(fmt.Sprintf("rules: [{window: 1h, threshold: 1, %s}]\nchannels: [{name: am, alertmanager: {url: 'http://%s', refresh: %s}}]\n", rule, address, refresh))
	}
	alertmanager := startAlertmanager()
	configure("name: limit", "500ms")
	w.Start()
	w.use(w.StartEnvoy(), 2, "offender")
	fired := awaitActive(t, address, 1, time.Time{})[0]
	require.Equal(t, []string{"limit", "warning", harness.Fingerprint("offender")}, []string{fired.Labels["alertname"], fired.Labels["severity"], fired.Labels["key"]})
	awaitActive(t, address, 1, fired.EndsAt)

	alertmanager.Kill() // it forgets its alerts
	w.Kill()
	w.Start()
	startAlertmanager()
	require.Equal(t, fired.Labels, awaitActive(t, address, 1, time.Time{})[0].Labels)

	// From here on the alert cannot lapse by itself, so only a resolve with the same labels ends it.
	w.reload(func() { configure("name: limit, lane: critical", "1h") })
	require.Equal(t, fired.Labels, awaitActive(t, address, 1, time.Now().Add(time.Hour))[0].Labels)
	w.reload(func() { configure("name: other", "1h") })
	awaitActive(t, address, 0, time.Time{})
	require.Equal(t, 2, strings.Count(w.Run("deliveries"), "accepted"))
}
