package dispatch

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ratewatch/ratewatch/internal/strict"
)

// Settings are the top-level settings of delivery.
type Settings struct {
	// Lanes caps whole lanes, across all channels. Default: only the channels' own rates apply.
	Lanes LanesSettings `yaml:"lanes"`
	// Topics say how published events are coalesced; the first match applies. Default: every version, on the bulk lane.
	Topics []TopicSettings `yaml:"topics"`
	// Retention is how long events and finished deliveries can be looked up. Default: 7d.
	Retention strict.Duration `yaml:"retention"`
	// MaxBacklog bounds the deliveries that wait in one lane of one channel. Default: 1000000.
	MaxBacklog int `yaml:"max_backlog"`
}

// LanesSettings has the lanes that can be capped.
type LanesSettings struct {
	// Bulk caps the bulk lane.
	Bulk LaneSettings `yaml:"bulk"`
	// Low caps the low lane.
	Low LaneSettings `yaml:"low"`
}

// LaneSettings caps one lane.
type LaneSettings struct {
	// Rate is the most that the lane sends through all channels together. Default: no cap.
	Rate Rate `yaml:"rate"`
}

// TopicSettings apply to the topics that they match.
type TopicSettings struct {
	// Match is a topic's name, in which * stands for any text.
	Match string `yaml:"match"`
	// Policy is every, latest, debounce or epoch. Default: every.
	Policy Policy `yaml:"policy"`
	// Lane is critical, bulk or low. Default: bulk.
	Lane Lane `yaml:"lane"`
	// Wait is how long a debounced topic must be quiet before it is sent. Default: 5s.
	Wait strict.Duration `yaml:"wait"`
	// MaxWait is the longest that debouncing holds back a change. Default: ten times wait.
	MaxWait strict.Duration `yaml:"max_wait"`
	// Epoch is how long an epoch lasts from the event that opens it. Default: 1h.
	Epoch strict.Duration `yaml:"epoch"`
}

// ChannelSettings are what all channels have, whatever their provider.
type ChannelSettings struct {
	// Name is how rules and watchers refer to the channel.
	Name string `yaml:"name"`
	// Rate is the most that the channel sends, in the whole fleet. Default: what its provider allows.
	Rate Rate `yaml:"rate"`
	// Concurrency bounds the requests in flight, for each lane on each node. Default: 64.
	Concurrency int `yaml:"concurrency"`
	// Timeout bounds one attempt. Default: 15s.
	Timeout strict.Duration `yaml:"timeout"`
	// MaxAge is how long a delivery is tried before it becomes a dead letter. Default: 24h.
	MaxAge strict.Duration `yaml:"max_age"`
	// Prefer is the risk to take when an attempt's outcome is unknown: duplicate or miss. The critical lane always
	// prefers the duplicate. Default: duplicate if the receiver can deduplicate, otherwise miss.
	Prefer Risk `yaml:"prefer"`
	// Digest shapes storms on channels that people read.
	Digest DigestSettings `yaml:"digest"`
}

// DigestSettings say when a storm is folded.
type DigestSettings struct {
	// First is how many alerts of a rule are sent one by one before the rest are folded. Default: 5.
	First int `yaml:"first"`
	// Every is the time between digests. Default: 30s.
	Every strict.Duration `yaml:"every"`
}

// Policy says which versions of a topic a watcher hears of.
type Policy string

// The policies.
const (
	Every    Policy = "every"    // each version, in order
	Latest   Policy = "latest"   // a new version replaces what is still pending
	Debounce Policy = "debounce" // as latest, once the topic has been quiet
	Epoch    Policy = "epoch"    // once for each watcher in each epoch
)

// Risk is what may go wrong after an attempt whose outcome is unknown.
type Risk string

// The risks.
const (
	Duplicate Risk = "duplicate" // send again
	Miss      Risk = "miss"      // leave it as a dead letter
)

// UnmarshalText reads a lane's name.
func (l *Lane) UnmarshalText(text []byte) error { return oneOf(l, text, "lane", lanes[:]...) }

// UnmarshalText reads a policy's name.
func (p *Policy) UnmarshalText(text []byte) error {
	return oneOf(p, text, "policy", Every, Latest, Debounce, Epoch)
}

