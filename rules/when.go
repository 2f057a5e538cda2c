package rules

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ratewatch/ratewatch/internal/strict"
)

// When selects requests. A request must match every field that is set, by any one of the field's values.
type When struct {
	// Route lists route names or templates, exactly as alerts show them.
	Route []string `yaml:"route" json:"route,omitempty"`
	// Path lists prefixes of the normalised path.
	Path []string `yaml:"path" json:"path,omitempty"`
	// Host lists host names without a port. *.example.com matches every name under example.com.
	Host []string `yaml:"host" json:"host,omitempty"`
	// Method lists HTTP methods.
	Method []string `yaml:"method" json:"method,omitempty"`
	// Status lists response codes or classes, such as 401 or 5xx.
	Status []Status `yaml:"status" json:"status,omitempty"`
}

// neverInPaths finds what normalising takes out of a path: bytes that need an escape, empty and dot segments,
// parameters, fragments, and escapes that are broken, in lower case, or of a letter, a digit or one of -._~
var neverInPaths = regexp.MustCompile(`[^\w.~!$&'()+,=:@/%-]|/\.{0,2}/|%(.?$|.?[^0-9A-F]|2[DE]|3[0-9]|[46][1-9A-F]|[57][0-9A]|5F|7E)`)

func (w *When) validate() error {
	for i, prefix := range w.Path {
		if !strings.HasPrefix(prefix, "/") || strings.ContainsAny(prefix, "?*{") {
			return strict.At("path", i, fmt.Errorf("%q is not a plain prefix such as /v1/orders; templates belong in routes", prefix))
		}
		if odd := neverInPaths.FindString(prefix); odd != "" {
			return strict.At("path", i, fmt.Errorf("%q would never match, since no normalised path has %q: write it as in /caf%%C3%%A9/menu", prefix, odd))
		}
	}
	for i, host := range w.Host {
		if name := strings.TrimPrefix(host, "*."); name == "" || strings.ContainsAny(name, "*/") || strings.Count(name, ":") == 1 {
			return strict.At("host", i, fmt.Errorf("%q is not a host name without a port, or *. and one", host))
		}
	}
	return nil
}

// canonical gives equal values for equal meanings.
func (w *When) canonical() When {
	tidy := func(values []string, spell func(string) string) (tidied []string) {
		for _, value := range values {
			tidied = append(tidied, spell(value))
		}
		slices.Sort(tidied)
		return slices.Compact(tidied)
	}
	return When{
		Route:  tidy(w.Route, strings.Clone),
		Path:   tidy(w.Path, strings.Clone),
		Host:   tidy(w.Host, strings.ToLower),
		Method: tidy(w.Method, strings.ToUpper),
		Status: sortedStatuses(w.Status),
	}
}

func sortedStatuses(statuses []Status) []Status {
	return slices.SortedFunc(slices.Values(statuses), func(a, b Status) int { return strings.Compare(a.String(), b.String()) })
}

func (w *When) needs() (needs Needs) {
	for need, values := range map[Needs]int{
		NeedsRoute: len(w.Route), NeedsPath: len(w.Path), NeedsHost: len(w.Host), NeedsMethod: len(w.Method), NeedsStatus: len(w.Status),
	} {
		if values > 0 {
			needs |= need
		}
	}
	return needs
}

// matches expects a canonical When, and leaves the route to group.metersOf.
func (w *When) matches(r *Request) bool {
	return (w.Status == nil || hasStatus(w.Status, r.Status)) &&
		(w.Method == nil || slices.Contains(w.Method, r.Method)) &&
		(w.Path == nil || slices.ContainsFunc(w.Path, func(prefix string) bool { return strings.HasPrefix(r.Path, prefix) })) &&
		(w.Host == nil || slices.ContainsFunc(w.Host, func(host string) bool {
			return host == r.Host || host[0] == '*' && strings.HasSuffix(r.Host, host[1:])
		}))
}
