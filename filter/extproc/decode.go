package extproc

import (
	"strconv"
	"time"

	modes "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/internal/feed"
	"github.com/ratewatch/ratewatch/filter/internal/wire"
)

// kind is the part of an HTTP exchange that a message carries, by its field number in ProcessingRequest.
type kind int32

const (
	nothing          kind = 0
	requestHeaders   kind = 2
	responseHeaders  kind = 3
	requestBody      kind = 4
	responseBody     kind = 5
	requestTrailers  kind = 6
	responseTrailers kind = 7
)

// The other fields of ProcessingRequest.
const (
	metadataContext   = 8
	attributes        = 9
	observabilityMode = 10
	protocolConfig    = 11
)

// message is the outer layer of a ProcessingRequest.
type message struct {
	encoded    string
	kind       kind
	part       string // the HttpHeaders, HttpBody or HttpTrailers
	observing  bool   // Envoy waits for no reply
	configured bool   // it has a protocol_config
	config     string
}

func decode(encoded string) (m message, ok bool) {
	const parts = 1<<requestHeaders | 1<<responseHeaders | 1<<requestBody | 1<<responseBody | 1<<requestTrailers | 1<<responseTrailers
	m.encoded = encoded
	f := wire.Of(encoded)
	for f.Next(parts|1<<protocolConfig, 1<<observabilityMode) {
		switch f.Number {
		case observabilityMode:
			m.observing = f.Int() != 0
		case protocolConfig:
			m.configured, m.config = true, f.Text()
		default:
			m.kind, m.part = kind(f.Number), f.Text()
		}
	}
	return m, !f.Broken()
}

// echoes says for the request's body and the response's whether Envoy keeps no copy of what it sends.
func (m *message) echoes() (request, response bool) {
	echoed := func(mode int64) bool {
		return mode == int64(modes.ProcessingMode_FULL_DUPLEX_STREAMED) || mode == int64(modes.ProcessingMode_GRPC)
	}
	return echoed(wire.Int(m.config, 1)), echoed(wire.Int(m.config, 2))
}

// headers starts a walk over the HeaderMap of a headers message.
func (m *message) headers() wire.Fields { return wire.Of(wire.Text(m.part, 1)) }

func (m *message) readHeaders(into *feed.Seen) {
	for f := m.headers(); f.Next(1<<1, 0); {
		switch name, value := wire.Pair(f.Text()); name {
		case ":path":
			into.Target = value
		case ":method":
			into.Method = value
		case ":authority":
			into.Authority = value
		case "x-request-id":
			into.ID = value
		case "x-forwarded-for":
			into.ForwardedFor = value
		default:
			into.AddHeader(name, value)
		}
	}
}

// status gives zero when :status was not forwarded.
func (m *message) status() int {
	for f := m.headers(); f.Next(1<<1, 0); {
		if name, value := wire.Pair(f.Text()); name == ":status" {
			status, _ := strconv.Atoi(value)
			return status
		}
	}
	return 0
}

// readContext reads the metadata and the attributes, under whichever name the data plane files them.
func (m *message) readContext(into *feed.Seen) {
	for f := wire.Of(m.encoded); f.Next(1<<metadataContext|1<<attributes, 0); {
		if f.Number == metadataContext {
			into.Metadata.Encoded = f.Text()
		} else {
			readAttributes(wire.Text(f.Text(), 2), into)
		}
	}
}

func readAttributes(object string, into *feed.Seen) {
	for f := wire.Of(object); f.Next(1<<1, 0); {
		name, value := wire.Pair(f.Text())
		switch text := wire.Text(value, wire.StringValue); name {
		case filter.AttributeAddress:
			into.Peer = text
		case filter.AttributeRoute:
			into.ProxyRoute = text
		case filter.AttributeTime:
			if at, err := time.ParseInLocation(time.RFC3339, text, time.UTC); err == nil {
				into.SetTime(at.Unix(), int64(at.Nanosecond()))
			}
		}
	}
}
