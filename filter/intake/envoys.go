package intake

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/peer"
)

const (
	// portion is how many streams of a backlog are read before they are served. They are then still in the
	// processor's cache, and few workers are enough.
	portion      = 32
	leastPortion = 4 << 10 // bytes
)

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
	socket, err := newSocket(accepted)
	if err != nil {
		return nil, errors.Join(err, accepted.Close())
	}
	return &conn{Conn: socket, link: link{Addr: accepted.LocalAddr(), envoys: e}}, nil
}

type conn struct {
	net.Conn
	link link

	reading    sync.Mutex
	read, left int64 // bytes: in all, and of this portion
}

// Read lets each portion be served before it reads the next. gRPC would take in a whole backlog first.
func (c *conn) Read(into []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.left == 0 {
		runtime.Gosched()
		c.left = max(leastPortion, portion*c.read/max(1, c.link.streams.Load()))
	}
	into = into[:min(int64(len(into)), c.left)]
	n, err := c.Conn.Read(into)
	c.read, c.left = c.read+int64(n), c.left-int64(n)
	if n < len(into) {
		c.left = 0
	}
	return n, err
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
	streams atomic.Int64
}

// noteEnvoy marks the connection of a stream as Envoy's.
func noteEnvoy(ctx context.Context) {
	if from, ok := peer.FromContext(ctx); ok {
		if l, ok := from.LocalAddr.(*link); ok {
			l.streams.Add(1)
			l.settled.Do(func() {
				l.counted.Store(true)
				l.envoys.open.Add(1)
				l.envoys.ever.Store(true)
			})
		}
	}
}
