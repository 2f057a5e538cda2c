package plans

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/rules"
)

const (
	first  = "sha256:9f86d081884c7d65"
	second = "0000000000000123"
)

func loadText(t testing.TB, name, text string) (*Table, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return Load(path)
}

func account(t *Table, key rules.Key) [2]string {
	customer, plan := t.Account(key)
	return [2]string{customer, plan}
}

func TestEveryFormGivesTheSameTable(t *testing.T) {
	for name, text := range map[string]string{
		"plain.csv": "fingerprint,customer,plan\n" + first + ",acme,pro\n" + second + ",042,\n",
		"saved.CSV": "\ufeffExport\r\nTier;Note;Customer ID;Key\r\nPro;;acme;" + strings.ToUpper(first) + "\r\n;;042;" + second + "\r\npro;again;acme;" + first,
		"list.yaml": "---\n# keys\n- key: " + first + "\n  customer: acme\n  Plan: pro\n- {key: " + second + ", customer: 042, plan: null}\n",
		"map.YML":   first + ": {customer: acme, plan: 'pro'}\n" + second + ":\n  customer: 042\n",
	} {
		loaded, err := loadText(t, name, text)
		require.NoError(t, err, name)
		require.Equal(t, 2, loaded.Len(), name)
		require.Equal(t, [2]string{"acme", "pro"}, account(loaded, 0x9f86d081884c7d65), name)
		require.Equal(t, [2]string{"042", ""}, account(loaded, 0x123), name)
		require.Zero(t, account(loaded, 7), name)
		require.Zero(t, account(loaded, 0), name)
	}
}

func TestANoBreakSpaceInANameIsASpace(t *testing.T) {
	loaded, err := loadText(t, "p.csv", "key,customer,plan\n"+second+",Acme\u00a0Ltd,pro\u00a0plus\n")
	require.NoError(t, err)
	require.Equal(t, [2]string{"Acme Ltd", "pro plus"}, account(loaded, 0x123))
}

func TestFaultsNameTheLineAndNeverTheKey(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"p.csv", "key,plan\n\nSECRET,pro\n", "p.csv: line 3: not a key fingerprint"},
		{"p.csv", "key,plan\n" + first + ",pro\n" + second + ",pro\n" + first + ",free\n", "line 4: the same key has another customer or plan on line 2"},
		{"p.csv", "key,customer,plna\n", `line 1: the header has ["plna"] but no plan`},
		{"p.csv", "key\n", "neither customer nor plan"},
		{"p.csv", "key,customer\n" + first + ",\"a\nb\"\n", "line 2: a customer or plan is one line"},
		{"p.csv", "", "the file is empty"},
		{"p.yaml", "# nothing\n", "the file is empty"},
		{"p.yaml", "SECRET: {plan: pro}\n", "line 1: not a key fingerprint"},
		{"p.yaml", "# keys\n\n- {key: SECRET, plan: pro\n", "line 3: did not find expected ',' or '}'; close each bracket"},
		{"p.yaml", "- SECRET: pro\n", "line 1: unknown field"},
		{"p.yaml", "\nSECRET: pro\n", "line 2: want a list of entries"},
		{"p.yaml", "- {key: " + first + ", plan: a, tier: b}\n", "line 1: want a single plan"},
		{"p.yaml", generate(listRow, 10_000) + "- {key: SECRET}\n", "line 30001: not a key fingerprint"},
		{"p.yaml", generate(listRow, 10_000) + "- key: SECRET: x\n", "line 30001: mapping values are not allowed"},
	} {
		_, err := loadText(t, c.name, c.text)
		require.ErrorContains(t, err, c.want)
		require.NotContains(t, err.Error(), "SECRET")
	}
}

const (
	csvRow  = "%016x,customer-%d,plan-%d\n"
	listRow = "- key: sha256:%016x\n  customer: customer-%d\n  plan: plan-%d\n"
	mapRow  = "  sha256:%016x: {customer: customer-%d, plan: plan-%d}\n"
)

