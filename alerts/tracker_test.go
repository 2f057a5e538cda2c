package alerts_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

const start = 1_800_000_000 * int64(time.Second)

func at(seconds float64) int64 { return start + int64(seconds*1000)*int64(time.Millisecond) }

// story drives an engine and a tracker, and notes what people would hear as "what@when".
type story struct {
	*alerts.Tracker
	t      require.TestingT
	engine *rules.Engine
	heard  []string
	last   alerts.Alert
}

func tell(t require.TestingT, maxOpen int, text string) *story {
	s := &story{t: t, Tracker: alerts.NewTracker(maxOpen)}
	s.engine = rules.NewEngine(rules.Options{MaxSubjects: 100, Sink: s.Observe})
	s.load(text)
	return s
}

func (s *story) load(text string) {
	var list rules.List
	require.NoError(s.t, strict.Decode([]byte(text), &list, nil))
	s.engine.Load(rules.File{Rules: list})
	s.Retune(s.engine.Current)
}

func TestAHigherLimitOrAnExemptionAppliesToAnOpenAlert(t *testing.T) {
	for change, want := range map[string]string{
		"threshold: 3": "recovered@110",
		"threshold: 8": "recovered@110",
		"threshold: 9": "recovered@30",
		"threshold: 3, exempt: {key: '0000000000000001'}": "recovered@30",
	} {
		s := tell(t, 0, "[{name: r, window: 100s, cooldown: 10s, threshold: 3}]")
		s.burst(0, 9)
		s.until(20)
		s.load("[{name: r, window: 100s, cooldown: 10s, " + change + "}]")
		s.relieve(t, 20)
		require.Equal(t, []string{"fired@0", want}, s.until(200), change)
	}
}

func (s *story) relieve(t *testing.T, seconds float64) {
	reliefs, err := s.engine.Relieve(t.Context(), s.Open())
	require.NoError(t, err)
	for _, relief := range reliefs {
		s.Relieve(relief, at(seconds))
	}
}

func TestANewWindowsEmptyCountsRelieveNothingHoweverOftenTheyAreAsked(t *testing.T) {
	s := tell(t, 0, "[{name: r, window: 100s, cooldown: 10s, threshold: 3}]")
	s.burst(0, 9)
	s.until(20)
	s.load("[{name: r, window: 200s, cooldown: 10s, threshold: 4}]")
	s.relieve(t, 20)
	require.Equal(t, []string{"fired@0", "recovered@110"}, s.until(200))
}

func (s *story) fromEnvoy(route string, threshold int) *rules.Set {
	set, err := s.engine.RouteRules(route, "", fmt.Sprintf("[{name: r, window: 100s, cooldown: 10s, scope: all, threshold: %d}]", threshold))
	require.NoError(s.t, err)
	return set
}

func TestAHigherLimitFromEnvoyAppliesOnceNoStricterOneIsInUse(t *testing.T) {
	for _, c := range []struct {
		strictRoute, looseRoute string
		want                    string
	}{{"a", "a", "recovered@42"}, {"", "", "recovered@42"}, {"a", "b", "recovered@110"}} {
		s := tell(t, 0, "[]")
		s.observe(0, 9, rules.Request{Key: 1, Rules: s.fromEnvoy(c.strictRoute, 3)})
		for seconds, revision := 1.0, int64(0); seconds < 200; seconds++ {
			s.until(seconds)
			s.fromEnvoy(c.looseRoute, 9)
			if s.engine.Tick(at(seconds)); revision != s.engine.Revision() {
				revision = s.engine.Revision()
				s.relieve(t, seconds)
			}
		}
		require.Equal(t, []string{"fired@0", c.want}, s.heard, c)
	}
}

func TestANewBreachGoesBeforeABacklogOfOtherChanges(t *testing.T) {
	s := tell(t, 0, burst)
	s.burst(0, 4)
	s.until(1)
	s.observe(100, 4, rules.Request{Key: 2})
	require.Equal(t, alerts.Fired, s.Take(nil, false, at(99.999), 1)[0].Kind)
}

