// Package strict loads YAML that people write. It refuses what it does not know, and every error names
// the line and the field.
package strict

import (
	"errors"
	"fmt"
	"strings"
)

// Error is a fault in one field of a document.
type Error struct {
	Path string // such as rules[1].window
	Line int    // zero until the document places it
	Err  error
}

func (e *Error) Error() string {
	var place string
	if e.Line > 0 {
		place = fmt.Sprintf("line %d: ", e.Line)
	}
	if e.Path != "" {
		place += e.Path + ": "
	}
	return place + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// Errorf blames a field.
func Errorf(field, format string, args ...any) error {
	return In(field, fmt.Errorf(format, args...))
}

// In puts an error under a field. It returns nil for nil.
func In(field string, err error) error {
	if err == nil {
		return nil
	}
	var inner *Error
	if !errors.As(err, &inner) {
		return &Error{Path: field, Err: err}
	}
	if inner.Path != "" && !strings.HasPrefix(inner.Path, "[") {
		field += "."
	}
	return &Error{Path: field + inner.Path, Line: inner.Line, Err: inner.Err}
}

// At puts an error under an element of a list. It returns nil for nil.
func At(field string, index int, err error) error {
	return In(fmt.Sprintf("%s[%d]", field, index), err)
}
