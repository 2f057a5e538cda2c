package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEventsCommitWithTheirTransactionAndOnlyOnce(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("hook", hook))
		failure := errors.New("the caller's own write failed")
		require.ErrorIs(t, n.Write(n.ctx, Bulk, func(tx *Tx) error { return errors.Join(tx.Append(n.ctx, firing(1, "hook")), failure) }), failure)

		event, unheard := firing(2, "hook", "hook"), firing(3)
		event.Data, unheard.Audience = json.RawMessage(`{"route":"<a&b>"}`), []Audience{{Topic: "rule.burst"}}
		n.append(event, event, unheard, firing(4))
		n.append(event)
		require.EqualValues(t, 1, n.number(`SELECT count(*) FROM events`), "events that reach nobody are not stored")

		n.run()
		delivery := n.reach(Accepted, 1)[0]
		require.Len(t, hook.seen(), 1)
		sent := hook.seen()[0]
		require.Equal(t, delivery.ID, sent.ID)
		require.Regexp(t, `^msg_[a-z0-9]+_\d+$`, sent.ID)
		require.Equal(t, event.Content, sent.Event.Content)
		require.Nil(t, sent.Watcher)
		require.Equal(t, 1, delivery.Attempts)
	})
}

func TestOutcomesDecideTheState(t *testing.T) {
	type expected struct {
		state              State
		attempts, unknowns int
	}
	eachStore(t, func(t *testing.T, source string) {
		once := func(outcome Outcome) *sink {
			var calls atomic.Int64
			return (&sink{}).answer(func(context.Context, *Message) Result {
				if calls.Add(1) > 1 {
					return accepted
				}
				return Result{Outcome: outcome, Detail: "not\x00 now\xff"}
			})
		}
		blind := func(c *Channel) { c.Deduplicates = false }
		n := open(t, source, channel("retry", once(OutcomeRetry)), channel("throttled", once(OutcomeThrottled)),
			channel("refused", once(OutcomeRefused)), channel("deduplicated", once(OutcomeUnknown)), channel("blind", once(OutcomeUnknown), blind),
			channel("duplicate", once(OutcomeUnknown), blind, func(c *Channel) { c.Prefer = Duplicate }),
			channel("miss", once(OutcomeUnknown), func(c *Channel) { c.Prefer = Miss }),
			channel("critical", once(OutcomeUnknown), blind, func(c *Channel) { c.Prefer = Miss }))
		n.run()
		n.append(firing(1, "retry", "throttled", "refused", "deduplicated", "blind", "duplicate", "miss"), critical(firing(2, "critical")))
		n.drain()
		got := map[string]expected{}
		for _, d := range n.list(Filter{}) {
			got[d.Channel] = expected{d.State, d.Attempts, d.Unknowns}
		}
		require.Equal(t, map[string]expected{
			"retry": {Accepted, 2, 0}, "throttled": {Accepted, 2, 0}, "refused": {Failed, 1, 0}, "deduplicated": {Accepted, 2, 1},
			"blind": {Unknown, 1, 1}, "duplicate": {Accepted, 2, 1}, "miss": {Unknown, 1, 1}, "critical": {Accepted, 2, 1},
		}, got)
		require.Equal(t, "The provider refused it: not now.", n.list(Filter{Channel: "refused"})[0].Explanation)
		require.Len(t, n.list(Filter{Dead: true}), 3)
	})
}

func TestAFailingChannelEndsInADeadLetterAndRepeatsNoOther(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		broken, healthy := (&sink{}).always(Result{Outcome: OutcomeRetry, Detail: "403"}), &sink{}
		n := open(t, source, channel("broken", broken), channel("healthy", healthy))
		n.run()
		n.append(firing(1, "broken", "healthy"))
		tries := broken.await(t, 5)
		require.GreaterOrEqual(t, tries[4].at.Sub(tries[3].at), 4*n.timing.backoff-time.Millisecond, "the backoff doubles")
		n.sql(`UPDATE deliveries SET created = created - 86400000`)
		dead := n.reach(Expired, 1)[0]
		require.Len(t, broken.seen(), dead.Attempts)
		require.Equal(t, "403", dead.Detail)

		broken.always(accepted)
		retried, err := n.Retry(n.ctx, Filter{})
		require.NoError(t, err)
		require.EqualValues(t, 1, retried)
		n.reach(Accepted, 2)
		for _, try := range broken.seen() {
			require.Equal(t, dead.ID, try.ID)
		}
		require.Len(t, healthy.seen(), 1)
		_, err = n.Retry(n.ctx, Filter{ID: dead.ID})
		require.ErrorIs(t, err, ErrConflict)
		_, err = n.Retry(n.ctx, Filter{ID: n.messageID(99)})
		require.ErrorIs(t, err, ErrNotFound)
	})
}

func TestAResolveNeverOvertakesItsFiring(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		const alerts = 50
		var calls [alerts]atomic.Int64
		var opened [alerts]atomic.Bool
		var overtaken atomic.Bool
		hook := (&sink{}).answer(func(_ context.Context, m *Message) Result {
			if m.Event.Phase == Opens && calls[m.Event.Weight].Add(1) <= m.Event.Weight%3 {
				return Result{Outcome: OutcomeRetry}
			}
			if !opened[m.Event.Weight].Swap(true) && m.Event.Phase == Closes {
				overtaken.Store(true)
			}
			return accepted
		})
		n := open(t, source, channel("hook", hook))
		n.append(many(alerts, firing, "hook")...)
		n.append(many(alerts, resolved, "hook")...)
		n.run()
		open(t, source, channel("hook", hook)).run()
		n.reach(Accepted, 2*alerts)
		require.False(t, overtaken.Load())
	})
}

