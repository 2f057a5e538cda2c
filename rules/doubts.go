package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Roster is Accounts that can say who is in them, so that a name misspelled on either side is noticed.
type Roster interface {
	Accounts
	// Plans gives every plan that a key is on.
	Plans() []string
	// PlanOf gives the plan of one of a customer's keys, and whether the customer has any.
	PlanOf(customer string) (plan string, known bool)
	// Mixed gives, in order, the customers whose keys are not all on one plan.
	Mixed() []string
}

// doubts says where the rule and the plans table disagree. They are no errors, since the two files
// change at different times, and a plan may have no keys yet.
func (r *Rule) doubts(accounts Accounts) (doubts []string) {
	roster, ok := accounts.(Roster)
	if !ok {
		return nil
	}
	doubt := func(format string, names []string) {
		if len(names) > 0 {
			doubts = append(doubts, fmt.Sprintf(format, r.Name, someOf(names)))
		}
	}
	customers := slices.AppendSeq(slices.Clone(r.Exempt.Customer), maps.Keys(r.Thresholds.Customer))
	doubt("Rule %s names a customer that the plans table lacks: %s.", slices.DeleteFunc(customers, func(name string) bool {
		_, known := roster.PlanOf(name)
		return known
	}))

	named := map[string]bool{}
	for _, plan := range slices.AppendSeq(slices.Clone(r.Exempt.Plan), maps.Keys(r.Thresholds.Plan)) {
		named[string(plan)] = true
	}
	if len(named) == 0 {
		return doubts
	}
	doubt("Rule %s names a plan that no key is on: %s.", without(named, setOf(roster.Plans())))
	if r.Threshold == nil && len(r.Thresholds.Plan) > 0 {
		doubt("Rule %s never judges a plan for which it has neither a threshold nor an exemption: %s.", without(setOf(roster.Plans()), named))
	}
	if per := r.Grouping(); per.Has(ByCustomer) && !per.Has(ByKey) {
		doubt("Rule %s judges a customer by the plan of each request's key, and some have keys on several plans: %s.", roster.Mixed())
	}
	return doubts
}

func without(all, others map[string]bool) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(name string) bool { return others[name] })
}

func someOf(names []string) string {
	const most = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	var shown []string
	for _, name := range names[:min(most, len(names))] {
		shown = append(shown, fmt.Sprintf("%q", name))
	}
	if len(names) > most {
		shown = append(shown, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(shown, ", ")
}
