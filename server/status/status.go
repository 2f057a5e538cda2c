// Package status is what a running server says about itself, to its log, API and console.
package status

import (
	"context"
	"time"

	"github.com/ratewatch/ratewatch/rules"
)

// Node is a running server, as the API and console see it.
type Node interface {
	// Status describes this node.
	Status() Status
	// Peers describes the fleet's other nodes, as they were a moment ago.
	Peers(ctx context.Context) []Status
	// Top gives each rule's subjects that are nearest their threshold, in the whole fleet if it can be reached.
	Top(ctx context.Context) []rules.Usage
	// Lookup gives where a subject stands against each rule that its parts are enough for.
	Lookup(ctx context.Context, parts rules.Subject) []rules.Usage
	// Fingerprint gives the fingerprint of a raw key.
	Fingerprint(key string) rules.Key
	// Surveys says how high each rule's counts have gone.
	Surveys() []rules.Survey
}

// Status describes one node.
type Status struct {
	Node      string    `json:"node"` // the host's name
	Version   string    `json:"version"`
	StartedAt time.Time `json:"started_at"`
	Time      time.Time `json:"time"`

	Envoys        int64   `json:"envoys"` // connections now
	Requests      int64   `json:"requests"`
	Rate          float64 `json:"rate"` // requests a second, lately
	Notifications int64   `json:"notifications"`
	Subjects      int64   `json:"subjects"`

	Fleet    bool `json:"fleet"`    // whether counts are added up with other nodes'
	Degraded bool `json:"degraded"` // whether this node is cut off from them just now

	Reload  Reload   `json:"reload"`
	Rules   []Rule   `json:"rules"`
	Notices []Notice `json:"notices"`
}

// Reload is the last attempt to load the configuration.
type Reload struct {
	Path  string    `json:"path,omitempty"`
	Time  time.Time `json:"time"`
	Error string    `json:"error,omitempty"` // if set, the earlier configuration is still in force
}

// Rule is a rule in force.
type Rule struct {
	ID       string      `json:"id"`
	Name     string      `json:"name"`
	Origin   string      `json:"origin"`          // file, default or envoy
	Scope    string      `json:"scope,omitempty"` // the route that a rule from Envoy came with
	Levels   []Level     `json:"levels"`
	Ratio    rules.Share `json:"ratio,omitzero"` // the share that must be failing, for a ratio rule
	DryRun   bool        `json:"dry_run,omitempty"`
	Matched  bool        `json:"matched"` // whether it has counted any request
	Breaches int64       `json:"breaches"`
	Doubts   []string    `json:"doubts,omitempty"` // where it and the plans table disagree
}

// Level is one of a rule's alerts.
type Level struct {
	AlertsOn string     `json:"alerts_on"` // in words
	Lane     rules.Lane `json:"lane"`
	Notify   []string   `json:"notify"`
	Publish  bool       `json:"publish,omitempty"`
}

// DescribeRules words an engine's rules. notify gives a check's channels, and origin is that of the file's rules.
func DescribeRules(engine *rules.Engine, notify func(*rules.Check) []string, origin string) []Rule {
	described := []Rule{}
	for _, info := range engine.Rules() {
		first := info.Checks[0]
		rule := Rule{
			ID: info.ID, Name: first.Rule, Origin: origin, Scope: first.Scope, Ratio: first.Ratio, DryRun: first.DryRun,
			Matched: info.Matched, Breaches: info.Breaches, Doubts: info.Doubts,
		}
		if first.FromEnvoy {
			rule.Origin = "envoy"
		}
		for _, check := range info.Checks {
			rule.Levels = append(rule.Levels, Level{info.Describe(check), check.Lane, append([]string{}, notify(check)...), check.Publish && !check.DryRun})
		}
		described = append(described, rule)
	}
	return described
}
