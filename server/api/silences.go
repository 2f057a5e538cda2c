package api

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

// NewSilence asks for a silence that ends either after a while or at a time.
type NewSilence struct {
	Matchers map[string]string `json:"matchers"`
	For      string            `json:"for,omitempty"`   // such as 2h
	Until    string            `json:"until,omitempty"` // RFC 3339
	Comment  string            `json:"comment,omitempty"`
}

// AddedSilence is a silence that has just been made.
type AddedSilence struct {
	dispatch.Silence
	Warning string `json:"warning,omitempty"` // why it may not do what was meant
}

func (s *server) silenceRoutes() []route {
	return []route{
		{pattern: "GET /v1/silences", handle: answer(http.StatusOK, s.silences)},
		{pattern: "POST /v1/silences", handle: answer(http.StatusCreated, s.addSilence)},
		{pattern: "DELETE /v1/silences/{id}", handle: act(s.removeSilence)},
	}
}

func (s *server) silences(r *http.Request) (Page[dispatch.Silence], error) {
	return whole(s.Dispatcher.Silences(r.Context()))
}

func (s *server) addSilence(r *http.Request) (added AddedSilence, err error) {
	asked, err := readJSON[NewSilence](r)
	if err != nil {
		return added, err
	}
	until, err := asked.end(time.Now())
	if err != nil {
		return added, err
	}
	if err := normalise(asked.Matchers); err != nil {
		return added, err
	}
	added.Silence, err = s.Dispatcher.AddSilence(r.Context(), dispatch.Silence{Matchers: asked.Matchers, Until: until, Comment: asked.Comment})
	if pattern := added.Matchers["rule"]; err == nil && pattern != "" {
		added.Warning = s.warnOfUnknownRule(r.Context(), pattern)
	}
	return added, err
}

// warnOfUnknownRule does not refuse, since a rule may be muted ahead of its rollout, and one from Envoy is known
// only once its route has had a request.
func (s *server) warnOfUnknownRule(ctx context.Context, pattern string) string {
	byRule, names := dispatch.Silence{Matchers: map[string]string{"rule": pattern}}, map[string]bool{}
	for _, node := range append(s.Node.Peers(ctx), s.Node.Status()) {
		for _, rule := range node.Rules {
			if names[rule.Name] = true; byRule.Matches(map[string]string{"rule": rule.Name}) {
				return ""
			}
		}
	}
	return fmt.Sprintf("No rule in force is named %q, so this mutes nothing until one is. The rules are: %s.",
		pattern, cmp.Or(strings.Join(slices.Sorted(maps.Keys(names)), ", "), "none"))
}

func (n NewSilence) end(now time.Time) (time.Time, error) {
	if (n.For == "") == (n.Until == "") {
		return now, invalid("give either for, such as 2h, or until, such as 2030-01-31T09:00:00Z")
	}
	if n.For != "" {
		var span strict.Duration
		if err := span.UnmarshalText([]byte(n.For)); err != nil {
			return now, invalid("for: %v", err)
		}
		return now.Add(span.Std()), nil
	}
	until, err := time.Parse(time.RFC3339, n.Until)
	if err != nil || until.UTC().Year() > 9999 {
		return now, invalid("until must be a date and time with its zone, such as 2030-01-31T09:00:00Z")
	}
	return until, nil
}

// normalise spells a key and an address as alerts' labels do, since any other spelling would match nothing.
func normalise(matchers map[string]string) error {
	if text, ok := matchers["key"]; ok && text != "*" {
		key, err := rules.ParseKey(text)
		if err != nil {
			return invalid("key: %v", err)
		}
		matchers["key"] = key.String()
	}
	if text, ok := matchers["ip"]; ok && !strings.Contains(text, "*") {
		var address rules.Address
		if address.UnmarshalText([]byte(text)) != nil {
			return invalid("ip must be one address, or a pattern such as 192.0.2.*")
		}
		matchers["ip"] = address.String()
	}
	return nil
}

func (s *server) removeSilence(r *http.Request) error {
	id, err := positive("id", r.PathValue("id"))
	if err != nil {
		return err
	}
	return s.Dispatcher.RemoveSilence(r.Context(), id)
}
