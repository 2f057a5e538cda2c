// Package harness runs the built binary as its users do: behind real Envoy, with an upstream and a
// webhook receiver. Everything listens on loopback and ends with its test. A test may start any
// number of each part.
package harness

import (
	"net"
	"net/http"
	"time"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

// T is a test, a benchmark or the demo.
type T = testenv.T

// patience bounds every wait. It is long because it matters only when a test fails.
const patience = time.Minute

// Await polls check until it returns nil, and fails with its last error if a minute passes first.
func Await(t T, check func() error) {
	t.Helper()
	AwaitFor(t, patience, check)
}

// AwaitFor is Await with another limit.
func AwaitFor(t T, limit time.Duration, check func() error) {
	t.Helper()
	start := time.Now()
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > limit {
			t.Fatalf("after %s: %v", limit, err)
		}
		time.Sleep(min(5*time.Millisecond+time.Since(start)/10, 100*time.Millisecond))
	}
}

// Listen opens a TCP port on loopback until the test ends.
func Listen(t T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Serve serves HTTP until the test ends, and returns the address.
func Serve(t T, handler http.HandlerFunc) string {
	t.Helper()
	listener, server := Listen(t), &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // it ends only when closed
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
