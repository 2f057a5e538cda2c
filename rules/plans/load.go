package plans

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/ratewatch/ratewatch/internal/table"
)

// The places of columns.
const (
	keyColumn = iota
	customerColumn
	planColumn
)

// A column called api_key is not taken for fingerprints: raw keys in hex would pass for them, and match nothing.
var columns = []table.Column{
	keyColumn:      {Name: "fingerprint", Aliases: []string{"key_fingerprint", "sha256", "key_sha256", "key_hash", "key"}, Required: true},
	customerColumn: {Name: "customer", Aliases: []string{"customer_id", "account", "account_id", "tenant", "customer_name"}},
	planColumn:     {Name: "plan", Aliases: []string{"plan_name", "tier", "plan_id"}},
}

// Load reads a file: YAML if its name ends in .yaml or .yml, and otherwise CSV. Errors name the line,
// and never repeat a key.
func Load(path string) (*Table, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	read := readCSV
	if ending := strings.ToLower(filepath.Ext(path)); ending == ".yaml" || ending == ".yml" {
		read = readYAML
	}
	loaded, err := load(file, read)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return loaded, nil
}

func load(source io.Reader, read func(io.Reader, *builder) error) (*Table, error) {
	rows := newBuilder()
	if err := read(source, rows); err != nil {
		return nil, err
	}
	return rows.table()
}

func readCSV(source io.Reader, into *builder) error {
	rows, err := table.NewReader(source, columns)
	if err != nil {
		return err
	}
	if err := checkColumns(rows); err != nil {
		return fmt.Errorf("line %d: %w", rows.Line(), err)
	}
	for {
		cells, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = into.add(rows.Line(), cells[keyColumn], cells[customerColumn], cells[planColumn])
		}
		if err != nil {
			return err
		}
	}
}

// checkColumns will not take a misspelled column for an absent one, which would quietly move every key off its plan.
func checkColumns(rows *table.Reader) error {
	if !rows.Has(customerColumn) && !rows.Has(planColumn) {
		return errors.New("the header has neither customer nor plan")
	}
	for _, column := range []int{customerColumn, planColumn} {
		if unused := rows.Unused(); !rows.Has(column) && len(unused) > 0 {
			return fmt.Errorf("the header has %q but no %s: rename a column, or add an empty one", unused, columns[column].Name)
		}
	}
	return nil
}
