// Package api serves /v1 on the admin address, and has a client for it. Every route needs the token, and
// openapi.yaml describes them all.
package api

import (
	"crypto/sha256"
	"crypto/subtle"
	_ "embed"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/ratewatch/ratewatch/alerts/ledger"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/provider"
	"github.com/ratewatch/ratewatch/server/status"
)

//go:embed openapi.yaml
var specification []byte

// Options are all required, except that Dispatcher and Alerts are left out until the database has been reached.
type Options struct {
	Token      string
	Node       status.Node
	Alerts     ledger.Book
	Dispatcher *dispatch.Dispatcher
	// Channel finds a channel in the configuration in force, or gives nil.
	Channel func(name string) *provider.Channel
	Logger  *slog.Logger
}

type server struct{ Options }

// route is one operation of openapi.yaml.
type route struct {
	pattern string
	handle  handler
	// query lists the parameters that it takes. Others are refused, so that a misspelled filter cannot widen a request.
	query []string
}

func (s *server) routes() []route {
	stored := slices.Concat(s.eventRoutes(), s.watcherRoutes(), s.deliveryRoutes(), s.silenceRoutes(), s.laneRoutes(), s.alertRoutes())
	if s.Dispatcher == nil {
		for i := range stored {
			stored[i].handle = unstored
		}
	}
	return slices.Concat(stored, s.nodeRoutes(), []route{{pattern: "GET /v1/openapi.yaml", handle: describe}})
}

// New makes the handler to mount at /v1/.
func New(options Options) http.Handler {
	s, mux := &server{options}, http.NewServeMux()
	for _, route := range s.routes() {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			err := checkQuery(r, route.query)
			if err == nil {
				err = route.handle(w, r)
			}
			if err != nil {
				s.fail(w, r, err)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.fail(w, r, refuse(http.StatusNotFound, "no route has this method and path; GET /v1/openapi.yaml lists them"))
	})
	return Guard(s.Token, mux)
}

// Guard lets through only the requests that bear the token. It stands before the router, so that no route
// can be added without it.
func Guard(secret string, next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(secret)) // comparing hashes hides the token's length too
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(strings.TrimSpace(token)))
		if secret == "" || !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeJSON(w, http.StatusUnauthorized, Error{Message: "the token is missing or wrong: send Authorization: Bearer TOKEN"})
			return
		}
		next.ServeHTTP(w, r)
	})
}

func describe(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(specification)
	return nil
}

// unstored logs nothing, since the server has already said why.
func unstored(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Retry-After", "1")
	writeJSON(w, http.StatusServiceUnavailable, Error{Message: "the database has not been reached yet"})
	return nil
}
