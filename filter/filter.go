// Package filter turns what a proxy saw into the request that rules judge: it finds the key, the route
// and the address. Each source of traffic has a sub-package, and they all share this logic.
package filter

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"sync"
	"unsafe"

	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

const (
	maxTemplates = 10_000
	maxHops      = 16
)

// Settings say how to read a request. They sit at the top level of the configuration.
type Settings struct {
	// Key says where a request's API key is.
	Key KeySettings `yaml:"key"`
	// Routes are path templates, such as /v1/orders/{id} or /files/{path...}. The most specific one that
	// matches is the request's route. Default: none.
	Routes []Template `yaml:"routes"`
	// TrustedHops is the number of your own proxies in front of Envoy, each of which adds to
	// x-forwarded-for. Default: 0, which takes the address that Envoy trusts.
	TrustedHops int `yaml:"trusted_hops"`
}

// KeySettings say where keys are and how they become fingerprints.
type KeySettings struct {
	// From lists the places to look, of which the first with a key counts: header:NAME, bearer, basic,
	// query:NAME, cookie:NAME, jwt:CLAIM or ip. Default: [header:x-api-key, bearer, query:api_key].
	From Sources `yaml:"from"`
	// Secret makes fingerprints HMAC-SHA-256, so that short keys cannot be guessed from them.
	// Default: none, for plain SHA-256.
	Secret string `yaml:"secret"`
}

// Sources gives From, or its default when it is absent.
func (k KeySettings) Sources() Sources {
	if k.From == nil {
		return Sources{{FromHeader, "x-api-key"}, {Kind: FromBearer}, {FromQuery, "api_key"}}
	}
	return k.From
}

// Validate checks the limits that single values cannot.
func (s *Settings) Validate() error {
	if s.TrustedHops < 0 || s.TrustedHops > maxHops {
		return strict.Errorf("trusted_hops", "want 0 to %d", maxHops)
	}
	if len(s.Routes) > maxTemplates {
		return strict.Errorf("routes", "more than %d templates", maxTemplates)
	}
	for i, template := range s.Routes {
		if template.text == "" {
			return strict.At("routes", i, errors.New("empty template"))
		}
	}
	return strict.In("key", strict.In("from", s.Key.From.Validate()))
}

// Filter is Settings made ready for use. It is safe for concurrent use.
type Filter struct {
	sources   Sources
	templates *node // nil without templates
	hops      int
	macs      *sync.Pool // of *mac; nil without a secret
	public    publicRoutes
}

type mac struct {
	hash.Hash
	sum [sha256.Size]byte
}

// New prepares valid settings.
func New(settings Settings) *Filter {
	f := &Filter{sources: settings.Key.Sources(), templates: newTree(settings.Routes), hops: settings.TrustedHops}
	if secret := []byte(settings.Key.Secret); len(secret) > 0 {
		f.macs = &sync.Pool{New: func() any { return &mac{Hash: hmac.New(sha256.New, secret)} }}
	}
	return f
}

// Sources gives the places where the settings look for a key.
func (f *Filter) Sources() Sources { return f.sources }

// Fingerprint hashes a key exactly as given. The empty key has the fingerprint zero.
func (f *Filter) Fingerprint(key string) rules.Key {
	if key == "" {
		return 0
	}
	if f.macs == nil {
		sum := sha256.Sum256(bytesOf(key))
		return rules.Key(binary.BigEndian.Uint64(sum[:]))
	}
	m, _ := f.macs.Get().(*mac)
	defer f.macs.Put(m)
	m.Reset()
	_, _ = m.Write(bytesOf(key)) // a hash never fails
	return rules.Key(binary.BigEndian.Uint64(m.Sum(m.sum[:0])))
}

// KeySource names what a key means when it is taken from these sources, so that counts start afresh when
// the meaning changes. It changes with the secret and does not reveal it.
func (f *Filter) KeySource(sources Sources) string {
	if f.macs == nil {
		return sources.String()
	}
	return sources.String() + " " + f.Fingerprint("ratewatch key source").String()
}

// bytesOf lends a string to code that only reads it.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// stringOf lends a buffer as a string, which is good until the buffer is written again.
func stringOf(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
