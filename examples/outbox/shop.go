package main

import (
	"context"
	"database/sql"
	"errors"

	_ "modernc.org/sqlite"
)

const schema = `
CREATE TABLE IF NOT EXISTS prices (sku TEXT PRIMARY KEY, cents INTEGER NOT NULL, version INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, sku TEXT NOT NULL, cents INTEGER NOT NULL, version INTEGER NOT NULL)`

func openShop(ctx context.Context, path string) (*sql.DB, error) {
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(5000)&_txlock=immediate")
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// setPrice commits the change and its announcement together, or neither.
func setPrice(ctx context.Context, db *sql.DB, sku string, cents int64) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	var version int64
	err = tx.QueryRowContext(ctx, `INSERT INTO prices VALUES (?, ?, 1)
		ON CONFLICT (sku) DO UPDATE SET cents = excluded.cents, version = version + 1 RETURNING version`, sku, cents).Scan(&version)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO outbox (sku, cents, version) VALUES (?, ?, ?)`, sku, cents, version); err != nil {
		return err
	}
	return tx.Commit()
}