func TestADeadFiringIsNotRetriedAfterItsResolve(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := (&sink{}).always(Result{Outcome: OutcomeRefused})
		n := open(t, source, channel("hook", hook), channel("other", &sink{}))
		n.run()
		n.append(firing(1, "hook"))
		dead := n.reach(Failed, 1)[0]
		hook.always(accepted)
		n.append(resolved(1, "other"))
		n.reach(Accepted, 2)
		require.Equal(t, []int64{1, 2}, hook.versions()[""], "the end goes wherever the beginning went")
		_, err := n.Retry(n.ctx, Filter{ID: dead.ID})
		require.ErrorIs(t, err, ErrConflict)
	})
}

func TestSilencesKeepEpisodesWhole(t *testing.T) {
	for name, storm := range map[string]Storm{"plain": StormNone, "digest": StormDigest} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, source string) {
				hook := &sink{}
				n := open(t, source, channel("hook", hook, func(c *Channel) { c.Storm = storm }))
				n.run()
				n.append(firing(11, "hook"))
				n.drain()
				silence, err := open(t, source).AddSilence(n.ctx, Silence{Matchers: map[string]string{"rule": "burst", "key": "1*"}, Until: time.Now().Add(time.Hour)})
				require.NoError(t, err)
				n.append(resolved(11, "hook"), firing(12, "hook"), firing(20, "hook"))
				n.drain()
				listed, err := n.Silences(n.ctx)
				require.NoError(t, err)
				require.Equal(t, []Silence{silence}, listed)
				require.NoError(t, n.RemoveSilence(n.ctx, silence.ID))
				require.ErrorIs(t, n.RemoveSilence(n.ctx, silence.ID), ErrNotFound)
				n.append(resolved(12, "hook"), firing(13, "hook"))
				n.drain()
				require.ElementsMatch(t, []int64{11, 11, 20, 13}, pluck(hook.seen(), func(a attempt) int64 { return a.Event.Weight }))
				require.Len(t, n.list(Filter{Topic: firing(12).Topic, States: []State{Silenced}}), 2)

				_, err = n.AddSilence(n.ctx, Silence{Matchers: silence.Matchers, Until: time.Now().Add(-time.Minute)})
				require.ErrorIs(t, err, ErrInvalid)
				_, err = n.AddSilence(n.ctx, Silence{Until: silence.Until})
				require.ErrorIs(t, err, ErrInvalid)
			})
		})
	}
}

func TestReceiptsAreHarmlessEarlyLateAndTwice(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("hook", hook))
		hook.answer(func(ctx context.Context, m *Message) Result {
			if m.Event.Weight == 2 {
				return accepted
			}
			_, err := n.Receipt(ctx, m.ID, Delivered, "early")
			return Result{Outcome: OutcomeRetry, Detail: errors.Join(err, errors.New("late answer")).Error()}
		})
		stop := n.run()
		n.append(firing(1, "hook"), firing(2, "hook"))
		late := n.reach(Accepted, 1)[0]
		n.reach(Delivered, 1)
		stop()
		require.Equal(t, "early", n.reach(Delivered, 1)[0].Detail)
		for _, step := range [][2]State{{Failed, Failed}, {Delivered, Delivered}, {Delivered, Delivered}, {Failed, Delivered}} {
			delivery, err := n.Receipt(n.ctx, late.ID, step[0], "")
			require.NoError(t, err)
			require.Equal(t, step[1], delivery.State)
		}
		require.Len(t, hook.seen(), 2)
		_, err := n.Receipt(n.ctx, "msg_other_1", Delivered, "")
		require.ErrorIs(t, err, ErrNotFound)
		_, err = n.Receipt(n.ctx, late.ID, Pending, "")
		require.ErrorIs(t, err, ErrInvalid)
	})
}

func TestAnOpenEpisodeIsRefreshedUntilItCloses(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("hook", hook, func(c *Channel) { c.Refresh = 20 * time.Millisecond }))
		n.run()
		n.append(firing(1, "hook"))
		hook.await(t, 3)
		hook.always(Result{Outcome: OutcomeRefused})
		hook.await(t, len(hook.seen())+2)
		hook.always(accepted)
		n.append(resolved(1, "hook"))
		n.drain()
		versions := hook.versions()[""]
		require.IsNonDecreasing(t, versions)
		require.Equal(t, []int64{1, 2}, versions[len(versions)-2:])
		require.Equal(t, 1, n.reach(Accepted, 2)[1].Attempts)
	})
}

func TestDeliveriesAreListedInPages(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("hook", &sink{}))
		n.fill("sku", "hook", 4)
		n.publish("sku", 1, "1")
		n.publish("sku", 2, "2")
		n.run()
		n.append(critical(firing(1, "hook")))
		n.drain()
		for count, filter := range map[int]Filter{9: {}, 8: {Topic: "sku"}, 4: {Topic: "sku", Version: 2}, 2: {Watcher: "w0000001"}, 1: {Lane: Critical}} {
			var paged []Delivery
			for filter.Limit = 3; ; filter.After = paged[len(paged)-1].ID {
				page, err := n.Deliveries(n.ctx, filter)
				require.NoError(t, err)
				if paged = append(paged, page...); len(page) < filter.Limit {
					break
				}
			}
			filter.After = ""
			require.Len(t, paged, count)
			require.Equal(t, n.list(filter), paged)
		}
		_, err := n.Deliveries(n.ctx, Filter{Topic: "a\x00"})
		require.ErrorIs(t, err, ErrInvalid)
	})
}
