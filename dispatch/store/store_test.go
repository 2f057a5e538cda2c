package store

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

var notes = func() fstest.MapFS {
	file := &fstest.MapFile{Data: []byte("-- +goose Up\nCREATE TABLE notes (id BIGINT PRIMARY KEY, text TEXT NOT NULL, at BIGINT NOT NULL);")}
	return fstest.MapFS{"migrations/sqlite/1_notes.sql": file, "migrations/postgres/1_notes.sql": file}
}()

func eachStore(t *testing.T, test func(t *testing.T, db *DB)) {
	for name, source := range map[string]string{"sqlite": filepath.Join(t.TempDir(), "a b?#%.db"), "postgres": testenv.Postgres(t)} {
		t.Run(name, func(t *testing.T) {
			db, err := Open(t.Context(), source)
			require.NoError(t, err)
			defer func() { require.NoError(t, db.Close()) }()
			require.NoError(t, db.Migrate(t.Context(), "notes_migrations", notes))
			test(t, db)
		})
	}
}

func TestOneQueryServesBothDialects(t *testing.T) {
	eachStore(t, func(t *testing.T, db *DB) {
		ctx, insert := t.Context(), Insert{Into: "notes (id, text, at)", Row: "(?, ?, {now})", Then: "RETURNING id"}
		var values []any
		for id := range 300 {
			values = append(values, id, `"é'`)
		}
		var returned int
		write := func(tx *Tx) error {
			return tx.Insert(ctx, insert, values, func(Row) error { returned++; return nil })
		}
		failure := errors.New("rolled back")
		require.ErrorIs(t, db.Write(ctx, Normal, func(tx *Tx) error { return errors.Join(write(tx), failure) }), failure)
		require.NoError(t, db.Write(ctx, Urgent, write))
		require.Equal(t, 600, returned)

		ids, err := Column[int64](ctx, db.Reader(Prompt), `SELECT n.id FROM {texts $2} {probe notes n ON n.text = list.value}
			WHERE n.id {among} SELECT id FROM notes WHERE id {in $1} AND at BETWEEN 1700000000000 AND {now} {end} ORDER BY 1`, []int64{299, 7, 300}, []string{`"é'`, "x"})
		require.NoError(t, err)
		require.Equal(t, []int64{7, 299}, ids)
		require.ErrorIs(t, db.Reader(Normal).Get(ctx, `SELECT id FROM notes WHERE id {in $1}`, []any{[]int64(nil)}, new(int64)), sql.ErrNoRows)
	})
}

func TestAQueuedStatementRunsInOrderAndItsFailureUndoesAll(t *testing.T) {
	eachStore(t, func(t *testing.T, db *DB) {
		const add, count = `INSERT INTO notes (id, text, at) VALUES ($1, '', 0)`, `SELECT count(*) FROM notes`
		ctx, notes := t.Context(), 0
		require.NoError(t, db.Write(ctx, Normal, func(tx *Tx) error {
			tx.Queue(add, 1)
			defer tx.Queue(add, 2)
			return tx.Get(ctx, count, nil, &notes)
		}))
		require.Equal(t, 1, notes)
		for _, overlooked := range []bool{false, true} {
			require.Error(t, db.Write(ctx, Normal, func(tx *Tx) error {
				tx.Queue(add, 3)
				if tx.Queue(add, 2); overlooked {
					require.Error(t, tx.Get(ctx, count, nil, &notes))
				}
				return nil
			}))
			require.NoError(t, db.Reader(Normal).Get(ctx, count, nil, &notes))
			require.Equal(t, 2, notes)
		}
	})
}

