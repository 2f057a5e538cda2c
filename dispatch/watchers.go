package dispatch

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// present is the revision that sees every change so far.
const present = math.MaxInt64

// In these fragments $1 is a topic, $2 a revision, and w a row of watchers.
const (
	sqlHidden  = `(SELECT revision FROM imports WHERE visible IS NULL OR visible > $2)`
	sqlVisible = `w.revision <= $2 AND w.revision NOT IN ` + sqlHidden
	sqlNewer   = `(SELECT 1 FROM watchers n WHERE n.topic = w.topic AND n.name = w.name AND n.revision > w.revision
		AND n.revision <= $2 AND n.revision NOT IN ` + sqlHidden + ` LIMIT 1) IS NOT NULL`
	sqlMember = `w.topic = $1 AND w.channel <> '' AND ` + sqlVisible + ` AND NOT ` + sqlNewer
)

// loadWatchers gives watchers as they were at a revision. One who had left has no channel.
func loadWatchers(ctx context.Context, from store.Querier, topic string, revision int64, ids []string) (map[string]*Watcher, error) {
	const query = `SELECT name, channel, address, options, unsubscribed, revision
		FROM {texts $3} {probe watchers w ON w.topic = $1 AND w.name = list.value} WHERE ` + sqlVisible
	watchers := make(map[string]*Watcher, len(ids))
	var read Watcher
	var options string
	var flag int64
	into := []any{&read.ID, &read.Channel, &read.Address, &options, &flag, &read.revision}
	return watchers, from.Each(ctx, query, []any{topic, revision, ids}, func(row store.Row) error {
		if err := row.Scan(into...); err != nil {
			return err
		}
		watcher, other := read, watchers[read.ID]
		watcher.Topic, watcher.Gone = topic, flag == flagGone
		watcher.Unsubscribed = flag == flagUnsubscribed || other != nil && other.Unsubscribed
		if other != nil && other.revision > watcher.revision {
			other.Unsubscribed = watcher.Unsubscribed
			return nil
		}
		watchers[read.ID] = &watcher
		return watcher.setOptions(options)
	})
}

func findWatcher(ctx context.Context, from store.Querier, topic, id string) (Watcher, error) {
	if err := checkIdentity(topic, id); err != nil {
		return Watcher{}, err
	}
	watchers, err := loadWatchers(ctx, from, topic, present, []string{id})
	if err != nil {
		return Watcher{}, err
	}
	if watchers[id] == nil || watchers[id].Channel == "" {
		return Watcher{}, refuse(ErrNotFound, "%s has no watcher %q", topic, id)
	}
	return *watchers[id], nil
}

// Watcher looks one watcher up.
func (d *Dispatcher) Watcher(ctx context.Context, topic, id string) (Watcher, error) {
	return findWatcher(ctx, d.db.Reader(store.Prompt), topic, id)
}

// Watchers lists a topic's watchers in order of id, from the one after the given id.
func (d *Dispatcher) Watchers(ctx context.Context, topic, after string, limit int) ([]Watcher, error) {
	if err := cmp.Or(checkName("topic", topic, maxTopic), checkGiven("after", after)); err != nil {
		return nil, err
	}
	return d.members(ctx, topic, present, after, limit)
}

func (d *Dispatcher) members(ctx context.Context, topic string, revision int64, after string, limit int) ([]Watcher, error) {
	from := d.db.Reader(store.Normal)
	ids, err := store.Column[string](ctx, from, `SELECT name FROM watchers w WHERE `+sqlMember+` AND w.name > $3 ORDER BY name LIMIT $4`,
		topic, revision, after, pageSize(limit))
	if err != nil {
		return nil, err
	}
	found, err := loadWatchers(ctx, from, topic, revision, ids)
	watchers := make([]Watcher, 0, len(ids))
	for _, id := range ids {
		if found[id] != nil {
			watchers = append(watchers, *found[id])
		}
	}
	return watchers, err
}

