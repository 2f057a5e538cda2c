package rules

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ratewatch/ratewatch/counters"
)

// Subject is what one counter belongs to. A key brings its customer and plan, and a customer its plan.
type Subject struct {
	Key      Key     `json:"key,omitzero"`
	Route    string  `json:"route,omitempty"`
	Address  Address `json:"ip,omitzero"`
	Customer string  `json:"customer,omitempty"`
	Plan     string  `json:"plan,omitempty"`
}

// SubjectID names a subject among those of one grouping.
type SubjectID = counters.ID

// Labels gives the subject's parts by the names that users see.
func (s Subject) Labels() map[string]string {
	return maps.Collect(s.Parts())
}

// String describes the subject to people, such as "key sha256:9f86d081884c7d65, route orders".
func (s Subject) String() string {
	var parts []string
	for name, value := range s.Parts() {
		parts = append(parts, name+" "+value)
	}
	if parts == nil {
		return "all traffic"
	}
	return strings.Join(parts, ", ")
}

// Parts visits the parts that the subject has, by the names that users see.
func (s Subject) Parts() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		_ = (s.Customer == "" || yield("customer", s.Customer)) &&
			(s.Key == 0 || yield("key", s.Key.String())) &&
			(s.Address == Address{} || yield("ip", s.Address.String())) &&
			(s.Route == "" || yield("route", s.Route))
	}
}

// Clone gives a subject that shares no memory with a request or a plans table, and is valid UTF-8.
func (s Subject) Clone() Subject {
	s.Route, s.Customer, s.Plan = cloneText(s.Route), cloneText(s.Customer), cloneText(s.Plan)
	return s
}

// cloneText also replaces NUL, which PostgreSQL refuses.
func cloneText(text string) string {
	return strings.Clone(strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD"))
}

// has gives the dimensions for which the subject has a value.
func (s *Subject) has() (has Dimension) {
	if s.Key != 0 {
		has |= ByKey
	}
	if s.Route != "" {
		has |= ByRoute
	}
	if s.Address != (Address{}) {
		has |= ByAddress | ByNetwork
	}
	if s.Customer != "" {
		has |= ByCustomer
	}
	return has
}

// only keeps what a grouping decides.
func (s Subject) only(per Dimension) Subject {
	if !per.Has(ByKey) {
		s.Key = 0
	}
	if !per.Has(ByRoute) {
		s.Route = ""
	}
	if !per.Has(ByAddress) {
		s.Address = Address{}
	}
	if !per.Has(ByKey | ByCustomer) {
		s.Customer, s.Plan = "", ""
	}
	s.Address = s.Address.grouped()
	return s
}

// id puts who is counted in the high half and the rest in the low, so that a client who crafts a path to
// collide can only collide with itself.
func (s *Subject) id(per Dimension) (id counters.ID) {
	who := false
	for _, dimension := range [...]Dimension{ByKey, ByCustomer, ByAddress, ByRoute} {
		switch {
		case !per.Has(dimension):
		case who:
			id.Lo = id.Lo*0x9e3779b97f4a7c15 + s.value(dimension)
		default:
			id.Hi, who = s.value(dimension), true
		}
	}
	return id
}

func (s *Subject) value(dimension Dimension) uint64 {
	switch dimension {
	case ByKey:
		return uint64(s.Key)
	case ByRoute:
		return xxhash.Sum64String(s.Route)
	case ByCustomer:
		return xxhash.Sum64String(s.Customer)
	case ByAddress:
		return s.Address.bits(0, 0)
	default:
		return s.Address.bits(8, 16)
	}
}

// Address is a client's address. One IPv6 client holds a whole /64, so that is what counts as one.
type Address netip.Addr

const clientBits = 64

// bits gives the address as a number without its last few bits. IPv4 goes in IPv6's multicast range,
// from which no request comes.
func (a Address) bits(drop4, drop6 int) uint64 {
	bytes := netip.Addr(a).As16()
	if netip.Addr(a).Is4() {
		return 0xff<<56 | uint64(binary.BigEndian.Uint32(bytes[12:])>>drop4)
	}
	return binary.BigEndian.Uint64(bytes[:]) >> drop6
}

func (a Address) grouped() Address {
	if netip.Addr(a).Is6() {
		return Address(netip.PrefixFrom(netip.Addr(a), clientBits).Masked().Addr())
	}
	return a
}

// String gives 192.0.2.7 or 2001:db8::/64.
func (a Address) String() string {
	if netip.Addr(a).Is6() {
		return netip.Addr(a.grouped()).String() + "/64"
	}
	return netip.Addr(a).String()
}

// MarshalText writes what String gives.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads an address, or an IPv6 /64.
func (a *Address) UnmarshalText(text []byte) error {
	address, err := netip.ParseAddr(strings.TrimSuffix(string(text), "/64"))
	*a = Address(address.Unmap()).grouped()
	return err
}

// digest names a meaning. Digests are stored and shared between versions, so the parts given for an
// existing meaning must never change.
func digest(parts ...string) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return binary.BigEndian.Uint64(sum[:])
}
