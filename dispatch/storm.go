package dispatch

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// unsorted is a delivery that is yet to be passed on or folded.
type unsorted struct {
	id, event int64
	silence   string // that held it back until now, if one did
}

// sorter is one pass over a lane's unsorted deliveries and due digests.
type sorter struct {
	*pump
	tx       *Tx
	channel  *Channel
	now      int64
	weighing bool
	silences []Silence
	storms   map[string]*storm
	verdicts map[verdict][]int64
}

// digestLead is how long before a digest is due each node adds the heaviest episodes that it knows of.
func (d *Dispatcher) digestLead() time.Duration { return 4 * d.timing.poll }

// sortStorms needs no slot of the channel's rate, so a storm is folded as fast as it comes.
// It is one transaction under one lock, so every delivery is counted in exactly one digest.
func (p *pump) sortStorms(ctx context.Context, weighing bool) error {
	s := &sorter{pump: p, weighing: weighing, channel: p.out.channel.Load(), storms: map[string]*storm{}, verdicts: map[verdict][]int64{}}
	err := p.d.Write(ctx, p.lane, func(tx *Tx) error {
		s.tx = tx
		tx.Lock("storms " + p.out.name + " " + string(p.lane))
		if err := s.sort(ctx); err != nil {
			return err
		}
		return s.save(ctx)
	})
	for v, ids := range s.verdicts {
		if err == nil && v.state != Pending {
			p.counts.ended[v.state].Add(int64(len(ids)))
			p.depth.Add(-int64(len(ids)))
		}
	}
	return err
}

func (s *sorter) sort(ctx context.Context) error {
	rows, err := store.All(ctx, s.tx, `SELECT id, event, detail FROM deliveries WHERE channel = $1 AND lane = $2 AND queue = `+sqlUnsorted+` ORDER BY due, id LIMIT $3`,
		[]any{s.out.name, s.lane.rank(), maxBatch / 4}, func(u *unsorted) []any { return []any{&u.id, &u.event, &u.silence} })
	if err != nil {
		return err
	}
	events, err := s.d.loadEvents(ctx, s.tx, pluck(rows, func(u unsorted) int64 { return u.event }))
	if err != nil {
		return err
	}
	groups, followers, unsilenced := []string{}, []int64{}, []string{}
	for _, row := range rows {
		if groups = append(groups, events[row.event].Group); events[row.event].follows {
			followers = append(followers, row.id)
		}
		if row.silence != "" {
			unsilenced = append(unsilenced, events[row.event].Topic)
		}
	}
	if err := s.load(ctx, groups); err != nil {
		return err
	}
	if err := s.waitForDestination(ctx); err != nil {
		return err
	}
	stored, err := loadRelatives(ctx, s.tx, earlier, followers)
	if err != nil {
		return err
	}
	newest, err := s.d.loadNewest(ctx, s.tx, unsilenced)
	if err != nil {
		return err
	}
	err = s.tx.Run(ctx, readSilences(&s.silences))
	sorted := map[string]stateSet{}
	for _, row := range rows {
		event, v := events[row.event], ended(Silenced, row.silence)
		// A resolve that came just as the silence ended may have been silenced for this one's sake.
		if row.silence == "" || newest[event.Topic].id == event.id {
			v = s.decide(row.id, event, stored[row.id]|sorted[event.Topic])
		}
		s.verdicts[v] = append(s.verdicts[v], row.id)
		if event.Phase != "" {
			sorted[event.Topic] |= setOf(v.state)
		}
	}
	return err
}

// load reads the storms of these groups, and those that are nearly due.
func (s *sorter) load(ctx context.Context, groups []string) error {
	if err := s.tx.Get(ctx, `SELECT {now}`, nil, &s.now); err != nil {
		return err
	}
	return s.tx.Each(ctx, `SELECT name, tally FROM storms WHERE channel = $1 AND lane = $2 AND (due <= $3 OR name {in $4})`,
		[]any{s.out.name, s.lane.rank(), s.now + s.d.digestLead().Milliseconds(), groups}, func(row store.Row) error {
			var group string
			var tally []byte
			if err := row.Scan(&group, &tally); err != nil {
				return err
			}
			s.storms[group] = &storm{}
			return json.Unmarshal(tally, s.storms[group])
		})
}

