// Package public serves the two things that the outside world may ask of ratewatch: a watcher's signed
// unsubscribe, and a provider's signed receipt.
package public

import (
	"errors"
	"log/slog"
	"net/http"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/provider"
)

// Options are all required.
type Options struct {
	Dispatcher *dispatch.Dispatcher
	// Channel finds a channel in the configuration in force, or gives nil.
	Channel func(name string) *provider.Channel
	Logger  *slog.Logger
}

type server struct{ Options }

// New makes the handler of the public listener. Links are signed with the dispatcher's Secret.
func New(options Options) http.Handler {
	s, mux := server{options}, http.NewServeMux()
	mux.HandleFunc("GET "+unsubscribePath+"{token}", s.unsubscribe)
	mux.HandleFunc("POST "+unsubscribePath+"{token}", s.unsubscribe)
	mux.HandleFunc("POST /receipts/{channel}", s.receipt)
	return mux
}

// fail keeps the database's words in the log, since anyone may be asking.
func (s server) fail(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case errors.Is(err, dispatch.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, dispatch.ErrNotFound):
		http.Error(w, "there is no such delivery on this channel", http.StatusNotFound)
	default:
		s.Logger.ErrorContext(r.Context(), "a public request failed", "route", r.Pattern, "error", err)
		w.Header().Set("Retry-After", "5")
		http.Error(w, "That did not work. Please try again in a moment.", http.StatusServiceUnavailable)
	}
}
