package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// Delivery is one event to one recipient by one channel.
type Delivery struct {
	ID          string    `json:"id"` // the message id that the provider gets
	Topic       string    `json:"topic"`
	Version     int64     `json:"version"`
	Type        string    `json:"type"`
	Summary     string    `json:"summary"`
	Watcher     string    `json:"watcher,omitempty"` // empty for the channel's own destination
	Channel     string    `json:"channel"`
	Lane        Lane      `json:"lane"`
	State       State     `json:"state"`
	Attempts    int       `json:"attempts"`
	Unknowns    int       `json:"unknowns"`         // attempts that may or may not have arrived
	Detail      string    `json:"detail,omitempty"` // of the last attempt or decision
	Explanation string    `json:"explanation"`      // a sentence on where it stands and why
	Created     time.Time `json:"created"`
	NextAttempt time.Time `json:"next_attempt,omitzero"`
	Ended       time.Time `json:"ended,omitzero"`
}

// Filter selects deliveries. Its zero value selects all.
type Filter struct {
	ID      string
	Topic   string
	Version int64
	Watcher string
	Channel string
	Lane    Lane
	States  []State
	Dead    bool   // only dead letters
	After   string // the ID of the last delivery on the page before
	Limit   int    // default 100, at most MaxPage
}

func (d *Dispatcher) messageID(id int64) string {
	return "msg_" + d.name + "_" + strconv.FormatInt(id, 10)
}

func (d *Dispatcher) rowID(messageID string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(messageID, "msg_"+d.name+"_"), 10, 64)
	if err != nil || d.messageID(id) != messageID {
		return 0, noDelivery(messageID)
	}
	return id, nil
}

func noDelivery(id string) error {
	return refuse(ErrNotFound, "there is no delivery %q; it may be past retention", storable(id, maxName))
}

// selection is a WHERE clause on deliveries d, with its arguments.
type selection struct {
	where string
	args  []any
}

// and adds a condition, in which %s stands for the value.
func (s *selection) and(wanted bool, condition string, value any) {
	if wanted {
		s.args = append(s.args, value)
		s.where += " AND " + fmt.Sprintf(condition, "$"+strconv.Itoa(len(s.args)))
	}
}

func (d *Dispatcher) selection(filter *Filter) (s selection, err error) {
	if err := checkGiven("a filter", filter.Topic, filter.Watcher, filter.Channel); err != nil {
		return s, err
	}
	var id int64
	if filter.ID != "" {
		if id, err = d.rowID(filter.ID); err != nil {
			return s, err
		}
	}
	s.where = "1 = 1"
	if filter.Dead || len(filter.States) > 0 && slices.Min(filter.States) >= Failed {
		s.where = "d.state >= " + sqlFailed
	}
	s.and(filter.ID != "", "d.id = %s", id)
	s.and(filter.Topic != "", "d.topic = %s", filter.Topic)
	s.and(filter.Version != 0, "(SELECT version FROM events WHERE id = d.event) = %s", filter.Version)
	s.and(filter.Watcher != "", "d.recipient = %s", filter.Watcher)
	s.and(filter.Channel != "", "d.channel = %s", filter.Channel)
	s.and(filter.Lane != "", "d.lane = %s", filter.Lane.rank())
	s.and(len(filter.States) > 0, "d.state {in %s}", pluck(filter.States, func(s State) int64 { return int64(s) }))
	return s, nil
}

