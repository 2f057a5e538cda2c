package table

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxTitleLines is how many lines may stand above the header.
const maxTitleLines = 50

// header is one line read as the names of the columns.
type header struct {
	separator rune
	names     []string
	width     int   // cells, counting unnamed ones at the end
	places    []int // of each column asked for, or -1
	matches   int
	line      int
	end       int   // the offset of the next line
	fault     error // why the rows under it cannot be read
}

// Fold reduces a name to its letters and digits in lower case, so that "API Key" is api_key.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// Names lists the column's names, best first.
func (c Column) Names() []string { return append([]string{c.Name}, c.Aliases...) }

// Rank says where a name stands in Names, or gives -1. It lets JSON and YAML fields be spelled as columns are.
func (c Column) Rank(name string) int {
	folded := Fold(name)
	return slices.IndexFunc(c.Names(), func(known string) bool { return Fold(known) == folded })
}

// findHeader takes the best line rather than the first, since a title such as "Date,2026-03-01" may name a column too.
func findHeader(top string, columns []Column) (header, error) {
	if strings.TrimSpace(top) == "" {
		return header{}, fmt.Errorf("the file is empty: want a header with %s", wanted(columns))
	}
	var best header
	separators, line, end := ",;\t", 0, 0
	for text := range strings.Lines(top) {
		if line, end = line+1, end+len(text); line > maxTitleLines+1 {
			break
		}
		text = strings.TrimRight(text, "\r\n")
		if strings.Contains(text, "\r") && best.matches == 0 {
			return header{}, fmt.Errorf("line %d: lines end in a bare carriage return: save the file as CSV UTF-8", line)
		}
		if named, ok := strings.CutPrefix(strings.ToLower(strings.Trim(text, `"`)), "sep="); ok && line == 1 && named != "" {
			_, size := utf8.DecodeRuneInString(named)
			separators = named[:size]
			continue
		}
		for _, separator := range separators {
			if next := readHeader(text, separator, columns); next.beats(best) {
				next.line, next.end = line, end
				best = next
			}
		}
	}
	if best.matches == 0 {
		return header{}, fmt.Errorf("no header in the first %d lines: want a line with %s", maxTitleLines, wanted(columns))
	}
	if best.fault != nil {
		return header{}, fmt.Errorf("line %d: %w", best.line, best.fault)
	}
	return best, nil
}

func (h header) beats(other header) bool {
	return h.matches > other.matches || h.matches == other.matches && h.fault == nil && other.fault != nil
}

func readHeader(text string, separator rune, columns []Column) header {
	record, err := newRecords(strings.NewReader(text), separator).Read()
	if err != nil {
		return header{}
	}
	h := header{separator: separator, width: len(record), names: trim(record)}
	folded := make([]string, len(h.names))
	for i, name := range h.names {
		folded[i] = Fold(name)
	}
	for _, column := range columns {
		place, err := locate(column, folded)
		if place >= 0 {
			h.matches++
		}
		if h.places = append(h.places, place); h.fault == nil {
			h.fault = err
		}
	}
	return h
}

func locate(column Column, folded []string) (int, error) {
	for _, name := range column.Names() {
		if place := slices.Index(folded, Fold(name)); place >= 0 {
			if slices.Contains(folded[place+1:], folded[place]) {
				return place, fmt.Errorf("two columns are called %s: rename or remove one", name)
			}
			return place, nil
		}
	}
	if column.Required {
		return -1, errors.New("the header has no column called " + strings.Join(column.Names(), " or "))
	}
	return -1, nil
}

func wanted(columns []Column) string {
	var required, optional []string
	for _, column := range columns {
		if column.Required {
			required = append(required, column.Name)
		} else {
			optional = append(optional, column.Name)
		}
	}
	switch {
	case len(optional) == 0:
		return strings.Join(required, ", ")
	case len(required) == 0:
		return "any of " + strings.Join(optional, ", ")
	default:
		return strings.Join(required, ", ") + " and any of " + strings.Join(optional, ", ")
	}
}
