package accesslog

import (
	"log/slog"
	"slices"
	"testing"

	data "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	pb "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/internal/feed"
	"github.com/ratewatch/ratewatch/rules"
)

const batchSize = 100

// typical gives a batch with the fields that Envoy fills for a proxied request.
func typical(t testing.TB) (*reader, string) {
	const address = `{"socket_address": {"address": "192.0.2.1", "port_value": 50000}}`
	var entry data.HTTPAccessLogEntry
	require.NoError(t, protojson.Unmarshal([]byte(`{
		"common_properties": {
			"downstream_remote_address": `+address+`, "downstream_local_address": `+address+`, "downstream_direct_remote_address": `+address+`,
			"upstream_remote_address": `+address+`, "upstream_local_address": `+address+`, "start_time": "2026-01-02T12:46:05.778837Z",
			"time_to_last_rx_byte": "0.0001s", "time_to_first_upstream_tx_byte": "0.0002s", "time_to_last_upstream_tx_byte": "0.0002s",
			"time_to_first_upstream_rx_byte": "0.003s", "time_to_last_upstream_rx_byte": "0.003s", "time_to_first_downstream_tx_byte": "0.003s",
			"time_to_last_downstream_tx_byte": "0.004s", "duration": "0.004s", "upstream_cluster": "upstream", "upstream_request_attempt_count": 1,
			"stream_id": "3f2b8c1e-9d4a-4b7e-8c55-0a1b2c3d4e5f", "downstream_wire_bytes_sent": 300, "downstream_wire_bytes_received": 200,
			"upstream_wire_bytes_sent": 400, "upstream_wire_bytes_received": 300, "access_log_type": "DownstreamEnd"},
		"protocol_version": "HTTP11",
		"request": {
			"request_method": "GET", "scheme": "http", "authority": "api.example.com", "path": "/v1/orders/12345", "forwarded_for": "192.0.2.1",
			"request_id": "3f2b8c1e-9d4a-4b7e-8c55-0a1b2c3d4e5f", "request_headers_bytes": 300, "upstream_header_bytes_sent": 400,
			"downstream_header_bytes_received": 200, "request_headers": {"x-api-key": "sk_live_4eC39HqLyjWDarjtT1zdp7dc"}},
		"response": {"response_code": 200, "response_headers_bytes": 150, "response_code_details": "via_upstream"}}`), &entry))
	encoded, err := proto.Marshal(&pb.StreamAccessLogsMessage{LogEntries: &pb.StreamAccessLogsMessage_HttpLogs{
		HttpLogs: &pb.StreamAccessLogsMessage_HTTPAccessLogEntries{LogEntry: slices.Repeat([]*data.HTTPAccessLogEntry{&entry}, batchSize)},
	}})
	require.NoError(t, err)
	withoutRules := rules.NewEngine(rules.Options{})
	return &reader{feed: feed.New(withoutRules, filter.New(filter.Settings{}), slog.New(slog.DiscardHandler), noop.Tracer{})}, string(encoded)
}

func TestBatchAllocatesNothing(t *testing.T) {
	r, message := typical(t)
	require.Zero(t, testing.AllocsPerRun(9, func() { r.read(message) }))
	require.Equal(t, feed.Stats{Requests: 10 * batchSize, Logged: 10 * batchSize, Faults: []feed.Fault{}}, r.feed.Stats())
}

func BenchmarkRead(b *testing.B) {
	r, message := typical(b)
	for b.Loop() {
		r.read(message)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*batchSize), "ns/request")
}
