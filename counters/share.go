package counters

import (
	"cmp"
	"iter"
	"math"
	"slices"
)

// Share is one node's own counts for one subject, as snapshots and the fleet store them: for each cell
// its counter's hash, its size and its bytes.
type Share []byte

const shareHeader = 10

// appendShare leaves out cells that will be empty at the given time. It also gives when the rest will be.
func (r row) appendShare(to []byte, known registry, at int64) (share []byte, expires int64) {
	for _, cell := range r.cells(known) {
		if end := cell.expires(); end > at {
			expires = max(expires, end)
			to = le.AppendUint64(to, cell.spec.Hash)
			to = le.AppendUint16(to, uint16(len(cell.data)))
			to = append(to, cell.data...)
		}
	}
	return to, expires
}

// AppendShare appends the subject's share, and gives the time when all its counts will have left their windows.
func (e *Entry) AppendShare(to []byte) (share []byte, expires int64) {
	return e.row().appendShare(to, e.shard.table.known(), 0)
}

// Pieces splits the share into shares of one cell each, by their counters' hashes, stopping at any damage.
func (s Share) Pieces() iter.Seq2[uint64, Share] {
	return func(yield func(uint64, Share) bool) {
		for rest := s; len(rest) >= shareHeader; {
			end := shareHeader + int(le.Uint16(rest[8:]))
			if end > len(rest) || !yield(le.Uint64(rest), rest[:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// Cell finds a counter's counts in the share. Damaged bytes count nothing.
func (s Share) Cell(counter *Counter) Cell {
	for hash, piece := range s.Pieces() {
		if cell := (Cell{&counter.Spec, piece[shareHeader:]}); hash == counter.Hash && cell.wellFormed() {
			return cell
		}
	}
	return Cell{}
}

// Merger adds up cells from several nodes. Its result is valid until its next use.
type Merger struct {
	data    []byte
	members []member
}

type member struct {
	value uint64
	time  int64
}

// Merge gives the cells' total for the window that ends at a time, leaving out anything later.
func (m *Merger) Merge(counter *Counter, cells []Cell, at int64) Cell {
	if counter.distinct() {
		return m.mergeMembers(&counter.Spec, cells, at)
	}
	spec := &counter.Spec
	total := ring(m.zeros(int(ringSize(spec, wide))))
	head := at / spec.Width
	total.advance(spec, head)
	for _, cell := range cells {
		if cell.data == nil {
			continue
		}
		part := ring(cell.data)
		oldest := max(0, max(head, part.head())-spec.Buckets+1)
		for bucket, i := oldest, oldest%spec.Buckets; bucket <= min(head, part.head()); bucket++ {
			if n := min(part.get(spec, i), math.MaxUint32-total.sum()); n > 0 {
				total.set(spec, i, total.get(spec, i)+n)
			}
			if i++; i == spec.Buckets {
				i = 0
			}
		}
	}
	return Cell{spec, total}
}

func (m *Merger) mergeMembers(spec *Spec, cells []Cell, at int64) Cell {
	all := m.members[:0]
	for _, cell := range cells {
		if part := members(cell.data); part != nil {
			for i, end := part.after(at), part.after(at-spec.Width); i < end; i++ {
				all = append(all, member{part.value(i), part.time(i)})
			}
		}
	}
	slices.SortFunc(all, func(a, b member) int { return cmp.Or(cmp.Compare(a.value, b.value), cmp.Compare(b.time, a.time)) })
	all = slices.CompactFunc(all, func(a, b member) bool { return a.value == b.value })
	slices.SortFunc(all, func(a, b member) int { return cmp.Compare(b.time, a.time) })
	m.members = all

	total := members(m.zeros(noteSize + memberSize*max(1, len(all))))
	for i, one := range all {
		total.put(i, one.value, one.time)
	}
	return Cell{spec, total}
}

func (m *Merger) zeros(size int) []byte {
	m.data = slices.Grow(m.data[:0], size)[:size]
	clear(m.data)
	return m.data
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
