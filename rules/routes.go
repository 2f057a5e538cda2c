package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratewatch/ratewatch/internal/strict"
)

const (
	maxRouteSets  = 4096
	maxRouteBytes = 64 << 10
	// routeIdle is how long, beyond its longest window, an unused version of a route's rules is kept.
	routeIdle = int64(10 * time.Minute)
	// rollout is how long an old version must be silent, while a new one is used, to count as replaced.
	rollout = int64(30 * time.Second)
)

var (
	errTooManyRoutes = fmt.Errorf("more than %d different sets of rules are in use", maxRouteSets)
	errRulesTooLong  = fmt.Errorf("the rules are longer than %d bytes", maxRouteBytes)
)

// routeKey is what Envoy sent, as it sent it.
type routeKey struct{ route, keySource, text string }

// routeRules is one version of the rules that Envoy's configuration gives a route.
type routeRules struct {
	key routeKey
	own []*limit
	set *Set // own, and the file's rules of other names
	err error
	use *use
}

type use struct {
	recent   atomic.Bool // since the last tick; a flag spares requests the clock
	last     atomic.Int64
	replaced atomic.Bool // by a version that its route has been using instead
}

// RouteRules gives the set for a request that Envoy marked with a route name or rules, either of which
// may be empty, given the key source in effect there. The same bad text gives the same error value. The arguments are not kept.
func (e *Engine) RouteRules(route, keySource, text string) (*Set, error) {
	current := e.loaded.Load()
	if text == "" {
		// Still remember a route that had rules, since that is how their removal shows.
		if keySource = ""; route == "" || len(current.routes) == 0 {
			return current.set, nil
		}
	}
	if len(route)+len(text) > maxRouteBytes {
		return nil, errRulesTooLong
	}
	rules := current.routes[routeKey{route, keySource, text}]
	if rules == nil {
		switch {
		case len(current.routes) < maxRouteSets:
			rules = e.addRoute(routeKey{strings.Clone(route), strings.Clone(keySource), strings.Clone(text)})
		case text != "":
			return nil, errTooManyRoutes
		default:
			return current.set, nil
		}
	}
	if !rules.use.recent.Load() {
		rules.use.recent.Store(true)
	}
	return rules.set, rules.err
}

func (e *Engine) addRoute(key routeKey) *routeRules {
	e.mu.Lock()
	defer e.mu.Unlock()
	next := e.loaded.Load()
	if next.routes[key] == nil {
		next = next.clone()
		next.routes[key] = e.compileRoute(next, key, &use{})
		next.routes[key].use.recent.Store(true)
		e.loaded.Store(next)
	}
	return next.routes[key]
}

func (e *Engine) compileRoute(in *loaded, key routeKey, used *use) *routeRules {
	rules := &routeRules{key: key, use: used}
	var list List
	if rules.err = strict.Decode([]byte(key.text), &list, nil); rules.err == nil {
		rules.err = list.ValidateAgainst(in.file.Channel, in.file.Accounts != nil)
	}
	if rules.err != nil {
		return rules
	}
	if rules.set = in.set; len(list) == 0 {
		return rules
	}
	rules.own = e.compile(list, origin{envoy: true, route: key.route, keySource: key.keySource}, in.file.Accounts)
	kept := slices.DeleteFunc(slices.Clone(in.set.limits), func(l *limit) bool { return rules.names(l.rule.Name) })
	rules.set = newSet(append(kept, rules.own...), in.file.Accounts)
	return rules
}

func (r *routeRules) names(rule string) bool {
	return slices.ContainsFunc(r.own, func(l *limit) bool { return l.rule.Name == rule })
}

func (r *routeRules) check(id uint64) *Check { return findCheck(r.own, id) }

func findCheck(limits []*limit, id uint64) *Check {
	for _, l := range limits {
		for _, check := range l.checks {
			if check.ID == id {
				return check
			}
		}
	}
	return nil
}

// routesOf gives the versions that can have a check of a scope, so that asking after every check does not visit
// every route for each.
func (l *loaded) routesOf(scope string) []*routeRules {
	l.indexing.Do(func() {
		l.byScope = map[string][]*routeRules{"": slices.Collect(maps.Values(l.routes))}
		for key, rules := range l.routes {
			if key.route != "" {
				l.byScope[key.route] = append(l.byScope[key.route], rules)
			}
		}
	})
	return l.byScope[scope]
}

// clone gives a copy whose routes may be changed.
func (l *loaded) clone() *loaded {
	return &loaded{file: l.file, set: l.set, routes: maps.Clone(l.routes)}
}

func (l *loaded) routesByUse() []*routeRules {
	return slices.SortedFunc(maps.Values(l.routes), func(a, b *routeRules) int {
		return cmp.Or(cmp.Compare(b.use.last.Load(), a.use.last.Load()), strings.Compare(a.key.text, b.key.text))
	})
}

// expireRoutes expects the lock.
func (e *Engine) expireRoutes(now int64) {
	next := e.loaded.Load().clone()
	maps.DeleteFunc(next.routes, func(_ routeKey, rules *routeRules) bool {
		if (rules.use.recent.Swap(false) || rules.use.last.Load() > now) && rules.use.last.Swap(now) == 0 {
			e.revision.Add(1)
		}
		keep := routeIdle
		for _, l := range rules.own {
			keep = max(keep, routeIdle+int64(l.rule.Window))
		}
		return now-rules.use.last.Load() > keep
	})
	e.loaded.Store(next)
	if next.markReplaced() {
		e.revision.Add(1)
	}
}

// markReplaced reports whether any mark changed.
func (l *loaded) markReplaced() (changed bool) {
	latest := map[string]int64{}
	for key, rules := range l.routes {
		if rules.err == nil {
			latest[key.route] = max(latest[key.route], rules.use.last.Load())
		}
	}
	for key, rules := range l.routes {
		replaced := rules.use.last.Load()+rollout < latest[key.route]
		changed = rules.use.replaced.Swap(replaced) != replaced || changed
	}
	return changed
}

// Current gives today's version of a check, or nil if its rule was removed or regrouped. Envoy never says
// that a rule is gone, so one from Envoy stands until its route has been seen for a while without it.
func (e *Engine) Current(check *Check) *Check {
	in := e.loaded.Load()
	if !check.FromEnvoy {
		return findCheck(in.set.limits, check.ID)
	}
	e.mu.Lock()
	with, without := e.startedAt, int64(0)
	e.mu.Unlock()
	current := check
	for _, rules := range in.routesOf(check.Scope) {
		last := rules.use.last.Load()
		if found := rules.check(check.ID); found != nil {
			if last > with || last == with && found == check {
				current, with = found, last
			}
		} else if rules.err == nil && rules.key.route == check.Scope && (check.Scope != "" || rules.names(check.Rule)) {
			without = max(without, last)
		}
	}
	if without > with+rollout {
		return nil
	}
	return current
}
