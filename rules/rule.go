package rules

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/counters"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// Rule is a window, a threshold, what to count and what to count it by.
type Rule struct {
	// Name identifies the rule in alerts: up to 64 letters, digits, dots, dashes and underscores.
	Name string `yaml:"name"`
	// Window is how far back requests count, from 100ms to 24h.
	Window strict.Duration `yaml:"window"`
	// Threshold is the highest count that is no breach. It may be left out if thresholds is set.
	Threshold *int64 `yaml:"threshold"`
	// Per is what to count by: key, route, ip or customer. The default is [key]; [] counts everything together.
	Per []Dimension `yaml:"per"`
	// When selects the requests to count. The default is all of them.
	When When `yaml:"when"`
	// Buckets is how many steps the window has, from 2 to 1000. The default is 10.
	Buckets int64 `yaml:"buckets"`
	// Distinct counts different values in place of requests: network, ip, route or key.
	Distinct Dimension `yaml:"distinct"`
	// Ratio also requires a share of the requests to be failing. The threshold is then the least volume.
	Ratio *Ratio `yaml:"ratio"`

	// Thresholds replace the threshold for some keys, customers or plans.
	Thresholds Thresholds `yaml:"thresholds"`
	// Exempt lists those whom the rule ignores.
	Exempt Exempt `yaml:"exempt"`
	// Levels raise separate alerts at shares of the threshold. The default is one at 100%.
	Levels []Level `yaml:"levels"`

	// For is how long the count must stay above the threshold before the alert fires. The default is 0s.
	For strict.Duration `yaml:"for"`
	// Clear is the count at or under which a subject is recovering. The default is the threshold.
	Clear *int64 `yaml:"clear"`
	// Cooldown is how long the count must stay at or under clear for the alert to resolve. The default is 1m.
	Cooldown *strict.Duration `yaml:"cooldown"`
	// Repeat sends a firing alert again at this interval while breaches go on. The default is never.
	Repeat strict.Duration `yaml:"repeat"`

	// Lane is critical, bulk or low. The default is bulk.
	Lane Lane `yaml:"lane"`
	// Notify names channels. The default is all that have a destination, PagerDuty for the critical lane only.
	Notify []string `yaml:"notify"`
	// Publish also tells the watchers of the rule, key, route and customer.
	Publish bool `yaml:"publish"`
	// DryRun records alerts for the log and console, and sends nothing.
	DryRun bool `yaml:"dry_run"`
	// Runbook is a URL that messages link to.
	Runbook string `yaml:"runbook"`
	// Scope is for a rule in Envoy's configuration. The default, route, counts each x-ratewatch-route apart;
	// all counts together every route that has the rule.
	Scope Scope `yaml:"scope"`
}

// Ratio is the share of failing requests above which a rule can breach.
type Ratio struct {
	// Over is the share, such as 50% or 0.5.
	Over Share `yaml:"over"`
	// Status says what failing is. The default is [5xx].
	Status []Status `yaml:"status"`
}

// Level is a share of the threshold with an alert of its own.
type Level struct {
	// At is the share, such as 80%.
	At Share `yaml:"at"`
	// Lane replaces the rule's lane.
	Lane Lane `yaml:"lane"`
	// Notify replaces the rule's channels.
	Notify []string `yaml:"notify"`
}

