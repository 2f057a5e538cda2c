package logs

import (
	"strings"

	"github.com/valyala/fastjson"

	"github.com/ratewatch/ratewatch/internal/table"
)

const (
	errNotJSON = badLine("not a whole JSON object")
	errNoField = badLine("no field holds the time: name it with --column time=NAME")
	errMessage = badLine("a message with no field of a request")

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
	recent  [maxRemembered]member
	at      int
	ranks   []int // of the names that filled the entry
	into    entry
	parser  fastjson.Parser
	numbers []byte // the text of the line's numbers

	message, request bool // whether the line has members of each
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
	if !strings.HasPrefix(line, "{") {
		return errNotJSON
	}
	object, err := o.parser.Parse(line)
	if err != nil {
		return errNotJSON
	}
	o.at, o.into, o.numbers = 0, into, o.numbers[:0]
	o.message, o.request = false, false
	switch o.walk(object, "", 1); {
	case o.message && !o.request: // proxies write their own news to the same stream, with a time
		return errMessage
	case into[timeField] == "":
		return errNoField
	default:
		return nil
	}
}

func (o *objects) walk(object *fastjson.Value, outer string, depth int) {
	object.GetObject().Visit(func(name []byte, value *fastjson.Value) {
		known := &o.recent[o.at%maxRemembered]
		if o.at++; known.name != string(name) || known.outer != outer {
			folded := outer + table.Fold(string(name))
			*known = member{outer: outer, name: string(name), folded: folded, uses: o.uses[folded]}
		}
		// Asking a string for its type unescapes it, so the members that are of no use are not asked.
		switch {
		case depth < maxNesting && value.GetObject() != nil:
			o.walk(value, known.folded, depth+1)
		case len(known.uses) > 0:
			o.fill(known.uses, o.textOf(value))
		case known.folded == "msg" || known.folded == "message":
			o.message = true
		}
	})
}

func (o *objects) fill(uses []use, text string) {
	for _, u := range uses {
		o.request = o.request || u.field > dateField
		if text != "" && (o.into[u.field] == "" || u.rank < o.ranks[u.field]) {
			o.into[u.field], o.ranks[u.field] = text, u.rank
		}
	}
}

func (o *objects) textOf(value *fastjson.Value) string {
	if values := value.GetArray(); len(values) > 0 { // of a repeated header
		value = values[0]
	}
	if value.Type() == fastjson.TypeNumber { // as it is written, since a float would lose a time's last digits
		start := len(o.numbers)
		o.numbers = value.MarshalTo(o.numbers)
		return lend(o.numbers[start:])
	}
	return given(strings.TrimSpace(lend(value.GetStringBytes())))
}
