package api

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ratewatch/ratewatch/dispatch"
)

// Retried counts the dead letters that will be sent again.
type Retried struct {
	Count int64 `json:"retried"`
}

func (s *server) deliveryRoutes() []route {
	filters := []string{"topic", "version", "watcher", "channel", "lane", "state"}
	return []route{
		{pattern: "GET /v1/deliveries", handle: answer(http.StatusOK, s.deliveries), query: slices.Concat(filters, []string{"dead", "after", "limit"})},
		{pattern: "GET /v1/deliveries/{id}", handle: answer(http.StatusOK, s.delivery)},
		{pattern: "POST /v1/deliveries/{id}/retry", handle: answer(http.StatusOK, s.retry)},
		{pattern: "POST /v1/deliveries/retry", handle: answer(http.StatusOK, s.retry), query: filters},
	}
}

func readFilter(r *http.Request) (filter dispatch.Filter, err error) {
	query := r.URL.Query()
	filter = dispatch.Filter{ID: r.PathValue("id"), Topic: query.Get("topic"), Watcher: query.Get("watcher"), Channel: query.Get("channel")}
	if text := query.Get("version"); text != "" {
		if filter.Version, err = positive("version", text); err != nil {
			return filter, err
		}
	}
	if text := query.Get("lane"); text != "" {
		if err := filter.Lane.UnmarshalText([]byte(text)); err != nil {
			return filter, invalid("lane: %v", err)
		}
	}
	if text := query.Get("dead"); text != "" {
		if filter.Dead, err = strconv.ParseBool(text); err != nil {
			return filter, invalid("dead must be true or false")
		}
	}
	for name := range strings.FieldsFuncSeq(query.Get("state"), func(r rune) bool { return r == ',' }) {
		var state dispatch.State
		if err := state.UnmarshalText([]byte(name)); err != nil {
			return filter, invalid("state: %v", err)
		}
		if !slices.Contains(filter.States, state) {
			filter.States = append(filter.States, state)
		}
	}
	return filter, nil
}

// filterQuery writes what readFilter reads.
func filterQuery(filter dispatch.Filter) url.Values {
	states := make([]string, len(filter.States))
	for i, state := range filter.States {
		states[i] = state.String()
	}
	query := pageQuery(filter.After, filter.Limit)
	for name, value := range map[string]string{
		"topic": filter.Topic, "watcher": filter.Watcher, "channel": filter.Channel, "lane": string(filter.Lane), "state": strings.Join(states, ","),
	} {
		query.Set(name, value)
	}
	if filter.Version != 0 {
		query.Set("version", strconv.FormatInt(filter.Version, 10))
	}
	if filter.Dead {
		query.Set("dead", "true")
	}
	return query
}

func (s *server) deliveries(r *http.Request) (Page[dispatch.Delivery], error) {
	return paged(r, func(d dispatch.Delivery) string { return d.ID }, func(after string, limit int) ([]dispatch.Delivery, error) {
		filter, err := readFilter(r)
		if err != nil {
			return nil, err
		}
		filter.After, filter.Limit = after, limit
		return s.Dispatcher.Deliveries(r.Context(), filter)
	})
}

func (s *server) delivery(r *http.Request) (dispatch.Delivery, error) {
	return s.Dispatcher.Delivery(r.Context(), r.PathValue("id"))
}

func (s *server) retry(r *http.Request) (retried Retried, err error) {
	filter, err := readFilter(r)
	if err == nil {
		retried.Count, err = s.Dispatcher.Retry(r.Context(), filter)
	}
	return retried, err
}
