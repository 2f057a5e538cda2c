package provider

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// Slack posts to an incoming webhook. A watcher's address is an incoming webhook of their own.
type Slack struct {
	// URL is the incoming webhook. Without it, the channel serves only watchers.
	URL string `yaml:"url"`
	// Mention is Slack markup, such as <!here>, put before each message to URL but a resolve. The default is none.
	Mention string `yaml:"mention"`
	// Template rewords the messages.
	Template Template `yaml:"template"`
	// AllowNetworks lists the private networks that a watcher's address may be on. The default is none.
	AllowNetworks []Network `yaml:"allow_networks"`
}

// Slack's limits, in characters.
const (
	slackMaxHeader = 150
	slackMaxText   = 3000
)

var (
	slackErrorCode = regexp.MustCompile(`^[a-z_]{1,64}$`)
	slackEscaper   = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	slackDialect   = dialect{
		outcomes: map[int]dispatch.Outcome{
			http.StatusBadRequest: dispatch.OutcomeRefused,
			http.StatusForbidden:  dispatch.OutcomeRefused,
			http.StatusNotFound:   dispatch.OutcomeGone,
			http.StatusGone:       dispatch.OutcomeGone,
		},
		reason: func(body []byte) string { return string(slackErrorCode.Find(body)) },
	}
)

type slackMessage struct {
	Text   string       `json:"text"` // shown in notifications
	Markup bool         `json:"mrkdwn"`
	Blocks []slackBlock `json:"blocks"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Emoji    *bool  `json:"emoji,omitempty"`    // for plain text only
	Verbatim bool   `json:"verbatim,omitempty"` // for markup only: finds no mentions or links by itself
}

type slack struct {
	own     *endpoint
	guard   *guard
	mention string
	wording wording
}

func (s *Slack) build() (_ sender, err error) {
	built := &slack{guard: newGuard(s.AllowNetworks), mention: s.Mention}
	if s.URL != "" {
		if built.own, err = operatorEndpoint(s.URL); err != nil {
			return nil, strict.In("url", err)
		}
	}
	if len(s.Mention) > slackMaxText {
		return nil, strict.Errorf("mention", "longer than %d bytes", slackMaxText)
	}
	built.wording, err = s.Template.parse()
	return built, err
}

func (s *slack) traits() dispatch.Traits {
	return dispatch.Traits{
		DefaultRate: dispatch.Rate{Count: 1, Per: time.Second}, Storm: dispatch.StormDigest,
		Watchers: true, CheckWatcher: s.guard.checkWatcher,
	}
}

func (s *slack) Send(ctx context.Context, message *dispatch.Message) dispatch.Result {
	to := s.own
	if message.Watcher != nil {
		var err error
		if to, err = s.guard.endpoint(message.Watcher.Address); err != nil {
			return refused(err.Error())
		}
	}
	return postJSON(ctx, to, s.compose(message), slackDialect)
}

// compose puts the event's words in plain text, where Slack reads no markup.
func (s *slack) compose(message *dispatch.Message) slackMessage {
	v := newView(message)
	title, body := s.wording.render(v)
	composed := slackMessage{Text: slackEscape(title)}
	add := func(kind string, text slackText) {
		if text.Text != "" { // Slack refuses an empty block
			composed.Blocks = append(composed.Blocks, slackBlock{Type: kind, Text: text})
		}
	}
	plain := func(text string) slackText { return slackText{Type: "plain_text", Text: text, Emoji: new(false)} }
	markup := func(text string) slackText { return slackText{Type: "mrkdwn", Text: text, Verbatim: true} }

	if len(composed.Text) <= slackMaxHeader {
		add("header", plain(composed.Text))
	} else {
		add("section", plain(composed.Text))
	}
	if message.Watcher == nil && !v.calm() {
		add("section", markup(s.mention))
	}
	add("section", plain(slackEscape(body)))
	add("section", markup(slackLinks(v.links())))
	return composed
}

// slackEscape also fits the text into one block, without cutting an entity in two.
func slackEscape(text string) string {
	escaped := clip(slackEscaper.Replace(text), slackMaxText)
	if before, entity, found := strings.CutLast(escaped, "&"); found && !strings.Contains(entity, ";") {
		return before + "…"
	}
	return escaped
}

func slackLinks(links []link) string {
	var text string
	for _, link := range links {
		markup := "<" + slackEscaper.Replace(strings.ReplaceAll(link.url, "|", "%7C")) + "|" + link.text + ">  "
		if len(text)+len(markup) <= slackMaxText {
			text += markup
		}
	}
	return strings.TrimSpace(text)
}
