package strict

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	variable    = regexp.MustCompile(`\$?\$\{([A-Za-z_]\w*\})?`)
	errVariable = errors.New("write a variable as ${NAME}, with no default, or $${ for the text ${")
	errUnset    = errors.New("is not set")
)

func (d *decoder) scalar(node *yaml.Node, into reflect.Value) error {
	if node.Kind != yaml.ScalarNode {
		return errors.New("want a single value; put it in quotes if it has braces or brackets")
	}
	text, err := d.expand(node.Value)
	if err != nil {
		return err
	}
	if custom, ok := reflect.TypeAssert[encoding.TextUnmarshaler](into.Addr()); ok {
		return custom.UnmarshalText([]byte(text))
	}
	switch {
	case into.Kind() == reflect.String:
		into.SetString(text)
	case into.CanInt():
		// The YAML library would cut 2.5 to 2 and read 010 as octal.
		number, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("%q is not a whole number in range", text)
		}
		into.SetInt(number)
	case (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).Decode(into.Addr().Interface()) == nil:
	case into.Kind() == reflect.Bool:
		return fmt.Errorf("%q is neither true nor false", text)
	default:
		return fmt.Errorf("%q is not a number in range", text)
	}
	return nil
}

// expand works on parsed values, so that a variable's content cannot change the document's shape.
// $${NAME} stands for the text ${NAME}.
func (d *decoder) expand(text string) (expanded string, err error) {
	if d.lookup == nil {
		return text, nil
	}
	expanded = variable.ReplaceAllStringFunc(text, func(use string) string {
		if strings.HasPrefix(use, "$$") {
			return use[1:]
		}
		if use == "${" {
			err = errVariable // left as it is, ${TOKEN:-} would be a secret that anyone can read
			return ""
		}
		name := use[2 : len(use)-1]
		value, set := d.lookup(name)
		if !set {
			err = fmt.Errorf("the environment variable %s %w", name, errUnset)
		}
		return value
	})
	return expanded, err
}
