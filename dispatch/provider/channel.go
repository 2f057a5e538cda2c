// Package provider sends messages to webhooks, Slack, PagerDuty, mail and Alertmanager, and holds the
// settings of a channel. A provider makes one attempt and classifies it; dispatch does the retrying.
package provider

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// Channel is a configured way out. It has exactly one provider.
type Channel struct {
	dispatch.ChannelSettings `yaml:",inline"`

	// ReceiptSecret verifies the receipts that the public listener takes for this channel. List two while
	// changing it. Without one, the channel takes no receipts.
	ReceiptSecret []string `yaml:"receipt_secret"`

	// Webhook sends signed JSON. Its default rate is 100/s.
	Webhook *Webhook `yaml:"webhook"`
	// Slack posts to an incoming webhook. Its default rate is 1/s.
	Slack *Slack `yaml:"slack"`
	// PagerDuty opens and resolves incidents. Its default rate is 120/m.
	PagerDuty *PagerDuty `yaml:"pagerduty"`
	// SMTP sends mail. Its default rate is 10/s.
	SMTP *SMTP `yaml:"smtp"`
	// Alertmanager hands alerts to Prometheus Alertmanager. Its default rate is 1000/s.
	Alertmanager *Alertmanager `yaml:"alertmanager"`
}

var errNoDestination = errors.New("the channel has no destination of its own, and serves only watchers")

// sender is a provider that can describe itself.
type sender interface {
	dispatch.Provider
	traits() dispatch.Traits
}

// Validate checks the settings and their templates. It uses no network.
func (c *Channel) Validate() error {
	_, err := c.Build()
	return err
}

// Build makes the channel. It connects to nothing until a message is sent, and needs no closing.
func (c *Channel) Build() (dispatch.Channel, error) {
	if err := c.ChannelSettings.Validate(); err != nil {
		return dispatch.Channel{}, err
	}
	if _, err := parseSecrets(c.ReceiptSecret...); err != nil {
		return dispatch.Channel{}, strict.In("receipt_secret", err)
	}
	built := dispatch.Channel{ChannelSettings: c.ChannelSettings}
	for _, block := range []struct {
		kind  string
		set   bool
		build func() (sender, error)
	}{
		{"webhook", c.Webhook != nil, c.Webhook.build},
		{"slack", c.Slack != nil, c.Slack.build},
		{"pagerduty", c.PagerDuty != nil, c.PagerDuty.build},
		{"smtp", c.SMTP != nil, c.SMTP.build},
		{"alertmanager", c.Alertmanager != nil, c.Alertmanager.build},
	} {
		if !block.set {
			continue
		}
		if built.Provider != nil {
			return dispatch.Channel{}, strict.Errorf(block.kind, "the channel already has %s: make a channel for each", built.Kind)
		}
		provider, err := block.build()
		if err != nil {
			return dispatch.Channel{}, strict.In(block.kind, err)
		}
		built.Provider, built.Traits = provider, provider.traits()
		built.Kind = block.kind
	}
	if built.Provider == nil {
		return dispatch.Channel{}, fmt.Errorf("channel %s needs one of webhook, slack, pagerduty, smtp and alertmanager; webhook: {} calls watchers' own addresses", c.Name)
	}
	return built, nil
}

// HasDestination reports whether the channel can be in a rule's notify, or serves only watchers. It builds
// nothing: it is asked for each alert, and by commands that lack the variables which hold the destinations.
func (c *Channel) HasDestination() bool {
	return c.Webhook != nil && c.Webhook.URL != "" || c.Slack != nil && c.Slack.URL != "" ||
		c.PagerDuty != nil && c.PagerDuty.RoutingKey != "" || c.SMTP != nil && len(c.SMTP.To) > 0 || c.Alertmanager != nil
}

// NotifiedByDefault reports whether a rule on a lane notifies the channel when it has no notify of its own.
func (c *Channel) NotifiedByDefault(lane dispatch.Lane) bool {
	return c.HasDestination() && (c.PagerDuty == nil || lane == dispatch.Critical)
}

// SignedReceipt reports whether a request was signed with the channel's receipt secret within five minutes of now.
func (c *Channel) SignedReceipt(body []byte, header http.Header) bool {
	keys, err := parseSecrets(c.ReceiptSecret...)
	return err == nil && keys.verify(body, header)
}
