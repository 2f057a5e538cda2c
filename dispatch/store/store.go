// Package store is the SQL database, embedded SQLite or PostgreSQL, behind one way of writing queries.
//
// Queries number their arguments $1, $2, and may use these words, which each dialect spells in its own way:
//
//	{now}          the database's clock, in Unix milliseconds
//	{in $1}        membership of a []int64 or []string argument: WHERE id {in $1}
//	{texts $1}     a []string argument as a table called list, with one column, value
//	{probe t a ON condition}
//	               joins table t as a, by one look-up in its index for each row so far
//	{among} {end}  enclose a subquery that runs once: WHERE id {among} SELECT ... {end}
//	{row}          the column that finds a row fastest, within one statement
//	{skip locked}  locks the selected rows, and passes over those that others have locked
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/pressly/goose/v3"
)

//go:embed migrations
var migrations embed.FS

// Priority decides who gets the database first. Each has connections of its own.
type Priority uint8

// The priorities, most urgent first.
const (
	Urgent Priority = iota // the critical lane
	Prompt                 // short work that a caller is waiting for
	Normal
	priorities
)

// DB is an open database.
type DB struct {
	dialect *dialect
	pools   [priorities]*sql.DB
	readers [priorities]runner
	writer  *writer // SQLite only
}

// Open opens a postgres:// URL or the path of a SQLite file, and brings the delivery tables up to date.
func Open(ctx context.Context, source string) (*DB, error) {
	db := &DB{}
	open := db.openSQLite
	if strings.HasPrefix(source, "postgres://") || strings.HasPrefix(source, "postgresql://") {
		open = db.openPostgres
	}
	err := open(source)
	if err == nil {
		err = db.Migrate(ctx, "dispatch_migrations", migrations)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the database: %w", err), db.Close())
	}
	return db, nil
}

// Migrate applies the goose migrations in migrations/sqlite or migrations/postgres of files, and records them in
// versionTable. Nodes that start together take turns.
func (db *DB) Migrate(ctx context.Context, versionTable string, files fs.FS) error {
	folder, err := fs.Sub(files, "migrations/"+db.dialect.name)
	if err != nil {
		return err
	}
	conn := db.pools[Normal]
	if db.Shared() {
		// Goose's own lock polls in steps of seconds, and leaves the making of its version table unguarded.
		turn, err := conn.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = turn.Rollback() }()
		if _, err := turn.ExecContext(ctx, migrationTurn); err != nil {
			return err
		}
	}
	provider, err := goose.NewProvider(db.dialect.goose, conn, folder, goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	current, known, err := provider.GetVersions(ctx)
	if err == nil && current > known {
		return fmt.Errorf("it was written by a newer ratewatch: %s is at %d, and this one knows %d", versionTable, current, known)
	}
	return err
}

// Shared says whether other nodes may be using the database.
func (db *DB) Shared() bool { return db.dialect == postgres }

// Reader runs queries outside any transaction. They never wait for a writer.
func (db *DB) Reader(priority Priority) Querier { return db.readers[priority] }

// Write runs change in a transaction, and commits it durably unless change fails.
// SQLite has one writer, so change should take milliseconds, and must not call Write.
func (db *DB) Write(ctx context.Context, priority Priority, change func(*Tx) error) error {
	if db.Shared() {
		return transactOn(ctx, db.pools[priority], true, change)
	}
	return db.writer.transact(ctx, priority, true, change)
}

// Draft is Write without the wait for the disk. A power cut may undo it, whole, until a later Write has committed.
func (db *DB) Draft(ctx context.Context, priority Priority, change func(*Tx) error) error {
	if db.Shared() {
		return transactOn(ctx, db.pools[priority], false, change)
	}
	return db.writer.transact(ctx, priority, false, change)
}

// Close closes every connection.
func (db *DB) Close() error {
	var errs []error
	for _, pool := range db.pools {
		if pool != nil {
			errs = append(errs, pool.Close())
		}
	}
	if db.writer != nil {
		errs = append(errs, db.writer.close())
	}
	return errors.Join(errs...)
}

// addPools gives each priority its connections, and a reader that uses them.
func (db *DB) addPools(open func() *sql.DB, reader func(*sql.DB) runner) {
	for priority, size := range [priorities]int{Urgent: 4, Prompt: 4, Normal: 8} {
		pool := open()
		pool.SetMaxOpenConns(size)
		pool.SetMaxIdleConns(size)
		db.pools[priority], db.readers[priority] = pool, reader(pool)
	}
}
