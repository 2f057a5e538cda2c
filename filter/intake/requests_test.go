package intake_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	data "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	als "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	pb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/intake"
	"github.com/ratewatch/ratewatch/filter/intake/intaketest"
	"github.com/ratewatch/ratewatch/rules"
)

var earlier = time.Now().Add(-40 * time.Second)

func TestRequestAndItsStatus(t *testing.T) {
	e := start(t, statusRule)
	e.open("x-ratewatch-status", "true").
		show(from("192.0.2.1:0", earlier, request(":method: POST", ":path: /orders/7?a=b", "x-request-id: r1", "x-api-key: \xff\xfe"))).
		show(upTrailers.message).show(response(":status: 401", "x-padding: "+strings.Repeat("x", 300))).endsOK()
	started := rules.Request{
		Time: earlier.UnixNano(), Stage: rules.Started, Key: e.Filter.Fingerprint("\xff\xfe"), Address: netip.MustParseAddr("192.0.2.1"),
		Route: "/orders/{id}", Path: "/orders/7", Method: "POST", ID: "r1",
	}
	answered := started
	answered.Stage, answered.Status = rules.Answered, 401
	require.Equal(t, []rules.Request{started, answered}, e.Requests())
	require.EqualValues(t, 1, e.Stats().Requests)
}

func TestNoWaitingForAStatusThatIsNotPromisedOrNotNeeded(t *testing.T) {
	e := start(t, statusRule)
	e.show(request("x-ratewatch-status: true"))
	require.EqualValues(t, 1, e.Stats().LackingStatus)
	start(t, "").show(request(), "x-ratewatch-status", "true")
}

func TestStatusThatNeverComes(t *testing.T) {
	e := start(t, statusRule)
	e.open("x-ratewatch-status", "true").show(request()).hangUp().endsOK()
	e.open("x-ratewatch-status", "true").show(request()).show(response()).endsOK()
	e.open("x-ratewatch-status", "true").show(request()).show(downTrailers.message).endsOK()
	e.Await(t, 3)
	stats := e.Stats()
	require.Equal(t, []int64{1, 2, 3, 3, 3}, []int64{stats.Unanswered, stats.LackingStatus, stats.LackingTime, stats.LackingAddress, stats.LackingHeader})
}

func TestRequestRefusedByAnEarlierFilter(t *testing.T) {
	e := start(t, statusRule)
	e.show(from("192.0.2.1:0", earlier, response(":status: 401")), "x-ratewatch-status", "true", "x-ratewatch-route", "login")
	got := e.Await(t, 1)[0]
	require.Equal(t, "3 401 192.0.2.1 login", fmt.Sprint(got.Stage, got.Status, got.Address, " ", got.Route))
}

func TestTimeAheadOfOurClockIsNow(t *testing.T) {
	e := start(t, "")
	before := time.Now()
	e.show(from("", before.Add(time.Hour), request()))
	e.show(from("", before.AddDate(5000, 0, 0), request()))
	for _, got := range e.Await(t, 2) {
		require.WithinRange(t, time.Unix(0, got.Time), before, time.Now())
	}
	require.InDelta(t, time.Hour, e.Stats().Skew, float64(time.Since(before)))
}

func TestMetadataConfiguresARoute(t *testing.T) {
	e := start(t, "")
	const own = "[{name: tight, window: 1h, threshold: 1, per: [key, route]}]"
	for range 2 {
		e.show(request("cookie: sid=s", "x-api-key: k"), "x-ratewatch-route", "login", "x-ratewatch-key", "cookie:sid", "x-ratewatch-rules", own)
	}
	e.show(request("cookie: sid=s", "x-api-key: k", "x-ratewatch-route: login", "x-ratewatch-key: cookie:sid", "x-ratewatch-rules: "+own))
	got := e.Await(t, 3)
	require.Equal(t, e.Filter.Fingerprint("s"), got[0].Key)
	require.Equal(t, "login", got[0].Route)
	require.EqualValues(t, 1, e.Engine.Stats().Notifications)
	require.Equal(t, rules.Request{Time: got[2].Time, Stage: rules.Started, Key: e.Filter.Fingerprint("k")}, got[2], "a client's headers configure nothing")
}

