package counters

import "math"

// ring is a note, the latest bucket's number, a running sum, and the buckets. Bucket n covers
// [n·width, (n+1)·width) and sits at n mod buckets. Most subjects are quiet, so buckets are one byte
// each until one overflows.
type ring []byte

const (
	headAt    = noteSize
	sumAt     = headAt + 8
	bucketsAt = sumAt + 4

	narrow = 1
	wide   = 4
)

func ringSize(spec *Spec, bytesEach int64) int64 { return bucketsAt + spec.Buckets*bytesEach }

func (r ring) head() int64 { return int64(le.Uint64(r[headAt:])) }
func (r ring) sum() uint32 { return le.Uint32(r[sumAt:]) }

func (r ring) isNarrow(spec *Spec) bool { return int64(len(r)) == ringSize(spec, narrow) }

func (r ring) get(spec *Spec, i int64) uint32 {
	if r.isNarrow(spec) {
		return uint32(r[bucketsAt+i])
	}
	return le.Uint32(r[bucketsAt+i*wide:])
}

// total adds the buckets up afresh.
func (r ring) total(spec *Spec) (total int64) {
	if r.isNarrow(spec) {
		for _, count := range r[bucketsAt:] {
			total += int64(count)
		}
		return total
	}
	for i := range spec.Buckets {
		total += int64(r.get(spec, i))
	}
	return total
}

// set keeps the running sum.
func (r ring) set(spec *Spec, i int64, count uint32) {
	le.PutUint32(r[sumAt:], r.sum()-r.get(spec, i)+count)
	if r.isNarrow(spec) {
		r[bucketsAt+i] = byte(count)
	} else {
		le.PutUint32(r[bucketsAt+i*wide:], count)
	}
}

// advance empties the buckets that leave the window when a later bucket begins.
func (r ring) advance(spec *Spec, bucket int64) {
	steps := bucket - r.head()
	if steps <= 0 {
		return
	}
	if steps >= spec.Buckets {
		clear(r[sumAt:])
	} else {
		for i := r.head() % spec.Buckets; steps > 0; steps-- {
			if i++; i == spec.Buckets {
				i = 0
			}
			r.set(spec, i, 0)
		}
	}
	le.PutUint64(r[headAt:], uint64(bucket))
}

// outcome is what came of adding to a cell.
type outcome uint8

const (
	added outcome = iota
	dropped
	needsRoom
)

func (r ring) add(spec *Spec, bucket int64, n uint32) outcome {
	r.advance(spec, bucket)
	if bucket <= r.head()-spec.Buckets || r.sum() > math.MaxUint32-n {
		return dropped
	}
	i := bucket % spec.Buckets
	count := r.get(spec, i) + n
	if count > math.MaxUint8 && r.isNarrow(spec) {
		return needsRoom
	}
	r.set(spec, i, count)
	return added
}

// widen spreads one-byte buckets over a ring that has just grown to the wide size.
func (r ring) widen(spec *Spec) {
	for i := spec.Buckets - 1; i >= 0; i-- {
		le.PutUint32(r[bucketsAt+i*wide:], uint32(r[bucketsAt+i]))
	}
}
