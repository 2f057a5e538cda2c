package plans

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/internal/table"
)

// The YAML library takes some twenty times a document's size in memory, so a long file goes to it in parts,
// cut between entries. An anchor reaches to the end of its part.
const (
	partBytes    = 256 << 10
	maxPartBytes = 16 << 20
)

var errShape = errors.New("want a list of entries such as {fingerprint: ..., customer: ..., plan: ...}, or such entries by fingerprint")

// yamlReader takes a list of entries, or a mapping from fingerprints to entries.
type yamlReader struct {
	into      *builder
	above     int            // lines before the part being read
	fields    map[string]int // the column of each spelling seen
	documents int
}

func newYAMLReader(into *builder) *yamlReader {
	return &yamlReader{into: into, fields: map[string]int{}}
}

func readYAML(source io.Reader, into *builder) error {
	r := newYAMLReader(into)
	lines := bufio.NewScanner(table.Text(source))
	lines.Buffer(nil, maxPartBytes)
	var part []byte
	margin, line := -1, 0
	for ; len(part) <= maxPartBytes && lines.Scan(); line++ {
		text := lines.Bytes()
		indent := entryIndent(text)
		if margin < 0 {
			margin = indent
		}
		if indent >= 0 && indent == margin && len(part) >= partBytes {
			if err := r.part(part); err != nil {
				return err
			}
			part, r.above = part[:0], line
		}
		part = append(append(part, text...), '\n')
	}
	if len(part) > maxPartBytes || errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d: an entry longer than 16 MiB: start each on a line of its own, without [brackets] around the list", r.above+1)
	}
	if err := errors.Join(lines.Err(), r.part(part)); err != nil || r.documents > 0 {
		return err
	}
	return errors.New("the file is empty: write [] for a table with no keys")
}

// entryIndent gives the indentation of a line that could begin an entry, or -1.
func entryIndent(line []byte) int {
	text := bytes.TrimLeft(line, " ")
	if len(text) == 0 || strings.IndexByte("#%]}\t", text[0]) >= 0 || bytes.HasPrefix(text, []byte("---")) {
		return -1
	}
	return len(line) - len(text)
}

func (r *yamlReader) part(text []byte) error {
	entries, plain := r.plainEntries(string(text))
	if !plain {
		return r.parse(text)
	}
	r.documents++
	for _, e := range entries {
		if err := r.add(e); err != nil {
			return err
		}
	}
	return nil
}

func (r *yamlReader) add(e entry) error {
	return r.into.add(r.above+e.line, e.cells[keyColumn], e.cells[customerColumn], e.cells[planColumn])
}

func (r *yamlReader) parse(text []byte) error {
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return r.syntaxError(err)
		}
		if err := r.entries(document.Content[0]); err != nil {
			return err
		}
	}
}

// syntaxError renumbers the library's line, which counts from the start of the part.
func (r *yamlReader) syntaxError(err error) error {
	fault := strict.SyntaxError(err)
	return fmt.Errorf("line %d: %w", r.above+max(1, fault.Line), fault.Err)
}

func (r *yamlReader) entries(root *yaml.Node) error {
	switch {
	case root.Kind == yaml.SequenceNode:
		for _, item := range root.Content {
			if err := r.entry(item, "", item.Line); err != nil {
				return err
			}
		}
	case root.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(root.Content, 2) {
			if err := r.entry(pair[1], pair[0].Value, pair[0].Line); err != nil {
				return err
			}
		}
	case root.ShortTag() == "!!null":
		return nil
	default:
		return r.fault(root, errShape)
	}
	r.documents++
	return nil
}

func (r *yamlReader) entry(fields *yaml.Node, fingerprint string, line int) error {
	if fields = follow(fields); fields.Kind != yaml.MappingNode {
		return r.fault(fields, errShape)
	}
	cells := [...]string{keyColumn: fingerprint, customerColumn: "", planColumn: ""}
	for pair := range slices.Chunk(fields.Content, 2) {
		column, value := r.column(pair[0].Value), follow(pair[1])
		switch {
		case column < 0: // not repeated, since it may be a key in the wrong place
			return r.fault(pair[0], errors.New("unknown field; the fields here are fingerprint, customer, plan"))
		case cells[column] != "" || value.Kind != yaml.ScalarNode:
			return r.fault(pair[0], fmt.Errorf("want a single %s", columns[column].Name))
		case value.ShortTag() != "!!null":
			cells[column] = strings.TrimSpace(value.Value)
		}
	}
	return r.add(entry{cells, line})
}

func follow(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (r *yamlReader) column(field string) int {
	column, seen := r.fields[field]
	if !seen {
		column = slices.IndexFunc(columns, func(c table.Column) bool { return c.Rank(field) >= 0 })
		r.fields[strings.Clone(field)] = column
	}
	return column
}

func (r *yamlReader) fault(node *yaml.Node, cause error) error {
	return fmt.Errorf("line %d: %w", r.above+node.Line, cause)
}
