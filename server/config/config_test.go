package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/filter/intake/intaketest"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/config"
)

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "ratewatch.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestDefaultsAreClosedAndHaveTwoRules(t *testing.T) {
	c, err := config.Load("")
	require.NoError(t, err)
	endpoint, err := c.Intake.Endpoint()
	require.NoError(t, err)
	require.True(t, endpoint.Local())
	require.Equal(t, "http://127.0.0.1:9003", c.AdminURL())
	require.Equal(t, rules.List(rules.Defaults()), c.Rules)

	c, err = config.Load(write(t, "rules: []"))
	require.NoError(t, err)
	require.Empty(t, c.Rules)
}

func TestABadFileNamesItsLineAndCause(t *testing.T) {
	const rule = "rules: [{name: r, window: 1s, threshold: 1, "
	for text, want := range map[string]string{
		"admin: 9003":           "admin: want HOST:PORT",
		"listen: 0.0.0.0:9002":  "listen: ",
		"admin: 127.0.0.1:9002": "admin: listen has this address too",
		"{public: '127.0.0.1:9003', public_url: 'https://a'}": "public: admin has this address too",
		"fleet: {counters_ca: ca.crt}":                        "fleet.counters_ca: needs fleet.counters",
		"listen: unix://run/a.sock":                           "listen: want the socket's whole path",
		"token: short":                                        "token: must have 16 characters",
		"public: 127.0.0.1:1":                                 "public: needs public_url",
		"max_subjects: 0":                                     "max_subjects: must be from 2",
		"rule: []":                                            "rule: unknown field",
		"fleet: {counters: 'redis://a'}":                      "fleet.counters: needs fleet.database",
		"fleet: {database: 'mysql://canary'}":                 "fleet.database: want a URL",
		"fleet: {database: 'postgres://a', counters: 'redis://:canary@a:b'}": "fleet.counters: want a URL",
		rule + "notify: nobody}]":   `rules[0].notify[0]: no channel is named "nobody"`,
		rule + "per: customer}]":    "rules[0]: it uses customers or plans, but no plans file is set",
		"token: ${RATEWATCH_UNSET}": "token: the environment variable RATEWATCH_UNSET is not set",
		"channels: [{name: a, webhook: {url: 'http://a', secret: canary-canary}}, {name: a, slack: {}}]": "channels[1].name: another channel",
	} {
		_, err := config.Prepare(write(t, "# first\n"+text))
		require.ErrorContains(t, err, want, text)
		require.ErrorContains(t, err, "ratewatch.yaml: line 2: ", text)
		require.NotContains(t, err.Error(), "canary")
	}
	_, err := config.Load(write(t, strings.Repeat("#", 5<<20)))
	require.ErrorContains(t, err, "larger than the limit of 4 MiB")
	_, err = config.Load(write(t, "channels:\n"+strings.Repeat("- {name: a, slack: {}}\n", 1001)))
	require.ErrorContains(t, err, "line 1: channels: more than 1000")
}

func TestAnEmptyFileIsRefused(t *testing.T) {
	for _, text := range []string{"", "\n"} {
		_, err := config.Prepare(write(t, text))
		require.ErrorContains(t, err, "ratewatch.yaml: the file is empty")
	}
	_, err := config.Prepare(write(t, "{}"))
	require.NoError(t, err)
}

func TestPrepareReadsTheCertificates(t *testing.T) {
	dir := t.TempDir()
	const fleet = "fleet: {database: 'postgres://db', counters: 'rediss://valkey:6379', counters_ca: %q}"
	good := intaketest.Certify(t, dir) + fmt.Sprintf(fleet, filepath.Join(dir, "ca.crt"))
	_, err := config.Prepare(write(t, good))
	require.NoError(t, err)
	for text, want := range map[string]string{
		strings.Replace(good, "tls.key", "absent.key", 1): "tls.cert and tls.key: open ",
		strings.Replace(good, "ca.crt", "tls.key", 1):     "tls.client_ca: ",
		strings.Replace(good, "rediss", "redis", 1):       "fleet.counters_ca: ",
		fmt.Sprintf(fleet, "absent.crt"):                  "fleet.counters_ca: open ",
	} {
		_, err := config.Prepare(write(t, text))
		require.ErrorContains(t, err, "ratewatch.yaml: "+want)
	}
}

const channels = `
channels:
  - {name: hook, webhook: {url: "https://hooks.example.com", secret: "${RATEWATCH_TEST_SECRET}"}}
  - {name: pager, pagerduty: {routing_key: "0123456789abcdef0123456789abcdef"}}
  - {name: customers, webhook: {secret: "${RATEWATCH_TEST_SECRET}"}}
`

