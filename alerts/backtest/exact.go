package backtest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/rules"
)

// Accuracy compares ways of counting one rule with the exact count, at 100% of its threshold.
type Accuracy struct {
	Rule     string   `json:"rule"`
	Breaches int64    `json:"breaches"` // by the exact count
	Methods  []Method `json:"methods"`
}

// Method is the error of one way of counting.
type Method struct {
	Name     string `json:"name"`
	Breaches int64  `json:"breaches"`
	False    int64  `json:"false"`  // breaches that the exact count lacks
	Missed   int64  `json:"missed"` // breaches that only the exact count has
	// Error is the sum of the distances from the exact count, as a fraction of the sum of the exact counts.
	Error float64 `json:"error"`
}

// ownThreshold stands in for a rule's threshold in its probes, where a subject has none of its own.
const ownThreshold = math.MaxUint32

// comparison has the production engine select requests and count them in rings, by probes: copies of each
// rule with `clear: 0`, which makes them report every count. Only the exact count and the blend are done here.
type comparison struct {
	*counting
	rules   []*comparedRule
	probes  map[*rules.Check]probe
	leftOut []string
}

type probe struct {
	rule   *comparedRule
	method int
}

type comparedRule struct {
	Accuracy
	window    int64
	threshold *int64
	subjects  map[alerts.Key]*history
	sweptAt   int64
	request   int64   // the last counted
	exact     int64   // its count
	total     float64 // of all exact counts
}

// history is one subject's past.
type history struct {
	times             []int64 // in the window
	fixed             int64   // the number of the latest fixed window
	current, previous int64   // requests in it and in the one before
}

func newComparison(setup Setup) *comparison {
	c := &comparison{probes: map[*rules.Check]probe{}}
	var list rules.List
	var probes []probe
	for _, rule := range setup.Rules {
		if rule.Distinct != 0 || rule.Ratio != nil {
			c.leftOut = append(c.leftOut, fmt.Sprintf("Rule %s is not compared: only plain counts are.", rule.Name))
			continue
		}
		compared := &comparedRule{Rule: rule.Name, window: int64(rule.Window), threshold: rule.Threshold, subjects: map[alerts.Key]*history{}}
		for _, buckets := range slices.Compact(slices.Sorted(slices.Values([]int64{10, 100, cmp.Or(rule.Buckets, 10)}))) {
			probes = append(probes, probe{compared, len(compared.Methods)})
			compared.Methods = append(compared.Methods, Method{Name: fmt.Sprint(buckets, " buckets")})
			list = append(list, rules.Rule{
				Name: fmt.Sprint(rule.Name, "/", buckets), Window: rule.Window, Per: rule.Per, When: rule.When, Buckets: buckets,
				Threshold: new(int64(ownThreshold)), Thresholds: rule.Thresholds, Exempt: rule.Exempt, Clear: new(int64),
			})
		}
		compared.Methods = append(compared.Methods, Method{Name: "weighted blend"})
		c.rules = append(c.rules, compared)
	}
	c.counting = newCounting(setup, list, c.read)
	for i, info := range c.Rules() {
		c.probes[info.Checks[0]] = probes[i]
	}
	return c
}

func (c *comparison) read(reading rules.Reading) {
	p, threshold := c.probes[reading.Check], reading.Threshold
	rule := p.rule
	if threshold == ownThreshold {
		if rule.threshold == nil {
			return
		}
		threshold = *rule.threshold
	}
	if rule.request != c.requests {
		rule.request = c.requests
		past := rule.historyOf(alerts.Key{Subject: reading.SubjectID}, reading.Time)
		blend := past.add(reading.Time, rule.window)
		rule.exact = int64(len(past.times))
		if rule.total += float64(rule.exact); rule.exact > threshold {
			rule.Breaches++
		}
		rule.Methods[len(rule.Methods)-1].score(blend, rule.exact, threshold)
	}
	rule.Methods[p.method].score(float64(reading.Count), rule.exact, threshold)
}

// historyOf also forgets, once a window, the subjects that neither count can still see.
func (r *comparedRule) historyOf(subject alerts.Key, now int64) *history {
	if now-r.sweptAt > r.window {
		r.sweptAt = now
		kept := maps.All(r.subjects)
		r.subjects = map[alerts.Key]*history{} // a map never shrinks, and one burst must not slow every later sweep
		for key, past := range kept {
			if now/r.window-past.fixed <= 1 {
				r.subjects[key] = past
			}
		}
	}
	past := r.subjects[subject]
	if past == nil {
		past = &history{}
		r.subjects[subject] = past
	}
	return past
}

// add gives the weighted blend: this fixed window's count, and as much of the last one's as the sliding
// window still covers if its requests were evenly spread.
func (h *history) add(now, window int64) float64 {
	for len(h.times) > 0 && h.times[0] <= now-window {
		h.times = h.times[1:]
	}
	h.times = append(h.times, now)
	switch fixed := now / window; fixed - h.fixed {
	case 0:
	case 1:
		h.fixed, h.previous, h.current = fixed, h.current, 0
	default:
		h.fixed, h.previous, h.current = fixed, 0, 0
	}
	h.current++
	return float64(h.current) + float64(h.previous)*float64(window-now%window)/float64(window)
}

func (m *Method) score(estimate float64, exact, threshold int64) {
	m.Error += math.Abs(estimate - float64(exact))
	switch breach := estimate > float64(threshold); {
	case breach && exact > threshold:
		m.Breaches++
	case breach:
		m.Breaches++
		m.False++
	case exact > threshold:
		m.Missed++
	}
}

func (c *comparison) results() (results []Accuracy) {
	for _, rule := range c.rules {
		for i := range rule.Methods {
			rule.Methods[i].Error /= max(1, rule.total)
		}
		results = append(results, rule.Accuracy)
	}
	return results
}
