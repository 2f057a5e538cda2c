package rules

import (
	"fmt"
	"strings"
)

// Unit names what a check counts, such as "requests" or "distinct networks".
func (c *Check) Unit() string {
	switch c.Distinct {
	case 0:
		return "requests"
	case ByAddress:
		return "distinct addresses"
	default:
		return "distinct " + c.Distinct.String() + "s"
	}
}

// Describe says in words when one of the rule's checks breaches.
func (r *RuleInfo) Describe(check *Check) string {
	own := "its own threshold"
	if check.share() != whole {
		own = check.Level.String() + " of " + own
	}
	text := fmt.Sprintf("more %s than %s", check.Unit(), own)
	if r.Threshold != nil {
		text = fmt.Sprintf("more than %d %s", check.share().of(*r.Threshold), check.Unit())
		if r.Tiered {
			text += " (or " + own + ")"
		}
	}
	text += " in " + check.Window.String()
	if check.Per != 0 {
		text += " per " + strings.Join(check.Per.Names(), " and ")
	}
	if check.Ratio != 0 {
		text += fmt.Sprintf(", over %s failing", check.Ratio)
	}
	parts := []string{text}
	var statuses []string
	for _, status := range r.When.Status {
		statuses = append(statuses, status.String())
	}
	names := []string{"route", "path", "host", "method", "status"}
	for i, values := range [][]string{r.When.Route, r.When.Path, r.When.Host, r.When.Method, statuses} {
		if len(values) > 0 {
			parts = append(parts, names[i]+" "+strings.Join(values, " or "))
		}
	}
	return strings.Join(parts, ", ")
}
