package intake

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc/peer"
)

func listen(ctx context.Context, at Endpoint) (net.Listener, error) {
	var config net.ListenConfig
	if at.Socket == "" {
		return config.Listen(ctx, "tcp", net.JoinHostPort(at.Host, strconv.Itoa(int(at.Port))))
	}
	if stale(ctx, at.Socket) {
		if err := os.Remove(at.Socket); err != nil {
			return nil, err
		}
	}
	listener, err := config.Listen(ctx, "unix", at.Socket)
	if err != nil || strings.HasPrefix(at.Socket, "@") {
		return listener, err
	}
	// Envoy usually runs as another user. The socket is as open as a loopback port, and its folder can close it.
	if err := os.Chmod(at.Socket, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// stale reports whether a path is a socket that a dead process left behind.
func stale(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close() // nothing was written
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// envoys is a listener that counts Envoy's connections. A connection is Envoy's once it has carried traffic,
// so that health probes and port scans do not pass for one.
type envoys struct {
	net.Listener
	open atomic.Int64
	ever atomic.Bool
}

func (e *envoys) Accept() (net.Conn, error) {
	accepted, err := e.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &conn{Conn: accepted, link: link{Addr: accepted.LocalAddr(), envoys: e}}, nil
}

type conn struct {
	net.Conn
	link link
}

// LocalAddr carries the link to the connection's streams, which a stats handler would do at far greater cost.
func (c *conn) LocalAddr() net.Addr { return &c.link }

func (c *conn) Close() error {
	c.link.settled.Do(func() {})
	if c.link.counted.Swap(false) {
		c.link.envoys.open.Add(-1)
	}
	return c.Conn.Close()
}

type link struct {
	net.Addr
	envoys  *envoys
	settled sync.Once // by the first stream, or by closing
	counted atomic.Bool
}

// noteEnvoy marks the connection of a stream as Envoy's.
func noteEnvoy(ctx context.Context) {
	if from, ok := peer.FromContext(ctx); ok {
		if l, ok := from.LocalAddr.(*link); ok {
			l.settled.Do(func() {
				l.counted.Store(true)
				l.envoys.open.Add(1)
				l.envoys.ever.Store(true)
			})
		}
	}
}
