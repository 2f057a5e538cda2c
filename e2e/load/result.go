package load

import (
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Result is what a generator saw.
type Result struct {
	Requests  int // that were answered
	Elapsed   time.Duration
	Latencies Latencies   // of HTTP requests, and of gRPC calls when they are paced
	Statuses  map[int]int // how many HTTP responses had each status
}

// PerSecond is the rate that the run reached.
func (r Result) PerSecond() float64 { return float64(r.Requests) / r.Elapsed.Seconds() }

// Latencies are measured times, in any order.
type Latencies []time.Duration

// Percentile gives the least time that this percentage of the measurements do not exceed.
func (l Latencies) Percentile(percent float64) time.Duration {
	rank := int(math.Ceil(percent / 100 * float64(len(l))))
	return slices.Sorted(slices.Values(l))[max(rank, 1)-1]
}

// pace spreads requests evenly in time. A zero rate holds none back.
type pace struct {
	start time.Time
	rate  int
}

// until gives the time left before the i-th request is due.
func (p pace) until(i int) time.Duration {
	if p.rate == 0 {
		return 0
	}
	return time.Duration(i)*time.Second/time.Duration(p.rate) - time.Since(p.start)
}

// due counts the requests that should have been sent by now.
func (p pace) due() int {
	if p.rate == 0 {
		return math.MaxInt
	}
	return int(time.Since(p.start).Seconds()*float64(p.rate)) + 1
}

// nap sleeps in the kernel, since Go's timers round up to a millisecond and would send requests in clumps.
func nap(d time.Duration) {
	if d > 0 {
		timeout := unix.NsecToTimeval(d.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // waking early is harmless
	}
}
