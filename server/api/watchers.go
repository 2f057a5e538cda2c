package api

import (
	"net/http"

	"github.com/ratewatch/ratewatch/dispatch"
)

// Subscription is what is said of a watcher to add one.
type Subscription struct {
	Channel string `json:"channel"`
	Address string `json:"address"`
	Secret  string `json:"secret,omitempty"`
	dispatch.Preferences
}

// amendment is a JSON merge patch, once decoded over the watcher's present values.
type amendment struct {
	Subscription
	Unsubscribed bool `json:"unsubscribed"`
}

func (s Subscription) apply(w *dispatch.Watcher) {
	w.Channel, w.Address, w.Secret, w.Preferences = s.Channel, s.Address, s.Secret, s.Preferences
}

func (s *server) watcherRoutes() []route {
	const one = " /v1/topics/{topic}/watchers/{id}"
	return []route{
		{pattern: "GET /v1/topics/{topic}/watchers", handle: onTopic(answer(http.StatusOK, s.watchers)), query: []string{"after", "limit"}},
		{pattern: "GET" + one, handle: onTopic(answer(http.StatusOK, s.watcher))},
		{pattern: "PUT" + one, handle: onTopic(answer(http.StatusOK, s.putWatcher))},
		{pattern: "PATCH" + one, handle: onTopic(answer(http.StatusOK, s.patchWatcher))},
		{pattern: "DELETE" + one, handle: onTopic(act(s.removeWatcher))},
		{pattern: "POST /v1/watchers/import", handle: s.importWatchers, query: []string{"topic", "channel"}},
	}
}

// onTopic gives the next handler the topic in its normal spelling.
func onTopic(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		topic, err := normalTopic(r.PathValue("topic"))
		if err != nil {
			return err
		}
		r.SetPathValue("topic", topic)
		return next(w, r)
	}
}

func watcherID(w dispatch.Watcher) string { return w.ID }

func (s *server) watchers(r *http.Request) (Page[dispatch.Watcher], error) {
	return paged(r, watcherID, func(after string, limit int) ([]dispatch.Watcher, error) {
		return s.Dispatcher.Watchers(r.Context(), r.PathValue("topic"), after, limit)
	})
}

func (s *server) watcher(r *http.Request) (dispatch.Watcher, error) {
	return s.Dispatcher.Watcher(r.Context(), r.PathValue("topic"), r.PathValue("id"))
}

// putWatcher reads the watcher back, as one who had unsubscribed still is.
func (s *server) putWatcher(r *http.Request) (dispatch.Watcher, error) {
	watcher := dispatch.Watcher{Topic: r.PathValue("topic"), ID: r.PathValue("id")}
	subscription, err := readJSON[Subscription](r)
	if err != nil {
		return watcher, err
	}
	subscription.apply(&watcher)
	if err := s.Dispatcher.PutWatcher(r.Context(), watcher); err != nil {
		return watcher, err
	}
	return s.watcher(r)
}

func (s *server) patchWatcher(r *http.Request) (dispatch.Watcher, error) {
	patch, err := readBody(r)
	if err == nil {
		err = decode(patch, &amendment{})
	}
	if err != nil {
		return dispatch.Watcher{}, err
	}
	return s.Dispatcher.UpdateWatcher(r.Context(), r.PathValue("topic"), r.PathValue("id"), func(w *dispatch.Watcher) {
		amended := amendment{Subscription{w.Channel, w.Address, w.Secret, w.Preferences}, w.Unsubscribed}
		_ = decode(patch, &amended) // it has just been decoded once
		amended.apply(w)
		w.Unsubscribed = amended.Unsubscribed
	})
}

func (s *server) removeWatcher(r *http.Request) error {
	return s.Dispatcher.RemoveWatcher(r.Context(), r.PathValue("topic"), r.PathValue("id"))
}
