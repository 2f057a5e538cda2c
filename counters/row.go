package counters

import "iter"

// row is a subject's cells, one after another, after the row's size. A subject has cells only for the
// counters that counted it. Each cell follows its counter's number and its size.
type row []byte

const (
	rowHeader  = 4
	cellHeader = 6

	// flagBit is the top bit of a row's size, where it means that a busy subject lost its protection,
	// and of a cell's number, where it means changed since it was last shared.
	flagBit = 1 << 31
)

func rowAt(slab []byte, at uint32) row {
	return row(slab[at : at+le.Uint32(slab[at:])&^flagBit])
}

func (r row) flagged(at int) bool { return le.Uint32(r[at:])&flagBit != 0 }

func (r row) flag(at int, on bool) {
	word := le.Uint32(r[at:]) &^ flagBit
	if on {
		word |= flagBit
	}
	le.PutUint32(r[at:], word)
}

func (r row) number(at int) uint32 { return le.Uint32(r[at:]) &^ flagBit }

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

// cells visits the cells of counters that are still known, with their places.
func (r row) cells(known registry) iter.Seq2[int, Cell] {
	return func(yield func(int, Cell) bool) {
		for at := rowHeader; at < len(r); at = r.next(at) {
			if counter := known[r.number(at)]; counter != nil && !yield(at, Cell{&counter.Spec, r.data(at)}) {
				return
			}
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

// reset readies an evicted subject's row for a new one, which will most likely need the same cells.
func (r row) reset() {
	r.flag(0, false)
	for at := rowHeader; at < len(r); at = r.next(at) {
		r.flag(at, false)
		clear(r.data(at))
	}
}
