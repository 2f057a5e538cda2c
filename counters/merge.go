package counters

import (
	"cmp"
	"math"
	"slices"
)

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