// Audience lists who was eligible for an event, as they were then, in order of id, from the one after the given id.
func (d *Dispatcher) Audience(ctx context.Context, topic string, version int64, after string, limit int) ([]Watcher, error) {
	if err := cmp.Or(checkName("topic", topic, maxTopic), checkGiven("after", after)); err != nil {
		return nil, err
	}
	from := d.db.Reader(store.Prompt)
	var id int64
	if err := from.Get(ctx, `SELECT id FROM events WHERE topic = $1 AND version = $2`, []any{topic, version}, &id); err != nil && !errors.Is(err, sql.ErrNoRows) {
		return nil, err
	}
	events, err := d.loadEvents(ctx, from, []int64{id})
	if err != nil {
		return nil, err
	}
	event := events[id]
	if event == nil {
		return nil, refuse(ErrNotFound, "version %d of %s was never published, or is past retention", version, topic)
	}
	watchers := []Watcher{}
	for _, audience := range event.Audience {
		some, err := d.members(ctx, audience.Topic, event.revision, after, limit)
		if err != nil {
			return nil, err
		}
		if audience.Shared {
			watchers = append(watchers, some...)
		} else {
			watchers = append(some, watchers...)
		}
	}
	slices.SortStableFunc(watchers, func(a, b Watcher) int { return strings.Compare(a.ID, b.ID) })
	watchers = slices.CompactFunc(watchers, func(a, b Watcher) bool { return a.ID == b.ID })
	return watchers[:min(len(watchers), pageSize(limit))], nil
}

// PutWatcher adds a watcher, or replaces the one with the same topic and id. It hears of events from now on.
func (d *Dispatcher) PutWatcher(ctx context.Context, watcher Watcher) error {
	if err := d.setup.Load().checkWatcher(&watcher); err != nil {
		return err
	}
	return d.revise(ctx, func(tx *store.Tx, revision int64) error {
		return unpack(revision, watcher.pack()).insert(ctx, tx)
	})
}

// UpdateWatcher changes a watcher in one step, and gives the result. Change cannot alter the topic or the id.
func (d *Dispatcher) UpdateWatcher(ctx context.Context, topic, id string, change func(*Watcher)) (Watcher, error) {
	var watcher Watcher
	err := d.revise(ctx, func(tx *store.Tx, revision int64) (err error) {
		if watcher, err = findWatcher(ctx, tx, topic, id); err != nil {
			return err
		}
		unsubscribed := watcher.Unsubscribed
		change(&watcher)
		watcher.Topic, watcher.ID, watcher.Gone = topic, id, false
		if err := d.setup.Load().checkWatcher(&watcher); err != nil {
			return err
		}
		if unsubscribed && !watcher.Unsubscribed { // any other change must spare the rows of an import under way
			tx.Queue(sqlSetUnsubscribed, topic, id, 0)
		}
		return unpack(revision, watcher.pack()).insert(ctx, tx)
	})
	return watcher, err
}

// RemoveWatcher ends a subscription. Deliveries that still wait for the watcher are skipped.
func (d *Dispatcher) RemoveWatcher(ctx context.Context, topic, id string) error {
	return d.revise(ctx, func(tx *store.Tx, revision int64) error {
		if _, err := findWatcher(ctx, tx, topic, id); err != nil {
			return err
		}
		return unpack(revision, (&Watcher{Topic: topic, ID: id}).pack()).insert(ctx, tx)
	})
}

const sqlSetUnsubscribed = `UPDATE watchers SET unsubscribed = $3 WHERE topic = $1 AND name = $2`

// Unsubscribe records a watcher's own wish to hear no more of a topic. It is harmless twice, or for someone unknown.
func (d *Dispatcher) Unsubscribe(ctx context.Context, topic, id string) error {
	if err := checkIdentity(topic, id); err != nil {
		return err
	}
	_, err := d.exec(ctx, store.Prompt, sqlSetUnsubscribed, topic, id, flagUnsubscribed)
	return err
}

// revise runs a change under the next revision. The row that it locks makes revisions commit in order.
func (d *Dispatcher) revise(ctx context.Context, change func(tx *store.Tx, revision int64) error) error {
	return d.db.Write(ctx, store.Prompt, func(tx *store.Tx) error {
		var revision int64
		if err := tx.Get(ctx, `UPDATE installation SET revision = revision + 1 RETURNING revision`, nil, &revision); err != nil {
			return err
		}
		return change(tx, revision)
	})
}
