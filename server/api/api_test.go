package api_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/server/api"
	"github.com/ratewatch/ratewatch/server/api/apitest"
)

func (f fixture) watch(topic, id string) {
	f.t.Helper()
	_, err := f.PutWatcher(f.t.Context(), topic, id, api.Subscription{Channel: "hook", Address: "device-" + id})
	require.NoError(f.t, err)
}

func (f fixture) publish(topic string, version int64, value json.Number) dispatch.Published {
	f.t.Helper()
	published, err := f.Publish(f.t.Context(), dispatch.Publication{Topic: topic, Version: version, Value: value, Payload: json.RawMessage(`{"name":"<Kettle>"}`)})
	require.NoError(f.t, err)
	return published
}

func (f fixture) ids(topic string, version int64) (ids []string) {
	f.t.Helper()
	for page := (api.Page[dispatch.Watcher]{}); ; {
		var err error
		page, err = f.Watchers(f.t.Context(), topic, version, page.Next, 2)
		require.NoError(f.t, err)
		for _, watcher := range page.Items {
			ids = append(ids, watcher.ID)
		}
		if page.Next == "" {
			return ids
		}
	}
}

func requireRefusal(t *testing.T, err error, status int, words string) {
	t.Helper()
	var refusal *api.Error
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, status, refusal.Status, refusal.Message)
	require.Contains(t, refusal.Message, words)
}

func TestAnEventReachesItsWatcher(t *testing.T) {
	f, ctx := start(t), t.Context()
	f.publish("sku.42", 1, "5000")
	f.watch("sku.42", "w1")
	require.Equal(t, dispatch.Published{Topic: "sku.42", Version: 7, Lane: dispatch.Bulk, Policy: dispatch.Every}, f.publish("sku.42", 7, "3999"))

	hook := f.Hook(t)
	data, err := json.Marshal(hook.Data)
	require.NoError(t, err)
	require.JSONEq(t, `{"topic":"sku.42","version":7,"value":3999,"previous":5000,"payload":{"name":"<Kettle>"},"Watcher":"w1","Address":"device-w1"}`, string(data))
	f.Await(t, hook.ID, dispatch.Accepted)

	require.True(t, f.publish("sku.42", 7, "3999").Repeat)
	_, err = f.Publish(ctx, dispatch.Publication{Topic: "sku.42", Version: 6})
	requireRefusal(t, err, http.StatusConflict, "older")

	f.watch("sku.42", "w2")
	require.NoError(t, f.RemoveWatcher(ctx, "sku.42", "w1"))
	require.Equal(t, []string{"w2"}, f.ids("sku.42", 0))
	require.Equal(t, []string{"w1"}, f.ids("sku.42", 7))

	listed, err := f.Deliveries(ctx, dispatch.Filter{
		Topic: "sku.42", Version: 7, Watcher: "w1", Channel: "hook", Lane: dispatch.Bulk, States: []dispatch.State{dispatch.Accepted, dispatch.Failed},
	})
	require.NoError(t, err)
	delivery, err := f.Delivery(ctx, hook.ID)
	require.NoError(t, err)
	require.Equal(t, []dispatch.Delivery{delivery}, listed.Items)
}

func TestAPausedLaneShowsItsProgress(t *testing.T) {
	f, ctx := start(t), t.Context()
	require.NoError(t, f.Pause(ctx, dispatch.Bulk))
	f.watch("sku.42", "w1")
	f.publish("sku.42", 1, "1")

	progress, err := f.Progress(ctx, "sku.42")
	require.NoError(t, err)
	require.False(t, progress.Finished)
	fanouts, err := f.Fanouts(ctx)
	require.NoError(t, err)
	require.Len(t, fanouts.Items, 1)

	require.NoError(t, f.Resume(ctx, dispatch.Bulk))
	f.Await(t, f.Hook(t).ID, dispatch.Accepted)
	status, err := f.Lanes(ctx)
	require.NoError(t, err)
	require.Equal(t, "hook", status.Channels[0].Name)
	requireRefusal(t, f.Pause(ctx, dispatch.Critical), http.StatusBadRequest, "only the bulk and low")
}

func TestDeadLettersAreRetried(t *testing.T) {
	f, ctx := start(t), t.Context()
	f.HookStatus.Store(http.StatusGone)
	f.watch("sku.42", "w1")
	f.publish("sku.42", 1, "1")
	id := f.Hook(t).ID
	for _, filter := range []dispatch.Filter{{ID: id}, {Channel: "hook"}} {
		f.Await(t, id, dispatch.Failed)
		dead, err := f.Deliveries(ctx, dispatch.Filter{Dead: true})
		require.NoError(t, err)
		require.Equal(t, "HTTP 410 Gone", dead.Items[0].Detail)

		retried, err := f.Retry(ctx, filter)
		require.NoError(t, err)
		require.EqualValues(t, 1, retried.Count)
		require.Equal(t, id, f.Hook(t).ID)
	}
}

