package dispatch

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// Tx is a write transaction to which events can be appended.
type Tx struct {
	*store.Tx
	d       *Dispatcher
	queued  map[*pump]int64
	dropped map[*pump]int64
	ranged  [len(lanes)]bool
}

// Write runs change in a transaction with the lane's share of the database. Once it has committed, the events that
// change appended are on their way. SQLite has one writer, so change should take milliseconds.
func (d *Dispatcher) Write(ctx context.Context, lane Lane, change func(*Tx) error) error {
	return d.write(ctx, d.db.Write, lane.priority(), change)
}

type transact func(context.Context, store.Priority, func(*store.Tx) error) error

func (d *Dispatcher) write(ctx context.Context, transact transact, priority store.Priority, change func(*Tx) error) error {
	tx := &Tx{d: d, queued: map[*pump]int64{}, dropped: map[*pump]int64{}}
	err := transact(ctx, priority, func(inner *store.Tx) error {
		tx.Tx = inner
		return change(tx)
	})
	if err != nil {
		return err
	}
	for pump, count := range tx.queued {
		pump.depth.Add(count)
		pump.nudge()
	}
	for pump, count := range tx.dropped {
		if pump.counts.ended[Dropped].Add(count) == count {
			pump.log.Error("the backlog is full, so new deliveries become dead letters")
		}
	}
	for rank, ranged := range tx.ranged {
		if ranged {
			d.fanouts[rank].raise()
		}
	}
	return nil
}

// exec runs one statement as a transaction.
func (d *Dispatcher) exec(ctx context.Context, priority store.Priority, statement string, args ...any) (changed int64, err error) {
	err = d.db.Write(ctx, priority, func(tx *store.Tx) (err error) {
		changed, err = tx.Exec(ctx, statement, args...)
		return err
	})
	return changed, err
}

// Append commits events with the transaction. A topic's versions must come in order; one that is already stored is
// ignored, and so is one that reaches nobody. An event that closes an episode also goes to every channel that the
// episode has been to, in the same lane. Topics that sort by their time of birth keep a storm's writes together, and are much faster.
//
// A channel whose backlog is full gets a dead letter, and holds up no other. Append returns ErrFull only when a lane
// has too many fan-outs waiting.
func (tx *Tx) Append(ctx context.Context, events ...Event) error {
	entries := make([]*entry, 0, len(events))
	for i := range events {
		if event := &events[i]; len(event.Notify)+len(event.Audience) > 0 || event.Phase == Closes {
			entries = append(entries, &entry{Event: event, slot: event.Version, policy: Every, notify: event.Notify})
		}
	}
	revision, err := tx.findAudiences(ctx, entries)
	if err != nil {
		return err
	}
	if err := tx.findEpisodes(ctx, entries); err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e *entry) bool { return len(e.notify)+len(e.strands) == 0 && !e.closing })
	for _, e := range entries {
		if len(e.strands) > 0 && e.Phase != Closes && tx.d.census.Load().ranges[e.Lane.rank()].count >= tx.d.setup.Load().maxBacklog() {
			return refuse(ErrFull, "too many fan-outs are waiting in the %s lane", lanes[e.Lane.rank()])
		}
	}
	if err := tx.insertEvents(ctx, entries, revision); err != nil {
		return err
	}
	if err := tx.insertDeliveries(ctx, entries); err != nil {
		return err
	}
	return tx.insertRanges(ctx, entries)
}

// entry is an event on its way into the outbox.
type entry struct {
	*Event
	id              int64 // stays zero for a repeat
	slot            int64
	policy          Policy
	value, previous *float64
	delay           int64 // before its fan-out starts, in milliseconds
	notify          []string
	strands         []strand
	closing         bool // it ends an episode that is stored
}

// strand is the part of an event's audience that one channel serves.
type strand struct {
	audience int
	channel  string
}

func (tx *Tx) findAudiences(ctx context.Context, entries []*entry) (revision int64, err error) {
	channels := map[string][]string{}
	for _, e := range entries {
		for _, audience := range e.Audience {
			channels[audience.Topic] = nil
		}
	}
	if len(channels) == 0 {
		return 0, nil
	}
	// The revision is read first, so that no channel of its watchers can be missed.
	tx.QueueEach(`SELECT revision FROM installation`, nil, store.Into(&revision))
	err = tx.Each(ctx, `SELECT topic, channel FROM audiences WHERE topic {in $1}`, []any{slices.Collect(maps.Keys(channels))}, func(row store.Row) error {
		var topic, channel string
		err := row.Scan(&topic, &channel)
		channels[topic] = append(channels[topic], channel)
		return err
	})
	for _, e := range entries {
		for i, audience := range e.Audience {
			for _, channel := range channels[audience.Topic] {
				e.strands = append(e.strands, strand{i, channel})
			}
		}
	}
	return revision, err
}