func (s *story) until(seconds float64) []string {
	s.Advance(at(seconds), func(c *alerts.Change) {
		if what := map[alerts.Kind]string{alerts.Fired: "fired", alerts.Repeated: "repeated", alerts.Resolved: string(c.Reason)}[c.Kind]; what != "" {
			s.heard, s.last = append(s.heard, fmt.Sprint(what, "@", float64(c.NotifiedAt-start)/1e9)), c.Alert
		}
	})
	return s.heard
}

func (s *story) observe(seconds float64, times int, r rules.Request) {
	r.Time, r.Stage = at(seconds), rules.Whole
	for range times {
		s.engine.Observe(&r)
	}
}

func (s *story) burst(seconds float64, times int) {
	s.until(seconds)
	s.observe(seconds, times, rules.Request{Key: 1})
}

const burst = "[{name: r, window: 1s, threshold: 3, cooldown: 10s}]"

func TestOneAlertAnEpisode(t *testing.T) {
	s := tell(t, 0, burst)
	s.burst(0, 3)
	s.burst(2, 4)
	s.burst(12, 9)
	s.burst(40, 5)
	require.Equal(t, []string{"fired@2", "recovered@23", "fired@40", "recovered@51"}, s.until(100))
	require.Equal(t, []int64{2, 5, 5, 3}, []int64{s.last.Version, s.last.Count, s.last.Peak, s.last.Threshold})
	open, _ := s.Stats()
	require.Zero(t, open)
}

func TestAnOvertakenRequestStillBringsTheCountUpToDate(t *testing.T) {
	s := tell(t, 0, burst)
	s.observe(0.5, 6, rules.Request{Key: 1})
	s.observe(0.498, 1, rules.Request{Key: 1})
	s.until(100)
	require.Equal(t, []int64{7, at(0.5)}, []int64{s.last.Count, s.last.BreachedAt})
}

func TestAnAlertStaysOpenAboveClear(t *testing.T) {
	s := tell(t, 0, "[{name: r, window: 1s, threshold: 5, clear: 2, cooldown: 10s}]")
	s.burst(0, 5)
	s.burst(5, 6)
	s.burst(14, 3)
	s.burst(20, 2)
	require.Equal(t, []string{"fired@5", "recovered@25"}, s.until(100))
}

func TestForWaitsOutAnUnbrokenBreach(t *testing.T) {
	s := tell(t, 0, "[{name: r, window: 1s, threshold: 3, for: 3s, cooldown: 0s}]")
	for _, seconds := range []float64{0, 1, 2.5, 3.5, 10, 11, 12, 13} {
		s.burst(seconds, 4)
	}
	require.Equal(t, []string{"fired@13", "recovered@14"}, s.until(100))
	require.Equal(t, at(10), s.last.StartedAt)
}

func TestRepeatOnlyWhileBreachesGoOn(t *testing.T) {
	s := tell(t, 0, "[{name: r, window: 1s, threshold: 3, repeat: 5s, cooldown: 30s}]")
	for _, seconds := range []float64{0, 3, 4.5, 25} {
		s.burst(seconds, 4)
	}
	require.Equal(t, []string{"fired@0", "repeated@5", "repeated@25", "recovered@56"}, s.until(100))
	require.EqualValues(t, 4, s.last.Version)
}

func TestARatioRecoversWhenSuccessesOutweighIt(t *testing.T) {
	s := tell(t, 0, "[{name: r, window: 10m, threshold: 3, ratio: {over: 50%}, cooldown: 10s}]")
	s.observe(0, 4, rules.Request{Key: 1, Status: 500})
	s.until(5)
	s.observe(5, 4, rules.Request{Key: 1, Status: 200})
	require.Equal(t, []string{"fired@0", "recovered@15"}, s.until(100))
}

