package wire

import (
	"slices"
	"unsafe"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// Message receives a gRPC message without decoding it, in a buffer that it reuses.
type Message struct{ buffer []byte }

// String gives the message, which is good until the next one is received.
func (m *Message) String() string { return unsafe.String(unsafe.SliceData(m.buffer), len(m.buffer)) }

// Size is the memory that the message holds on to.
func (m *Message) Size() int { return cap(m.buffer) }

// Codec passes a Message on undecoded, so that receiving one never fails, and leaves the rest to protobuf.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(proto.Name)} }

type codec struct{ encoding.CodecV2 }

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	m, ok := into.(*Message)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	size := data.Len()
	m.buffer = slices.Grow(m.buffer[:0], size)[:size]
	data.CopyTo(m.buffer)
	return nil
}