// UnmarshalText reads a risk's name.
func (r *Risk) UnmarshalText(text []byte) error { return oneOf(r, text, "risk", Duplicate, Miss) }

func oneOf[T ~string](into *T, text []byte, kind string, names ...T) error {
	name := T(strings.ToLower(strings.TrimSpace(string(text))))
	if !slices.Contains(names, name) {
		return fmt.Errorf("%q is not a %s: write one of %s", text, kind, strings.Trim(fmt.Sprint(names), "[]"))
	}
	*into = name
	return nil
}

// Validate checks what the types alone do not.
func (s *Settings) Validate() error {
	if s.MaxBacklog < 0 {
		return strict.Errorf("max_backlog", "must not be negative")
	}
	for i, topic := range s.Topics {
		if err := topic.validate(s.RetentionInForce()); err != nil {
			return strict.At("topics", i, err)
		}
	}
	return nil
}

func (t TopicSettings) validate(retention time.Duration) error {
	switch filled := t.withDefaults(); {
	case t.Match == "":
		return strict.Errorf("match", "is missing: name a topic, such as sku.*")
	case t.Policy != Debounce && (t.Wait != 0 || t.MaxWait != 0):
		return strict.Errorf("policy", "must be debounce for wait and max_wait to apply")
	case t.Policy != Epoch && t.Epoch != 0:
		return strict.Errorf("policy", "must be epoch for epoch to apply")
	case filled.MaxWait < filled.Wait:
		return strict.Errorf("max_wait", "must be at least wait (%s)", filled.Wait)
	case t.Policy == Epoch && filled.Epoch.Std() > retention:
		return strict.Errorf("epoch", "must not be longer than retention (%s), which is how long a delivery is remembered", strict.Duration(retention))
	}
	return nil
}

const maxConcurrency = 4096

var channelName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.-]*$`)

// Validate checks what the types alone do not.
func (c *ChannelSettings) Validate() error {
	switch {
	case !channelName.MatchString(c.Name) || utf8.RuneCountInString(c.Name) > 64:
		return strict.Errorf("name", "%q is not a channel's name: use 1 to 64 letters, digits, dots, dashes and underscores", c.Name)
	case c.Concurrency < 0 || c.Concurrency > maxConcurrency:
		return strict.Errorf("concurrency", "must be from 1 to %d", maxConcurrency)
	case c.Digest.First < 0:
		return strict.In("digest", strict.Errorf("first", "must not be negative"))
	}
	return nil
}

// RetentionInForce is Retention, or its default.
func (s *Settings) RetentionInForce() time.Duration {
	return cmp.Or(s.Retention.Std(), 7*24*time.Hour)
}

func (s *Settings) maxBacklog() int64 { return int64(cmp.Or(s.MaxBacklog, 1_000_000)) }

func (s *Settings) laneRate(lane Lane) Rate {
	return map[Lane]Rate{Bulk: s.Lanes.Bulk.Rate, Low: s.Lanes.Low.Rate}[lane]
}

func (s *Settings) topic(name string) TopicSettings {
	for _, topic := range s.Topics {
		if matches(topic.Match, name) {
			return topic.withDefaults()
		}
	}
	return TopicSettings{}.withDefaults()
}

func (t TopicSettings) withDefaults() TopicSettings {
	t.Policy = cmp.Or(t.Policy, Every)
	t.Lane = cmp.Or(t.Lane, Bulk)
	t.Wait = cmp.Or(t.Wait, strict.Duration(5*time.Second))
	t.MaxWait = cmp.Or(t.MaxWait, 10*t.Wait)
	t.Epoch = cmp.Or(t.Epoch, strict.Duration(time.Hour))
	return t
}

// matches differs from path.Match in that * is the only special character, and crosses the slashes of a route.
func matches(pattern, text string) bool {
	head, pattern, starred := strings.Cut(pattern, "*")
	text, ok := strings.CutPrefix(text, head)
	if !ok || !starred {
		return ok && text == ""
	}
	for {
		if head, pattern, starred = strings.Cut(pattern, "*"); !starred {
			return strings.HasSuffix(text, head)
		}
		if _, text, ok = strings.Cut(text, head); !ok {
			return false
		}
	}
}
