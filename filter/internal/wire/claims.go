package wire

import (
	"math"
	"strconv"
	"strings"

	"github.com/ratewatch/ratewatch/filter"
)

// The fields of a google.protobuf.Value.
const (
	numberValue = 2
	StringValue = 3
	structValue = 5
)

// Metadata is a request's encoded dynamic metadata, where Envoy's JWT filter leaves the payloads that it verified.
type Metadata struct{ Encoded string }

// AppendClaim looks in every payload, whatever name the provider gave it. If several have the claim, the
// first by name counts, because Envoy sends them in no fixed order.
func (m *Metadata) AppendClaim(to []byte, name string) []byte {
	var first, claim string
	for f := Of(member(m.Encoded, filter.JWTNamespace)); f.Next(1<<1, 0); {
		provider, payload := Pair(f.Text())
		if found := claimOf(payload, name); found != "" && (claim == "" || provider < first) {
			first, claim = provider, found
		}
	}
	switch f := Of(claim); {
	case !f.Next(1<<StringValue, 1<<numberValue):
	case f.Number == StringValue:
		return append(to, f.Text()...)
	case math.Abs(f.Float()) < 1<<53: // a larger number was rounded, and may stand for several subjects
		return strconv.AppendFloat(to, f.Float(), 'f', -1, 64)
	}
	return to
}

// claimOf takes a name as it stands, since claims are often URLs, and only then as a dotted path.
func claimOf(value, name string) string {
	object := Text(value, structValue)
	if found := member(object, name); found != "" {
		return found
	}
	if outer, inner, nested := strings.Cut(name, "."); nested && object != "" {
		return claimOf(member(object, outer), inner)
	}
	return ""
}

// member looks in a Struct or a Metadata, each of which has its map in the first field.
func member(object, name string) string {
	for f := Of(object); f.Next(1<<1, 0); {
		if key, value := Pair(f.Text()); key == name {
			return value
		}
	}
	return ""
}
