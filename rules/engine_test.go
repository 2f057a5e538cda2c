package rules_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/counters"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

const (
	second = int64(time.Second)
	start  = 1_800_000_000 * second
)

// node is an engine that remembers its breaches as "rule[@level] subject".
type node struct {
	*rules.Engine
	t        require.TestingT
	breaches []string
	readings []rules.Reading
}

type accounts map[rules.Key][2]string

func (a accounts) Account(key rules.Key) (customer, plan string) { return a[key][0], a[key][1] }

var customers = accounts{1: {"acme", "pro"}, 2: {"acme", "pro"}, 3: {"initech", "free"}}

func newNode(t require.TestingT, text string, fleet counters.Fleet) *node {
	n := &node{t: t}
	n.Engine = rules.NewEngine(rules.Options{MaxSubjects: 1000, Fleet: fleet, Sink: func(r rules.Reading) {
		n.readings = append(n.readings, r)
		if name := r.Check.Rule; r.Breach {
			if r.Check.Level != 0 {
				name += "@" + r.Check.Level.String()
			}
			n.breaches = append(n.breaches, name+" "+strings.ReplaceAll(r.Subject.String(), "sha256:000000000000000", ""))
		}
	}})
	n.load(text, "header")
	return n
}

func (n *node) load(text, keySource string) {
	var list rules.List
	require.NoError(n.t, strict.Decode([]byte(text), &list, nil))
	n.Load(rules.File{Rules: list, KeySource: keySource, Accounts: customers})
}

// send gives the breaches of a request's last repeat.
func (n *node) send(times int, r rules.Request) []string {
	if r.Time == 0 {
		r.Time = start
	}
	if r.Stage == 0 {
		r.Stage = rules.Whole
	}
	for range times {
		n.breaches = nil
		require.Equal(n.t, n.Observe(&r), n.breaches != nil)
	}
	return n.breaches
}

func from(address string) netip.Addr { return netip.MustParseAddr(address) }

func TestDefaultRulesGiveFourNotificationsForTheClassicSeries(t *testing.T) {
	engine := rules.NewEngine(rules.Options{Sink: func(rules.Reading) {}})
	engine.Load(rules.File{Rules: rules.Defaults()})
	for _, at := range []int64{1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 9, 10, 10, 15} {
		engine.Observe(&rules.Request{Time: at * second, Stage: rules.Whole, Key: 1})
	}
	require.EqualValues(t, 4, engine.Stats().Notifications)
}

func exactCount(times []int64, now, window int64) (count int64) {
	for _, at := range times {
		if now-window < at && at <= now {
			count++
		}
	}
	return count
}

func TestNoFalseBreachAndNoMissBeyondTheOldestBucket(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		window := rapid.SampledFrom([]time.Duration{100 * time.Millisecond, time.Second, 7 * time.Second, 24 * time.Hour}).Draw(t, "window")
		buckets, threshold := rapid.Int64Range(2, 100).Draw(t, "buckets"), rapid.Int64Range(0, 12).Draw(t, "threshold")
		n := newNode(t, fmt.Sprintf("[{name: r, window: %s, threshold: %d, buckets: %d}]", window, threshold, buckets), nil)
		queues, now := map[rules.Key][]int64{}, start
		for range rapid.IntRange(1, 300).Draw(t, "requests") {
			now += rapid.Int64Range(0, int64(window)/8).Draw(t, "gap")
			key := rules.Key(rapid.IntRange(1, 3).Draw(t, "key"))
			queues[key] = append(queues[key], now)
			if n.send(1, rules.Request{Time: now, Key: key}) != nil {
				require.Greater(t, exactCount(queues[key], now, int64(window)), threshold, "a false breach")
			} else {
				require.LessOrEqual(t, exactCount(queues[key], now, int64(window)/buckets*(buckets-1)), threshold, "a miss")
			}
		}
	})
}

func TestARatioNeverErrsTowardsAlerting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := newNode(t, "[{name: r, window: 10s, threshold: 4, ratio: {over: 50%}}]", nil)
		var all, failed []int64
		now := start
		for range rapid.IntRange(1, 200).Draw(t, "requests") {
			now += rapid.Int64Range(0, 2*second).Draw(t, "gap")
			status := rapid.SampledFrom([]int{200, 404, 500, 503}).Draw(t, "status")
			if all = append(all, now); status >= 500 {
				failed = append(failed, now)
			}
			if n.send(1, rules.Request{Time: now, Key: 1, Status: status}) != nil {
				require.Greater(t, exactCount(all, now, 10*second), int64(4))
				require.Greater(t, 2*exactCount(failed, now, 10*second), exactCount(all, now, 10*second))
			} else {
				require.True(t, exactCount(all, now, 9*second) <= 4 || 2*exactCount(failed, now, 9*second) <= exactCount(all, now, 11*second))
			}
		}
	})
}

