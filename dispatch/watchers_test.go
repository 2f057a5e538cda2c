package dispatch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func watcherIDs(watchers []Watcher) []string {
	return pluck(watchers, func(w Watcher) string { return w.ID })
}

func TestAnAudienceCanBeReproducedWhoeverJoinsOrLeaves(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("hook", &sink{}))
		steps := rapid.SliceOfN(rapid.IntRange(0, 19), 70, 70).Example(1)
		members, audiences := map[string]bool{}, [][]string{}
		for _, step := range steps {
			switch id := fmt.Sprintf("w%07d", step%5); step / 5 {
			case 0:
				n.watch("sku", id, "hook")
				members[id] = true
			case 1:
				err := n.RemoveWatcher(n.ctx, "sku", id)
				require.Equal(t, !members[id], errors.Is(err, ErrNotFound), err)
				delete(members, id)
			case 2:
				n.fill("sku", "hook", 1)
				members["w0000000"] = true
			default:
				audiences = append(audiences, slices.Sorted(maps.Keys(members)))
				n.publish("sku", int64(len(audiences)), "1")
			}
		}
		n.run()
		n.drain()
		for i, expected := range audiences {
			audience, err := n.Audience(n.ctx, "sku", int64(i+1), "", 0)
			require.NoError(t, err)
			require.ElementsMatch(t, expected, watcherIDs(audience))
			require.ElementsMatch(t, expected, pluck(n.list(Filter{Topic: "sku", Version: int64(i + 1)}), func(d Delivery) string { return d.Watcher }))
		}
		_, err := n.Audience(n.ctx, "sku", 1000, "", 0)
		require.ErrorIs(t, err, ErrNotFound)
	})
}

func TestAnImportIsAllOrNothing(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("hook", &sink{}))
		n.watch("sku", "first", "hook")
		// Large rows fill a run, so that the first ones are in the database before the import ends.
		large := Watcher{Topic: "sku", Channel: "hook", Address: strings.Repeat("a", maxText)}
		load := func(version int64, last Watcher) (int64, error) {
			return n.Import(n.ctx, func(yield func(Watcher, error) bool) {
				for i := range firstRun/maxText + 1 {
					large.ID = fmt.Sprint("w", i%3)
					yield(large, nil)
				}
				until(t, func() bool { return n.number(`SELECT count(*) FROM watchers`) == 1+3*version })
				n.publish("sku", version, "1")
				yield(last, nil)
			})
		}
		_, err := load(1, Watcher{Topic: "sku", ID: "bad", Channel: "nowhere", Address: "a"})
		var refused *RowError
		require.ErrorAs(t, err, &refused)
		require.ErrorIs(t, err, ErrInvalid)
		listed, err := n.Watchers(n.ctx, "sku", "", 0)
		require.NoError(t, err)
		require.Equal(t, []string{"first"}, watcherIDs(listed))

		rows, err := load(2, Watcher{Topic: "sku", ID: "w1", Channel: "hook", Address: "later", Secret: "own"})
		require.NoError(t, err)
		require.Equal(t, refused.Row, rows)
		n.prune(&janitor{Dispatcher: n.Dispatcher})
		require.EqualValues(t, 4, n.number(`SELECT count(*) FROM watchers`), "the failed import's rows are swept")
		listed, err = n.Watchers(n.ctx, "sku", "w0", 1)
		require.NoError(t, err)
		require.Equal(t, []string{"w1", "later", "own"}, []string{listed[0].ID, listed[0].Address, listed[0].Secret})
		audience, err := n.Audience(n.ctx, "sku", 2, "", 0)
		require.NoError(t, err)
		require.Equal(t, []string{"first"}, watcherIDs(audience), "an event during an import sees none of it")
	})
}

func TestPreferencesApplyJustBeforeSending(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook, mail := &sink{}, &sink{}
		hook.answer(func(_ context.Context, m *Message) Result {
			if m.Watcher.ID == "gone" {
				return Result{Outcome: OutcomeGone}
			}
			return accepted
		})
		options := Options{Unsubscribe: func(topic, watcher string) string { return topic + "/" + watcher }}
		n := openWith(t, source, Settings{}, options, channel("hook", hook), channel("mail", mail))
		for _, id := range []string{"stays", "leaves", "unsubscribes", "mutes", "moves", "gone"} {
			n.watch("sku", id, "hook")
		}
		n.publish("sku", 1, "1")
		n.publish("sku", 2, "2")
		n.watch("sku", "late", "hook")
		require.NoError(t, n.RemoveWatcher(n.ctx, "sku", "leaves"))
		require.NoError(t, n.Unsubscribe(n.ctx, "sku", "unsubscribes"))
		n.watch("sku", "unsubscribes", "hook") // being added again does not undo one's own wish
		n.watch("sku", "mutes", "hook", Preferences{Muted: true})
		_, err := n.UpdateWatcher(n.ctx, "sku", "moves", func(w *Watcher) { w.Channel, w.Address, w.Secret = "mail", "new@example.com", "own" })
		require.NoError(t, err)
		n.run()
		n.drain()
		require.Equal(t, map[string][]int64{"stays": {1, 2}, "gone": {1}}, hook.versions())
		require.Equal(t, map[string][]int64{"moves": {1, 2}}, mail.versions())
		require.Equal(t, &Recipient{ID: "moves", Address: "new@example.com", Secret: "own", Unsubscribe: "sku/moves"}, mail.seen()[0].Watcher)
		n.reach(Skipped, 7)

		_, err = n.UpdateWatcher(n.ctx, "sku", "unsubscribes", func(w *Watcher) { w.Unsubscribed = false })
		require.NoError(t, err)
		n.watch("sku", "gone", "hook")
		n.publish("sku", 3, "3")
		n.drain()
		require.Equal(t, map[string][]int64{"stays": {1, 2, 3}, "gone": {1, 3}, "late": {3}, "unsubscribes": {3}}, hook.versions())
	})
}

