package counters

import "slices"

// Entry is one subject, locked. Its holder must call Unlock, and must not wait for anything before that.
type Entry struct {
	shard     *shard
	id        ID
	at        uint32 // of the row in the slab
	moved     bool
	cursor    int   // the last cell found
	busyUntil int64 // zero in the quiet tier
	extended  bool
}

func (e *Entry) row() row { return rowAt(e.shard.slab, e.at) }

// Cell gives the subject's counts for a counter.
func (e *Entry) Cell(counter *Counter) Cell {
	r := e.row()
	at := r.find(counter.number, e.cursor)
	if at == 0 {
		return Cell{}
	}
	e.cursor = at
	return Cell{&counter.Spec, r.data(at)}
}

// Add counts n requests in a ring. It reports false, and counts nothing, if the ring has passed their time.
func (e *Entry) Add(counter *Counter, at int64, n uint32) (Cell, bool) {
	cell := e.ensure(counter, int(ringSize(&counter.Spec, narrow)))
	result := ring(cell.data).add(cell.spec, at/counter.Width, n)
	if result == needsRoom {
		cell.data = e.grow(int(ringSize(cell.spec, wide)))
		ring(cell.data).widen(cell.spec)
		result = ring(cell.data).add(cell.spec, at/counter.Width, n)
	}
	return cell, result == added
}

// See notes a value in a distinct counter, which keeps the latest `keep` of them, MaxMembers at most.
// It reports false if the window has passed the value's time.
func (e *Entry) See(counter *Counter, at int64, value uint64, keep int) (Cell, bool) {
	cell := e.ensure(counter, noteSize+memberSize)
	result := members(cell.data).see(cell.spec, value, at, keep)
	if result == needsRoom {
		cell.data = e.grow(noteSize + memberSize*min(keep, 2*members(cell.data).room()))
		result = members(cell.data).see(cell.spec, value, at, keep)
	}
	return cell, result == added
}

// SetChanged marks whether a counter's cell awaits sharing with the fleet, and gives the old mark.
func (e *Entry) SetChanged(counter *Counter, changed bool) (was bool) {
	if e.Cell(counter).data == nil {
		return false
	}
	was = e.row().flagged(e.cursor)
	e.row().flag(e.cursor, changed)
	return was
}

// KeepUntil makes the subject busy: until then, quiet subjects cannot push it out.
func (e *Entry) KeepUntil(until int64) {
	if until > e.busyUntil {
		e.busyUntil, e.extended = until, true
	}
}

// Unlock ends the use of the entry and of its cells.
func (e *Entry) Unlock() {
	if e.moved || e.extended {
		e.shard.place(e.id, e.at, e.busyUntil)
	}
	e.shard.mu.Unlock()
}

// ensure leaves the cursor on the counter's cell, which it makes if there is none.
func (e *Entry) ensure(counter *Counter, size int) Cell {
	if cell := e.Cell(counter); cell.data != nil {
		return cell
	}
	e.cursor = len(e.row())
	r := e.insert(e.cursor, cellHeader+size)
	le.PutUint32(r[e.cursor:], counter.number)
	le.PutUint16(r[e.cursor+4:], uint16(size))
	return Cell{&counter.Spec, r.data(e.cursor)}
}

// grow enlarges the cell at the cursor.
func (e *Entry) grow(size int) []byte {
	r := e.row()
	r = e.insert(r.next(e.cursor), size-len(r.data(e.cursor)))
	le.PutUint16(r[e.cursor+4:], uint16(size))
	return r.data(e.cursor)
}

// insert opens a gap of zeros in the row, first moving it to the end of the slab, where it can grow.
func (e *Entry) insert(at, size int) row {
	s, r := e.shard, e.row()
	if int(e.at)+len(r) != len(s.slab) {
		s.garbage += len(r)
		e.at, e.moved = uint32(len(s.slab)), true
		s.slab = append(s.slab, r...)
	}
	s.slab = slices.Grow(s.slab, size)[:len(s.slab)+size]
	r = row(s.slab[e.at:])
	copy(r[at+size:], r[at:])
	clear(r[at : at+size])
	le.PutUint32(r, le.Uint32(r)+uint32(size))
	return r
}
