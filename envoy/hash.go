package envoy

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/rules"
)

// hash is one way for Envoy to choose a pool's member; the first with a value decides. Envoy can hash only
// the gRPC metadata, so the key is copied there, and cut down to the bare key so that it reaches one member
// whichever source it came by. In the patterns, \C is any byte.
type hash struct {
	Value   string // an Envoy format string
	Pattern string // if set, what it matches is replaced by its first group
}

// Name gives the metadata that carries the hash at an index.
func (hash) Name(index int) string { return "x-ratewatch-hash-" + strconv.Itoa(index+1) }

func hashes(sources filter.Sources, needs rules.Needs) (all []hash) {
	for _, source := range sources {
		var h hash
		switch source.Kind {
		case filter.FromHeader, filter.FromBearer, filter.FromBasic:
			h = hash{"%REQ(" + source.Header() + ")%", `^(?:[A-Za-z]+[ \t]+)?"?([^,"\s]*)\C*`}
		case filter.FromJWT:
			claim := source.Name
			if !strings.Contains(claim, "/") {
				claim = strings.ReplaceAll(claim, ".", ":")
			}
			h.Value = "%DYNAMIC_METADATA(" + filter.JWTNamespace + ":payload:" + claim + ")%"
		default:
			continue
		}
		if !slices.Contains(all, h) {
			all = append(all, h)
		}
	}
	return append(all, lastHash(sources, needs)...)
}

// lastHash looks in the query and the cookies together, because these have a value even when they hold no key.
// Envoy's QUERY_PARAM will not do: it decodes, so a client could put a line break in the metadata and go unseen.
// A request with no key goes by its address if that is counted, and otherwise by its connection.
func lastHash(sources filter.Sources, needs rules.Needs) []hash {
	var places, names []string
	for _, source := range sources {
		switch source.Kind {
		case filter.FromQuery:
			places, names = add(places, "%REQ(:path)%", true), add(names, "[?&]"+regexp.QuoteMeta(source.Name), true)
		case filter.FromCookie:
			places, names = add(places, ";%REQ(cookie)%", true), add(names, "; ?"+regexp.QuoteMeta(source.Name), true)
		}
	}
	keyless := "%DOWNSTREAM_REMOTE_ADDRESS%"
	if needs.Has(rules.NeedsAddress) || sources.Has(filter.FromIP) {
		keyless = "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
	} else if places == nil {
		return nil
	}
	if places == nil {
		return []hash{{Value: keyless}}
	}
	return []hash{{strings.Join(append(places, keyless), " "), `^(?:\C*?(?:` + strings.Join(names, "|") + `)="?([^&;" ]+)\C*|\C* )`}}
}
