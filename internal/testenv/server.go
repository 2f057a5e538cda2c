package testenv

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// Server is a store that belongs to one test, which may freeze, kill and restart it.
type Server struct {
	*Process
	Addr string // 127.0.0.1:port
	URL  string // as the fleet settings take it

	command func() *exec.Cmd
	ready   func() error
}

// Restart kills the server if it still runs, and starts it again with the same
// address and folder.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	s.start(s.t)
}

func (s *Server) start(t T) {
	t.Helper()
	var err error
	// PostgreSQL refuses to start until the last child of a killed server has gone.
	for range 5 {
		s.Process = Start(t, s.command())
		if err = poll(s.ready, s.exited); !errors.Is(err, errExited) {
			break
		}
		time.Sleep(200 * time.Millisecond)
	}
	must(t, err)
}

// StartValkey starts a Valkey that saves nothing, so a restart empties it.
// The arguments are added to its command line.
func StartValkey(t T, args ...string) *Server {
	t.Helper()
	program, port := Valkey(t), FreePort(t)
	args = append([]string{"--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", TempDir(t), "--save", ""}, args...)
	s := &Server{
		Addr:    loopback(port),
		URL:     "redis://" + loopback(port),
		command: func() *exec.Cmd { return exec.Command(program, args...) },
		ready:   func() error { return pingValkey(loopback(port)) },
	}
	s.start(t)
	return s
}

func pingValkey(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write([]byte("PING\r\n")); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if strings.HasPrefix(reply, "-LOADING") {
		return fmt.Errorf("valkey replied %q", reply)
	}
	return err
}
