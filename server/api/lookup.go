package api

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/ratewatch/ratewatch/alerts/ledger"
	"github.com/ratewatch/ratewatch/rules"
)

// question comes in a body, so that a raw key is never part of a URL.
type question struct {
	Key      string `json:"key"` // raw, or a fingerprint
	IP       string `json:"ip"`
	Customer string `json:"customer"`
	Route    string `json:"route"`
}

// Standing is where a subject stands against each rule that its parts are enough for.
type Standing struct {
	Subject rules.Subject `json:"subject"`
	Usage   []rules.Usage `json:"usage"`
}

func (s *server) lookup(r *http.Request) (found Standing, err error) {
	asked, err := readJSON[question](r)
	if err != nil {
		return found, err
	}
	parts := rules.Subject{Customer: strings.TrimSpace(asked.Customer), Route: strings.TrimSpace(asked.Route)}
	if ip := strings.TrimSpace(asked.IP); ip != "" && parts.Address.UnmarshalText([]byte(ip)) != nil {
		return found, invalid("ip must be one address, such as 192.0.2.7")
	}
	if key := strings.TrimSpace(asked.Key); key != "" {
		if parts.Key, err = s.readKey(r.Context(), key, parts); err != nil {
			return found, err
		}
	}
	if parts == (rules.Subject{}) {
		return found, invalid("give a key, ip, customer or route")
	}
	return Standing{parts, s.Node.Lookup(r.Context(), parts)}, nil
}

// readKey takes bare hex digits as a fingerprint only if that one has been seen. Many raw keys look the same,
// and the answer would give their first digits away.
func (s *server) readKey(ctx context.Context, text string, others rules.Subject) (rules.Key, error) {
	key, err := rules.ParseKey(text)
	if strings.HasPrefix(strings.ToLower(text), "sha256:") {
		if err != nil {
			return 0, invalid("key: %v", err)
		}
		return key, nil
	}
	if others.Key = key; err == nil && key != 0 && s.seen(ctx, others) {
		return key, nil
	}
	return s.Node.Fingerprint(text), nil
}

func (s *server) seen(ctx context.Context, parts rules.Subject) bool {
	counted := func(usage rules.Usage) bool { return usage.Subject.Key != 0 && usage.Count > 0 }
	alerted := func(resolved bool) bool {
		found, _ := s.Alerts.List(ctx, ledger.Query{Key: parts.Key, Resolved: resolved, Limit: 1}) // unseen is the safe guess
		return len(found) > 0
	}
	return slices.ContainsFunc(s.Node.Lookup(ctx, parts), counted) || s.Dispatcher != nil && (alerted(false) || alerted(true))
}
