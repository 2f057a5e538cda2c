// Package rules says what a request and a rule are, and finds a request's breaches.
package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Key is the fingerprint of an API key: the first 64 bits of its SHA-256. Zero means no key.
type Key uint64

const keyPrefix = "sha256:"

var errNotFingerprint = errors.New("not a key fingerprint: want 16 or 64 hex digits, as `ratewatch fingerprint` prints")

// String gives the form that users see, such as sha256:9f86d081884c7d65.
func (k Key) String() string { return fmt.Sprintf("%s%016x", keyPrefix, uint64(k)) }

// ParseKey reads a fingerprint or a whole SHA-256 in hex, with or without its prefix.
// The error never repeats the text, which may be a raw key pasted by mistake.
func ParseKey(text string) (Key, error) {
	digits := text
	if len(text) > len(keyPrefix) && strings.EqualFold(text[:len(keyPrefix)], keyPrefix) {
		digits = text[len(keyPrefix):]
	}
	if (len(digits) == 16 || len(digits) == 64) && strings.Trim(digits, "0123456789abcdefABCDEF") == "" {
		key, err := strconv.ParseUint(digits[:16], 16, 64)
		return Key(key), err
	}
	return 0, errNotFingerprint
}

// Stage says how much of a request is being reported, so that each rule counts it once.
type Stage uint8

const (
	// Started is the arrival of a request. Rules that need no status count it.
	Started Stage = 1 << iota
	// Answered is the response to a request already reported. Rules that need the status count it.
	Answered
	// Whole is both at once, as a log reports them.
	Whole = Started | Answered
)

// Trace names the sampled span of a request. The zero value means that it was not sampled.
type Trace struct {
	TraceID [16]byte
	SpanID  [8]byte
}

// Request is one HTTP request as rules see it; a zero field is unknown. Its strings may point into a
// buffer that the caller reuses, so whoever keeps one clones it.
type Request struct {
	Time    int64 // when the proxy received it, in Unix nanoseconds
	Stage   Stage
	Key     Key
	Address netip.Addr // the client's own address; rules group IPv6 by /64
	Route   string
	Host    string // in lower case, without the port
	Method  string
	Path    string // normalised, without the query
	Status  int
	ID      string // x-request-id
	Trace   Trace
	Rules   *Set // from Engine.RouteRules; nil means the file's rules alone
}

// Needs is a set of the request's fields that rules read, so that a source can skip the others.
type Needs uint8

// The fields that a rule can need.
const (
	NeedsKey Needs = 1 << iota
	NeedsRoute
	NeedsAddress
	NeedsHost
	NeedsMethod
	NeedsPath
	NeedsStatus
)

// Has reports whether any of the fields is needed.
func (n Needs) Has(fields Needs) bool { return n&fields != 0 }
