package backtest

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/ratewatch/ratewatch/internal/inert"
)

// page is text with tables in it.
type page struct{ strings.Builder }

func (p *page) printf(format string, args ...any) { _, _ = fmt.Fprintf(p, format, args...) }

// table writes rows in columns, after a blank line.
func (p *page) table(rows [][]string) {
	p.printf("\n")
	columns := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // a builder never fails
}

func count(n int64, thing string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), thing, "")
}

// moment shows a time of the first year as seconds, since it came from a count that began at zero.
func moment(t time.Time) string {
	if t.Year() == 1970 {
		return humanize.Ftoa(t.Sub(utc(0)).Seconds()) + "s"
	}
	return t.Format("2006-01-02T15:04:05.999Z")
}

func (a *Alert) name() string {
	if a.Level != 0 {
		return fmt.Sprintf("%s (%s)", a.Rule, a.Level)
	}
	return a.Rule
}

// String gives the report as people read it, without its warnings.
func (r *Report) String() string {
	var p page
	p.printf("%s from %s to %s: %s.\n", count(r.Requests, "request"), moment(r.From), moment(r.To), count(r.Notifications, "notification"))
	rows, fired := [][]string{{"RULE", "BREACHES", "SUBJECTS", "ALERTS"}}, int64(0)
	for _, rule := range r.Rules {
		rows, fired = append(rows, []string{rule.Name, humanize.Comma(rule.Breaches), humanize.Comma(rule.Subjects), humanize.Comma(rule.Alerts)}), fired+rule.Alerts
	}
	if p.table(rows); fired > 0 {
		r.printAlerts(&p, fired)
		r.printLanes(&p)
	}
	if r.Accuracy != nil {
		r.printAccuracy(&p)
	}
	return p.String()
}

func (r *Report) printAlerts(p *page, fired int64) {
	rows := [][]string{{"FIRED", "LASTED", "RULE", "PEAK", "THRESHOLD", "SUBJECT"}}
	for _, alert := range r.Alerts {
		lasted := "to the end"
		if !alert.ResolvedAt.IsZero() {
			lasted = alert.ResolvedAt.Sub(alert.FiredAt).Round(time.Second).String()
		}
		rows = append(rows, []string{moment(alert.FiredAt), lasted, alert.name(), humanize.Comma(alert.Peak), humanize.Comma(alert.Threshold), inert.Line(alert.Subject.String())})
	}
	if p.table(rows); fired > int64(len(r.Alerts)) {
		p.printf("and %s; --details lists up to %s.\n", count(fired-int64(len(r.Alerts)), "more alert"), humanize.Comma(MaxListed))
	}
}

func (r *Report) printLanes(p *page) {
	rows := [][]string{{"LANE", "EVENTS", "MESSAGES"}}
	for _, lane := range r.Lanes {
		rows = append(rows, []string{string(lane.Lane), humanize.Comma(lane.Events), humanize.Comma(lane.Messages)})
	}
	if p.table(rows); !slices.ContainsFunc(r.Lanes, func(lane LaneReport) bool { return lane.Messages > 0 }) {
		p.printf("These alerts go to no channel, so they would reach only the log and the console.\n")
	}
}

func (r *Report) printAccuracy(p *page) {
	rows := [][]string{{"RULE", "COUNTED BY", "BREACHES", "FALSE", "MISSED", "COUNT ERROR"}}
	for _, rule := range r.Accuracy {
		for _, m := range append([]Method{{Name: "exact", Breaches: rule.Breaches}}, rule.Methods...) {
			rows = append(rows, []string{rule.Rule, m.Name, humanize.Comma(m.Breaches), humanize.Comma(m.False), humanize.Comma(m.Missed), fmt.Sprintf("%.1f%%", 100*m.Error)})
		}
	}
	p.table(rows)
}

// String gives the suggestion as people read it, with the steps around the suggested one.
func (s *Suggestion) String() string {
	var p page
	per := "all together"
	if len(s.Per) > 0 {
		per = "per " + strings.Join(s.Per, " and ")
	}
	p.printf("Rule %s (%s, %s): %s from %s to %s.\n", inert.Line(s.Rule), s.Window, per, count(s.Subjects, "subject"), moment(s.Since), moment(s.Until))
	if s.Subjects > 0 {
		p.printf("Peak counts: half of the subjects stayed within %d, 90%% within %d, 99%% within %d, 99.9%% within %d and all within %d.\n",
			s.Peaks.P50, s.Peaks.P90, s.Peaks.P99, s.Peaks.P999, s.Peaks.Max)
		s.printSteps(&p)
	}
	switch step := s.Suggested; {
	case step == nil:
	case step.Alerts == 0:
		p.printf("\nSuggested threshold: %d, which would have given no alerts.\n", step.Threshold)
	default:
		p.printf("\nSuggested threshold: %d, for at most %s alerts a day.\n", step.Threshold, perDay(step))
	}
	for _, note := range s.Notes {
		p.printf("%s\n", note)
	}
	return p.String()
}

func (s *Suggestion) printSteps(p *page) {
	const shown = 8
	rows := [][]string{{"THRESHOLD", "SUBJECTS OVER", "ALERTS A DAY"}}
	stride := (len(s.Steps) + shown - 1) / shown
	for i := range s.Steps {
		if step := &s.Steps[i]; (len(s.Steps)-1-i)%stride == 0 || step == s.Suggested || i+1 < len(s.Steps) && &s.Steps[i+1] == s.Suggested {
			rows = append(rows, []string{humanize.Comma(step.Threshold), humanize.Comma(step.Subjects), perDay(step)})
		}
	}
	p.table(rows)
}

func perDay(step *Step) string {
	figure := humanize.Commaf(math.Ceil(step.AlertsPerDay*100) / 100)
	if step.Estimate {
		return "about " + figure
	}
	return figure
}
