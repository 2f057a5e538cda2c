package counters

import (
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// shard holds a part of a table's subjects, as rows in one slab, in two tiers. Busy subjects are listed in a
// linked LRU and cannot be evicted. The quiet majority are not linked: each link would cost a request a miss
// of the processor's cache, and the collector a visit. A row notes when it was last used instead, and a full
// shard evicts its least recently used eighth at once.
type shard struct {
	mu    sync.Mutex
	index []slot // open addressing; only a rebuild takes anything out
	slab  []byte
	clock uint32 // counts new subjects, which are all that recency is ever compared with
	spare byte   // takes the loads that fetch a row ahead of its use

	subjects, room int                       // room is how many there may be before a rebuild
	vacated        int                       // bytes of the slab
	busy           *simplelru.LRU[ID, int64] // until when
	table          *Table
}

// slot is half of a subject's hash and one more than its row's place, or zero.
type slot struct{ hash, row uint32 }

const (
	leastRoom = 16
	// linger keeps a subject after its counts have gone, so that the note on one that comes and goes survives.
	linger = int64(10 * time.Minute)
)

func (s *shard) init(table *Table) {
	s.table = table
	// Busy subjects get half the bound at most. The size is positive, so this cannot fail.
	s.busy, _ = simplelru.NewLRU(table.shardBound/2, func(id ID, _ int64) {
		at, _ := s.find(id, uint32(table.hash(id)))
		r := s.row(at)
		r.set(rowSizeAt, busy, false)
		r.set(rowSizeAt, displaced, true)
	})
	s.rebuild(0)
}

func (s *shard) row(at *slot) row { return rowAt(s.slab, at.row-1) }

// find gives a subject's slot, or the free one where it belongs.
func (s *shard) find(id ID, hash uint32) (*slot, bool) {
	for i := int(uint64(hash) * uint64(len(s.index)) >> 32); ; i++ {
		if i == len(s.index) {
			i = 0
		}
		at := &s.index[i]
		if at.row == 0 {
			return at, false
		}
		if at.hash == hash {
			// Asking for the row's next cache lines now lets them arrive together with its first.
			last := uint32(len(s.slab) - 1)
			s.spare = s.slab[min(at.row+48, last)] | s.slab[min(at.row+96, last)]
			if s.row(at).id() == id {
				return at, true
			}
		}
	}
}

// open finds or makes a subject's row and makes it the most recently used.
func (s *shard) open(id ID, hash uint32, now int64) *slot {
	at, found := s.find(id, hash)
	if !found && s.subjects == s.table.shardBound {
		s.evict(now)
	}
	if !found && s.subjects == s.room || s.vacated > len(s.slab)/4+4096 {
		s.rebuild(now)
		at, found = s.find(id, hash)
	}
	if !found {
		s.subjects++
		s.clock++
		*at = slot{hash, uint32(len(s.slab)) + 1}
		header := s.extend(rowHeader)
		le.PutUint32(header, rowHeader)
		le.PutUint64(header[rowIDAt:], id.Hi)
		le.PutUint64(header[rowIDAt+8:], id.Lo)
	}
	le.PutUint32(s.row(at)[rowUsedAt:], s.clock)
	return at
}

// extend adds bytes of no particular value to the slab. The slabs are most of the process's memory, so they
// grow in smaller steps than append would take.
func (s *shard) extend(size int) []byte {
	start := len(s.slab)
	if start+size > cap(s.slab) {
		s.slab = append(make([]byte, 0, start+size+max(start/12, 1024)), s.slab...)
	}
	s.slab = s.slab[:start+size]
	return s.slab[start:]
}

// rows visits every subject's row with its place. The visitor may overwrite it and those before it.
func (s *shard) rows() iter.Seq2[uint32, row] {
	return func(yield func(uint32, row) bool) {
		for at, slab := uint32(0), s.slab; int(at) < len(slab); {
			r := rowAt(slab, at)
			if !r.has(rowSizeAt, vacant) && !yield(at, r) {
				return
			}
			at += uint32(len(r))
		}
	}
}

// demote returns subjects that have calmed down to the quiet tier.
func (s *shard) demote(now int64) {
	for _, id := range s.busy.Keys() {
		if until, _ := s.busy.Peek(id); until <= now {
			s.busy.Remove(id)
			at, _ := s.find(id, uint32(s.table.hash(id)))
			s.row(at).set(rowSizeAt, displaced, false)
		}
	}
}

// rebuild is how a shard grows and shrinks.
func (s *shard) rebuild(now int64) {
	s.compact(max(0, now-linger))
	s.reindex()
}

// reindex leaves room for a quarter more subjects, within the bound.
func (s *shard) reindex() {
	if cap(s.slab) > 2*len(s.slab) {
		s.slab = slices.Clone(s.slab)
	}
	s.room = min(s.table.shardBound, s.subjects+s.subjects/4+leastRoom)
	if size := s.room + s.room/3 + 1; size == len(s.index) {
		clear(s.index)
	} else {
		s.index = make([]slot, size)
	}
	for place, r := range s.rows() {
		hash := uint32(s.table.hash(r.id()))
		at, _ := s.find(r.id(), hash)
		*at = slot{hash, place + 1}
	}
}

// evict vacates the least recently used eighth. A rebuild must follow.
func (s *shard) evict(now int64) {
	quiet := make([]uint64, 0, s.subjects) // age, then place
	for place, r := range s.rows() {
		if !r.has(rowSizeAt, busy) {
			quiet = append(quiet, uint64(s.clock-le.Uint32(r[rowUsedAt:]))<<32|uint64(place))
		}
	}
	slices.Sort(quiet)
	for _, oldest := range quiet[len(quiet)-max(1, s.subjects/8):] {
		r := rowAt(s.slab, uint32(oldest))
		if r.set(rowSizeAt, vacant, true); r.expires(s.table.known()) > now {
			s.table.evicted.Add(1)
			if r.has(rowSizeAt, displaced) {
				s.table.evictedBusy.Add(1)
			}
		}
	}
}

// compact slides the rows together, without the cells that were empty by a time or whose counter is retired,
// and without the quiet rows that this leaves with none.
func (s *shard) compact(emptyBy int64) {
	known, kept := s.table.known(), s.slab[:0]
	s.subjects, s.vacated = 0, 0
	for _, r := range s.rows() {
		start, flags := len(kept), le.Uint32(r)&^sizeMask
		kept = append(kept, r[:rowHeader]...)
		for at, cell := range r.cells(known) {
			if cell.Time()+cell.spec.span() > emptyBy {
				kept = append(kept, r[at:at+cellHeader+len(cell.data)]...)
			}
		}
		if size := len(kept) - start; size > rowHeader || flags&busy != 0 {
			le.PutUint32(kept[start:], flags|uint32(size))
			s.subjects++
		} else {
			kept = kept[:start]
		}
	}
	s.slab = kept
}
