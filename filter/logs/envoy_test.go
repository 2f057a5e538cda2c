package logs

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/rules"
)

// loggingEnvoy takes a port and a folder. It answers 401 to everything, and logs as it does by default and as JSON.
const loggingEnvoy = `
static_resources:
  listeners:
  - address: {socket_address: {address: 127.0.0.1, port_value: %[1]d}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: test
          route_config:
            virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, direct_response: {status: 401}}]}]
          http_filters:
          - {name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}
          access_log:
          - name: text
            typed_config: {"@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog, path: %[2]s/text}
          - name: json
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
              path: %[2]s/json
              log_format:
                json_format:
                  start_time: "%%START_TIME%%"
                  method: "%%REQ(:METHOD)%%"
                  path: "%%REQ(:PATH)%%"
                  ":authority": "%%REQ(:AUTHORITY)%%"
                  response_code: "%%RESPONSE_CODE%%"
                  route_name: "%%ROUTE_NAME%%"
                  user_agent: "%%REQ(USER-AGENT)%%"
                  downstream_remote_address: "%%DOWNSTREAM_REMOTE_ADDRESS%%"
`

func TestLogsThatARealEnvoyWrites(t *testing.T) {
	port, folder := testenv.FreePort(t), t.TempDir()
	envoy := testenv.Start(t, exec.Command(testenv.Envoy(t), "--config-yaml", fmt.Sprintf(loggingEnvoy, port, folder),
		"--log-level", "warn", "--concurrency", "1", "--disable-hot-restart", "--file-flush-interval-msec", "10"))
	envoy.AwaitListening(fmt.Sprint("127.0.0.1:", port))

	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, fmt.Sprint("http://127.0.0.1:", port, target), nil)
	require.NoError(t, err)
	request.Host, request.Close = "api.example.com", true
	request.Header.Set("User-Agent", `an "odd" agent\`)
	request.Header.Set("X-Forwarded-For", "203.0.113.9, 192.0.2.7")
	before := time.Now().Truncate(time.Millisecond)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())

	for _, name := range []string{"text", "json"} {
		var written []byte
		envoy.Await(func() (err error) {
			if written, err = os.ReadFile(filepath.Join(folder, name)); err == nil && len(written) == 0 {
				return os.ErrNotExist
			}
			return err
		})
		got := readOne(t, Options{}, string(written))
		require.WithinRange(t, time.Unix(0, got.Time), before, time.Now())
		require.Equal(t, rules.Request{
			Time: got.Time, Stage: rules.Whole, Key: plain.Fingerprint("s3cret"), Address: netip.MustParseAddr("192.0.2.7"),
			Route: "/v1/orders/{id}", Host: "api.example.com", Method: "POST", Path: "/v1/orders/1234", Status: 401,
		}, got, string(written))
	}
}
