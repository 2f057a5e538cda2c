package dispatch

import (
	"errors"
	"fmt"
)

// The kinds of refusal, for errors.Is. Any other error is the database's.
var (
	ErrInvalid  = errors.New("invalid")      // the request could never succeed
	ErrNotFound = errors.New("not found")    // it names something that does not exist
	ErrConflict = errors.New("conflict")     // it contradicts what is stored
	ErrFull     = errors.New("backlog full") // it may succeed later
)

// refusal has a kind without repeating the kind's text.
type refusal struct {
	kind error
	text string
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return &refusal{kind: kind, text: fmt.Sprintf(format, args...)}
}
