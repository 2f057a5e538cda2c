package api

import (
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/propagation"

	"github.com/ratewatch/ratewatch/alerts/ledger"
	"github.com/ratewatch/ratewatch/dispatch"
)

func (s *server) eventRoutes() []route {
	return []route{
		{pattern: "POST /v1/events", handle: answer(http.StatusAccepted, s.publish)},
		{pattern: "GET /v1/fanouts", handle: answer(http.StatusOK, s.fanouts), query: []string{"limit"}},
		{pattern: "GET /v1/topics/{topic}", handle: onEvents(answer(http.StatusOK, s.progress))},
		{pattern: "GET /v1/topics/{topic}/versions/{version}/audience", handle: onEvents(answer(http.StatusOK, s.audience)), query: []string{"after", "limit"}},
	}
}

// onEvents refuses the topics that have watchers but never an event of their own.
func onEvents(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		for _, prefix := range ledger.ReservedTopics {
			if prefix != alertTopic && strings.HasPrefix(r.PathValue("topic"), prefix) {
				return invalid("topics that begin with %q only select who hears of alerts: ask for alert.ID, with the alert's id", prefix)
			}
		}
		return next(w, r)
	}
}

func (s *server) publish(r *http.Request) (dispatch.Published, error) {
	publication, err := readJSON[dispatch.Publication](r)
	if err != nil {
		return dispatch.Published{}, err
	}
	// Going through the propagator stores the header only if it is well formed.
	w3c, checked := propagation.TraceContext{}, propagation.MapCarrier{}
	w3c.Inject(w3c.Extract(r.Context(), propagation.HeaderCarrier(r.Header)), checked)
	publication.TraceParent = checked["traceparent"]
	return s.Dispatcher.Publish(r.Context(), publication)
}

func (s *server) fanouts(r *http.Request) (Page[dispatch.Progress], error) {
	limit, err := readLimit(r)
	if err != nil {
		return Page[dispatch.Progress]{}, err
	}
	return whole(s.Dispatcher.Fanouts(r.Context(), limit))
}

func (s *server) progress(r *http.Request) (dispatch.Progress, error) {
	return s.Dispatcher.Progress(r.Context(), r.PathValue("topic"))
}

func (s *server) audience(r *http.Request) (Page[dispatch.Watcher], error) {
	return paged(r, watcherID, func(after string, limit int) ([]dispatch.Watcher, error) {
		version, err := positive("version", r.PathValue("version"))
		if err != nil {
			return nil, err
		}
		return s.Dispatcher.Audience(r.Context(), r.PathValue("topic"), version, after, limit)
	})
}