func TestNotifyDefaultsToEveryDestinationButPagesOnlyForCritical(t *testing.T) {
	t.Setenv("RATEWATCH_TEST_SECRET", "a secret of a good length for signing")
	c, err := config.Load(write(t, channels))
	require.NoError(t, err)
	require.Equal(t, []string{"hook"}, c.Notify(&rules.Check{Lane: rules.Bulk}))
	require.Equal(t, []string{"hook", "pager"}, c.Notify(&rules.Check{Lane: rules.Critical}))
	require.Empty(t, c.Notify(&rules.Check{Lane: rules.Critical, Notify: []string{}}))
	require.Empty(t, c.Notify(&rules.Check{Lane: rules.Critical, DryRun: true}))
}

func TestCommandsThatSendNothingNeedNoChannelSecrets(t *testing.T) {
	c, err := config.LoadPartial(write(t, channels+"fleet: {database: '${RATEWATCH_UNSET}'}"))
	require.NoError(t, err)
	require.Equal(t, []string{"hook"}, c.Notify(&rules.Check{}))
	c, err = config.LoadPartial(write(t, `
channels: [{name: chat, slack: {url: "${RATEWATCH_UNSET}"}}]
rules: [{name: r, window: 1s, threshold: 1, notify: [chat]}]`))
	require.NoError(t, err)
	require.Equal(t, []string{"chat"}, c.Notify(&rules.Check{}))
	_, err = config.LoadPartial(write(t, "key: {secret: '${RATEWATCH_UNSET}'}"))
	require.Error(t, err, "or fingerprints would be wrong")
}

func TestTheTokenIsMadeOnceBesideTheFileAndKeptPrivate(t *testing.T) {
	path := write(t, "data_dir: .")
	c, err := config.Load(path)
	require.NoError(t, err)
	_, err = c.ReadToken()
	require.ErrorContains(t, err, "no token")
	made, err := c.EnsureToken()
	require.NoError(t, err)
	again, err := c.EnsureToken()
	require.NoError(t, err)
	require.Equal(t, made, again)
	file, err := os.Stat(filepath.Join(filepath.Dir(path), "token"))
	require.NoError(t, err)
	require.EqualValues(t, 0o600, file.Mode().Perm())
}

func FuzzParse(f *testing.F) {
	f.Add(channels)
	f.Add(`key: {from: [bearer, "jwt:sub"], secret: "$${A}"}
routes: ["/a/{b}"]
rules:
  - &first {name: a, window: 1d, threshold: 1_0, per: [key, route], when: {status: [4xx], path: /a}, levels: [{at: 80%}]}
  - {<<: *first, name: b, levels: ~, ratio: {over: 50%}, notify: mail}
channels:
  - {name: mail, rate: 5/m, smtp: {server: "a:25", from: a@b.c, to: a@b.c}}
  - {name: am, alertmanager: {url: "http://a", labels: {a: b}}}
topics: [{match: "sku.*", policy: latest}]`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := config.Parse([]byte(text), func(string) (string, bool) { return "value", true })
		if err != nil || c.Plans != "" {
			return
		}
		file, err := c.EngineFile()
		require.NoError(t, err)
		engine := rules.NewEngine(rules.Options{MaxSubjects: 2})
		engine.Load(file)
		require.Len(t, engine.Rules(), len(c.Rules))
	})
}

func TestTheWayToTheServerIsReadFromABrokenFileOrRefusedButNeverGuessed(t *testing.T) {
	const broken = "rules: [{\n# admin: 127.0.0.1:1\nchannels:\n- slack:\n    token: of-a-channel\n    url: https://admin:x@example.com\n"
	for _, contact := range []string{
		"admin: 127.0.0.1:7 # here\ntoken: ours\ndata_dir: /data\n",
		"\ufefftoken: ours\r\n'admin': 127.0.0.1:7\r\ndata_dir:\r\n  /data\r\n",
	} {
		c, err := config.LoadContact(write(t, contact+broken))
		require.NoError(t, err)
		require.Equal(t, []string{"127.0.0.1:7", "ours", "/data"}, []string{c.Admin, c.Token, c.DataDir})
	}
	for _, text := range []string{"admin: nowhere\n", "admin: 127.0.0.1:7\nadmin: 127.0.0.1:8", `{"admin":"127.0.0.1:7", "rules": [`, "\xff\xfea\x00"} {
		_, err := config.LoadContact(write(t, text))
		require.Error(t, err, text)
	}
}
