package dispatch

import (
	"encoding/json"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// digests sums what a sink was sent in digests, and counts what it was sent one by one.
func digests(t *testing.T, s *sink) (sum DigestData, events []*Event, single map[Phase]int64) {
	single = map[Phase]int64{}
	for _, sent := range s.seen() {
		if sent.Event.Type != TypeDigest {
			single[sent.Event.Phase]++
			continue
		}
		var data DigestData
		require.NoError(t, json.Unmarshal(sent.Event.Data, &data))
		sum.Opened, sum.Closed, sum.Open = sum.Opened+data.Opened, sum.Closed+data.Closed, data.Open
		sum.Heaviest, events = append(sum.Heaviest, data.Heaviest...), append(events, sent.Event)
	}
	return sum, events, single
}

func stormy(storm Storm) func(*Channel) {
	return func(c *Channel) { c.Storm, c.Digest = storm, DigestSettings{First: 3, Every: duration(time.Hour)} }
}

// endPeriod lets a digest's period pass, and what that brings go out.
func (n node) endPeriod() {
	n.t.Helper()
	n.passPeriod()
	n.drain()
}

func (n node) passPeriod() {
	n.t.Helper()
	require.NoError(n.t, n.Write(n.ctx, Bulk, func(tx *Tx) error {
		var tally []byte
		var current storm
		tx.Lock("storms people bulk")
		require.NoError(n.t, tx.Get(n.ctx, `SELECT tally FROM storms`, nil, &tally))
		require.NoError(n.t, json.Unmarshal(tally, &current))
		current.Ends = 1
		tally, _ = encode(current)
		_, err := tx.Exec(n.ctx, `UPDATE storms SET tally = $1, due = 1`, tally)
		return err
	}))
	until(n.t, func() bool { return n.number(`SELECT count(*) FROM storms WHERE due = 1`) == 0 })
}

func TestAStormFromTwoNodesIsOneDigestThatAccountsForAll(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		const alerts = 400
		people := &sink{}
		nodes := []node{open(t, source, channel("people", people, stormy(StormDigest))), open(t, source, channel("people", people, stormy(StormDigest)))}
		var appending sync.WaitGroup
		for i, half := range slices.Collect(slices.Chunk(many(alerts, firing, "people"), alerts/2)) {
			nodes[i].run()
			appending.Go(func() {
				for batch := range slices.Chunk(half, 50) {
					assert.NoError(t, nodes[i].Write(t.Context(), Bulk, func(tx *Tx) error { return tx.Append(t.Context(), batch...) }))
				}
			})
		}
		appending.Wait()
		n := nodes[0]
		n.drain()
		n.endPeriod()
		sum, events, single := digests(t, people)
		require.Len(t, events, 1)
		require.Equal(t, "burst: 397 more firing", events[0].Summary)
		require.Equal(t, []int64{399, 398, 397, 396, 395}, pluck(sum.Heaviest, func(m Member) int64 { return m.Weight }))
		require.Equal(t, map[Phase]int64{Opens: 3}, single)

		n.append(append(many(alerts, resolved, "people"), firing(alerts, "people"))...)
		n.drain()
		n.endPeriod()
		sum, events, single = digests(t, people)
		require.Equal(t, "burst: 1 more firing, 397 resolved", events[1].Summary, "a latecomer joins the next digest")
		require.EqualValues(t, 1, sum.Open)
		require.Equal(t, map[Phase]int64{Opens: 3, Closes: 3}, single)

		n.endPeriod()
		n.append(firing(alerts+1, "people"))
		n.drain()
		_, events, single = digests(t, people)
		require.Len(t, events, 2)
		require.EqualValues(t, 4, single[Opens], "after a quiet period alerts go out one by one again")
	})
}

func TestADigestNamesTheWorstThatAnyNodeKnows(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		people := &sink{}
		knowing := func(peaks map[int]int64) node {
			return openWith(t, source, Settings{}, Options{Heaviest: func(string) (events []Event) {
				for id, peak := range peaks {
					events = append(events, firing(id, "people"))
					events[len(events)-1].Weight = peak
				}
				return events
			}}, channel("people", people, stormy(StormDigest)))
		}
		other, sending := knowing(map[int]int64{4: 900, 5: 700}), knowing(map[int]int64{5: 600, 6: 800})
		stop := other.run()
		other.append(many(10, firing, "people")...)
		other.drain()
		other.sql(`UPDATE storms SET due = {now}`) // while its tally says that an hour is left
		until(t, func() bool { return other.number(`SELECT count(*) FROM storms WHERE due > {now}`) == 1 })
		stop()
		sending.run()
		sending.endPeriod()
		sum, _, _ := digests(t, people)
		require.Equal(t, []int64{900, 800, 700, 9, 8}, pluck(sum.Heaviest, func(m Member) int64 { return m.Weight }))
	})
}

func TestAnOverflowIsOneIncidentThatClosesWithItsLastMember(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		people := &sink{}
		n := open(t, source, channel("people", people, stormy(StormIncident)))
		n.run()
		phases := func() []Phase {
			n.drain()
			_, events, _ := digests(t, people)
			return pluck(events, func(e *Event) Phase { return e.Phase })
		}
		n.append(many(10, firing, "people")...)
		require.Equal(t, []Phase{Opens}, phases())
		n.append(firing(10, "people"))
		n.append(many(10, resolved, "people")...)
		require.Equal(t, []Phase{Opens}, phases())
		n.endPeriod()
		require.Equal(t, []Phase{Opens, Repeats}, phases())

		_, err := n.AddSilence(n.ctx, Silence{Matchers: map[string]string{"rule": "burst"}, Until: time.Now().Add(time.Hour)})
		require.NoError(t, err)
		n.append(resolved(10, "people"))
		require.Equal(t, []Phase{Opens, Repeats, Closes}, phases())
		sum, events, _ := digests(t, people)
		require.Equal(t, []int64{8, 8, 0}, []int64{sum.Opened, sum.Closed, sum.Open})
		require.Equal(t, events[0].Topic, events[2].Topic)
		require.Equal(t, "burst: too many alerts to send one by one, 8 more firing so far", events[1].Summary)
		n.endPeriod()
		require.Zero(t, n.number(`SELECT count(*) FROM storms`))
	})
}
