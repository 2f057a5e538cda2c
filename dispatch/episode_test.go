package dispatch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func repeated(id int, notify ...string) Event {
	event := firing(id, notify...)
	event.Version, event.Phase = 2, Repeats
	return event
}

func phasesOf(events []*Event) []Phase { return pluck(events, func(e *Event) Phase { return e.Phase }) }

func TestAResolveGoesOutThoughItsRuleNowNotifiesNobody(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("hook", hook))
		n.append(firing(1, "hook"), firing(2))
		n.append(resolved(1), resolved(2))
		n.run()
		n.drain()
		require.Equal(t, []int64{1, 2}, hook.versions()[""])
		require.EqualValues(t, 2, n.number(`SELECT count(*) FROM events`), "an episode that reached nobody is not stored")
	})
}

func TestAnEpisodeKeepsItsLaneWhenItsRuleChangesLane(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		people := &sink{}
		n := open(t, source, channel("people", people, stormy(StormIncident)))
		n.run()
		n.append(many(10, firing, "people")...)
		n.drain()
		n.append(critical(repeated(0, "people")))
		n.append(pluck(many(10, resolved, "people"), func(e Event) Event { e.Version = 3; return critical(e) })...)
		n.drain()
		_, events, _ := digests(t, people)
		require.Equal(t, []Phase{Opens, Closes}, phasesOf(events))
		require.Equal(t, events[0].Topic, events[1].Topic)
		for _, sent := range people.seen() {
			require.Equal(t, Bulk, sent.Event.Lane, "Alertmanager knows an alert by its severity too")
		}
	})
}

func TestAChannelAddedInAStormGetsNoStormOfResolves(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		people := &sink{}
		n := open(t, source, channel("people", people, stormy(StormDigest)))
		n.run()
		n.append(many(5, firing, "people")...)
		n.append(many(100, resolved, "people")[5:]...)
		n.drain()
		n.endPeriod()
		sum, _, single := digests(t, people)
		require.Equal(t, map[Phase]int64{Opens: 3}, single)
		require.Equal(t, []int64{2, 95, 2}, []int64{sum.Opened, sum.Closed, sum.Open})
	})
}

func TestResolvesThatAPagerMayNotNeedHoldUpNoFiring(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		pager := &sink{}
		n := open(t, source, channel("people", pager, stormy(StormIncident), func(c *Channel) { c.Concurrency, c.Prefer = 1, Miss }))
		n.append(append(many(40, resolved, "people"), firing(40, "people"))...)
		n.run()
		n.drain()
		_, events, single := digests(t, pager)
		require.Empty(t, events)
		require.Equal(t, map[Phase]int64{Opens: 1, Closes: 40}, single, "they close the incidents of a channel that was renamed")
		require.Contains(t, pluck(pager.seen()[:4], func(a attempt) Phase { return a.Event.Phase }), Opens)
	})
}

func TestResolvesAloneDoNotTriggerAnIncidentAgain(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		pager := &sink{}
		n := open(t, source, channel("people", pager, stormy(StormIncident)))
		n.run()
		n.append(many(10, firing, "people")...)
		n.append(many(9, resolved, "people")...)
		n.drain()
		n.endPeriod()
		n.append(firing(10, "people"))
		n.append(resolved(9, "people"))
		n.drain()
		sum, events, single := digests(t, pager)
		require.Equal(t, []Phase{Opens, Closes}, phasesOf(events))
		require.Equal(t, []int64{7, 7}, []int64{sum.Opened, sum.Closed})
		require.EqualValues(t, 4, single[Opens], "a period of only resolves is a quiet one")
	})
}

func TestDigestsDoNotPileUpWhileTheirDestinationIsDown(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		people := (&sink{}).always(Result{Outcome: OutcomeRetry})
		n := open(t, source, channel("people", people, stormy(StormDigest), func(c *Channel) { c.Digest.Every = duration(10 * time.Minute) }))
		n.run()
		alerts := many(12, firing, "people")
		for i := 0; i < len(alerts); i += 3 {
			n.append(alerts[i : i+3]...)
			until(t, func() bool {
				return n.Status(n.ctx).Channels[0].LastError != "" && n.number(`SELECT count(*) FROM deliveries WHERE queue = `+sqlUnsorted) == 0
			})
			n.passPeriod()
		}
		people.always(accepted)
		n.drain()
		n.endPeriod()
		sent := n.list(Filter{States: []State{Accepted}})
		require.Len(t, sent, 4)
		require.Equal(t, "burst: 9 more firing", sent[0].Summary)
	})
}

func TestADigestWaitsForItsDestinationAnHourAtMost(t *testing.T) {
	current, settings := &storm{Opened: 1}, DigestSettings{Every: duration(time.Minute)}
	for now := int64(0); now == current.Ends && now < 2*time.Hour.Milliseconds(); now += time.Minute.Milliseconds() {
		current.extend(now, settings)
	}
	require.Equal(t, time.Hour, span(current.Ends))
}

