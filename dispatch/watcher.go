package dispatch

import (
	"cmp"
	"encoding/json"
	"math"
	"strings"
)

// Watcher is someone subscribed to a topic. An ID means the same recipient in every topic.
type Watcher struct {
	Topic   string `json:"topic"`
	ID      string `json:"id"`
	Channel string `json:"channel"`
	Address string `json:"address"`
	Secret  string `json:"-"` // signs this watcher's messages in place of the channel's secret
	// Unsubscribed outlasts imports, removal and PutWatcher. Only UpdateWatcher clears it.
	Unsubscribed bool `json:"unsubscribed,omitempty"`
	// Gone is set when the provider says that the address no longer exists. Any change of the watcher clears it.
	Gone bool `json:"gone,omitempty"`
	Preferences

	revision int64 // of the row that it was read from
}

// Preferences narrow what a watcher hears. With several thresholds, meeting one is enough.
type Preferences struct {
	Muted   bool     `json:"muted,omitempty"`
	Above   *float64 `json:"above,omitempty"`   // only values above this
	Below   *float64 `json:"below,omitempty"`   // only values below this
	Percent *float64 `json:"percent,omitempty"` // only values this many percent or more from the last that the watcher was sent
}

// wants holds a value against the thresholds. What cannot be judged is sent.
func (p *Preferences) wants(value, base *float64) bool {
	switch {
	case value == nil, p.Above == nil && p.Below == nil && p.Percent == nil:
		return true
	case p.Above != nil && *value > *p.Above, p.Below != nil && *value < *p.Below:
		return true
	case p.Percent == nil:
		return false
	case base == nil:
		return true
	}
	const rounding = 1 - 1e-9 // 1.1 to 1.21 is a change of ten percent
	return *value != *base && 100*math.Abs(*value-*base) >= *p.Percent*math.Abs(*base)*rounding
}

// watcherOptions is the stored form of what most watchers do not have.
type watcherOptions struct {
	Preferences
	Secret string `json:"secret,omitempty"`
}

// The values of the column unsubscribed.
const (
	flagUnsubscribed = 1
	flagGone         = 2
)

func (w *Watcher) options() string {
	options := watcherOptions{w.Preferences, w.Secret}
	if options == (watcherOptions{}) {
		return ""
	}
	text, _ := encode(options) // fails only for numbers that checkWatcher refuses
	return string(text)
}

func (w *Watcher) setOptions(text string) error {
	if text == "" {
		w.Preferences, w.Secret = Preferences{}, ""
		return nil
	}
	var options watcherOptions
	err := json.Unmarshal([]byte(text), &options)
	w.Preferences, w.Secret = options.Preferences, options.Secret
	return err
}

// absence says why a watcher is to be sent nothing, if so.
func (w *Watcher) absence() string {
	switch {
	case w == nil || w.Channel == "":
		return "the watcher was removed"
	case w.Unsubscribed:
		return "the watcher unsubscribed"
	case w.Gone:
		return "the watcher's address no longer exists"
	case w.Muted:
		return "the watcher is muted"
	}
	return ""
}

func checkIdentity(topic, id string) error {
	return cmp.Or(checkName("topic", topic, maxTopic), checkName("id", id, maxName))
}

// outletCalled forgives letter case where only one channel can be meant.
func (s *setup) outletCalled(name string) (found *outlet) {
	if exact := s.outlets[name]; exact != nil {
		return exact
	}
	for _, out := range s.order {
		if !strings.EqualFold(out.name, name) {
			continue
		}
		if found != nil {
			return nil
		}
		found = out
	}
	return found
}

// checkWatcher also spells the watcher's channel as the configuration does.
func (s *setup) checkWatcher(w *Watcher) error {
	err := cmp.Or(checkIdentity(w.Topic, w.ID), checkName("channel", w.Channel, maxName), checkName("address", w.Address, maxText))
	if err == nil && w.Secret != "" {
		err = checkName("secret", w.Secret, maxName)
	}
	out := s.outletCalled(w.Channel)
	switch {
	case err != nil:
		return err
	case out == nil:
		return refuse(ErrInvalid, "there is no channel called %q", w.Channel)
	case !finite(w.Above) || !finite(w.Below) || !finite(w.Percent):
		return refuse(ErrInvalid, "above, below and percent must be finite numbers")
	case w.Percent != nil && *w.Percent <= 0:
		return refuse(ErrInvalid, "percent must be more than 0")
	}
	channel := out.channel.Load()
	if w.Channel = out.name; !channel.Watchers {
		return refuse(ErrInvalid, "channel %q cannot send to watchers", w.Channel)
	}
	if channel.CheckWatcher != nil {
		if err := channel.CheckWatcher(w.Address, w.Secret); err != nil {
			return refuse(ErrInvalid, "%v", err)
		}
	}
	return nil
}
