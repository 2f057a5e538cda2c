package counters

import "sort"

// members is a note and then the latest distinct values, each with the time it was last seen, latest
// first. Keeping one more than a threshold is enough to say exactly whether the window holds more than it.
type members []byte

const (
	memberSize = 16
	// MaxMembers is the most distinct values that a cell can keep.
	MaxMembers = 4001
)

func (m members) room() int { return (len(m) - noteSize) / memberSize }

func (m members) from(i int) []byte { return m[noteSize+i*memberSize:] }

func (m members) value(i int) uint64 { return le.Uint64(m.from(i)) }

// time is -1 for a free place, which is stored as zero.
func (m members) time(i int) int64 { return int64(le.Uint64(m.from(i)[8:])) - 1 }

func (m members) put(i int, value uint64, at int64) {
	le.PutUint64(m.from(i), value)
	le.PutUint64(m.from(i)[8:], uint64(at+1))
}

// after counts the values last seen after a time.
func (m members) after(at int64) int {
	return sort.Search(m.room(), func(i int) bool { return m.time(i) <= max(at, -1) })
}

func (m members) ordered() bool {
	for i, before := 0, latest; i < m.room(); i++ {
		if m.time(i) > before || m.time(i) < -1 {
			return false
		}
		before = m.time(i)
	}
	return true
}

func (m members) see(spec *Spec, value uint64, at int64, keep int) outcome {
	horizon := max(m.time(0), at) - spec.Width
	if at <= horizon {
		return dropped
	}
	// The place to give up is the value's own, or the first outside the window, or the oldest.
	live, old := m.after(horizon), 0
	for old < live && m.value(old) != value {
		old++
	}
	if old == m.room() {
		if old < keep {
			return needsRoom
		}
		old--
	}
	if place := m.after(at); place <= old {
		copy(m.from(place + 1)[:(old-place)*memberSize], m.from(place))
		m.put(place, value, at)
	}
	return added
}
