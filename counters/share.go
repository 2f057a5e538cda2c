package counters

import "iter"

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
