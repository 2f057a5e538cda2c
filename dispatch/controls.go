package dispatch

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// Silence mutes the events whose labels it matches, on every node, until a time.
type Silence struct {
	ID int64 `json:"id"`
	// Matchers must all hold. In a value, * stands for any text.
	Matchers map[string]string `json:"matchers"`
	Comment  string            `json:"comment,omitempty"`
	Created  time.Time         `json:"created"`
	Until    time.Time         `json:"until"`
}

// Matches says whether the silence applies to an event with these labels.
func (s *Silence) Matches(labels map[string]string) bool {
	for name, pattern := range s.Matchers {
		if value, ok := labels[name]; !ok || !matches(pattern, value) {
			return false
		}
	}
	return true
}

// AddSilence stores a silence, and gives it back with its ID and time of creation.
func (d *Dispatcher) AddSilence(ctx context.Context, silence Silence) (Silence, error) {
	if err := checkLabels("matcher", silence.Matchers); err != nil {
		return Silence{}, err
	}
	switch {
	case len(silence.Matchers) == 0:
		return Silence{}, refuse(ErrInvalid, "a silence needs at least one matcher")
	case len(silence.Comment) > maxText:
		return Silence{}, refuse(ErrInvalid, "comment has %d bytes, and the limit is %d", len(silence.Comment), maxText)
	}
	matchers, err := encode(silence.Matchers)
	if err != nil {
		return Silence{}, err
	}
	err = d.db.Write(ctx, store.Prompt, func(tx *store.Tx) error {
		var active, now int64
		switch err := tx.Get(ctx, `SELECT count(*), {now} FROM silences WHERE ends > {now}`, nil, &active, &now); {
		case err != nil:
			return err
		case silence.Until.UnixMilli() <= now:
			return refuse(ErrInvalid, "a silence must end in the future")
		case active >= maxSilences:
			return refuse(ErrFull, "there are already %d silences, which is the limit", active)
		}
		silence.Created, silence.Until = instant(now), instant(silence.Until.UnixMilli())
		return tx.Get(ctx, `INSERT INTO silences (matchers, comment, created, ends) VALUES ($1, $2, $3, $4) RETURNING id`,
			[]any{string(matchers), storable(silence.Comment, maxText), now, silence.Until.UnixMilli()}, &silence.ID)
	})
	return silence, err
}

// RemoveSilence ends a silence now.
func (d *Dispatcher) RemoveSilence(ctx context.Context, id int64) error {
	removed, err := d.exec(ctx, store.Prompt, `UPDATE silences SET ends = {now} WHERE id = $1 AND ends > {now}`, id)
	if err == nil && removed == 0 {
		return refuse(ErrNotFound, "there is no silence %d", id)
	}
	return err
}

// Silences lists those in force, the first to end first.
func (d *Dispatcher) Silences(ctx context.Context) ([]Silence, error) {
	silences := []Silence{}
	err := d.db.Reader(store.Prompt).Run(ctx, readSilences(&silences))
	return silences, err
}

func readSilences(into *[]Silence) store.Statement {
	const query = `SELECT id, matchers, comment, created, ends FROM silences WHERE ends > {now} ORDER BY ends`
	return store.Statement{Query: query, Row: func(row store.Row) error {
		var silence Silence
		var matchers []byte
		var created, ends int64
		if err := row.Scan(&silence.ID, &matchers, &silence.Comment, &created, &ends); err != nil {
			return err
		}
		silence.Created, silence.Until = instant(created), instant(ends)
		err := json.Unmarshal(matchers, &silence.Matchers)
		*into = append(*into, silence)
		return err
	}}
}

func silenceOf(silences []Silence, event *storedEvent) *Silence {
	for i := range silences {
		if silences[i].Matches(event.Labels) {
			return &silences[i]
		}
	}
	return nil
}

// silenceDetail is stored with the deliveries that a silence holds back, and finds them when it ends.
func silenceDetail(id int64) string { return "silence " + strconv.FormatInt(id, 10) }

// Pause holds back the bulk or the low lane on every node, and across restarts, until Resume.
func (d *Dispatcher) Pause(ctx context.Context, lane Lane) error {
	return d.setPause(ctx, lane, true, `INSERT INTO pauses (lane) VALUES ($1) ON CONFLICT DO NOTHING`)
}

// Resume undoes Pause.
func (d *Dispatcher) Resume(ctx context.Context, lane Lane) error {
	return d.setPause(ctx, lane, false, `DELETE FROM pauses WHERE lane = $1`)
}

func (d *Dispatcher) setPause(ctx context.Context, lane Lane, paused bool, statement string) error {
	if lane != Bulk && lane != Low {
		return refuse(ErrInvalid, "only the bulk and low lanes can be paused")
	}
	if _, err := d.exec(ctx, store.Prompt, statement, lane.rank()); err != nil {
		return err
	}
	for _, out := range d.setup.Load().order {
		out.pumps[lane.rank()].paused.Store(paused)
	}
	d.wakeAll()
	return nil
}

func instant(milliseconds int64) time.Time { return time.UnixMilli(milliseconds).UTC() }

func span(milliseconds int64) time.Duration { return time.Duration(milliseconds) * time.Millisecond }
