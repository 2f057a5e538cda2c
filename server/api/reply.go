package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/ratewatch/ratewatch/dispatch"
)

// Error is the body of every refusal. Its message names the field at fault.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

func refuse(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(http.StatusBadRequest, format, args...) }

// handler writes nothing if it fails.
type handler func(http.ResponseWriter, *http.Request) error

// answer makes a handler of a function that gives a body.
func answer[T any](status int, produce func(*http.Request) (T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := produce(r)
		if err == nil {
			writeJSON(w, status, body)
		}
		return err
	}
}

// act makes a handler of a function that has nothing to tell.
func act(do func(*http.Request) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := do(r)
		if err == nil {
			w.WriteHeader(http.StatusNoContent)
		}
		return err
	}
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only when the client has gone
}

var statuses = map[error]int{
	dispatch.ErrInvalid:  http.StatusBadRequest,
	dispatch.ErrNotFound: http.StatusNotFound,
	dispatch.ErrConflict: http.StatusConflict,
	dispatch.ErrFull:     http.StatusTooManyRequests,
}

func (s *server) fail(w http.ResponseWriter, r *http.Request, err error) {
	refusal, ours := errors.AsType[*Error](err)
	if !ours {
		refusal = &Error{Status: http.StatusServiceUnavailable, Message: err.Error()}
	}
	for kind, status := range statuses {
		if errors.Is(err, kind) {
			refusal.Status = status
		}
	}
	if refusal.Status == http.StatusServiceUnavailable && r.Context().Err() == nil {
		s.Logger.ErrorContext(r.Context(), "an API request failed", "route", r.Pattern, "error", err)
	}
	if refusal.Status == http.StatusServiceUnavailable || refusal.Status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, refusal.Status, refusal)
}

// Page is part of a list. Next, unless the list has ended, is the value of "after" that gives the rest.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty"`
}

// whole is a list that has no further pages.
func whole[T any](items []T, err error) (Page[T], error) {
	return Page[T]{Items: append([]T{}, items...)}, err
}

// paged takes a full page to mean that more may follow.
func paged[T any](r *http.Request, id func(T) string, list func(after string, limit int) ([]T, error)) (Page[T], error) {
	limit, err := readLimit(r)
	if err != nil {
		return Page[T]{}, err
	}
	page, err := whole(list(r.URL.Query().Get("after"), limit))
	if len(page.Items) == limit {
		page.Next = id(page.Items[limit-1])
	}
	return page, err
}
