package load

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Request is an HTTP request, sent byte for byte as it is given.
type Request struct {
	Method  string   // GET by default
	Host    string   // api.example.com by default
	Path    string   // /v1/orders/12345 by default
	Headers []string // such as "x-api-key: secret"
	Body    []byte
}

// WithKey is the usual request of the owner of this key.
func WithKey(key string) Request {
	return Request{Headers: []string{"user-agent: orders-sdk/2.4.1", "accept: application/json", "x-api-key: " + key}}
}

// Requests gives the usual request for each key that keys picks.
func Requests(keys Keys) func(int) Request {
	return func(i int) Request { return WithKey(Key(keys(i))) }
}

func (r Request) append(out []byte) []byte {
	out = fmt.Appendf(out, "%s %s HTTP/1.1\r\nhost: %s\r\n",
		cmp.Or(r.Method, http.MethodGet), cmp.Or(r.Path, "/v1/orders/12345"), cmp.Or(r.Host, "api.example.com"))
	for _, header := range r.Headers {
		out = append(append(out, header...), "\r\n"...)
	}
	if r.Body != nil {
		out = append(out, "content-length: "+strconv.Itoa(len(r.Body))+"\r\n"...)
	}
	return append(append(out, "\r\n"...), r.Body...)
}

// HTTP sends HTTP/1.1 requests over connections that it keeps open.
type HTTP struct {
	Address     string
	From        string              // the client's IP address; any by default
	Request     func(i int) Request // called from one goroutine at a time
	Connections int                 // 1 by default
	Rate        int                 // requests a second; by default, as many as are answered
}

// Run sends so many requests. If ctx ends first, it waits for those in flight and returns what it has.
// A request that gets no whole response within a minute is an error.
func (h HTTP) Run(ctx context.Context, requests int) (Result, error) {
	run := httpRun{HTTP: h, requests: requests, schedule: pace{time.Now(), h.Rate}}
	run.result.Statuses = map[int]int{}
	group, ctx := errgroup.WithContext(ctx)
	for range max(h.Connections, 1) {
		group.Go(func() error { return run.connect(ctx) })
	}
	err := group.Wait()
	run.result.Elapsed = time.Since(run.schedule.start)
	return run.result, err
}

type httpRun struct {
	HTTP
	requests int
	schedule pace

	mu     sync.Mutex
	taken  int
	result Result
}

func (r *httpRun) connect(ctx context.Context) error {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(r.From)}}
	socket, err := dialer.DialContext(context.WithoutCancel(ctx), "tcp", r.Address)
	if err != nil {
		return err
	}
	defer socket.Close()
	in := bufio.NewReader(socket)
	var out []byte
	for {
		i, request, ok := r.take()
		if !ok || !sleep(ctx, r.schedule.until(i)) {
			return nil
		}
		out = request.append(out[:0])
		start := time.Now()
		status, err := exchange(socket, in, out)
		if err != nil {
			return fmt.Errorf("request %d: %w", i, err)
		}
		r.count(status, time.Since(start))
	}
}

func (r *httpRun) take() (int, Request, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.taken == r.requests {
		return 0, Request{}, false
	}
	r.taken++
	return r.taken - 1, r.Request(r.taken - 1), true
}

func (r *httpRun) count(status int, latency time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Requests++
	r.result.Statuses[status]++
	r.result.Latencies = append(r.result.Latencies, latency)
}

// sleep reports whether ctx outlasted d.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}

func exchange(socket net.Conn, in *bufio.Reader, request []byte) (status int, err error) {
	if err := socket.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return 0, err
	}
	if _, err := socket.Write(request); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(in, nil)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}
