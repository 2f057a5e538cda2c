package ledger

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/rules"
)

func dataOf(t *testing.T, message *dispatch.Message) (fields map[string]json.RawMessage) {
	require.NoError(t, json.Unmarshal(message.Event.Data, &fields))
	return fields
}

func reasonOf(t *testing.T, message *dispatch.Message) alerts.Reason {
	return alerts.Reason(strings.Trim(string(dataOf(t, message)["reason"]), `"`))
}

func TestAnEpisodeIsTwoEventsWithTheFixedFields(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		at := time.Now().Truncate(time.Millisecond)
		w.start("[{name: burst, window: 1s, threshold: 3, per: [key, route], cooldown: 100ms}]").
			send(4, rules.Request{Key: 0x9f86d081884c7d65, Route: "orders", Time: at.UnixNano()})
		first, last := w.messages(1, firing)[0], w.messages(1, resolved)[0]
		for _, message := range []*dispatch.Message{first, last} {
			data := dataOf(t, message)
			for field, want := range map[string]string{
				"id": `"` + strings.TrimPrefix(first.Event.Topic, "alert.") + `"`, "rule": `"burst"`, "count": "4", "threshold": "3", "window": `"1s"`,
				"subject": `{"key": "sha256:9f86d081884c7d65", "route": "orders"}`, "started_at": `"` + at.UTC().Format(time.RFC3339Nano) + `"`,
			} {
				require.JSONEq(t, want, string(data[field]), field)
			}
		}
		require.Equal(t, []alerts.Reason{"", alerts.Recovered}, []alerts.Reason{reasonOf(t, first), reasonOf(t, last)})
		require.Equal(t, []int64{1, 2}, []int64{first.Event.Version, last.Event.Version})
		require.Equal(t, 2, w.count("events"))
	})
}

func TestAChangeAndItsEventCommitTogether(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		n := w.start(lasting)
		w.exec("ALTER TABLE events RENAME TO elsewhere")
		n.breach(1)
		w.await("the failure", func() bool { why, waiting := n.Failure(); return why != "" && waiting == 1 })
		w.await("the log", func() bool { return w.logged("stored=false") == 1 })
		require.Zero(t, w.count("alerts"))

		w.exec("ALTER TABLE elsewhere RENAME TO events")
		w.messages(1, firing)
		n.settle()
		require.Equal(t, []int{1, 1, 1}, []int{w.count("alerts"), w.count("events"), w.logged("alert firing")})
	})
}

func TestARestartNeitherRepeatsNorResolves(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		first := w.start(lasting)
		first.breach(1, 2)
		w.messages(2, firing)
		first.stop()

		second := w.prepare(w.db, lasting)
		second.breach(1, 3) // before it has read the store
		second.run()
		w.await("every alert to be followed", func() bool { return second.follows() == 3 })
		w.messages(3, firing)
		second.settle()
		require.Equal(t, 3, w.count("events"))
	})
}

func TestRemovingARuleEndsItsAlerts(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		n := w.start(lasting)
		n.breach(1)
		w.messages(1, firing)
		n.load("[{name: r, window: 1h, threshold: 1, per: [ip]}]")
		require.Equal(t, alerts.RuleChanged, reasonOf(t, w.messages(1, resolved)[0]))
	})
}

func TestNothingRecoversOnANodeThatIsCutOff(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		n := w.start(brief)
		n.sight.Store(&alerts.Sight{CutOff: true})
		n.breach(1)
		w.messages(1, firing)
		time.Sleep(2 * time.Second)
		require.Equal(t, 1, w.count("events"))
		n.sight.Store(&alerts.Sight{NoEnvoy: true})
		require.Equal(t, alerts.NoData, reasonOf(t, w.messages(1, resolved)[0]))
	})
}

func TestADryRunIsRecordedAndSendsNothing(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		n := w.start("[{name: r, window: 1s, threshold: 1, cooldown: 100ms, dry_run: true, publish: true}]")
		require.NoError(t, n.outbox.PutWatcher(t.Context(), dispatch.Watcher{Topic: "rule.r", ID: "w", Channel: "hook", Address: "w"}))
		n.breach(1)
		w.await("the episode", func() bool { return w.logged("dry_run=true") == 2 })
		require.Equal(t, []int{1, 0}, []int{w.count("alerts"), w.count("events")})
	})
}

func TestOnlyThoseWhoseTrafficItIsSeeWhoItIs(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		n := w.start(`[{name: r, window: 1h, threshold: 1, per: [key, route, ip], publish: true, runbook: "https://wiki.example/r"},
			{name: whole, window: 1h, threshold: 1, per: [route], publish: true, runbook: "https://wiki.example/whole"},
			{name: private, window: 1h, threshold: 1}]`)
		for _, topic := range []string{"rule.r", "rule.private", "route.orders", "key." + acmeKey.String(), "customer.acme", "customer.globex"} {
			require.NoError(t, n.outbox.PutWatcher(t.Context(), dispatch.Watcher{Topic: topic, ID: topic, Channel: "hook", Address: "w"}))
		}
		n.send(2, rules.Request{Key: acmeKey, Route: "orders", Address: netip.MustParseAddr("192.0.2.7"), ID: "request-1"})
		seen := map[string][]string{}
		for _, message := range w.messages(3+4, firing) {
			if message.Watcher == nil {
				continue
			}
			text, err := json.Marshal(message.Event)
			require.NoError(t, err)
			for _, part := range []string{`"rule":"r"`, `"rule":"whole"`, "orders", "0000ac3e", "acme", "192.0.2.7", "request-1", "wiki.example", "console.example"} {
				if strings.Contains(string(text), part) {
					seen[message.Watcher.ID] = append(seen[message.Watcher.ID], part)
				}
			}
		}
		own := []string{`"rule":"r"`, "orders", "0000ac3e", "acme", "192.0.2.7", "request-1"}
		require.Equal(t, map[string][]string{
			"rule.r": {`"rule":"r"`}, "route.orders": {`"rule":"whole"`, "orders"}, "key." + acmeKey.String(): own, "customer.acme": own,
		}, seen)
	})
}

