package strict

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// These bound the work that aliases can multiply.
const (
	maxValues = 1_000_000
	maxDepth  = 32
)

// Validator is a document that checks itself, blaming fields with Errorf, In and At.
type Validator interface{ Validate() error }

// Decode fills a document from YAML, keeping the fields that the text leaves out, and validates it.
// With a lookup, ${NAME} in a value is replaced by that variable. An unset variable is an error, except
// under the lenient fields, where the value is left as written.
func Decode(text []byte, into Validator, lookup func(name string) (string, bool), lenient ...string) error {
	root, err := parse(text)
	if err != nil {
		return err
	}
	d := decoder{lookup: lookup, lenient: lenient, lines: map[string]int{}}
	if root != nil {
		if err := d.value(root, reflect.ValueOf(into).Elem(), ""); err != nil {
			return err
		}
	}
	return d.place(into.Validate())
}

type decoder struct {
	lookup        func(string) (string, bool)
	lenient       []string
	lines         map[string]int // by path
	values, depth int
}

// place gives a validation error the line of its field, or of the nearest field around it.
func (d *decoder) place(err error) error {
	if fault, ok := errors.AsType[*Error](err); ok {
		for path := fault.Path; fault.Line == 0 && path != ""; {
			fault.Line = d.lines[path]
			path = path[:max(0, strings.LastIndexAny(path, ".["))]
		}
	}
	return err
}

func (d *decoder) value(node *yaml.Node, into reflect.Value, path string) error {
	if _, placed := d.lines[path]; !placed {
		d.lines[path] = node.Line
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	err := d.fill(node, into, path)
	if errors.Is(err, errUnset) && slices.ContainsFunc(d.lenient, func(field string) bool { return strings.HasPrefix(path, field) }) {
		if into.Kind() == reflect.String {
			into.SetString(node.Value)
		}
		return nil
	}
	var placed *Error
	if err == nil || errors.As(err, &placed) {
		return err
	}
	return &Error{Path: path, Line: node.Line, Err: err}
}

func (d *decoder) fill(node *yaml.Node, into reflect.Value, path string) error {
	if d.values++; d.values > maxValues {
		return fmt.Errorf("more than %d values", maxValues)
	}
	if node.ShortTag() == "!!null" {
		return nil
	}
	if _, ok := reflect.TypeAssert[encoding.TextUnmarshaler](into.Addr()); ok {
		return d.scalar(node, into)
	}
	switch into.Kind() {
	case reflect.Pointer:
		if into.IsNil() {
			into.Set(reflect.New(into.Type().Elem()))
		}
		return d.fill(node, into.Elem(), path)
	case reflect.Slice:
		return d.list(node, into, path)
	case reflect.Struct:
		return d.object(node, into, path)
	case reflect.Map:
		return d.table(node, into, path)
	default:
		return d.scalar(node, into)
	}
}

// list takes a single value as a list of one.
func (d *decoder) list(node *yaml.Node, into reflect.Value, path string) error {
	items := node.Content
	switch node.Kind {
	case yaml.ScalarNode:
		items = []*yaml.Node{node}
	case yaml.MappingNode:
		return errors.New("want a list, with each item after a dash or all in [brackets]")
	default:
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if err := d.value(item, into.Index(i), fmt.Sprintf("%s[%d]", path, i)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) object(node *yaml.Node, into reflect.Value, path string) error {
	fields := map[string]reflect.Value{}
	collectFields(into, fields)
	return d.pairs(node, path, nil, func(key, value *yaml.Node, path string) error {
		field, known := fields[key.Value]
		if !known {
			names := strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
			return &Error{Path: path, Line: key.Line, Err: fmt.Errorf("unknown field; the fields here are %s", names)}
		}
		return d.value(value, field, path)
	})
}

func collectFields(from reflect.Value, fields map[string]reflect.Value) {
	for i := range from.NumField() {
		switch name, option, _ := strings.Cut(from.Type().Field(i).Tag.Get("yaml"), ","); {
		case option == "inline":
			collectFields(from.Field(i), fields)
		case name != "" && name != "-":
			fields[name] = from.Field(i)
		}
	}
}

func (d *decoder) table(node *yaml.Node, into reflect.Value, path string) error {
	into.Set(reflect.MakeMap(into.Type()))
	return d.pairs(node, path, nil, func(key, value *yaml.Node, path string) error {
		name, item := reflect.New(into.Type().Key()).Elem(), reflect.New(into.Type().Elem()).Elem()
		if err := d.scalar(key, name); err != nil {
			return &Error{Line: key.Line, Err: err} // without the path, which repeats a name that may be a secret
		}
		if err := d.value(value, item, path); err != nil {
			return err
		}
		into.SetMapIndex(name, item)
		return nil
	})
}

// pairs visits a mapping, and then what it merges in. A field that is already set is passed over whole.
func (d *decoder) pairs(node *yaml.Node, path string, set map[string]int, visit func(key, value *yaml.Node, path string) error) error {
	if node.Kind != yaml.MappingNode {
		return errors.New("want fields, written as name: value")
	}
	if d.depth++; d.depth > maxDepth {
		return fmt.Errorf("nested more than %d deep", maxDepth)
	}
	defer func() { d.depth-- }()
	var merged *yaml.Node
	seen := map[string]int{} // lines, by field
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		inner := strings.TrimPrefix(path+"."+key.Value, ".")
		if line, twice := seen[key.Value]; twice {
			return &Error{Path: inner, Line: key.Line, Err: fmt.Errorf("already set on line %d", line)}
		}
		seen[key.Value] = key.Line
		switch {
		case key.ShortTag() == "!!merge":
			if len(seen) > 1 || value.Kind != yaml.AliasNode {
				return errors.New("<< must come first and name one earlier anchor")
			}
			merged = value.Alias
		case set[key.Value] == 0:
			d.lines[inner] = key.Line
			if err := visit(key, value, inner); err != nil {
				return err
			}
		}
	}
	if merged == nil {
		return nil
	}
	maps.Copy(seen, set)
	return d.pairs(merged, path, seen, visit)
}
