package dispatch

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPageThatIsHandedOverIsLeasedAndIsHandedBackUntried(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := open(t, source, channel("hook", &sink{}))
		n.fill("sku", "hook", firstPage+2*maxBatch)
		n.publish("sku", 1, "1")
		pump := n.setup.Load().outlets["hook"].pumps[Bulk.rank()]
		pump.brisk.Store(true)
		for range 5 { // the first page, the cut, a whole page, and no more
			n.sql(`UPDATE deliveries SET queue = NULL WHERE queue = ` + sqlFew)
			n.fanOut()
		}
		const leased = `SELECT count(*) FROM deliveries WHERE state = ` + sqlSending + ` AND attempts = 1 AND due > {now}`
		require.EqualValues(t, maxBatch, n.number(leased))
		require.Len(t, pump.held, maxBatch, "so its leases are renewed")

		pump.handBack()
		_, err := (&claimer{pump: pump}).exchange(n.ctx, 0, nil)
		require.NoError(t, err)
		n.fanOut()
		require.Zero(t, n.number(leased))
		require.EqualValues(t, maxBatch, n.number(`SELECT count(*) FROM deliveries WHERE queue = `+sqlMass+` AND attempts = 0`))
	})
}

func TestAPageThatIsHandedOverGoesBackToTheQueueIfItCannotStart(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		n := openWith(t, source, Settings{Topics: []TopicSettings{{Match: "sku", Lane: Low}}}, Options{}, channel("hook", &sink{}))
		n.fill("sku", "hook", 2*firstPage)
		n.publish("sku", 1, "1")
		pumps := n.setup.Load().outlets["hook"].pumps
		pumps[Low.rank()].brisk.Store(true)
		for range 4 {
			_, err := fanout{n.Dispatcher, Low}.step(n.ctx)
			require.NoError(t, err)
		}
		require.Len(t, n.list(Filter{States: []State{Sending}}), firstPage)

		pumps[Bulk.rank()].pressed.Store(true)
		for _, j := range pumps[Low.rank()].handed {
			j.born = j.born.Add(-patience)
		}
		_, err := (&claimer{pump: pumps[Low.rank()]}).step(n.ctx)
		require.NoError(t, err)
		require.EqualValues(t, 2*firstPage, n.number(`SELECT count(*) FROM deliveries WHERE attempts = 0 AND state = `+sqlPending))
	})
}

func TestAPageThatIsHandedOverHeedsAnotherNodesPause(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("hook", hook))
		n.fill("sku", "hook", 2*firstPage)
		n.publish("sku", 1, "1")
		pump := n.setup.Load().outlets["hook"].pumps[Bulk.rank()]
		pump.brisk.Store(true)
		for range 4 {
			n.fanOut()
		}
		require.Len(t, pump.handed, firstPage)
		require.NoError(t, open(t, source).Pause(n.ctx, Bulk))
		n.run()
		n.reach(Pending, 2*firstPage)
		require.Empty(t, hook.seen())
	})
}

func TestPagesThatAreHandedOverArriveOnceAndInOrderAcrossARestart(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		const watchers = 600
		hook := &sink{}
		n := open(t, source, channel("hook", hook, smallPages))
		n.briskPace = 0
		n.fill("sku", "hook", watchers)
		n.publish("sku", 1, "1")
		n.publish("sku", 2, "2")
		stop := n.run()
		hook.await(t, 2*firstPage)
		stop()
		require.Empty(t, n.list(Filter{States: []State{Sending}}))
		n.run()
		n.drain()
		heard := hook.versions()
		require.Len(t, heard, watchers)
		for id, versions := range heard {
			require.Equal(t, []int64{1, 2}, versions, id)
		}
	})
}
