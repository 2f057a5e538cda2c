package load

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	standardStreams = 256
	batchBytes      = 64 << 10 // where the generated configuration has Envoy flush its access log
)

// GRPC plays Envoy's part towards ext_proc, the access log service or a rate-limit service, on one connection.
// Unlike Envoy it half-closes each call with its message, so a server that reads to the end need not wait.
type GRPC struct {
	Address  string
	Template *Template
	Keys     Keys
	Streams  int // calls open at once; 256 by default
	Rate     int // requests a second; by default, as many as the server takes
}

// Run reports so many requests, and returns once the server has taken them all.
// A call that ends with any status but OK is an error.
func (g GRPC) Run(ctx context.Context, requests int) (Result, error) {
	c, err := dial(ctx, g.Address, g.Template.headers)
	if err != nil {
		return Result{}, err
	}
	defer c.close()
	schedule := pace{time.Now(), g.Rate}
	if g.Template.opening == nil {
		err = g.call(c, schedule, requests)
	} else {
		err = g.log(c, schedule, requests)
	}
	if err == nil {
		err = c.await(func() bool { return c.open == 0 })
	}
	if err != nil {
		return Result{}, cmp.Or(ctx.Err(), err)
	}
	return Result{Requests: requests, Elapsed: time.Since(schedule.start), Latencies: c.latencies}, nil
}

// call opens a stream for each request.
func (g GRPC) call(c *connection, schedule pace, requests int) error {
	var stamped, message []byte
	size := len(appendMessageHeader(nil, 0)) + len(g.Template.body)
	for sent := 0; sent < requests; {
		nap(schedule.until(sent))
		count, err := c.reserveCalls(min(requests, schedule.due())-sent, cmp.Or(g.Streams, standardStreams), size, g.Rate > 0)
		if err != nil {
			return err
		}
		stamped = g.Template.stamp(stamped, time.Now())
		for range count {
			message = g.Template.appendBody(appendMessageHeader(message[:0], len(stamped)), stamped, g.Keys(sent))
			c.writeHeaders()
			c.writeData(message, true)
			sent++
		}
		if err := c.flush(); err != nil {
			return err
		}
	}
	return nil
}

// log sends batches of entries down one stream.
func (g GRPC) log(c *connection, schedule pace, requests int) error {
	if _, err := c.reserveCalls(1, 1, 0, false); err != nil {
		return err
	}
	c.writeHeaders()
	var stamped, message []byte
	opening := g.Template.opening
	for sent := 0; sent < requests; opening = nil {
		count := min(requests-sent, batchBytes/len(g.Template.body)+1)
		if g.Rate > 0 {
			count = min(count, g.Rate/100+1)
		}
		nap(schedule.until(sent + count - 1))
		stamped = g.Template.stamp(stamped, time.Now())
		size := count * len(stamped)
		message = appendMessageHeader(message[:0], len(opening)+protowire.SizeTag(2)+protowire.SizeBytes(size))
		message = protowire.AppendTag(append(message, opening...), 2, protowire.BytesType)
		message = protowire.AppendVarint(message, uint64(size))
		for range count {
			message = g.Template.appendBody(message, stamped, g.Keys(sent))
			sent++
		}
		if err := c.stream(message, sent == requests); err != nil {
			return err
		}
	}
	return nil
}
