package plans

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/ratewatch/ratewatch/rules"
)

var _ rules.Roster = (*Table)(nil)

// roster finds a table's customers by name. Most rules never ask, so it is made on first use.
type roster struct {
	places []uint32 // open addressing: one more than the slot of a key of the customer's, or zero
	mixed  []string
}

// Plans gives every plan that a key is on, in lower case.
func (t *Table) Plans() []string { return t.plans[1:] } // the first is no plan

// PlanOf gives the plan of one of a customer's keys, and whether the customer has any.
func (t *Table) PlanOf(customer string) (plan string, known bool) {
	place := *t.roster().find(t, customer)
	if place == 0 {
		return "", false
	}
	_, plan = t.read(t.slots[place-1])
	return plan, true
}

// Mixed gives, in order, the customers whose keys are not all on one plan.
func (t *Table) Mixed() []string { return t.roster().mixed }

func (t *Table) newRoster() *roster {
	r := &roster{places: make([]uint32, len(t.slots))}
	for i, s := range t.slots {
		customer, _ := t.read(s)
		if customer == "" {
			continue
		}
		if place := r.find(t, customer); *place == 0 {
			*place = uint32(i + 1)
		} else if t.slots[*place-1].plan != s.plan {
			r.mixed = append(r.mixed, customer)
		}
	}
	slices.Sort(r.mixed)
	r.mixed = slices.Clone(slices.Compact(r.mixed))
	return r
}

// find gives the customer's place, or the empty one where it belongs.
func (r *roster) find(t *Table, name string) *uint32 {
	for at := xxhash.Sum64String(name); ; at++ {
		place := &r.places[at%uint64(len(r.places))]
		if *place == 0 {
			return place
		}
		if customer, _ := t.read(t.slots[*place-1]); customer == name {
			return place
		}
	}
}
