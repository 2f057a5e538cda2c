package accesslog

import (
	"cmp"
	"testing"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	data "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/filter/internal/feed"
	"github.com/ratewatch/ratewatch/rules"
)

func socket(address string) *core.Address {
	return &core.Address{Address: &core.Address_SocketAddress{SocketAddress: &core.SocketAddress{
		Address: address, PortSpecifier: &core.SocketAddress_PortValue{PortValue: 54321},
	}}}
}

var entries = rapid.Custom(func(t *rapid.T) *data.HTTPAccessLogEntry {
	text := func() string { return rapid.OneOf(rapid.String(), rapid.StringN(130, 200, -1)).Draw(t, "text") }
	return &data.HTTPAccessLogEntry{
		CommonProperties: &data.AccessLogCommon{
			SampleRate: 1, DownstreamRemoteAddress: socket(text()), DownstreamLocalAddress: socket(text()), RouteName: text(), UpstreamCluster: text(),
			StartTime:            &timestamppb.Timestamp{Seconds: rapid.Int64().Draw(t, "seconds"), Nanos: rapid.Int32().Draw(t, "nanos")},
			AccessLogType:        data.AccessLogType(rapid.Int32Range(0, 14).Draw(t, "type")),
			IntermediateLogEntry: rapid.Bool().Draw(t, "intermediate"), //nolint:staticcheck // older Envoys send only this
		},
		Request: &data.HTTPRequestProperties{
			RequestMethod: core.RequestMethod(rapid.Int32Range(-1, 11).Draw(t, "method")),
			Authority:     text(), Path: text(), OriginalPath: text(), ForwardedFor: text(), RequestId: text(), UserAgent: text(),
			RequestHeaders: rapid.MapOf(rapid.String(), rapid.String()).Draw(t, "headers"),
		},
		Response: &data.HTTPResponseProperties{ResponseCode: wrapperspb.UInt32(rapid.Uint32().Draw(t, "status"))},
	}
})

// agree checks our reading of an entry's encoding against the generated type.
func agree(t require.TestingT, entry *data.HTTPAccessLogEntry) {
	encoded, err := proto.Marshal(entry)
	require.NoError(t, err)
	var want, got feed.Seen
	final := decode(string(encoded), rules.NeedsAddress, &got)

	common, request := entry.GetCommonProperties(), entry.GetRequest()
	atEnd := common.GetAccessLogType() == data.AccessLogType_DownstreamEnd || common.GetAccessLogType() == data.AccessLogType_NotSet
	require.Equal(t, atEnd && !common.GetIntermediateLogEntry(), final) //nolint:staticcheck // older Envoys send only this
	want.SetTime(common.GetStartTime().GetSeconds(), int64(common.GetStartTime().GetNanos()))
	want.Peer, want.ProxyRoute = common.GetDownstreamRemoteAddress().GetSocketAddress().GetAddress(), common.GetRouteName()
	want.Authority, want.Target = request.GetAuthority(), cmp.Or(request.GetOriginalPath(), request.GetPath())
	want.ID, want.ForwardedFor = request.GetRequestId(), request.GetForwardedFor()
	want.Status = int(entry.GetResponse().GetResponseCode().GetValue())
	if method := request.GetRequestMethod(); method != core.RequestMethod_METHOD_UNSPECIFIED {
		want.Method = core.RequestMethod_name[int32(method)]
	}
	for name, value := range request.GetRequestHeaders() {
		want.AddHeader(name, value)
	}
	require.ElementsMatch(t, want.Headers, got.Headers)
	want.Headers, want.Metadata = got.Headers, got.Metadata // the wire package's tests read inside the metadata
	require.Equal(t, want, got)
}

func TestDecodingAgreesWithGeneratedCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { agree(t, entries.Draw(t, "entry")) })
}

func FuzzDecode(f *testing.F) {
	for seed := range 10 {
		encoded, err := proto.Marshal(entries.Example(seed))
		require.NoError(f, err)
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		decode(string(encoded), rules.NeedsAddress, new(feed.Seen))
		var entry data.HTTPAccessLogEntry
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, &entry) == nil {
			agree(t, &entry)
		}
	})
}
