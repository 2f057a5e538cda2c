// Command schema prints the JSON Schema of the configuration file, made from the
// settings' types and their doc comments. Run it from the top of the checkout.
package main

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/config"
	"github.com/ratewatch/ratewatch/server/telemetry"
)

type schema = jsonschema.Schema

// choices are the values of the types that have only a few, for an editor to offer.
var choices = map[reflect.Type]string{
	reflect.TypeFor[dispatch.Lane]():    "critical bulk low",
	reflect.TypeFor[dispatch.Policy]():  "every latest debounce epoch",
	reflect.TypeFor[dispatch.Risk]():    "duplicate miss",
	reflect.TypeFor[rules.Dimension]():  "key route ip customer network",
	reflect.TypeFor[rules.Lane]():       "critical bulk low",
	reflect.TypeFor[rules.Scope]():      "route all",
	reflect.TypeFor[telemetry.Format](): "text json",
	reflect.TypeFor[telemetry.Level]():  "debug info warn error",
}

func main() {
	text, err := generate(".")
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func generate(checkout string) ([]byte, error) {
	g := generator{comments: comments{checkout: checkout, packages: map[string]map[string]string{}}}
	root := g.object(reflect.TypeFor[config.Config]())
	root.Schema = "http://json-schema.org/draft-07/schema#"
	root.Title = "ratewatch configuration"
	root.Definitions = map[string]*schema{"variable": {
		Types: []string{"string", "null"}, Pattern: `\$\{\w+\}`, Comment: "Any value may be left empty or come from ${NAME}.",
	}}
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), errors.Join(g.err, err)
}

// generator follows package strict's reading of each kind of type.
type generator struct {
	comments comments
	err      error
}

func (g *generator) value(t reflect.Type) *schema {
	if names, few := choices[t]; few {
		var enum []any
		for name := range strings.FieldsSeq(names) {
			enum = append(enum, name)
		}
		return orVariable(&schema{Enum: enum})
	}
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[strict.Duration]():
		return orVariable(&schema{Type: "string", Pattern: `^([0-9.]+ *[A-Za-zµ]{1,2} *)+$`}, &schema{Enum: []any{0}})
	case t.Kind() == reflect.String, reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return &schema{Types: []string{"string", "number", "boolean", "null"}}
	case t.Kind() == reflect.Pointer:
		return g.value(t.Elem())
	case t.Kind() == reflect.Struct:
		return g.object(t)
	case t.Kind() == reflect.Slice:
		return g.list(t)
	case t.Kind() == reflect.Map:
		return &schema{Types: []string{"object", "null"}, AdditionalProperties: g.value(t.Elem())}
	case t.Kind() == reflect.Bool:
		return orVariable(&schema{Type: "boolean"})
	case zero.CanInt(), zero.CanUint():
		return orVariable(&schema{Type: "integer"})
	default:
		return orVariable(&schema{Type: "number"})
	}
}

func orVariable(forms ...*schema) *schema {
	return &schema{AnyOf: append(forms, &schema{Ref: "#/definitions/variable"})}
}

func (g *generator) list(t reflect.Type) *schema {
	list := &schema{Types: []string{"array", "null"}, Items: g.value(t.Elem())}
	if list.Items.Properties != nil {
		return list
	}
	return &schema{AnyOf: []*schema{list, g.value(t.Elem())}} // a single value is a list of one
}

func (g *generator) object(t reflect.Type) *schema {
	object := &schema{
		Types: []string{"object", "null"}, Properties: map[string]*schema{}, AdditionalProperties: &schema{Not: &schema{}},
	}
	g.addFields(object, t)
	return object
}

func (g *generator) addFields(object *schema, t reflect.Type) {
	for field := range t.Fields() {
		switch name, option, _ := strings.Cut(field.Tag.Get("yaml"), ","); {
		case option == "inline":
			g.addFields(object, field.Type)
		case name != "" && name != "-":
			comment, err := g.comments.of(t, field.Name)
			if err != nil {
				g.err = errors.Join(g.err, fmt.Errorf("%s.%s: %w", t, field.Name, err))
			}
			if rest, named := strings.CutPrefix(comment, field.Name+" "); named {
				comment = name + " " + rest
			}
			object.Properties[name] = g.value(field.Type)
			object.Properties[name].Description = comment
			object.PropertyOrder = append(object.PropertyOrder, name)
		}
	}
}
