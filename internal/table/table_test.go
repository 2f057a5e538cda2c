package table_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/ratewatch/ratewatch/internal/table"
)

var columns = []table.Column{{Name: "api_key", Aliases: []string{"key"}, Required: true}, {Name: "customer"}, {Name: "plan"}}

func readAll(text string) (rows [][]string, lines []int, err error) {
	reader, err := table.NewReader(strings.NewReader(text), columns)
	for err == nil {
		var row []string
		if row, err = reader.Next(); err == nil {
			rows, lines = append(rows, slices.Clone(row)), append(lines, reader.Line())
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return rows, lines, err
}

func TestSavedFormsGiveTheSameRows(t *testing.T) {
	const clean = "api_key,customer,plan\na,Café,pro\nb,,free\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":        clean,
		"semicolons":   strings.ReplaceAll(clean, ",", ";"),
		"tabs":         strings.ReplaceAll(clean, ",", "\t"),
		"sep line":     "sep=|\n" + strings.ReplaceAll(clean, ",", "|"),
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":       utf16,
		"titles":       "Keys, by \"plan\nKey,all\n\n" + clean,
		"blank rows":   "api_key,customer,plan\n,,\na,Café,pro\n  \n\nb,,free",
		"spelling":     " API Key ,CUSTOMER, \"Plan\"\n a , \"Café\",pro\u00a0\nb,,free,,\n",
		"other order":  "plan,note,key,customer\npro,x,a,Café\nfree,y,b\n",
		"best name":    "key,api_key,customer,plan\n1,a,Café,pro\n2,b,,free\n",
		"joined files": "api_key,customer,plan\na,Café,pro\napi_key,customer,plan\nb,,free\n",
	} {
		rows, _, err := readAll(text)
		require.NoError(t, err, name)
		require.Equal(t, [][]string{{"a", "Café", "pro"}, {"b", "", "free"}}, rows, name)
	}
}

func TestLinesCountTitlesAndBreaksInCells(t *testing.T) {
	_, lines, err := readAll("Export\n\nkey,customer\na,\"x\ny\"\n\nb,z\n")
	require.NoError(t, err)
	require.Equal(t, []int{4, 7}, lines)
}

func TestFaultsAreNamedWithoutTheirCells(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "the file is empty",
		"SECRET,acme\n":                  "no header in the first 50 lines: want a line with api_key and any of customer, plan",
		"Title\ncustomer,plan\n":         "line 2: the header has no column called api_key or key",
		"key,Key,plan\n":                 "line 1: two columns are called key",
		"key,plan\rSECRET,pro\r":         "line 1: lines end in a bare carriage return",
		"key,plan\na,b\nSECRET,Inc,x\n":  "line 3: 3 cells under a header of 2",
		"key,plan\na,\"SECRET\nb,c\n":    "line 2: extraneous or missing \"",
		"key,customer\nSECRET,Zo\xeb\n":  "line 2: customer is not UTF-8",
		"key\na\n\"" + longRow("SECRET"): "after line 2: the row is longer than 1 MiB",
	} {
		_, _, err := readAll(text)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "SECRET")
	}
}

func longRow(of string) string { return strings.Repeat(of+"\n", table.MaxRowBytes/4) }

func TestReadingGoesOnAfterABadRow(t *testing.T) {
	reader, err := table.NewReader(strings.NewReader("key,colour\na\"b,red\nc,blue\n"), columns)
	require.NoError(t, err)
	require.True(t, reader.Has(0))
	require.False(t, reader.Has(1))
	require.Equal(t, []string{"colour"}, reader.Unused())
	_, err = reader.Next()
	var bad *table.RowError
	require.ErrorAs(t, err, &bad)
	require.Equal(t, 2, bad.Line)
	row, err := reader.Next()
	require.NoError(t, err)
	require.Equal(t, "c", row[0])
}

func FuzzReader(f *testing.F) {
	f.Add("sep=;\ntitle\nkey;plan\n\"a\n\";b\n")
	f.Add("\xff\xfek\x00e\x00y\x00\n\x00a\x00")
	f.Fuzz(func(t *testing.T, text string) {
		rows, lines, _ := readAll(text)
		require.True(t, slices.IsSorted(lines))
		for _, row := range rows {
			require.Len(t, row, len(columns))
			require.Equal(t, strings.TrimSpace(row[0]), row[0])
		}
	})
}

func BenchmarkRows(b *testing.B) {
	const rows = 100_000
	var text strings.Builder
	text.WriteString("key,customer,plan\n")
	for i := range rows {
		fmt.Fprintf(&text, "sha256:%016x,customer-%d,pro\n", i, i)
	}
	for b.Loop() {
		reader, err := table.NewReader(strings.NewReader(text.String()), columns)
		for err == nil {
			_, err = reader.Next()
		}
		require.ErrorIs(b, err, io.EOF)
	}
	b.ReportMetric(float64(b.N*rows)/b.Elapsed().Seconds(), "rows/s")
}
