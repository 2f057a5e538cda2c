package extproc

import (
	pb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/ratewatch/ratewatch/filter/internal/wire"
)

// unchanged are the replies that let each part of an exchange pass as it is.
var unchanged = [...]*pb.ProcessingResponse{
	requestHeaders:   {Response: &pb.ProcessingResponse_RequestHeaders{RequestHeaders: &pb.HeadersResponse{}}},
	responseHeaders:  {Response: &pb.ProcessingResponse_ResponseHeaders{ResponseHeaders: &pb.HeadersResponse{}}},
	requestBody:      bodyReply(requestBody, &pb.BodyResponse{}),
	responseBody:     bodyReply(responseBody, &pb.BodyResponse{}),
	requestTrailers:  {Response: &pb.ProcessingResponse_RequestTrailers{RequestTrailers: &pb.TrailersResponse{}}},
	responseTrailers: {Response: &pb.ProcessingResponse_ResponseTrailers{ResponseTrailers: &pb.TrailersResponse{}}},
}

// body is one direction's body.
type body struct {
	echoed bool // Envoy passes on only what we send back
	ended  bool
}

// reply gives the one reply to a message in blocking mode, or nil if it takes none.
func (c *call) reply(m *message) *pb.ProcessingResponse {
	switch {
	case m.kind == requestBody && c.request.echoed:
		return c.request.echo(m)
	case m.kind == responseBody && c.response.echoed:
		return c.response.echo(m)
	default:
		return unchanged[m.kind]
	}
}

func (b *body) echo(m *message) *pb.ProcessingResponse {
	if b.ended {
		return nil // Envoy 1.35 to 1.37 can send the last chunk twice
	}
	chunk := &pb.StreamedBodyResponse{
		Body:                      []byte(wire.Text(m.part, 1)),
		EndOfStream:               wire.Int(m.part, 2) != 0,
		EndOfStreamWithoutMessage: wire.Int(m.part, 3) != 0,
		GrpcMessageCompressed:     wire.Int(m.part, 4) != 0,
	}
	b.ended = chunk.GetEndOfStream()
	mutation := &pb.BodyMutation{Mutation: &pb.BodyMutation_StreamedResponse{StreamedResponse: chunk}}
	return bodyReply(m.kind, &pb.BodyResponse{Response: &pb.CommonResponse{BodyMutation: mutation}})
}

func bodyReply(to kind, reply *pb.BodyResponse) *pb.ProcessingResponse {
	if to == requestBody {
		return &pb.ProcessingResponse{Response: &pb.ProcessingResponse_RequestBody{RequestBody: reply}}
	}
	return &pb.ProcessingResponse{Response: &pb.ProcessingResponse_ResponseBody{ResponseBody: reply}}
}
