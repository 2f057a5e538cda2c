package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const mutualTLS = "tls: {cert: a, key: b, client_ca: c}"

func TestEachFlagAndSettingReachesEnvoysConfiguration(t *testing.T) {
	plain, _, err := backtestRun(t, "envoy-config", "")
	require.NoError(t, err)
	for _, c := range []struct{ flags, settings, want string }{
		{"--intake access-log", "{}", "HttpGrpcAccessLogConfig"},
		{"--proxy 127.0.0.1:8081 --upstream api:8001", "{}", `(?s)listeners:.*port_value: 8081.*"api", port_value: 8001`},
		{"--key cookie:session,header:x-a --key header:x-b", "{}", `"cookie"\s+- exact: "x-a"\s+- exact: "x-b"`},
		{"--status", "{}", "x-ratewatch-status"},
		{"--lean", "{}", `request_attributes: \["request.time"\]`},
		{"--pool a:1,b:2", "{}", `(?s)MAGLEV.*"a", port_value: 1.*"b", port_value: 2`},
		{"--pool a:1,b:2 --intake access-log", "fleet: {counters: '${RATEWATCH_UNSET}'}", `"b", port_value: 2`},
		{"--tls-dir /certs --tls-name rates", mutualTLS, `(?s)"/certs/tls.crt".*exact: "rates"`},
		{"", mutualTLS, `"/etc/envoy/ratewatch/ca.crt"`},
		{"", "listen: unix:/run/rates.sock", `path: "/run/rates.sock"`},
		{"", "trusted_hops: 2", "xff_num_trusted_hops: 2"},
		{"", "rules: [{name: r, window: 1s, threshold: 1, when: {status: 401}}]", "x-ratewatch-status"},
	} {
		stdout, _, err := backtestRun(t, "envoy-config --config c.yaml "+c.flags, "", "c.yaml", c.settings)
		require.NoError(t, err, "%+v", c)
		require.Regexp(t, c.want, stdout)
		require.NotRegexp(t, c.want, plain)
	}
}

func TestEnvoyConfigRefusesFlagsThatCannotWork(t *testing.T) {
	for flags, want := range map[string]string{
		"--proxy 127.0.0.1:8080":                         "--proxy and --upstream go together",
		"--proxy 127.0.0.1:8080 --upstream http://api:1": "--upstream: ",
		"--key canary":                                   "--key: not a key source",
		"--pool a:1,b:2 --intake access-log":             "--pool: ",
		"--intake logs":                                  "--intake must be one of",
		"--tls-name rates":                               "need tls in the configuration",
		"--tls-dir /certs":                               "need tls in the configuration",
	} {
		stdout, _, err := backtestRun(t, "envoy-config "+flags, "")
		require.ErrorContains(t, err, want, flags)
		require.NotContains(t, err.Error(), "canary")
		require.Empty(t, stdout)
	}
}
