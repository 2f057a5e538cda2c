package intake_test

import (
	"bytes"
	"testing"

	modes "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	pb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ratewatch/ratewatch/filter/intake/intaketest"
)

const (
	none   = modes.ProcessingMode_NONE
	duplex = modes.ProcessingMode_FULL_DUPLEX_STREAMED
)

type exchange struct {
	message *pb.ProcessingRequest
	reply   *pb.ProcessingResponse
}

var (
	upHeaders    = exchange{request("x-api-key: k"), &pb.ProcessingResponse{Response: &pb.ProcessingResponse_RequestHeaders{}}}
	downHeaders  = exchange{response(":status: 401"), &pb.ProcessingResponse{Response: &pb.ProcessingResponse_ResponseHeaders{}}}
	upTrailers   = exchange{&pb.ProcessingRequest{Request: &pb.ProcessingRequest_RequestTrailers{}}, &pb.ProcessingResponse{Response: &pb.ProcessingResponse_RequestTrailers{}}}
	downTrailers = exchange{&pb.ProcessingRequest{Request: &pb.ProcessingRequest_ResponseTrailers{}}, &pb.ProcessingResponse{Response: &pb.ProcessingResponse_ResponseTrailers{}}}
	everyPart    = []exchange{
		upHeaders, up(&pb.HttpBody{Body: []byte("a")}, nil), up(&pb.HttpBody{EndOfStream: true}, nil), upTrailers,
		downHeaders, down(&pb.HttpBody{Body: []byte("b")}, nil), downTrailers,
	}
)

func bodyReply(echo *pb.StreamedBodyResponse) *pb.BodyResponse {
	if echo == nil {
		return &pb.BodyResponse{}
	}
	return &pb.BodyResponse{Response: &pb.CommonResponse{BodyMutation: &pb.BodyMutation{Mutation: &pb.BodyMutation_StreamedResponse{StreamedResponse: echo}}}}
}

func up(body *pb.HttpBody, echo *pb.StreamedBodyResponse) exchange {
	return exchange{
		&pb.ProcessingRequest{Request: &pb.ProcessingRequest_RequestBody{RequestBody: body}},
		&pb.ProcessingResponse{Response: &pb.ProcessingResponse_RequestBody{RequestBody: bodyReply(echo)}},
	}
}

func down(body *pb.HttpBody, echo *pb.StreamedBodyResponse) exchange {
	return exchange{
		&pb.ProcessingRequest{Request: &pb.ProcessingRequest_ResponseBody{ResponseBody: body}},
		&pb.ProcessingResponse{Response: &pb.ProcessingResponse_ResponseBody{ResponseBody: bodyReply(echo)}},
	}
}

func (s stream) exchange(all ...exchange) stream {
	s.t.Helper()
	for _, e := range all {
		s.ask(e.message, e.reply)
	}
	return s
}

func TestAnyPartMayComeFirst(t *testing.T) {
	e := start(t, "")
	for _, first := range everyPart {
		for _, mode := range []modes.ProcessingMode_BodySendMode{none, modes.ProcessingMode_STREAMED, modes.ProcessingMode_BUFFERED, modes.ProcessingMode_BUFFERED_PARTIAL} {
			e.open().ask(withBodies(mode, mode, first.message), first.reply).endsOK()
		}
		e.show(first.message)
	}
	require.EqualValues(t, 5, e.Stats().Requests)
	require.EqualValues(t, 4, e.Stats().Blocking)
}

func TestEveryPartIsAnsweredWhenBodyModesAreUnknown(t *testing.T) {
	e := start(t, "")
	s := e.open().exchange(everyPart...)
	require.NoError(t, s.Send(&pb.ProcessingRequest{})) // takes no reply
	s.exchange(up(&pb.HttpBody{Body: make([]byte, 5<<20)}, nil)).hangUp().endsOK()
	e.Await(t, 1)
}

func TestHoldStreams(t *testing.T) {
	start(t, "hold_streams: true").open().ask(withBodies(none, none, upHeaders.message), upHeaders.reply).exchange(downHeaders).hangUp().endsOK()
}

func TestFullDuplexBodiesAreEchoed(t *testing.T) {
	chunk := bytes.Repeat([]byte{0xff, 0, 1}, 400_000)
	last := up(&pb.HttpBody{Body: []byte("end"), EndOfStream: true}, &pb.StreamedBodyResponse{Body: []byte("end"), EndOfStream: true})
	s := start(t, "").open().ask(withBodies(duplex, modes.ProcessingMode_STREAMED, upHeaders.message), upHeaders.reply)
	s.exchange(up(&pb.HttpBody{Body: chunk}, &pb.StreamedBodyResponse{Body: chunk}), downHeaders, down(&pb.HttpBody{Body: chunk}, nil), last)
	require.NoError(t, s.Send(last.message)) // some Envoys repeat it
	s.exchange(downTrailers).hangUp().endsOK()
}

func TestGRPCBodiesKeepTheirFlags(t *testing.T) {
	start(t, "").open().ask(withBodies(none, modes.ProcessingMode_GRPC, upHeaders.message), upHeaders.reply).exchange(
		down(&pb.HttpBody{Body: []byte("z"), GrpcMessageCompressed: true}, &pb.StreamedBodyResponse{Body: []byte("z"), GrpcMessageCompressed: true}),
		down(&pb.HttpBody{EndOfStream: true, EndOfStreamWithoutMessage: true}, &pb.StreamedBodyResponse{EndOfStream: true, EndOfStreamWithoutMessage: true}),
	).hangUp().endsOK()
}

func TestBlockingStreamLastsUntilTheStatus(t *testing.T) {
	e := start(t, statusRule)
	e.open("x-ratewatch-status", "true").ask(withBodies(modes.ProcessingMode_STREAMED, none, upHeaders.message), upHeaders.reply).exchange(everyPart[1:5]...).endsOK()
	require.Equal(t, 401, e.Await(t, 2)[1].Status)
}

func TestDrainEndsStreamsWithOKOnlyWhenThatIsSafe(t *testing.T) {
	t.Parallel()
	e := start(t, "")
	plain := e.open().exchange(upHeaders)
	echoing := e.open().ask(withBodies(duplex, duplex, upHeaders.message), upHeaders.reply)
	logs := e.log(entry(1))
	e.Await(t, 3)
	stopped := make(chan struct{})
	go func() { e.Stop(); close(stopped) }()

	plain.endsOK()
	require.NoError(t, logs.RecvMsg(new(emptypb.Empty)))
	_, err := echoing.Recv()
	require.ErrorContains(t, err, "Unavailable", "OK would pass a cut body off as whole")
	<-stopped
	intaketest.Eventually(t, func() bool { return !e.Connected() })
}
