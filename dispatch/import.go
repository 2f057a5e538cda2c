package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

const (
	// A run is sorted together, so that a file in random order still writes few pages. The first is short, so that
	// writing starts soon, and each is twice the one before.
	firstRun, longestRun = 256 << 10, 36 << 20 // bytes

	// Rows in a transaction. On SQLite a critical alert may wait for one at each of its own writes.
	sharedPage, embeddedPage = 2048, 512

	importWriters = 3 // SQLite has one write while the others get ready
)

// RowError is a watcher that an import refused.
type RowError struct {
	Row int64 // from 1; it is the last one taken from the iterator
	Err error
}

func (e *RowError) Error() string { return fmt.Sprintf("watcher %d: %v", e.Row, e.Err) }
func (e *RowError) Unwrap() error { return e.Err }

// Import adds or replaces all the watchers, or none, and counts the rows. Of two rows for one watcher the later holds.
// It stops at the iterator's first error, which it returns as it is, or at the first watcher that it refuses,
// with a *RowError. It writes in short transactions and holds few rows in memory.
func (d *Dispatcher) Import(ctx context.Context, watchers iter.Seq2[Watcher, error]) (int64, error) {
	var own int64
	err := d.revise(ctx, func(tx *store.Tx, revision int64) error {
		own = revision
		_, err := tx.Exec(ctx, `INSERT INTO imports (revision, touched) VALUES ($1, {now})`, own)
		return err
	})
	if err != nil {
		return 0, err
	}
	count, err := d.stage(ctx, own, watchers)
	if err == nil {
		err = d.revise(ctx, func(tx *store.Tx, revision int64) error { return touchImport(ctx, tx, own, &revision) })
	}
	if err != nil {
		// Its rows are hidden either way. This only lets them be swept sooner.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = d.exec(ctx, store.Prompt, `UPDATE imports SET touched = 0 WHERE revision = $1 AND visible IS NULL`, own)
		return 0, err
	}
	return count, nil
}

func touchImport(ctx context.Context, tx *store.Tx, revision int64, visible *int64) error {
	touched, err := tx.Exec(ctx, `UPDATE imports SET touched = {now}, visible = $2 WHERE revision = $1 AND touched > 0`, revision, visible)
	if err == nil && touched == 0 {
		return refuse(ErrConflict, "the import was given up after %s without progress", importPatience)
	}
	return err
}

// stage reads and sorts one run while it writes the one before.
func (d *Dispatcher) stage(ctx context.Context, revision int64, watchers iter.Seq2[Watcher, error]) (count int64, err error) {
	writer, writing := errgroup.WithContext(ctx)
	writer.SetLimit(1)
	var run []packed
	size, limit := 0, firstRun
	flush := func() {
		sorted := sortRun(run)
		writer.Go(func() error { return d.stageRun(writing, revision, sorted) })
		run, size, limit = nil, 0, min(2*limit, longestRun)
	}
	setup := d.setup.Load()
	for watcher, unread := range watchers {
		if err = unread; err != nil || writing.Err() != nil {
			break
		}
		count++
		if refused := setup.checkWatcher(&watcher); refused != nil {
			err = &RowError{Row: count, Err: refused}
			break
		}
		row := watcher.pack()
		row.place = int32(len(run)) //nolint:gosec // a run is bounded
		run = append(run, row)
		if size += packedBytes + len(row.text); size >= limit {
			flush()
		}
	}
	if err == nil {
		flush()
	}
	return count, cmp.Or(err, writer.Wait(), ctx.Err())
}

// sortRun keeps the last row of each watcher.
func sortRun(run []packed) []packed {
	slices.SortFunc(run, func(a, b packed) int { return cmp.Or(strings.Compare(a.key(), b.key()), int(a.place-b.place)) })
	kept := run[:0]
	for i, row := range run {
		if i+1 < len(run) && row.key() == run[i+1].key() {
			run[i+1].unsubscribed = run[i+1].unsubscribed || row.unsubscribed
		} else {
			kept = append(kept, row)
		}
	}
	return kept
}

// stageRun writes pages side by side where the database can. No two of them hold the same watcher.
func (d *Dispatcher) stageRun(ctx context.Context, revision int64, run []packed) error {
	pages, ctx := errgroup.WithContext(ctx)
	pages.SetLimit(importWriters)
	size := embeddedPage
	if d.db.Shared() {
		size = sharedPage
	}
	for page := range slices.Chunk(run, size) {
		pages.Go(func() error {
			rows := unpack(revision, page...)
			return d.db.Draft(ctx, store.Normal, func(tx *store.Tx) error {
				if err := rows.insert(ctx, tx); err != nil {
					return err
				}
				return touchImport(ctx, tx, revision, nil) // last, since it locks a row that every page needs
			})
		})
	}
	return pages.Wait()
}
