package strict_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/internal/strict"
)

type document struct {
	Name  string           `yaml:"name"`
	Wait  strict.Duration  `yaml:"wait"`
	On    bool             `yaml:"on"`
	Size  *int             `yaml:"size"`
	Tags  []string         `yaml:"tags"`
	Sizes map[string]int64 `yaml:"sizes"`
	Parts []document       `yaml:"parts"`
	Inner *document        `yaml:"inner"`
}

func (d *document) Validate() error {
	for i, part := range d.Parts {
		if part.Name == "bad" {
			return strict.At("parts", i, strict.Errorf("name", "is bad"))
		}
	}
	return nil
}

func environment(name string) (string, bool) { return "a: [b", name == "SET" }

func TestDecodeFillsWhatIsWrittenAndKeepsTheRest(t *testing.T) {
	got := document{Name: "kept"}
	require.NoError(t, strict.Decode([]byte(`---
wait: 1 D
on: yes
size: 1_000
tags: ${SET} $${SET} $5
sizes: {a: 010}
parts:
  - &first {name: a, on: true, tags: []}
  - {<<: *first, name: b}
---
`), &got, environment))
	require.Equal(t, document{
		Name: "kept", Wait: strict.Duration(24 * time.Hour), On: true, Size: new(1000), Tags: []string{"a: [b ${SET} $5"},
		Sizes: map[string]int64{"a": 10}, Parts: []document{{Name: "a", On: true, Tags: []string{}}, {Name: "b", On: true, Tags: []string{}}},
	}, got)
}

func TestErrorsNameTheLineAndField(t *testing.T) {
	const quoteIt = "; close each bracket, and quote a value that has { } [ ] or begins with *"
	for text, want := range map[string]string{
		"name: a\ntitle: b":                     "line 2: title: unknown field; the fields here are inner, name, on, parts, size, sizes, tags, wait",
		"name: a\nname: b":                      "line 2: name: already set on line 1",
		"parts:\n- {}\n- on: true\n  name: bad": "line 4: parts[1].name: is bad",
		"\nsize: 1.5":                           `line 2: size: "1.5" is not a whole number in range`,
		"on: perhaps":                           `line 1: on: "perhaps" is neither true nor false`,
		"name: ${UNSET}":                        "line 1: name: the environment variable UNSET is not set",
		"name: ${SET:-canary}":                  "line 1: name: write a variable as ${NAME}, with no default, or $${ for the text ${",
		"parts:\n\t- {}":                        "line 2: found character that cannot start any token; indent with spaces, not tabs, and quote a value that begins with @, % or `",
		"name: {id}":                            "line 1: name: want a single value; put it in quotes if it has braces or brackets",
		"parts: {name: a}":                      "line 1: parts: want a list, with each item after a dash or all in [brackets]",
		"inner: {name: /a/{id}}":                "line 1: did not find expected ',' or '}'" + quoteIt,
		"\ntags: [${SET}]":                      "line 2: did not find expected ',' or ']'" + quoteIt,
		"name: *.example.com":                   "line 1: did not find expected alphabetic or numeric character" + quoteIt,
		"inner:\u00a0\n  name: a": "line 2: mapping values are not allowed in this context; check the indentation, put a plain space " +
			"after the colon on the line above, and quote a value that has a colon and a space",
		"name: a\n---\nname: b": "line 2: a second document: keep everything in one",
		"name: a\n\tsize: 1":    "line 2: found a tab character that violates indentation",
	} {
		require.EqualError(t, strict.Decode([]byte(text), new(document), environment), want)
	}
}

func TestAFieldReplacesTheWholeOfAMergedOne(t *testing.T) {
	var got document
	require.NoError(t, strict.Decode([]byte(`parts:
  - &first {name: a, size: 1, inner: {name: b, on: true}}
  - &second {<<: *first, size: ~}
  - {<<: *second, inner: {name: c}}`), &got, nil))
	require.Equal(t, document{Name: "a", Inner: &document{Name: "c"}}, got.Parts[2])
}

func TestLenientFieldsKeepAnUnsetVariableAsWritten(t *testing.T) {
	var got document
	require.NoError(t, strict.Decode([]byte("parts: [{name: '${UNSET}', size: '${UNSET}'}]"), &got, environment, "parts"))
	require.Equal(t, "${UNSET}", got.Parts[0].Name)
	require.Error(t, strict.Decode([]byte("name: ${UNSET}"), &got, environment, "parts"))
}

func TestAliasesCannotMultiplyOrLoop(t *testing.T) {
	bomb := []string{"parts:", "- &a0 {name: a}"}
	for level := range 9 {
		bomb = append(bomb, "- &a"+string(rune('1'+level))+" {parts: ["+strings.Repeat("*a"+string(rune('0'+level))+",", 10)+"]}")
	}
	require.ErrorContains(t, strict.Decode([]byte(strings.Join(bomb, "\n")), new(document), nil), "more than 1000000 values")
	require.ErrorContains(t, strict.Decode([]byte("&a {parts: [*a]}"), new(document), nil), "nested more than 32 deep")
	require.Error(t, strict.Decode([]byte("&a {<<: *a}"), new(document), nil))
}

func TestDurationsRoundTrip(t *testing.T) {
	for _, text := range []string{"0s", "100ms", "10s", "1m", "1m30s", "10m", "1h", "1h10m", "24h"} {
		var d strict.Duration
		require.NoError(t, d.UnmarshalText([]byte(text)))
		require.Equal(t, text, d.String())
	}
	for _, text := range []string{"", "5", "-1s", "1w", "60000d"} {
		require.Error(t, new(strict.Duration).UnmarshalText([]byte(text)), text)
	}
}
