// Package wire reads the few fields of Envoy's messages that matter, straight from their protobuf encoding.
// The generated decoder builds the whole message on the heap, and refuses it over one byte of bad UTF-8
// that a client put there, which would let that client go uncounted.
package wire

import (
	"math"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// Set is a set of field numbers below 64, written as 1<<n | 1<<m.
type Set uint64

// Fields walks a message without copying any of it.
type Fields struct {
	message    string
	start, end int // of the current field's value; end is negative once the message proves broken
	// Number is the number of the current field.
	Number protowire.Number
}

// Of starts before a message's first field.
func Of(message string) Fields { return Fields{message: message} }

// Next moves to the next field that is among the wanted length-delimited fields or scalars.
func (f *Fields) Next(delimited, scalars Set) bool {
	message := f.message
	for at := f.end; uint(at) < uint(len(message)); {
		// Nearly every field is a tag and a varint, which is its length or its value. That case is
		// spelled out because calls to protowire took most of an access log entry's time.
		tag, start := varint(message, at)
		value, end := varint(message, start)
		number, kind := protowire.Number(tag>>3), protowire.Type(tag&7)
		switch usual := end > 0 && tag >= 1<<3 && tag < 1<<31; {
		case usual && kind == protowire.BytesType && value <= uint64(len(message)-end):
			start, end = end, end+int(value)
		case usual && kind == protowire.VarintType:
		default:
			if number, kind, start, end = anyField(message, at); end < 0 {
				f.end = -1
				return false
			}
		}
		wanted := scalars
		if kind == protowire.BytesType {
			wanted = delimited
		}
		if wanted>>uint(number)&1 != 0 {
			f.Number, f.start, f.end = number, start, end
			return true
		}
		at = end
	}
	return false
}

// varint reads one of up to 63 bits, and is small enough to be inlined. Its end is negative if there is none.
func varint(message string, at int) (value uint64, end int) {
	for shift := 0; shift < 63 && uint(at) < uint(len(message)); shift += 7 {
		c := message[at]
		at++
		if value |= uint64(c&0x7f) << shift; c < 0x80 {
			return value, at
		}
	}
	return 0, -1
}

func anyField(message string, at int) (number protowire.Number, kind protowire.Type, start, end int) {
	rest := bytesOf(message[at:])
	number, kind, tagSize := protowire.ConsumeTag(rest)
	if tagSize < 0 {
		return 0, 0, 0, -1
	}
	start = at + tagSize
	if kind == protowire.BytesType {
		value, size := protowire.ConsumeBytes(rest[tagSize:])
		if size < 0 {
			return 0, 0, 0, -1
		}
		return number, kind, start + size - len(value), start + size
	}
	size := protowire.ConsumeFieldValue(number, kind, rest[tagSize:])
	if size < 0 {
		return 0, 0, 0, -1
	}
	return number, kind, start, start + size
}

// Broken reports whether the walk ended at something that is not protobuf.
func (f *Fields) Broken() bool { return f.end < 0 }

// Text gives the current string, bytes or embedded message.
func (f *Fields) Text() string { return f.message[f.start:f.end] }

// Int gives the current integer, enum or bool.
func (f *Fields) Int() int64 {
	value, _ := protowire.ConsumeVarint(bytesOf(f.Text()))
	return int64(value)
}

// Float gives the current double.
func (f *Fields) Float() float64 {
	bits, _ := protowire.ConsumeFixed64(bytesOf(f.Text()))
	return math.Float64frombits(bits)
}

// Text gives one length-delimited field of a message, or the empty string.
func Text(message string, number protowire.Number) string {
	if f := Of(message); f.Next(1<<number, 0) {
		return f.Text()
	}
	return ""
}

// Int gives one integer field of a message, or zero.
func Int(message string, number protowire.Number) int64 {
	if f := Of(message); f.Next(0, 1<<number) {
		return f.Int()
	}
	return 0
}

// Pair reads a map entry, or a header, whose value is in its third field or else its second.
func Pair(entry string) (key, value string) {
	// Most are just two short fields in order: tag, length, key, tag, length, value.
	const first, second, third = 1<<3 | 2, 2<<3 | 2, 3<<3 | 2
	if len(entry) >= 4 && len(entry) < 0x80 && entry[0] == first {
		at := 2 + int(entry[1])
		if at+2 <= len(entry) && (entry[at] == second || entry[at] == third) && at+2+int(entry[at+1]) == len(entry) {
			return entry[2:at], entry[at+2:]
		}
	}
	for f := Of(entry); f.Next(1<<1|1<<2|1<<3, 0); {
		switch text := f.Text(); {
		case f.Number == 1:
			key = text
		case text != "" && (value == "" || f.Number == 3):
			value = text
		}
	}
	return key, value
}

func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
