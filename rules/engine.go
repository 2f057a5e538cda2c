package rules

// Set is the rules that apply to a request.
type Set struct{ needs Needs }

// Needs gives the fields that the set's rules read.
func (s *Set) Needs() Needs { return s.needs }
