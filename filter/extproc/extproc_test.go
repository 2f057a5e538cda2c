package extproc

import (
	"context"
	"log/slog"
	"testing"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	pb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/internal/feed"
	"github.com/ratewatch/ratewatch/filter/internal/wire"
	"github.com/ratewatch/ratewatch/rules"
)

// replayed is a stream without gRPC's own costs.
type replayed struct {
	grpc.ServerStream
	ctx     context.Context
	codec   encoding.CodecV2
	message mem.BufferSlice
}

func (r *replayed) Context() context.Context { return r.ctx }
func (r *replayed) RecvMsg(into any) error   { return r.codec.Unmarshal(r.message, into) }

func typical(t testing.TB, pairs ...string) (*Service, *replayed) {
	headers := &core.HeaderMap{}
	for name, value := range map[string]string{
		":authority": "api.example.com", ":method": "GET", ":path": "/v1/orders/12345",
		"x-api-key": "sk_live_4eC39HqLyjWDarjtT1zdp7dc", "x-request-id": "3f2b8c1e-9d4a-4b7e-8c55-0a1b2c3d4e5f",
	} {
		headers.Headers = append(headers.Headers, &core.HeaderValue{Key: name, RawValue: []byte(value)})
	}
	attributes, err := structpb.NewStruct(map[string]any{
		"request.time": time.Now().UTC().Format("2006-01-02T15:04:05.000000-07:00"), "source.address": "192.0.2.1:5000", "xds.route_name": "",
	})
	require.NoError(t, err)
	encoded, err := proto.Marshal(&pb.ProcessingRequest{
		Request:    &pb.ProcessingRequest_RequestHeaders{RequestHeaders: &pb.HttpHeaders{Headers: headers}},
		Attributes: map[string]*structpb.Struct{"envoy.filters.http.ext_proc": attributes}, ObservabilityMode: true,
	})
	require.NoError(t, err)
	engine := rules.NewEngine(rules.Options{Sink: func(rules.Reading) {}})
	engine.Load(rules.File{})
	to := feed.New(engine, filter.New(filter.Settings{}), slog.New(slog.DiscardHandler), trace.NewTracerProvider().Tracer(""))
	ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs(pairs...))
	return New(to, false), &replayed{ctx: ctx, codec: wire.Codec(), message: mem.BufferSlice{mem.SliceBuffer(encoded)}}
}

var configured = []string{
	"traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00", "x-ratewatch-route", "orders", "x-ratewatch-key", "header:x-api-key",
	"x-ratewatch-rules", "[{name: a, window: 1s, threshold: 1000000000, per: [key, ip, route]}]",
}

func TestUnsampledRequestAllocatesNothing(t *testing.T) {
	service, stream := typical(t, configured...)
	c := new(call) // not from the pool, which the race detector empties at random
	require.Zero(t, testing.AllocsPerRun(100, func() { service.serve(c, stream) }))
	require.EqualValues(t, 101, service.feed.Stats().Addressed)
}

func BenchmarkServe(b *testing.B) {
	for name, pairs := range map[string][]string{"no rules": nil, "rules from Envoy": configured} {
		b.Run(name, func(b *testing.B) {
			service, stream := typical(b, pairs...)
			for b.Loop() {
				service.Serve(stream)
			}
		})
	}
}
