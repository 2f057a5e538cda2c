// Package testenv gives tests, benchmarks and the demo real programs to run
// against. A missing program is installed by scripts/tool, or fails the test.
package testenv

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// T is the part of testing.TB that this package uses, so that a program such
// as the demo can supply its own.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
}

// Found at start, before any test changes the working directory.
var root, errRoot = findRoot()

func findRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "scripts", "tool")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("run this inside a checkout of ratewatch")
}

// Root returns the folder of the checkout.
func Root(t T) string {
	t.Helper()
	must(t, errRoot)
	return root
}

// Envoy returns the path of Envoy. ENVOY and ENVOY_VERSION choose which.
func Envoy(t T) string { t.Helper(); return Tool(t, "envoy") }

// EnvoyVersion returns the path of an Envoy listed in scripts/envoy.sha256.
func EnvoyVersion(t T, version string) string { t.Helper(); return Tool(t, "envoy@"+version) }

// Chromium returns the path of Chromium.
func Chromium(t T) string { t.Helper(); return Tool(t, "chromium") }

// Alertmanager returns the path of Alertmanager.
func Alertmanager(t T) string { t.Helper(); return Tool(t, "alertmanager") }

// Valkey returns the path of valkey-server.
func Valkey(t T) string { t.Helper(); return Tool(t, "valkey") }

// Ratewatch builds the checkout's binary, once a process, and returns its path.
func Ratewatch(t T) string { t.Helper(); return Tool(t, "ratewatch") }

// Tool returns the path of any program that scripts/tool knows.
func Tool(t T, name string) string {
	t.Helper()
	script := filepath.Join(Root(t), "scripts", "tool")
	tools.Lock()
	defer tools.Unlock()
	if tools.paths[name] == "" {
		tools.paths[name] = Output(t, exec.Command(script, name))
	}
	return tools.paths[name]
}

var tools = struct {
	sync.Mutex
	paths map[string]string
}{paths: map[string]string{}}

// Output runs a command to its end and returns its trimmed standard output.
// If the command fails, so does the test, with all that it printed.
func Output(t T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// TempDir returns a folder that is removed when the test ends. Its path is
// short enough for a Unix socket, which that of testing.TB may not be.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "ratewatch-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
