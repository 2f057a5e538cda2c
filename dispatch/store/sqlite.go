package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/pressly/goose/v3"
	engine "modernc.org/sqlite"
)

var sqlite = &dialect{
	name:  "sqlite",
	goose: goose.DialectSQLite3,
	words: strings.NewReplacer(
		"{now}", "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
		"{among}", "IN (",
		"{end}", ")",
		"{for update}", "",
		"{skip locked}", "",
	),
	in:    "IN (SELECT value FROM json_each($1))",
	texts: "json_each($1) AS list",
	probe: "CROSS JOIN $1 $2 ON $3",
}

const pragmas = "_txlock=immediate&_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)" +
	"&_pragma=journal_size_limit(67108864)&_pragma=temp_store(MEMORY)"

func (db *DB) openSQLite(path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	// The file holds watchers' addresses and secrets, and SQLite would let anyone read it.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // the operator names the path
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	source := (&url.URL{Scheme: "file", Path: path, RawQuery: pragmas}).String()
	db.dialect = sqlite
	db.addPools(func() *sql.DB { return sql.OpenDB(connector(source)) })
	db.writer = &writer{db: sql.OpenDB(connector(source + "&_pragma=cache_size(-16384)"))}
	db.writer.conn, err = db.writer.db.Conn(context.Background())
	db.writer.statements.on = db.writer.conn
	return err
}

type connector string

func (c connector) Connect(context.Context) (driver.Conn, error) { return c.Driver().Open(string(c)) }
func (connector) Driver() driver.Driver                          { return &engine.Driver{} }

// writer is SQLite's one writing connection.
type writer struct {
	turns      turns
	db         *sql.DB
	conn       *sql.Conn
	statements prepared
	drafting   bool
}

func (w *writer) transact(ctx context.Context, priority Priority, durable bool, change func(*Tx) error) error {
	if err := w.turns.take(ctx, priority); err != nil {
		return err
	}
	defer w.turns.pass()
	if err := w.setDurable(ctx, durable); err != nil {
		return err
	}
	tx := &Tx{session{sqlite, w}}
	if _, err := tx.Exec(ctx, "BEGIN IMMEDIATE"); err != nil {
		return err
	}
	err := change(tx)
	if err == nil {
		_, err = tx.Exec(ctx, "COMMIT")
	}
	if err != nil {
		_, _ = tx.Exec(ctx, "ROLLBACK") // after some errors SQLite has already done so
	}
	return err
}

// setDurable does not prepare its statement, because a pragma acts when it is compiled.
func (w *writer) setDurable(ctx context.Context, durable bool) error {
	if w.drafting != durable {
		return nil
	}
	pragma := "PRAGMA synchronous = NORMAL"
	if durable {
		pragma = "PRAGMA synchronous = FULL"
	}
	if _, err := w.conn.ExecContext(context.WithoutCancel(ctx), pragma); err != nil {
		return err
	}
	w.drafting = !durable
	return nil
}

// ExecContext ignores cancellation, since an interrupt could cost the connection or strike the next transaction.
func (w *writer) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return w.statements.ExecContext(context.WithoutCancel(ctx), query, args...)
}

// QueryContext ignores cancellation too.
func (w *writer) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return w.statements.QueryContext(context.WithoutCancel(ctx), query, args...)
}

func (w *writer) close() error {
	if w.conn == nil {
		return w.db.Close()
	}
	w.statements.known.Range(func(_, statement any) bool { return statement.(*sql.Stmt).Close() == nil })
	return errors.Join(w.conn.Close(), w.db.Close())
}

// prepared compiles each statement once, which pgx does by itself and the SQLite driver does not.
type prepared struct {
	on interface {
		PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	}
	known sync.Map
}

func (p *prepared) statement(ctx context.Context, query string) (*sql.Stmt, error) {
	if known, ok := p.known.Load(query); ok {
		return known.(*sql.Stmt), nil
	}
	statement, err := p.on.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	if known, raced := p.known.LoadOrStore(query, statement); raced {
		return known.(*sql.Stmt), statement.Close()
	}
	return statement, nil
}

func (p *prepared) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	statement, err := p.statement(ctx, query) //nolint:sqlclosecheck // kept for the connection's life
	if err != nil {
		return nil, err
	}
	return statement.ExecContext(ctx, args...)
}

func (p *prepared) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	statement, err := p.statement(ctx, query) //nolint:sqlclosecheck // kept for the connection's life
	if err != nil {
		return nil, err
	}
	return statement.QueryContext(ctx, args...)
}
