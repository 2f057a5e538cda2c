package rules

import (
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Accounts maps a key to its customer and its plan in lower case, both empty for a key that it does not have.
type Accounts interface {
	Account(key Key) (customer, plan string)
}

// Plan is a plan's name, in which letter case means nothing.
type Plan string

// UnmarshalText reads a name into lower case.
func (p *Plan) UnmarshalText(text []byte) error {
	*p = Plan(strings.ToLower(string(text)))
	return nil
}

// Thresholds replace a rule's threshold. A key's own wins over its customer's, and that over its plan's.
type Thresholds struct {
	// Key gives thresholds by key fingerprint.
	Key map[Key]int64 `yaml:"key"`
	// Customer gives thresholds by customer.
	Customer map[string]int64 `yaml:"customer"`
	// Plan gives thresholds by plan.
	Plan map[Plan]int64 `yaml:"plan"`
}

func (t *Thresholds) empty() bool { return len(t.Key)+len(t.Customer)+len(t.Plan) == 0 }

// thresholdOf reports false for a subject that the rule sets no threshold for.
func (r *Rule) thresholdOf(s *Subject) (int64, bool) {
	if t := &r.Thresholds; !t.empty() {
		if threshold, ok := t.Key[s.Key]; ok {
			return threshold, true
		}
		if threshold, ok := t.Customer[s.Customer]; ok {
			return threshold, true
		}
		if threshold, ok := t.Plan[Plan(s.Plan)]; ok {
			return threshold, true
		}
	}
	if r.Threshold == nil {
		return 0, false
	}
	return *r.Threshold, true
}

// everyThreshold visits each threshold with the name of its field.
func (r *Rule) everyThreshold() iter.Seq2[string, int64] {
	all := map[string]int64{}
	if r.Threshold != nil {
		all["threshold"] = *r.Threshold
	}
	for key, threshold := range r.Thresholds.Key {
		all["thresholds.key."+key.String()] = threshold
	}
	for customer, threshold := range r.Thresholds.Customer {
		all["thresholds.customer."+customer] = threshold
	}
	for plan, threshold := range r.Thresholds.Plan {
		all["thresholds.plan."+string(plan)] = threshold
	}
	return maps.All(all)
}

// Exempt lists those whom a rule ignores.
type Exempt struct {
	// Key lists key fingerprints.
	Key []Key `yaml:"key"`
	// Customer lists customers.
	Customer []string `yaml:"customer"`
	// Plan lists plans.
	Plan []Plan `yaml:"plan"`
	// IP lists addresses and CIDR ranges.
	IP []Network `yaml:"ip"`
}

// by gives the dimensions that the exemptions depend on.
func (e *Exempt) by() (by Dimension) {
	if len(e.Key) > 0 {
		by |= ByKey
	}
	if len(e.Customer)+len(e.Plan) > 0 {
		by |= ByCustomer
	}
	if len(e.IP) > 0 {
		by |= ByAddress
	}
	return by
}

func (e *Exempt) needs() Needs { return e.by().needs() }

// split parts the exemptions that cover whole subjects of a grouping, and so change no count, from those that
// cover only some of a subject's requests.
func (e *Exempt) split(per Dimension) (subjects, requests Exempt) {
	part := func(whole bool) *Exempt {
		if whole {
			return &subjects
		}
		return &requests
	}
	part(per.Has(ByKey)).Key = e.Key
	accounts := part(per.Has(ByKey | ByCustomer))
	accounts.Customer, accounts.Plan = e.Customer, e.Plan
	for _, network := range e.IP {
		into := part(per.Has(ByAddress) && network.prefix.Bits() <= clientBits)
		into.IP = append(into.IP, network)
	}
	return subjects, requests
}

// meaning is the same for the same entries in any order.
func (e *Exempt) meaning() string {
	return fmt.Sprintf("%q %q %q %q", inOrder(e.Key), inOrder(e.Customer), inOrder(e.Plan), inOrder(e.IP))
}

func inOrder[T any](values []T) (texts []string) {
	for _, value := range values {
		texts = append(texts, fmt.Sprint(value))
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// exemptions is Exempt made quick to ask. Nil exempts nobody.
type exemptions struct {
	keys      map[Key]bool
	customers map[string]bool
	plans     map[Plan]bool
	networks  []Network
}

func (e *Exempt) compile() *exemptions {
	if e.by() == 0 {
		return nil
	}
	return &exemptions{setOf(e.Key), setOf(e.Customer), setOf(e.Plan), e.IP}
}

func setOf[T comparable](values []T) map[T]bool {
	set := make(map[T]bool, len(values))
	for _, value := range values {
		set[value] = true
	}
	return set
}

func (e *exemptions) cover(s *Subject) bool {
	return e != nil && (e.keys[s.Key] || e.customers[s.Customer] || e.plans[Plan(s.Plan)] || e.coverAddress(netip.Addr(s.Address)))
}

func (e *exemptions) coverAddress(address netip.Addr) bool {
	return slices.ContainsFunc(e.networks, func(n Network) bool { return n.prefix.Contains(address) })
}
