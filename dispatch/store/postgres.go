package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

var postgres = &dialect{
	name:  "postgres",
	goose: goose.DialectPostgres,
	words: strings.NewReplacer(
		"{now}", "CAST(floor(date_part('epoch', statement_timestamp()) * 1000) AS BIGINT)",
		"{among}", "= ANY(ARRAY(",
		"{end}", "))",
		"{for update}", "FOR UPDATE",
		"{skip locked}", "FOR UPDATE SKIP LOCKED",
	),
	in:    "= ANY($1)",
	texts: "unnest(CAST($1 AS TEXT[])) AS list(value)",
	probe: "CROSS JOIN LATERAL (SELECT * FROM $1 $2 WHERE $3 OFFSET 0) AS $2",
}

// A frozen node must not keep its locks. And queues grow and empty faster than statistics are gathered,
// so the planner is held to the indexes that the queries were written for.
const sessionSettings = `SET idle_in_transaction_session_timeout = '5s'; SET jit = off; SET max_parallel_workers_per_gather = 0;
	SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;
	SET enable_material = off; SET enable_hashjoin = off; SET enable_mergejoin = off`

const migrationTurn = `SET LOCAL idle_in_transaction_session_timeout = '10min';
	SELECT pg_advisory_xact_lock(hashtextextended('migrations', 0))`

func (db *DB) openPostgres(url string) error {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The parser's error quotes the URL, and cannot always find the password in it.
		return errors.New("the PostgreSQL URL is malformed, or names a file that cannot be read")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 5 * time.Second
	}
	settle := stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sessionSettings)
		return err
	})
	db.dialect = postgres
	db.addPools(func() *sql.DB { return stdlib.OpenDB(*config, settle) })
	return nil
}

func (p *pool) transact(ctx context.Context, durable bool, change func(*Tx) error) error {
	tx, err := p.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if !durable {
		if _, err := tx.ExecContext(ctx, "SET LOCAL synchronous_commit = off"); err != nil {
			return err
		}
	}
	if err := change(&Tx{session{postgres, tx}}); err != nil {
		return err
	}
	return tx.Commit()
}
