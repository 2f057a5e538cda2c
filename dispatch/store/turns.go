package store

import (
	"context"
	"slices"
	"sync"
)

// promptStreak is how many prompt writers may pass a normal one, which a flood of API calls would otherwise starve.
const promptStreak = 8

// turns is a lock that goes to the most urgent waiter.
type turns struct {
	mu      sync.Mutex
	taken   bool
	streak  int
	waiting [priorities][]chan struct{}
}

func (t *turns) take(ctx context.Context, priority Priority) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t.mu.Lock()
	if !t.taken {
		t.taken = true
		t.mu.Unlock()
		return nil
	}
	turn := make(chan struct{})
	t.waiting[priority] = append(t.waiting[priority], turn)
	t.mu.Unlock()
	select {
	case <-turn:
		return nil
	case <-ctx.Done():
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if place := slices.Index(t.waiting[priority], turn); place >= 0 {
		t.waiting[priority] = slices.Delete(t.waiting[priority], place, place+1)
	} else {
		t.passLocked()
	}
	return ctx.Err()
}

func (t *turns) pass() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.passLocked()
}

func (t *turns) passLocked() {
	order := [...]Priority{Urgent, Prompt, Normal}
	if t.streak >= promptStreak {
		order = [...]Priority{Urgent, Normal, Prompt}
	}
	for _, priority := range order {
		if len(t.waiting[priority]) == 0 {
			continue
		}
		if t.streak++; priority == Normal {
			t.streak = 0
		}
		close(t.waiting[priority][0])
		t.waiting[priority] = t.waiting[priority][1:]
		return
	}
	t.taken, t.streak = false, 0
}