func TestGroupings(t *testing.T) {
	n := newNode(t, `
- {name: key, window: 1s, threshold: 2}
- {name: pair, window: 1s, threshold: 1, per: [route, key]}
- {name: ip, window: 1s, threshold: 1, per: ip}
- {name: all, window: 1s, threshold: 4, per: []}`, nil)
	require.Empty(t, n.send(1, rules.Request{Key: 9, Route: "a", Address: from("2001:db8::1")}))
	require.Equal(t, []string{"ip ip 2001:db8::/64"}, n.send(1, rules.Request{Key: 9, Route: "b", Address: from("2001:db8::2")}))
	require.Equal(t, []string{"key key 9", "pair key 9, route b"}, n.send(1, rules.Request{Key: 9, Route: "b", Address: from("2001:db8:0:1::2")}))
	require.Empty(t, n.send(1, rules.Request{Route: "b", Address: from("192.0.2.1")}), "no key, so no per-key rule")
	require.Equal(t, []string{"ip ip 192.0.2.1", "all all traffic"}, n.send(1, rules.Request{Address: from("::ffff:192.0.2.1")}))
}

func TestWhen(t *testing.T) {
	n := newNode(t, `[{name: r, window: 1s, threshold: 0, when: {route: [a, b], path: /v1/, host: ["*.Example.com", api], method: post, status: [401, 5xx]}}]`, nil)
	good := rules.Request{Key: 9, Route: "b", Path: "/v1/x", Host: "eu.example.com", Method: "POST", Status: 503}
	require.NotEmpty(t, n.send(1, good))
	for name, spoil := range map[string]func(*rules.Request){
		"route":  func(r *rules.Request) { r.Route = "c" },
		"path":   func(r *rules.Request) { r.Path = "/v2/x" },
		"host":   func(r *rules.Request) { r.Host = "notexample.com" },
		"method": func(r *rules.Request) { r.Method = "GET" },
		"status": func(r *rules.Request) { r.Status = 403 },
		"stage":  func(r *rules.Request) { r.Stage = rules.Started },
	} {
		bad := good
		spoil(&bad)
		require.Empty(t, n.send(1, bad), name)
	}
}

func TestARequestMeetsEachRuleOfItsRouteOnce(t *testing.T) {
	n := newNode(t, `[
		{name: all, window: 1s, threshold: 2},
		{name: a, window: 1s, threshold: 1, when: {route: [a, a]}},
		{name: both, window: 1s, threshold: 2, when: {route: [a, b]}},
		{name: posts, window: 1s, threshold: 0, when: {route: [a], method: [POST]}}]`, nil)
	require.Empty(t, n.send(1, rules.Request{Key: 9, Route: "a"}))
	require.Empty(t, n.send(1, rules.Request{Key: 9, Route: "b"}))
	require.Equal(t, []string{"all key 9"}, n.send(1, rules.Request{Key: 9, Route: "c"}))
	require.ElementsMatch(t, []string{"all key 9", "a key 9", "both key 9"}, n.send(1, rules.Request{Key: 9, Route: "a"}))
}

func TestARequestReportedInTwoStagesCountsOnceForEachRule(t *testing.T) {
	n := newNode(t, `[{name: a, window: 1s, threshold: 1}, {name: twin, window: 1s, threshold: 1}, {name: b, window: 1s, threshold: 1, when: {status: 401}}]`, nil)
	started, answered := rules.Request{Key: 9, Stage: rules.Started}, rules.Request{Key: 9, Stage: rules.Answered, Status: 401}
	require.Empty(t, append(n.send(1, started), n.send(1, answered)...))
	require.Equal(t, []string{"a key 9", "twin key 9"}, n.send(1, started))
	require.Equal(t, []string{"b key 9"}, n.send(1, answered))
}

