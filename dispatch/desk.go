package dispatch

import (
	"context"
	"maps"
	"slices"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// Desk is a channel's own destination, where an episode stays open until its end is sent to the same address.
// Desks are stored, so that the end finds its way after the channel's address or name has changed.
type Desk struct {
	Service string // any channel with the same one can reach the address
	Address string // as a watcher's would be written
}

// rememberDesk goes with every claim, so that nothing is sent to a desk that could be forgotten.
func (o *outlet) rememberDesk(tx *store.Tx, desk Desk) {
	if desk.Address != "" {
		tx.Queue(`INSERT INTO desks (channel, service, address, used) VALUES ($1, $2, $3, {now})
			ON CONFLICT (channel, service, address) DO UPDATE SET used = excluded.used`, o.name, desk.Service, desk.Address)
	}
}

// forgetDesks keeps those that a stored event may have gone to. An open episode's events are never pruned.
const forgetDesks = `DELETE FROM desks WHERE used < coalesce((SELECT created FROM events ORDER BY id LIMIT 1), {now}) - $1`

// findFormerDesks gives the ends of episodes the other addresses that the channel has used since they began.
func findFormerDesks(ctx context.Context, from store.Querier, channel *Channel, jobs []*job) error {
	if channel.Desk.Service == "" {
		return nil
	}
	var lookups []store.Statement
	for _, j := range jobs {
		if j.event == nil || j.event.Phase != Closes || j.audience >= 0 {
			continue
		}
		lookups = append(lookups, store.Statement{
			Query: `SELECT address FROM desks WHERE channel = $1 AND service = $2 AND address <> $3
				AND used >= (SELECT created FROM events WHERE topic = $4 ORDER BY version LIMIT 1)`,
			Args: []any{channel.Name, channel.Desk.Service, channel.Desk.Address, j.event.Topic},
			Row: func(row store.Row) error {
				j.formerDesks = append(j.formerDesks, "")
				return row.Scan(&j.formerDesks[len(j.formerDesks)-1])
			},
		})
	}
	return from.Run(ctx, lookups...)
}

// sendToDesks makes one attempt at every address that the job is for. A former one may well have been deleted, so
// its refusal counts for nothing; but if it may yet take the message, all are tried again.
func (j *job) sendToDesks(ctx context.Context, provider Provider) Result {
	result := provider.Send(ctx, &j.message)
	for _, address := range j.formerDesks {
		former := provider.Send(ctx, &Message{ID: j.message.ID, Event: j.message.Event, Desk: address})
		if result.Outcome.final() && !former.Outcome.final() || former.Outcome == OutcomeAccepted && result.Outcome == OutcomeRefused {
			result = former
		}
	}
	return result
}

// readDesks gives the desk that each channel used last.
func readDesks(into map[string]Desk) store.Statement {
	return store.Statement{Query: `SELECT channel, service, address FROM desks ORDER BY used`, Row: func(row store.Row) error {
		var channel string
		var desk Desk
		err := row.Scan(&channel, &desk.Service, &desk.Address)
		into[channel] = desk
		return err
	}}
}

// withStandIns adds to the configured outlets one for each channel that is gone while deliveries wait for its desk.
// It borrows the provider and settings of a channel to the same service, which after a rename are its own.
func (d *Dispatcher) withStandIns(before map[string]*outlet) map[string]*outlet {
	setup, census := d.setup.Load(), d.census.Load()
	outlets := maps.Clone(setup.outlets)
	for waiting := range census.deliveries {
		name := waiting.channel
		desk, had := census.desks[name]
		lender := slices.IndexFunc(setup.order, func(out *outlet) bool { return out.channel.Load().Desk.Service == desk.Service })
		if !had || lender < 0 || outlets[name] != nil {
			continue
		}
		out := before[name]
		if out == nil || !out.standIn {
			out = d.newOutlet(name)
			out.standIn = true
		}
		channel := *setup.order[lender].channel.Load()
		channel.Name, channel.Desk = name, desk
		out.configure(channel)
		outlets[name] = out
	}
	return outlets
}
