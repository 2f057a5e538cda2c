package provider

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
)

const (
	testType    = "test"
	testTimeout = 15 * time.Second
)

// Tested is what came of a test message.
type Tested struct {
	Accepted bool   `json:"accepted"`
	Detail   string `json:"detail,omitempty"`
}

// Test sends a test message to a channel's own destination, or to an address as if a watcher's.
// Where the message opens an incident, a second one resolves it.
func (c *Channel) Test(ctx context.Context, address string) Tested {
	built, err := c.Build()
	if err != nil {
		return Tested{Detail: err.Error()}
	}
	var watcher *dispatch.Recipient
	if address != "" {
		watcher = &dispatch.Recipient{ID: "test", Address: address}
	}
	id, now := rand.Text(), time.Now()
	send := func(phase dispatch.Phase) dispatch.Result {
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.Timeout.Std(), testTimeout))
		defer cancel()
		message := testMessage(id, phase, now)
		message.Watcher = watcher
		return built.Provider.Send(ctx, message)
	}
	result := send(dispatch.Opens)
	if result.Outcome == dispatch.OutcomeAccepted && (c.PagerDuty != nil || c.Alertmanager != nil) {
		result = send(dispatch.Closes)
	}
	return Tested{Accepted: result.Outcome == dispatch.OutcomeAccepted, Detail: result.Detail}
}

func testMessage(id string, phase dispatch.Phase, now time.Time) *dispatch.Message {
	return &dispatch.Message{ID: "test_" + id + "_" + string(phase), Event: &dispatch.Event{
		Topic: "test." + id, Version: 1, Type: testType, Time: now, Since: now, Lane: dispatch.Low, Phase: phase, Group: "test",
		Data:    json.RawMessage(`{}`),
		Summary: "A test message from ratewatch",
		Details: []dispatch.Detail{{Name: "Why", Text: "Someone asked to test this channel."}, {Name: "To do", Text: "Nothing."}},
	}}
}
