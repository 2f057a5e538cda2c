package watchlist

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/ratewatch/ratewatch/internal/table"
)

const (
	maxFields  = 256 // different names in one file
	maxNesting = 64
)

// jsonLines reads objects whose fields are named as the columns are.
type jsonLines struct {
	lines  *bufio.Scanner
	line   int
	places map[string]int // of each name seen, or -1
	unused []string
	cells  [cellCount]string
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
			if err := j.read(string(text)); err != nil {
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

func (j *jsonLines) read(text string) (err error) {
	switch {
	case !utf8.ValidString(text):
		return errors.New("the line is not UTF-8 text")
	case strings.Count(text, "{")+strings.Count(text, "[") > maxNesting: // gjson recurses without a bound of its own
		return fmt.Errorf("the line has more than %d opening brackets", maxNesting)
	case text[0] != '{' || !gjson.Valid(text):
		return errors.New("not a JSON object: write one whole object on each line")
	}
	clear(j.cells[:])
	var seen [cellCount]bool
	gjson.Parse(text).ForEach(func(name, value gjson.Result) bool {
		switch place := j.place(name.Str); {
		case len(j.places) > maxFields:
			err = fmt.Errorf("the file has more than %d different fields", maxFields)
		case place < 0:
		case seen[place]:
			err = fmt.Errorf("%s is given twice", columns[place].Name)
		case value.Type == gjson.JSON:
			err = fmt.Errorf("%s must be a single value", columns[place].Name)
		case value.Type == gjson.String, value.Type == gjson.Null:
			seen[place], j.cells[place] = true, strings.TrimSpace(value.Str)
		default:
			seen[place], j.cells[place] = true, value.Raw
		}
		return err == nil
	})
	return err
}

func (j *jsonLines) place(name string) int {
	place, known := j.places[name]
	if !known {
		name = strings.Clone(name)
		if place = slices.IndexFunc(columns[:], func(c table.Column) bool { return c.Rank(name) >= 0 }); place < 0 {
			j.unused = append(j.unused, name)
		}
		j.places[name] = place
	}
	return place
}
