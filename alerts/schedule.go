package alerts

// schedule is a heap of episodes by when they are next due, but with new breaches first, so that a backlog of
// other changes never holds one up.
type schedule []*episode

func (s *schedule) Len() int { return len(*s) }

func (s *schedule) Less(i, j int) bool {
	a, b := (*s)[i], (*s)[j]
	if a.fresh != b.fresh {
		return a.fresh
	}
	return a.due < b.due
}

func (s *schedule) Swap(i, j int) {
	episodes := *s
	episodes[i], episodes[j] = episodes[j], episodes[i]
	episodes[i].index, episodes[j].index = i, j
}

func (s *schedule) Push(item any) {
	if e, ok := item.(*episode); ok {
		e.index = len(*s)
		*s = append(*s, e)
	}
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	e := (*s)[last]
	(*s)[last], e.index = nil, -1
	*s = (*s)[:last]
	return e
}
