// Package table streams the rows of a CSV file as people and spreadsheets save it: with commas,
// semicolons or tabs, a byte-order mark, title lines, blank rows and any spelling of the header.
// Its errors name lines and never repeat a cell, which may be a secret.
package table

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxRowBytes is the longest row that is read.
const MaxRowBytes = 1 << 20

// bufferBytes is also how far into the file the header may be.
const bufferBytes = 64 << 10

var errTooLong = errors.New("the row is longer than 1 MiB; is a quote left open?")

// Column is a column that the caller wants. Names are compared after Fold. Where a file has several
// of a column's names, Name wins, then the earliest alias.
type Column struct {
	Name     string
	Aliases  []string
	Required bool
}

// RowError is a fault in one row. The reader can go on to the next.
type RowError struct {
	Line int
	Err  error
}

func (e *RowError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *RowError) Unwrap() error { return e.Err }

// Reader reads the rows under a header.
type Reader struct {
	header
	source  *rowLimit
	records *csv.Reader
	columns []Column
	cells   []string
	line    int
}

// Text drops a byte-order mark, and decodes UTF-16 that has one.
func Text(source io.Reader) io.Reader {
	return transform.NewReader(bufio.NewReaderSize(source, bufferBytes), unicode.BOMOverride(transform.Nop))
}

// NewReader finds the header: the line near the top that names the most columns, and every required one.
func NewReader(source io.Reader, columns []Column) (*Reader, error) {
	limited := &rowLimit{source: Text(source), left: MaxRowBytes}
	buffered := bufio.NewReaderSize(limited, bufferBytes)
	top, err := buffered.Peek(bufferBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	found, err := findHeader(string(top), columns)
	if err != nil {
		return nil, err
	}
	if _, err := buffered.Discard(found.end); err != nil {
		return nil, err
	}
	return &Reader{
		header: found, source: limited, records: newRecords(buffered, found.separator),
		columns: columns, cells: make([]string, len(columns)), line: found.line,
	}, nil
}

func newRecords(source io.Reader, separator rune) *csv.Reader {
	records := csv.NewReader(source)
	records.Comma, records.FieldsPerRecord, records.ReuseRecord = separator, -1, true
	records.TrimLeadingSpace = separator != '\t' // trimming tabs would swallow empty cells
	return records
}

// Has reports whether the file has the column at an index of those asked for.
func (r *Reader) Has(column int) bool { return r.places[column] >= 0 }

// Unused lists the header's other names, so that a caller can point out a misspelled one.
func (r *Reader) Unused() []string {
	var unused []string
	for place, name := range r.names {
		if name != "" && !slices.Contains(r.places, place) {
			unused = append(unused, name)
		}
	}
	return unused
}

// Line gives the line on which the last row began.
func (r *Reader) Line() int { return r.line }

// Next gives a row's trimmed cells in the order of the columns asked for, empty where the file has none.
// The slice is reused; its strings are not. The error is io.EOF at the end, a *RowError for a bad row,
// and anything else when the file cannot be read further.
func (r *Reader) Next() ([]string, error) {
	for {
		r.source.left = MaxRowBytes
		record, err := r.records.Read()
		if err != nil {
			return nil, r.explain(err)
		}
		line, _ := r.records.FieldPos(0)
		r.line = r.header.line + line
		// Files joined end to end repeat their header.
		if record = trim(record); len(record) > 0 && !slices.Equal(record, r.names) {
			return r.pick(record)
		}
	}
}

func (r *Reader) pick(record []string) ([]string, error) {
	if len(record) > r.width {
		return nil, &RowError{r.line, fmt.Errorf("%d cells under a header of %d: put a cell that holds %q in quotes", len(record), r.width, r.separator)}
	}
	for column, place := range r.places {
		r.cells[column] = ""
		if place < 0 || place >= len(record) {
			continue
		}
		if !utf8.ValidString(record[place]) {
			return nil, &RowError{r.line, fmt.Errorf("%s is not UTF-8 text: save the file as CSV UTF-8", r.columns[column].Name)}
		}
		r.cells[column] = record[place]
	}
	return r.cells, nil
}

func (r *Reader) explain(err error) error {
	var syntax *csv.ParseError
	switch {
	case r.source.left < -bufferBytes:
		return fmt.Errorf("after line %d: %w", r.line, errTooLong)
	case errors.As(err, &syntax):
		r.line = r.header.line + syntax.StartLine
		return &RowError{r.line, syntax.Err}
	default:
		return err
	}
}

// trim takes the spaces off each cell, and the empty cells off the end.
func trim(record []string) []string {
	used := 0
	for i, cell := range record {
		if record[i] = strings.TrimSpace(cell); record[i] != "" {
			used = i + 1
		}
	}
	return record[:used]
}

// rowLimit stops encoding/csv, which has no limit of its own, from taking a whole file as one row.
type rowLimit struct {
	source io.Reader
	left   int
}

func (l *rowLimit) Read(into []byte) (int, error) {
	if l.left < -bufferBytes { // the slack is what was read ahead of the row
		return 0, errTooLong
	}
	n, err := l.source.Read(into)
	l.left -= n
	return n, err
}
