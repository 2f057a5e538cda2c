package alerts

import (
	"slices"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/rules"
)

// episode is an alert in memory, or a breach that is waiting out its rule's `for`.
type episode struct {
	Alert       // with the check of its latest breach
	standing    *standing
	breachUntil int64 // when the count falls to the threshold if no more requests come
	readAt      int64 // of the latest reading
	recent      Point // not yet in History
	unstored    bool  // whether it has moved on since its row was written

	due   int64
	fresh bool // it is to fire at once
	index int  // in the schedule; -1 while a change is out
}

// standing is what is known of a check, shared by its episodes.
type standing struct {
	check    *rules.Check
	removed  bool
	episodes int
}

const (
	maxHistory   = 60
	maxRequestID = 128
)

// begin starts the episode afresh at a breach.
func (e *episode) begin(r *rules.Reading) {
	e.Alert = Alert{Check: r.Check, Subject: r.Subject.Clone(), SubjectID: r.SubjectID, StartedAt: r.Time}
	e.recent, e.breachUntil = Point{}, 0
}

func (e *episode) read(r *rules.Reading) {
	if r.Breach && e.Version == 0 && e.index >= 0 && r.Time > e.breachUntil && r.Check.For > 0 && e.heldUntil() > e.breachUntil {
		e.begin(r) // the count dipped before the hold was over
	}
	e.unstored = true
	e.Peak = max(e.Peak, r.Count)
	e.note(Point{r.Time, r.Count}, int64(r.Check.Window))
	e.AboveUntil, e.breachUntil = max(e.AboveUntil, r.AboveUntil), max(e.breachUntil, r.BreachUntil)
	if r.AboveUntil == 0 && r.Time >= e.readAt {
		// Unlike a count, a ratio can fall because of a request.
		e.AboveUntil, e.breachUntil = min(e.AboveUntil, r.Time), min(e.breachUntil, r.Time)
	}
	e.readAt = max(e.readAt, r.Time)
	// A request that was just overtaken still brings the latest count.
	if !r.Breach || r.Time <= e.BreachedAt-lateness {
		return
	}
	e.BreachedAt, e.Count, e.Threshold, e.Failing, e.Total = max(e.BreachedAt, r.Time), r.Count, r.Threshold, r.Failing, r.Total
	e.Check = r.Check
	if e.Version == 0 && (e.Shape == nil && e.RequestID == "" || r.Check.For > 0) {
		e.Shape, e.Trace = r.Shape(), r.Trace
		e.RequestID = strings.Clone(strings.ToValidUTF8(r.RequestID[:min(len(r.RequestID), maxRequestID)], ""))
	}
}

// note keeps the history short by lengthening its steps as the episode goes on.
func (e *episode) note(p Point, window int64) {
	step := max(window/10, int64(time.Second), (p.Time-e.StartedAt)/(maxHistory/2))
	switch {
	case e.recent.Count == 0:
		e.recent = p
	case p.Time-e.recent.Time < step:
		e.recent.Count = max(e.recent.Count, p.Count)
	default:
		e.History, e.recent = e.history(), p
	}
}

func (e *episode) history() []Point {
	if e.recent.Count == 0 {
		return e.History
	}
	points := append(slices.Clip(e.History), e.recent)
	if len(points) <= maxHistory {
		return points
	}
	halved := points[:0]
	for pair := range slices.Chunk(points, 2) {
		halved = append(halved, Point{pair[0].Time, max(pair[0].Count, pair[len(pair)-1].Count)})
	}
	return halved
}

func (e *episode) heldUntil() int64 { return e.StartedAt + int64(e.standing.check.For) }

