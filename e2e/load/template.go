package load

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// The recorded request has a key and an address that are easy to find, and as wide as any that replace them.
const (
	recordedKey     = 0x7e57ab1e
	recordedAddress = "127.111.111.111"
	textTimeLayout  = "2006-01-02T15:04:05.000000"
)

var (
	textTime = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?`)

	errShortTime = errors.New("the request's time has fewer than six decimals")
)

// Template is a call that real Envoy made, with the places where its key, address and time stand.
type Template struct {
	headers []hpack.HeaderField
	body    []byte // a whole message, or one entry of an access log's batch
	opening []byte // what an access log's stream says once; nil for other services

	keys, addresses, textTimes, timestamps []int
}

// newTemplate reads the first message of a call.
func newTemplate(method string, md metadata.MD, message []byte) (*Template, error) {
	t := &Template{headers: requestHeaders(method, md), body: message}
	if method == accesslogv3.AccessLogService_StreamAccessLogs_FullMethodName {
		if err := t.splitAccessLog(message); err != nil {
			return nil, err
		}
	}
	for _, span := range textTime.FindAllIndex(t.body, -1) {
		if span[1]-span[0] < len(textTimeLayout) {
			return nil, errShortTime
		}
		t.textTimes = append(t.textTimes, span[0])
	}
	key := Key(recordedKey)
	t.keys = find(t.body, []byte(key), len(key)-keyDigits)
	t.addresses = find(t.body, []byte(recordedAddress), 0)
	if len(t.keys) == 0 {
		return nil, fmt.Errorf("the call to %s does not hold the request's key", method)
	}
	return t, nil
}

func requestHeaders(method string, md metadata.MD) []hpack.HeaderField {
	headers := []hpack.HeaderField{
		{Name: ":method", Value: "POST"},
		{Name: ":path", Value: method},
		{Name: ":authority", Value: md.Get(":authority")[0]},
		{Name: ":scheme", Value: "http"},
		{Name: "te", Value: "trailers"},
	}
	for name, values := range md {
		if !strings.HasPrefix(name, ":") {
			headers = append(headers, hpack.HeaderField{Name: name, Value: values[0]})
		}
	}
	return headers
}

func (t *Template) splitAccessLog(message []byte) error {
	var first accesslogv3.StreamAccessLogsMessage
	if err := proto.Unmarshal(message, &first); err != nil {
		return err
	}
	entries := first.GetHttpLogs()
	entries.LogEntry = entries.GetLogEntry()[:1]
	start := time.Unix(time.Now().Unix(), 999_999_999)
	entries.GetLogEntry()[0].GetCommonProperties().StartTime = timestamppb.New(start)

	var entryErr, openingErr error
	t.body, entryErr = proto.Marshal(entries)
	t.opening, openingErr = proto.Marshal(&accesslogv3.StreamAccessLogsMessage{Identifier: first.GetIdentifier()})
	t.timestamps = find(t.body, appendTimestamp(nil, start), 0)
	return errors.Join(entryErr, openingErr)
}

// find gives the offset of each occurrence of text, plus skip.
func find(body, text []byte, skip int) (offsets []int) {
	for from := 0; ; from += len(text) {
		at := bytes.Index(body[from:], text)
		if at < 0 {
			return offsets
		}
		from += at
		offsets = append(offsets, from+skip)
	}
}

// appendTimestamp encodes a protobuf Timestamp, with the nanoseconds padded so that its length is constant.
func appendTimestamp(out []byte, at time.Time) []byte {
	out = protowire.AppendVarint(protowire.AppendTag(out, 1, protowire.VarintType), uint64(at.Unix()))
	out = protowire.AppendTag(out, 2, protowire.VarintType)
	nanos := at.Nanosecond()
	for range 4 {
		out = append(out, byte(nanos)|0x80)
		nanos >>= 7
	}
	return append(out, byte(nanos))
}

// stamp gives a copy of the body, in out, with this time.
func (t *Template) stamp(out []byte, now time.Time) []byte {
	out = append(out[:0], t.body...)
	for _, at := range t.textTimes {
		copy(out[at:], now.UTC().Format(textTimeLayout))
	}
	for _, at := range t.timestamps {
		appendTimestamp(out[at:at], now)
	}
	return out
}

// appendBody appends a stamped body with this key, and with an address that the key shares with few others.
func (t *Template) appendBody(out, stamped []byte, key int) []byte {
	out = append(out, stamped...)
	body := out[len(out)-len(stamped):]
	for _, at := range t.keys {
		for i := range keyDigits {
			body[at+i] = "0123456789abcdef"[key>>(4*(keyDigits-1-i))&15]
		}
	}
	for _, at := range t.addresses {
		rest := key
		for _, digit := range [...]int{14, 13, 10, 9, 6, 5} {
			body[at+digit] = '0' + byte(rest%10)
			rest /= 10
		}
	}
	return out
}

// appendMessageHeader begins an uncompressed gRPC message.
func appendMessageHeader(out []byte, size int) []byte {
	return binary.BigEndian.AppendUint32(append(out, 0), uint32(size))
}
