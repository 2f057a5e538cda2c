package rules

import "github.com/ratewatch/ratewatch/counters"

// merging adds up one subject's shares for one measure.
type merging struct {
	measure        *measure
	cells, failing []counters.Cell // this node's first
	latest         int64

	cellMerger, failingMerger counters.Merger
}

func (m *merging) load(of *measure, trip *counters.Exchange) {
	m.measure, m.cells, m.failing, m.latest = of, m.cells[:0], m.failing[:0], 0
	m.add(trip.Share)
	for _, share := range trip.Others {
		m.add(share)
	}
}

func (m *merging) add(share counters.Share) {
	counter := m.measure.counter
	// A cell that ended before this node's latest count is in no window that will be judged.
	if cell := share.Cell(counter); len(m.cells) == 0 || cell.Count() > 0 && cell.Time()+counter.Width*max(1, counter.Buckets) > m.cells[0].Time() {
		m.cells, m.latest = append(m.cells, cell), max(m.latest, cell.Time())
	}
	if m.measure.failing != nil {
		m.failing = append(m.failing, share.Cell(m.measure.failing))
	}
}

func (m *merging) at(at int64) tally {
	total := tally{cell: m.cellMerger.Merge(m.measure.counter, m.cells, at)}
	if m.measure.failing != nil {
		total.failing = m.failingMerger.Merge(m.measure.failing, m.failing, at)
	}
	return total
}
