package logs

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/ratewatch/ratewatch/rules"
)

const (
	// disorder is how far back a line may be from those before it. Proxies write a line when its request
	// ends, and stamp it with the time that it began.
	disorder = 5 * time.Minute
	// minHeld requests are held whatever their times, so a log no longer than that may be in any order.
	minHeld = 250_000
	// maxHeld bounds memory where five minutes are more requests than this.
	maxHeld = 10_000_000
)

var errLate = errors.New("too far out of order: sort the log, oldest first")

// merger holds sorted blocks of requests, and releases a request once no file can have an earlier one.
type merger struct {
	visit       func(*rules.Request)
	least, most int // requests held

	runs     runs
	held     int
	admitted int
	request  rules.Request // the last released
	skips    skips
}

func (m *merger) merge(ctx context.Context, feeds []*feed) error {
	for open := slices.Clone(feeds); len(open) > 0; {
		behind := slices.MinFunc(open, func(a, b *feed) int { return cmp.Compare(a.reached, b.reached) })
		m.release(behind.reached-int64(disorder), m.least)
		m.release(math.MaxInt64, m.most)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case next := <-behind.blocks:
			if next.err != nil {
				return fmt.Errorf("%s: %w", behind.name, next.err)
			}
			if m.admit(behind, next); next.last {
				open = slices.DeleteFunc(open, func(f *feed) bool { return f == behind })
			}
		}
	}
	m.release(math.MaxInt64, 0)
	return nil
}

func (m *merger) admit(from *feed, next block) {
	m.skips.merge(next.skips)
	records := next.records
	if len(records) == 0 {
		return
	}
	// The median, since one line with a wild time must not make all that follow it late.
	from.reached = max(from.reached, records[len(records)/2].time)
	for ; len(records) > 0 && records[0].time < m.request.Time; records = records[1:] {
		m.skips.add(errLate, func() string {
			return fmt.Sprintf("%s: the line stamped %s", from.name, time.Unix(0, records[0].time).UTC().Format(time.RFC3339Nano))
		})
	}
	if len(records) > 0 {
		m.held += len(records)
		m.admitted++
		heap.Push(&m.runs, &run{records: records, size: len(records), number: m.admitted})
	}
}

// release visits the requests from before a time, while more than keep are held.
func (m *merger) release(before int64, keep int) {
	for m.held > keep && m.runs[0].records[0].time < before {
		first := m.runs[0]
		count := min(first.lead(m.runs[1:min(3, len(m.runs))], before), m.held-keep)
		for i := range first.records[:count] {
			first.records[i].fill(&m.request)
			m.visit(&m.request)
		}
		m.held -= count
		if first.drop(count); len(first.records) == 0 {
			heap.Pop(&m.runs)
		} else {
			heap.Fix(&m.runs, 0)
		}
	}
}

// run is what is left of a block.
type run struct {
	records []record
	size    int // of the array that they are in
	number  int // keeps requests of the same time in the order they were read
}

// drop moves the last few records out of their array, or one line stamped in the future would hold it to the end.
func (r *run) drop(count int) {
	if r.records = r.records[count:]; len(r.records) < r.size/16 {
		r.records, r.size = slices.Clone(r.records), len(r.records)
	}
}

// lead counts the first records that come before a time and before all of the rivals': one at least.
func (r *run) lead(rivals []*run, before int64) int {
	for _, rival := range rivals {
		if head := rival.records[0].time; r.number < rival.number {
			before = min(before, head+1)
		} else {
			before = min(before, head)
		}
	}
	if len(r.records) == 1 || r.records[1].time >= before { // usual where files interleave
		return 1
	}
	return sort.Search(len(r.records), func(i int) bool { return r.records[i].time >= before })
}

// runs is a heap with the earliest first.
type runs []*run

func (h *runs) Len() int      { return len(*h) }
func (h *runs) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }

func (h *runs) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return cmp.Or(cmp.Compare(a.records[0].time, b.records[0].time), a.number-b.number) < 0
}

func (h *runs) Push(item any) {
	added, _ := item.(*run)
	*h = append(*h, added)
}

func (h *runs) Pop() any {
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return nil
}