func TestDistinctNetworks(t *testing.T) {
	n := newNode(t, `[{name: leaked, window: 10m, threshold: 2, distinct: network}]`, nil)
	for _, address := range []string{"192.0.2.1", "192.0.2.200", "2001:db8:1:1::1", "2001:db8:1:2::1"} {
		require.Empty(t, n.send(5, rules.Request{Key: 9, Address: from(address)}))
	}
	third := rules.Request{Key: 9, Address: from("198.51.100.1"), Time: start + 600*second - 1}
	require.NotEmpty(t, n.send(1, third))
	third.Time++
	require.Empty(t, n.send(1, third), "the window is exact")
}

func TestPlansSetThresholdsExemptionsAndLevels(t *testing.T) {
	n := newNode(t, `
- name: quota
  window: 1h
  per: [customer]
  thresholds: {plan: {Pro: 10, free: 5}}
  levels: [{at: 80%, lane: low}, {at: 100%, lane: critical}]
- {name: burst, window: 1s, threshold: 3, thresholds: {key: {"sha256:0000000000000003": 4}}, exempt: {plan: pro, ip: 10.0.0.0/8}}`, nil)
	require.Empty(t, append(n.send(4, rules.Request{Key: 1}), n.send(4, rules.Request{Key: 2})...))
	require.Equal(t, []string{"quota@80% customer acme"}, n.send(2, rules.Request{Key: 1}))
	require.Equal(t, []string{"quota@80% customer acme", "quota@100% customer acme"}, n.send(1, rules.Request{Key: 2}))
	require.Equal(t, []rules.Lane{rules.Low, rules.Critical}, []rules.Lane{n.readings[2].Check.Lane, n.readings[3].Check.Lane})
	require.Empty(t, n.send(4, rules.Request{Key: 3}))
	require.Equal(t, []string{"quota@80% customer initech", "burst customer initech, key 3"}, n.send(1, rules.Request{Key: 3}))
	require.Empty(t, n.send(9, rules.Request{Key: 9, Address: from("10.1.2.3")}))
	require.Empty(t, n.send(3, rules.Request{Key: 9}), "exempt requests were not counted")
}

func TestReloadKeepsCountsOnlyWhileTheirMeaningHolds(t *testing.T) {
	for _, c := range []struct {
		rule, keySource string
		kept            bool
	}{
		{"name: renamed, window: 60s, when: {method: [post, GET]}, lane: critical", "header", true},
		{"name: r, window: 1m, when: {method: [GET, POST]}, exempt: {plan: pro}", "header", true},
		{"name: r, window: 1m, when: {method: [GET, POST]}", "cookie", false},
		{"name: r, window: 2m, when: {method: [GET, POST]}", "header", false},
		{"name: r, window: 1m, when: {method: [GET, POST]}, buckets: 20", "header", false},
		{"name: r, window: 1m, when: {method: [GET]}", "header", false},
	} {
		n := newNode(t, "[{name: r, window: 1m, threshold: 100, when: {method: [GET, POST]}}]", nil)
		n.send(5, rules.Request{Key: 9, Method: "GET"})
		n.load("[{threshold: 5, "+c.rule+"}]", c.keySource)
		require.Equal(t, c.kept, n.send(1, rules.Request{Key: 9, Method: "GET"}) != nil, c)
	}
}

func TestReloadKeepsCountsWhenOnlyExemptSubjectsOrTheirOrderChange(t *testing.T) {
	for exempt, kept := range map[string]bool{
		"{ip: [10.0.0.0/8, 192.0.2.1], customer: initech}": true,
		"{ip: [192.0.2.1, 10.0.0.0/8]}":                    true,
		"{ip: [10.0.0.0/8]}":                               false,
	} {
		n := newNode(t, "[{name: r, window: 24h, threshold: 5, exempt: {ip: [10.0.0.0/8, 192.0.2.1]}}]", nil)
		n.send(5, rules.Request{Key: 1})
		n.load("[{name: r, window: 24h, threshold: 5, exempt: "+exempt+"}]", "header")
		require.Equal(t, kept, n.send(1, rules.Request{Key: 1}) != nil, exempt)
	}
}

func TestAnExemptIPv6AddressDoesNotCountAgainstItsNeighbours(t *testing.T) {
	n := newNode(t, `[{name: r, window: 1s, threshold: 2, per: ip, exempt: {ip: ["2001:db8::5", "2001:db8:1::/64"]}}]`, nil)
	require.Empty(t, n.send(9, rules.Request{Address: from("2001:db8::5")}))
	require.Empty(t, n.send(9, rules.Request{Address: from("2001:db8:1::5")}))
	require.Empty(t, n.send(2, rules.Request{Address: from("2001:db8::6")}))
	require.NotEmpty(t, n.send(1, rules.Request{Address: from("2001:db8::6")}))
}

