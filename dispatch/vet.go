package dispatch

import (
	"context"
	"fmt"
	"time"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// replaceAfter spares a delivery that has just been made, or a topic that changes fast enough would never be sent.
const replaceAfter = 100 * time.Millisecond

// facts are what is read for a page of jobs just before they are sent.
type facts struct {
	channel  *Channel
	silences []Silence
	behind   map[int64]bool
	earlier  map[int64]stateSet // for the ends of episodes
	later    map[int64]stateSet // for refreshes, outdated versions, and watchers who have changed channel
	newest   map[string]*storedEvent
}

// outdated says that the job's topic coalesces, and has a newer version.
func (f *facts) outdated(j *job) bool {
	newest := f.newest[j.event.Topic]
	return newest != nil && newest.slot > j.event.slot
}

// stateSet has the states of a delivery's relatives: those of the same topic and recipient.
type stateSet uint16

func setOf(states ...State) (set stateSet) {
	for _, state := range states {
		set |= 1 << state
	}
	return set
}

// unsent are the states of deliveries that were never meant for the provider.
var unsent = setOf(Superseded, Silenced, Merged, Skipped, Dropped)

func (s stateSet) told() bool { return s&^unsent != 0 }

func (s stateSet) has(state State) bool { return s&setOf(state) != 0 }

// The two sides of a delivery's relatives.
const (
	earlier = "<"
	later   = ">"
)

func loadRelatives(ctx context.Context, from store.Querier, side string, ids []int64) (map[int64]stateSet, error) {
	sets := map[int64]stateSet{}
	if len(ids) == 0 {
		return sets, nil
	}
	return sets, from.Each(ctx, `SELECT d.id, r.state FROM deliveries d
		{probe deliveries r ON r.topic = d.topic AND r.recipient = d.recipient AND r.slot `+side+` d.slot}
		WHERE d.id {in $1} AND coalesce(r.queue, -1) <> `+sqlUnsorted,
		[]any{ids}, func(row store.Row) error {
			var id int64
			var state State
			err := row.Scan(&id, &state)
			sets[id] |= setOf(state)
			return err
		})
}

// idsOf picks from the jobs that have an event.
func idsOf(jobs []*job, wanted func(*job) bool) (ids []int64) {
	for _, j := range jobs {
		if j.event != nil && wanted(j) {
			ids = append(ids, j.id)
		}
	}
	return ids
}

func (p *pump) gather(ctx context.Context, jobs []*job) (*facts, error) {
	from := p.d.db.Reader(p.lane.priority())
	f := &facts{channel: p.out.channel.Load(), behind: map[int64]bool{}}
	coalescing, err := p.attach(ctx, from, jobs)
	if err != nil {
		return nil, err
	}
	if err := findFormerDesks(ctx, from, f.channel, jobs); err != nil {
		return nil, err
	}
	if followers := idsOf(jobs, func(j *job) bool { return j.event.follows }); len(followers) > 0 {
		behind, err := store.Column[int64](ctx, from, `SELECT id FROM deliveries d WHERE id {in $1} AND `+sqlBehind, followers)
		if err != nil {
			return nil, err
		}
		for _, id := range behind {
			f.behind[id] = true
		}
	}
	if f.earlier, err = loadRelatives(ctx, from, earlier, idsOf(jobs, func(j *job) bool { return j.event.Phase == Closes })); err != nil {
		return nil, err
	}
	if f.newest, err = p.d.loadNewest(ctx, from, coalescing); err != nil {
		return nil, err
	}
	if f.later, err = loadRelatives(ctx, from, later, idsOf(jobs, func(j *job) bool { return j.refreshing() || p.moved(j) || f.outdated(j) })); err != nil {
		return nil, err
	}
	return f, from.Run(ctx, readSilences(&f.silences), p.out.readHolds())
}

// readHolds learns of the pauses that other nodes have been asked for.
func (o *outlet) readHolds() store.Statement {
	const query = `SELECT host, ends - {now} FROM holds WHERE channel = $1 AND ends > {now} ORDER BY host LIMIT $2`
	return store.Statement{Query: query, Args: []any{o.name, maxHolds}, Row: func(row store.Row) error {
		var host string
		var left int64
		err := row.Scan(&host, &left)
		o.holds.add(host, span(left))
		return err
	}}
}

// attach gives jobs their events and watchers, and lists the topics whose newest version replaces what is pending.
func (p *pump) attach(ctx context.Context, from store.Querier, jobs []*job) (coalescing []string, err error) {
	events, err := p.d.loadEvents(ctx, from, pluck(jobs, func(j *job) int64 { return j.eventID }))
	if err != nil {
		return nil, err
	}
	for _, event := range events {
		if event.policy == Latest || event.policy == Debounce {
			coalescing = append(coalescing, event.Topic)
		}
	}
	byTopic := map[string][]*job{}
	for _, j := range jobs {
		if j.event = events[j.eventID]; j.event != nil && j.audience >= 0 {
			topic := j.event.Audience[j.audience].Topic
			byTopic[topic] = append(byTopic[topic], j)
		}
	}
	for topic, jobs := range byTopic {
		watchers, err := loadWatchers(ctx, from, topic, present, pluck(jobs, func(j *job) string { return j.recipient }))
		if err != nil {
			return nil, err
		}
		for _, j := range jobs {
			j.watcher = watchers[j.recipient]
		}
	}
	return coalescing, nil
}

func (p *pump) moved(j *job) bool {
	return j.watcher.absence() == "" && j.watcher.Channel != p.out.name
}

// vet gives the verdict on a job that is not to be sent now.
func (p *pump) vet(j *job, f *facts) (verdict, bool) {
	switch {
	case j.event == nil:
		return ended(Failed, "its event is no longer stored"), true
	case j.refreshing():
		return ended(Accepted, ""), f.channel.Refresh == 0 || (f.later[j.id] &^ setOf(Pending)).told()
	case j.from == queueLeased:
		p.counts.outcomes[OutcomeUnknown].Add(1)
		j.attempts-- // the attempt in doubt is the lapsed one, not this claim
		v := p.judge(j, f.channel, Result{Outcome: OutcomeUnknown, Detail: "the node that held it stopped answering"})
		v.tried = false
		return v, true
	case p.moved(j) && (f.later[j.id] &^ setOf(Pending, Sending)).told():
		return ended(Superseded, "the watcher changed channel, and has had a later version there"), true
	case p.moved(j):
		v := j.released()
		v.channel = j.watcher.Channel
		return v, true
	case f.behind[j.id]: // after moving, so that it waits on the channel where its predecessor will end
		return verdict{state: Pending, queue: queueParked, delay: parkFor}, true
	case j.audience >= 0 && j.watcher.absence() != "":
		return ended(Skipped, j.watcher.absence()), true
	}
	if f.outdated(j) && (time.Since(j.born) > replaceAfter || f.later[j.id]&^setOf(Pending) != 0) {
		newest := f.newest[j.event.Topic]
		if j.watcher.wants(newest.value, nil) { // one who was owed a message for a large change still is
			j.replacement = newest
		}
		return ended(Superseded, fmt.Sprintf("version %d", newest.Version)), true
	}
	if time.Since(j.born) >= f.channel.MaxAge.Std() {
		if j.doubts > 0 {
			return ended(Unknown, ""), true
		}
		return ended(Expired, ""), true
	}
	if j.doubts > 0 && j.event.Phase != "" {
		return verdict{}, false // it may have arrived, and only seeing it through makes sure that its episode is closed
	}
	why := silenced(f.silences, j.event, f.earlier[j.id])
	return ended(Silenced, why), why != ""
}

// silenced says why an event is silenced, if it is. The end of an episode shares the fate of its beginning.
func silenced(silences []Silence, event *storedEvent, before stateSet) string {
	if event.Phase == Closes && before.told() {
		return ""
	}
	if event.Phase == Closes && before.has(Silenced) {
		return "so was the beginning of its episode"
	}
	if silence := silenceOf(silences, event); silence != nil {
		return silenceDetail(silence.ID)
	}
	return ""
}

// address makes a job's message. It names the desk, since a reload may come before the send.
func (p *pump) address(j *job, desk Desk) {
	j.message = Message{ID: p.d.messageID(j.id), Event: j.event.seenBy(j.audience), Desk: desk.Address}
	if w := j.watcher; w != nil {
		j.message.Watcher = &Recipient{ID: w.ID, Address: w.Address, Secret: w.Secret}
		if link := p.d.options.Unsubscribe; link != nil {
			j.message.Watcher.Unsubscribe = link(w.Topic, w.ID)
		}
	}
	j.to = destinationOf(j.message.Watcher)
}
