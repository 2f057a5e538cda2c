package backtest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/rules"
)

// coverage is what the traffic had, from which follows what the rules could see.
type coverage struct {
	requests, keyless int64
	first, last       int64
	had               rules.Needs
	fractional        bool // whether any time was finer than a second
}

func (c *coverage) add(r *rules.Request) {
	if c.requests++; c.requests == 1 {
		c.first = r.Time
	}
	if c.last = r.Time; r.Key == 0 {
		c.keyless++
	}
	c.fractional = c.fractional || r.Time%int64(time.Second) != 0
	c.had |= only(r.Key != 0, rules.NeedsKey) | only(r.Route != "", rules.NeedsRoute) | only(r.Address.IsValid(), rules.NeedsAddress) |
		only(r.Host != "", rules.NeedsHost) | only(r.Method != "", rules.NeedsMethod) | only(r.Path != "", rules.NeedsPath) |
		only(r.Status != 0, rules.NeedsStatus)
}

func only(when bool, field rules.Needs) rules.Needs {
	if when {
		return field
	}
	return 0
}

var fieldNames = []struct {
	field rules.Needs
	name  string
}{
	{rules.NeedsKey, "a key"}, {rules.NeedsRoute, "a route"}, {rules.NeedsAddress, "an address"}, {rules.NeedsHost, "a host"},
	{rules.NeedsMethod, "a method"}, {rules.NeedsPath, "a path"}, {rules.NeedsStatus, "a status"},
}

// warnings lists whatever makes the figures differ from what live traffic would have given.
func (c *counting) warnings() (warnings []string) {
	for i, info := range c.Rules() {
		rule := c.list[i]
		warnings = append(warnings, info.Doubts...)
		if reason := c.whyBlind(rule, info.Matched); reason != "" {
			warnings = append(warnings, fmt.Sprintf("Rule %s could match nothing: %s.", rule.Name, reason))
		} else if !c.fractional && rule.Window.Std()%time.Second != 0 {
			warnings = append(warnings, fmt.Sprintf("Rule %s counts too much: its window is %s, and the times are whole seconds.", rule.Name, rule.Window))
		}
	}
	switch {
	case !c.FileRules().Needs().Has(rules.NeedsKey) || c.keyless == 0:
	case c.keyless == c.requests:
		advice := "Name the key's column with --column key=NAME."
		if slices.ContainsFunc(c.list, couldCountByAddress) {
			advice = "Count by address with --per ip, or name the key's column with --column key=NAME."
		}
		warnings = append(warnings, "Logs rarely hold keys. "+advice)
	default:
		warnings = append(warnings, fmt.Sprintf("%s had no key, so rules that count by key left them out.", count(c.keyless, "request")))
	}
	var evicted int64
	for _, table := range c.Stats().Tables {
		evicted += table.Evicted
	}
	if evicted > 0 {
		warnings = append(warnings, fmt.Sprintf("The counts of %s were forgotten early: raise max_subjects.", count(evicted, "subject")))
	}
	return warnings
}

// couldCountByAddress reports whether --per ip would free a rule of its need for a key.
func couldCountByAddress(rule rules.Rule) bool {
	keyed := rule.Grouping().Has(rules.ByKey | rules.ByCustomer)
	rule.Per = []rules.Dimension{rules.ByAddress}
	return keyed && rule.Validate() == nil
}

func (c *coverage) whyBlind(rule rules.Rule, matched bool) string {
	rule.Exempt = rules.Exempt{} // a line needs no key to be counted by a rule that only exempts some keys
	var missing []string
	for _, known := range fieldNames {
		if (rule.Needs() &^ c.had).Has(known.field) {
			missing = append(missing, known.name)
		}
	}
	switch {
	case missing != nil:
		return "no line had " + strings.Join(missing, " or ")
	case matched:
		return ""
	case rule.Grouping().Has(rules.ByCustomer):
		return "no line that it selects had a key with a customer in the plans table"
	default:
		return "no line passed its `when` and `exempt`"
	}
}
