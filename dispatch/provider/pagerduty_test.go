package provider

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
)

const routingKey = "0123456789abcdef0123456789abcdef"

// likePagerDuty keeps incidents as the Events API's reference says.
type likePagerDuty struct {
	sync.Mutex
	incidents map[string]string // severity, by routing and deduplication key
}

func (p *likePagerDuty) answer(w http.ResponseWriter, _ *http.Request, body []byte) {
	var event struct {
		RoutingKey string `json:"routing_key"`
		Action     string `json:"event_action"`
		DedupKey   string `json:"dedup_key"`
		Payload    struct{ Summary, Source, Severity string }
	}
	valid := json.Unmarshal(body, &event) == nil && len(event.RoutingKey) == 32 && len(event.DedupKey) <= 255
	p.Lock()
	defer p.Unlock()
	switch payload := event.Payload; {
	case valid && event.Action == "resolve" && event.DedupKey != "":
		delete(p.incidents, event.RoutingKey+event.DedupKey)
	case valid && event.Action == "trigger" && payload.Summary != "" && len(payload.Summary) <= 1024 && payload.Source != "" &&
		slices.Contains([]string{"critical", "error", "warning", "info"}, payload.Severity):
		p.incidents[event.RoutingKey+event.DedupKey] = payload.Severity
	default:
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, `{"status":"invalid event","message":"Event object is invalid","errors":["`+event.RoutingKey+` is wrong"]}`)
		return
	}
	w.WriteHeader(http.StatusAccepted)
	_, _ = io.WriteString(w, `{"status":"success","message":"Event processed"}`)
}

func TestPagerDutyKeepsOneIncidentAnEpisode(t *testing.T) {
	service := &likePagerDuty{incidents: map[string]string{}}
	url, requests := receiver(t, service.answer)
	provider := build(t, "pagerduty: {routing_key: %s, url: %q}", routingKey, url)

	accept(t, provider, firing())
	require.Contains(t, string((<-requests).body), `{"href":"https://example.com/runbook","text":"Runbook"}`)
	repeat := resolved()
	repeat.Event.Phase, repeat.Event.Summary = dispatch.Repeats, strings.Repeat("long ", 1000)
	accept(t, provider, repeat)
	require.Equal(t, map[string]string{routingKey + "alert.7": "critical"}, service.incidents)
	accept(t, provider, resolved())
	require.Empty(t, service.incidents)

	for _, message := range []*dispatch.Message{firing(), resolved()} {
		message.Event.Topic = strings.Repeat("t", 300)
		accept(t, provider, message)
	}
	require.Empty(t, service.incidents)
}

func TestPagerDutyRefusalHidesTheKey(t *testing.T) {
	url, _ := receiver(t, (&likePagerDuty{}).answer)
	require.Equal(t, dispatch.Result{Outcome: dispatch.OutcomeRefused, Detail: "HTTP 400 Bad Request: … is wrong"},
		send(t, build(t, "pagerduty: {routing_key: %s, url: %q}", routingKey, url), toWatcher("tooshort")))
}

func TestPagerDutyIsTriedAgainWhenBusy(t *testing.T) {
	for status, want := range map[int]dispatch.Outcome{429: dispatch.OutcomeThrottled, 500: dispatch.OutcomeRetry} {
		url, _ := receiver(t, replying(status, "", ""))
		require.Equal(t, want, send(t, build(t, "pagerduty: {routing_key: %s, url: %q}", routingKey, url), firing()).Outcome)
	}
}

func TestChannelTestLeavesNoIncidentOpen(t *testing.T) {
	service := &likePagerDuty{incidents: map[string]string{}}
	url, requests := receiver(t, service.answer)
	require.Equal(t, Tested{Accepted: true}, settings(t, "pagerduty: {routing_key: %s, url: %q}", routingKey, url).Test(t.Context(), ""))
	require.Len(t, requests, 2)
	require.Empty(t, service.incidents)
}

func TestPagerDutySendsToTheDeskThatAMessageNames(t *testing.T) {
	service, former := &likePagerDuty{incidents: map[string]string{}}, strings.Repeat("f", 32)
	url, _ := receiver(t, service.answer)
	provider := build(t, "pagerduty: {routing_key: %s, url: %q}", routingKey, url)
	for _, message := range []*dispatch.Message{firing(), toWatcher(routingKey)} {
		message.Desk = former
		accept(t, provider, message)
	}
	require.Equal(t, map[string]string{former + "alert.7": "critical", routingKey + "alert.7": "critical"}, service.incidents)
}
