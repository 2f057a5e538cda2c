package store

import (
	"context"
	"database/sql"
)

// Row is the row that a result has reached.
type Row interface{ Scan(into ...any) error }

// Statement is a query and what to do with its answer. A query's text is cached, so values belong in its arguments.
type Statement struct {
	Query string
	Args  []any
	// Row, if set, is called for every row of the result. It must not run another query.
	Row func(Row) error

	changed *int64
}

// Querier reads, inside a transaction or outside one.
type Querier interface {
	// Run runs statements in order, in one round trip, and stops at the first error.
	Run(ctx context.Context, statements ...Statement) error
	// Each runs one Statement.
	Each(ctx context.Context, query string, args []any, row func(Row) error) error
	// Get scans the first row of the result, or returns sql.ErrNoRows.
	Get(ctx context.Context, query string, args []any, into ...any) error
}

// Into is the Row of a statement that gives one row at most.
func Into(into ...any) func(Row) error { return func(row Row) error { return row.Scan(into...) } }

// All collects the rows of a query. Fields gives the places in a T to scan the columns into.
func All[T any](ctx context.Context, from Querier, query string, args []any, fields func(*T) []any) ([]T, error) {
	var item, zero T
	all, into := []T{}, fields(&item)
	err := from.Each(ctx, query, args, func(row Row) error {
		item = zero
		err := row.Scan(into...)
		all = append(all, item)
		return err
	})
	return all, err
}

// Column collects a result of one column.
func Column[T any](ctx context.Context, from Querier, query string, args ...any) ([]T, error) {
	return All(ctx, from, query, args, func(item *T) []any { return []any{item} })
}

// runner is the least that a Querier needs.
type runner func(ctx context.Context, statements ...Statement) error

// Run implements Querier.
func (run runner) Run(ctx context.Context, statements ...Statement) error {
	return run(ctx, statements...)
}

// Each implements Querier.
func (run runner) Each(ctx context.Context, query string, args []any, row func(Row) error) error {
	return run(ctx, Statement{Query: query, Args: args, Row: row})
}

// Get implements Querier.
func (run runner) Get(ctx context.Context, query string, args []any, into ...any) error {
	found := false
	err := run.Each(ctx, query, args, func(row Row) error {
		if found {
			return nil
		}
		found = true
		return row.Scan(into...)
	})
	if err == nil && !found {
		return sql.ErrNoRows
	}
	return err
}

// each is Statement.Row over the rows of either driver.
func (s Statement) each(rows interface {
	Row
	Next() bool
	Err() error
}) error {
	for rows.Next() {
		if err := s.Row(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
