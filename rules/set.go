package rules

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"sync"

	"github.com/ratewatch/ratewatch/counters"
)

// Set is the rules that apply to a request, arranged so that each subject is looked up once and each
// counter moved once. It never changes.
type Set struct {
	groups   []*group
	limits   []*limit
	needs    Needs
	accounts Accounts
}

// Needs gives the fields that the set's rules read.
func (s *Set) Needs() Needs { return s.needs }

// group is the rules with one `per`. They share a subject's entry.
type group struct {
	per    Dimension
	table  *counters.Table
	meters []*meter

	// The meters again, so that a request never visits those of other routes.
	anyRoute []*meter
	byRoute  map[string][]*meter
}

func (g *group) index() {
	g.byRoute = map[string][]*meter{}
	for _, m := range g.meters {
		if m.when.Route == nil {
			g.anyRoute = append(g.anyRoute, m)
		}
		for _, route := range m.when.Route {
			g.byRoute[route] = append(g.byRoute[route], m)
		}
	}
}

// metersOf visits the meters that a request to a route may move.
func (g *group) metersOf(route string) iter.Seq[*meter] {
	return func(yield func(*meter) bool) {
		for _, meters := range [...][]*meter{g.anyRoute, g.byRoute[route]} {
			for _, m := range meters {
				if !yield(m) {
					return
				}
			}
		}
	}
}

// meter is one meaning of "count". Rules that differ only in what they make of the count share it.
type meter struct {
	*measure
	limits []*limit
	keep   int // distinct values to remember
}

// measure is what a rule counts, and where.
type measure struct {
	table    *counters.Table
	counter  *counters.Counter
	failing  *counters.Counter // for a ratio; counter then has one more, partial bucket
	statuses []Status          // that are failing
	stage    Stage
	requires Dimension
	distinct Dimension
	filtered bool
	when     When
	exempt   *exemptions // requests that are not counted
	survey   *survey
}

// limit is a rule ready to judge.
type limit struct {
	*measure
	rule     *Rule
	checks   []*Check
	excused  *exemptions // subjects that are counted but not judged
	lowest   Share       // level
	activity *activity
	doubts   func() []string // worked out when first asked for, since no request may wait for that
}

// origin is where a rule came from.
type origin struct {
	envoy     bool
	route     string
	keySource string
}

func (o origin) scope() string {
	if o.envoy {
		return "envoy:" + o.route
	}
	return "file"
}

func newSet(limits []*limit, accounts Accounts) *Set {
	set := &Set{limits: limits, accounts: accounts}
	for _, l := range limits {
		set.needs |= l.rule.Needs()
		g := findOrAdd(&set.groups, func(g *group) bool { return g.table == l.table }, &group{per: l.rule.Grouping(), table: l.table})
		m := findOrAdd(&g.meters, func(m *meter) bool { return m.counter == l.counter }, &meter{measure: l.measure})
		m.limits = append(m.limits, l)
		for _, threshold := range l.rule.everyThreshold() {
			m.keep = max(m.keep, int(min(l.rule.highestLevel().of(threshold)+1, counters.MaxMembers)))
		}
	}
	for _, g := range set.groups {
		g.index()
	}
	return set
}

func findOrAdd[T any](list *[]*T, is func(*T) bool, fresh *T) *T {
	if i := slices.IndexFunc(*list, is); i >= 0 {
		return (*list)[i]
	}
	*list = append(*list, fresh)
	return fresh
}

// compile expects valid rules, and the engine's lock.
func (e *Engine) compile(list List, from origin, accounts Accounts) []*limit {
	limits := make([]*limit, len(list))
	for i := range list {
		rule, from := &list[i], from
		if rule.Scope == scopeAll {
			from.route = ""
		}
		excused, uncounted := rule.Exempt.split(rule.Grouping())
		l := &limit{measure: e.newMeasure(rule, from, uncounted), rule: rule, excused: excused.compile(), lowest: maxShare}
		for _, level := range rule.levels() {
			l.checks = append(l.checks, newCheck(rule, level, from))
			l.lowest = min(l.lowest, level.At)
		}
		l.doubts = sync.OnceValue(func() []string { return rule.doubts(accounts) })
		l.activity = remembered(e.activities, l.activityID())
		limits[i] = l
	}
	// Of rules that share a survey, the shortest cooldown has the most episodes, so it is set last.
	for _, l := range slices.SortedFunc(slices.Values(limits), func(a, b *limit) int { return cmp.Compare(b.checks[0].Cooldown, a.checks[0].Cooldown) }) {
		l.survey.forgetAfter(l.checks[0].Cooldown.Std())
	}
	return limits
}

func (l *limit) activityID() uint64 { return l.checks[0].ID ^ l.counter.Hash }

func remembered[T any](all map[uint64]*T, id uint64) *T {
	if all[id] == nil {
		all[id] = new(T)
	}
	return all[id]
}

func (e *Engine) newMeasure(rule *Rule, from origin, uncounted Exempt) *measure {
	per := rule.Grouping()
	m := &measure{
		table: e.table(per), stage: Started, requires: per | rule.Distinct, distinct: rule.Distinct,
		filtered: rule.When.needs() != 0, when: rule.When.canonical(),
	}
	if rule.Needs().Has(NeedsStatus) {
		m.stage = Answered
	}
	spec := counters.Spec{Width: int64(rule.Window)}
	if rule.Distinct == 0 {
		spec.Buckets = cmp.Or(rule.Buckets, defaultBuckets)
		spec.Width /= spec.Buckets
	}
	when, _ := json.Marshal(m.when) // strings always encode
	meaning := []string{from.scope(), rule.Window.String(), strconv.FormatInt(spec.Buckets, 10), per.String(), string(when), rule.Distinct.String()}
	if rule.Needs().Has(NeedsKey) {
		meaning = append(meaning, from.keySource)
	}
	if m.exempt = uncounted.compile(); m.exempt != nil {
		meaning = append(meaning, uncounted.meaning())
	}
	if rule.Ratio != nil {
		if m.statuses = sortedStatuses(rule.Ratio.Status); m.statuses == nil {
			m.statuses = []Status{{500, 599}}
		}
		meaning = append(meaning, fmt.Sprint("failing", m.statuses))
		spec.Hash = digest(meaning...)
		m.failing = m.table.Counter(spec)
		meaning = append(meaning, "total")
		spec.Buckets++
	}
	spec.Hash = digest(meaning...)
	m.counter = m.table.Counter(spec)
	m.survey = remembered(e.surveys, spec.Hash)
	return m
}
