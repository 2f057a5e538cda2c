package logs

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/klauspost/compress/gzip"

	"github.com/ratewatch/ratewatch/internal/table"
)

const blockLines = 4096

// block is some lines of one file, sorted by time.
type block struct {
	records []record
	skips   skips
	last    bool
	err     error
}

// feed reads one file on a goroutine of its own, a block ahead of the rules.
type feed struct {
	name    string
	format  Format // set before the first block is sent
	blocks  chan block
	reached int64 // a time that the blocks received have got to
}

// badLine is the reason why one line is skipped. Any other error ends the replay.
type badLine string //nolint:errname // reads as what it is

func (b badLine) Error() string { return string(b) }

// source gives the entries of a file in one format.
type source interface {
	// next fills in an entry, whose strings are good until the next call. It returns io.EOF at the end.
	next(into entry) error
	// place gives the number and the text of the last line read.
	place() (line int, text string)
}

func startFeed(ctx context.Context, input Input, layout *layout) *feed {
	f := &feed{name: input.Name, blocks: make(chan block)}
	go func() {
		entries, err := f.open(input, layout)
		requests := newConverter(layout)
		for more := true; more; {
			next := block{err: err}
			if err == nil {
				next = f.readBlock(entries, requests)
			}
			select {
			case f.blocks <- next:
				more = next.err == nil && !next.last
			case <-ctx.Done():
				return
			}
		}
	}()
	return f
}

func (f *feed) open(input io.Reader, layout *layout) (source, error) {
	packed := bufio.NewReader(input)
	input = packed
	if magic, _ := packed.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		var err error
		if input, err = gzip.NewReader(packed); err != nil {
			return nil, err
		}
	}
	text := bufio.NewReaderSize(table.Text(input), maxLineBytes)
	top, err := text.Peek(maxLineBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if f.format = layout.Format; f.format == "" {
		if f.format, err = recognise(string(top), layout); err != nil {
			return nil, err
		}
	}
	return f.format.open(text, string(top), layout)
}

func (f *feed) readBlock(entries source, requests *converter) block {
	next := block{records: make([]record, 0, blockLines)}
	found := make(entry, len(requests.columns))
	for range blockLines {
		clear(found)
		err := entries.next(found)
		if err == nil {
			var read record
			if read, err = requests.convert(found); err == nil {
				next.records = append(next.records, read)
				continue
			}
		}
		if next.last = errors.Is(err, io.EOF); next.last {
			break
		}
		line, text := entries.place()
		if _, skip := errors.AsType[badLine](err); !skip {
			return block{err: fmt.Errorf("line %d: %w", line, err)}
		}
		next.skips.add(err, func() string { return strings.TrimSpace(fmt.Sprintf("%s:%d %s", f.name, line, outline(text))) })
	}
	next.records = sortByTime(next.records)
	return next
}

// sortByTime is stable. It sorts places rather than records, which are large and hold pointers.
func sortByTime(records []record) []record {
	if slices.IsSortedFunc(records, func(a, b record) int { return cmp.Compare(a.time, b.time) }) {
		return records
	}
	type place struct {
		time int64
		at   int
	}
	places := make([]place, len(records))
	for i := range records {
		places[i] = place{records[i].time, i}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(cmp.Compare(a.time, b.time), a.at-b.at) })
	sorted := make([]record, len(records))
	for i, p := range places {
		sorted[i] = records[p.at]
	}
	return sorted
}

// outline shows how a line is laid out and hides what it says: any word of it could be a key. Each run of
// text becomes x, or 0 if it is a number.
func outline(line string) string {
	const (
		punctuation = " \t[]{}\":;,/"
		maxLength   = 72
	)
	var shown []byte
	for line != "" && len(shown) < maxLength {
		end := strings.IndexAny(line, punctuation)
		if end < 0 {
			end = len(line)
		}
		switch word := line[:end]; {
		case word == "":
			shown, end = append(shown, line[0]), 1
		case strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsDigit(r) && r != '.' }):
			shown = append(shown, 'x')
		default:
			shown = append(shown, '0')
		}
		line = line[end:]
	}
	return string(shown)
}
