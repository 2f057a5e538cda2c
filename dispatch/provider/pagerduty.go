package provider

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// PagerDuty opens and resolves incidents through the Events API v2. A watcher's address is a routing key.
type PagerDuty struct {
	// RoutingKey is the service's integration key. Without it, the channel serves only watchers.
	RoutingKey string `yaml:"routing_key"`
	// URL is where events go. The default is https://events.pagerduty.com/v2/enqueue.
	URL string `yaml:"url"`
	// Template rewords the incident's summary and its details.
	Template Template `yaml:"template"`
}

// PagerDuty's limits, in characters. Details stay far below its limit on a whole event.
const (
	pagerMaxKey     = 255
	pagerMaxSummary = 1024
	pagerMaxDetails = 32 << 10
)

type pagerEvent struct {
	RoutingKey string        `json:"routing_key"`
	Action     string        `json:"event_action"`
	DedupKey   string        `json:"dedup_key"`
	Payload    *pagerPayload `json:"payload,omitempty"`
	Client     string        `json:"client,omitempty"`
	Links      []pagerLink   `json:"links,omitempty"`
}

type pagerPayload struct {
	Summary   string       `json:"summary"`
	Source    string       `json:"source"`
	Severity  string       `json:"severity"`
	Timestamp time.Time    `json:"timestamp"`
	Group     string       `json:"group,omitempty"`
	Details   pagerDetails `json:"custom_details"`
}

type pagerDetails struct {
	Text   string            `json:"details,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
}

type pagerLink struct {
	URL  string `json:"href"`
	Text string `json:"text"`
}

type pagerDuty struct {
	to         *endpoint
	routingKey string
	wording    wording
}

func (s *PagerDuty) build() (_ sender, err error) {
	built := &pagerDuty{routingKey: strings.TrimSpace(s.RoutingKey)}
	if s.RoutingKey != "" {
		if err := checkRoutingKey(built.routingKey); err != nil {
			return nil, strict.In("routing_key", err)
		}
	}
	if built.to, err = operatorEndpoint(cmp.Or(s.URL, "https://events.pagerduty.com/v2/enqueue")); err != nil {
		return nil, strict.In("url", err)
	}
	built.wording, err = s.Template.parse()
	return built, err
}

func checkRoutingKey(key string) error {
	if key == "" || len(key) > pagerMaxKey || strings.ContainsAny(key, " /@") {
		return errors.New("want the integration key of a PagerDuty service, which has 32 letters and digits")
	}
	return nil
}

func (p *pagerDuty) traits() dispatch.Traits {
	return dispatch.Traits{
		DefaultRate: dispatch.Rate{Count: 120, Per: time.Minute}, Storm: dispatch.StormIncident, Deduplicates: true,
		Watchers:     true,
		Desk:         dispatch.Desk{Service: p.to.url.Host, Address: p.routingKey},
		CheckWatcher: func(address, _ string) error { return blameAddress(checkRoutingKey(address)) },
	}
}

func (p *pagerDuty) Send(ctx context.Context, message *dispatch.Message) dispatch.Result {
	routingKey := cmp.Or(message.Desk, p.routingKey)
	if message.Watcher != nil {
		routingKey = message.Watcher.Address
	}
	if routingKey == "" {
		return refused(errNoDestination.Error())
	}
	return postJSON(ctx, p.to, p.compose(message, routingKey), dialect{
		outcomes: map[int]dispatch.Outcome{http.StatusBadRequest: dispatch.OutcomeRefused},
		reason:   func(body []byte) string { return strings.ReplaceAll(pagerReason(body), routingKey, "…") },
	})
}

func (p *pagerDuty) compose(message *dispatch.Message, routingKey string) pagerEvent {
	composed := pagerEvent{RoutingKey: routingKey, Action: "resolve", DedupKey: incidentKey(message)}
	v := newView(message)
	if v.Resolved {
		return composed
	}
	title, body := p.wording.render(v)
	composed.Action, composed.Client = "trigger", "ratewatch"
	composed.Payload = &pagerPayload{
		Summary: clip(title, pagerMaxSummary), Source: "ratewatch", Severity: severity(message.Event.Lane),
		Timestamp: v.Time, Group: message.Event.Group,
		Details: pagerDetails{Text: clip(body, pagerMaxDetails), Labels: v.Labels},
	}
	for _, link := range v.links() {
		composed.Links = append(composed.Links, pagerLink{URL: link.url, Text: link.text})
	}
	return composed
}

// incidentKey is the same through an episode, so that a repeat joins its incident and the resolve finds it.
func incidentKey(message *dispatch.Message) string {
	switch topic := message.Event.Topic; {
	case message.Event.Phase == "":
		return message.ID
	case len(topic) > pagerMaxKey:
		return fmt.Sprintf("%x", sha256.Sum256([]byte(topic)))
	default:
		return topic
	}
}

func pagerReason(body []byte) string {
	var reply struct {
		Message string   `json:"message"`
		Errors  []string `json:"errors"`
	}
	if json.Unmarshal(body, &reply) != nil {
		return ""
	}
	return cmp.Or(strings.Join(reply.Errors, "; "), reply.Message)
}
