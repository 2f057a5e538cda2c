package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/server/api"
	"github.com/ratewatch/ratewatch/server/api/apitest"
	"github.com/ratewatch/ratewatch/server/status"
)

// operator types commands at a running API.
type operator struct {
	*apitest.Rig
	t      *testing.T
	config string
	stdin  string
	stderr strings.Builder // of the last command
}

// burstOnly is a node with the rule burst, whose peer has a rule from Envoy.
type burstOnly struct{ status.Node }

func (burstOnly) Status() status.Status { return status.Status{Rules: []status.Rule{{Name: "burst"}}} }

func (burstOnly) Peers(context.Context) []status.Status {
	return []status.Status{{Rules: []status.Rule{{Name: "burst"}, {Name: "logins", Origin: "envoy"}}}}
}

func newOperator(t *testing.T) *operator {
	o := &operator{Rig: apitest.Start(t), t: t, config: filepath.Join(t.TempDir(), "ratewatch.yaml")}
	o.Options.Node = burstOnly{}
	o.findServerAt(strings.TrimPrefix(apitest.Serve(t, api.New(o.Options)).URL, "http://"))
	return o
}

func (o *operator) findServerAt(address string) {
	require.NoError(o.t, os.WriteFile(o.config, []byte(apitest.Settings+"admin: "+address), 0o600))
}

func (o *operator) try(line string) (string, error) {
	var out strings.Builder
	o.stderr.Reset()
	err := run(&app{ctx: o.t.Context(), stdin: strings.NewReader(o.stdin), stdout: &out, stderr: &o.stderr},
		append(strings.Split(line, " "), "--config", o.config))
	return out.String(), err
}

// says gives the output with single spaces between its columns.
func (o *operator) says(line string) string {
	o.t.Helper()
	out, err := o.try(line)
	require.NoError(o.t, err)
	return strings.Join(strings.Fields(out), " ")
}

func (o *operator) isRefused(line, words string) {
	o.t.Helper()
	_, err := o.try(line)
	require.ErrorContains(o.t, err, words)
}

func TestFromImportToDelivery(t *testing.T) {
	o := newOperator(t)
	file := filepath.Join(t.TempDir(), "watchers.csv")
	require.NoError(t, os.WriteFile(file, []byte("id,channel,address,note\nw1,hook,phone,x\n"), 0o600))
	require.Equal(t, "Watchers imported: 1. Columns that mean nothing here, and were left out: note.", o.says("watchers import --topic sku.42 "+file))
	require.Equal(t, "w2 watches sku.42 through hook.", o.says("watchers add w2 --topic sku.42 --channel hook --address pad --below 10 --muted"))
	require.Equal(t, "ID CHANNEL ADDRESS PREFERENCES w1 hook phone w2 hook pad muted, below 10", o.says("watchers list --topic sku.42"))
	o.says("watchers remove w2 --topic sku.42")

	o.says("lanes pause bulk")
	const publish = "publish --topic sku.42 --version 7 --value 3999 --summary cheap\x1b[2J"
	require.Equal(t, "Published version 7 of sku.42 on the bulk lane.", o.says(publish))
	require.Equal(t, "Version 7 of sku.42 was already published.", o.says(publish))
	require.Contains(t, o.says("deliveries progress"), "sku.42 7 0")
	require.Regexp(t, `bulk( \S+){5} paused`, o.says("lanes"))

	o.HookStatus.Store(http.StatusGone)
	o.says("lanes resume bulk")
	id := o.Hook(t).ID
	o.Await(t, id, dispatch.Failed)
	require.Regexp(t, id+` failed \S+ 1 hook w1 cheap \[2J HTTP 410 Gone`, o.says("deliveries --dead --state failed,unknown"))
	require.Contains(t, o.says("deliveries explain "+id), "The provider refused it: HTTP 410 Gone.")

	o.HookStatus.Store(http.StatusOK)
	require.Equal(t, "Dead letters to be sent again: 1.", o.says("deliveries retry --all"))
	require.Contains(t, o.says("deliveries progress --topic sku.42 --wait"), "sku.42 7 1 0 - finished")
	require.Equal(t, "No deliveries.", o.says("deliveries list --dead"))
}

