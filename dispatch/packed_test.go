package dispatch

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPagesLockAudiencesInOneOrder(t *testing.T) {
	on := func(topic, channel string) packed { return (&Watcher{Topic: topic, Channel: channel}).pack() }
	rows := unpack(1, on("a", "mail"), on("a", "hook"), on("a", "mail"), on("b", ""), on("b", "mail"))
	require.Equal(t, []any{"a", "hook", "a", "mail", "b", "mail"}, rows.audiences)
}
