package ledger

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/rules"
)

//go:embed migrations
var migrations embed.FS

// Migrate brings the alert tables up to date.
func Migrate(ctx context.Context, db *store.DB) error {
	return db.Migrate(ctx, "alert_versions", migrations)
}

// stillOpen is an open alert's resolved_at.
const stillOpen = int64(math.MaxInt64)

const (
	columns = "alerts (id, subject_hi, subject_lo, check_id, resolved_at, revision, due_at, rule, urgent, body)"
	oneRow  = "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
)

// Both statements leave out a row that another node wrote since it was read.
var (
	insertAlert = store.Insert{Into: columns, Row: oneRow, Then: "ON CONFLICT DO NOTHING RETURNING id"}
	swapAlert   = store.Insert{Into: columns, Row: oneRow, Then: `ON CONFLICT (id) DO UPDATE
		SET resolved_at = excluded.resolved_at, revision = excluded.revision, due_at = excluded.due_at, urgent = excluded.urgent, body = excluded.body
		WHERE alerts.revision = excluded.revision - 1 RETURNING id`}
)

// row is a change ready to write. It is made outside the transaction, which holds up other writers.
type row struct {
	*waiting
	values  []any
	event   *dispatch.Event
	stored  *alerts.Alert // the store's latest alert for the key, once known
	written bool
	settled bool
}

func rowValues(a *alerts.Alert) []any {
	body, _ := json.Marshal(a) // every field encodes
	return []any{
		a.ID, int64(a.SubjectID.Hi), int64(a.SubjectID.Lo), int64(a.Check.ID), cmp.Or(a.ResolvedAt, stillOpen), a.Revision,
		a.AboveUntil + int64(a.Check.Cooldown), a.Check.Rule, a.Check.Lane == rules.Critical && !a.Check.DryRun, string(body),
	}
}

func decode(body []byte) (*alerts.Alert, error) {
	var alert alerts.Alert
	if err := json.Unmarshal(body, &alert); err != nil || alert.Check == nil {
		return nil, fmt.Errorf("a stored alert is damaged: %w", cmp.Or(err, sql.ErrNoRows))
	}
	return &alert, nil
}

// readAlerts runs a query whose one column is the body.
func readAlerts(ctx context.Context, from store.Querier, query string, args ...any) ([]*alerts.Alert, error) {
	bodies, err := store.Column[[]byte](ctx, from, query, args...)
	found := make([]*alerts.Alert, len(bodies))
	for i := 0; i < len(bodies) && err == nil; i++ {
		found[i], err = decode(bodies[i])
	}
	return found, err
}

// latest is a stored row that a change must be weighed against.
type latest struct {
	id, revision, resolvedAt int64
	body                     []byte
}

// readLatest leaves out, for a firing, the alerts that ended before the clock stepped back. They would seem to cover it.
func readLatest(ctx context.Context, tx *store.Tx, rows []row, now int64) (map[alerts.Key]latest, error) {
	subjects, since, firing := make([]int64, len(rows)), stillOpen, make(map[alerts.Key]bool, len(rows))
	for i, r := range rows {
		subjects[i], since, firing[r.Key()] = int64(r.SubjectID.Hi), min(since, r.BreachedAt), r.Kind == alerts.Fired
	}
	found := make(map[alerts.Key]latest)
	err := tx.Each(ctx, `SELECT subject_hi, subject_lo, check_id, id, revision, resolved_at, body FROM alerts
		WHERE subject_hi {in $1} AND resolved_at >= $2`, []any{subjects, since}, func(result store.Row) error {
		var hi, lo, check int64
		var l latest
		err := result.Scan(&hi, &lo, &check, &l.id, &l.revision, &l.resolvedAt, &l.body)
		key, future := keyOf(check, hi, lo), l.resolvedAt != stillOpen && l.resolvedAt > now+int64(time.Second)
		if l.resolvedAt > found[key].resolvedAt && (!future || !firing[key]) {
			found[key] = l
		}
		return err
	})
	return found, err
}

// weigh settles a row without writing if the store has moved on from what the change was based on.
func (r *row) weigh(l latest) (err error) {
	r.stored, r.written, r.settled = nil, false, false
	if l.id == r.ID && l.revision == r.Revision-1 {
		return nil
	}
	if l.body != nil {
		if r.stored, err = decode(l.body); err != nil {
			return err
		}
	}
	r.settled = r.Kind != alerts.Fired || r.stored != nil && r.stored.Covers(r.BreachedAt)
	return nil
}

// again gives an unsettled change for another attempt. A firing takes a new id, in case another node has its own.
func (r *row) again() *waiting {
	if r.Kind != alerts.Fired {
		return r.waiting
	}
	next := &waiting{Change: r.Change}
	next.ID += 1 + rand.Int64N(int64(time.Millisecond))
	r.logged.Store(true)
	return next
}

// write stores the changes that still stand, and gives their events. A row that loses a race with another
// node stays unsettled, and is weighed again next time.
func (l *Ledger) write(ctx context.Context, tx *store.Tx, rows []row) ([]dispatch.Event, error) {
	found, err := readLatest(ctx, tx, rows, l.now())
	if err != nil {
		return nil, err
	}
	values, byID := map[store.Insert][]any{}, make(map[int64]*row, len(rows))
	for i := range rows {
		r := &rows[i]
		if err := r.weigh(found[r.Key()]); err != nil {
			return nil, err
		}
		r.early = !r.settled && l.outpaces(&r.Change, found[r.Key()].body)
		if !r.settled && !r.early && !l.mayBeStale(&r.Change) { // this transaction may have waited out an outage
			statement := swapAlert
			if r.Kind == alerts.Fired {
				statement = insertAlert
			}
			values[statement], byID[r.ID] = append(values[statement], r.values...), r
		}
	}
	for _, statement := range []store.Insert{swapAlert, insertAlert} {
		if err := tx.Insert(ctx, statement, values[statement], func(result store.Row) error {
			var id int64
			err := result.Scan(&id)
			if r := byID[id]; r != nil {
				r.stored, r.written, r.settled = &r.Alert, true, true
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	var events []dispatch.Event
	for _, r := range rows {
		if r.written && r.event != nil {
			events = append(events, *r.event)
		}
	}
	return events, nil
}

// lockOrder sorts rows the same way on every node, so that two batches do not wait for each other.
func lockOrder(rows []row) {
	slices.SortFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.SubjectID.Hi, b.SubjectID.Hi), cmp.Compare(a.SubjectID.Lo, b.SubjectID.Lo), cmp.Compare(a.Check.ID, b.Check.ID))
	})
}