func TestAFloodOfKeysSparesASubjectThatIsHalfway(t *testing.T) {
	n := newNode(t, "[{name: r, window: 1m, threshold: 10}, {name: strict, window: 1s, threshold: 2, when: {method: POST}}]", nil)
	n.send(5, rules.Request{Key: 8})
	n.send(4, rules.Request{Key: 9})
	for key := range rules.Key(5000) {
		n.send(1, rules.Request{Key: 100 + key, Method: "POST"})
	}
	require.NotEmpty(t, n.send(6, rules.Request{Key: 8}))
	require.Empty(t, n.send(7, rules.Request{Key: 9}))
	require.Positive(t, n.Stats().Tables[rules.ByKey].Evicted)
}

func TestALateRequestIsCountedInItsOwnBucketOrDropped(t *testing.T) {
	n := newNode(t, "[{name: r, window: 1s, threshold: 2}]", nil)
	n.send(1, rules.Request{Key: 9})
	require.Empty(t, n.send(50, rules.Request{Key: 9, Time: start - second}))
	require.EqualValues(t, 50, n.Stats().Late)
	require.NotEmpty(t, n.send(2, rules.Request{Key: 9, Time: start - second/2}))
	require.Empty(t, n.send(1, rules.Request{Key: 9, Time: start + second/2}))
}

func TestUsageNamesTheSubjectsNearestTheirThreshold(t *testing.T) {
	n := newNode(t, "[{name: r, window: 10s, threshold: 100, per: [key, route]}]", nil)
	for key := range rules.Key(300) {
		n.send(int(key%50)+1, rules.Request{Key: 100 + key, Route: "a"})
	}
	n.send(80, rules.Request{Key: 1, Route: "b"})
	top, err := n.Usage(context.Background(), n.Leaders(), start)
	require.NoError(t, err)
	require.Len(t, top, 20)
	require.Equal(t, rules.Subject{Key: 1, Route: "b", Customer: "acme", Plan: "pro"}, top[0].Subject)
	require.Equal(t, []int64{80, 50, 47}, []int64{top[0].Count, top[1].Count, top[19].Count})

	later, err := n.Usage(context.Background(), n.Lookup(rules.Subject{Key: 1, Route: "b"}), start+10*second)
	require.NoError(t, err)
	require.Zero(t, later[0].Count)
	n.Tick(start + 11*second)
	require.Empty(t, n.Leaders()[top[0].RuleID])
}

func TestSurveyCountsSubjectsAndEpisodesAboveEachThreshold(t *testing.T) {
	n := newNode(t, "[{name: r, window: 1s, threshold: 1000}]", nil)
	n.send(3, rules.Request{Key: 8})
	for _, at := range []int64{0, 30, 300} {
		n.send(100, rules.Request{Key: 9, Time: start + at*second})
	}
	steps := n.Surveys(start)[0].Steps
	require.Equal(t, []rules.SurveyStep{{Threshold: 2, Subjects: 2, Alerts: 3}, {Threshold: 3, Subjects: 1, Alerts: 2}}, steps[2:4])
	require.Equal(t, []rules.SurveyStep{{Threshold: 95, Subjects: 1, Alerts: 2}, {Threshold: 103}}, steps[len(steps)-2:])
}

func TestCountingAllocatesNothing(t *testing.T) {
	engine := rules.NewEngine(rules.Options{Sink: func(rules.Reading) {}})
	engine.Load(rules.File{Rules: rules.Defaults()})
	request := &rules.Request{Time: start, Stage: rules.Whole, Key: 1}
	require.Zero(t, testing.AllocsPerRun(1000, func() { engine.Observe(request) }))
}

func BenchmarkObserve(b *testing.B) {
	var list rules.List
	require.NoError(b, strict.Decode([]byte("[{name: a, window: 1s, threshold: 50}, {name: b, window: 10s, threshold: 250}]"), &list, nil))
	engine := rules.NewEngine(rules.Options{Sink: func(rules.Reading) {}})
	engine.Load(rules.File{Rules: list})
	request := rules.Request{Time: start, Stage: rules.Whole}
	for request.Key = 1; request.Key <= 1_000_000; request.Key++ {
		engine.Observe(&request)
	}
	for b.Loop() {
		request.Key, request.Time = rules.Key(1+rand.IntN(1_000_000)), request.Time+1000
		engine.Observe(&request)
	}
}