func TestALoadHeedsItsConflictClause(t *testing.T) {
	eachStore(t, func(t *testing.T, db *DB) {
		ctx, table := t.Context(), Table{"notes", []string{"id", "text", "at"}, "ON CONFLICT (id) DO UPDATE SET text = excluded.text"}
		for i, text := range []string{"old", "new"} {
			var values []any
			for id := range mostRows {
				values = append(values, i*(mostRows-1)+id, text, 0)
			}
			require.NoError(t, db.Draft(ctx, Normal, func(tx *Tx) error { return tx.Load(ctx, table, values) }))
		}
		counts, err := Column[int](ctx, db.Reader(Normal), `SELECT count(*) FROM notes GROUP BY text ORDER BY text`)
		require.NoError(t, err)
		require.Equal(t, []int{mostRows, mostRows - 1}, counts)
	})
}

func TestAWriteAfterADraftWaitsForTheDiskAgain(t *testing.T) {
	eachStore(t, func(t *testing.T, db *DB) {
		query, expected := `PRAGMA synchronous`, []string{"2", "1", "2"}
		if db.Shared() {
			query, expected = `SHOW synchronous_commit`, []string{"on", "off", "on"}
		}
		for i, write := range []func(context.Context, Priority, func(*Tx) error) error{db.Write, db.Draft, db.Write} {
			var setting string
			require.NoError(t, write(t.Context(), Normal, func(tx *Tx) error { return tx.Get(t.Context(), query, nil, &setting) }))
			require.Equal(t, expected[i], setting)
		}
	})
}

func TestADatabaseFromALaterVersionIsRefused(t *testing.T) {
	eachStore(t, func(t *testing.T, db *DB) {
		require.NoError(t, db.Write(t.Context(), Normal, func(tx *Tx) error {
			_, err := tx.Exec(t.Context(), `INSERT INTO notes_migrations (version_id, is_applied) VALUES (2, true)`)
			return err
		}))
		require.ErrorContains(t, db.Migrate(t.Context(), "notes_migrations", notes), "newer ratewatch")
	})
}

func TestNodesMayStartTogether(t *testing.T) {
	source := testenv.Postgres(t)
	var nodes errgroup.Group
	for range 6 {
		nodes.Go(func() error {
			db, err := Open(t.Context(), source)
			if err != nil {
				return err
			}
			return errors.Join(db.Migrate(t.Context(), "notes_migrations", notes), db.Close())
		})
	}
	require.NoError(t, nodes.Wait())
}

func TestSecretsStayPrivate(t *testing.T) {
	_, err := Open(t.Context(), "postgres://user:hunter2@127.0.0.1:port/db")
	require.ErrorContains(t, err, "malformed")
	require.NotContains(t, err.Error(), "hunter2")

	path := filepath.Join(t.TempDir(), "test.db")
	db, err := Open(t.Context(), path)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	file, err := os.Stat(path)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, file.Mode().Perm())
}

func TestUrgentWritersJumpTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queue turns
		var order []Priority
		var writers sync.WaitGroup
		require.NoError(t, queue.take(t.Context(), Normal))
		impatient, giveUp := context.WithCancel(t.Context())
		for i, priority := range []Priority{Urgent, Normal, Prompt, Urgent} {
			writers.Go(func() {
				if queue.take([]context.Context{impatient, t.Context()}[min(i, 1)], priority) == nil {
					order = append(order, priority)
					queue.pass()
				}
			})
			synctest.Wait()
		}
		giveUp()
		synctest.Wait()
		queue.pass()
		writers.Wait()
		require.Equal(t, []Priority{Urgent, Prompt, Normal}, order)
	})
}

func TestACancelledWriteKeepsNoLocks(t *testing.T) {
	db, err := Open(t.Context(), testenv.Postgres(t))
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	ctx, cancel := context.WithCancel(t.Context())
	require.ErrorIs(t, db.Write(ctx, Normal, func(tx *Tx) error {
		defer cancel()
		tx.Lock(t.Name())
		return tx.Run(ctx)
	}), context.Canceled)
	var free bool
	require.NoError(t, db.Reader(Urgent).Get(t.Context(), `SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))`, []any{t.Name()}, &free))
	require.True(t, free)
}
