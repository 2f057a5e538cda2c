package dispatch

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSmoke(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("hook", hook))
		n.run()
		n.append(firing(1, "hook"), resolved(1, "hook"))
		n.fill("sku", "hook", 3000)
		n.publish("sku", 1, "5")
		n.publish("sku", 2, "6")
		n.drain()
		require.Len(t, hook.seen(), 6002)
	})
}
