package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"math/bits"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pressly/goose/v3"
)

// Row is the row that a result has reached.
type Row = *sql.Rows

// Querier reads, inside a transaction or outside one. A query's text is cached, so values belong in its arguments.
type Querier interface {
	// Each calls row for every row of the result. Row must not run another query.
	Each(ctx context.Context, query string, args []any, row func(*sql.Rows) error) error
	// Get scans the first row of the result, or returns sql.ErrNoRows.
	Get(ctx context.Context, query string, args []any, into ...any) error
}

// All collects the rows of a query. Fields gives the places in a T to scan the columns into.
func All[T any](ctx context.Context, from Querier, query string, args []any, fields func(*T) []any) ([]T, error) {
	var item, zero T
	all, into := []T{}, fields(&item)
	err := from.Each(ctx, query, args, func(rows *sql.Rows) error {
		item = zero
		err := rows.Scan(into...)
		all = append(all, item)
		return err
	})
	return all, err
}

// Column collects a result of one column.
func Column[T any](ctx context.Context, from Querier, query string, args ...any) ([]T, error) {
	return All(ctx, from, query, args, func(item *T) []any { return []any{item} })
}

type dialect struct {
	name    string
	goose   goose.Dialect
	words   *strings.Replacer
	in      string
	texts   string
	probe   string
	spelled sync.Map
}

var (
	inWord    = regexp.MustCompile(`\{in (\$\d+)\}`)
	textsWord = regexp.MustCompile(`\{texts (\$\d+)\}`)
	probeWord = regexp.MustCompile(`\{probe (\w+) (\w+) ON ([^}]+)\}`)
)

func (d *dialect) spell(query string) string {
	if known, ok := d.spelled.Load(query); ok {
		return known.(string)
	}
	spelled := textsWord.ReplaceAllString(inWord.ReplaceAllString(d.words.Replace(query), d.in), d.texts)
	spelled = probeWord.ReplaceAllString(spelled, d.probe)
	d.spelled.Store(query, spelled)
	return spelled
}

// bind passes lists to SQLite as JSON.
func (d *dialect) bind(args []any) []any {
	if d == postgres {
		return args
	}
	for i, arg := range args {
		switch arg.(type) {
		case []int64, []string:
			list, _ := json.Marshal(arg) // these types cannot fail
			args = slices.Clone(args)
			if args[i] = string(list); args[i] == "null" {
				args[i] = "[]"
			}
		}
	}
	return args
}

type runner interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

type session struct {
	dialect *dialect
	runner  runner
}

// Each implements Querier.
func (s session) Each(ctx context.Context, query string, args []any, row func(*sql.Rows) error) error {
	rows, err := s.runner.QueryContext(ctx, s.dialect.spell(query), s.dialect.bind(args)...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := row(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Get implements Querier.
func (s session) Get(ctx context.Context, query string, args []any, into ...any) error {
	found := false
	err := s.Each(ctx, query, args, func(rows *sql.Rows) error {
		if found {
			return nil
		}
		found = true
		return rows.Scan(into...)
	})
	if err == nil && !found {
		return sql.ErrNoRows
	}
	return err
}

// Tx is a write transaction.
type Tx struct{ session }

// Exec runs a statement and counts the rows that it changed.
func (tx *Tx) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := tx.runner.ExecContext(ctx, tx.dialect.spell(query), tx.dialect.bind(args)...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Lock waits for other transactions that have locked the same name, and holds it until this one ends.
func (tx *Tx) Lock(ctx context.Context, name string) error {
	if tx.dialect != postgres {
		return nil
	}
	_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, name)
	return err
}

// Insert is a statement that inserts many rows at once.
type Insert struct {
	Into string // such as "notes (id, text)"
	Row  string // such as "(?, ?)"; it may hold constants and {now}
	Then string // an ON CONFLICT or RETURNING clause, if any
}

// Insert inserts rows whose values follow one another in one slice. If the statement returns rows, it calls returned for each.
func (tx *Tx) Insert(ctx context.Context, insert Insert, values []any, returned func(*sql.Rows) error) error {
	const mostRows = 256
	width := strings.Count(insert.Row, "?")
	if width == 0 || len(values)%width != 0 {
		return errors.New("the values do not fill whole rows")
	}
	for len(values) > 0 {
		// Powers of two keep the number of prepared statements small.
		rows := 1 << (bits.Len(uint(min(len(values)/width, mostRows))) - 1)
		if err := tx.Each(ctx, tx.dialect.insert(insert, rows), values[:rows*width], returned); err != nil {
			return err
		}
		values = values[rows*width:]
	}
	return nil
}

func (d *dialect) insert(insert Insert, rows int) string {
	type sized struct {
		Insert
		rows int
	}
	if known, ok := d.spelled.Load(sized{insert, rows}); ok {
		return known.(string)
	}
	values := strings.Repeat(","+insert.Row, rows)[1:]
	if d == postgres {
		parts := strings.Split(values, "?")
		for i := 1; i < len(parts); i++ {
			parts[i] = "$" + strconv.Itoa(i) + parts[i]
		}
		values = strings.Join(parts, "")
	}
	query := "INSERT INTO " + insert.Into + " VALUES " + values + " " + insert.Then
	d.spelled.Store(sized{insert, rows}, query)
	return query
}
