package load

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	maxFrame      = 16 << 10
	initialWindow = 1<<16 - 1
	receiveWindow = 1 << 30
)

// connection is the client's side of HTTP/2, cut down to what load needs. One goroutine writes,
// another reads, and each handles all that it can for one system call.
type connection struct {
	socket net.Conn
	close  func()

	// The writer's own.
	out     bytes.Buffer
	frames  *http2.Framer // into out, so its writes cannot fail
	headers [2][]byte     // of the first stream, and of later ones, which HPACK has indexed
	last    uint32        // the newest stream

	mu           sync.Mutex
	changed      sync.Cond
	err          error
	settled      bool // the server's settings have come
	open         int
	maxOpen      int
	window       int
	streamWindow int         // of the first stream
	sentAt       []time.Time // of each stream, when timed; zero once answered
	latencies    Latencies
}

func dial(ctx context.Context, address string, headers []hpack.HeaderField) (*connection, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &connection{socket: socket, maxOpen: math.MaxInt, window: initialWindow, streamWindow: initialWindow}
	c.changed.L = &c.mu
	ctx, c.close = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = socket.Close() })

	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for i := range c.headers {
		for _, header := range headers {
			_ = encoder.WriteField(header)
		}
		c.headers[i] = bytes.Clone(block.Next(block.Len()))
	}
	c.frames = http2.NewFramer(&c.out, nil)
	c.out.WriteString(http2.ClientPreface)
	_ = c.frames.WriteSettings()
	_ = c.frames.WriteWindowUpdate(0, receiveWindow)
	if err := c.flush(); err != nil {
		c.close()
		return nil, err
	}
	go c.read()
	return c, nil
}

// await waits until ready, which runs under the lock, says yes.
func (c *connection) await(ready func() bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.settled || !ready() {
		if c.err != nil {
			return c.err
		}
		c.changed.Wait()
	}
	return nil
}

// reserveCalls waits for room for new streams that each send size bytes, and says how many of those wanted fit.
func (c *connection) reserveCalls(wanted, maxOpen, size int, timed bool) (count int, err error) {
	err = c.await(func() bool {
		count = min(wanted, min(maxOpen, c.maxOpen)-c.open, c.window/max(size, 1))
		c.open += count
		c.window -= count * size
		for i := 0; timed && i < count; i++ {
			c.sentAt = append(c.sentAt, time.Now())
		}
		return c.err == nil && (count > 0 || wanted == 0)
	})
	return count, err
}

// writeHeaders opens the next stream.
func (c *connection) writeHeaders() {
	block := c.headers[min(c.last, 1)]
	c.last = (c.last + 1) | 1
	_ = c.frames.WriteHeaders(http2.HeadersFrameParam{StreamID: c.last, BlockFragment: block, EndHeaders: true})
}

func (c *connection) writeData(data []byte, end bool) {
	for len(data) > 0 {
		size := min(len(data), maxFrame)
		_ = c.frames.WriteData(c.last, end && size == len(data), data[:size])
		data = data[size:]
	}
}

// stream sends data on the only stream, as fast as flow control allows.
func (c *connection) stream(data []byte, end bool) error {
	for len(data) > 0 {
		var size int
		err := c.await(func() bool {
			size = min(len(data), c.window, c.streamWindow)
			c.window -= size
			c.streamWindow -= size
			return c.err == nil && size > 0
		})
		if err != nil {
			return err
		}
		c.writeData(data[:size], end && size == len(data))
		if err := c.flush(); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}

func (c *connection) flush() error {
	_, err := c.out.WriteTo(c.socket)
	return err
}

// read follows the server's frames until the connection ends or a call fails.
func (c *connection) read() {
	in := bufio.NewReaderSize(c.socket, 256<<10)
	r := reader{connection: c, framer: http2.NewFramer(c.socket, in)}
	r.framer.SetReuseFrames()
	r.decoder = hpack.NewDecoder(4096, r.checkHeader)
	for {
		frame, err := r.framer.ReadFrame()
		c.mu.Lock()
		if err == nil {
			err = r.handle(frame)
		}
		c.err = err
		c.mu.Unlock()
		if err != nil || in.Buffered() == 0 {
			c.changed.Signal()
		}
		if err != nil {
			return
		}
	}
}

// reader is the reading goroutine's own state.
type reader struct {
	*connection
	framer   *http2.Framer
	decoder  *hpack.Decoder
	received uint32 // bytes not yet given back to the server's window
	failure  error
}

func (r *reader) handle(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.HeadersFrame:
		if _, err := r.decoder.Write(f.HeaderBlockFragment()); err != nil || r.failure != nil {
			return fmt.Errorf("call %d failed: %w", f.StreamID/2, cmp.Or(err, r.failure))
		}
		if f.StreamEnded() {
			r.answered(f.StreamID)
			r.open--
		}
	case *http2.DataFrame:
		r.answered(f.StreamID)
		if r.received += f.Length; r.received > receiveWindow/2 {
			r.received -= receiveWindow / 2
			return r.framer.WriteWindowUpdate(0, receiveWindow/2)
		}
	case *http2.WindowUpdateFrame:
		switch f.StreamID {
		case 0:
			r.window += int(f.Increment)
		case 1:
			r.streamWindow += int(f.Increment)
		}
	case *http2.SettingsFrame:
		return r.settle(f)
	case *http2.PingFrame:
		return r.framer.WritePing(true, f.Data)
	case *http2.RSTStreamFrame:
		if f.ErrCode != http2.ErrCodeNo {
			return fmt.Errorf("the server reset call %d: %v", f.StreamID/2, f.ErrCode)
		}
	case *http2.GoAwayFrame:
		return fmt.Errorf("the server is going away: %v %s", f.ErrCode, f.DebugData())
	}
	return nil
}

func (r *reader) settle(f *http2.SettingsFrame) error {
	if f.IsAck() {
		return nil
	}
	if window, ok := f.Value(http2.SettingInitialWindowSize); ok && !r.settled {
		r.streamWindow = int(window)
	}
	if streams, ok := f.Value(http2.SettingMaxConcurrentStreams); ok {
		r.maxOpen = int(streams)
	}
	r.settled = true
	return r.framer.WriteSettingsAck()
}

func (r *reader) checkHeader(header hpack.HeaderField) {
	if header.Name == "grpc-status" && header.Value != "0" {
		r.failure = fmt.Errorf("gRPC status %s", header.Value)
	}
}

// answered times a call to its reply, or to its end if it gets none.
func (r *reader) answered(stream uint32) {
	if i := int(stream / 2); i < len(r.sentAt) && !r.sentAt[i].IsZero() {
		r.latencies = append(r.latencies, time.Since(r.sentAt[i]))
		r.sentAt[i] = time.Time{}
	}
}
