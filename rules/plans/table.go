// Package plans maps key fingerprints to customers and plans, from a CSV or YAML file.
package plans

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/ratewatch/ratewatch/rules"
)

// Limits of a table. Together they keep offsets within 32 bits.
const (
	maxKeys      = 10_000_000
	maxPlans     = math.MaxUint16
	maxNameBytes = 256
)

// Table never changes once loaded. It takes 24 bytes a key beside the customers' names, and holds no
// pointer for each key, so the garbage collector does not walk it.
type Table struct {
	slots     []slot // open addressing, a third empty: a lookup nearly always stays in one cache line
	customers string // every name, end to end
	plans     []string
	keys      int
	roster    func() *roster
}

type slot struct {
	key        rules.Key // zero when empty
	start      uint32
	size, plan uint16
}

// Account gives a key's customer, and its plan in lower case. Both are empty for a key that the table lacks.
func (t *Table) Account(key rules.Key) (customer, plan string) { return t.read(*t.find(key)) }

// Len gives the number of keys.
func (t *Table) Len() int { return t.keys }

func (t *Table) read(s slot) (customer, plan string) {
	return t.customers[s.start : s.start+uint32(s.size)], t.plans[s.plan]
}

// find gives the key's slot, or the empty one where it belongs.
func (t *Table) find(key rules.Key) *slot {
	// Real fingerprints are uniform already; the multiplier spreads made-up ones such as 1, 2, 3.
	at, _ := bits.Mul64(uint64(key)*0x9e3779b97f4a7c15, uint64(len(t.slots)))
	for t.slots[at].key != key && t.slots[at].key != 0 {
		if at++; at == uint64(len(t.slots)) {
			at = 0
		}
	}
	return &t.slots[at]
}

// builder gathers rows until their number is known.
type builder struct {
	rows      []slot
	lines     []int32
	customers strings.Builder
	plans     map[string]uint16
	// recent remembers names by hash, so that a customer with many keys is nearly always stored once,
	// without a map of a million names.
	recent [1 << 16]slot
	seed   maphash.Seed
}

func newBuilder() *builder {
	return &builder{plans: map[string]uint16{"": 0}, seed: maphash.MakeSeed()}
}

func (b *builder) add(line int, fingerprint, customer, plan string) error {
	key, err := rules.ParseKey(fingerprint)
	switch {
	case err != nil:
	case key == 0:
		err = errors.New("a fingerprint of zeros belongs to no key")
	case len(b.rows) == maxKeys:
		err = fmt.Errorf("more than %d keys", maxKeys)
	case !isName(customer) || !isName(plan):
		err = fmt.Errorf("a customer or plan is one line of at most %d bytes", maxNameBytes)
	case len(b.plans) > maxPlans:
		err = fmt.Errorf("more than %d plans", maxPlans)
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	row := b.customer(plainSpaces(customer))
	row.key, row.plan = key, b.plan(strings.ToLower(plainSpaces(plan)))
	b.rows, b.lines = append(b.rows, row), append(b.lines, int32(line))
	return nil
}

// plainSpaces keeps a no-break space, as pasted into a spreadsheet, from making a second name that looks the same.
func plainSpaces(name string) string { return strings.ReplaceAll(name, "\u00a0", " ") }

func isName(text string) bool {
	return len(text) <= maxNameBytes && !strings.ContainsFunc(text, unicode.IsControl)
}

func (b *builder) customer(name string) slot {
	seen := &b.recent[maphash.String(b.seed, name)%uint64(len(b.recent))]
	if b.customers.String()[seen.start:][:seen.size] != name {
		*seen = slot{start: uint32(b.customers.Len()), size: uint16(len(name))}
		b.customers.WriteString(name)
	}
	return *seen
}

func (b *builder) plan(name string) uint16 {
	number, known := b.plans[name]
	if !known {
		number = uint16(len(b.plans))
		b.plans[strings.Clone(name)] = number
	}
	return number
}

// table accepts a key twice only when both rows say the same.
func (b *builder) table() (*Table, error) {
	t := &Table{slots: make([]slot, len(b.rows)*3/2+1), customers: b.customers.String(), plans: make([]string, len(b.plans))}
	t.roster = sync.OnceValue(t.newRoster)
	for name, number := range b.plans {
		t.plans[number] = name
	}
	for i, row := range b.rows {
		place := t.find(row.key)
		if place.key == 0 {
			*place = row
			t.keys++
			continue
		}
		kept, _ := t.read(*place)
		if again, _ := t.read(row); again != kept || row.plan != place.plan {
			first := b.lines[slices.Index(b.rows, *place)]
			return nil, fmt.Errorf("line %d: the same key has another customer or plan on line %d", b.lines[i], first)
		}
	}
	return t, nil
}
