package backtest

import (
	"fmt"
	"time"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/rules"
)

// MaxListed is how many alerts a report can list. It counts them all.
const MaxListed = 100_000

// Report is what the rules would have made of some traffic.
type Report struct {
	Requests      int64
	Notifications int64
	From, To      time.Time
	Rules         []RuleReport
	Alerts        []Alert // the first, in the order they fired
	Lanes         []LaneReport
	Accuracy      []Accuracy
	Warnings      []string
}

// RuleReport is one rule's totals. A request that breaches several of its levels is one breach.
type RuleReport struct {
	Name     string `json:"name"`
	Breaches int64  `json:"breaches"`
	Subjects int64  `json:"subjects"` // that breached
	Alerts   int64  `json:"alerts"`
}

// Alert is an alert that would have fired.
type Alert struct {
	Rule       string        `json:"rule"`
	Level      rules.Share   `json:"level,omitzero"`
	Lane       rules.Lane    `json:"lane"`
	Subject    rules.Subject `json:"subject"`
	FiredAt    time.Time     `json:"fired_at"`
	ResolvedAt time.Time     `json:"resolved_at,omitzero"` // zero if it outlasted the traffic
	Peak       int64         `json:"peak"`
	Threshold  int64         `json:"threshold"`
}

// LaneReport is what a lane would have carried, before digests and silences and without watchers.
type LaneReport struct {
	Lane     rules.Lane `json:"lane"`
	Events   int64      `json:"events"`   // firings, repeats and resolves
	Messages int64      `json:"messages"` // one for each event and channel
}

// Options say how much a replay finds out.
type Options struct {
	Listed int  // alerts to list, MaxListed at most
	Exact  bool // compare the rings with an exact count
}

// Replay runs the rules over traffic.
func Replay(setup Setup, traffic Traffic, options Options) (*Report, error) {
	t := newTally(setup, options.Listed)
	visit := t.run.observe
	var exact *comparison
	if options.Exact {
		exact = newComparison(setup)
		visit = func(r *rules.Request) { t.run.observe(r); exact.observe(r) }
	}
	if err := traffic(t.run.FileRules().Needs(), visit); err != nil {
		return nil, err
	}
	report := t.finish(t.run.last)
	if exact != nil {
		report.Accuracy, report.Warnings = exact.results(), append(report.Warnings, exact.leftOut...)
	}
	return report, nil
}

// tally builds a report as a run goes.
type tally struct {
	Report
	run      *run
	channels func(*rules.Check) int
	listed   int
	byCheck  map[*rules.Check]*ruleTally
	open     map[alerts.Key]int // places in Alerts
}

type ruleTally struct {
	*RuleReport
	request  int64 // the last that breached
	subjects map[alerts.Key]struct{}
}

func newTally(setup Setup, listed int) *tally {
	t := &tally{channels: setup.Channels, listed: min(listed, MaxListed), byCheck: map[*rules.Check]*ruleTally{}, open: map[alerts.Key]int{}}
	t.run = newRun(setup, t.breach, t.change)
	t.Rules = make([]RuleReport, len(setup.Rules))
	t.Lanes = []LaneReport{{Lane: rules.Critical}, {Lane: rules.Bulk}, {Lane: rules.Low}}
	for i, info := range t.run.Rules() {
		t.Rules[i].Name = setup.Rules[i].Name
		rule := &ruleTally{RuleReport: &t.Rules[i], subjects: map[alerts.Key]struct{}{}}
		for _, check := range info.Checks {
			t.byCheck[check] = rule
		}
	}
	return t
}

func (t *tally) breach(reading *rules.Reading) {
	if rule := t.byCheck[reading.Check]; rule.request != t.run.requests {
		rule.request = t.run.requests
		rule.Breaches++
		rule.subjects[alerts.Key{Subject: reading.SubjectID}] = struct{}{}
		rule.Subjects = int64(len(rule.subjects))
	}
}

func (t *tally) change(change *alerts.Change) {
	if change.Kind == alerts.Extended {
		return
	}
	check := change.Check
	for i := range t.Lanes {
		if lane := &t.Lanes[i]; lane.Lane == check.Lane && !check.DryRun {
			lane.Events++
			lane.Messages += int64(t.channels(check))
		}
	}
	if change.Kind == alerts.Fired {
		if t.byCheck[check].Alerts++; len(t.Alerts) < t.listed {
			t.open[change.Key()] = len(t.Alerts)
			t.Alerts = append(t.Alerts, Alert{
				Rule: check.Rule, Level: check.Level, Lane: check.Lane, Subject: change.Subject, FiredAt: utc(change.NotifiedAt), Threshold: change.Threshold,
			})
		}
	}
	if at, listed := t.open[change.Key()]; listed && change.Kind == alerts.Resolved {
		t.Alerts[at].ResolvedAt, t.Alerts[at].Peak = utc(change.ResolvedAt), change.Peak
		delete(t.open, change.Key())
	}
}

// finish lets time pass until the end, and completes the report.
func (t *tally) finish(end int64) *Report {
	t.run.advance(end)
	for key, at := range t.open {
		alert, _ := t.run.tracker.Live(key)
		t.Alerts[at].Peak = alert.Peak
	}
	t.Requests, t.Notifications = t.run.requests, t.run.Stats().Notifications
	t.From, t.To, t.Warnings = utc(t.run.first), utc(t.run.last), t.run.warnings()
	if _, overflowed := t.run.tracker.Stats(); overflowed > 0 {
		t.Warnings = append(t.Warnings, fmt.Sprintf("The cap on open alerts was reached, and %s raised none.", count(overflowed, "breach")))
	}
	return &t.Report
}