func TestEachWatcherHearsOnceAndSharedAudiencesLearnNothingPrivate(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("a", hook), channel("b", hook))
		n.watch("rule.burst", "other", "a")
		n.watch("rule.burst", "owner", "a")
		n.watch("key.secret", "owner", "b")
		event := firing(1)
		event.Summary, event.Shared = "secret", &Content{Summary: "a key"}
		event.Audience = []Audience{{Topic: "rule.burst", Shared: true}, {Topic: "key.secret"}}
		n.append(event)
		n.run()
		n.drain()
		require.Len(t, hook.seen(), 2)
		for _, sent := range hook.seen() {
			require.Equal(t, sent.Watcher.ID == "owner", strings.Contains(fmt.Sprintf("%+v", *sent.Event), "secret"))
		}
		audience, err := n.Audience(n.ctx, event.Topic, 1, "", 0)
		require.NoError(t, err)
		require.Equal(t, []string{"rule.burst", "key.secret"}, pluck(audience, func(w Watcher) string { return w.Topic }))
	})
}

func TestBadWatchersAreRefusedByField(t *testing.T) {
	t.Parallel()
	n := open(t, stores["sqlite"](t), channel("hook", &sink{}), channel("pager", &sink{}, func(c *Channel) { c.Watchers = false }),
		channel("mail", &sink{}, func(c *Channel) { c.CheckWatcher = func(string, string) error { return errors.New("not a mailbox") } }))
	for text, change := range map[string]func(*Watcher){
		"topic is missing":        func(w *Watcher) { w.Topic = "" },
		"id must not begin":       func(w *Watcher) { w.ID = " hook" },
		"id must be UTF-8":        func(w *Watcher) { w.ID = "\xff" },
		"address must be UTF-8":   func(w *Watcher) { w.Address = "a\r\nBcc: b" },
		"secret has 300 bytes":    func(w *Watcher) { w.Secret = strings.Repeat("s", 300) },
		`no channel called "x"`:   func(w *Watcher) { w.Channel = "x" },
		"cannot send to watchers": func(w *Watcher) { w.Channel = "pager" },
		"not a mailbox":           func(w *Watcher) { w.Channel = "mail" },
		"finite":                  func(w *Watcher) { w.Above = new(math.NaN()) },
		"more than 0":             func(w *Watcher) { w.Percent = new(0.0) },
	} {
		watcher := Watcher{Topic: "sku", ID: "a", Channel: "hook", Address: "a"}
		change(&watcher)
		err := n.PutWatcher(n.ctx, watcher)
		require.ErrorIs(t, err, ErrInvalid)
		require.ErrorContains(t, err, text)
	}
}

func TestAnImportsUnsubscribeOutlastsWhatHappensDuringIt(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("hook", &sink{}))
		n.watch("sku", "patched", "hook")
		_, err := n.Import(n.ctx, func(yield func(Watcher, error) bool) {
			yield(Watcher{Topic: "sku", ID: "patched", Channel: "hook", Address: "a", Unsubscribed: true}, nil)
			bounced := Watcher{Topic: "sku", ID: "bounced", Channel: "hook", Address: strings.Repeat("a", maxText)}
			for range firstRun/maxText + 1 {
				yield(bounced, nil)
			}
			until(t, func() bool { return n.number(`SELECT count(*) FROM watchers`) == 3 })
			_, err := n.UpdateWatcher(n.ctx, "sku", "patched", func(w *Watcher) { w.Below = new(1.0) })
			require.NoError(t, err)
			n.sql(`UPDATE watchers SET unsubscribed = $1 WHERE name = 'bounced'`, flagGone)
			bounced.Unsubscribed = true
			yield(bounced, nil)
		})
		require.NoError(t, err)
		listed, err := n.Watchers(n.ctx, "sku", "", 0)
		require.NoError(t, err)
		require.Equal(t, []bool{true, true}, pluck(listed, func(w Watcher) bool { return w.Unsubscribed }))
	})
}

func TestAChannelIsFoundInAnyLetterCase(t *testing.T) {
	t.Parallel()
	n := open(t, stores["sqlite"](t), channel("mail", &sink{}), channel("hook", &sink{}), channel("Hook", &sink{}))
	n.fill("sku", "MAIL", 1)
	n.watch("sku", "x", "Hook")
	listed, err := n.Watchers(n.ctx, "sku", "", 0)
	require.NoError(t, err)
	require.Equal(t, []string{"mail", "Hook"}, pluck(listed, func(w Watcher) string { return w.Channel }))
	require.ErrorContains(t, n.PutWatcher(n.ctx, Watcher{Topic: "sku", ID: "y", Channel: "HOOK", Address: "a"}), "no channel")
}
