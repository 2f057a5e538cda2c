package rules

import (
	"cmp"

	"github.com/ratewatch/ratewatch/counters"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// Check is one level of one rule, with its defaults filled in: all that an alert needs to know of it.
// It never changes. Alerts store it as JSON, so that they can end even if the rule is gone.
type Check struct {
	// ID survives every change to the rule but of its name, scope, grouping or level.
	ID        uint64    `json:"id,string"`
	Rule      string    `json:"rule"`
	FromEnvoy bool      `json:"from_envoy,omitempty"`
	Scope     string    `json:"scope,omitempty"` // the x-ratewatch-route that the rule came with
	Level     Share     `json:"level,omitzero"`  // zero if the rule has no levels
	Per       Dimension `json:"per"`
	Distinct  Dimension `json:"distinct,omitzero"`
	Ratio     Share     `json:"ratio,omitzero"`

	Window   strict.Duration `json:"window"`
	For      strict.Duration `json:"for,omitzero"`
	Cooldown strict.Duration `json:"cooldown"`
	Repeat   strict.Duration `json:"repeat,omitzero"`

	Lane    Lane     `json:"lane"`
	Notify  []string `json:"notify"` // nil means the default channels
	Publish bool     `json:"publish,omitempty"`
	DryRun  bool     `json:"dry_run,omitempty"`
	Runbook string   `json:"runbook,omitempty"`
}

// share is the part of the rule's threshold at which the check breaches.
func (c *Check) share() Share { return cmp.Or(c.Level, whole) }

func newCheck(rule *Rule, level Level, from origin) *Check {
	check := &Check{
		Rule: rule.Name, FromEnvoy: from.envoy, Scope: from.route, Per: rule.Grouping(), Distinct: rule.Distinct,
		Window: rule.Window, For: rule.For, Cooldown: strict.Duration(defaultCooldown), Repeat: rule.Repeat,
		Lane: cmp.Or(level.Lane, rule.Lane, Bulk), Notify: rule.Notify,
		Publish: rule.Publish, DryRun: rule.DryRun, Runbook: rule.Runbook,
	}
	if rule.Levels != nil {
		check.Level = level.At
	}
	if rule.Ratio != nil {
		check.Ratio = rule.Ratio.Over
	}
	if rule.Cooldown != nil {
		check.Cooldown = *rule.Cooldown
	}
	if level.Notify != nil {
		check.Notify = level.Notify
	}
	// A dry run is an alert apart: else a subject that is over when the rule goes live would never be reported.
	parts := []string{from.scope(), rule.Name, check.Per.String(), level.At.String()}
	if rule.DryRun {
		parts = append(parts, "dry run")
	}
	check.ID = digest(parts...)
	return check
}

// Reading is a check's verdict on a subject whose count is above clear. Its subject, request id and Shape
// are valid only during the call that it is passed to.
type Reading struct {
	Check     *Check
	Subject   Subject
	SubjectID SubjectID
	Time      int64

	Breach    bool
	Count     int64
	Threshold int64
	// BreachUntil and AboveUntil are when the count falls to the threshold and to clear if no more requests
	// come. Both are zero once a ratio is no longer over.
	BreachUntil, AboveUntil int64
	// Failing and Total are a ratio's two sides.
	Failing, Total int64

	RequestID string
	Trace     Trace

	cell counters.Cell
}

// shapeSteps is as many bars as a message has room for.
const shapeSteps = 20

// Shape gives the window's counts, oldest first. It is nil for a count of distinct values.
func (r *Reading) Shape() []int64 { return r.cell.Shape(shapeSteps) }
