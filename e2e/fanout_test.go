package e2e

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
)

func TestFanOutResumesAfterAKill(t *testing.T) {
	t.Parallel()
	const watchers = 50_000
	for _, store := range harness.Stores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			tally, killed := harness.NewTally(t, watchers), make(chan struct{})
			var calls atomic.Int64
			endpoint := harness.ServeHooks(t, func(hook *harness.Hook) int {
				tally.Add(harness.WatcherNumber(hook), hook)
				if calls.Add(1) > watchers/2 { // so that the kill comes halfway, with requests in flight
					select {
					case <-killed:
					case <-t.Context().Done():
					}
				}
				return http.StatusOK
			})
			node := harness.StartNode(t, harness.StoreSettings(t, store)+endpoint.Channel())
			node.Run("watchers", "import", "--topic", "sku.42", harness.WatchersFile(t, watchers))
			publish := []string{"publish", "--topic", "sku.42", "--version", "7", "--value", "3999"}
			node.Run(publish...)

			tally.Await(watchers/2 + 1)
			node.Kill()
			close(killed)
			node.Start()
			node.Run(publish...) // a producer that is unsure tries again
			tally.Await(watchers)
			_, repeats := tally.Counts()
			require.Less(t, repeats, watchers/10, "more was repeated than can have been in flight")
		})
	}
}
