package counters

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// A snapshot is a line naming its format, then blocks. A block is a kind, a size, a payload and a
// CRC-32C of the three. Numbers are little-endian.
const snapshotFormat = "ratewatch counts 1\n"

const (
	blockWriter   = 'W' // the writer's id
	blockTable    = 'T' // a table's number, then its counters' specs
	blockSubjects = 'S' // for the last table: each subject's id, busy time, share size and share
	blockEnd      = 'E'

	blockHeader   = 5
	blockTrailer  = 4
	blockTarget   = 1 << 20
	maxBlock      = 128 << 20
	busyUntilAt   = 16
	shareSizeAt   = 24
	subjectHeader = 28
	specSize      = 24

	// mostWorkers leaves a large machine's other cores to requests.
	mostWorkers = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// WriteSnapshot saves the counts that will stay in their windows for longer than `lasting`. Counting goes on
// meanwhile. The writer's id lets a fleet know the counts again as the same node's.
func WriteSnapshot(to io.Writer, writer string, tables map[uint8]*Table, now, lasting int64) error {
	if _, err := to.Write(appendBlock([]byte(snapshotFormat), blockWriter, []byte(writer))); err != nil {
		return err
	}
	for number, table := range tables {
		if err := table.save(to, number, now, lasting); err != nil {
			return err
		}
	}
	_, err := to.Write(appendBlock(nil, blockEnd, nil))
	return err
}

func (t *Table) save(to io.Writer, number uint8, now, lasting int64) error {
	saved, payload := registry{}, []byte{number}
	for _, counter := range t.known() {
		if counter.span() > lasting {
			saved[counter.number] = counter
			payload, _ = binary.Append(payload, le, counter.Spec) // its size is fixed
		}
	}
	if len(saved) == 0 {
		return nil
	}
	if _, err := to.Write(appendBlock(nil, blockTable, payload)); err != nil {
		return err
	}
	var writing sync.Mutex
	return inParallel(len(t.shards), func(i int, buffer *[]byte) error {
		*buffer = t.shards[i].appendBlocks((*buffer)[:0], saved, now+lasting)
		writing.Lock()
		defer writing.Unlock()
		_, err := to.Write(*buffer)
		return err
	})
}

// appendBlocks appends the subjects that will still have counts at a time.
func (s *shard) appendBlocks(to []byte, saved registry, at int64) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := len(to)
	to = beginBlock(to, blockSubjects)
	for _, r := range s.rows() {
		if to = s.appendSubject(to, r, saved, at); len(to)-start >= blockTarget {
			to = sealBlock(to, start)
			start = len(to)
			to = beginBlock(to, blockSubjects)
		}
	}
	return sealBlock(to, start)
}

func (s *shard) appendSubject(to []byte, r row, saved registry, at int64) []byte {
	var busyUntil int64
	if r.has(rowSizeAt, busy) {
		busyUntil, _ = s.busy.Peek(r.id())
	}
	start := len(to)
	to = le.AppendUint32(le.AppendUint64(append(to, r[rowIDAt:rowHeader]...), uint64(busyUntil)), 0)
	to, expires := r.appendShare(to, saved, at)
	if expires == 0 {
		return to[:start]
	}
	le.PutUint32(to[start+shareSizeAt:], uint32(len(to)-start-subjectHeader))
	return to
}

func appendBlock(to []byte, kind byte, payload []byte) []byte {
	return sealBlock(append(beginBlock(to, kind), payload...), len(to))
}

func beginBlock(to []byte, kind byte) []byte { return le.AppendUint32(append(to, kind), 0) }

func sealBlock(to []byte, start int) []byte {
	le.PutUint32(to[start+1:], uint32(len(to)-start-blockHeader))
	return le.AppendUint32(to, crc32.Checksum(to[start:], castagnoli))
}

// inParallel does numbered jobs on a few cores, each of which has a buffer of its own.
func inParallel(jobs int, do func(job int, buffer *[]byte) error) error {
	var workers errgroup.Group
	var taken atomic.Int64
	for range min(runtime.GOMAXPROCS(0), mostWorkers) {
		workers.Go(func() (err error) {
			var buffer []byte
			for job := int(taken.Add(1)); job <= jobs && err == nil; job = int(taken.Add(1)) {
				err = do(job-1, &buffer)
			}
			return err
		})
	}
	return workers.Wait()
}
