package backtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

// maxUnexpected is how many of the alerts that a case did not expect are named.
const maxUnexpected = 20

// Expected is one alert. A field that is left out matches anything.
type Expected struct {
	// Rule is the rule's name. It is required.
	Rule string `yaml:"rule"`
	// Key is a key, or a fingerprint with its sha256: prefix.
	Key string `yaml:"key"`
	// IP is an address, or an IPv6 /64.
	IP rules.Address `yaml:"ip"`
	// Route is as alerts show it.
	Route string `yaml:"route"`
	// Customer is from the plans table.
	Customer string `yaml:"customer"`
	// Level is one of the rule's levels, such as 80%.
	Level rules.Share `yaml:"level"`
	// Lane is critical, bulk or low.
	Lane rules.Lane `yaml:"lane"`
	// At is when it fires.
	At *strict.Duration `yaml:"at"`
	// ResolvedAt is when it resolves.
	ResolvedAt *strict.Duration `yaml:"resolved_at"`
}

func (e *Expected) validate() error {
	if e.Rule == "" {
		return strict.Errorf("rule", "an alert needs the name of its rule")
	}
	return validateKey(e.Key)
}

// pattern gives the alert with a zero in each field that may be anything.
func (e *Expected) pattern(f *filter.Filter) Alert {
	at := func(offset *strict.Duration) time.Time {
		if offset == nil {
			return time.Time{}
		}
		return caseStart.Add(offset.Std())
	}
	return Alert{
		Rule: e.Rule, Level: e.Level, Lane: e.Lane, FiredAt: at(e.At), ResolvedAt: at(e.ResolvedAt),
		Subject: rules.Subject{Key: keyOf(e.Key, f), Address: e.IP, Route: e.Route, Customer: e.Customer},
	}
}

func (a *Alert) fits(pattern *Alert) bool {
	subject, wanted := &a.Subject, &pattern.Subject
	return a.Rule == pattern.Rule && agrees(a.Level, pattern.Level) && agrees(a.Lane, pattern.Lane) &&
		agrees(a.FiredAt, pattern.FiredAt) && agrees(a.ResolvedAt, pattern.ResolvedAt) && // all are in UTC
		agrees(subject.Key, wanted.Key) && agrees(subject.Address, wanted.Address) &&
		agrees(subject.Route, wanted.Route) && agrees(subject.Customer, wanted.Customer)
}

func agrees[T comparable](value, wanted T) bool {
	var anything T
	return wanted == anything || value == wanted
}

// compare names the expected alerts that did not fire, and those that fired and were not expected.
func compare(expected []Expected, fired []Alert, f *filter.Filter) []string {
	failures := []string{}
	p := pairing{fired: fired, owners: slices.Repeat([]int{-1}, len(fired))}
	for i := range expected {
		if p.patterns = append(p.patterns, expected[i].pattern(f)); !p.place(i, make([]bool, len(fired))) {
			failures = append(failures, fmt.Sprintf("alerts[%d] did not fire: %s", i, p.patterns[i].inCase()))
		}
	}
	var unexpected int64
	for i, owner := range p.owners {
		if owner >= 0 {
			continue
		}
		if unexpected++; unexpected <= maxUnexpected {
			failures = append(failures, "not expected: "+fired[i].inCase())
		}
	}
	if unexpected > maxUnexpected {
		failures = append(failures, "not expected: "+count(unexpected-maxUnexpected, "more alert"))
	}
	return failures
}

// pairing gives each pattern an alert of its own.
type pairing struct {
	patterns, fired []Alert
	owners          []int // the pattern of each alert, or -1
}

// place moves an earlier pattern to another alert if it must, so that a loose pattern does not take the only
// alert that fits a precise one.
func (p *pairing) place(pattern int, tried []bool) bool {
	for _, taken := range []bool{false, true} {
		for i := range p.fired {
			if tried[i] || (p.owners[i] >= 0) != taken || !p.fired[i].fits(&p.patterns[pattern]) {
				continue
			}
			if tried[i] = true; !taken || p.place(p.owners[i], tried) {
				p.owners[i] = pattern
				return true
			}
		}
	}
	return false
}

// inCase describes an alert or a pattern with times as a case writes them.
func (a *Alert) inCase() string {
	text := a.name()
	if a.Subject != (rules.Subject{}) {
		text += " for " + a.Subject.String()
	}
	if a.Lane != "" {
		text += ", lane " + string(a.Lane)
	}
	if !a.FiredAt.IsZero() {
		text += ", at " + strict.Duration(a.FiredAt.Sub(caseStart)).String()
	}
	if !a.ResolvedAt.IsZero() {
		text += ", resolved at " + strict.Duration(a.ResolvedAt.Sub(caseStart)).String()
	}
	return text
}
