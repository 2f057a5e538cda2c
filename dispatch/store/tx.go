package store

import (
	"context"
	"errors"
	"math/bits"
	"strings"
	"time"
)

// Tx is a write transaction. On a busy machine every round trip waits for a CPU twice, so statements whose answer
// is not needed yet are queued, and travel with the next one whose answer is, or with the commit.
type Tx struct {
	runner
	dialect *dialect
	conn    runner
	copy    func(context.Context, Table, []any) (conflict bool, err error) // PostgreSQL only
	queued  []Statement
	begun   bool
	failed  error // after which nothing more runs, since queued statements may have been lost
}

const commit = "commit"

// run commits or undoes change. The statements that begin the transaction are already queued.
func (tx *Tx) run(ctx context.Context, change func(*Tx) error) error {
	tx.runner = tx.flush
	err := change(tx)
	if err == nil {
		err = tx.flush(ctx, Statement{Query: commit})
	}
	if err != nil && tx.begun {
		// A caller that has gone must not leave its locks on a connection in the pool. A timeout closes the connection.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = tx.conn(ctx, Statement{Query: "ROLLBACK"}) // after some errors the database has already done so
	}
	return err
}

func (tx *Tx) flush(ctx context.Context, statements ...Statement) error {
	if tx.failed == nil {
		tx.failed = tx.conn(ctx, append(tx.queued, statements...)...)
		tx.queued, tx.begun = nil, true
	}
	return tx.failed
}

// Queue has a statement run before any that comes after it. If it fails, so does the next call that returns an error.
func (tx *Tx) Queue(query string, args ...any) { tx.QueueEach(query, args, nil) }

// QueueEach is Queue for a statement with a result. Row cannot stop a commit that the statement travels with.
func (tx *Tx) QueueEach(query string, args []any, row func(Row) error) {
	tx.queued = append(tx.queued, Statement{Query: query, Args: args, Row: row})
}

// Exec runs a statement and counts the rows that it changed.
func (tx *Tx) Exec(ctx context.Context, query string, args ...any) (changed int64, err error) {
	err = tx.flush(ctx, Statement{Query: query, Args: args, changed: &changed})
	return changed, err
}

// Lock makes later statements wait for other transactions that have locked the name, and holds it until this one ends.
func (tx *Tx) Lock(name string) {
	if tx.dialect == postgres {
		tx.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, name)
	}
}

// mostRows go into one statement.
const mostRows = 256

// Insert is a statement that inserts many rows at once.
type Insert struct {
	Into string // such as "notes (id, text)"
	Row  string // such as "(?, ?)"; it may hold constants and {now}
	Then string // an ON CONFLICT or RETURNING clause, if any
}

// Insert inserts rows whose values follow one another in one slice. It calls returned for each row that the statement
// returns, or if that is nil, queues the statement.
func (tx *Tx) Insert(ctx context.Context, insert Insert, values []any, returned func(Row) error) error {
	width := strings.Count(insert.Row, "?")
	if width == 0 || len(values)%width != 0 {
		return errors.New("the values do not fill whole rows")
	}
	for rest := values; len(rest) > 0; {
		// Powers of two keep the number of prepared statements small.
		rows := 1 << (bits.Len(uint(min(len(rest)/width, mostRows))) - 1)
		tx.QueueEach(tx.dialect.insert(insert, rows), rest[:rows*width], returned)
		rest = rest[rows*width:]
	}
	if returned == nil || len(values) == 0 {
		return nil
	}
	return tx.flush(ctx)
}

// Table is where Load puts rows.
type Table struct {
	Name     string
	Columns  []string
	Conflict string // an ON CONFLICT clause
}

// Load is Insert for rows that seldom conflict. PostgreSQL takes those much faster by COPY, which is undone if one does.
func (tx *Tx) Load(ctx context.Context, table Table, values []any) error {
	if tx.copy != nil && len(values) >= mostRows*len(table.Columns) {
		if err := tx.flush(ctx, Statement{Query: "SAVEPOINT load"}); err != nil {
			return err
		}
		var conflict bool
		if conflict, tx.failed = tx.copy(ctx, table, values); !conflict {
			return tx.failed
		}
		// Alone, since nothing else can be prepared until it has run.
		if err := tx.flush(ctx, Statement{Query: "ROLLBACK TO load"}); err != nil {
			return err
		}
	}
	return tx.Insert(ctx, Insert{
		Into: table.Name + " (" + strings.Join(table.Columns, ", ") + ")",
		Row:  "(?" + strings.Repeat(", ?", len(table.Columns)-1) + ")",
		Then: table.Conflict,
	}, values, nil)
}
