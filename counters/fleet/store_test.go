package fleet

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/ratewatch/ratewatch/counters"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

const patience = time.Minute

// node is a store whose machine's clock a test can set wrong.
type node struct {
	*Store
	t    *testing.T
	skew time.Duration
}

func join(t *testing.T, url, caFile, writer string) *node {
	store, err := New(url, caFile)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	store.WriteAs(writer)
	n := &node{Store: store, t: t}
	store.local = func() time.Time { return time.Now().Add(n.skew) }
	return n
}

// pair starts a Valkey with two nodes on it.
func pair(t *testing.T) (server *testenv.Server, a, b *node) {
	t.Parallel()
	server = testenv.StartValkey(t)
	return server, join(t, server.URL, "", "a"), join(t, server.URL, "", "b")
}

// command runs a command as an operator would.
func command(t *testing.T, address string, words ...string) valkey.ValkeyResult {
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{address}, ForceSingleClient: true, DisableCache: true})
	require.NoError(t, err)
	defer client.Close()
	result := client.Do(t.Context(), client.B().Arbitrary(words[0]).Args(words[1:]...).Build())
	require.NoError(t, result.Error())
	return result
}

func number(t *testing.T, address string, words ...string) int64 {
	n, err := command(t, address, words...).AsInt64()
	require.NoError(t, err)
	return n
}

// share has a cell for each text, which the store never looks into.
func share(cells ...string) (all counters.Share) {
	for hash, cell := range cells {
		all = append(append(all, byte(hash), 0, 0, 0, 0, 0, 0, 0, byte(len(cell)), 0), cell...)
	}
	return all
}

func writing(subject uint64, life time.Duration, cells ...string) counters.Exchange {
	return counters.Exchange{
		Write: len(cells) > 0,
		ID:    counters.ID{Hi: subject}, Share: share(cells...), Expires: time.Now().Add(life).UnixNano(),
	}
}

func othersOf(trip counters.Exchange) (cells []string) {
	for _, other := range trip.Others {
		cells = append(cells, string(other[10:]))
	}
	slices.Sort(cells)
	return cells
}

// exchange writes any cells given for subject 1, and gives the other nodes'.
func (n *node) exchange(life time.Duration, cells ...string) []string {
	trips := []counters.Exchange{writing(1, life, cells...)}
	require.NoError(n.t, n.Exchange(n.t.Context(), trips))
	return othersOf(trips[0])
}

func (n *node) lost() bool {
	lost, err := n.Lost(n.t.Context())
	require.NoError(n.t, err)
	return lost
}

func (n *node) beat(own Pulse) Pulse {
	all, err := n.Beat(n.t.Context(), own)
	require.NoError(n.t, err)
	return all
}

var firstKey = new(exchange).keyOf(new(writing(1, 0)))

func TestAWriteReplacesTheWritersOwnShareHoweverOftenItIsRepeated(t *testing.T) {
	server, a, b := pair(t)
	require.Empty(t, a.exchange(time.Hour, "a1", "a2"))
	require.Equal(t, []string{"a1", "a2"}, b.exchange(time.Hour, "b1"))
	for range 3 {
		require.Equal(t, []string{"b1"}, a.exchange(time.Hour, "a3", "a4"))
	}
	require.Equal(t, []string{"a3", "a4"}, b.exchange(0))

	a.Close()
	require.Equal(t, []string{"b1"}, join(t, server.URL, "", "a").exchange(0), "a restart knows its own share")
	require.Equal(t, []string{"a3", "a4", "b1"}, join(t, server.URL, "", "c").exchange(0))
}

func TestAKeyLastsForItsLongestWindowWhoeverWritesLast(t *testing.T) {
	server, a, b := pair(t)
	life := func() int64 { return number(t, server.Addr, "TTL", firstKey) }
	b.exchange(10*time.Minute, "short")
	require.InDelta(t, 600, life(), 60)
	a.exchange(time.Hour, "long")
	require.InDelta(t, 3600, life(), 60)
	b.exchange(-time.Minute, "held back by an outage")
	require.InDelta(t, 3600, life(), 60)
	require.Equal(t, []string{"long"}, b.exchange(0))
}

