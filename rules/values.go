package rules

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Dimension is something that requests are counted by. Several can be joined with |.
type Dimension uint8

// The dimensions. Their values are stored, so they never change.
const (
	ByKey Dimension = 1 << iota
	ByRoute
	ByAddress
	ByCustomer
	ByNetwork // an IPv4 /24 or an IPv6 /48
)

var dimensionNames = []string{"key", "route", "ip", "customer", "network"}

// Has reports whether any of the dimensions is present.
func (d Dimension) Has(dimensions Dimension) bool { return d&dimensions != 0 }

// Names lists the dimensions as rules spell them.
func (d Dimension) Names() []string {
	names := []string{}
	for i, name := range dimensionNames {
		if d.Has(1 << i) {
			names = append(names, name)
		}
	}
	return names
}

func (d Dimension) String() string { return strings.Join(d.Names(), "+") }

// MarshalText writes the names, joined by plus signs.
func (d Dimension) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads what MarshalText writes.
func (d *Dimension) UnmarshalText(text []byte) error {
	*d = 0
	for name := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '+' }) {
		i, err := oneOf(name, dimensionNames...)
		if err != nil {
			return err
		}
		*d |= 1 << i
	}
	return nil
}

func (d Dimension) needs() (needs Needs) {
	if d.Has(ByKey | ByCustomer) {
		needs |= NeedsKey
	}
	if d.Has(ByRoute) {
		needs |= NeedsRoute
	}
	if d.Has(ByAddress | ByNetwork) {
		needs |= NeedsAddress
	}
	return needs
}

func oneOf(text string, choices ...string) (int, error) {
	i := slices.Index(choices, strings.ToLower(text))
	if i < 0 {
		return 0, fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
	}
	return i, nil
}

// Lane names the lane that carries a rule's alerts.
type Lane string

// The lanes.
const (
	Critical Lane = "critical"
	Bulk     Lane = "bulk"
	Low      Lane = "low"
)

// UnmarshalText reads a lane's name.
func (l *Lane) UnmarshalText(text []byte) error {
	*l = Lane(strings.ToLower(string(text)))
	_, err := oneOf(string(text), string(Critical), string(Bulk), string(Low))
	return err
}

// Scope says whether a rule from Envoy's configuration counts routes apart.
type Scope string

const scopeAll Scope = "all"

// UnmarshalText reads route or all.
func (s *Scope) UnmarshalText(text []byte) error {
	*s = Scope(strings.ToLower(string(text)))
	_, err := oneOf(string(text), "route", string(scopeAll))
	return err
}

// Share is a fraction in hundredths of a percent, so that arithmetic with it is exact.
type Share int64

const (
	whole    Share = 10_000
	maxShare       = 100 * whole
)

// UnmarshalText reads 80% or 0.8.
func (s *Share) UnmarshalText(text []byte) error {
	number, percent := strings.CutSuffix(string(text), "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		value /= 100
	} else if value > 1 {
		return fmt.Errorf("%q is ambiguous: write a percentage with its sign, such as 80%%", text)
	}
	if value *= float64(whole); err != nil || !(value >= 0 && value <= float64(maxShare)) {
		return fmt.Errorf("%q is not a share from 0%% to %s", text, maxShare)
	}
	*s = Share(math.Round(value))
	return nil
}

// MarshalText writes a percentage.
func (s Share) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (s Share) String() string { return strconv.FormatFloat(float64(s)/100, 'f', -1, 64) + "%" }

// of rounds down, which is exact for a "more than" test of whole numbers.
func (s Share) of(count int64) int64 { return count * int64(s) / int64(whole) }

// Status is a response code, such as 401, or a class, such as 5xx.
type Status struct{ from, to int }

// UnmarshalText reads a code or a class.
func (s *Status) UnmarshalText(text []byte) error {
	digits, class := strings.CutSuffix(strings.ToLower(string(text)), "xx")
	code, err := strconv.Atoi(digits)
	*s = Status{code, code}
	if class {
		*s = Status{code * 100, code*100 + 99}
	}
	if err != nil || len(text) != 3 || s.from < 100 || s.to > 599 {
		return fmt.Errorf("%q is neither a status from 100 to 599 nor a class such as 5xx", text)
	}
	return nil
}

// MarshalText writes what UnmarshalText reads.
func (s Status) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (s Status) String() string {
	if s.from != s.to {
		return strconv.Itoa(s.from/100) + "xx"
	}
	return strconv.Itoa(s.from)
}

func hasStatus(statuses []Status, code int) bool {
	return slices.ContainsFunc(statuses, func(s Status) bool { return s.from <= code && code <= s.to })
}

// Network is an address or a CIDR range.
type Network struct{ prefix netip.Prefix }

// UnmarshalText reads 192.0.2.7 or 192.0.2.0/24.
func (n *Network) UnmarshalText(text []byte) error {
	if address, err := netip.ParseAddr(string(text)); err == nil {
		n.prefix = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
	} else if n.prefix, err = netip.ParsePrefix(string(text)); err != nil {
		return fmt.Errorf("%q is neither an address nor a range such as 192.0.2.0/24", text)
	}
	return nil
}

func (n Network) String() string { return n.prefix.String() }

// MarshalText writes the fingerprint as users see it.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what ParseKey does.
func (k *Key) UnmarshalText(text []byte) (err error) {
	*k, err = ParseKey(string(text))
	return err
}