var forms = []struct{ name, row string }{{"keys.csv", csvRow}, {"list.yaml", listRow}, {"map.yaml", mapRow}}

func generate(row string, keys int) string {
	var text strings.Builder
	if row == csvRow {
		text.WriteString("key,customer,plan\n")
	}
	for i := 1; i <= keys; i++ {
		fmt.Fprintf(&text, row, i, i/2, i%3)
	}
	return text.String()
}

func TestLongTablesKeepEveryRow(t *testing.T) {
	const keys = 12_000
	for _, form := range forms {
		loaded, err := loadText(t, form.name, generate(form.row, keys))
		require.NoError(t, err)
		for i := 1; i <= keys; i++ {
			require.Equal(t, [2]string{fmt.Sprint("customer-", i/2), fmt.Sprint("plan-", i%3)}, account(loaded, rules.Key(i)))
		}
		require.Zero(t, account(loaded, keys+1))
		require.Zero(t, testing.AllocsPerRun(10, func() { loaded.Account(5) }))
	}
}

func FuzzLoad(f *testing.F) {
	for _, form := range forms {
		f.Add(generate(form.row, 2))
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, read := range []func(io.Reader, *builder) error{readCSV, readYAML} {
			if loaded, err := load(strings.NewReader(text), read); err == nil {
				for _, s := range loaded.slots {
					require.Equal(t, s, *loaded.find(s.key))
				}
			}
		}
	})
}

func FuzzPlainEntriesAgreeWithTheLibrary(f *testing.F) {
	for _, seed := range []string{
		generate(listRow, 2), generate(mapRow, 2), "'" + first + "':\n   plan: \"a b\"\n\n   customer: 1.5\n", "- {key: " + second + ", tier: a@b}\n",
	} {
		_, plain := newYAMLReader(nil).plainEntries(seed)
		require.True(f, plain, seed)
		f.Add(seed)
	}
	quick, library := newYAMLReader(newBuilder()), newYAMLReader(newBuilder())
	f.Fuzz(func(t *testing.T, text string) {
		if _, plain := quick.plainEntries(text); plain {
			quick.into.rows, quick.into.lines, library.into.rows, library.into.lines = nil, nil, nil, nil
			require.Equal(t, fmt.Sprint(library.parse([]byte(text))), fmt.Sprint(quick.part([]byte(text))))
			require.Equal(t, describe(library.into), describe(quick.into))
		}
	})
}

func describe(b *builder) (rows []string) {
	for i, row := range b.rows {
		rows = append(rows, fmt.Sprint(b.lines[i], row.key, row.plan, b.customers.String()[row.start:][:row.size]))
	}
	return rows
}

func BenchmarkLoadMillion(b *testing.B) {
	for _, form := range forms {
		b.Run(form.name, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), form.name)
			require.NoError(b, os.WriteFile(path, []byte(generate(form.row, 1_000_000)), 0o600))
			for b.Loop() {
				_, err := Load(path)
				require.NoError(b, err)
			}
		})
	}
}

func BenchmarkAccount(b *testing.B) {
	loaded, err := loadText(b, "keys.csv", generate(csvRow, 1_000_000))
	require.NoError(b, err)
	for i := 0; b.Loop(); i++ {
		loaded.Account(rules.Key(i%1_000_000 + 1))
	}
}

func TestTheManualsTablesLoad(t *testing.T) {
	page, err := os.ReadFile(filepath.Join("..", "..", "docs", "rules.md"))
	require.NoError(t, err)
	for name, fence := range map[string]string{"plans.csv": "```csv\n", "plans.yaml": "```yaml plans\n"} {
		blocks := strings.Split(string(page), fence)[1:]
		require.NotEmpty(t, blocks)
		for _, block := range blocks {
			text, _, _ := strings.Cut(block, "```")
			loaded, err := loadText(t, name, text)
			require.NoError(t, err)
			require.Equal(t, [2]string{"acme", "pro"}, account(loaded, 0x9f86d081884c7d65))
		}
	}
}