func TestBlindnessIsNotRecovery(t *testing.T) {
	s := tell(t, 0, burst)
	s.burst(0, 4)
	s.until(1)
	s.See(alerts.Sight{BlindAt: at(30)})
	require.Equal(t, []string{"fired@0"}, s.until(39))
	s.See(alerts.Sight{BlindAt: at(30), CutOff: true})
	require.Equal(t, []string{"fired@0"}, s.until(59.5))
	s.See(alerts.Sight{BlindAt: at(30), NoEnvoy: true})
	require.Equal(t, []string{"fired@0", "no_data@60"}, s.until(100))
}

func TestOnlyRemovingOrRegroupingARuleEndsItsAlerts(t *testing.T) {
	for text, want := range map[string]alerts.Reason{
		"[{name: r, window: 2s, threshold: 9, lane: critical, cooldown: 20s}]": alerts.Recovered,
		"[{name: r, window: 1s, threshold: 3, per: [key, route]}]":             alerts.RuleChanged,
		"[]": alerts.RuleChanged,
	} {
		s := tell(t, 0, burst)
		s.burst(0, 4)
		s.until(1)
		s.load(text)
		require.Equal(t, want == alerts.RuleChanged, len(s.until(20)) == 2, text)
		require.Len(t, s.until(21), 2)
		require.Equal(t, want, s.last.Reason)
	}
}

func TestTheCapKeepsRoomForCriticalAlertsAndCountsWhatItTurnsAway(t *testing.T) {
	s := tell(t, 10, "[{name: b, window: 1s, threshold: 0, cooldown: 0s}, {name: c, window: 1s, threshold: 0, lane: critical, when: {method: PUT}}]")
	for key := range rules.Key(20) {
		s.observe(0, 1, rules.Request{Key: key + 1})
	}
	s.observe(0, 1, rules.Request{Key: 1, Method: "PUT"})
	open, overflowed := s.Stats()
	require.Equal(t, []int64{10, 11}, []int64{open, overflowed})
	s.until(2)
	s.observe(2, 1, rules.Request{Key: 20})
	require.Len(t, s.Take(nil, false, at(2), 10), 1, "tried again")
}

func (s *story) takeOne(seconds float64, kind alerts.Kind) *alerts.Change {
	changes := s.Take(nil, false, at(seconds), 10)
	require.Len(s.t, changes, 1)
	require.Equal(s.t, kind, changes[0].Kind)
	return &changes[0]
}

func TestAFiringWaitsForTheStoreHoweverLongItTakes(t *testing.T) {
	s := tell(t, 0, burst)
	s.burst(0, 4)
	firing := s.takeOne(0, alerts.Fired)
	require.Empty(t, s.Take(nil, false, at(1000), 10), "one change at a time")
	s.Settle(firing, &firing.Alert, at(1000))
	s.takeOne(1000, alerts.Resolved)
}

func TestABreachThatCrossesWithAResolveIsNotLost(t *testing.T) {
	s := tell(t, 0, burst)
	s.burst(0, 4)
	s.until(5)
	resolve := s.takeOne(11, alerts.Resolved)
	s.observe(10.99, 4, rules.Request{Key: 1})
	require.True(t, s.Withdraw(resolve, at(11), false))

	s.until(20)
	resolve = s.takeOne(22, alerts.Resolved)
	require.False(t, s.Withdraw(resolve, at(22), false))
	s.observe(21.99, 4, rules.Request{Key: 1})
	s.Settle(resolve, &resolve.Alert, at(22))
	require.EqualValues(t, 1, s.takeOne(22, alerts.Fired).Version)
}

func TestANodeFollowsTheAlertThatAnotherStoredFirst(t *testing.T) {
	first, second := tell(t, 0, burst), tell(t, 0, burst)
	first.burst(0, 4)
	stored := first.takeOne(0, alerts.Fired).Alert
	stored.ID = 7
	second.burst(0.5, 4)
	second.Settle(second.takeOne(0.5, alerts.Fired), &stored, at(0.5))
	require.Equal(t, []string{"recovered@11.5"}, second.until(100))
	require.Equal(t, []int64{7, at(0)}, []int64{second.last.ID, second.last.StartedAt})
}

