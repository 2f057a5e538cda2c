package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/alerts/ledger"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/rules"
)

// Alert is what a webhook says of an alert, and how it has gone since.
type Alert struct {
	ledger.Data
	BreachedAt    time.Time `json:"breached_at"` // the latest breach
	SilencedUntil time.Time `json:"silenced_until,omitzero"`
	History       []Point   `json:"history"`
}

// Point is the highest count from a time until the next point.
type Point struct {
	Time  time.Time `json:"time"`
	Count int64     `json:"count"`
}

// Alerts is a page of alerts, and how many are firing in all.
type Alerts struct {
	Page[Alert]
	Open int64 `json:"open"`
}

const alertCursor = "%x-%x"

func (s *server) alertRoutes() []route {
	return []route{
		{pattern: "GET /v1/alerts", handle: answer(http.StatusOK, s.alerts), query: []string{"state", "urgent", "rule", "key", "after", "limit"}},
		{pattern: "GET /v1/alerts/{id}", handle: answer(http.StatusOK, s.alert)},
	}
}

func readAlertQuery(r *http.Request) (q ledger.Query, err error) {
	query := r.URL.Query()
	state := cmp.Or(query.Get("state"), "firing")
	if q.Resolved = state == "resolved"; !q.Resolved && state != "firing" {
		return q, invalid("state must be firing or resolved")
	}
	urgent := cmp.Or(query.Get("urgent"), "false")
	if q.Urgent = urgent == "true"; !q.Urgent && urgent != "false" {
		return q, invalid("urgent must be true or false")
	}
	if q.Rule = query.Get("rule"); !utf8.ValidString(q.Rule) || strings.Contains(q.Rule, "\x00") {
		return q, invalid("rule must be text")
	}
	if text := query.Get("key"); text != "" {
		if q.Key, err = rules.ParseKey(text); err != nil {
			return q, invalid("key: %v", err)
		}
	}
	if text := query.Get("after"); text != "" {
		q.After = &ledger.Cursor{}
		if _, err := fmt.Sscanf(text, alertCursor, &q.After.ResolvedAt, &q.After.ID); err != nil {
			return q, invalid(`after must be the "next" of the page before`)
		}
	}
	q.Limit, err = readLimit(r)
	return q, err
}

func (s *server) alerts(r *http.Request) (page Alerts, err error) {
	query, err := readAlertQuery(r)
	if err != nil {
		return page, err
	}
	found, err := s.Alerts.List(r.Context(), query)
	if err != nil {
		return page, err
	}
	silences, err := s.Dispatcher.Silences(r.Context())
	if err != nil {
		return page, err
	}
	page.Items = make([]Alert, len(found))
	for i, alert := range found {
		page.Items[i] = present(alert, silences)
	}
	if len(found) == query.Limit {
		last := found[len(found)-1]
		page.Next = fmt.Sprintf(alertCursor, last.ResolvedAt, last.ID)
	}
	page.Open, err = s.Alerts.CountOpen(r.Context())
	return page, err
}

func (s *server) alert(r *http.Request) (Alert, error) {
	id, err := ledger.ParseID(r.PathValue("id"))
	if err != nil {
		return Alert{}, invalid("id must be an alert's id, which is 16 hex digits")
	}
	alert, err := s.Alerts.Get(r.Context(), id)
	if errors.Is(err, dispatch.ErrNotFound) {
		return Alert{}, refuse(http.StatusNotFound, "there is no alert %s; it may be past retention", ledger.FormatID(id))
	} else if err != nil {
		return Alert{}, err
	}
	silences, err := s.Dispatcher.Silences(r.Context())
	return present(alert, silences), err
}

// present takes the silences in the order that they end.
func present(alert *alerts.Alert, silences []dispatch.Silence) Alert {
	shown := Alert{Data: ledger.DataOf(alert), BreachedAt: instant(alert.BreachedAt), History: make([]Point, len(alert.History))}
	for i, point := range alert.History {
		shown.History[i] = Point{instant(point.Time), point.Count}
	}
	labels := shown.Labels()
	for _, silence := range silences {
		if alert.ResolvedAt == 0 && silence.Matches(labels) {
			shown.SilencedUntil = silence.Until
		}
	}
	return shown
}

func instant(nanos int64) time.Time { return time.Unix(0, nanos).UTC().Truncate(time.Millisecond) }
