package dispatch

import (
	"context"
	"slices"
	"strings"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// packed is a watcher on its way into the database, in a third of the memory.
type packed struct {
	text         string // topic, id, channel, address and options, parted by a byte that none of them can hold
	identity     uint16 // the length of the first two
	unsubscribed bool
	place        int32 // in its run of an import
}

const (
	packedBytes = 24 // short of its text
	parting     = "\x00"
)

// pack needs a watcher whose texts have been checked.
func (w *Watcher) pack() packed {
	return packed{
		text:     w.Topic + parting + w.ID + parting + w.Channel + parting + w.Address + parting + w.options(),
		identity: uint16(len(w.Topic) + len(parting) + len(w.ID)), unsubscribed: w.Unsubscribed, //nolint:gosec // both are short
	}
}

// key sorts as the table does.
func (p packed) key() string { return p.text[:p.identity] }

var watchersTable = store.Table{
	Name: "watchers", Columns: []string{"topic", "name", "channel", "address", "options", "revision", "unsubscribed"},
	Conflict: `ON CONFLICT (topic, name, revision) DO UPDATE SET channel = excluded.channel, address = excluded.address,
		options = excluded.options, unsubscribed = (watchers.unsubscribed & 1) | excluded.unsubscribed`, // which clears flagGone
}

// unpacked has values for the tables watchers and audiences.
type unpacked struct{ watchers, audiences []any }

// unpack needs each watcher only once.
func unpack(revision int64, watchers ...packed) unpacked {
	values := make([]any, 0, len(watchersTable.Columns)*len(watchers))
	var audiences [][2]string // topic and channel
	var topic, channel any    // boxed once for all the rows that share them
	stamp := any(revision)
	for _, w := range watchers {
		var parts [5]string
		for i := range parts {
			parts[i], w.text, _ = strings.Cut(w.text, parting)
		}
		if topic != parts[0] || channel != parts[2] {
			if topic, channel = parts[0], parts[2]; channel != "" {
				audiences = append(audiences, [2]string{parts[0], parts[2]})
			}
		}
		values = append(values, topic, parts[1], channel, parts[3], parts[4], stamp, oneIf(w.unsubscribed)*flagUnsubscribed)
	}
	// One order keeps pages that are written side by side from deadlocking.
	slices.SortFunc(audiences, func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	rows := unpacked{watchers: values}
	for _, audience := range slices.Compact(audiences) {
		rows.audiences = append(rows.audiences, audience[0], audience[1])
	}
	return rows
}

func (r unpacked) insert(ctx context.Context, tx *store.Tx) error {
	if err := tx.Load(ctx, watchersTable, r.watchers); err != nil {
		return err
	}
	return tx.Insert(ctx, store.Insert{Into: "audiences (topic, channel)", Row: "(?, ?)", Then: "ON CONFLICT DO NOTHING"}, r.audiences, nil)
}
