package fleet

import (
	"context"
	"encoding/binary"
	"math"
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
	// stretch is how many times longer than its counts need a key may live, if that saves a command.
	stretch = 2
	// abandoned is how many seconds past its window a field must be before another node deletes it.
	abandoned = 600
)

var be = binary.BigEndian

// Exchange implements counters.Fleet. A subject that is written usually costs three commands, in one round trip.
func (s *Store) Exchange(ctx context.Context, subjects []counters.Exchange) error {
	x := exchange{Store: s, now: s.now().Unix(), era: byte(s.clock.era.Load()), lives: make([]int64, len(subjects))}
	for i := range subjects {
		x.noteEnd(subjects[i].Table, endOf(&subjects[i]))
	}
	x.text.Grow(len(subjects) * 140)
	results, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
		commands := make(valkey.Commands, 0, 3*len(subjects))
		for i := range subjects {
			subject, key := &subjects[i], x.keyOf(&subjects[i])
			if subject.Others = subject.Others[:0]; subject.Write {
				commands, x.lives[i] = x.prolong(b, append(commands, x.set(b, key, subject)), key, subject)
			}
			commands = append(commands, b.Hvals().Key(key).Build())
		}
		return commands
	})
	for i := 0; i < len(subjects) && err == nil; i++ {
		if x.lives[i] == neverShorter {
			results = results[3:]
		} else if subjects[i].Write {
			results = results[2:]
		}
		err, results = x.take(&subjects[i], x.lives[i], &results[0]), results[1:]
	}
	if err == nil && x.repairs != nil {
		_, err = s.do(ctx, x.repair)
	}
	return err
}

type exchange struct {
	*Store
	now     int64 // seconds
	era     byte
	lives   []int64 // given to each subject's key; zero if it was only read
	repairs []repair
	// text makes the commands' strings from one allocation. They must be copies: after a timeout the client
	// may still be sending them.
	text strings.Builder
}

// repair is what a write leaves to do: giving back the life of a window longer than any that this node knew of, or
// deleting the field of a writer long gone from a subject that never goes quiet.
type repair struct {
	key, field string
	life       int64
}

// endOf is the second by which a subject's counts will have left their windows.
func endOf(subject *counters.Exchange) int64 { return subject.Expires/int64(time.Second) + 1 }

// life is in seconds from now, since the shards of a cluster have clocks of their own.
func (x *exchange) life(ends int64) int64 { return max(ends-x.now+1, leastLife) }

func (x *exchange) noteEnd(table uint8, ends int64) {
	last := &x.lastEnds[table]
	for seen := last.Load(); ends > seen && !last.CompareAndSwap(seen, ends); {
		seen = last.Load()
	}
}

// neverShorter stands for a life that was only ever lengthened.
const neverShorter = math.MaxInt64

// prolong makes a key last for a subject's counts. That takes a second command only if other nodes' counts may
// last far longer, as they do when this node's were long held back or lack the longest window.
func (x *exchange) prolong(b valkey.Builder, to valkey.Commands, key string, subject *counters.Exchange) (_ valkey.Commands, life int64) {
	own, longest := x.life(endOf(subject)), x.life(x.lastEnds[subject.Table].Load())
	if longest > stretch*own {
		return append(to, b.Expire().Key(key).Seconds(own).Nx().Build(), b.Expire().Key(key).Seconds(own).Gt().Build()), neverShorter
	}
	life = max(own, longest)
	return append(to, b.Expire().Key(key).Seconds(life).Build()), life
}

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

func (x *exchange) take(subject *counters.Exchange, life int64, result *valkey.ValkeyResult) error {
	values, err := result.ToArray()
	var last int64
	for i := 0; i < len(values) && err == nil; i++ {
		var text string
		text, err = values[i].ToString()
		last = max(last, x.takeValue(subject, unsafe.Slice(unsafe.StringData(text), len(text)))) // only read
	}
	if x.noteEnd(subject.Table, last); subject.Write && last-x.now > life {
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
	id := [19]byte{'s', x.era, subject.Table}
	be.PutUint64(id[3:], subject.ID.Hi)
	be.PutUint64(id[11:], subject.ID.Lo)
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