func TestAnyNameSurvivesThePath(t *testing.T) {
	f := start(t)
	for _, name := range []string{"route./v1/orders/{id}", "..", "a%2Fb?c#d e", "//é"} {
		f.watch(name, name)
		require.Equal(t, []string{name}, f.ids(name, 0))
	}
}

func TestAKeysTopicHasOneSpelling(t *testing.T) {
	f := start(t)
	f.watch("key.9F86D081884C7D65", "w1")
	_, err := f.Import(t.Context(), strings.NewReader("id,address\nw2,x"), "key.9f86d081884c7d65"+strings.Repeat("0", 48), "hook")
	require.NoError(t, err)
	stored, err := f.Options.Dispatcher.Watchers(t.Context(), "key.sha256:9f86d081884c7d65", "", 0)
	require.NoError(t, err)
	require.Len(t, stored, 2)
}

func TestPatchChangesOnlyWhatItNames(t *testing.T) {
	f := start(t)
	const w1 = " /v1/topics/sku.42/watchers/w1"
	f.raw("PUT"+w1, `{"channel":"hook","address":"x","secret":"hush","above":1,"below":2}`)
	require.NoError(t, f.Options.Dispatcher.Unsubscribe(t.Context(), "sku.42", "w1"))
	_, patched := f.raw("PATCH"+w1, `{"muted":true,"above":null}`)
	require.JSONEq(t, `{"topic":"sku.42","id":"w1","channel":"hook","address":"x","unsubscribed":true,"muted":true,"below":2}`, patched)

	f.raw("PATCH"+w1, `{"unsubscribed":false}`)
	_, read := f.raw("GET"+w1, "")
	require.JSONEq(t, `{"topic":"sku.42","id":"w1","channel":"hook","address":"x","muted":true,"below":2}`, read)
	stored, err := f.Options.Dispatcher.Watcher(t.Context(), "sku.42", "w1")
	require.NoError(t, err)
	require.Equal(t, "hush", stored.Secret)
}

func TestImport(t *testing.T) {
	f := start(t)
	imported, err := f.Import(t.Context(), strings.NewReader("id,channel,address,bellow\nw1,hook,x,1\nw2,hook,y,\nw3,hook,z,\n"), "sku.42", "")
	require.NoError(t, err)
	require.Equal(t, api.Imported{Count: 3, Ignored: []string{"bellow"}}, imported)
	require.Equal(t, []string{"w1", "w2", "w3"}, f.ids("sku.42", 0))
}

// This one streams, so it goes around the check against the file, which reads a whole body first.
func TestAFailedImportLeavesNothing(t *testing.T) {
	rig := apitest.Start(t)
	f := fixture{rig, apitest.Serve(t, api.New(rig.Options)), t}
	var good strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&good, ",w%d,hook,%0100d,\n", i, i)
	}
	const header = "topic,id,channel,address,below\n"
	for row, words := range map[string]string{
		",w1,pigeon,x,\n":             `line 20002: there is no channel called "pigeon"; nothing was imported`,
		",w1,hook,x,cheap\n":          "line 20002: below must be a plain number",
		",w1,calls,http://10.0.0.1\n": "line 20002: address: on a private network",
		"key.hush,w1,hook,x,\n":       "line 20002: topic: what follows key. is not a key fingerprint",
	} {
		_, err := f.Import(t.Context(), strings.NewReader(header+good.String()+row+good.String()), "sku.42", "")
		requireRefusal(t, err, http.StatusBadRequest, words)
	}
	_, err := f.Import(t.Context(), io.MultiReader(strings.NewReader(header+good.String()), iotest.ErrReader(errors.New("the disk failed"))), "sku.42", "")
	require.ErrorContains(t, err, "the disk failed")
	require.Empty(t, f.ids("sku.42", 0))
}

func TestSilences(t *testing.T) {
	f, ctx := start(t), t.Context()
	silence, err := f.AddSilence(ctx, api.NewSilence{Matchers: map[string]string{"key": "9F86D081884C7D65", "ip": "2001:DB8::7"}, For: "2d", Comment: "a load test"})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"key": "sha256:9f86d081884c7d65", "ip": "2001:db8::/64"}, silence.Matchers)
	require.WithinDuration(t, time.Now().Add(48*time.Hour), silence.Until, time.Minute)
	later, err := f.AddSilence(ctx, api.NewSilence{Matchers: map[string]string{"ip": "192.0.2.*"}, Until: "2999-01-01T01:00:00+01:00"})
	require.NoError(t, err)
	require.Equal(t, time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC), later.Until)

	require.NoError(t, f.RemoveSilence(ctx, silence.ID))
	left, err := f.Silences(ctx)
	require.NoError(t, err)
	require.Equal(t, []dispatch.Silence{later.Silence}, left.Items)
}

func TestChannelTest(t *testing.T) {
	f := start(t)
	_, said := f.raw("POST /v1/channels/hook/test", "")
	require.JSONEq(t, `{"accepted":true}`, said)
	require.Equal(t, "test", f.Hook(t).Type)
	_, said = f.raw("POST /v1/channels/calls/test", `{"address":"`+f.HookURL+`"}`)
	require.Contains(t, said, `"accepted":false,"detail":"address: on a private network`)
}