func TestHostileTextCannotBlockABatch(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		n := w.prepare(w.db, "[{name: r, window: 1s, threshold: 1, per: [route], cooldown: 100ms, publish: true}]")
		texts := []string{"/a\x00b", "/\xff\xfe", `/'); DROP TABLE alerts; --`, `/\u0000"{now}$1?`, "/\r\n\x1b", strings.Repeat("/é", 20_000), "/plain"}
		for _, text := range texts {
			n.send(2, rules.Request{Route: text, ID: text})
		}
		n.run()
		require.Len(t, w.messages(len(texts), resolved), len(texts))
		require.Zero(t, w.logged("cannot be stored"))
	})
}

func TestTheBookPagesThroughOpenAndResolvedAlerts(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		n := w.start("[{name: open, window: 1h, threshold: 1}, {name: ended, window: 1s, threshold: 1, cooldown: 100ms}]")
		n.breach(keysUpTo(5)...)
		w.messages(5, resolved)
		list := func(q Query) (names []string) {
			for q.Limit = 2; ; {
				found, err := n.List(t.Context(), q)
				require.NoError(t, err)
				require.LessOrEqual(t, len(found), q.Limit)
				for _, alert := range found {
					next := &Cursor{alert.ResolvedAt, alert.ID}
					require.True(t, q.After == nil || slices.Compare([]int64{next.ResolvedAt, next.ID}, []int64{q.After.ResolvedAt, q.After.ID}) < 0)
					names, q.After = append(names, fmt.Sprint(alert.Check.Rule, uint64(alert.Subject.Key))), next
				}
				if len(found) == 0 {
					return names
				}
			}
		}
		require.ElementsMatch(t, []string{"open1", "open2", "open3", "open4", "open5"}, list(Query{}))
		require.ElementsMatch(t, []string{"ended1", "ended2", "ended3", "ended4", "ended5"}, list(Query{Resolved: true}))
		require.Equal(t, []string{"open3"}, list(Query{Key: 3}))
		require.Equal(t, []string{"ended3"}, list(Query{Key: 3, Rule: "ended", Resolved: true}))
		require.Empty(t, list(Query{Rule: "ended"}))
		open, err := n.CountOpen(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 5, open)

		n.Reload(t.Context(), testSettings(time.Nanosecond))
		w.await("pruning", func() bool { return list(Query{Resolved: true}) == nil })
		require.Len(t, list(Query{}), 5)
	})
}

func TestTheBookShowsAnOpenAlertsLatestCount(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		n := w.start(lasting)
		n.breach(1)
		id, err := ParseID(strings.TrimPrefix(w.messages(1, firing)[0].Event.Topic, "alert."))
		require.NoError(t, err)
		n.settle()
		n.breach(1)
		alert, err := n.Get(t.Context(), id)
		require.NoError(t, err)
		require.EqualValues(t, 4, alert.Count)
		_, err = n.Get(t.Context(), id+1)
		require.ErrorIs(t, err, dispatch.ErrNotFound)
	})
}

func TestAnAlertThatEndedBeforeTheClockSteppedBackHidesNoNewOne(t *testing.T) {
	eachStore(t, func(t *testing.T, w *world) {
		ahead := w.prepare(w.db, brief)
		ahead.Engine.SetOffset(time.Hour)
		ahead.run().breach(1)
		w.messages(1, resolved)
		ahead.stop()
		w.start(brief).breach(1)
		w.messages(2, resolved)
	})
}

func TestAThresholdRaisedWithoutAReloadAppliesToAnOpenAlert(t *testing.T) {
	const raised = "[{name: r, window: 1h, threshold: 9, cooldown: 100ms}]"
	eachStore(t, func(t *testing.T, w *world) {
		first := w.start("[{name: r, window: 1h, threshold: 1, cooldown: 100ms}]")
		first.breach(1)
		w.messages(1, firing)
		first.stop()
		n := w.start(raised)
		require.Equal(t, alerts.Recovered, reasonOf(t, w.messages(1, resolved)[0]))

		fromEnvoy := func(text string, later time.Duration) {
			set, err := n.Engine.RouteRules("orders", "", text)
			require.NoError(t, err)
			n.send(2, rules.Request{Key: 2, Rules: set})
			n.Engine.Tick(n.now() + int64(later))
		}
		fromEnvoy(strings.Replace(raised, "9", "1", 1), 0)
		w.messages(2, firing)
		fromEnvoy(raised, time.Minute)
		require.Equal(t, alerts.Recovered, reasonOf(t, w.messages(2, resolved)[1]))
		require.Equal(t, 1, w.logged("rule=r scope=orders key=sha256:0000000000000002 count"))
	})
}
