package watchlist

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ratewatch/ratewatch/internal/table"
)

const (
	maxFields  = 256 // different names in one file
	maxNesting = 64
)

var errNotObject = errors.New("not a JSON object: write one whole object on each line")

// jsonLines reads objects whose fields are named as the columns are.
type jsonLines struct {
	lines  *bufio.Scanner
	line   int
	places map[string]int // of each name seen, or -1
	unused []string
	cells  [cellCount]string

	input   bytes.Buffer
	decoder jsontext.Decoder
}

func newJSONLines(source io.Reader) *jsonLines {
	lines := bufio.NewScanner(source)
	lines.Buffer(make([]byte, 64<<10), table.MaxRowBytes)
	return &jsonLines{lines: lines, places: map[string]int{}}
}

func (j *jsonLines) Line() int        { return j.line }
func (j *jsonLines) Unused() []string { return j.unused }

func (j *jsonLines) Next() ([]string, error) {
	for j.lines.Scan() {
		j.line++
		if text := bytes.TrimSpace(j.lines.Bytes()); len(text) > 0 {
			if err := j.read(text); err != nil {
				return nil, &table.RowError{Line: j.line, Err: err}
			}
			return j.cells[:], nil
		}
	}
	switch err := j.lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, &table.RowError{Line: j.line + 1, Err: errors.New("the line is longer than 1 MiB")}
	case err != nil:
		return nil, err
	}
	return nil, io.EOF
}

func (j *jsonLines) read(text []byte) error {
	switch {
	case !utf8.Valid(text):
		return errors.New("the line is not UTF-8 text")
	case bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) > maxNesting:
		return fmt.Errorf("the line has more than %d opening brackets", maxNesting)
	}
	j.input.Reset()
	j.input.Write(text)
	j.decoder.Reset(&j.input, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if first, err := j.decoder.ReadToken(); err != nil || first.Kind() != '{' {
		return errNotObject
	}
	clear(j.cells[:])
	for seen := new([cellCount]bool); j.decoder.PeekKind() != '}'; {
		if err := j.readMember(seen); err != nil {
			return err
		}
	}
	if _, err := j.decoder.ReadToken(); err != nil || j.decoder.InputOffset() != int64(len(text)) {
		return errNotObject
	}
	return nil
}

func (j *jsonLines) readMember(seen *[cellCount]bool) error {
	name, err := j.decoder.ReadToken()
	if err != nil {
		return errNotObject
	}
	place := j.place(name.String())
	switch kind := j.decoder.PeekKind(); {
	case len(j.places) > maxFields:
		return fmt.Errorf("the file has more than %d different fields", maxFields)
	case place < 0:
		if j.decoder.SkipValue() != nil {
			return errNotObject
		}
		return nil
	case seen[place]:
		return fmt.Errorf("%s is given twice", columns[place].Name)
	case kind == '{', kind == '[':
		return fmt.Errorf("%s must be a single value", columns[place].Name)
	}
	value, err := j.decoder.ReadToken()
	if err != nil {
		return errNotObject
	}
	if seen[place] = true; value.Kind() != 'n' {
		j.cells[place] = strings.TrimSpace(value.String())
	}
	if place == cellID && value.Kind() == '0' {
		return checkBareID(j.cells[place])
	}
	return nil
}

func (j *jsonLines) place(name string) int {
	place, known := j.places[name]
	if !known {
		name := strings.Clone(name) // a copy of its own lets the caller's stay on the stack
		if place = slices.IndexFunc(columns[:], func(c table.Column) bool { return c.Rank(name) >= 0 }); place < 0 {
			j.unused = append(j.unused, name)
		}
		j.places[name] = place
	}
	return place
}
