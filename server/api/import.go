package api

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/watchlist"
	"github.com/ratewatch/ratewatch/internal/table"
)

const (
	maxImport   = 16 << 30 // bytes
	importPause = time.Minute
)

// Imported says what an import did.
type Imported struct {
	Count   int64    `json:"imported"`
	Ignored []string `json:"ignored_columns,omitempty"`
}

// upload limits each pause in a long body, in place of the server's limit on the whole request.
type upload struct {
	body    io.Reader
	control *http.ResponseController
}

func (u upload) Read(into []byte) (int, error) {
	_ = u.control.SetReadDeadline(time.Now().Add(importPause)) // a writer without deadlines has none to lift
	defer func() { _ = u.control.SetReadDeadline(time.Time{}) }()
	return u.body.Read(into)
}

func (s *server) importWatchers(w http.ResponseWriter, r *http.Request) error {
	control, query := http.NewResponseController(w), r.URL.Query()
	_ = control.SetWriteDeadline(time.Time{})
	file, err := watchlist.NewReader(upload{http.MaxBytesReader(w, r.Body, maxImport), control},
		watchlist.Defaults{Topic: query.Get("topic"), Channel: query.Get("channel")})
	if err != nil {
		return refuseFile(err)
	}
	count, err := s.Dispatcher.Import(r.Context(), func(yield func(dispatch.Watcher, error) bool) {
		for watcher, err := range file.All() {
			if err == nil {
				if watcher.Topic, err = normalTopic(watcher.Topic); err != nil {
					err = &table.RowError{Line: file.Line(), Err: err}
				}
			}
			if !yield(watcher, refuseFile(err)) {
				return
			}
		}
	})
	if refused, ok := errors.AsType[*dispatch.RowError](err); ok {
		return refuseFile(&table.RowError{Line: file.Line(), Err: refused.Err})
	}
	if err == nil {
		writeJSON(w, http.StatusOK, Imported{Count: count, Ignored: file.Ignored()})
	}
	return err
}

func refuseFile(err error) error {
	if err == nil {
		return nil
	}
	if _, tooBig := errors.AsType[*http.MaxBytesError](err); tooBig {
		return refuse(http.StatusRequestEntityTooLarge, "the file is larger than %d GiB; nothing was imported", maxImport>>30)
	}
	return invalid("%v; nothing was imported", err)
}
