package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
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
		"{row}", "rowid",
		"{among}", "IN (",
		"{end}", ")",
		"{skip locked}", "",
	),
	in:    "IN (SELECT value FROM json_each($1))",
	texts: "json_each($1) AS list",
	probe: "CROSS JOIN $1 $2 ON $3",
	// SQLite compiles a statement afresh for every run if its planner has looked at an argument, as it does for a
	// LIMIT or a column of a partial index. It does not look behind a plus sign.
	argument: "+$0",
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
	db.addPools(func() *sql.DB { return sql.OpenDB(connector(source)) }, func(pool *sql.DB) runner { return (&prepared{on: pool}).run })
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
	return (&Tx{dialect: sqlite, conn: w.run, queued: []Statement{{Query: "BEGIN IMMEDIATE"}}}).run(ctx, change)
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

// run ignores cancellation, since an interrupt could cost the connection or strike the next transaction.
func (w *writer) run(ctx context.Context, statements ...Statement) error {
	return w.statements.run(context.WithoutCancel(ctx), statements...)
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

func (p *prepared) run(ctx context.Context, statements ...Statement) error {
	for _, s := range statements {
		if err := p.runOne(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (p *prepared) runOne(ctx context.Context, s Statement) error {
	statement, err := p.statement(ctx, sqlite.spell(s.Query)) //nolint:sqlclosecheck // kept for the connection's life
	if err != nil {
		return err
	}
	if s.Row == nil {
		result, err := statement.ExecContext(ctx, bind(s.Args)...)
		if err == nil && s.changed != nil {
			*s.changed, err = result.RowsAffected()
		}
		return err
	}
	rows, err := statement.QueryContext(ctx, bind(s.Args)...) //nolint:rowserrcheck // each does
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	return s.each(rows)
}

// bind passes lists as JSON.
func bind(args []any) []any {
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
