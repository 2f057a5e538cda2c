// Package watchlist streams watchers from CSV or JSON Lines. Its errors name the line and the field, and
// never repeat an address or a secret.
package watchlist

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/table"
)

// The places of a row's cells.
const (
	cellTopic = iota
	cellID
	cellChannel
	cellAddress
	cellSecret
	cellMuted
	cellUnsubscribed
	cellAbove
	cellBelow
	cellPercent
	cellCount
)

var columns = [cellCount]table.Column{
	cellTopic:        {Name: "topic"},
	cellID:           {Name: "id", Aliases: []string{"watcher", "watcher_id"}, Required: true},
	cellChannel:      {Name: "channel"},
	cellAddress:      {Name: "address", Required: true},
	cellSecret:       {Name: "secret"},
	cellMuted:        {Name: "muted"},
	cellUnsubscribed: {Name: "unsubscribed"},
	cellAbove:        {Name: "above"},
	cellBelow:        {Name: "below"},
	cellPercent:      {Name: "percent"},
}

// Defaults fill the cells that a row leaves out.
type Defaults struct{ Topic, Channel string }

// rows is a file in either format.
type rows interface {
	// Next gives cells in the order of columns, or io.EOF.
	Next() ([]string, error)
	Line() int
	Unused() []string
}

// Reader reads one file.
type Reader struct {
	rows     rows
	defaults Defaults
	// spreadsheet says that the file may come from a place where a dot marks thousands.
	spreadsheet bool
}

// NewReader takes a file that begins with a brace for JSON Lines, and any other for CSV.
func NewReader(source io.Reader, defaults Defaults) (*Reader, error) {
	text := bufio.NewReader(table.Text(source))
	top, err := text.Peek(text.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	top = bytes.TrimSpace(top)
	if bytes.HasPrefix(top, []byte("{")) {
		return &Reader{rows: newJSONLines(text), defaults: defaults}, nil
	}
	if list, ok := bytes.CutPrefix(top, []byte("[")); ok && bytes.HasPrefix(bytes.TrimSpace(list), []byte("{")) {
		return nil, errors.New("the file is one JSON list: write an object on each line, as jq -c '.[]' does")
	}
	// Where the comma is the decimal mark, cells are parted by something else, or put in quotes.
	spreadsheet := bytes.ContainsAny(top, ";\t") || quotedDecimal.Match(top)
	csv, err := table.NewReader(text, columns[:])
	if err != nil {
		return nil, err
	}
	return &Reader{rows: csv, defaults: defaults, spreadsheet: spreadsheet}, nil
}

// Line gives the line of the last watcher read.
func (r *Reader) Line() int { return r.rows.Line() }

// Ignored lists the columns or fields seen so far that mean nothing here, and so may be misspelled.
func (r *Reader) Ignored() []string { return r.rows.Unused() }

// All gives the watchers, and stops after the first error.
func (r *Reader) All() iter.Seq2[dispatch.Watcher, error] {
	return func(yield func(dispatch.Watcher, error) bool) {
		for {
			cells, err := r.rows.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			var watcher dispatch.Watcher
			if err == nil {
				if watcher, err = r.watcher(cells); err != nil {
					err = &table.RowError{Line: r.Line(), Err: err}
				}
			}
			if !yield(watcher, err) || err != nil {
				return
			}
		}
	}
}

func (r *Reader) watcher(cells []string) (dispatch.Watcher, error) {
	row := row{cells: cells, spreadsheet: r.spreadsheet}
	if _, typed := r.rows.(*jsonLines); !typed {
		row.err = checkBareID(cells[cellID])
	}
	watcher := dispatch.Watcher{
		Topic: cmp.Or(cells[cellTopic], r.defaults.Topic), Channel: cmp.Or(cells[cellChannel], r.defaults.Channel),
		ID: row.id(), Address: cells[cellAddress], Secret: cells[cellSecret], Unsubscribed: row.flag(cellUnsubscribed),
		Muted: row.flag(cellMuted), Above: row.number(cellAbove), Below: row.number(cellBelow), Percent: row.number(cellPercent),
	}
	const missing = "%[1]s is missing: add a %[1]s column, or give one for the whole file with --%[1]s"
	switch {
	case row.err != nil:
		return watcher, row.err
	case watcher.Topic == "":
		return watcher, fmt.Errorf(missing, "topic")
	case watcher.Channel == "":
		return watcher, fmt.Errorf(missing, "channel")
	}
	return watcher, nil
}
