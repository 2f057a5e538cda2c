package e2e

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

// One machine has one clock. So a relay shows a node the store as it would see it if its own clock were slow:
// every time that comes from the store is later by so many seconds, and every time that goes there is earlier.
// The node's counts then line up with the others' only if it dates them by the store's clock.
func startSlowClock(t *testing.T, store string, seconds int64) (url string) {
	return startRelay(t, store, func(text []byte) { shift(text, -seconds) }, func(text []byte) { shift(text, seconds) })
}

// startRelay lets a test change each string on its way to the store, and on its way back.
func startRelay(t *testing.T, store string, there, back func([]byte)) (url string) {
	listener := harness.Listen(t)
	go func() {
		for node, err := listener.Accept(); err == nil; node, err = listener.Accept() {
			if server, err := net.Dial("tcp", store); err == nil {
				go relayEdited(node, server, back)
				go relayEdited(server, node, there)
			}
		}
	}()
	return "redis://" + listener.Addr().String()
}

func relayEdited(to, from net.Conn, edit func([]byte)) {
	defer to.Close()
	in, out := bufio.NewReader(from), bufio.NewWriter(to)
	for {
		line, err := in.ReadString('\n')
		if err != nil {
			return
		}
		_, _ = out.WriteString(line)
		if size, err := strconv.Atoi(strings.TrimSpace(line[1:])); line[0] == '$' && err == nil && size >= 0 {
			text := make([]byte, size+len("\r\n"))
			_, _ = io.ReadFull(in, text) // the next read reports it
			edit(text[:size])
			_, _ = out.Write(text)
		}
		if in.Buffered() == 0 && out.Flush() != nil {
			return
		}
	}
}

// shift knows a time in seconds or a note's in milliseconds by its first ten digits, and a ring of the steady rule
// by its size.
func shift(text []byte, seconds int64) {
	const digits, ringSize, headAt = 10, 48, 26
	if at, err := strconv.ParseInt(string(text[:min(len(text), digits)]), 10, 64); err == nil && time.Since(time.Unix(at, 0)).Abs() < time.Hour {
		copy(text, strconv.FormatInt(at+seconds, 10))
	} else if len(text) == ringSize {
		buckets := int64(time.Duration(seconds) * time.Second / (steadyWindow / 10))
		binary.LittleEndian.PutUint64(text[headAt:], uint64(int64(binary.LittleEndian.Uint64(text[headAt:]))+buckets))
	}
}

func TestFleetAgreesThoughItsClocksDifferBySeconds(t *testing.T) {
	t.Parallel()
	counters := testenv.StartValkey(t)
	// The relay does not reach the database, so the cooldown must be longer than the clocks are apart.
	f := newFleet(t, "", testenv.Postgres(t), "rules: [{name: steady, window: 3s, threshold: 10}]")
	for _, seconds := range []int64{-6, 0, 6} { // each whole buckets, and further apart than the window
		f.counters = startSlowClock(t, counters.Addr, seconds)
		m := f.add()
		m.start()
		require.InDelta(t, seconds, m.Metric("ratewatch_fleet_clock_offset_seconds"), m.Metric("ratewatch_fleet_clock_uncertainty_seconds")+0.5)
	}
	tr := startTraffic(f)
	tr.offend("fast-and-slow", f.members[0], f.members[2])()
	time.Sleep(steadyWindow)
	tr.stop()
	require.Len(t, f.awaitDistinct(2, harness.Firing), 2)
}

func TestFleetDoesNotAddUpCountsAcrossABackwardStepOfValkeysClock(t *testing.T) {
	t.Parallel()
	counters := testenv.StartValkey(t)
	var step atomic.Int64
	url := startRelay(t, counters.Addr, func([]byte) {}, func(text []byte) {
		if len(text) == len("1800000000") { // only TIME's seconds
			shift(text, step.Load())
		}
	})
	f := newFleet(t, url, testenv.Postgres(t), "rules: [{name: limit, window: 10s, threshold: 10}]")
	for range 2 {
		f.add().start()
	}
	f.spread("innocent", 6)
	f.spread("other", 0, 1)      // a node that has had no request does not log a step
	time.Sleep(10 * time.Second) // by which those have left the window, but not yet Valkey
	step.Store(-8)
	for _, m := range f.members {
		m.AwaitLog("the clock moved")
	}
	f.spread("innocent", 0, 6)
	f.spread("offender", 6, 5)
	f.requireFired(keyAlert("limit", "offender", 11))
	f.spread("last", 6, 5) // which shows that nothing else was on its way
	f.requireFired(keyAlert("limit", "offender", 11), keyAlert("limit", "last", 11))
}
