package main

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
)

// session stands in for a test, so that the demo can use the tests' harness.
type session struct {
	ctx      context.Context // ends on Ctrl-C
	cleanups []func()
	failed   atomic.Bool
}

func (s *session) Helper()          {}
func (s *session) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }
func (s *session) Failed() bool     { return s.failed.Load() }

func (s *session) Logf(format string, args ...any) {
	if s.ctx.Err() == nil {
		fmt.Printf(format+"\n", args...)
	}
}

// Fatalf is silent after Ctrl-C, which also reaches the programs that the demo waits for.
func (s *session) Fatalf(format string, args ...any) {
	if s.ctx.Err() == nil {
		s.failed.Store(true)
		fmt.Fprintf(os.Stderr, "demo: "+format+"\n", args...)
	}
	s.end()
}

// end stops every program, removes every folder, and exits.
func (s *session) end() {
	for len(s.cleanups) > 0 {
		last := s.cleanups[len(s.cleanups)-1]
		s.cleanups = s.cleanups[:len(s.cleanups)-1]
		last()
	}
	if s.Failed() {
		os.Exit(1)
	}
	os.Exit(0)
}