// Limits on rules, all set above real use.
const (
	MaxRules     = 1000
	minWindow    = 100 * time.Millisecond
	maxWindow    = 24 * time.Hour
	maxBuckets   = 1000
	maxThreshold = 4_000_000_000
	maxLevels    = 10

	defaultBuckets  = 10
	defaultCooldown = time.Minute
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

// Defaults are the rules that apply when the file has none.
func Defaults() []Rule {
	return []Rule{
		{Name: "burst", Window: strict.Duration(time.Second), Threshold: new(int64(3))},
		{Name: "sustained", Window: strict.Duration(10 * time.Second), Threshold: new(int64(25))},
	}
}

// List is rules that apply together.
type List []Rule

// Validate checks each rule, and that no two have one name.
func (l List) Validate() error {
	if len(l) > MaxRules {
		return strict.Errorf("", "%d rules; the limit is %d", len(l), MaxRules)
	}
	for i, rule := range l {
		if err := rule.Validate(); err != nil {
			return strict.At("", i, err)
		}
		if slices.ContainsFunc(l[:i], func(earlier Rule) bool { return earlier.Name == rule.Name }) {
			return strict.At("", i, strict.Errorf("name", "another rule is already named %q", rule.Name))
		}
	}
	return nil
}

// Validate blames the first field that is wrong.
func (r *Rule) Validate() error {
	if !namePattern.MatchString(r.Name) {
		return strict.Errorf("name", "a rule needs a name of up to 64 letters, digits, dots, dashes and underscores")
	}
	for _, check := range []func() error{r.validateCounting, r.validateThresholds, r.validateLevels, r.validateAlerting} {
		if err := check(); err != nil {
			return err
		}
	}
	return strict.In("when", r.When.validate())
}

func (r *Rule) validateCounting() error {
	switch {
	case r.Window.Std() < minWindow || r.Window.Std() > maxWindow:
		return strict.Errorf("window", "a rule needs a window from 100ms to 24h")
	case r.Buckets != 0 && (r.Buckets < 2 || r.Buckets > maxBuckets):
		return strict.Errorf("buckets", "must be from 2 to %d", maxBuckets)
	case r.Grouping().Has(ByNetwork):
		return strict.Errorf("per", "network is only for distinct; use ip")
	case !slices.Contains([]Dimension{0, ByNetwork, ByAddress, ByRoute, ByKey}, r.Distinct):
		return strict.Errorf("distinct", "want network, ip, route or key")
	case r.Grouping().Has(r.Distinct) || r.Distinct == ByNetwork && r.Grouping().Has(ByAddress):
		return strict.Errorf("distinct", "each subject has only one %s; change per or distinct", r.Distinct)
	case r.Ratio == nil:
		return nil
	case r.Distinct != 0:
		return strict.Errorf("ratio", "a rule has a ratio or distinct, not both")
	case r.Ratio.Over <= 0 || r.Ratio.Over >= whole:
		return strict.Errorf("ratio.over", "must be between 0%% and 100%%")
	case r.Clear != nil || r.Levels != nil:
		return strict.Errorf("ratio", "a ratio rule has no clear or levels")
	}
	return nil
}

func (r *Rule) validateThresholds() error {
	per := r.Grouping()
	switch {
	case r.Threshold == nil && r.Thresholds.empty():
		return strict.Errorf("threshold", "a rule needs a threshold")
	case len(r.Thresholds.Key) > 0 && !per.Has(ByKey):
		return strict.Errorf("thresholds.key", "needs a rule that counts per key")
	case !r.Thresholds.empty() && !per.Has(ByKey|ByCustomer):
		return strict.Errorf("thresholds", "needs a rule that counts per key or per customer")
	case r.Clear != nil && (r.Threshold == nil || *r.Clear < 0 || *r.Clear > *r.Threshold):
		return strict.Errorf("clear", "must be from 0 to the rule's threshold")
	}
	limit := int64(maxThreshold)
	if r.Distinct != 0 {
		limit = counters.MaxMembers - 1
	}
	for field, threshold := range r.everyThreshold() {
		if threshold < 0 || threshold > limit || r.highestLevel().of(threshold) > limit {
			return strict.Errorf(field, "must be from 0 to %d, at every level", limit)
		}
	}
	return nil
}

func (r *Rule) validateLevels() error {
	if r.Levels != nil && (len(r.Levels) == 0 || len(r.Levels) > maxLevels) {
		return strict.Errorf("levels", "want from 1 to %d levels", maxLevels)
	}
	for i, level := range r.Levels {
		if level.At <= 0 {
			return strict.At("levels", i, strict.Errorf("at", "a level needs a share of the threshold, such as 80%%"))
		}
		if slices.ContainsFunc(r.Levels[:i], func(earlier Level) bool { return earlier.At == level.At }) {
			return strict.At("levels", i, errors.New("another level has the same share"))
		}
	}
	return nil
}

func (r *Rule) validateAlerting() error {
	if r.Repeat != 0 && r.Repeat.Std() < time.Second {
		return strict.Errorf("repeat", "must be 1s or more")
	}
	if link, err := url.Parse(r.Runbook); r.Runbook != "" && (err != nil || link.Scheme != "http" && link.Scheme != "https") {
		return strict.Errorf("runbook", "want an http or https URL")
	}
	return nil
}

// Grouping is Per as one value, with its default.
func (r *Rule) Grouping() (per Dimension) {
	if r.Per == nil {
		return ByKey
	}
	for _, dimension := range r.Per {
		per |= dimension
	}
	return per
}

func (r *Rule) levels() []Level {
	if r.Levels == nil {
		return []Level{{At: whole}}
	}
	return r.Levels
}

func (r *Rule) highestLevel() (highest Share) {
	for _, level := range r.levels() {
		highest = max(highest, level.At)
	}
	return highest
}

// Needs gives the fields of a request that the rule reads.
func (r *Rule) Needs() Needs {
	needs := (r.Grouping() | r.Distinct).needs() | r.When.needs() | r.Exempt.needs()
	if r.Ratio != nil {
		needs |= NeedsStatus
	}
	return needs
}

// ValidateAgainst checks the rules' use of channels and of the plans table, which are set elsewhere.
// A nil channel function allows any name.
func (l List) ValidateAgainst(channel func(name string) error, hasPlans bool) error {
	for i := range l {
		if err := l[i].validateAgainst(channel, hasPlans); err != nil {
			return strict.At("", i, err)
		}
	}
	return nil
}

func (r *Rule) validateAgainst(channel func(name string) error, hasPlans bool) error {
	usesPlans := r.Grouping().Has(ByCustomer) ||
		len(r.Thresholds.Plan)+len(r.Thresholds.Customer)+len(r.Exempt.Plan)+len(r.Exempt.Customer) > 0
	if usesPlans && !hasPlans {
		return errors.New("it uses customers or plans, but no plans file is set")
	}
	if channel == nil {
		return nil
	}
	validate := func(names []string) error {
		for i, name := range names {
			if err := channel(name); err != nil {
				return strict.At("notify", i, err)
			}
		}
		return nil
	}
	for i, level := range r.Levels {
		if err := validate(level.Notify); err != nil {
			return strict.At("levels", i, err)
		}
	}
	return validate(r.Notify)
}
