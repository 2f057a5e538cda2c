package testenv

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	patience    = time.Minute // for a start or a stop on a loaded machine
	logTailSize = 16 << 10
)

// Process is a child process that ends with its test, even if the test binary
// is killed.
type Process struct {
	t       T
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
	err     error // set before exited is closed
}

// Start starts cmd. Output that cmd does not send elsewhere goes to a log,
// whose end is shown if the test fails.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, logPath: filepath.Join(TempDir(t), "log"), exited: make(chan struct{})}
	guard := spawn(t, cmd, p.logPath, syscall.SIGKILL)
	go func() {
		p.err = cmd.Wait()
		guard.dismiss()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		showLogIfFailed(t, cmd.Path, p.logPath)
	})
	return p
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns all that the process has printed so far.
func (p *Process) Log() string { return readLog(p.logPath) }

// Signal sends a signal to the process alone, unless it has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Freeze suspends the process and its children. Their sockets stay open.
func (p *Process) Freeze() { p.signalFamily(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.signalFamily(syscall.SIGCONT) }

// Kill ends the process and its children as a crash would, and waits.
func (p *Process) Kill() {
	p.signalFamily(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM and then does as Wait.
func (p *Process) Stop() error {
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits up to a minute for the process to end, and returns nil if it succeeded.
func (p *Process) Wait() error {
	select {
	case <-p.exited:
		return p.err
	case <-time.After(patience):
		return fmt.Errorf("%s is still running after %s", p.cmd.Path, patience)
	}
}

// Await polls ready until it returns nil. The test fails if the process ends
// first, or a minute passes.
func (p *Process) Await(ready func() error) {
	p.t.Helper()
	if err := poll(ready, p.exited); err != nil {
		p.t.Fatalf("%s: %v", p.cmd.Path, err)
	}
}

// AwaitListening waits until addr accepts TCP connections.
func (p *Process) AwaitListening(addr string) {
	p.t.Helper()
	p.Await(func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// signalFamily finds children by their parent, as PostgreSQL's leave its process group.
func (p *Process) signalFamily(signal syscall.Signal) {
	if p.cmd.Process.Signal(syscall.SIGSTOP) != nil { // stopped, it starts no more of them
		return
	}
	// pgrep fails when there are no children.
	children, _ := exec.Command(Tool(p.t, "pgrep"), "-P", strconv.Itoa(p.PID())).Output()
	for child := range strings.FieldsSeq(string(children)) {
		if pid, err := strconv.Atoi(child); err == nil {
			_ = syscall.Kill(pid, signal)
		}
	}
	p.Signal(signal)
}

var errExited = errors.New("ended before it was ready")

func poll(ready func() error, exited <-chan struct{}) error {
	deadline := time.After(patience)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			return fmt.Errorf("%w: %w", errExited, err)
		case <-deadline:
			return fmt.Errorf("not ready after %s: %w", patience, err)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// A guard is a shell that waits for this process to end, however it does, and
// then ends a child and removes the folder of its log.
type guard struct {
	shell *exec.Cmd
	pipe  io.Closer // must stay reachable: the collector would close it
}

const guardScript = `read -r _; kill -"$1" "$2"; kill -CONT "$2"; pkill -CONT -P "$2"; sleep 1; rm -rf "$3"`

func spawn(t T, cmd *exec.Cmd, logPath string, last syscall.Signal) *guard {
	t.Helper()
	log, err := os.Create(logPath)
	must(t, err)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	must(t, cmd.Start())

	shell := exec.Command("sh", "-c", guardScript, "guard", strconv.Itoa(int(last)), strconv.Itoa(cmd.Process.Pid), filepath.Dir(logPath))
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	pipe, err := shell.StdinPipe()
	must(t, err)
	must(t, shell.Start())
	return &guard{shell, pipe}
}

func (g *guard) dismiss() {
	_ = g.shell.Process.Kill()
	_ = g.shell.Wait()
}

func readLog(path string) string {
	log, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func showLogIfFailed(t T, program, path string) {
	if t.Failed() {
		log := readLog(path)
		t.Logf("log of %s:\n%s", filepath.Base(program), log[max(0, len(log)-logTailSize):])
	}
}
