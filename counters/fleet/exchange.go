package fleet

import (
	"context"
	"encoding/binary"
	"strings"
	"time"
	"unsafe"

	"github.com/valkey-io/valkey-go"

	"github.com/ratewatch/ratewatch/counters"
)

// A field's value is its writer's tag, the second at which its counts will have left their windows, and a share
// of one counter. So reading needs no names, and a usual value fits the store's compact encoding.
const (
	tagSize     = 8
	valueHeader = tagSize + 4

	// leastLife is the seconds for which even counts that an outage held back wait for the other nodes'.
	leastLife = 3
	// abandoned is how many seconds past its window a field must be before another node deletes it.
	abandoned = 600
)

var be = binary.BigEndian

// Exchange implements counters.Fleet. A subject that is written costs three commands, in one round trip.
func (s *Store) Exchange(ctx context.Context, subjects []counters.Exchange) error {
	x := exchange{Store: s, now: s.now().Unix()}
	x.text.Grow(len(subjects) * 140)
	results, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
		commands := make(valkey.Commands, 0, 3*len(subjects))
		for i := range subjects {
			subject, key := &subjects[i], x.keyOf(&subjects[i])
			if subject.Others = subject.Others[:0]; subject.Write {
				commands = append(commands, x.set(b, key, subject), b.Expire().Key(key).Seconds(x.life(endOf(subject))).Build())
			}
			commands = append(commands, b.Hvals().Key(key).Build())
		}
		return commands
	})
	for i := 0; i < len(subjects) && err == nil; i++ {
		if subjects[i].Write {
			results = results[2:]
		}
		err, results = x.take(&subjects[i], &results[0]), results[1:]
	}
	if err == nil && x.repairs != nil {
		_, err = s.do(ctx, x.repair)
	}
	return err
}

type exchange struct {
	*Store
	now     int64 // seconds
	repairs []repair
	// text makes the commands' strings from one allocation. They must be copies: after a timeout the client
	// may still be sending them.
	text strings.Builder
}

// repair is what a write leaves to do: giving back the longer life that another node's counts need, or deleting
// the field of a writer long gone from a subject that never goes quiet. Never shortening a life in the first
// place would cost every subject a fourth command.
type repair struct {
	key, field string
	life       int64
}

// endOf is the second by which a subject's counts will have left their windows.
func endOf(subject *counters.Exchange) int64 { return subject.Expires/int64(time.Second) + 1 }

// life is in seconds from now, since the shards of a cluster have clocks of their own.
func (x *exchange) life(ends int64) int64 { return max(ends-x.now+1, leastLife) }

func (x *exchange) set(b valkey.Builder, key string, subject *counters.Exchange) valkey.Completed {
	var header [valueHeader]byte
	be.PutUint64(header[:], x.tag)
	be.PutUint32(header[tagSize:], uint32(endOf(subject)))
	command := b.Hset().Key(key).FieldValue()
	for hash, piece := range subject.Share.Pieces() {
		command = command.FieldValue(x.field(x.tag, hash), x.join(header[:], piece))
	}
	return command.Build()
}

func (x *exchange) take(subject *counters.Exchange, result *valkey.ValkeyResult) error {
	values, err := result.ToArray()
	var last int64
	for i := 0; i < len(values) && err == nil; i++ {
		var text string
		text, err = values[i].ToString()
		last = max(last, x.takeValue(subject, unsafe.Slice(unsafe.StringData(text), len(text)))) // only read
	}
	if subject.Write && x.life(last) > x.life(endOf(subject)) {
		x.repairs = append(x.repairs, repair{key: x.keyOf(subject), life: x.life(last)})
	}
	return err
}

func (x *exchange) takeValue(subject *counters.Exchange, value []byte) (ends int64) {
	if len(value) < valueHeader {
		return 0
	}
	tag, ends, share := be.Uint64(value), int64(be.Uint32(value[tagSize:])), counters.Share(value[valueHeader:])
	switch {
	case ends < x.now-abandoned:
		for hash := range share.Pieces() {
			x.repairs = append(x.repairs, repair{key: x.keyOf(subject), field: x.field(tag, hash)})
		}
	case tag != x.tag:
		subject.Others = append(subject.Others, share)
	}
	return ends
}

func (x *exchange) repair(b valkey.Builder) (commands valkey.Commands) {
	for _, r := range x.repairs {
		if r.field != "" {
			commands = append(commands, b.Hdel().Key(r.key).Field(r.field).Build())
		} else {
			commands = append(commands, b.Expire().Key(r.key).Seconds(r.life).Gt().Build())
		}
	}
	return commands
}

func (x *exchange) keyOf(subject *counters.Exchange) string {
	var id [18]byte
	id[0], id[1] = 's', subject.Table
	be.PutUint64(id[2:], subject.ID.Hi)
	be.PutUint64(id[10:], subject.ID.Lo)
	return x.join([]byte(prefix), id[:])
}

func (x *exchange) field(tag, counter uint64) string {
	var name [8]byte
	be.PutUint64(name[:], tag^counter)
	return x.join(name[:], nil)
}

func (x *exchange) join(first, second []byte) string {
	start := x.text.Len()
	x.text.Write(first)
	x.text.Write(second)
	return x.text.String()[start:]
}