func TestRefusalsNameTheFieldAndNoSecret(t *testing.T) {
	f := start(t)
	for _, c := range []struct {
		line, body string
		status     int
		words      string
	}{
		{"POST /v1/events", ``, 400, "one whole JSON object"},
		{"POST /v1/events", `{"topic":"a","version":1} {}`, 400, "one whole JSON object"},
		{"POST /v1/events", `[]`, 400, "the body must be an object"},
		{"POST /v1/events", `{hush}`, 400, "see byte 2"},
		{"POST /v1/events", `{"topic: hush"}`, 400, "one whole JSON object"},
		{"POST /v1/events", `{"version":1}`, 400, "topic is missing"},
		{"POST /v1/events", `{"topic":"a","version":1.5}`, 400, "version must be a whole number"},
		{"POST /v1/events", `{"topic":"a","version":1,"value":"hush"}`, 400, "value must be a number"},
		{"POST /v1/events", `{"topic":"a","version":1,"value":true}`, 400, "value must be a number"},
		{"POST /v1/events", `{"topic":"a","version":1,"labels":{"shop":7}}`, 400, `"labels.shop must be text`},
		{"POST /v1/events", `{"topic":"a","version":1,"valeu":1}`, 400, `unknown field \"valeu\"`},
		{"POST /v1/events", `{"topic":"key.hush","version":1}`, 400, "ratewatch's own"},
		{"POST /v1/events", `{"payload":` + strings.Repeat("[", 20_000), 400, "nests too deeply"},
		{"POST /v1/events", strings.Repeat(" ", 300_000), 413, "more than 262144 bytes"},
		{"GET /v1/topics/never", "", 404, "never has no events"},
		{"GET /v1/topics/a/versions/x/audience", "", 400, "version must be"},
		{"GET /v1/topics/key.hush", "", 400, "ask for alert.ID"},
		{"GET /v1/topics/rule.burst/versions/1/audience", "", 400, "ask for alert.ID"},
		{"PUT /v1/topics/rule.*/watchers/w1", `{"channel":"hook","address":"x"}`, 400, "not a pattern"},
		{"PUT /v1/topics/alert.1/watchers/w1", `{"channel":"hook","address":"x"}`, 400, "cannot be watched"},
		{"PUT /v1/topics/key.hush/watchers/w1", `{}`, 400, "not a key fingerprint"},
		{"PUT /v1/topics/a/watchers/w1", `{"channel":"hook","address":"x","below":"hush"}`, 400, `"below must be a number`},
		{"PUT /v1/topics/a/watchers/w1", `{"channel":"hook","address":"x","above":1e999}`, 400, `"above must be a number`},
		{"PUT /v1/topics/a/watchers/w1", `{"channel":"hook","address":"x","secret":"whsec_hush!"}`, 400, "secret: "},
		{"PATCH /v1/topics/a/watchers/w1", `{}`, 404, "no watcher"},
		{"GET /v1/deliveries?limit=1001", "", 400, "limit must be from 1 to 1000"},
		{"GET /v1/deliveries?state=lost", "", 400, "state: "},
		{"GET /v1/deliveries/msg_1", "", 404, "no delivery"},
		{"POST /v1/deliveries/retry?chanel=hook", "", 400, `\"chanel\" is not a parameter`},
		{"POST /v1/deliveries/retry?channel=a;b", "", 400, "malformed"},
		{"POST /v1/silences", `{"matchers":{"key":"hush"},"for":"1h"}`, 400, "key: not a key fingerprint"},
		{"POST /v1/silences", `{"matchers":{"ip":"10.0.0.0/8"},"for":"1h"}`, 400, "ip must be one address"},
		{"POST /v1/silences", `{"matchers":{"rule":"a"}}`, 400, "give either for"},
		{"POST /v1/silences", `{"matchers":{"rule":"a"},"until":"monday"}`, 400, "until must be"},
		{"DELETE /v1/silences/9", "", 404, "no silence 9"},
		{"POST /v1/channels/pigeon/test", "", 404, "no channel"},
		{"DELETE /v1/events", "", 404, "no route"},
	} {
		status, body := f.raw(c.line, c.body)
		require.Equal(t, c.status, status, "%s: %s", c.line, body)
		require.Contains(t, body, c.words)
		require.NotContains(t, body, "hush")
	}
}

func TestADatabaseFailureAsksForAnotherTry(t *testing.T) {
	rig := apitest.Start(t)
	require.NoError(t, rig.DB.Close())
	request, reply := httptest.NewRequest(http.MethodPost, "/v1/events", strings.NewReader(`{"topic":"a","version":1}`)), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+apitest.Token)
	api.New(rig.Options).ServeHTTP(reply, request)
	require.Equal(t, http.StatusServiceUnavailable, reply.Code)
	require.Equal(t, "1", reply.Header().Get("Retry-After"))
}