func TestADigestHasTheRunbook(t *testing.T) {
	event, current := &storedEvent{Event: firing(1)}, &storm{}
	event.Details = []Detail{{Name: "Who", Text: "someone"}, {Name: "Runbook", Text: "https://example.com/runbook"}}
	current.fold(event, false, "digest.1", 0)
	digests, err := current.flush("burst", channel("pager", nil, stormy(StormIncident)).withDefaults(), 0, func(string) []Event { return nil })
	require.NoError(t, err)
	require.Equal(t, "burst: too many alerts to send one by one, 1 more firing so far", digests[0].Summary)
	require.Equal(t, []Detail{
		{"In digests and still firing", "1"}, {"Since", "1970-01-01 00:00:00 UTC"}, {"Worst 1", "alert 1"}, event.Details[1],
	}, digests[0].Details)
}

func TestWhatStillFiresWhenItsSilenceEndsIsSent(t *testing.T) {
	for name, storm := range map[string]Storm{"plain": StormNone, "digest": StormDigest} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, source string) {
				people := &sink{}
				n := open(t, source, channel("people", people, stormy(storm)))
				silence := func(name, value string) int64 {
					added, err := n.AddSilence(n.ctx, Silence{Matchers: map[string]string{name: value}, Until: time.Now().Add(time.Hour)})
					require.NoError(t, err)
					return added.ID
				}
				first := silence("rule", "burst")
				stop := n.run()
				n.append(many(8, firing, "people")...)
				n.append(resolved(0, "people"))
				n.drain()
				stop()
				silence("key", "1")
				require.NoError(t, n.RemoveSilence(n.ctx, first))
				n.sql(`UPDATE silences SET ends = ends - 60000`)
				n.prune(&janitor{Dispatcher: n.Dispatcher})
				n.append(resolved(2, "people"))
				n = open(t, source, channel("people", people, stormy(storm)))
				n.run()
				n.drain()
				n.append(resolved(3, "people"))
				n.drain()
				if storm == StormDigest {
					n.endPeriod()
				}
				sum, _, single := digests(t, people)
				require.Equal(t, []int64{5, 1}, []int64{single[Opens] + sum.Opened, single[Closes] + sum.Closed}, "0 and 2 are over, and 1 has another silence")
				require.Equal(t, map[Storm]int64{StormNone: 5, StormDigest: 3}[storm], single[Opens])
				require.EqualValues(t, 1, n.number(`SELECT count(*) FROM silences`))
			})
		})
	}
}

func TestADeadFiringIsNotRetriedAfterItsResolveWasSilenced(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := openWith(t, source, Settings{MaxBacklog: 1}, Options{}, channel("hook", &sink{}))
		n.append(many(2, firing, "hook")...)
		_, err := n.AddSilence(n.ctx, Silence{Matchers: map[string]string{"key": "1"}, Until: time.Now().Add(time.Hour)})
		require.NoError(t, err)
		n.append(resolved(1, "hook"))
		n.run()
		n.drain()
		_, err = n.Retry(n.ctx, Filter{ID: n.reach(Dropped, 1)[0].ID})
		require.ErrorIs(t, err, ErrConflict)
	})
}

func TestRetriedDeadLettersMakeNoStorm(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		people := &sink{}
		n := open(t, source)
		n.append(many(50, firing, "people")...)
		n.append(many(20, resolved, "people")...)
		n.age(25 * time.Hour)
		n.prune(&janitor{Dispatcher: n.Dispatcher})
		n.Configure(Settings{}, []Channel{channel("people", people, stormy(StormDigest))})
		retried, err := n.Retry(n.ctx, Filter{})
		require.NoError(t, err)
		require.EqualValues(t, 70, retried)
		n.run()
		n.drain()
		require.Len(t, people.seen(), 6)
		n.endPeriod()
		sum, _, _ := digests(t, people)
		require.Equal(t, []int64{47, 17, 30}, []int64{sum.Opened, sum.Closed, sum.Open})
	})
}

func TestPruningKeepsAFiringWhileItsResolveWaits(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("hook", &sink{}))
		stop := n.run()
		n.append(firing(1, "hook"))
		n.drain()
		stop()
		n.append(resolved(1, "hook"))
		n.age(8 * 24 * time.Hour)
		n.prune(&janitor{Dispatcher: n.Dispatcher})
		require.Len(t, n.list(Filter{}), 2, "silences and digests treat a resolve by what became of its firing")
	})
}

func TestTheEpisodesOfARemovedChannelArePruned(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("people", &sink{}, stormy(StormIncident)))
		stop := n.run()
		n.append(many(5, firing, "people")...)
		n.drain()
		stop()
		n.Configure(Settings{}, nil)
		n.sql(`UPDATE deliveries SET queue = ` + sqlRefresh + ` WHERE id = 1`)
		n.sql(`UPDATE deliveries SET queue = ` + sqlLeased + `, state = ` + sqlSending + ` WHERE id = 2`)
		n.append(many(5, resolved)...)
		for range 2 {
			n.age(8 * 24 * time.Hour)
			n.prune(&janitor{Dispatcher: n.Dispatcher})
		}
		require.Zero(t, n.number(`SELECT count(*) FROM storms`))
		require.Equal(t, []string{TypeDigest}, pluck(n.list(Filter{}), func(d Delivery) string { return d.Type }), "the incident was never closed")
		require.EqualValues(t, 1, n.number(`SELECT count(*) FROM events`))
	})
}
