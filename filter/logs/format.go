package logs

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unsafe"

	"github.com/ratewatch/ratewatch/internal/table"
)

// Format is a kind of log.
type Format string

// The formats.
const (
	Timestamps Format = "timestamps" // a list, or one a line
	Envoy      Format = "envoy"      // Envoy's and Istio's default text
	Common     Format = "common"     // nginx's and Apache's common and combined
	JSON       Format = "json"       // an object a line
	CSV        Format = "csv"
)

// maxLineBytes is twice the headers that Envoy accepts by default. The format is recognised from as much.
const maxLineBytes = 128 << 10

const errLongLine = badLine("longer than 128 KiB")

var (
	// numberList needs brackets, or else a single line: two numbers on every line are a table, or decimal commas.
	numberList = regexp.MustCompile(`^\s*(\[\s*(\]|[\d.]+\s*[,\]]|[\d.]+\s+\d)|[\d.]+[ \t,]+\d[\d. \t,]*\s*$|\d*\.?\d+,\s)`)
	objectList = regexp.MustCompile(`^\s*\[\s*\{`)
)

// UnmarshalText also takes the names of the programs that write a format.
func (f *Format) UnmarshalText(text []byte) error {
	switch name := Format(strings.ToLower(string(text))); name {
	case Timestamps, Envoy, Common, JSON, CSV:
		*f = name
	case "istio":
		*f = Envoy
	case "combined", "nginx", "apache":
		*f = Common
	case "jsonl":
		*f = JSON
	default:
		return fmt.Errorf("%q is not a format: want envoy, common, json, csv or timestamps", text)
	}
	return nil
}

// recognise takes the format that reads the most of the first lines, since logs begin with other messages too.
func recognise(top string, layout *layout) (Format, error) {
	switch {
	case strings.TrimSpace(top) == "", numberList.MatchString(top):
		return Timestamps, nil
	case !strings.Contains(top, "\n") && strings.Contains(strings.TrimSpace(top), "\r"):
		return "", errors.New("lines end in a bare carriage return: save the file with Unix or Windows line ends")
	case objectList.MatchString(top):
		return "", errors.New("this is one JSON array: give each object a line of its own, as jq -c '.[]' does")
	}
	var best Format
	most := 0
	for _, format := range []Format{Envoy, Common, JSON, CSV, Timestamps} {
		entries, err := format.open(bufio.NewReader(strings.NewReader(top)), "", layout)
		if err != nil {
			continue
		}
		if count := countEntries(entries, format, layout); count > most {
			best, most = format, count
		}
	}
	if most == 0 {
		first, _, _ := strings.Cut(strings.TrimSpace(top), "\n")
		return "", fmt.Errorf("not a log that is known; it begins %s. Want Envoy's, Istio's, nginx's or Apache's default format, "+
			"timestamps, or CSV or JSON Lines with a time (name it with --column time=NAME)", outline(strings.TrimSpace(first)))
	}
	return best, nil
}

func countEntries(entries source, format Format, layout *layout) (count int) {
	const enough = 50
	if format == CSV {
		count++ // its header
	}
	var times clock
	for found := make(entry, len(layout.columns)); count < enough; clear(found) {
		err := entries.next(found)
		if err == nil && format == Timestamps { // any text passes for an entry
			_, err = times.parse(found[timeField])
		}
		if _, skip := errors.AsType[badLine](err); err == nil {
			count++
		} else if !skip {
			break
		}
	}
	return count
}

func (f Format) open(text *bufio.Reader, top string, layout *layout) (source, error) {
	switch f {
	case Envoy:
		return &lines{text: text, parse: layout.envoyLine}, nil
	case Common:
		return &lines{text: text, parse: layout.commonLine}, nil
	case JSON:
		return &lines{text: text, parse: newObjects(layout).line}, nil
	case CSV:
		return openRows(text, layout)
	default:
		if numberList.MatchString(top) {
			return &list{text: text, line: 1}, nil
		}
		return &lines{text: text, parse: timestamp}, nil
	}
}

// lines is a source with an entry on each line that is not blank.
type lines struct {
	text   *bufio.Reader
	parse  func(line string, into entry) error
	number int
	last   string
}

func (l *lines) place() (int, string) { return l.number, l.last }

func (l *lines) next(into entry) error {
	for {
		l.number, l.last = l.number+1, ""
		line, err := l.text.ReadSlice('\n')
		long := errors.Is(err, bufio.ErrBufferFull)
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = l.text.ReadSlice('\n')
		}
		switch {
		case err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)):
			return err
		case long:
			return errLongLine
		}
		if l.last = strings.TrimSpace(lend(line)); l.last != "" {
			return l.parse(l.last, into)
		}
	}
}

// lend gives a buffer as a string that is good until the buffer is written again.
func lend(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// oneKey is the key of every bare timestamp.
const oneKey = "sha256:0000000000000001"

func timestamp(text string, into entry) error {
	into[timeField], into[fingerprintField] = text, oneKey
	return nil
}

// list is a source of numbers between brackets, commas and spaces, on lines of any length.
type list struct {
	text *bufio.Reader
	line int
	word []byte
}

func (l *list) place() (int, string) { return l.line, string(l.word) }

func (l *list) next(into entry) error {
	const maxWord = 64 // longer than any time
	for l.word = l.word[:0]; ; {
		c, err := l.text.ReadByte()
		switch separator := c <= ' ' || c == ',' || c == '[' || c == ']'; {
		case !separator:
			l.word = append(l.word[:min(len(l.word), maxWord)], c)
		case len(l.word) > 0:
			if err == nil {
				_ = l.text.UnreadByte() // cannot fail after a read
			}
			return timestamp(lend(l.word), into)
		case err != nil:
			return err
		case c == '\n':
			l.line++
		}
	}
}

// rows is a source of CSV.
type rows struct {
	*table.Reader
	bare bool // there is nothing but times
}

func openRows(text io.Reader, layout *layout) (source, error) {
	reader, err := table.NewReader(text, layout.columns)
	if err != nil {
		return nil, err
	}
	bare := len(reader.Unused()) == 0
	for field := range layout.columns {
		bare = bare && (field <= dateField || !reader.Has(field))
	}
	return rows{reader, bare}, nil
}

func (r rows) place() (int, string) { return r.Line(), "" }

func (r rows) next(into entry) error {
	cells, err := r.Next()
	if _, bad := errors.AsType[*table.RowError](err); bad {
		return badLine("not a row of the table: look for a stray quote or separator")
	}
	for field, cell := range cells {
		into[field] = given(cell)
	}
	if r.bare {
		into[fingerprintField] = oneKey
	}
	return err
}
