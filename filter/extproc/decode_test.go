package extproc

import (
	"cmp"
	"strconv"
	"testing"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	modes "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	pb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/filter/internal/feed"
)

var requests = rapid.Custom(func(t *rapid.T) *pb.ProcessingRequest {
	text := rapid.OneOf(rapid.String(), rapid.StringN(130, 200, -1), rapid.Just("404"))
	names := rapid.SampledFrom([]string{":path", ":method", ":authority", ":status", "x-request-id", "x-forwarded-for", "traceparent", "x-api-key", ""})
	headers := &pb.HttpHeaders{Headers: &core.HeaderMap{Headers: rapid.SliceOf(rapid.Custom(func(t *rapid.T) *core.HeaderValue {
		return &core.HeaderValue{Key: names.Draw(t, "name"), Value: text.Draw(t, "value"), RawValue: rapid.SliceOf(rapid.Byte()).Draw(t, "raw")}
	})).Draw(t, "headers")}}
	chunk := &pb.HttpBody{Body: []byte(text.Draw(t, "body")), EndOfStream: rapid.Bool().Draw(t, "end")}
	request := rapid.SampledFrom([]*pb.ProcessingRequest{
		{Request: &pb.ProcessingRequest_RequestHeaders{RequestHeaders: headers}},
		{Request: &pb.ProcessingRequest_ResponseHeaders{ResponseHeaders: headers}},
		{Request: &pb.ProcessingRequest_RequestBody{RequestBody: chunk}},
		{Request: &pb.ProcessingRequest_ResponseBody{ResponseBody: chunk}},
		{Request: &pb.ProcessingRequest_RequestTrailers{}},
		{Request: &pb.ProcessingRequest_ResponseTrailers{}},
		{},
	}).Draw(t, "request")
	request.ObservabilityMode = rapid.Bool().Draw(t, "observing")
	if mode := rapid.Int32Range(0, 5); rapid.Bool().Draw(t, "configured") {
		request.ProtocolConfig = &pb.ProtocolConfiguration{
			RequestBodyMode:  modes.ProcessingMode_BodySendMode(mode.Draw(t, "up")),
			ResponseBodyMode: modes.ProcessingMode_BodySendMode(mode.Draw(t, "down")),
		}
	}
	request.Attributes = map[string]*structpb.Struct{"envoy.filters.http.ext_proc": {Fields: map[string]*structpb.Value{
		"request.time":   structpb.NewStringValue(time.Unix(0, rapid.Int64().Draw(t, "time")).UTC().Format("2006-01-02T15:04:05.999999999-07:00")),
		"source.address": structpb.NewStringValue(text.Draw(t, "address")),
		"xds.route_name": structpb.NewStringValue(text.Draw(t, "route")),
		"source.port":    structpb.NewNumberValue(80),
	}}}
	return request
})

// agree checks our reading of a request's encoding against the generated type.
func agree(t require.TestingT, request *pb.ProcessingRequest) {
	encoded, err := proto.Marshal(request)
	require.NoError(t, err)
	m, ok := decode(string(encoded))
	require.True(t, ok)
	wantKind, reflected := nothing, request.ProtoReflect()
	if field := reflected.WhichOneof(reflected.Descriptor().Oneofs().ByName("request")); field != nil {
		wantKind = kind(field.Number())
	}
	require.Equal(t, wantKind, m.kind)
	require.Equal(t, request.GetObservabilityMode(), m.observing)
	require.Equal(t, request.GetProtocolConfig() != nil, m.configured)
	up, down := m.echoes()
	require.Equal(t, request.GetProtocolConfig().GetRequestBodyMode()&^1 == 4, up)
	require.Equal(t, request.GetProtocolConfig().GetResponseBodyMode()&^1 == 4, down)

	var want, got feed.Seen
	if chunk := cmp.Or(request.GetRequestBody(), request.GetResponseBody()); chunk != nil {
		reply := new(body).echo(&m)
		echo := cmp.Or(reply.GetRequestBody(), reply.GetResponseBody()).GetResponse().GetBodyMutation().GetStreamedResponse()
		require.Equal(t, string(chunk.GetBody()), string(echo.GetBody()))
		require.Equal(t, chunk.GetEndOfStream(), echo.GetEndOfStream())
	}
	if headers := cmp.Or(request.GetRequestHeaders(), request.GetResponseHeaders()); headers != nil {
		fields := map[string]*string{
			":path": &want.Target, ":method": &want.Method, ":authority": &want.Authority, "x-request-id": &want.ID, "x-forwarded-for": &want.ForwardedFor,
		}
		var statuses []int
		for _, header := range headers.GetHeaders().GetHeaders() {
			value := cmp.Or(string(header.GetRawValue()), header.GetValue())
			if field := fields[header.GetKey()]; field != nil {
				*field = value
			} else {
				want.AddHeader(header.GetKey(), value)
			}
			if status, _ := strconv.Atoi(value); header.GetKey() == ":status" {
				statuses = append(statuses, status)
			}
		}
		m.readHeaders(&got)
		require.Equal(t, append(statuses, 0)[0], m.status())
	}
	if len(request.GetAttributes()) == 1 {
		for _, object := range request.GetAttributes() {
			fields := object.GetFields()
			want.Peer, want.ProxyRoute = fields["source.address"].GetStringValue(), fields["xds.route_name"].GetStringValue()
			if at, err := time.Parse(time.RFC3339Nano, fields["request.time"].GetStringValue()); err == nil {
				want.SetTime(at.Unix(), int64(at.Nanosecond()))
			}
		}
		m.readContext(&got)
		want.Metadata = got.Metadata // the wire package's tests read inside it
	}
	require.Equal(t, want, got)
}

func TestDecodingAgreesWithGeneratedCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { agree(t, requests.Draw(t, "request")) })
}

func FuzzDecode(f *testing.F) {
	for seed := range 10 {
		encoded, err := proto.Marshal(requests.Example(seed))
		require.NoError(f, err)
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		m, ok := decode(string(encoded))
		m.readHeaders(new(feed.Seen))
		m.readContext(new(feed.Seen))
		new(body).echo(&m)
		var request pb.ProcessingRequest
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, &request) == nil {
			require.True(t, ok)
			agree(t, &request)
		}
	})
}

func TestMetadataIsReadWithoutCopying(t *testing.T) {
	ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("x-ratewatch-route", "orders"))
	var route string
	require.Zero(t, testing.AllocsPerRun(10, func() { route = metadataOf(ctx).get("x-ratewatch-route") }))
	require.Equal(t, "orders", route)
	require.Empty(t, metadataOf(t.Context()).get("x-ratewatch-route"))
}
