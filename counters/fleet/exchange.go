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

// Exchange implements counters.Fleet. A subject that the store did not have costs two commands, since it has
// nothing to read, and any other four.
func (s *Store) Exchange(ctx context.Context, subjects []counters.Exchange) error {
	x := exchange{Store: s, now: s.now().Unix(), trips: make([]trip, len(subjects))}
	x.text.Grow(len(subjects) * 160)
	for i := range subjects {
		subjects[i].Others = subjects[i].Others[:0]
		x.trips[i] = trip{Exchange: &subjects[i], key: x.keyOf(&subjects[i])}
	}
	if err := x.write(ctx); err != nil {
		return err
	}
	if err := x.read(ctx); err != nil {
		return err
	}
	_, err := s.do(ctx, func(b valkey.Builder) (commands valkey.Commands) {
		for _, field := range x.abandoned {
			commands = append(commands, b.Hdel().Key(field[0]).Field(field[1]).Build())
		}
		return commands
	})
	return err
}

type exchange struct {
	*Store
	now       int64 // seconds
	trips     []trip
	abandoned [][2]string // keys and fields of writers long gone from a subject that never goes quiet
	// text makes the commands' strings from one allocation. They must be copies: after a timeout the client
	// may still be sending them.
	text strings.Builder
}

type trip struct {
	*counters.Exchange
	key   string
	fresh bool // this write made the key
}

func (t *trip) ends() int64 { return t.Expires/int64(time.Second) + 1 }

// life is how many seconds the key must last. It is only ever lengthened, since another node may have later counts
// or a longer window.
func (t *trip) life(now int64) int64 { return max(t.ends()-now+1, leastLife) }

func (x *exchange) write(ctx context.Context) error {
	results, err := x.do(ctx, func(b valkey.Builder) valkey.Commands {
		commands := make(valkey.Commands, 0, 2*len(x.trips))
		for i := range x.trips {
			if t := &x.trips[i]; t.Write {
				commands = append(commands, x.set(b, t), b.Expire().Key(t.key).Seconds(t.life(x.now)).Nx().Build())
			}
		}
		return commands
	})
	for i := 0; i < len(x.trips) && err == nil; i++ {
		if t := &x.trips[i]; t.Write {
			// Of two nodes that race to make a key, one finds its life set, and reads both shares.
			t.fresh, err = results[1].AsBool()
			results = results[2:]
		}
	}
	return err
}

func (x *exchange) set(b valkey.Builder, t *trip) valkey.Completed {
	var header [valueHeader]byte
	be.PutUint64(header[:], x.tag)
	be.PutUint32(header[tagSize:], uint32(t.ends()))
	command := b.Hset().Key(t.key).FieldValue()
	for hash, piece := range t.Share.Pieces() {
		command = command.FieldValue(x.field(x.tag, hash), x.join(header[:], piece))
	}
	return command.Build()
}

func (x *exchange) read(ctx context.Context) error {
	results, err := x.do(ctx, func(b valkey.Builder) valkey.Commands {
		commands := make(valkey.Commands, 0, 2*len(x.trips))
		for i := range x.trips {
			if t := &x.trips[i]; !t.fresh {
				if t.Write {
					commands = append(commands, b.Expire().Key(t.key).Seconds(t.life(x.now)).Gt().Build())
				}
				commands = append(commands, b.Hvals().Key(t.key).Build())
			}
		}
		return commands
	})
	for i := 0; i < len(x.trips) && err == nil; i++ {
		if t := &x.trips[i]; !t.fresh {
			if t.Write {
				results = results[1:]
			}
			err, results = x.take(t, &results[0]), results[1:]
		}
	}
	return err
}

func (x *exchange) take(t *trip, result *valkey.ValkeyResult) error {
	values, err := result.ToArray()
	for i := 0; i < len(values) && err == nil; i++ {
		var text string
		text, err = values[i].ToString()
		x.takeValue(t, unsafe.Slice(unsafe.StringData(text), len(text))) // only read
	}
	return err
}

func (x *exchange) takeValue(t *trip, value []byte) {
	if len(value) < valueHeader {
		return
	}
	tag, ends, share := be.Uint64(value), int64(be.Uint32(value[tagSize:])), counters.Share(value[valueHeader:])
	switch {
	case ends < x.now-abandoned:
		for hash := range share.Pieces() {
			x.abandoned = append(x.abandoned, [2]string{t.key, x.field(tag, hash)})
		}
	case tag != x.tag:
		t.Others = append(t.Others, share)
	}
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
