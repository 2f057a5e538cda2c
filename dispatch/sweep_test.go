package dispatch

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

func TestATopicWhoseWatchersHaveLeftLeavesNothingBehind(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		hook := &sink{}
		n := open(t, source, channel("hook", hook))
		n.watch("kept", "w2", "hook")
		for _, topic := range []string{"kept", "left"} {
			n.watch(topic, "w1", "hook")
			require.NoError(t, n.RemoveWatcher(n.ctx, topic, "w1"))
		}
		n.sql(`INSERT INTO audiences (topic, channel) VALUES ('swept by 0.1.0', 'hook')`)
		n.prune(&janitor{Dispatcher: n.Dispatcher})
		require.EqualValues(t, 1, n.number(`SELECT count(*) FROM audiences`))
		n.watch("left", "w3", "hook")
		n.run()
		n.publish("kept", 1, "1")
		n.publish("left", 1, "1")
		n.drain()
		require.Equal(t, map[string][]int64{"w2": {1}, "w3": {1}}, hook.versions())
	})
}

// The writer does only what 0.1.0 does, whose nodes may still be running.
func TestATopicKeepsItsChannelsWhileAWatcherIsBeingAdded(t *testing.T) {
	t.Parallel()
	for _, importing := range []bool{false, true} {
		n := open(t, testenv.Postgres(t), channel("hook", &sink{}))
		n.watch("sku", "w1", "hook")
		require.NoError(t, n.RemoveWatcher(n.ctx, "sku", "w1"))
		begin := `UPDATE installation SET revision = revision + 1`
		if importing {
			n.sql(`INSERT INTO imports (revision, touched) VALUES (3, {now})`)
			begin = `UPDATE imports SET touched = {now}`
		}
		var sweeper errgroup.Group
		require.NoError(t, n.db.Write(n.ctx, store.Prompt, func(tx *store.Tx) error {
			tx.Queue(begin)
			tx.Queue(`INSERT INTO watchers (topic, name, revision, channel, address, options) VALUES ('sku', 'w2', 3, 'hook', 'a', '')`)
			tx.Queue(`INSERT INTO audiences (topic, channel) VALUES ('sku', 'hook') ON CONFLICT DO NOTHING`)
			require.NoError(t, tx.Run(n.ctx))
			swept := make(chan struct{}, 1)
			sweeper.Go(func() (err error) {
				j := &janitor{Dispatcher: n.Dispatcher, sweep: &sweep{horizon: 2}}
				for more := true; more && err == nil; {
					more, err = j.sweepWatchers(n.ctx, 0)
				}
				swept <- struct{}{}
				return err
			})
			until(t, func() bool {
				var process int64
				require.NoError(t, tx.Get(n.ctx, `SELECT pg_backend_pid()`, nil, &process)) // each time, or it would end as idle
				return len(swept) > 0 || n.number(`SELECT count(*) FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))`, process) > 0
			})
			return nil
		}))
		require.NoError(t, sweeper.Wait())
		require.EqualValues(t, 1, n.number(`SELECT count(*) FROM watchers`))
		require.EqualValues(t, 1, n.number(`SELECT count(*) FROM audiences`))
	}
}