// next gives the episode's next step and its time. Kind zero means that it ends without having fired.
func (e *episode) next(sight Sight) (Kind, int64) {
	check := e.standing.check
	switch {
	case e.Version == 0 && check.For == 0:
		return Fired, min(e.StartedAt, e.BreachedAt)
	case e.Version == 0 && e.breachUntil > e.heldUntil() && !e.standing.removed:
		return Fired, e.heldUntil()
	case e.Version == 0:
		return 0, min(e.heldUntil(), e.breachUntil) + lateness
	case e.standing.removed:
		return Resolved, 0
	}
	cooldown := int64(check.Cooldown)
	kind, at := Resolved, e.AboveUntil+cooldown
	if sight.BlindAt != 0 {
		at = max(at, sight.BlindAt+max(cooldown, int64(check.Window)))
	}
	// A third of the cooldown, so that the row is extended well before another node would resolve it.
	if due := e.StoredAt + min(max(cooldown/3, int64(time.Second)), int64(time.Minute)); e.unstored && due < at {
		kind, at = Extended, due
	}
	if due := e.NotifiedAt + int64(check.Repeat); check.Repeat > 0 && e.breachUntil > due && due <= at {
		kind, at = Repeated, due
	}
	return kind, at
}

// nextAt is next, but a node that is cut off keeps putting a recovery off.
func (e *episode) nextAt(now int64, sight Sight) (Kind, int64) {
	kind, at := e.next(sight)
	if at <= now && kind == Resolved && sight.CutOff && !e.standing.removed {
		at = now + int64(time.Second)
	}
	return kind, at
}

// now gives the alert as it stands.
func (e *episode) now() Alert {
	alert := e.Alert
	alert.Check, alert.History = e.standing.check, e.history()
	return alert
}

// change gives the alert as it will be after a step.
func (e *episode) change(kind Kind, now int64, sight Sight) Change {
	alert := e.now()
	alert.StoredAt, alert.Published = now, alert.Published || alert.Check.Publish && kind != Extended
	alert.Revision++
	if kind != Extended {
		alert.Version++
		alert.NotifiedAt = now
	}
	if kind == Resolved {
		alert.ResolvedAt, alert.Reason = max(now, alert.BreachedAt, 1), Recovered
		if e.standing.removed {
			alert.Reason = RuleChanged
		} else if sight.NoEnvoy {
			alert.Reason = NoData
		}
	}
	e.unstored = e.unstored && kind == Resolved // which may yet be withdrawn
	return Change{kind, alert}
}

// follow takes on what the store holds for the episode, which another node may have written.
func (e *episode) follow(stored *Alert, ours bool) {
	e.ID, e.Version, e.Revision, e.Published = stored.ID, stored.Version, stored.Revision, stored.Published
	e.StartedAt, e.NotifiedAt, e.StoredAt = stored.StartedAt, stored.NotifiedAt, stored.StoredAt
	if ours {
		return
	}
	e.Shape, e.RequestID, e.Trace = stored.Shape, stored.RequestID, stored.Trace
	e.unstored = e.AboveUntil > stored.AboveUntil
	e.AboveUntil, e.Peak = max(e.AboveUntil, stored.AboveUntil), max(e.Peak, stored.Peak)
	if len(stored.History) > len(e.History) {
		e.History = slices.DeleteFunc(slices.Clone(stored.History), func(p Point) bool { return e.recent.Count > 0 && p.Time >= e.recent.Time })
	}
	if stored.BreachedAt > e.BreachedAt {
		e.Check = stored.Check
		e.BreachedAt, e.Count, e.Threshold, e.Failing, e.Total = stored.BreachedAt, stored.Count, stored.Threshold, stored.Failing, stored.Total
	}
}

// reopen makes a new episode of breaches that came after the old one was resolved.
func (e *episode) reopen() {
	e.ID, e.Version, e.Revision, e.Published = 0, 0, 0, false
	e.StartedAt, e.Peak, e.History, e.recent = e.BreachedAt, e.Count, nil, Point{e.BreachedAt, e.Count}
	e.Shape, e.RequestID, e.Trace = nil, "", rules.Trace{}
}
