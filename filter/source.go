package filter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ratewatch/ratewatch/internal/strict"
)

const (
	maxSources    = 16
	maxSourceName = 256
)

// Kind is a kind of place that holds a key.
type Kind string

// The kinds of key source.
const (
	FromHeader Kind = "header"
	FromBearer Kind = "bearer"
	FromBasic  Kind = "basic" // the user name
	FromQuery  Kind = "query"
	FromCookie Kind = "cookie"
	FromJWT    Kind = "jwt" // a claim that Envoy's JWT filter verified
	FromIP     Kind = "ip"
)

// Errors about sources never repeat the text, which may be a key written there by mistake.
var errSource = errors.New("not a key source: want header:NAME, bearer, basic, query:NAME, cookie:NAME, jwt:CLAIM or ip")

// Source is one place to look for a key, written as header:x-api-key or bearer.
type Source struct {
	Kind Kind
	Name string // in lower case for a header
}

// UnmarshalText reads a source.
func (s *Source) UnmarshalText(text []byte) error {
	kind, name, _ := strings.Cut(string(text), ":")
	read := Source{Kind(strings.ToLower(strings.TrimSpace(kind))), strings.TrimSpace(name)}
	var valid bool
	switch read.Kind {
	case FromBearer, FromBasic, FromIP:
		valid = read.Name == ""
	case FromHeader:
		read.Name = strings.ToLower(read.Name)
		valid = httpguts.ValidHeaderFieldName(read.Name)
	case FromCookie:
		valid = httpguts.ValidHeaderFieldName(read.Name)
	case FromQuery, FromJWT:
		valid = read.Name != "" && printable(read.Name) && !strings.ContainsAny(read.Name, " ,")
	}
	if !valid || len(read.Name) > maxSourceName {
		return errSource
	}
	*s = read
	return nil
}

// MarshalText writes what UnmarshalText reads.
func (s Source) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (s Source) String() string {
	if s.Name == "" {
		return string(s.Kind)
	}
	return string(s.Kind) + ":" + s.Name
}

// Header names the request header that the source reads, if it reads one.
func (s Source) Header() string {
	switch s.Kind {
	case FromHeader:
		return s.Name
	case FromBearer, FromBasic:
		return "authorization"
	case FromCookie:
		return "cookie"
	default:
		return ""
	}
}

// Sources are places to look for a key, in order.
type Sources []Source

// ParseSources reads one source, or several separated by commas, with or without a YAML list's brackets.
func ParseSources(text string) (Sources, error) {
	if text = strings.TrimSpace(text); !strings.HasPrefix(text, "[") {
		text = "[" + text + "]"
	}
	var sources Sources
	if err := strict.Decode([]byte(text), &sources, nil); errors.Is(err, errSource) {
		return nil, errSource // the line and the place are those of text that the user never wrote
	} else if err != nil {
		return nil, err
	}
	return sources, nil
}

// Validate refuses a list that is written and empty, or too long.
func (s Sources) Validate() error {
	if s != nil && len(s) == 0 || len(s) > maxSources {
		return fmt.Errorf("want 1 to %d key sources", maxSources)
	}
	for i, source := range s {
		if source.Kind == "" {
			return strict.At("", i, errSource)
		}
	}
	return nil
}

func (s Sources) String() string {
	names := make([]string, len(s))
	for i, source := range s {
		names[i] = source.String()
	}
	return strings.Join(names, ",")
}

// Has reports whether any source is of a kind.
func (s Sources) Has(kind Kind) bool {
	return slices.ContainsFunc(s, func(source Source) bool { return source.Kind == kind })
}
