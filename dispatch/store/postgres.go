package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

var postgres = &dialect{
	name:  "postgres",
	goose: goose.DialectPostgres,
	words: strings.NewReplacer(
		"{now}", "CAST(floor(date_part('epoch', statement_timestamp()) * 1000) AS BIGINT)",
		"{row}", "ctid",
		"{among}", "= ANY(ARRAY(",
		"{end}", "))",
		"{skip locked}", "FOR UPDATE SKIP LOCKED",
	),
	in:       "= ANY($1)",
	texts:    "unnest(CAST($1 AS TEXT[])) AS list(value)",
	probe:    "CROSS JOIN LATERAL (SELECT * FROM $1 $2 WHERE $3 OFFSET 0) AS $2",
	argument: "$0",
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
		if _, err := conn.Exec(ctx, sessionSettings); err != nil {
			return err
		}
		// Under its own name and not a hash, a commit can be told on the wire.
		_, err := conn.Prepare(ctx, commit, "COMMIT")
		return err
	})
	db.dialect = postgres
	db.addPools(func() *sql.DB { return stdlib.OpenDB(*config, settle) }, readerOn)
	return nil
}

// borrow lends one of a pool's connections as pgx has it, since database/sql cannot send statements together.
func borrow(ctx context.Context, pool *sql.DB, use func(pipeline) error) error {
	conn, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return conn.Raw(func(raw any) error { return use(pipeline{raw.(*stdlib.Conn).Conn()}) })
}

func readerOn(pool *sql.DB) runner {
	return func(ctx context.Context, statements ...Statement) error {
		return borrow(ctx, pool, func(p pipeline) error { return p.run(ctx, statements...) })
	}
}

func transactOn(ctx context.Context, pool *sql.DB, durable bool, change func(*Tx) error) error {
	begin := []Statement{{Query: "BEGIN"}}
	if !durable {
		begin = append(begin, Statement{Query: "SET LOCAL synchronous_commit = off"})
	}
	return borrow(ctx, pool, func(p pipeline) error {
		return (&Tx{dialect: postgres, conn: p.run, copy: p.copy, queued: begin}).run(ctx, change)
	})
}

// pipeline sends statements without waiting for the answers between them.
type pipeline struct{ conn *pgx.Conn }

func (p pipeline) run(ctx context.Context, statements ...Statement) error {
	var batch pgx.Batch
	for _, s := range statements {
		queued := batch.Queue(postgres.spell(s.Query), s.Args...)
		if s.Row != nil {
			queued.Query(func(rows pgx.Rows) error { return s.each(rows) })
		} else if s.changed != nil {
			queued.Exec(func(tag pgconn.CommandTag) error {
				*s.changed = tag.RowsAffected()
				return nil
			})
		}
	}
	return p.conn.SendBatch(ctx, &batch).Close()
}

const uniqueViolation = "23505"

func (p pipeline) copy(ctx context.Context, table Table, values []any) (conflict bool, err error) {
	rows := slices.Collect(slices.Chunk(values, len(table.Columns)))
	_, err = p.conn.CopyFrom(ctx, pgx.Identifier{table.Name}, table.Columns, pgx.CopyFromRows(rows))
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == uniqueViolation {
		return true, nil
	}
	return false, err
}