// A node that died before a second round trip could not give a life back.
func TestAWriteThatMayBeOutlastedNeverShortensALife(t *testing.T) {
	server, a, b := pair(t)
	a.exchange(time.Hour, "long")
	b.exchange(0)
	command(t, server.Addr, "EXPIRE", firstKey, "7200") // which no repair would restore
	b.exchange(-time.Minute, "held back by an outage")
	require.InDelta(t, 7200, number(t, server.Addr, "TTL", firstKey), 60)

	command(t, server.Addr, "DEL", firstKey)
	b.exchange(10*time.Minute, "new")
	require.InDelta(t, 600, number(t, server.Addr, "TTL", firstKey), 60)
	b.exchange(20*time.Minute, "later")
	require.InDelta(t, 1200, number(t, server.Addr, "TTL", firstKey), 60)

	before := b.Commands()
	b.exchange(time.Hour, "as long as any")
	require.EqualValues(t, 3, b.Commands()-before)
}

func TestANodeThatIsALittleBehindSendsNoMoreCommandsForIt(t *testing.T) {
	server, a, _ := pair(t)
	a.exchange(time.Minute, "fresh")
	before := a.Commands()
	a.exchange(50*time.Second, "held back")
	require.EqualValues(t, 3, a.Commands()-before)
	require.Greater(t, number(t, server.Addr, "TTL", firstKey), int64(52))
}

func TestCountsFromBeforeTheStoresClockSteppedBackAreLeftBehind(t *testing.T) {
	server, a, b := pair(t)
	readClocks := func(nodes ...*node) {
		for _, n := range nodes {
			require.NoError(t, n.ReadClock(t.Context()))
		}
	}
	readClocks(a, b)
	a.exchange(time.Hour, "before")
	b.skew = time.Hour
	readClocks(b)
	require.Equal(t, []string{"before"}, b.exchange(0), "a step of the node's own clock is not the store's")

	for _, n := range []*node{a, b} {
		require.False(t, n.lost())
		n.clock.read = n.clock.read.Add(time.Minute) // as the old primary told it
	}
	late := join(t, server.URL, "", "c")
	readClocks(a, b, late, a, b)
	require.Empty(t, b.exchange(time.Hour, "after"))
	require.Equal(t, []string{"after"}, a.exchange(0))
	require.Equal(t, []string{"after"}, late.exchange(0))
	require.True(t, a.lost() && b.lost(), "so that both write their counts again")
}

func TestAQuietSubjectLeavesTheStore(t *testing.T) {
	server, a, b := pair(t)
	a.exchange(0, "counts")
	require.Eventually(t, func() bool { return b.exchange(0) == nil }, patience, 100*time.Millisecond)
	require.Zero(t, number(t, server.Addr, "EXISTS", firstKey))
}

func TestFieldsOfWritersLongGoneAreDeleted(t *testing.T) {
	server, a, b := pair(t)
	b.exchange(time.Hour, "busy")
	a.exchange(-time.Minute, "lately", "gone")
	require.Equal(t, []string{"gone", "lately"}, b.exchange(time.Hour, "busy"))
	a.exchange(-time.Hour, "long", "gone")
	require.Empty(t, b.exchange(time.Hour, "busy"))
	require.EqualValues(t, 1, number(t, server.Addr, "HLEN", firstKey))
}

func TestEachKindOfLossIsReportedOnce(t *testing.T) {
	server, a, _ := pair(t)
	require.False(t, a.lost())
	for name, lose := range map[string]func(){
		"a flush":     func() { command(t, server.Addr, "FLUSHALL") },
		"one shard's": func() { command(t, server.Addr, "DEL", prefix+"canary:a:7") },
		"the last moment's": func() {
			a.beat(Pulse{Through: 1})
			command(t, server.Addr, "DEL", pulseBoard.key)
			a.beat(Pulse{Through: 2})
		},
		"a restart": func() {
			server.Restart()
			require.Error(t, a.ReadClock(t.Context()))
		},
		"a freeze": func() {
			server.Freeze()
			defer server.Thaw()
			require.Error(t, a.Exchange(t.Context(), []counters.Exchange{writing(1, time.Hour, "late")}))
		},
	} {
		a.losses.pulsedAt = time.Time{}
		lose()
		require.True(t, a.lost(), name)
		require.False(t, a.lost(), name)
	}
}

