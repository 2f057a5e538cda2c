// Package counters keeps recent counts for millions of subjects in bounded, pointer-free memory.
package counters

import (
	"encoding/binary"
	"time"
)

var le = binary.LittleEndian

// Spec says what a counter means and how it keeps time. Times are Unix nanoseconds, never negative.
type Spec struct {
	Hash    uint64 // counts belong to it across reloads, restarts and nodes
	Width   int64  // of a bucket; for distinct values, the whole window
	Buckets int64  // zero counts distinct values instead
}

// Counter is a Spec that a Table knows.
type Counter struct {
	Spec
	number uint32 // names its cells; never reused
	usedAt int64  // guarded by Table.mu
}

func (s Spec) distinct() bool { return s.Buckets == 0 }

// span is how long a request can stay counted.
func (s Spec) span() int64 { return s.Width * max(1, s.Buckets) }

// Cell is a view of one subject's counts for one counter: a bucket ring, or the latest distinct values.
// The zero Cell counts nothing. A view into a table is valid until its Entry next changes.
type Cell struct {
	spec *Spec
	data []byte
}

// Every cell begins with a note for the caller's own use.
const noteSize = 4

// Note gives four bytes that the caller may keep with the counts. They start as zero, after a restart too.
func (c Cell) Note() *[noteSize]byte { return (*[noteSize]byte)(c.data) }

// Count is the count in the window that ends at the cell's own latest time.
func (c Cell) Count() int64 {
	switch {
	case c.data == nil:
		return 0
	case c.spec.distinct():
		return int64(members(c.data).after(c.Time() - c.spec.Width))
	default:
		return int64(ring(c.data).sum())
	}
}

// Time is the cell's latest time, rounded down to its bucket.
func (c Cell) Time() int64 {
	switch {
	case c.data == nil:
		return 0
	case c.spec.distinct():
		return members(c.data).time(0)
	default:
		return ring(c.data).head() * c.spec.Width
	}
}

// Bucket gives a ring's count in the bucket that is age buckets older than its latest.
func (c Cell) Bucket(age int64) int64 {
	r := ring(c.data)
	if r == nil || age > r.head() {
		return 0
	}
	return int64(r.get(c.spec, (r.head()-age)%c.spec.Buckets))
}

// AboveUntil is when the count falls to the limit if no more requests come, or zero if it is not above.
func (c Cell) AboveUntil(limit int64) int64 {
	if c.Count() <= limit {
		return 0
	}
	if c.spec.distinct() {
		return members(c.data).time(int(limit)) + c.spec.Width
	}
	age := int64(0)
	for sum := c.Bucket(0); sum <= limit; sum += c.Bucket(age) {
		age++
	}
	return c.Time() + (c.spec.Buckets-age)*c.spec.Width
}

// Shape gives a ring's counts, oldest first, summed into at most the given number of steps.
func (c Cell) Shape(steps int64) []int64 {
	if c.data == nil || c.spec.distinct() {
		return nil
	}
	each := (c.spec.Buckets + steps - 1) / steps
	shape := make([]int64, (c.spec.Buckets+each-1)/each)
	for age := range c.spec.Buckets {
		shape[int64(len(shape))-1-age/each] += c.Bucket(age)
	}
	return shape
}

// expires is when the last of the cell's counts leaves the window.
func (c Cell) expires() int64 {
	if c.Count() == 0 {
		return 0
	}
	return c.Time() + c.spec.span()
}

// wellFormed guards against bytes from a file or another node.
func (c Cell) wellFormed() bool {
	size := int64(len(c.data))
	if c.spec.distinct() {
		return size > noteSize && (size-noteSize)%memberSize == 0 && members(c.data).ordered()
	}
	if size != ringSize(c.spec, narrow) && size != ringSize(c.spec, wide) {
		return false
	}
	r := ring(c.data)
	// Buckets beyond the head would be from before the epoch.
	for i := r.head() + 1; 0 < i && i < c.spec.Buckets; i++ {
		if r.get(c.spec, i) > 0 {
			return false
		}
	}
	return r.total(c.spec) == int64(r.sum()) && r.head() >= 0 && r.head() < latest/c.spec.Width
}

// latest is a time beyond any request, far enough from overflow to add a window to.
const latest = int64(250 * 365 * 24 * time.Hour)
