package dispatch

import (
	"context"
	"sync"
	"time"
)

// stallAfter is how long a destination with all its share of the workers may answer nothing before others go first.
const stallAfter = 500 * time.Millisecond

// seating shares out a lane's workers so that no address and no host can take them all.
type seating struct {
	freed signal
	lock  sync.Mutex
	busy  int
	rows  map[row]seats
}

// row is what has a share: a watcher's address, a host, or with neither the channel's own destination.
type row struct{ address, host string }

type seats struct {
	taken int
	moved time.Time
}

func (r row) share(channel *Channel) int {
	switch quarter := channel.Concurrency / 4; {
	case r.address != "":
		return max(quarter, 1)
	case channel.Watchers:
		return channel.Concurrency - quarter
	}
	return channel.Concurrency
}

func (j *job) rows(into *[2]row) []row {
	if j.watcher != nil {
		into[0].address = j.watcher.Address
	}
	if into[1].host = j.to.host; j.to.host != "" {
		return into[:]
	}
	return into[:1]
}

// sit waits for a worker, and counts the busy ones. Busy stays zero if none comes in time, or if the job's
// destination has stalled.
func (s *seating) sit(ctx context.Context, j *job, channel *Channel) (busy int, stalled bool) {
	for now := time.Now(); ctx.Err() == nil && now.Before(j.deadline); now = time.Now() {
		busy, stalls := s.try(j, channel, now)
		if busy > 0 || !stalls.After(now) {
			return busy, busy == 0
		}
		s.freed.sleep(ctx, min(stalls.Sub(now), j.deadline.Sub(now)))
	}
	return 0, false
}

// try takes a seat, or says when to give up on the job's destination.
func (s *seating) try(j *job, channel *Channel, now time.Time) (busy int, stalls time.Time) {
	s.lock.Lock()
	defer s.lock.Unlock()
	rows := j.rows(new([2]row))
	if s.busy >= channel.Concurrency {
		return 0, j.deadline
	}
	for _, row := range rows {
		if seats := s.rows[row]; seats.taken >= row.share(channel) {
			return 0, seats.moved.Add(stallAfter)
		}
	}
	for _, row := range rows {
		seats := s.rows[row]
		if seats.taken++; seats.taken == 1 {
			seats.moved = now
		}
		s.rows[row] = seats
	}
	s.busy++
	return s.busy, now
}

func (s *seating) leave(j *job, answered bool) {
	now := time.Now()
	s.lock.Lock()
	defer s.lock.Unlock()
	for _, row := range j.rows(new([2]row)) {
		seats := s.rows[row]
		if seats.taken--; answered {
			seats.moved = now
		}
		if s.rows[row] = seats; seats.taken == 0 {
			delete(s.rows, row)
		}
	}
	s.busy--
	s.freed.raise()
}
