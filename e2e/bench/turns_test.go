package bench

import (
	"testing"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

// entrant is a server that is measured beside others.
type entrant struct {
	server
	count int                  // requests, over all its turns
	turn  func(count int) cost // sends one turn's share
	check func()               // after the last turn
}

// standardEntrant puts the standard load on a server that need not count.
func standardEntrant(b *testing.B, s server, call *load.Template, count int) entrant {
	keys := load.Standard(*keyCount)
	return entrant{s, count, func(count int) cost { return s.drive(b, call, keys, count) }, func() {}}
}

// nodeEntrant shows a node each key, and later checks that it counted every request.
func nodeEntrant(b *testing.B, node *harness.Node, call *load.Template, count int) entrant {
	serverOf(node).showEachKey(b, call)
	e := standardEntrant(b, serverOf(node), call, count)
	e.check = func() { node.AwaitRequests(*keyCount + count/directTurns*directTurns) }
	return e
}

// emptyEntrant is the empty server, taking the calls that Envoy makes to this node through ext_proc.
func emptyEntrant(b *testing.B, node *harness.Node) entrant {
	e := standardEntrant(b, startEmptyServer(b, measuredCore), node.Record(), *requests/2)
	e.turn(*requests / 20) // to warm up
	return e
}

const directTurns = 10

// inTurns gives each entrant's cost. They take turns, so that the machine's drift falls on all alike.
func inTurns(entrants ...entrant) []cost {
	costs := make([]cost, len(entrants))
	for range directTurns {
		for i, e := range entrants {
			turn, sum := e.turn(e.count/directTurns), &costs[i]
			sum.Requests += turn.Requests
			sum.Elapsed += turn.Elapsed
			sum.cpu += turn.cpu / directTurns
			sum.peak = turn.peak
		}
	}
	for _, e := range entrants {
		e.check()
	}
	return costs
}
