package intake_test

import (
	"io"
	"strings"
	"testing"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	modes "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	pb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ratewatch/ratewatch/filter/intake/intaketest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	statusRule = "rules: [{name: guessing, window: 1m, threshold: 1, per: [ip, route], when: {status: [401]}}]\n"
	canary     = "canary-0f9a77c1"
)

// envoy plays Envoy's part against a rig.
type envoy struct {
	*intaketest.Rig
	t    *testing.T
	conn *grpc.ClientConn
}

func start(t *testing.T, config string) *envoy { return connect(t, intaketest.Start(t, config)) }

func connect(t *testing.T, rig *intaketest.Rig, options ...grpc.DialOption) *envoy {
	target := rig.Addr().String()
	if rig.Addr().Network() == "unix" {
		target = "unix:" + target
	}
	conn, err := grpc.NewClient(target, append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, options...)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &envoy{rig, t, conn}
}

type stream struct {
	pb.ExternalProcessor_ProcessClient
	t *testing.T
}

func (e *envoy) open(pairs ...string) stream {
	s, err := pb.NewExternalProcessorClient(e.conn).Process(metadata.AppendToOutgoingContext(e.t.Context(), pairs...))
	require.NoError(e.t, err)
	return stream{s, e.t}
}

// show sends one message in observability mode, and expects that to be the end.
func (e *envoy) show(m *pb.ProcessingRequest, pairs ...string) { e.open(pairs...).show(m).endsOK() }

func (s stream) show(m *pb.ProcessingRequest) stream {
	m = proto.CloneOf(m)
	m.ObservabilityMode = true
	require.NoError(s.t, s.Send(m))
	return s
}

// ask sends a message in blocking mode, and expects exactly this reply.
func (s stream) ask(m *pb.ProcessingRequest, want *pb.ProcessingResponse) stream {
	s.t.Helper()
	require.NoError(s.t, s.Send(m))
	got, err := s.Recv()
	require.NoError(s.t, err)
	require.True(s.t, proto.Equal(want, got), "want %v, got %v", want, got)
	return s
}

func (s stream) hangUp() stream {
	require.NoError(s.t, s.CloseSend())
	return s
}

// endsOK expects the status OK with no further reply.
func (s stream) endsOK() {
	s.t.Helper()
	_, err := s.Recv()
	require.Equal(s.t, io.EOF, err)
}

func headerMap(lines ...string) *pb.HttpHeaders {
	headers := &core.HeaderMap{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		headers.Headers = append(headers.Headers, &core.HeaderValue{Key: name, RawValue: []byte(value)})
	}
	return &pb.HttpHeaders{Headers: headers}
}

func request(lines ...string) *pb.ProcessingRequest {
	return &pb.ProcessingRequest{Request: &pb.ProcessingRequest_RequestHeaders{RequestHeaders: headerMap(lines...)}}
}

func response(lines ...string) *pb.ProcessingRequest {
	return &pb.ProcessingRequest{Request: &pb.ProcessingRequest_ResponseHeaders{ResponseHeaders: headerMap(lines...)}}
}

func from(address string, at time.Time, m *pb.ProcessingRequest) *pb.ProcessingRequest {
	m.Attributes = map[string]*structpb.Struct{"envoy.filters.http.ext_proc": {Fields: map[string]*structpb.Value{
		"request.time":   structpb.NewStringValue(at.UTC().Format("2006-01-02T15:04:05.999999999-07:00")),
		"source.address": structpb.NewStringValue(address),
		"xds.route_name": structpb.NewStringValue(""),
	}}}
	return m
}

func withBodies(up, down modes.ProcessingMode_BodySendMode, m *pb.ProcessingRequest) *pb.ProcessingRequest {
	m = proto.CloneOf(m)
	m.ProtocolConfig = &pb.ProtocolConfiguration{RequestBodyMode: up, ResponseBodyMode: down}
	return m
}
