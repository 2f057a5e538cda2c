package ledger

import (
	"context"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/store"
	"github.com/ratewatch/ratewatch/rules"
)

// Query selects alerts, latest first: open ones by when they fired, resolved ones by when they resolved.
type Query struct {
	Resolved bool
	Urgent   bool      // only those in the critical lane that are no dry run
	Rule     string    // optional
	Key      rules.Key // optional
	After    *Cursor   // nil for the first page
	Limit    int
}

// Cursor is the last alert of a page.
type Cursor struct{ ResolvedAt, ID int64 }

// Book reads the alerts of every node.
type Book struct {
	DB      *store.DB
	Tracker *alerts.Tracker
}

// List gives a page of alerts.
func (b Book) List(ctx context.Context, q Query) ([]*alerts.Alert, error) {
	from, to, id := stillOpen, stillOpen, stillOpen
	if q.Resolved {
		from, to = 0, stillOpen-1
	}
	if q.After != nil {
		if id = q.After.ID; q.Resolved {
			to = min(to, q.After.ResolvedAt)
		}
	}
	page := ` resolved_at >= $1 AND resolved_at <= $2 AND (resolved_at, id) < ($2, $3) AND (rule = $4 OR $4 = '')
		ORDER BY resolved_at DESC, id DESC LIMIT $5`
	if q.Urgent {
		page = ` urgent AND` + page // not a parameter, so that the planner sees that the index of urgent alerts will do
	}
	query, args := `SELECT body FROM alerts WHERE`+page, []any{from, to, id, q.Rule, q.Limit}
	if q.Key != 0 {
		// The fence makes the planner start from the key, rather than walk every alert in order.
		query = `WITH own AS MATERIALIZED (SELECT id, resolved_at, rule, urgent, body FROM alerts WHERE subject_hi = $6) SELECT body FROM own WHERE` + page
		args = append(args, int64(q.Key))
	}
	return b.read(ctx, query, args...)
}

// Get finds one alert, or gives dispatch.ErrNotFound.
func (b Book) Get(ctx context.Context, id int64) (*alerts.Alert, error) {
	found, err := b.read(ctx, `SELECT body FROM alerts WHERE id = $1`, id)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, dispatch.ErrNotFound
	}
	return found[0], nil
}

// CountOpen counts the alerts that are firing.
func (b Book) CountOpen(ctx context.Context) (open int64, err error) {
	err = b.DB.Reader(store.Normal).Get(ctx, `SELECT count(*) FROM alerts WHERE resolved_at = $1`, []any{stillOpen}, &open)
	return open, err
}

// read prefers this node's own knowledge of an open alert, since rows are brought up to date only now and then.
func (b Book) read(ctx context.Context, query string, args ...any) ([]*alerts.Alert, error) {
	found, err := readAlerts(ctx, b.DB.Reader(store.Normal), query, args...)
	if err != nil {
		return nil, err
	}
	for i, stored := range found {
		if live, ok := b.Tracker.Live(stored.Key()); ok && stored.ResolvedAt == 0 && live.ID == stored.ID && live.BreachedAt >= stored.BreachedAt {
			found[i] = &live
		}
	}
	return found, nil
}
