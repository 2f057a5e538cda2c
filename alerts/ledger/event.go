package ledger

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

// ReservedTopics are the prefixes of the topics that only alerts may use.
var ReservedTopics = []string{"alert.", "rule.", "route.", "key.", "customer."}

// Routing says where alerts go and what they link to.
type Routing struct {
	Notify     func(*rules.Check) []string
	ConsoleURL string
}

// remembering gives a routing, for one goroutine, that works each check's channels out once.
func (r Routing) remembering() *Routing {
	notify, known := r.Notify, map[*rules.Check][]string{}
	r.Notify = func(check *rules.Check) []string {
		if _, ok := known[check]; !ok {
			known[check] = notify(check)
		}
		return known[check]
	}
	return &r
}

// Data is an alert as webhooks and the API show it.
type Data struct {
	ID         string          `json:"id"`
	Rule       string          `json:"rule"`
	Scope      string          `json:"scope,omitempty"`
	Level      rules.Share     `json:"level,omitzero"`
	Subject    rules.Subject   `json:"subject"`
	Count      int64           `json:"count"`
	Threshold  int64           `json:"threshold"`
	Window     strict.Duration `json:"window"`
	Peak       int64           `json:"peak"`
	Distinct   rules.Dimension `json:"distinct,omitzero"`
	Ratio      *Ratio          `json:"ratio,omitempty"`
	Buckets    []int64         `json:"buckets,omitempty"`
	Lane       rules.Lane      `json:"lane"`
	DryRun     bool            `json:"dry_run,omitempty"`
	StartedAt  time.Time       `json:"started_at"`
	ResolvedAt time.Time       `json:"resolved_at,omitzero"`
	Reason     alerts.Reason   `json:"reason,omitempty"`
	RequestID  string          `json:"request_id,omitempty"`
	TraceID    string          `json:"trace_id,omitempty"`
	Runbook    string          `json:"runbook,omitempty"`
	Link       string          `json:"link,omitempty"`
}

// Labels gives what silences match an alert by.
func (d *Data) Labels() map[string]string {
	labels := d.Subject.Labels()
	labels["rule"] = d.Rule
	if d.Scope != "" {
		labels["scope"] = d.Scope
	}
	if d.Level != 0 {
		labels["level"] = d.Level.String()
	}
	return labels
}

// Ratio is what a ratio rule found.
type Ratio struct {
	Failing int64       `json:"failing"`
	Total   int64       `json:"total"`
	Over    rules.Share `json:"over"`
}

// FormatID gives an alert's id as users see it.
func FormatID(id int64) string { return fmt.Sprintf("%016x", id) }

// ParseID reads what FormatID gives.
func ParseID(text string) (int64, error) { return strconv.ParseInt(text, 16, 64) }

// DataOf describes an alert, without a link.
func DataOf(a *alerts.Alert) Data {
	data := Data{
		ID: FormatID(a.ID), Rule: a.Check.Rule, Scope: a.Check.Scope, Level: a.Check.Level, Subject: a.Subject,
		Count: a.Count, Threshold: a.Threshold, Window: a.Check.Window, Peak: a.Peak, Distinct: a.Check.Distinct,
		Buckets: a.Shape, Lane: a.Check.Lane, DryRun: a.Check.DryRun, StartedAt: timeOf(a.StartedAt), Reason: a.Reason,
		RequestID: a.RequestID, Runbook: a.Check.Runbook,
	}
	if a.ResolvedAt != 0 {
		data.ResolvedAt = timeOf(a.ResolvedAt)
	}
	if a.Check.Ratio != 0 {
		data.Ratio = &Ratio{a.Failing, a.Total, a.Check.Ratio}
	}
	if a.Trace != (rules.Trace{}) {
		data.TraceID = hex.EncodeToString(a.Trace.TraceID[:])
	}
	return data
}

func timeOf(nanos int64) time.Time { return time.Unix(0, nanos).UTC().Truncate(time.Millisecond) }

// eventOf reports false for a change that nobody is to hear of.
func (r *Routing) eventOf(change *alerts.Change) (dispatch.Event, bool) {
	check := change.Check
	if change.Kind == alerts.Extended || check.DryRun {
		return dispatch.Event{}, false
	}
	event := dispatch.Event{
		Version: change.Version, Type: "alert.firing", Phase: dispatch.Opens, Lane: dispatch.Lane(check.Lane),
		Time: timeOf(change.NotifiedAt), Since: timeOf(change.StartedAt), Notify: r.Notify(check),
		Group: check.Rule, Weight: change.Peak,
	}
	if len(event.Notify) == 0 && !check.Publish && change.Kind == alerts.Fired {
		return event, false
	}
	switch change.Kind {
	case alerts.Repeated:
		event.Phase = dispatch.Repeats
	case alerts.Resolved:
		event.Type, event.Phase = "alert.resolved", dispatch.Closes
	default:
	}
	data := DataOf(&change.Alert)
	data.Link = r.ConsoleURL + "/#/alerts/" + data.ID
	event.Topic, event.Content = "alert."+data.ID, contentOf(check, &data, data.Subject.String())
	if check.Publish || change.Published && change.Kind == alerts.Resolved {
		data.TraceID, data.Link, data.Runbook = "", "", "" // these lead into the operator's own systems
		event.Audience, event.Shared = audienceOf(&change.Alert), sharedContent(check, data)
		event.Watched = new(contentOf(check, &data, data.Subject.String()))
	}
	return event, true
}