func TestAListLongerThanAPage(t *testing.T) {
	o := newOperator(t)
	for i := range 1500 {
		o.stdin += fmt.Sprintf(`{"id":"w%04d","address":"x"}`+"\n", i)
	}
	require.JSONEq(t, `{"imported":1500}`, o.says("watchers import - --topic sku.42 --channel hook --json"))
	var page api.Page[dispatch.Watcher]
	require.NoError(t, json.Unmarshal([]byte(o.says("watchers list --topic sku.42 --after w0099 --limit 1200 --json")), &page))
	require.Len(t, page.Items, 1200)
	require.Equal(t, "w1299", page.Next)
}

func TestSilenceCommands(t *testing.T) {
	o := newOperator(t)
	require.Contains(t, o.says("silence --rule burst --key 9f86d081884c7d65 --for 2h"), "Silence 1 mutes key=sha256:9f86d081884c7d65 rule=burst until")
	o.says("silence add --topic sku.* --comment stocktaking")
	o.says("silence remove 1")
	require.Regexp(t, `^ID MUTES UNTIL COMMENT 2 topic=sku\.\* .* stocktaking$`, o.says("silence list"))
}

func TestASilenceForARuleThatIsNotInForceIsKeptWithAWarning(t *testing.T) {
	o := newOperator(t)
	require.Contains(t, o.says("silence --rule brust"), "Silence 1 mutes rule=brust")
	require.Equal(t, "No rule in force is named \"brust\", so this mutes nothing until one is. The rules are: burst, logins.\n"+
		"If that was a slip, run \"ratewatch silence remove 1\".\n", o.stderr.String())
	for _, flags := range []string{"--rule burst", "--rule log*", "--route brust"} {
		o.says("silence " + flags)
		require.Empty(t, o.stderr.String(), flags)
	}
}

func TestABrokenConfigurationDoesNotKeepAnOperatorFromTheServer(t *testing.T) {
	o := newOperator(t)
	good, err := os.ReadFile(o.config)
	require.NoError(t, err)
	for _, fault := range []string{"rules: [{name: r, window: soon}]", "rules: [{name: r", "rulez: []", "key: {secret: '${RATEWATCH_UNSET}'}"} {
		require.NoError(t, os.WriteFile(o.config, append([]byte(fault), good...), 0o600))
		o.says("lanes pause bulk")
		require.Regexp(t, `^Calling http://127.0.0.1:\d+, though the configuration has a fault: .*ratewatch.yaml: line \d`, o.stderr.String())
	}
}

func TestDeliveryCommandsExplainMistakes(t *testing.T) {
	o := newOperator(t)
	o.isRefused("publish --topic a --version 1 --value cheap", "--value must be a number")
	o.isRefused("publish --topic a --version 1 --payload {", "--payload must be JSON")
	o.isRefused("deliveries retry", "say what to retry")
	o.isRefused("deliveries retry msg_1 --all", "say what to retry")
	o.isRefused("deliveries --state lost", "is not a state")
	o.isRefused("silence --for 1h", "say what to mute")
	o.isRefused("lanes pause critical", "only the bulk and low")
	o.findServerAt(testenv.FreeAddr(t))
	o.isRefused("lanes", "no answer from ratewatch at")
}

func TestChannelsTestNeedsNoServer(t *testing.T) {
	o := newOperator(t)
	o.findServerAt(testenv.FreeAddr(t))
	t.Setenv("HOOK", o.HookURL)
	require.Equal(t, "hook accepted the test message.", o.says("channels test hook"))
	require.Equal(t, "test", o.Hook(t).Type)
	o.HookStatus.Store(http.StatusForbidden)
	o.isRefused("channels test hook", "HTTP 403 Forbidden")
	o.isRefused("channels test calls", "give an --address")
	o.isRefused("channels test pigeon", "no channel")
}