// Deliveries lists the newest first; or, within a topic, by recipient and version.
func (d *Dispatcher) Deliveries(ctx context.Context, filter Filter) ([]Delivery, error) {
	s, err := d.selection(&filter)
	if err != nil {
		return nil, err
	}
	order, after := "d.id DESC", "d.id < %s"
	if filter.Topic != "" {
		order, after = "d.recipient, d.slot", "(d.recipient, d.slot) > (SELECT recipient, slot FROM deliveries WHERE id = %s)"
	}
	if filter.After != "" {
		id, err := d.rowID(filter.After)
		if err != nil {
			return nil, refuse(ErrInvalid, "after is not the id of a delivery")
		}
		s.and(true, after, id)
	}
	from := d.db.Reader(store.Normal)
	rows, err := store.All(ctx, from, `SELECT id, event, audience, recipient, channel, lane, state, coalesce(queue, -1), due, attempts, doubts, created, detail
		FROM deliveries d WHERE `+s.where+` ORDER BY `+order+` LIMIT $`+strconv.Itoa(len(s.args)+1), append(s.args, pageSize(filter.Limit)),
		func(r *deliveryRow) []any {
			return []any{&r.id, &r.event, &r.audience, &r.Watcher, &r.Channel, &r.lane, &r.State, &r.queue, &r.due, &r.Attempts, &r.Unknowns, &r.created, &r.Detail}
		})
	if err != nil {
		return nil, err
	}
	events, err := d.loadEvents(ctx, from, pluck(rows, func(r deliveryRow) int64 { return r.event }))
	return pluck(rows, func(r deliveryRow) Delivery { return d.present(r, cmp.Or(events[r.event], &storedEvent{})) }), err
}

// Delivery looks one up by its message id.
func (d *Dispatcher) Delivery(ctx context.Context, id string) (Delivery, error) {
	if id == "" {
		return Delivery{}, noDelivery(id)
	}
	found, err := d.Deliveries(ctx, Filter{ID: id})
	if err != nil || len(found) == 0 {
		return Delivery{}, cmp.Or(err, noDelivery(id))
	}
	return found[0], nil
}

type deliveryRow struct {
	Delivery
	id, event, due, created int64
	audience, lane          int
	queue                   queue
}

var explanations = [...]string{
	Pending:    "It waits for its turn",
	Sending:    "A node is sending it",
	Accepted:   "The provider accepted it",
	Delivered:  "A receipt says that it arrived",
	Superseded: "A later version took its place",
	Silenced:   "It was silenced",
	Merged:     "A digest accounts for it",
	Skipped:    "It was not sent",
	Failed:     "The provider refused it",
	Unknown:    "A request went out and no answer came, so it may or may not have arrived",
	Expired:    "It was not accepted within the channel's max_age",
	Dropped:    "It was not tried, because the backlog had reached max_backlog",
}

func (d *Dispatcher) present(row deliveryRow, event *storedEvent) Delivery {
	delivery := row.Delivery
	delivery.ID, delivery.Lane, delivery.Created = d.messageID(row.id), lanes[row.lane], instant(row.created)
	delivery.Topic, delivery.Version, delivery.Type, delivery.Summary = event.Topic, event.Version, event.Type, event.Summary
	if row.audience < 0 {
		delivery.Watcher = ""
	}
	why := explanations[row.State]
	switch out := d.setup.Load().outlets[row.Channel]; {
	case row.queue == noQueue:
		delivery.Ended = instant(row.due)
	case row.queue == queueRefresh:
		why, delivery.NextAttempt = why+", and it is repeated while its episode is open", instant(row.due)
	case row.State != Pending:
	case out == nil:
		why = "It waits for its channel, which this node's configuration does not have"
	case out.pumps[row.lane].paused.Load():
		why = "It waits for its lane to be resumed"
	case row.queue == queueParked:
		why = "It waits behind an earlier version for the same recipient"
	case row.queue == queueUnsorted && row.Detail != "":
		why = "It waits for its turn, now that a silence has ended"
	case row.queue == queueRetry:
		why, delivery.NextAttempt = "It waits to be tried again", instant(row.due)
	}
	if row.Detail != "" {
		why += ": " + row.Detail
	}
	delivery.Explanation = why + "."
	return delivery
}

