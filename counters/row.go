package counters

import "iter"

// row is one subject: a header, and then a cell for each counter that has counted it. A cell follows its
// counter's number and its size.
type row []byte

const (
	rowSizeAt = 0 // with the flags
	rowUsedAt = 4 // the shard's clock at the last use
	rowIDAt   = 8
	rowHeader = 24

	cellHeader = 6
)

// Flags in the top bits of a row's size.
const (
	busy      = 1 << 31 // the row is in the busy tier
	displaced = 1 << 30 // it was pushed out of that tier while still busy
	vacant    = 1 << 29 // it has moved or been evicted
	sizeMask  = vacant - 1
)

// changed is the top bit of a cell's number: it has counts that the fleet has not had.
const changed = 1 << 31

func rowAt(slab []byte, at uint32) row { return row(slab[at : at+le.Uint32(slab[at:])&sizeMask]) }

func (r row) id() ID { return ID{le.Uint64(r[rowIDAt:]), le.Uint64(r[rowIDAt+8:])} }

// has reads a flag of the row, at rowSizeAt, or of the cell at a place.
func (r row) has(at int, flag uint32) bool { return le.Uint32(r[at:])&flag != 0 }

func (r row) set(at int, flag uint32, on bool) {
	word := le.Uint32(r[at:]) &^ flag
	if on {
		word |= flag
	}
	le.PutUint32(r[at:], word)
}

func (r row) number(at int) uint32 { return le.Uint32(r[at:]) &^ changed }

func (r row) next(at int) int { return at + cellHeader + int(le.Uint16(r[at+4:])) }

func (r row) data(at int) []byte { return r[at+cellHeader : r.next(at)] }

// find gives the place of a counter's cell, or zero. Rules visit cells in the order they made them,
// so starting from the last one found makes each look-up one step.
func (r row) find(number uint32, from int) int {
	for at := from; at < len(r); at = r.next(at) {
		if r.number(at) == number {
			return at
		}
	}
	for at := rowHeader; at < from; at = r.next(at) {
		if r.number(at) == number {
			return at
		}
	}
	return 0
}

// cells visits the cells of counters that are still known, with their places. The visitor may overwrite a cell.
func (r row) cells(known registry) iter.Seq2[int, Cell] {
	return func(yield func(int, Cell) bool) {
		for at := rowHeader; at < len(r); {
			next := r.next(at)
			if counter := known[r.number(at)]; counter != nil && !yield(at, Cell{&counter.Spec, r[at+cellHeader : next]}) {
				return
			}
			at = next
		}
	}
}

// expires is when the last of the row's counts leaves its window.
func (r row) expires(known registry) (expires int64) {
	for _, cell := range r.cells(known) {
		expires = max(expires, cell.expires())
	}
	return expires
}
