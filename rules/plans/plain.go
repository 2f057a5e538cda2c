package plans

import "strings"

// entry is one key's fields, by column, and the line that it begins on.
type entry struct {
	cells [planColumn + 1]string
	line  int
}

// plainEntries reads a part of the kind that programs write, several times faster than the YAML library: entries
// with simple values, each in {braces} on one line or with a field a line. It reports false for anything else,
// right or wrong, and leaves that to the library.
func (r *yamlReader) plainEntries(part string) (entries []entry, ok bool) {
	margin := len(part) - len(strings.TrimLeft(part, " "))
	listed := strings.HasPrefix(part[margin:], "- ")
	fieldIndent, line := -1, 0 // -1 when no field may follow, 0 when one must
	for text := range strings.Lines(part) {
		line++
		content := strings.TrimLeft(strings.TrimSuffix(text, "\n"), " ")
		switch indent := strings.Index(text, content); {
		case content == "":
			continue
		case indent == margin && fieldIndent != 0:
			entries = append(entries, entry{line: line})
			fieldIndent, ok = r.plainStart(&entries[len(entries)-1], content, listed, margin)
		case indent > margin && (indent == fieldIndent || fieldIndent == 0):
			fieldIndent, ok = indent, r.plainField(&entries[len(entries)-1], content)
		default:
			ok = false
		}
		if !ok {
			return nil, false
		}
	}
	return entries, ok && fieldIndent != 0
}

// plainStart reads an entry's first line, and gives the indentation of the fields that may follow.
func (r *yamlReader) plainStart(into *entry, text string, listed bool, margin int) (fieldIndent int, ok bool) {
	if listed {
		if text, ok = strings.CutPrefix(text, "- "); ok && !strings.HasPrefix(text, "{") {
			return margin + len("- "), r.plainField(into, text)
		}
	} else {
		key, bare := strings.CutSuffix(text, ":")
		if !bare {
			key, text, _ = strings.Cut(text, ": ")
		}
		if into.cells[keyColumn], ok = plainValue(key); bare {
			return 0, ok
		}
	}
	if !ok || !strings.HasPrefix(text, "{") || !strings.HasSuffix(text, "}") {
		return -1, false
	}
	for field := range strings.SplitSeq(text[1:len(text)-1], ", ") {
		ok = ok && r.plainField(into, field)
	}
	return -1, ok
}

func (r *yamlReader) plainField(into *entry, text string) (ok bool) {
	name, value, _ := strings.Cut(text, ": ")
	if name, ok = plainValue(name); !ok {
		return false
	}
	column := r.column(name)
	if column < 0 || into.cells[column] != "" {
		return false
	}
	into.cells[column], ok = plainValue(value)
	return ok
}

// plainValue accepts only text that means itself, with or without quotes, wherever it stands.
func plainValue(text string) (value string, ok bool) {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		text = text[1:last]
	}
	for i := range len(text) {
		switch c := text[i]; {
		case c|0x20 >= 'a' && c|0x20 <= 'z', c >= '0' && c <= '9':
		case i == 0 || i == len(text)-1 || strings.IndexByte("-_.:@/ ", c) < 0 || c == ' ' && text[i-1] == ':':
			return "", false
		}
	}
	return text, text != "" && len(text) <= maxNameBytes && !strings.EqualFold(text, "null")
}
