package counters

// Entry is one subject, locked. Its holder must call Unlock, and must not wait for anything before that.
type Entry struct {
	shard  *shard
	slot   *slot
	cursor int // the last cell found
}

func (e *Entry) row() row { return e.shard.row(e.slot) }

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
func (e *Entry) SetChanged(counter *Counter, mark bool) (was bool) {
	if e.Cell(counter).data == nil {
		return false
	}
	was = e.row().has(e.cursor, changed)
	e.row().set(e.cursor, changed, mark)
	return was
}

// KeepUntil makes the subject busy: until then, quiet subjects cannot push it out.
func (e *Entry) KeepUntil(until int64) {
	id := e.row().id()
	if before, _ := e.shard.busy.Get(id); until > before {
		e.row().set(rowSizeAt, busy, true)
		e.shard.busy.Add(id, until)
	}
}

// Unlock ends the use of the entry and of its cells.
func (e *Entry) Unlock() { e.shard.mu.Unlock() }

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
	if int(e.slot.row-1)+len(r) != len(s.slab) {
		copy(s.extend(len(r)), r)
		e.row().set(rowSizeAt, vacant, true)
		s.vacated += len(r)
		e.slot.row = uint32(len(s.slab)-len(r)) + 1
	}
	s.extend(size)
	r = row(s.slab[e.slot.row-1:])
	copy(r[at+size:], r[at:])
	clear(r[at : at+size])
	le.PutUint32(r, le.Uint32(r)+uint32(size))
	return r
}
