package backtest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

// Limits of one case.
const (
	maxCaseRequests = 1_000_000
	maxExpected     = 1000
	maxCaseTime     = 365 * day
)

// caseStart is a midnight, and so the start of a bucket for any usual window.
var caseStart = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// Suite is a file of cases.
type Suite struct {
	// Cases each begin with no counts and no alerts.
	Cases []Case `yaml:"cases"`
}

// Case says that this traffic gives those alerts and no others.
type Case struct {
	// Name identifies the case in results.
	Name string `yaml:"name"`
	// Traffic is series of requests, which may overlap.
	Traffic []Series `yaml:"traffic"`
	// Alerts lists every alert that must fire; [] says that none may.
	Alerts []Expected `yaml:"alerts"`
}

// Series is requests at a steady pace. In key, ip, path and the values of headers, {n} is the request's
// number, from 1.
type Series struct {
	// At is when the first comes. The default is 0s.
	At strict.Duration `yaml:"at"`
	// Count is how many there are. The default is 1.
	Count *int `yaml:"count"`
	// Every is the time between them. The default is 0s.
	Every strict.Duration `yaml:"every"`
	// Key is a key, or a fingerprint with its sha256: prefix. The default is what key.from finds.
	Key string `yaml:"key"`
	// IP is the client's address.
	IP string `yaml:"ip"`
	// Method defaults to GET.
	Method string `yaml:"method"`
	// Host is the authority.
	Host string `yaml:"host"`
	// Path may have a query. The default is /.
	Path string `yaml:"path"`
	// Route is as x-ratewatch-route. The default is what the path gives.
	Route string `yaml:"route"`
	// Status defaults to 200.
	Status int `yaml:"status"`
	// Headers are where key.from looks.
	Headers map[string]string `yaml:"headers"`
}

// Validate refuses a file that would check nothing.
func (s *Suite) Validate() error {
	if len(s.Cases) == 0 {
		return strict.Errorf("cases", "the file has no cases")
	}
	for i := range s.Cases {
		if err := s.Cases[i].validate(); err != nil {
			return strict.At("cases", i, err)
		}
	}
	return nil
}

func (c *Case) validate() error {
	switch {
	case c.Name == "":
		return strict.Errorf("name", "a case needs a name")
	case len(c.Traffic) == 0:
		return strict.Errorf("traffic", "a case needs traffic")
	case c.Alerts == nil:
		return strict.Errorf("alerts", "list the alerts that must fire, or write [] for none")
	case len(c.Alerts) > maxExpected:
		return strict.Errorf("alerts", "more than %d", maxExpected)
	}
	room := maxCaseRequests
	for i := range c.Traffic {
		if err := c.Traffic[i].validate(room); err != nil {
			return strict.At("traffic", i, err)
		}
		room -= c.Traffic[i].count()
	}
	for i := range c.Alerts {
		if err := c.Alerts[i].validate(); err != nil {
			return strict.At("alerts", i, err)
		}
	}
	return nil
}

func (s *Series) validate(room int) error {
	switch {
	case s.count() < 1 || s.count() > room:
		return strict.Errorf("count", "must be 1 or more, and a case has at most %d requests", maxCaseRequests)
	case float64(s.At)+float64(s.Every)*float64(s.count()-1) > float64(maxCaseTime):
		return errors.New("a case lasts a year at most")
	case s.Status != 0 && (s.Status < 100 || s.Status > 599):
		return strict.Errorf("status", "must be from 100 to 599")
	case s.Path != "" && !strings.HasPrefix(s.Path, "/"):
		return strict.Errorf("path", "must begin with /")
	}
	for n := 1; s.IP != "" && n <= s.count(); n++ {
		if ip := numbered(s.IP, n); !filter.ParseAddress(ip).IsValid() {
			return strict.Errorf("ip", "%q is not an address", ip)
		}
	}
	return validateKey(numbered(s.Key, 1))
}

func (s *Series) count() int { return *cmp.Or(s.Count, new(1)) }

func numbered(text string, n int) string { return strings.ReplaceAll(text, "{n}", strconv.Itoa(n)) }

const fingerprintPrefix = "sha256:"

func validateKey(text string) error {
	if _, err := rules.ParseKey(text); strings.HasPrefix(text, fingerprintPrefix) {
		return strict.In("key", err)
	}
	return nil
}

func keyOf(text string, f *filter.Filter) rules.Key {
	if key, err := rules.ParseKey(text); err == nil && strings.HasPrefix(text, fingerprintPrefix) {
		return key
	}
	return f.Fingerprint(text)
}

// send gives the case's requests in time order, and in the file's order where times are equal.
func (c *Case) send(f *filter.Filter, needs rules.Needs, visit func(*rules.Request)) {
	type due struct {
		at     time.Duration
		series *Series
		n      int
	}
	var schedule []due
	for i := range c.Traffic {
		for series, n := &c.Traffic[i], 1; n <= series.count(); n++ {
			schedule = append(schedule, due{series.At.Std() + series.Every.Std()*time.Duration(n-1), series, n})
		}
	}
	slices.SortStableFunc(schedule, func(a, b due) int { return cmp.Compare(a.at, b.at) })
	var reader filter.Reader
	for _, next := range schedule {
		request := rules.Request{Time: caseStart.Add(next.at).UnixNano(), Stage: rules.Whole, Status: cmp.Or(next.series.Status, 200)}
		reader.Read(f, nil, needs, next.series.raw(next.n), &request)
		request.Key = cmp.Or(keyOf(numbered(next.series.Key, next.n), f), request.Key)
		visit(&request)
	}
}

func (s *Series) raw(n int) *filter.Raw {
	raw := &filter.Raw{
		Method: strings.ToUpper(cmp.Or(s.Method, "GET")), Authority: s.Host, Target: numbered(cmp.Or(s.Path, "/"), n), Peer: numbered(s.IP, n), Route: s.Route,
	}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		raw.Headers = append(raw.Headers, filter.Header{Name: strings.ToLower(name), Value: numbered(s.Headers[name], n)})
	}
	return raw
}

// Result is a case's verdict. It passed if it has no failures.
type Result struct {
	Name     string   `json:"name"`
	Failures []string `json:"failures"`
}

// Run plays a valid case until every alert has resolved.
func (c *Case) Run(setup Setup, f *filter.Filter) Result {
	t := newTally(setup, MaxListed)
	c.send(f, t.run.FileRules().Needs(), t.run.observe)
	report := t.finish(t.run.last + int64(20*maxCaseTime)) // longer than any cooldown
	result := Result{Name: c.Name, Failures: compare(c.Alerts, report.Alerts, f)}
	for i, expected := range c.Alerts {
		if !slices.ContainsFunc(setup.Rules, func(rule rules.Rule) bool { return rule.Name == expected.Rule }) {
			result.Failures = append(result.Failures, fmt.Sprintf("alerts[%d]: the configuration has no rule named %q", i, expected.Rule))
		}
	}
	return result
}