func TestHistoryStaysShortAndKeepsThePeak(t *testing.T) {
	s := tell(t, 0, burst)
	for seconds := range 5000 {
		s.burst(float64(seconds), 4+seconds/4000*(seconds%2))
	}
	s.until(6000)
	require.LessOrEqual(t, len(s.last.History), 60)
	require.Equal(t, alerts.Point{Time: at(0), Count: 4}, s.last.History[0])
	require.EqualValues(t, 5, s.last.History[len(s.last.History)-2].Count)
}

// Whole seconds make the ring exact, so the episodes can be worked out by hand.
func TestEpisodesMatchTheirDefinition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cooldown := rapid.IntRange(0, 5).Draw(t, "cooldown")
		s := tell(t, 0, fmt.Sprintf("[{name: r, window: 2s, threshold: 3, clear: 1, cooldown: %ds}]", cooldown))
		var want []string
		open, calmSince, before := false, 0, 0
		for second, requests := range append(rapid.SliceOf(rapid.IntRange(0, 3)).Draw(t, "requests"), make([]int, 9)...) {
			if open && before <= 1 && second-calmSince >= cooldown {
				open, want = false, append(want, fmt.Sprint("recovered@", second))
			}
			s.burst(float64(second), requests)
			if !open && requests > 0 && before+requests > 3 {
				open, want = true, append(want, fmt.Sprint("fired@", second))
			}
			if before+requests > 1 {
				calmSince = second + 1
			}
			before = requests
		}
		require.Equal(t, want, s.until(1000))
	})
}

func TestAnAlertThatWasStoredBeforeTheClockSteppedBackEndsInItsOwnTime(t *testing.T) {
	before, adopter, follower := tell(t, 0, burst), tell(t, 0, burst), tell(t, 0, burst)
	before.burst(3600, 4)
	stored := before.takeOne(3600, alerts.Fired).Alert

	adopter.Adopt(&stored, at(0))
	follower.burst(0, 4)
	follower.Settle(follower.takeOne(0, alerts.Fired), &stored, at(0))
	for _, s := range []*story{adopter, follower} {
		require.Equal(t, []string{"recovered@11"}, s.until(100))
		require.Equal(t, at(0), s.last.StartedAt)
	}
}

func TestAnAlertThatIsBeingStoredAsTheClockStepsBackIsRewoundOnce(t *testing.T) {
	s := tell(t, 0, burst)
	s.burst(3600, 4)
	firing := s.takeOne(3600, alerts.Fired)
	s.Rewind(at(0))
	s.Settle(firing, &firing.Alert, at(0))
	require.Equal(t, []string{"recovered@11"}, s.until(100))
}

func TestAPeerWhoseClockIsAheadDoesNotShortenThisNodesAlert(t *testing.T) {
	peer, s := tell(t, 0, burst), tell(t, 0, "[{name: burst, window: 100s, threshold: 3, cooldown: 10s}]")
	peer.burst(60, 4)
	stored := peer.takeOne(60, alerts.Fired).Alert
	s.burst(0, 4)
	s.Settle(s.takeOne(0, alerts.Fired), &stored, at(0))
	require.Equal(t, []string{"recovered@110"}, s.until(200))
}

func TestALullInAStricterVersionDuringARolloutRelievesNothing(t *testing.T) {
	s := tell(t, 0, "[]")
	s.observe(0, 9, rules.Request{Key: 1, Rules: s.fromEnvoy("a", 3)})
	for seconds := 1; seconds < 200; seconds++ {
		s.until(float64(seconds))
		if s.fromEnvoy("a", 9); seconds%5 == 0 {
			s.fromEnvoy("a", 3)
		}
		s.engine.Tick(at(float64(seconds)))
		s.relieve(t, float64(seconds))
	}
	require.Equal(t, []string{"fired@0", "recovered@110"}, s.heard)
}
