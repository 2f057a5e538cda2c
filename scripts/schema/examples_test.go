package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/server/config"
)

// A block with a word after yaml, such as "```yaml envoy", is something else than a configuration.
var example = regexp.MustCompile("(?ms)^ *```ya?ml *\n(.*?)^ *```")

func TestEveryExampleInTheManualLoadsAndFitsTheSchema(t *testing.T) {
	validate := validator(t)
	var examples int
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*.md", "examples/*/*.md"} {
		pages, err := filepath.Glob(filepath.Join(checkout, pattern))
		require.NoError(t, err)
		for _, page := range pages {
			text, err := os.ReadFile(page)
			require.NoError(t, err)
			for _, at := range example.FindAllSubmatchIndex(text, -1) {
				examples++
				line := strings.Count(string(text[:at[0]]), "\n") + 1
				t.Run(fmt.Sprintf("%s:%d", filepath.Base(page), line), func(t *testing.T) {
					_, err := config.Parse(text[at[2]:at[3]], plausible)
					require.NoError(t, err)
					require.NoError(t, validate(string(text[at[2]:at[3]])))
				})
			}
		}
	}
	require.NotZero(t, examples)
}

// plausible gives a variable the kind of value that its name suggests.
func plausible(name string) (string, bool) {
	for _, kind := range []struct{ name, value string }{
		{"(DATABASE|POSTGRES)_URL", "postgres://db.example.com/ratewatch"},
		{"(COUNTERS|VALKEY|REDIS)_URL", "redis://valkey.example.com:6379"},
		{"(URL|WEBHOOK)$", "https://hooks.example.com/rates"},
		{"SECRET", "whsec_" + strings.Repeat("c2VjcmV0", 6)},
	} {
		if regexp.MustCompile(kind.name).MatchString(name) {
			return kind.value, true
		}
	}
	return strings.Repeat("0a", 16), true
}
