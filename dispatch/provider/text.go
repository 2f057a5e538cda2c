package provider

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"text/template"
	"time"
	"unicode/utf8"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/inert"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// Template rewords the messages that people read. Its fields are Go text templates that give plain text.
type Template struct {
	// Title is the first line, or a mail's subject. The default is the event's summary.
	Title string `yaml:"title"`
	// Body is the rest. The default is a line for each of the event's details.
	Body string `yaml:"body"`
}

// view is what a template sees. No value in it holds a line break, so none can pose as a line of the message.
type view struct {
	Type, Topic, Lane string
	Version           int64
	Time, Since       time.Time
	Resolved          bool
	Summary, Link     string
	Details           []dispatch.Detail
	Labels            map[string]string
	Watcher           string

	data json.RawMessage
}

func newView(message *dispatch.Message) *view {
	event := message.Event
	v := &view{
		Type: event.Type, Topic: oneLine(event.Topic), Lane: string(event.Lane), Version: event.Version,
		Time: event.Time.UTC(), Since: event.Since.UTC(), Resolved: event.Phase == dispatch.Closes,
		Summary: oneLine(cmp.Or(event.Summary, event.Topic)), Link: oneLine(event.Link),
		Labels: make(map[string]string, len(event.Labels)), data: event.Data,
	}
	for _, detail := range event.Details {
		v.Details = append(v.Details, dispatch.Detail{Name: oneLine(detail.Name), Text: oneLine(detail.Text)})
	}
	for name, value := range event.Labels {
		v.Labels[name] = oneLine(value)
	}
	if message.Watcher != nil {
		v.Watcher = oneLine(message.Watcher.ID)
	}
	return v
}

// Data gives a field of the webhook's data by its path, such as "payload" "name", or nothing.
func (v *view) Data(path ...string) string {
	value := v.data
	for _, name := range path {
		var fields map[string]json.RawMessage
		if json.Unmarshal(value, &fields) != nil {
			return ""
		}
		value = fields[name]
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		text = string(value)
	}
	return oneLine(text)
}

// calm says that the message is a test, or tells only of resolves.
func (v *view) calm() bool {
	return v.Resolved || v.Type == testType || v.Type == dispatch.TypeDigest && v.Data("opened") == "0" && v.Data("repeated") == "0"
}

func (v *view) detailLines() string {
	lines := make([]string, len(v.Details))
	for i, detail := range v.Details {
		lines[i] = detail.Name + ": " + detail.Text
	}
	return strings.Join(lines, "\n")
}

// wording holds the parsed templates; nil stands for the default.
type wording struct{ title, body *template.Template }

func (t Template) parse() (w wording, err error) {
	if w.title, err = parseTemplate("title", t.Title); err == nil {
		w.body, err = parseTemplate("body", t.Body)
	}
	return w, strict.In("template", err)
}

// parseTemplate also tries the template on a firing and a resolve, as a wrong name shows only then.
func parseTemplate(field, text string) (parsed *template.Template, err error) {
	if text == "" {
		return parsed, nil
	}
	parsed, err = template.New(field).Option("missingkey=zero").Parse(text)
	for _, phase := range []dispatch.Phase{dispatch.Opens, dispatch.Closes} {
		if err == nil {
			message := testMessage("sample", phase, time.Unix(0, 0))
			message.Watcher = &dispatch.Recipient{ID: "sample"}
			_, err = execute(parsed, newView(message), "")
		}
	}
	if err != nil {
		return nil, strict.In(field, errors.New(strings.NewReplacer("template: ", "", " in type *provider.view", "").Replace(err.Error())))
	}
	return parsed, nil
}

func execute(parsed *template.Template, v *view, otherwise string) (string, error) {
	if parsed == nil {
		return otherwise, nil
	}
	var text strings.Builder
	if err := parsed.Execute(&text, v); err != nil {
		return otherwise, err
	}
	return strings.TrimSpace(text.String()), nil
}

// render falls back to the default wording and says so, since a broken template must not cost an alert.
func (w wording) render(v *view) (title, body string) {
	if v.Type == dispatch.TypeDigest || v.Type == testType {
		w = wording{} // a template written for one alert would leave out what these have to say
	}
	title, titleErr := execute(w.title, v, v.Summary)
	body, bodyErr := execute(w.body, v, v.detailLines())
	if err := cmp.Or(titleErr, bodyErr); err != nil {
		body = fmt.Sprintf("%s\nThe channel's template failed: %s", body, oneLine(err.Error()))
	}
	return cmp.Or(oneLine(title), v.Summary), body
}

func oneLine(text string) string { return inert.Line(text) }

// clip keeps a text within a number of bytes, which also keeps it within that many characters.
func clip(text string, limit int) string {
	const more = "…"
	if len(text) <= limit {
		return text
	}
	end := limit - len(more)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + more
}

// link is an address that a message offers to open.
type link struct{ text, url string }

// links takes no detail but the runbook, which the operator wrote: a client chooses much of the others.
func (v *view) links() []link {
	var links []link
	add := func(text, address string) {
		if parsed, err := parseURL(address); err == nil {
			links = append(links, link{text, parsed.String()})
		}
	}
	add("Details", v.Link)
	for _, detail := range v.Details {
		if strings.EqualFold(detail.Name, dispatch.DetailRunbook) {
			add("Runbook", detail.Text)
		}
	}
	return links
}

// severity names a lane as PagerDuty and Alertmanager's users do.
func severity(lane dispatch.Lane) string {
	return cmp.Or(map[dispatch.Lane]string{dispatch.Critical: "critical", dispatch.Low: "info"}[lane], "warning")
}
