package counters

import (
	"iter"
	"sync"
	"time"

	"github.com/elastic/go-freelru"
	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// shard holds a part of a table's subjects in two tiers. The collector walks every node of the linked
// tier on each cycle, so only busy subjects live there. The rows of both are in one slab.
type shard struct {
	mu    sync.Mutex
	table *Table

	quiet    *freelru.LRU[ID, uint32]
	capacity int // of quiet, which cannot grow except by rebuild
	busy     *simplelru.LRU[ID, busyRow]

	slab    []byte
	garbage int // bytes of slab that no row uses
}

type busyRow struct {
	at    uint32
	until int64
}

const (
	firstCapacity = 16
	// linger keeps a subject after its counts have gone, so that the note on one that comes and goes survives.
	linger = int64(10 * time.Minute)
)

func (s *shard) init(table *Table) {
	s.table = table
	s.busy = must(simplelru.NewLRU[ID, busyRow](table.shardBound, nil))
	s.newQuiet(firstCapacity)
}

func (s *shard) newQuiet(capacity int) {
	s.capacity = min(capacity, s.table.shardBound)
	s.quiet = must(freelru.New[ID, uint32](uint32(s.capacity), func(id ID) uint32 { return uint32(s.table.hash(id)) }))
}

// must is for the LRU constructors, which fail only on a size that is not positive.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *shard) len() int { return s.quiet.Len() + s.busy.Len() }

// open finds or makes a subject's row and makes it the most recently used.
func (s *shard) open(id ID, now int64) Entry {
	if s.garbage > len(s.slab)/4+4096 {
		s.rebuild(now)
	}
	entry := Entry{shard: s, id: id, cursor: rowHeader}
	if at, ok := s.quiet.Get(id); ok {
		entry.at = at
	} else if busy, ok := s.busy.Get(id); ok {
		entry.at, entry.busyUntil = busy.at, busy.until
	} else {
		entry.at = s.newRow(now)
		s.quiet.Add(id, entry.at)
	}
	return entry
}

func (s *shard) peek(id ID) (at uint32, busyUntil int64, ok bool) {
	if at, ok = s.quiet.Peek(id); ok {
		return at, 0, true
	}
	busy, ok := s.busy.Peek(id)
	return busy.at, busy.until, ok
}

// newRow leaves room for one more in the quiet tier.
func (s *shard) newRow(now int64) uint32 {
	if s.len() >= s.table.shardBound {
		_, at, _ := s.quiet.RemoveOldest()
		r := rowAt(s.slab, at)
		if r.expires(s.table.known()) > now {
			s.table.evicted.Add(1)
			if r.flagged(0) {
				s.table.evictedBusy.Add(1)
			}
		}
		r.reset()
		return at
	}
	if s.quiet.Len() == s.capacity {
		s.rebuild(now)
	}
	at := uint32(len(s.slab))
	s.slab = le.AppendUint32(s.slab, rowHeader)
	return at
}

// place records where a subject's row is and which tier it belongs to. Busy subjects get half the bound at most.
func (s *shard) place(id ID, at uint32, busyUntil int64) {
	if busyUntil == 0 {
		s.quiet.Add(id, at)
		return
	}
	s.busy.Add(id, busyRow{at, busyUntil})
	if s.quiet.Remove(id) && s.busy.Len() > s.table.shardBound/2 {
		oldest, busy, _ := s.busy.RemoveOldest()
		rowAt(s.slab, busy.at).flag(0, true)
		s.quiet.Add(oldest, busy.at)
	}
}

// demote returns subjects that have calmed down to the quiet tier.
func (s *shard) demote(now int64) {
	for _, id := range s.busy.Keys() {
		if busy, _ := s.busy.Peek(id); busy.until > now {
			continue
		}
		if s.quiet.Len() == s.capacity {
			s.rebuild(now)
		}
		busy, _ := s.busy.Peek(id)
		s.busy.Remove(id)
		rowAt(s.slab, busy.at).flag(0, false)
		s.quiet.Add(id, busy.at)
	}
}

// rebuild copies what is still wanted to a new slab and quiet tier with a quarter to spare. It is how a
// shard grows, shrinks and compacts.
func (s *shard) rebuild(now int64) {
	known, old, oldQuiet := s.table.known(), s.slab, s.quiet
	type quietRow struct {
		id ID
		at uint32
	}
	kept := make([]quietRow, 0, oldQuiet.Len())
	size := len(old) - s.garbage
	for _, id := range oldQuiet.Keys() {
		at, _ := oldQuiet.Peek(id)
		if r := rowAt(old, at); r.expires(known) > max(0, now-linger) {
			kept = append(kept, quietRow{id, at})
		} else {
			size -= len(r)
		}
	}
	s.slab, s.garbage = make([]byte, 0, size+size/4+rowHeader), 0
	s.newQuiet(len(kept) + len(kept)/4 + firstCapacity)
	for _, quiet := range kept {
		s.quiet.Add(quiet.id, s.adopt(rowAt(old, quiet.at), known))
	}
	for _, id := range s.busy.Keys() {
		busy, _ := s.busy.Peek(id)
		s.busy.Add(id, busyRow{s.adopt(rowAt(old, busy.at), known), busy.until})
	}
}

// adopt copies a row into the slab, without its unused cells and those of retired counters.
func (s *shard) adopt(r row, known registry) uint32 {
	start := len(s.slab)
	s.slab = le.AppendUint32(s.slab, 0)
	for at, cell := range r.cells(known) {
		if cell.Count() > 0 || cell.Time() > 0 {
			s.slab = append(s.slab, r[at:r.next(at)]...)
		}
	}
	le.PutUint32(s.slab[start:], uint32(len(s.slab)-start))
	row(s.slab[start:]).flag(0, r.flagged(0))
	return uint32(start)
}

// rows visits every subject, least recently used first in each tier.
func (s *shard) rows() iter.Seq2[ID, busyRow] {
	return func(yield func(ID, busyRow) bool) {
		for _, id := range append(s.quiet.Keys(), s.busy.Keys()...) {
			if at, until, _ := s.peek(id); !yield(id, busyRow{at, until}) {
				return
			}
		}
	}
}