func TestACallerWhoGivesUpLeavesTheConnectionBe(t *testing.T) {
	_, a, _ := pair(t)
	require.False(t, a.lost())
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.Error(t, a.Exchange(cancelled, []counters.Exchange{writing(1, 0)}))
	require.False(t, a.lost())
}

func TestAWrongClockIsCorrectedToWithinTheUncertainty(t *testing.T) {
	_, a, _ := pair(t)
	require.NoError(t, a.ReadClock(t.Context()))
	require.Zero(t, a.Offset(), "a clock that is not provably wrong is left alone")
	for _, a.skew = range []time.Duration{5 * time.Second, -time.Hour, 0} {
		for range 5 {
			require.NoError(t, a.ReadClock(t.Context()))
			require.LessOrEqual(t, (a.Offset() + a.skew).Abs(), a.Uncertainty())
		}
		require.Less(t, a.Uncertainty(), time.Second)
	}
}

func TestThePulseIsThatOfTheNodeFurthestBehind(t *testing.T) {
	_, a, b := pair(t)
	require.Equal(t, Pulse{Through: 7, Envoy: true}, a.beat(Pulse{Through: 7, Envoy: true}))
	all := b.beat(Pulse{Through: 9})
	require.Equal(t, Pulse{Through: 7, Envoy: true, Silent: all.Silent}, all)

	require.NoError(t, a.Leave(t.Context()))
	require.Equal(t, Pulse{Through: 9}, b.beat(Pulse{Through: 9}))
}

func TestANodeThatFallsSilentIsWaitedForAndThenForgotten(t *testing.T) {
	server, a, b := pair(t)
	a.skew = -timeout - time.Millisecond // so that its notes are old
	a.beat(Pulse{Through: 7})
	require.Equal(t, Pulse{Through: 7, Silent: true}, b.beat(Pulse{Through: 9}))

	a.skew = -noteLife - time.Millisecond
	a.beat(Pulse{Through: 7, Envoy: true})
	require.Equal(t, Pulse{Through: 7}, b.beat(Pulse{Through: 9}), "it may only be cut off")

	require.NoError(t, b.Leave(t.Context()))
	b = join(t, server.URL, "", "c") // whose first pulse comes after the wrong clock's last
	a.skew = -pulseLife - time.Millisecond
	a.beat(Pulse{Through: 7})
	require.NoError(t, a.Post(t.Context(), "old"))
	require.NoError(t, b.Post(t.Context(), "new"))
	a.skew = 0
	notes, err := a.Notes(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"new"}, notes)
	b.beat(Pulse{Through: 9})
	require.Equal(t, Pulse{Through: 9}, b.beat(Pulse{Through: 9}))
	require.EqualValues(t, 1, number(t, server.Addr, "HLEN", noteBoard.key))
}

func TestAfterALossThePulseVouchesForNothingUntilTheOthersCouldBeBack(t *testing.T) {
	server, a, _ := pair(t)
	a.beat(Pulse{Through: 7})
	command(t, server.Addr, "FLUSHALL")
	require.Zero(t, a.beat(Pulse{Through: 8}).Through)
	a.skew = regrouping
	require.EqualValues(t, 9, a.beat(Pulse{Through: 9}).Through)
}

func TestANodeThatWasOnlyBehindHasLostNothing(t *testing.T) {
	_, a, _ := pair(t)
	a.beat(Pulse{Through: 7})
	a.skew = 2 * noteLife
	require.EqualValues(t, 8, a.beat(Pulse{Through: 8}).Through)
	require.False(t, a.lost())
}

func FuzzValue(f *testing.F) {
	f.Add(append(make([]byte, valueHeader), share("cell", "another")...))
	f.Add(fmt.Append(nil, "12345678\xff\xff\xff\xff", "no share at all"))
	f.Fuzz(func(t *testing.T, value []byte) {
		x, one := exchange{Store: &Store{}, now: 1_800_000_000}, counters.Exchange{}
		x.takeValue(&one, value)
		require.True(t, one.Others == nil || x.repairs == nil)
		for _, other := range one.Others {
			require.Equal(t, value[valueHeader:], []byte(other))
		}
	})
}
