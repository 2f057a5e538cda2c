package dispatch

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// cachedEvents need only cover the fan-outs under way: any other event is read once for all its deliveries in a page.
const cachedEvents = 128

// storedEvent is an event as read back. It is shared, and never changed.
type storedEvent struct {
	Event
	id, slot, revision, created int64
	policy                      Policy
	value, previous             *float64
	follows                     bool   // its topic has earlier events
	watched, shared             *Event // as watchers see it, and those of a shared audience
}

// seenBy gives the event as one of its audiences may see it. A channel's own destination is audience -1.
func (e *storedEvent) seenBy(audience int) *Event {
	switch {
	case audience < 0:
		return &e.Event
	case e.Audience[audience].Shared:
		return e.shared
	default:
		return e.watched
	}
}

// loadEvents leaves out events that do not exist.
func (d *Dispatcher) loadEvents(ctx context.Context, from store.Querier, ids []int64) (map[int64]*storedEvent, error) {
	slices.Sort(ids)
	events := map[int64]*storedEvent{}
	var missing []int64
	for _, id := range slices.Compact(ids) {
		if event, ok := d.events.Get(id); ok {
			events[id] = event
		} else {
			missing = append(missing, id)
		}
	}
	if len(missing) == 0 {
		return events, nil
	}
	const query = `SELECT id, slot, revision, created, policy, value, previous, body,
		phase <> 'opens' AND (SELECT min(version) FROM events p WHERE p.topic = e.topic) < e.version
		FROM events e WHERE id {in $1}`
	return events, from.Each(ctx, query, []any{missing}, func(row store.Row) error {
		event, err := scanEvent(row)
		if err != nil {
			return err
		}
		events[event.id] = event
		if len(event.Audience) > 0 && len(missing) < cachedEvents/2 {
			d.events.Add(event.id, event)
		}
		return nil
	})
}

// asWritten accepts whatever a payload was accepted with.
var asWritten = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func scanEvent(row store.Row) (*storedEvent, error) {
	e := &storedEvent{}
	var body []byte
	if err := row.Scan(&e.id, &e.slot, &e.revision, &e.created, (*string)(&e.policy), &e.value, &e.previous, &body, &e.follows); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(body, &e.Event, asWritten); err != nil {
		return nil, fmt.Errorf("read event %d: %w", e.id, err)
	}
	if e.watched = &e.Event; e.Watched != nil {
		e.watched = e.showing(e.Watched)
	}
	if slices.ContainsFunc(e.Audience, func(a Audience) bool { return a.Shared }) {
		e.shared = e.showing(cmp.Or(e.Shared, &Content{}))
	}
	return e, nil
}

// showing gives a view of the event with nothing of its other contents, nor the names of its audiences.
func (e *Event) showing(content *Content) *Event {
	return &Event{
		Topic: e.Topic, Version: e.Version, Type: e.Type, Time: e.Time, Lane: e.Lane, Phase: e.Phase, Since: e.Since, Group: e.Group,
		Content: *content,
	}
}

// loadNewest gives the newest event of each topic.
func (d *Dispatcher) loadNewest(ctx context.Context, from store.Querier, topics []string) (map[string]*storedEvent, error) {
	if len(topics) == 0 {
		return map[string]*storedEvent{}, nil
	}
	slices.Sort(topics)
	ids, err := store.Column[int64](ctx, from,
		`SELECT coalesce((SELECT id FROM events WHERE topic = list.value ORDER BY version DESC LIMIT 1), 0) FROM {texts $1}`, slices.Compact(topics))
	if err != nil {
		return nil, err
	}
	events, err := d.loadEvents(ctx, from, ids)
	newest := make(map[string]*storedEvent, len(events))
	for _, event := range events {
		newest[event.Topic] = event
	}
	return newest, err
}

// pluck makes a list of one part of each item.
func pluck[T, Part any](items []T, part func(T) Part) []Part {
	parts := make([]Part, len(items))
	for i, item := range items {
		parts[i] = part(item)
	}
	return parts
}
