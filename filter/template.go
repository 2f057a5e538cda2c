package filter

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var variable = regexp.MustCompile(`^([^{}]*)\{\w[\w-]*(\.\.\.)?\}([^{}]*)$`)

// Template is a path whose {name} parts match any text within one segment. A last segment of {name...}
// matches all the rest.
type Template struct {
	text  string
	parts []part
}

// part is one segment of a template. A literal has only a prefix.
type part struct {
	prefix, suffix string
	variable, rest bool
}

// UnmarshalText reads a template.
func (t *Template) UnmarshalText(text []byte) error {
	read := Template{text: string(text)}
	if !strings.HasPrefix(read.text, "/") || strings.ContainsAny(read.text, "?#;") || len(text) > MaxRoute {
		return fmt.Errorf("want a path such as /v1/orders/{id}, with no query and at most %d bytes", MaxRoute)
	}
	segments := strings.FieldsFunc(read.text, func(c rune) bool { return c == '/' })
	for i, segment := range segments {
		p, err := parsePart(segment)
		if err != nil {
			return err
		}
		if p.rest && (i < len(segments)-1 || p.prefix+p.suffix != "") {
			return errors.New("{name...} must be the whole of the last segment")
		}
		read.parts = append(read.parts, p)
	}
	*t = read
	return nil
}

func parsePart(segment string) (part, error) {
	normal := func(text string) string { return string(appendSegment(nil, text)) }
	if found := variable.FindStringSubmatch(segment); found != nil {
		return part{prefix: normal(found[1]), suffix: normal(found[3]), variable: true, rest: found[2] != ""}, nil
	}
	if strings.ContainsAny(segment, "{}*") || segment[0] == ':' {
		return part{}, fmt.Errorf("in %q: write one {name} for a part that varies, or {name...} for the rest of the path", segment)
	}
	return part{prefix: normal(segment)}, nil
}

// MarshalText writes what UnmarshalText reads.
func (t Template) MarshalText() ([]byte, error) { return []byte(t.text), nil }

// node is a tree of templates, so that a match costs the path's depth however many there are.
type node struct {
	part
	literals  map[string]*node
	variables []*node // most specific first
	template  string  // the one that ends here
}

func newTree(templates []Template) *node {
	if len(templates) == 0 {
		return nil
	}
	root := &node{}
	for _, template := range templates {
		at := root
		for _, p := range template.parts {
			at = at.child(p)
		}
		if at.template == "" {
			at.template = template.text
		}
	}
	return root
}

func (n *node) child(p part) *node {
	if !p.variable {
		if n.literals == nil {
			n.literals = map[string]*node{}
		}
		if n.literals[p.prefix] == nil {
			n.literals[p.prefix] = &node{}
		}
		return n.literals[p.prefix]
	}
	if i := slices.IndexFunc(n.variables, func(other *node) bool { return other.part == p }); i >= 0 {
		return n.variables[i]
	}
	added := &node{part: p}
	n.variables = append(n.variables, added)
	slices.SortStableFunc(n.variables, func(a, b *node) int { return b.specificity() - a.specificity() })
	return added
}

func (p part) specificity() int {
	if p.rest {
		return -1
	}
	return len(p.prefix) + len(p.suffix)
}

// match takes a normal path without its outer slashes. It visits no node twice.
func (n *node) match(path string) string {
	if path == "" && n.template != "" {
		return n.template
	}
	segment, rest := cut(path, '/')
	if next := n.literals[segment]; next != nil {
		if template := next.match(rest); template != "" {
			return template
		}
	}
	for _, next := range n.variables {
		if next.rest {
			return next.template
		}
		if len(segment) > next.specificity() && strings.HasPrefix(segment, next.prefix) && strings.HasSuffix(segment, next.suffix) {
			if template := next.match(rest); template != "" {
				return template
			}
		}
	}
	return ""
}