func TestBadMetadataIsReportedOnce(t *testing.T) {
	e := start(t, "")
	for range 3 {
		e.show(request("x-api-key: "+canary), "x-ratewatch-route", "login", "x-ratewatch-key", canary, "x-ratewatch-rules", "[{name: a, windw: 1s}]")
	}
	got, stats, log := e.Await(t, 3)[2], e.Stats(), e.Log(t)
	require.Equal(t, e.Filter.Fingerprint(canary), got.Key)
	require.Nil(t, got.Rules)
	require.EqualValues(t, 6, stats.BadMetadata)
	require.Len(t, stats.Faults, 2)
	require.ErrorContains(t, stats.Faults[1].Err, "windw")
	require.Equal(t, 2, strings.Count(log, "route=login"))
	require.NotContains(t, log, canary)
}

func TestFirstMistakes(t *testing.T) {
	e := start(t, "rules: [{name: a, window: 1s, threshold: 1, per: [key, ip]}]")
	for _, route := range []string{"open", "open", "mixed"} {
		e.show(from("10.0.0.1:1", earlier, request()), "x-ratewatch-route", route)
	}
	e.show(from("10.0.0.1:2", earlier, request("x-api-key: k")), "x-ratewatch-route", "mixed")
	require.Equal(t, []intake.KeylessRoute{{Name: "open", Requests: 2}}, e.Stats().KeylessRoutes)
	require.Equal(t, "10.0.0.1", e.Stats().OnlyAddress.String())
	e.show(from("10.0.0.2:1", earlier, request()))
	require.False(t, e.Stats().OnlyAddress.IsValid())

	var collected metricdata.ResourceMetrics
	require.NoError(t, e.Metrics.Collect(t.Context(), &collected))
	totals := map[string]int64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok && sum.DataPoints[0].Value > 0 {
			totals[m.Name] = sum.DataPoints[0].Value
		}
	}
	require.Equal(t, map[string]int64{"ratewatch_requests_total": 5, "ratewatch_keyless_requests_total": 4}, totals)

	for i := range 1100 {
		e.show(request(), "x-ratewatch-route", fmt.Sprint(i))
	}
	require.Len(t, e.Stats().KeylessRoutes, 1023)
}

func TestSampledRequestIsAChildOfEnvoysSpan(t *testing.T) {
	const envoys, clients = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-0", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	e := start(t, statusRule)
	m := request("traceparent: "+clients, "x-api-key: "+canary, ":path: /a?api_key="+canary)
	e.show(m, "traceparent", envoys+"1")
	e.show(m, "traceparent", envoys+"0")
	e.show(m, "traceparent", strings.Repeat("1", 55))
	e.show(m)
	got, spans := e.Await(t, 4), e.Spans.Ended()
	require.Len(t, spans, 2)
	require.Equal(t, "b7ad6b7169203331", spans[0].Parent().SpanID().String())
	require.Equal(t, rules.Trace{TraceID: spans[0].Parent().TraceID(), SpanID: spans[0].SpanContext().SpanID()}, got[0].Trace)
	require.Zero(t, got[1].Trace)
	require.Zero(t, got[2].Trace)
	require.Equal(t, "00f067aa0ba902b7", spans[1].Parent().SpanID().String())
	require.NotContains(t, fmt.Sprint(spans[0].Attributes()), canary)
}