// findEpisodes makes sure that whoever was told of an episode is told of its end, however the rules have changed.
// It also keeps an episode in its first lane, since order and storms are both kept by lane.
func (tx *Tx) findEpisodes(ctx context.Context, entries []*entry) error {
	followers := map[string][]*entry{}
	for _, e := range entries {
		if e.Phase == Repeats || e.Phase == Closes {
			followers[e.Topic] = append(followers[e.Topic], e)
		}
	}
	if len(followers) == 0 {
		return nil
	}
	const query = `SELECT topic, channel, lane FROM {texts $1} {probe deliveries d ON d.topic = list.value AND d.recipient < '!'}
		UNION ALL SELECT topic, '', 0 FROM events WHERE topic {in $1}`
	return tx.Each(ctx, query, []any{slices.Collect(maps.Keys(followers))}, func(row store.Row) error {
		var topic, channel string
		var rank int
		if err := row.Scan(&topic, &channel, &rank); err != nil {
			return err
		}
		for _, e := range followers[topic] {
			if e.closing = e.Phase == Closes; channel != "" {
				e.follow(channel, lanes[rank])
			}
		}
		return nil
	})
}

// follow takes account of an earlier delivery of the entry's episode.
func (e *entry) follow(channel string, lane Lane) {
	if e.closing && !slices.Contains(e.notify, channel) {
		e.notify = append(slices.Clip(e.notify), channel)
	}
	if e.Lane != lane {
		e.Event = new(*e.Event) // it is the caller's
		e.Lane = lane
	}
}

func (tx *Tx) insertEvents(ctx context.Context, entries []*entry, revision int64) error {
	type identity struct {
		topic   string
		version int64
	}
	known := make(map[identity]*entry, len(entries))
	values := make([]any, 0, 9*len(entries))
	for _, e := range entries {
		event := *e.Event
		event.Lane = lanes[e.Lane.rank()]
		body, err := encode(&event)
		if err != nil {
			return refuse(ErrInvalid, "version %d of %s: %v", e.Version, e.Topic, err)
		}
		if id := (identity{e.Topic, e.Version}); known[id] == nil {
			known[id] = e
			values = append(values, e.Topic, e.Version, e.slot, string(e.policy), string(e.Phase), e.value, e.previous, revision, body)
		}
	}
	return tx.Insert(ctx, store.Insert{
		Into: "events (topic, version, slot, policy, phase, value, previous, revision, body, created)",
		Row:  "(?, ?, ?, ?, ?, ?, ?, ?, ?, {now})",
		Then: "ON CONFLICT DO NOTHING RETURNING id, topic, version",
	}, values, func(row store.Row) error {
		var id int64
		var stored identity
		if err := row.Scan(&id, &stored.topic, &stored.version); err != nil {
			return err
		}
		known[stored].id = id
		return nil
	})
}

// ownRecipient stands for a channel's own destination. It sorts before every watcher, whose id cannot begin with a space.
func ownRecipient(channel string) string { return " " + channel }

func (tx *Tx) insertDeliveries(ctx context.Context, entries []*entry) error {
	values := make([]any, 0, 8*len(entries))
	for _, e := range entries {
		if e.id == 0 {
			continue
		}
		for _, channel := range e.notify {
			state, queue := tx.admit(e, channel)
			values = append(values, e.Topic, ownRecipient(channel), e.slot, e.id, channel, int64(e.Lane.rank()), int64(state), queue)
		}
	}
	return tx.Insert(ctx, store.Insert{
		Into: "deliveries (topic, recipient, slot, event, channel, lane, state, queue, audience, due, created)",
		Row:  "(?, ?, ?, ?, ?, ?, ?, ?, -1, {now}, {now})",
		Then: "ON CONFLICT DO NOTHING",
	}, values, nil)
}

// admit chooses where a new delivery to a channel's own destination starts.
func (tx *Tx) admit(e *entry, channel string) (State, queue) {
	setup := tx.d.setup.Load()
	out := setup.outlets[channel]
	switch { // another node, or a stand-in, may have the channel
	case out == nil && e.Group != "":
		return Pending, queueUnsorted
	case out == nil:
		return Pending, queueDirect
	}
	pump := out.pumps[e.Lane.rank()]
	if e.Phase != Closes && e.Type != TypeDigest && pump.depth.Load()+tx.queued[pump] >= setup.maxBacklog() {
		tx.dropped[pump]++
		return Dropped, noQueue
	}
	tx.queued[pump]++
	if e.Group != "" && out.channel.Load().Storm != StormNone {
		return Pending, queueUnsorted
	}
	return Pending, queueDirect
}

func (tx *Tx) insertRanges(ctx context.Context, entries []*entry) error {
	var values []any
	for _, e := range entries {
		if e.id == 0 {
			continue
		}
		for _, strand := range e.strands {
			tx.ranged[e.Lane.rank()] = true
			values = append(values, e.Topic, strand.channel, e.id, strand.audience, e.Lane.rank(), e.previous, e.delay, e.delay)
		}
	}
	return tx.Insert(ctx, store.Insert{
		Into: "ranges (topic, channel, event, audience, lane, base, starts, due, created)",
		Row:  "(?, ?, ?, ?, ?, ?, {now} + ?, {now} + ?, {now})",
	}, values, nil)
}

// encode leaves <, > and & as they are, so that a payload arrives as it was given.
func encode[T any](value T) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, fmt.Errorf("encode: %w", err)
	}
	return bytes.TrimSpace(text.Bytes()), nil
}
