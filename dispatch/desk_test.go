package dispatch

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// pagerService closes an incident only at the address where it was opened.
type pagerService struct {
	mu   sync.Mutex
	open map[[2]string]bool // by address and topic
	// trouble, if it gives another outcome than accepted, turns a message away.
	trouble func(address string) Outcome
}

type pagerClient struct {
	*pagerService
	own string
}

func (c pagerClient) Send(_ context.Context, m *Message) Result {
	address := cmp.Or(m.Desk, c.own)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trouble != nil {
		if outcome := c.trouble(address); outcome != OutcomeAccepted {
			return Result{Outcome: outcome}
		}
	}
	if incident := [2]string{address, m.Event.Topic}; m.Event.Phase == Closes {
		delete(c.open, incident)
	} else {
		c.open[incident] = true
	}
	return accepted
}

func (s *pagerService) channel(name, address string) Channel {
	return channel(name, pagerClient{s, address}, stormy(StormIncident), func(c *Channel) { c.Desk = Desk{"pager", address} })
}

// overflow leaves three incidents and one for the overflow open at key-1, from a node that has since stopped.
func overflow(t *testing.T, source string) *pagerService {
	service := &pagerService{open: map[[2]string]bool{}}
	n := open(t, source, service.channel("people", "key-1"))
	defer n.run()()
	n.append(many(10, firing, "people")...)
	n.drain()
	require.Len(t, service.open, 4)
	return service
}

func TestIncidentsAreResolvedAfterTheirChannelHasChanged(t *testing.T) {
	t.Parallel()
	for change, now := range map[string][2]string{"name": {"oncall", "key-1"}, "address": {"people", "key-2"}, "both": {"oncall", "key-2"}} {
		t.Run(change, func(t *testing.T) {
			eachStore(t, func(t *testing.T, source string) {
				service, failed := overflow(t, source), false
				service.trouble = func(address string) Outcome {
					if address == "key-1" && !failed {
						failed = true
						return OutcomeRetry
					}
					return OutcomeAccepted
				}
				n := open(t, source, service.channel(now[0], now[1]))
				stop := n.run()
				n.append(many(10, resolved, now[0])...)
				n.drain()
				stop()
				require.Empty(t, service.open)
			})
		})
	}
}

func TestAFormerDeskIsLeftAloneOnceItsEpisodesHaveEnded(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		service := overflow(t, source)
		var refusals atomic.Int64
		service.trouble = func(address string) Outcome {
			if address == "key-1" {
				refusals.Add(1)
				return OutcomeRefused
			}
			return OutcomeAccepted
		}
		n := open(t, source, service.channel("people", "key-2"))
		n.sql(`UPDATE desks SET used = used - 1`) // out of the millisecond in which the next episode may begin
		n.sql(`UPDATE events SET created = created - 1`)
		stop := n.run()
		other := firing(10, "people")
		other.Group = "sustained"
		n.append(append(many(11, resolved, "people")[:10], other, resolved(10, "people"))...)
		n.drain()
		stop()
		require.EqualValues(t, 4, refusals.Load())
		require.Empty(t, n.list(Filter{Dead: true}), "the key was deleted, and its incidents with it")

		n.prune(&janitor{Dispatcher: n.Dispatcher})
		require.EqualValues(t, 2, n.number(`SELECT count(*) FROM desks`))
		n.sql(`UPDATE desks SET used = 0 WHERE address = 'key-1'`)
		n.prune(&janitor{Dispatcher: n.Dispatcher})
		require.EqualValues(t, 1, n.number(`SELECT count(*) FROM desks`))
	})
}

func TestIncidentsOpenedBeforeDesksWereStoredAreResolvedAfterAChange(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		service := overflow(t, source)
		n := open(t, source, service.channel("people", "key-1"))
		n.sql(`DELETE FROM desks`)
		n.run()
		until(t, func() bool { return n.number(`SELECT count(*) FROM desks`) == 1 })
		n.Configure(Settings{}, []Channel{service.channel("people", "key-2")})
		n.append(many(10, resolved, "people")...)
		n.drain()
		require.Empty(t, service.open)
	})
}

func TestAResolveInHandWhenTheAddressChangesGoesToTheOldOne(t *testing.T) {
	eachStore(t, func(t *testing.T, source string) {
		service := overflow(t, source)
		n := open(t, source, service.channel("people", "key-1"))
		n.append(resolved(0, "people"))
		ready := make(chan *job, 1)
		loop := &claimer{pump: n.setup.Load().outlets["people"].pumps[Bulk.rank()], ready: ready}
		until(t, func() bool {
			_, err := loop.step(n.ctx)
			require.NoError(t, err)
			return len(ready) == 1
		})
		require.Equal(t, accepted, (<-ready).sendToDesks(n.ctx, service.channel("people", "key-2").Provider))
		require.Len(t, service.open, 3)
	})
}
