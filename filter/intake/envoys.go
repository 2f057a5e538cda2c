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

// portion is how much of a backlog of ext_proc's streams is read before they are served: about thirty. They are
// then still in the processor's cache, and few workers are enough.
const portion = 12 << 10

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
}

// Read lets the streams already read be served first. gRPC would take in a whole backlog before serving any.
func (c *conn) Read(into []byte) (int, error) {
	if c.link.portioned.Load() {
		runtime.Gosched()
		into = into[:min(len(into), portion)]
	}
	return c.Conn.Read(into)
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
	envoys    *envoys
	settled   sync.Once // by the first stream, or by closing
	counted   atomic.Bool
	portioned atomic.Bool
}

// noteEnvoy marks the connection of a stream as Envoy's.
func noteEnvoy(ctx context.Context, streamPerRequest bool) {
	if from, ok := peer.FromContext(ctx); ok {
		if l, ok := from.LocalAddr.(*link); ok {
			l.settled.Do(func() {
				l.counted.Store(true)
				l.portioned.Store(streamPerRequest)
				l.envoys.open.Add(1)
				l.envoys.ever.Store(true)
			})
		}
	}
}