// heaviestOffered is more than a digest names, since some may be silenced.
const heaviestOffered = 20

// Heaviest describes the rule's worst alerts on this node, at their peaks, for a digest.
func (l *Ledger) Heaviest(rule string) (events []dispatch.Event) {
	routing := l.settings.Load().remembering()
	for _, alert := range l.Tracker.Worst(rule, heaviestOffered) {
		alert.Count = alert.Peak
		if event, ok := routing.eventOf(&alerts.Change{Kind: alerts.Fired, Alert: alert}); ok {
			events = append(events, event)
		}
	}
	return events
}

// audienceOf names the subject only to those whose own traffic the alert is about.
func audienceOf(a *alerts.Alert) []dispatch.Audience {
	audience := []dispatch.Audience{{Topic: "rule." + a.Check.Rule, Shared: true}}
	if a.Check.Per == rules.ByRoute {
		audience = append(audience, dispatch.Audience{Topic: "route." + a.Subject.Route, Shared: true})
	}
	if a.Subject.Key != 0 {
		audience = append(audience, dispatch.Audience{Topic: "key." + a.Subject.Key.String()})
	}
	if a.Subject.Customer != "" {
		audience = append(audience, dispatch.Audience{Topic: "customer." + a.Subject.Customer})
	}
	return audience
}

// sharedContent leaves out whatever could identify a client.
func sharedContent(check *rules.Check, data Data) *dispatch.Content {
	data.Subject, data.RequestID = rules.Subject{Route: data.Subject.Route}, ""
	who := data.Subject.String()
	if check.Per&^rules.ByRoute != 0 {
		data.Subject, who = rules.Subject{}, "a client" // a route made from a path can name its client
	}
	return new(contentOf(check, &data, who))
}

func contentOf(check *rules.Check, data *Data, who string) dispatch.Content {
	content := dispatch.Content{Labels: data.Labels(), Link: data.Link}
	content.Data, _ = json.Marshal(data) // every field encodes
	name := data.Rule
	if data.Scope != "" {
		name += " on " + data.Scope
	}
	if data.Level != 0 {
		name += " at " + data.Level.String()
	}
	count := fmt.Sprintf("%d %s in %s", data.Count, check.Unit(), data.Window)
	limit := "limit " + strconv.FormatInt(data.Threshold, 10)
	if data.Ratio != nil {
		count = fmt.Sprintf("%d of %d requests failing in %s", data.Ratio.Failing, data.Ratio.Total, data.Window)
		limit = "limit " + data.Ratio.Over.String()
	}
	content.Summary = fmt.Sprintf("%s: %s is over its rate, with %s (%s)", name, who, count, limit)
	if data.Reason != "" {
		content.Summary = fmt.Sprintf("Resolved, %s: %s %s", name, who, endings[data.Reason])
	}
	content.Details = detailsOf(data, who, count+" ("+limit+")")
	return content
}

var endings = map[alerts.Reason]string{
	alerts.Recovered:   "is back within its rate",
	alerts.NoData:      "can no longer be seen, as no Envoy is connected",
	alerts.RuleChanged: "is no longer judged, as the rule was removed or regrouped",
}

func detailsOf(data *Data, who, count string) []dispatch.Detail {
	details := []dispatch.Detail{
		{Name: "Who", Text: who},
		{Name: "Plan", Text: data.Subject.Plan},
		{Name: "Rule", Text: data.Rule},
		{Name: "Count", Text: count},
		{Name: "Since", Text: data.StartedAt.Format(time.DateTime) + " UTC"},
		{Name: "Shape", Text: bars(data.Buckets)},
		{Name: "Request", Text: data.RequestID},
		{Name: "Trace", Text: data.TraceID},
		{Name: "Runbook", Text: data.Runbook},
	}
	if data.Reason != "" {
		details = append(details,
			dispatch.Detail{Name: "Peak", Text: strconv.FormatInt(data.Peak, 10)},
			dispatch.Detail{Name: "Lasted", Text: strict.Duration(data.ResolvedAt.Sub(data.StartedAt).Round(time.Second)).String()})
	}
	return slices.DeleteFunc(details, func(d dispatch.Detail) bool { return d.Text == "" })
}

var barGlyphs = []rune("▁▂▃▄▅▆▇█")

// bars draws counts as one line of text.
func bars(counts []int64) string {
	if len(counts) == 0 {
		return ""
	}
	highest, top := max(1, slices.Max(counts)), int64(len(barGlyphs)-1)
	drawn := make([]rune, len(counts))
	for i, count := range counts {
		drawn[i] = barGlyphs[(count*top+highest-1)/highest]
	}
	return string(drawn)
}
