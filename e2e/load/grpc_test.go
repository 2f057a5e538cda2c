package load

import (
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// witness reads calls with the generated types, and notes each key's time.
type witness struct {
	mu    sync.Mutex
	times map[string]time.Time
	fail  error
}

func (w *witness) note(key string, at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.times[key] = at
}

func (w *witness) Process(stream extprocv3.ExternalProcessor_ProcessServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	at, err := time.Parse(time.RFC3339, request.GetAttributes()["filter"].GetFields()["request.time"].GetStringValue())
	w.note(string(request.GetRequestHeaders().GetHeaders().GetHeaders()[0].GetRawValue()), at)
	return errors.Join(err, w.fail, stream.Send(&extprocv3.ProcessingResponse{}))
}

func (w *witness) StreamAccessLogs(stream accesslogv3.AccessLogService_StreamAccessLogsServer) error {
	for {
		batch, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, entry := range batch.GetHttpLogs().GetLogEntry() {
			w.note(entry.GetRequest().GetRequestHeaders()["x-api-key"], entry.GetCommonProperties().GetStartTime().AsTime())
		}
	}
}

func startWitness(t *testing.T, fail error) (*witness, string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	w, server := &witness{times: map[string]time.Time{}, fail: fail}, grpc.NewServer(grpc.MaxConcurrentStreams(100))
	extprocv3.RegisterExternalProcessorServer(server, w)
	accesslogv3.RegisterAccessLogServiceServer(server, w)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return w, listener.Addr().String()
}

func templateOf(t *testing.T, method string, message proto.Message) *Template {
	wire, err := proto.Marshal(message)
	require.NoError(t, err)
	template, err := newTemplate(method, metadata.Pairs(":authority", "ratewatch", "content-type", "application/grpc"), wire)
	require.NoError(t, err)
	return template
}

func extProcTemplate(t *testing.T) *Template {
	headers := &corev3.HeaderMap{Headers: []*corev3.HeaderValue{{Key: "x-api-key", RawValue: []byte(Key(recordedKey))}}}
	return templateOf(t, extprocv3.ExternalProcessor_Process_FullMethodName, &extprocv3.ProcessingRequest{
		Request: &extprocv3.ProcessingRequest_RequestHeaders{RequestHeaders: &extprocv3.HttpHeaders{Headers: headers}},
		Attributes: map[string]*structpb.Struct{"filter": {Fields: map[string]*structpb.Value{
			"request.time": structpb.NewStringValue("2020-01-02T12:46:05.778837+00:00"),
		}}},
	})
}

func accessLogTemplate(t *testing.T) *Template {
	return templateOf(t, accesslogv3.AccessLogService_StreamAccessLogs_FullMethodName, &accesslogv3.StreamAccessLogsMessage{
		Identifier: &accesslogv3.StreamAccessLogsMessage_Identifier{LogName: "ratewatch"},
		LogEntries: &accesslogv3.StreamAccessLogsMessage_HttpLogs{HttpLogs: &accesslogv3.StreamAccessLogsMessage_HTTPAccessLogEntries{
			LogEntry: []*datav3.HTTPAccessLogEntry{{
				CommonProperties: &datav3.AccessLogCommon{},
				Request:          &datav3.HTTPRequestProperties{RequestHeaders: map[string]string{"x-api-key": Key(recordedKey)}},
			}},
		}},
	})
}

func TestEachRequestArrivesWithItsKeyAndTime(t *testing.T) {
	for name, template := range map[string]*Template{"ext_proc": extProcTemplate(t), "access log": accessLogTemplate(t)} {
		t.Run(name, func(t *testing.T) {
			const count = 10_000 // many times HTTP/2's first window
			w, address := startWitness(t, nil)
			start := time.Now().Truncate(time.Microsecond)
			_, err := GRPC{Address: address, Template: template, Keys: Sequence(0, 1)}.Run(t.Context(), count)
			require.NoError(t, err)
			w.mu.Lock()
			defer w.mu.Unlock()
			require.Len(t, w.times, count)
			for i := range count {
				require.WithinRange(t, w.times[Key(i)], start, time.Now())
			}
		})
	}
}

func TestPacedCallsAreTimedAndNeverEarly(t *testing.T) {
	_, address := startWitness(t, nil)
	result, err := GRPC{Address: address, Template: extProcTemplate(t), Keys: One(1), Rate: 1000}.Run(t.Context(), 101)
	require.NoError(t, err)
	require.Len(t, result.Latencies, 101)
	require.GreaterOrEqual(t, result.Elapsed, 100*time.Millisecond)
}

func TestFailedCallIsAnError(t *testing.T) {
	_, address := startWitness(t, errors.New("refused"))
	_, err := GRPC{Address: address, Template: extProcTemplate(t), Keys: One(1)}.Run(t.Context(), 1000)
	require.ErrorContains(t, err, "gRPC status 2")
}

func TestPercentile(t *testing.T) {
	latencies := Latencies{4, 1, 3, 2}
	require.Equal(t, Latencies{1, 2, 4}, Latencies{latencies.Percentile(0), latencies.Percentile(50), latencies.Percentile(99)})
}
