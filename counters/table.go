package counters

import (
	"iter"
	"maps"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// ID names a subject within a table. It is the same on every node and after a restart.
type ID struct{ Hi, Lo uint64 }

// Table holds the counts of at most a fixed number of subjects, forgetting the least recently used.
// It takes memory as subjects come. All its methods may be called at once.
type Table struct {
	shards     []shard
	shardBound int
	seed       ID // so that nobody can aim subjects at one shard or hash chain

	mu       sync.Mutex
	registry atomic.Pointer[registry] // replaced, never changed
	numbers  uint32

	evicted, evictedBusy atomic.Int64
}

// registry is the counters by number.
type registry map[uint32]*Counter

const (
	// MinSubjects is the smallest bound: one busy subject and one quiet.
	MinSubjects = 2
	// StepsInWindow is how many times longer than a clock's step a window must be for its counts to survive it.
	StepsInWindow = 20
	// shardSubjects keeps a shard's rebuild, during which its requests wait, under a millisecond.
	shardSubjects = 8192
)

// NewTable makes a table for at most maxSubjects.
func NewTable(maxSubjects int) *Table {
	maxSubjects = max(maxSubjects, MinSubjects)
	shards := (maxSubjects + shardSubjects - 1) / shardSubjects
	t := &Table{shards: make([]shard, shards), shardBound: maxSubjects / shards, seed: ID{rand.Uint64(), rand.Uint64()}}
	t.registry.Store(&registry{})
	for i := range t.shards {
		t.shards[i].init(t)
	}
	return t
}

func (t *Table) hash(id ID) uint64 {
	hi, lo := bits.Mul64(id.Hi^t.seed.Hi, id.Lo^t.seed.Lo)
	hi, lo = bits.Mul64(hi^lo, 0x9e3779b97f4a7c15)
	return hi ^ lo
}

// lockShard also gives the half of the subject's hash that did not choose the shard.
func (t *Table) lockShard(id ID) (*shard, uint32) {
	hash := t.hash(id)
	s := &t.shards[(hash>>32)*uint64(len(t.shards))>>32]
	s.mu.Lock()
	return s, uint32(hash)
}

func (t *Table) known() registry { return *t.registry.Load() }

// Counter gives the counter for a spec, with any counts that it already has.
func (t *Table) Counter(spec Spec) *Counter {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, counter := range t.known() {
		if counter.Spec == spec {
			return counter
		}
	}
	next := maps.Clone(t.known())
	counter := t.register(next, spec)
	t.registry.Store(&next)
	return counter
}

// register expects the lock.
func (t *Table) register(in registry, spec Spec) *Counter {
	t.numbers++
	in[t.numbers] = &Counter{Spec: spec, number: t.numbers}
	return in[t.numbers]
}

// Lock finds or makes a subject, evicting others if the table is full.
func (t *Table) Lock(id ID, now int64) Entry {
	s, hash := t.lockShard(id)
	return Entry{s, s.open(id, hash, now), rowHeader}
}

// Find locks a subject only if the table has it. Reading through the entry does not count as a use.
func (t *Table) Find(id ID) (Entry, bool) {
	s, hash := t.lockShard(id)
	at, found := s.find(id, hash)
	if !found {
		s.mu.Unlock()
		return Entry{}, false
	}
	return Entry{s, at, rowHeader}, true
}

// Sweep demotes subjects that are no longer busy, and retires counters that have been out of use for a
// whole window. Call it every few seconds.
func (t *Table) Sweep(now int64, inUse map[*Counter]bool) {
	t.mu.Lock()
	next := maps.Clone(t.known())
	maps.DeleteFunc(next, func(_ uint32, counter *Counter) bool {
		if inUse[counter] || counter.usedAt == 0 {
			counter.usedAt = now
		}
		return now-counter.usedAt > counter.span()
	})
	t.registry.Store(&next)
	t.mu.Unlock()

	t.eachShard(func(s *shard) {
		s.demote(now)
		if len(next) == 0 && s.subjects > 0 {
			s.rebuild(now)
		}
	})
}

// Forget retires the counters whose window is shorter than a span, and reports whether there were any.
// Asking for one of them again gives an empty counter.
func (t *Table) Forget(span int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := maps.Clone(t.known())
	maps.DeleteFunc(next, func(_ uint32, counter *Counter) bool { return counter.span() < span })
	return len(next) < len(*t.registry.Swap(&next))
}

// Subjects visits, a batch at a time and holding no lock, every subject that will still have counts at a
// time. The batch is reused.
func (t *Table) Subjects(at int64) iter.Seq[[]ID] {
	return func(yield func([]ID) bool) {
		var batch []ID
		for i := range t.shards {
			s := &t.shards[i]
			batch = batch[:0]
			s.mu.Lock()
			for _, r := range s.rows() {
				if r.expires(t.known()) > at {
					batch = append(batch, r.id())
				}
			}
			s.mu.Unlock()
			if len(batch) > 0 && !yield(batch) {
				return
			}
		}
	}
}

func (t *Table) eachShard(visit func(*shard)) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
	}
}

// Stats describes a table.
type Stats struct {
	Quiet, Busy int64
	Bytes       int64 // of counts
	Evicted     int64 // subjects forgotten while they still had counts
	EvictedBusy int64 // those of them that had been busy
}

// Stats gives the table's figures now.
func (t *Table) Stats() Stats {
	stats := Stats{Evicted: t.evicted.Load(), EvictedBusy: t.evictedBusy.Load()}
	t.eachShard(func(s *shard) {
		stats.Quiet += int64(s.subjects - s.busy.Len())
		stats.Busy += int64(s.busy.Len())
		stats.Bytes += int64(cap(s.slab))
	})
	return stats
}
