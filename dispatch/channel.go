package dispatch

import (
	"cmp"
	"time"

	"github.com/ratewatch/ratewatch/internal/strict"
)

// Channel is a configured way out.
type Channel struct {
	ChannelSettings
	Traits
	Provider Provider
}

// Traits are what the pipeline must know of a provider.
type Traits struct {
	Kind         string        // such as webhook; only shown
	DefaultRate  Rate          // applies when the settings give none
	Desk         Desk          // set if its own destination keeps episodes open
	Watchers     bool          // it can send to a watcher's address
	Storm        Storm         // applies to its own destination
	Refresh      time.Duration // if set, an open episode's last event is sent again this often
	Deduplicates bool          // the receiver can tell a repeat

	// CheckWatcher, if set, refuses an address or a secret that the provider could never use.
	// It runs for every row of an import, so it must be quick and must not use the network.
	CheckWatcher func(address, secret string) error
}

// Storm is how a channel copes with many events of one group.
type Storm uint8

// The ways to cope.
const (
	StormNone     Storm = iota // every event is sent
	StormDigest                // the first few are sent, and the rest are folded into digests
	StormIncident              // the first few are sent, and the rest are one episode that closes with its last member
)

func (c Channel) withDefaults() *Channel {
	c.Rate = cmp.Or(c.Rate, c.DefaultRate, Rate{Count: 100, Per: time.Second})
	c.Concurrency = cmp.Or(c.Concurrency, 64)
	c.Timeout = cmp.Or(c.Timeout, strict.Duration(15*time.Second))
	c.MaxAge = cmp.Or(c.MaxAge, strict.Duration(24*time.Hour))
	c.Digest.First = cmp.Or(c.Digest.First, 5)
	c.Digest.Every = cmp.Or(c.Digest.Every, strict.Duration(30*time.Second))
	return &c
}

// resends says whether an attempt with an unknown outcome is made again.
func (c *Channel) resends(lane Lane) bool {
	return lane == Critical || c.Prefer == Duplicate || c.Prefer == "" && c.Deduplicates
}
