// Package accesslog serves Envoy's gRPC access log service: one long stream from each Envoy worker, carrying
// batches of finished requests.
package accesslog

import (
	pb "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"google.golang.org/grpc"

	"github.com/ratewatch/ratewatch/filter/internal/feed"
	"github.com/ratewatch/ratewatch/filter/internal/wire"
	"github.com/ratewatch/ratewatch/rules"
)

// Serve handles one StreamAccessLogs stream, whose server must use wire.Codec.
func Serve(to *feed.Feed, stream grpc.ServerStream) {
	r := reader{feed: to}
	to.Receive(stream, r.read)
	_ = stream.SendMsg(&pb.StreamAccessLogsResponse{}) // fails only if Envoy has gone
}

type reader struct {
	feed  *feed.Feed
	seen  feed.Seen
	batch feed.Batch
}

// read reports the HTTP requests in a StreamAccessLogsMessage. It always asks for more, since Envoy would
// lose a batch in opening another stream.
func (r *reader) read(message string) bool {
	const httpLogs, logEntry = 2, 1
	r.batch.Begin(r.feed)
	defer r.batch.End()
	outer := wire.Of(message)
	for outer.Next(1<<httpLogs, 0) {
		for entries := wire.Of(outer.Text()); entries.Next(1<<logEntry, 0); {
			if r.seen.Reset(); decode(entries.Text(), r.batch.Needs(), &r.seen) {
				r.batch.Report(&r.seen, rules.Whole)
				r.batch.Add(feed.Logged)
			}
		}
	}
	if outer.Broken() {
		r.batch.Add(feed.Malformed)
	}
	return true
}
