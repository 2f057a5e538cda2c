package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// The server behind Postgres. It has no goroutine, so leak checks do not see it.
var shared struct {
	sync.Mutex
	cluster *cluster
	claim   io.Closer
	guard   *guard
}

// Postgres returns the URL of a new, empty database. Its server is shared by
// the tests of this process and ends with it; use StartPostgres to disturb one.
func Postgres(t T) string {
	t.Helper()
	c, name := sharedCluster(t), "test_"+strings.ToLower(rand.Text())
	must(t, c.exec("CREATE DATABASE "+name))
	t.Cleanup(func() {
		showLogIfFailed(t, "postgres", c.logPath())
		must(t, c.exec("DROP DATABASE "+name+" WITH (FORCE)"))
	})
	return c.url(name)
}

func sharedCluster(t T) *cluster {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.cluster == nil {
		var port int
		port, shared.claim = claimPort(t)
		c := newCluster(t, port)
		shared.guard = spawn(t, c.server("fsync=off", "max_connections=400"), c.logPath(), syscall.SIGQUIT)
		if err := poll(c.ping, nil); err != nil {
			t.Fatalf("postgres: %v\n%s", err, readLog(c.logPath()))
		}
		shared.cluster = c
	}
	return shared.cluster
}

// StartPostgres starts a PostgreSQL server for this test alone. Its data
// survives Restart. Settings look like "fsync=off".
func StartPostgres(t T, settings ...string) *Server {
	t.Helper()
	c := newCluster(t, FreePort(t))
	t.Cleanup(func() { _ = os.RemoveAll(c.dir) })
	s := &Server{
		Addr:    loopback(c.port),
		URL:     c.url("postgres"),
		command: func() *exec.Cmd { return c.server(settings...) },
		ready:   c.ping,
	}
	s.start(t)
	return s
}

// cluster is an initialised PostgreSQL folder.
type cluster struct {
	bin, dir string
	port     int
	owner    *syscall.Credential // nil for the current user
}

func newCluster(t T, port int) *cluster {
	t.Helper()
	server, err := filepath.EvalSymlinks(Tool(t, "postgres"))
	must(t, err)
	c := &cluster{bin: filepath.Dir(server), port: port}
	// Not under the checkout or TMPDIR, which an unprivileged user may be unable to enter.
	c.dir, err = os.MkdirTemp("/tmp", "ratewatch-postgres-")
	must(t, err)
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		c.owner = nobody(t)
		must(t, os.Chown(c.dir, int(c.owner.Uid), int(c.owner.Gid)))
	}
	Output(t, c.command("initdb", "-D", "data", "-U", "postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"))
	return c
}

func nobody(t T) *syscall.Credential {
	t.Helper()
	account, err := user.Lookup("nobody")
	must(t, err)
	uid, err := strconv.ParseUint(account.Uid, 10, 32)
	must(t, err)
	gid, err := strconv.ParseUint(account.Gid, 10, 32)
	must(t, err)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func (c *cluster) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(c.bin, program), args...)
	cmd.Dir = c.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: c.owner}
	return cmd
}

func (c *cluster) server(settings ...string) *exec.Cmd {
	// With mmap, a killed server leaves nothing in /dev/shm.
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(c.port), "-k", "", "-c", "dynamic_shared_memory_type=mmap"}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	return c.command("postgres", args...)
}

func (c *cluster) logPath() string { return filepath.Join(c.dir, "log") }

func (c *cluster) url(database string) string {
	return fmt.Sprintf("postgres://postgres@%s/%s?sslmode=disable", loopback(c.port), database)
}

func (c *cluster) ping() error { return c.exec("SELECT 1") }

func (c *cluster) exec(statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, c.url("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}
