package main

import (
	"encoding"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/ratewatch/ratewatch/server/config"
)

const checkout = "../.."

func TestCommittedSchemaIsCurrent(t *testing.T) {
	generated, err := generate(checkout)
	require.NoError(t, err)
	committed, err := os.ReadFile(checkout + "/docs/ratewatch.schema.json")
	require.NoError(t, err)
	require.Equal(t, string(generated), string(committed), "run: make schema")
}

func TestEveryChoiceLoads(t *testing.T) {
	for kind, names := range choices {
		for name := range strings.FieldsSeq(names) {
			require.NoError(t, reflect.New(kind).Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(name)))
		}
	}
}

// validator checks YAML as an editor would.
func validator(t *testing.T) func(text string) error {
	t.Helper()
	generated, err := generate(checkout)
	require.NoError(t, err)
	var root jsonschema.Schema
	require.NoError(t, json.Unmarshal(generated, &root))
	resolved, err := root.Resolve(nil)
	require.NoError(t, err)
	return func(text string) error {
		var document any
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			return err
		}
		return resolved.Validate(document)
	}
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	validate := validator(t)
	const rule = "rules: [{name: r, threshold: 3, "
	for text, good := range map[string]bool{
		"":                                         true,
		"log:\nfleet:\nmax_subjects:":              true,
		"max_subjects: ${NUMBER}":                  true,
		rule + "window: 1m30s, per: key}]":         true,
		rule + "window: 1d, cooldown: 0}]":         true,
		rule + "window: 1s, when: {status: 4xx}}]": true,
		"lisen: 127.0.0.1:9002":                    false,
		"max_subjects: many":                       false,
		"insecure: perhaps":                        false,
		"rules: {name: r}":                         false,
		rule + "window: 10}]":                      false,
		rule + "window: 1s, buckets: 2.5}]":        false,
		rule + "window: 1s, lane: critcal}]":       false,
		rule + "window: 1s, per: [user]}]":         false,
		rule + "window: 1s, when: {colour: red}}]": false,
	} {
		_, err := config.Parse([]byte(text), func(string) (string, bool) { return "100000", true })
		require.Equal(t, good, err == nil, "the loader on %q: %v", text, err)
		err = validate(text)
		require.Equal(t, good, err == nil, "the schema on %q: %v", text, err)
	}
}