// Retry gives the dead letters that a filter selects a new life under the same ids, and counts them. It ignores After
// and Limit. It leaves out the opening of an episode whose end has gone out, which nothing would close again.
// A filter with an ID gets ErrNotFound or ErrConflict in place of a count of zero.
func (d *Dispatcher) Retry(ctx context.Context, filter Filter) (int64, error) {
	filter.Dead = true
	s, err := d.selection(&filter)
	if err != nil {
		return 0, err
	}
	s.and(true, "d.id > %s", int64(0))
	var total int64
	for {
		ids, err := store.Column[int64](ctx, d.db.Reader(store.Normal), `SELECT id FROM deliveries d WHERE `+s.where+` ORDER BY id LIMIT 1000`, s.args...)
		if err != nil {
			return total, err
		}
		if len(ids) == 0 {
			break
		}
		revived, err := d.revive(ctx, ids)
		if total += revived; err != nil {
			return total, err
		}
		s.args[len(s.args)-1] = ids[len(ids)-1]
	}
	d.wakeAll()
	if total > 0 || filter.ID == "" {
		return total, nil
	}
	delivery, err := d.Delivery(ctx, filter.ID)
	if err == nil && delivery.State >= Failed {
		return 0, refuse(ErrConflict, "delivery %s cannot be retried: a later event of its episode has been dealt with", filter.ID)
	}
	return 0, cmp.Or(err, refuse(ErrConflict, "delivery %s is %s, and only dead letters can be retried", filter.ID, delivery.State))
}

// revive sends what was never tried through the sorter where the channel folds storms, so that a retry makes none.
// An episode that has gone on without it stays as it is, since its end might not be folded too.
func (d *Dispatcher) revive(ctx context.Context, ids []int64) (revived int64, err error) {
	const (
		successors = `SELECT 1 FROM deliveries n WHERE n.topic = d.topic AND n.recipient = d.recipient AND n.slot > d.slot`
		reset      = `UPDATE deliveries AS d SET state = ` + sqlPending + `, created = {now}, accepted = 0, epoch = epoch + 1, `
		dead       = ` WHERE id {in $1} AND state >= ` + sqlFailed + ` AND NOT ((SELECT phase FROM events WHERE id = d.event) <> '' AND (` + successors + `
			AND n.state IN (` + sqlSending + `, ` + sqlAccepted + `, ` + sqlDelivered + `, ` + sqlSilenced + `, ` + sqlMerged + `, ` + sqlUnknown + `) LIMIT 1) IS NOT NULL)`
	)
	folding := []string{}
	for _, out := range d.setup.Load().order {
		if out.channel.Load().Storm != StormNone {
			folding = append(folding, out.name)
		}
	}
	err = d.db.Write(ctx, store.Normal, func(tx *store.Tx) error {
		sorted, err := tx.Exec(ctx, reset+`queue = `+sqlUnsorted+`, due = created, detail = ''`+dead+` AND channel {in $2} AND audience < 0 AND attempts = 0
			AND (`+successors+` AND (n.attempts > 0 OR n.queue <> `+sqlUnsorted+`) LIMIT 1) IS NULL`, ids, folding)
		if err != nil {
			return err
		}
		others, err := tx.Exec(ctx, reset+`queue = `+sqlRetry+`, due = {now}`+dead, ids)
		revived = sorted + others
		return err
	})
	return revived, err
}

// Receipt records a provider's word that a message was Delivered or has Failed. Delivered is final, so a receipt
// is harmless before the provider's answer, long after it, or twice. It gives the delivery as it then stands.
func (d *Dispatcher) Receipt(ctx context.Context, messageID string, state State, detail string) (Delivery, error) {
	if state != Delivered && state != Failed {
		return Delivery{}, refuse(ErrInvalid, "a receipt says delivered or failed")
	}
	id, err := d.rowID(messageID)
	if err != nil {
		return Delivery{}, err
	}
	// The new epoch fences out the attempt that may still be in flight.
	_, err = d.exec(ctx, store.Prompt, `UPDATE deliveries SET state = $2, detail = $3, queue = NULL, due = {now}, epoch = epoch + 1
		WHERE id = $1 AND attempts > 0 AND state NOT IN ($2, `+sqlDelivered+`)`, id, int64(state), storable(detail, maxDetail))
	if err != nil {
		return Delivery{}, err
	}
	return d.Delivery(ctx, messageID)
}