func TestNothingEndsAStreamWithAnError(t *testing.T) {
	e := start(t, "")
	e.OnNext(func() { panic(canary) })
	e.show(request("x-api-key: " + canary))
	e.open().hangUp().endsOK()

	// As unknown fields, bytes go out just as they are.
	send := func(encoded string) {
		m := &pb.ProcessingRequest{}
		m.ProtoReflect().SetUnknown([]byte(encoded))
		s := e.open()
		require.NoError(t, s.Send(m))
		s.endsOK()
	}
	send("\x12\x7f cut short")
	m := from("not text", earlier, request("x-api-key: k"))
	m.ObservabilityMode = true
	encoded, err := proto.Marshal(m)
	require.NoError(t, err)
	send(strings.Replace(string(encoded), "not text", "not\xfftext", 1))

	require.Equal(t, e.Filter.Fingerprint("k"), e.Await(t, 1)[0].Key)
	stats := e.Stats()
	require.Equal(t, []int64{1, 1, 2}, []int64{stats.Panics, stats.Malformed, stats.EmptyStreams})
	require.Contains(t, e.Log(t), "a bug in ratewatch")
	require.NotContains(t, e.Log(t), canary)
}

func TestResetRightAfterTheMessageIsOrdinary(t *testing.T) {
	const streams = 200
	e := start(t, "")
	for range streams {
		ctx, cancel := context.WithCancel(t.Context())
		s, err := pb.NewExternalProcessorClient(e.conn).Process(ctx)
		require.NoError(t, err)
		stream{s, t}.show(request()).hangUp()
		cancel()
	}
	// gRPC may drop a message that a reset follows, but then that shows.
	intaketest.Eventually(t, func() bool { return e.Stats().Requests+e.Stats().EmptyStreams == streams })
	require.Empty(t, e.Log(t))
}

func TestReloadChangesHowRequestsAreRead(t *testing.T) {
	e := start(t, "")
	next := filter.New(intaketest.Load(t, "key: {from: basic, secret: pepper}").Filter)
	e.show(request("x-api-key: k"), "x-ratewatch-key", "header:x-api-key")
	e.SetFilter(next)
	e.show(request("x-api-key: k"), "x-ratewatch-key", "header:x-api-key")
	e.show(request("x-api-key: k"))
	got := e.Await(t, 3)
	require.Equal(t, []rules.Key{e.Filter.Fingerprint("k"), next.Fingerprint("k"), 0}, []rules.Key{got[0].Key, got[1].Key, got[2].Key})
}

func entry(age time.Duration) *data.HTTPAccessLogEntry {
	return &data.HTTPAccessLogEntry{
		CommonProperties: &data.AccessLogCommon{StartTime: timestamppb.New(earlier.Add(-age)), AccessLogType: data.AccessLogType_DownstreamEnd},
		Request:          &data.HTTPRequestProperties{RequestMethod: core.RequestMethod_GET, RequestHeaders: map[string]string{"x-api-key": "k,other"}},
		Response:         &data.HTTPResponseProperties{ResponseCode: wrapperspb.UInt32(429)},
	}
}

func (e *envoy) log(entries ...*data.HTTPAccessLogEntry) als.AccessLogService_StreamAccessLogsClient {
	s, err := als.NewAccessLogServiceClient(e.conn).StreamAccessLogs(e.t.Context())
	require.NoError(e.t, err)
	require.NoError(e.t, s.Send(&als.StreamAccessLogsMessage{LogEntries: &als.StreamAccessLogsMessage_TcpLogs{}}))
	require.NoError(e.t, s.Send(&als.StreamAccessLogsMessage{LogEntries: &als.StreamAccessLogsMessage_HttpLogs{
		HttpLogs: &als.StreamAccessLogsMessage_HTTPAccessLogEntries{LogEntry: entries},
	}}))
	return s
}

func TestAccessLogCountsEachRequestOnceAtItsOwnTime(t *testing.T) {
	e := start(t, "")
	atStart, bare := entry(0), entry(time.Second)
	atStart.CommonProperties.AccessLogType, bare.Request = data.AccessLogType_DownstreamStart, nil
	_, err := e.log(atStart, entry(0), bare).CloseAndRecv()
	require.NoError(t, err)
	require.Equal(t, []rules.Request{
		{Time: earlier.UnixNano(), Stage: rules.Whole, Key: e.Filter.Fingerprint("k"), Method: "GET", Status: 429},
		{Time: earlier.Add(-time.Second).UnixNano(), Stage: rules.Whole, Status: 429},
	}, e.Requests())
	require.EqualValues(t, 2, e.Stats().Logged)
}
