package rules_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/rules"
)

func (n *node) route(name, text string) *rules.Set {
	set, err := n.RouteRules(name, "header", text)
	require.NoError(n.t, err)
	return set
}

func TestARoutesRuleReplacesTheFilesOfTheSameNameOnThatRouteOnly(t *testing.T) {
	n := newNode(t, "[{name: burst, window: 1s, threshold: 2}, {name: slow, window: 1m, threshold: 8}]", nil)
	const loose = "[{name: burst, window: 1s, threshold: 5}]"
	require.Empty(t, n.send(5, rules.Request{Key: 9, Rules: n.route("search", loose)}))
	require.Empty(t, n.send(1, rules.Request{Key: 9, Rules: n.route("export", loose)}))
	require.Empty(t, n.send(2, rules.Request{Key: 9}))
	require.Equal(t, []string{"slow key 9", "burst key 9"}, n.send(1, rules.Request{Key: 9, Rules: n.route("search", loose)}))
}

func TestScopeAllCountsRoutesTogether(t *testing.T) {
	n, text := newNode(t, "[]", nil), "[{name: r, window: 1s, threshold: 1, scope: all}]"
	require.Empty(t, n.send(1, rules.Request{Key: 9, Rules: n.route("a", text)}))
	require.NotEmpty(t, n.send(1, rules.Request{Key: 9, Rules: n.route("b", text)}))
}

func TestTwoVersionsShareCountsInARolloutAndTheUnusedOneExpires(t *testing.T) {
	n := newNode(t, "[]", nil)
	old, next := "[{name: r, window: 1m, threshold: 9}]", "[{name: r, window: 1m, threshold: 3}]"
	first := n.route("a", old)
	n.send(3, rules.Request{Key: 9, Rules: first})
	require.NotEmpty(t, n.send(1, rules.Request{Key: 9, Rules: n.route("a", next)}))
	require.Same(t, first, n.route("a", old))
	require.Len(t, n.Rules(), 1)
	n.Tick(start)
	n.Tick(start + 3600*second)
	require.Empty(t, n.Rules())
}

func TestARuleFromEnvoyEndsOnceItsRouteIsSeenWithoutIt(t *testing.T) {
	n := newNode(t, "[]", nil)
	n.send(1, rules.Request{Key: 9, Rules: n.route("a", "[{name: r, window: 1m, threshold: 0}]")})
	check := n.readings[0].Check
	n.Tick(start)
	n.route("other", "")
	n.Tick(start + 40*second)
	require.Same(t, check, n.Current(check), "silence on its route says nothing")
	n.route("a", "")
	n.Tick(start + 41*second)
	require.Nil(t, n.Current(check))
}

func TestBadRouteRulesGiveOneErrorValueAndTheCacheIsBounded(t *testing.T) {
	n := newNode(t, "[]", nil)
	_, first := n.RouteRules("a", "", "[{name: r}]")
	_, again := n.RouteRules("a", "", "[{name: r}]")
	require.ErrorContains(t, first, "window")
	require.Same(t, first, again)
	_, err := n.RouteRules("a", "", strings.Repeat(" ", 1<<17))
	require.ErrorContains(t, err, "longer than 65536 bytes")
	for i := 0; i < 5000 && (i == 0 || err == nil); i++ {
		_, err = n.RouteRules(strconv.Itoa(i), "", "[]")
	}
	require.ErrorContains(t, err, "more than 4096")
}

// A node that shares a database does this every second.
func BenchmarkCurrentOfEveryRouteAtTheLimit(b *testing.B) {
	n := newNode(b, "[]", nil)
	for i := range 4096 {
		n.route(strconv.Itoa(i), "[{name: r, window: 1m, threshold: 9}]")
	}
	infos := n.Rules()
	for b.Loop() {
		n.Tick(start)
		for _, info := range infos {
			require.NotNil(b, n.Current(info.Checks[0]))
		}
	}
}

func FuzzRouteRules(f *testing.F) {
	f.Add("[{name: a, window: 1s, threshold: 0, per: [key, route], when: {host: '*.a', status: 5xx}, levels: [{at: 80%}]}]")
	f.Add("[&a {name: a, window: 1m, threshold: 2, distinct: network, clear: 1}, {<<: *a, name: b}]")
	f.Add("[{name: a, window: 1s, threshold: 0, ratio: {over: 0.5}, exempt: {ip: 10.0.0.0/8}}]")
	f.Fuzz(func(t *testing.T, text string) {
		n := newNode(t, "[]", nil)
		if set, err := n.RouteRules("a", "", text); err == nil {
			n.send(3, rules.Request{Key: 1, Route: "a", Host: "b.a", Status: 500, Address: from("192.0.2.1"), Rules: set})
			for _, reading := range n.readings {
				require.True(t, !reading.Breach || reading.Count > reading.Threshold)
			}
		}
	})
}
