package logs

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/ratewatch/ratewatch/internal/table"
)

const (
	errNotJSON = badLine("not a whole JSON object")
	errNoField = badLine("no field holds the time: name it with --column time=NAME")

	maxNesting    = 4   // deeper objects are passed over
	maxRemembered = 256 // members of a line
)

// use is a field that a name can fill, and how good a name it is for it.
type use struct{ field, rank int }

// member is a name as a line spells it, under the names of the objects around it.
type member struct {
	outer, name string
	folded      string // of them all, so that {"request": {"uri": ...}} is request_uri
	uses        []use
}

// objects reads JSON Lines.
type objects struct {
	uses map[string][]use // by folded name
	// recent holds the members of the last line in order. The next nearly always has the same.
	recent [maxRemembered]member
	at     int
	ranks  []int // of the names that filled the entry
	into   entry
}

func newObjects(layout *layout) *objects {
	o := &objects{uses: map[string][]use{}, ranks: make([]int, len(layout.columns))}
	for field, column := range layout.columns {
		for rank, name := range column.Names() {
			o.uses[table.Fold(name)] = append(o.uses[table.Fold(name)], use{field, rank})
		}
	}
	return o
}

func (o *objects) line(line string, into entry) error {
	if line[0] != '{' || !gjson.Valid(line) {
		return errNotJSON
	}
	o.at, o.into = 0, into
	o.walk(gjson.Result{Type: gjson.JSON, Raw: line}, "", 1)
	if into[timeField] == "" {
		return errNoField
	}
	return nil
}

func (o *objects) walk(object gjson.Result, outer string, depth int) {
	object.ForEach(func(name, value gjson.Result) bool {
		known := &o.recent[o.at%maxRemembered]
		if o.at++; known.name != name.Str || known.outer != outer {
			folded := outer + table.Fold(name.Str)
			*known = member{outer: outer, name: strings.Clone(name.Str), folded: strings.Clone(folded), uses: o.uses[folded]}
		}
		switch {
		case value.IsObject() && depth < maxNesting:
			o.walk(value, known.folded, depth+1)
		case len(known.uses) > 0:
			o.fill(known.uses, textOf(value))
		}
		return true
	})
}

func (o *objects) fill(uses []use, text string) {
	for _, u := range uses {
		if text != "" && (o.into[u.field] == "" || u.rank < o.ranks[u.field]) {
			o.into[u.field], o.ranks[u.field] = text, u.rank
		}
	}
}

func textOf(value gjson.Result) string {
	if value.IsArray() { // the values of a repeated header
		value = value.Get("0")
	}
	if value.Type == gjson.Number {
		return value.Raw // a float would lose a time's last digits
	}
	return given(strings.TrimSpace(value.Str))
}