// waitForDestination extends the periods while messages wait for a failing destination, so that an outage ends in
// one digest and not in a pile of them.
func (s *sorter) waitForDestination(ctx context.Context) error {
	if s.out.failure.Load() == nil {
		return nil
	}
	var waiting bool
	err := s.tx.Get(ctx, `SELECT EXISTS (SELECT 1 FROM deliveries WHERE channel = $1 AND lane = $2 AND queue IN (`+sqlRetry+`, `+sqlLeased+`) AND audience < 0)`,
		[]any{s.out.name, s.lane.rank()}, &waiting)
	for _, current := range s.storms {
		if waiting {
			current.extend(s.now, s.channel.Digest)
		}
	}
	return err
}

// decide keeps an episode whole: it is either sent by itself or folded, from beginning to end.
func (s *sorter) decide(id int64, event *storedEvent, before stateSet) verdict {
	if event.Phase == "" {
		before = 0
	}
	current := cmp.Or(s.storms[event.Group], &storm{})
	passed := verdict{state: Pending, queue: queueDirect}
	why, member := silenced(s.silences, event, before), before.has(Merged) && current.Open > 0
	switch {
	case member && event.Phase == Closes: // silenced or not, the storm must learn that a member has closed
	case why != "":
		return ended(Silenced, why)
	case !member && (before.told() || s.channel.Storm == StormNone || event.Group == ""):
		return passed
	case event.Phase == Closes && s.channel.Storm == StormIncident:
		// Its firing did not come this way. It may yet close what the channel opened under an earlier name, but firings go first.
		return verdict{state: Pending, queue: queueMass}
	}
	s.storms[event.Group] = current
	if current.renew(s.now, s.channel); !member && current.Passed < s.channel.Digest.First {
		current.Passed++
		return passed
	}
	current.fold(event, member, digestPrefix+s.d.messageID(id), s.now)
	return ended(Merged, current.Topic)
}

// heaviest leaves out the episodes that this channel is not to hear of.
func (s *sorter) heaviest(group string) []Event {
	if s.d.options.Heaviest == nil {
		return nil
	}
	return slices.DeleteFunc(s.d.options.Heaviest(group), func(event Event) bool {
		return !slices.Contains(event.Notify, s.out.name) ||
			slices.ContainsFunc(s.silences, func(silence Silence) bool { return silence.Matches(event.Labels) })
	})
}

func (s *sorter) save(ctx context.Context) error {
	for v, ids := range s.verdicts {
		s.tx.Queue(`UPDATE deliveries SET state = $2, queue = $3, detail = $4 WHERE id {in $1}`, ids, int64(v.state), v.queue, v.detail)
	}
	for group, current := range s.storms {
		if s.weighing && current.news(s.channel) {
			current.weighOpen(group, s.heaviest)
		}
		digests, err := current.flush(group, s.channel, s.now, s.heaviest)
		if err != nil {
			return err
		}
		for i := range digests {
			digests[i].Lane, digests[i].Notify = s.lane, []string{s.out.name}
		}
		if err := s.tx.Append(ctx, digests...); err != nil {
			return err
		}
		if err := s.store(group, current); err != nil {
			return err
		}
	}
	return nil
}

func (s *sorter) store(group string, current *storm) error {
	due := sql.NullInt64{Int64: current.Ends, Valid: current.Ends > s.now}
	if !due.Valid && current.Open == 0 {
		s.tx.Queue(`DELETE FROM storms WHERE channel = $1 AND lane = $2 AND name = $3`, s.out.name, s.lane.rank(), group)
		return nil
	}
	tally, err := encode(current)
	if err != nil {
		return err
	}
	s.tx.Queue(`INSERT INTO storms (channel, lane, name, due, tally) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (channel, lane, name) DO UPDATE SET due = $4, tally = $5`, s.out.name, s.lane.rank(), group, due, tally)
	return nil
}
