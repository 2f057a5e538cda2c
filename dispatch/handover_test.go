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
