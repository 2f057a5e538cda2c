package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	saveEvery = 10 * time.Second
	// saveShare spaces large snapshots out, so that they take at most a hundredth of the time.
	saveShare = 100
	// writerSize is in base32 characters.
	writerSize = 10
)

func (s *server) snapshotPath() string { return filepath.Join(s.first.DataDir, "counts") }

// restore brings back the last run's counts, and the name under which the fleet has them.
func (s *server) restore(ctx context.Context) {
	if s.fleet != nil {
		s.fleet.readClock(ctx) // first, since the saved counts are dated by the fleet's clock
	}
	file, err := os.Open(s.snapshotPath())
	if err == nil {
		s.writer, err = s.engine.ReadSnapshot(file, s.now())
		err = errors.Join(err, file.Close())
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.log.Warn("the snapshot of counts cannot be read in full, so some counts start afresh; alerts and deliveries are not affected",
			"file", s.snapshotPath(), "error", err)
	}
	if len(s.writer) != writerSize {
		s.writer = rand.Text()[:writerSize]
	}
	if s.fleet != nil {
		s.fleet.store.WriteAs(s.writer)
		// After a crash the fleet has later counts than this file. Under a new name the node leaves them be.
		_ = os.Remove(s.snapshotPath())
	}
}

// save replaces the snapshot with the counts that will last longer than a while.
func (s *server) save(lasting time.Duration) error {
	// The name is fixed, so that crashes leave one partial file and not a heap of them.
	partial := s.snapshotPath() + ".partial"
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		err = errors.Join(s.engine.WriteSnapshot(file, s.writer, s.now(), lasting), file.Sync(), file.Close())
	}
	if err == nil {
		err = os.Rename(partial, s.snapshotPath())
	}
	if err != nil {
		_ = os.Remove(partial)
		return fmt.Errorf("save the counts: %w", err)
	}
	return nil
}

// saveEveryNowAndThen is for a crash. It leaves out windows that would be over by the next time. A fleet needs
// none of it, since its store has the counts.
func (s *server) saveEveryNowAndThen(ctx context.Context) {
	for wait, failing := saveEvery, false; s.fleet == nil; {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		began := time.Now()
		err := s.save(saveEvery)
		if err != nil && !failing {
			s.log.Error("a crash now would lose recent counts", "error", err)
		}
		wait, failing = min(max(saveEvery, saveShare*time.Since(began)), 5*time.Minute), err != nil
	}
}
