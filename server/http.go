package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"github.com/ratewatch/ratewatch/alerts/ledger"
	"github.com/ratewatch/ratewatch/dispatch/provider"
	"github.com/ratewatch/ratewatch/server/api"
	"github.com/ratewatch/ratewatch/server/console"
	"github.com/ratewatch/ratewatch/server/public"
)

// web is the HTTP listeners.
type web struct {
	admin   net.Listener
	servers map[net.Listener]*http.Server
	serving sync.WaitGroup
}

func (s *server) listenHTTP(ctx context.Context) (w *web, err error) {
	w = &web{servers: map[net.Listener]*http.Server{}}
	if w.admin, err = w.listen(ctx, s.first.Admin, s.adminHandler(ctx), s.log); err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	if s.first.Public != "" {
		handler := s.whenStored(func(open *opened) http.Handler { return open.public }, http.HandlerFunc(unstored))
		if _, err := w.listen(ctx, s.first.Public, handler, s.log); err != nil {
			return nil, errors.Join(fmt.Errorf("public: %w", err), w.admin.Close())
		}
	}
	return w, nil
}

func (w *web) listen(ctx context.Context, address string, handler http.Handler, log *slog.Logger) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err == nil {
		w.servers[listener] = &http.Server{
			Handler: handler, ReadTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
			ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		}
	}
	return listener, err
}

func (w *web) start() {
	for listener, server := range w.servers {
		w.serving.Go(func() { _ = server.Serve(listener) }) // it retries what can be retried, and ends with close
	}
}

func (w *web) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for listener, server := range w.servers {
		_, _, _ = server.Shutdown(ctx), server.Close(), listener.Close()
	}
	w.serving.Wait()
}

// adminHandler is ready until the context ends. Readiness ignores the stores: a node without them still counts.
func (s *server) adminHandler(running context.Context) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if running.Err() != nil {
			http.Error(w, "stopping", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.Handle("GET /metrics", s.telemetry.Metrics)
	mux.Handle("/debug/pprof/", api.Guard(s.token, profiles()))
	mux.Handle("/v1/", s.whenStored(func(open *opened) http.Handler { return open.api }, api.New(s.apiOptions())))
	mux.Handle("GET /{$}", console.Handler())
	mux.Handle("GET /assets/", console.Handler())
	return mux
}

func profiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// whenStored serves with meanwhile until the database has been reached.
func (s *server) whenStored(pick func(*opened) http.Handler, meanwhile http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if open := s.delivery.open.Load(); open != nil {
			pick(open).ServeHTTP(w, r)
			return
		}
		meanwhile.ServeHTTP(w, r)
	})
}

func unstored(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Retry-After", "1")
	http.Error(w, "the database has not been reached yet", http.StatusServiceUnavailable)
}

func (s *server) apiOptions() api.Options {
	channel := func(name string) *provider.Channel { return s.current.Load().Channel(name) }
	return api.Options{Token: s.token, Node: s, Channel: channel, Logger: s.log}
}

func (s *server) mount(open *opened) {
	options := s.apiOptions()
	options.Dispatcher, options.Alerts = open.dispatcher, ledger.Book{DB: open.db, Tracker: s.tracker}
	open.api = api.New(options)
	open.public = public.New(public.Options{Dispatcher: open.dispatcher, Channel: options.Channel, Logger: s.log})
}
