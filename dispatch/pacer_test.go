package dispatch

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func localPacer(rate Rate) *pacer {
	p := &pacer{origin: time.Now()}
	p.setRate(rate)
	return p
}

func (p *pacer) take(t *testing.T, lane Lane) time.Time {
	paced, err := p.wait(t.Context(), lane.rank(), 1, time.Now().Add(time.Hour))
	assert.True(t, paced, err)
	return time.Now()
}

func TestThePacerIsNeverOverItsRateAndWithinTwoPercentUnder(t *testing.T) {
	for seed, rate := range []Rate{{20, time.Minute}, {1, time.Second}, {100, time.Second}, {10_000, time.Second}} {
		stalls := rapid.SliceOfN(rapid.IntRange(0, 30), 100, 100).Example(seed)
		synctest.Test(t, func(t *testing.T) {
			p, times := localPacer(rate), make([]time.Time, 5*rate.Count+1)
			for i := range times {
				if times[i] = p.take(t, Bulk); i%(rate.Count/7+1) == 0 {
					time.Sleep(span(int64(stalls[i%len(stalls)])))
				}
				if i >= rate.Count && times[i].Sub(times[i-rate.Count]) <= rate.Per {
					t.Fatalf("send %d is over %s", i, rate)
				}
			}
			require.Less(t, times[len(times)-1].Sub(times[0]), 5*rate.Per*102/100)
		})
	}
}

func TestRequestsHeldUpIntoTheNextSecondDoNotTakeItOverTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const inFlight = 64
		rate := Rate{10_000, time.Second}
		p, arrivals := localPacer(rate), make([]time.Time, 3*rate.Count)
		for i := range arrivals {
			if arrivals[i] = p.take(t, Bulk); i == rate.Count/2 {
				time.Sleep(catchUp) // the receiver stalls, and with it every worker
				for held := range inFlight {
					arrivals[i-held] = time.Now()
				}
			}
		}
		for i, at := range arrivals[rate.Count:] {
			if at.Sub(arrivals[i]) < rate.Per {
				t.Fatalf("the second from arrival %d is over the rate", i)
			}
		}
	})
}

func TestThePacerServesTheMostUrgentLaneFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, order := localPacer(Rate{1, time.Second}), make(chan Lane, len(lanes))
		p.take(t, Bulk)
		var waiting sync.WaitGroup
		for _, lane := range []Lane{Low, Bulk, Critical} {
			waiting.Go(func() {
				p.take(t, lane)
				order <- lane
			})
			synctest.Wait()
		}
		waiting.Wait()
		require.Equal(t, lanes[:], []Lane{<-order, <-order, <-order})
		paced, err := p.wait(t.Context(), 0, 1, time.Now().Add(time.Millisecond))
		require.NoError(t, err)
		require.False(t, paced, "the deadline comes first")
	})
}
