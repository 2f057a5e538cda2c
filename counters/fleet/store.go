// Package fleet keeps every node's counts in Valkey or Redis, where the others can read them. It judges nothing.
//
// A subject is a hash with a field for each writer and counter. A field holds that writer's own absolute
// counts, so a repeated write is harmless and a dead node's share stays until it ages out.
package fleet

import (
	"context"
	"encoding/binary"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/valkey-io/valkey-go"

	"github.com/ratewatch/ratewatch/counters"
)

// prefix begins every key. Its digit is the version of the stored format.
const prefix = "rw1:"

const (
	subjectKeySize = len(prefix) + 2 + 16
	expirySize     = 4
	// slack keeps a share a little past its window, for a reader that is a flush or two behind.
	slack = 2
	// abandoned is how many seconds past its expiry a field must be before another node deletes it.
	abandoned = 600
)

// Store is one node's connection. It connects when first used, and again when needed.
type Store struct {
	options valkey.ClientOption
	writer  string

	dialing sync.Mutex
	client  atomic.Pointer[valkey.Client]

	commands atomic.Int64
	probe    probe
}

// New prepares a connection. caFile is optional.
func New(address, caFile string) (*Store, error) {
	options, err := clientOptions(address, caFile)
	return &Store{options: options}, err
}

// WriteAs sets this node's id, before anything but ReadClock. Ids have one length, and no two running nodes share one.
func (s *Store) WriteAs(writer string) { s.writer = writer }

// Close ends the connection.
func (s *Store) Close() {
	if client := s.client.Swap(nil); client != nil {
		(*client).Close()
	}
}

// Commands counts the commands sent.
func (s *Store) Commands() int64 { return s.commands.Load() }

func (s *Store) connect() (valkey.Client, error) {
	s.dialing.Lock()
	defer s.dialing.Unlock()
	if client := s.client.Load(); client != nil {
		return *client, nil
	}
	client, err := valkey.NewClient(s.options)
	if err != nil {
		return nil, err
	}
	s.client.Store(&client)
	return client, nil
}

// do sends one pipeline, and fails if any of it failed.
func (s *Store) do(ctx context.Context, build func(valkey.Builder) valkey.Commands) ([]valkey.ValkeyResult, error) {
	client, err := s.connect()
	if err != nil {
		return nil, err
	}
	commands := build(client.B())
	if len(commands) == 0 {
		return nil, nil
	}
	s.commands.Add(int64(len(commands)))
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results := client.DoMulti(ctx, commands...)
	for i := range results {
		if err := results[i].Error(); err != nil && !valkey.IsValkeyNil(err) {
			return nil, err
		}
	}
	return results, nil
}

// Exchange implements counters.Fleet.
func (s *Store) Exchange(ctx context.Context, subjects []counters.Exchange) error {
	keys := make([]string, len(subjects))
	results, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
		commands := make(valkey.Commands, 0, 3*len(subjects))
		var text texts
		text.Grow(len(subjects) * 160)
		for i := range subjects {
			keys[i] = text.key(&subjects[i])
			if subjects[i].Write {
				commands = append(commands, s.write(b, &text, keys[i], &subjects[i]),
					b.Expireat().Key(keys[i]).Timestamp(expiry(&subjects[i])).Build())
			}
			commands = append(commands, b.Hgetall().Key(keys[i]).Build())
		}
		return commands
	})
	if err != nil {
		return err
	}
	var repairs []repair
	for i := range subjects {
		if subjects[i].Write {
			results = results[2:]
		}
		fields, err := results[0].AsStrSlice()
		if err != nil {
			return err
		}
		if fix := s.read(&subjects[i], fields); subjects[i].Write && (fix.expiry > expiry(&subjects[i]) || fix.fields != nil) {
			fix.key = keys[i]
			repairs = append(repairs, fix)
		}
		results = results[1:]
	}
	return s.repair(ctx, repairs)
}

func expiry(subject *counters.Exchange) int64 { return subject.Expires/int64(time.Second) + slack + 1 }

// write gives each counter a field of its own, which keeps values within the store's compact encoding.
func (s *Store) write(b valkey.Builder, text *texts, key string, subject *counters.Exchange) valkey.Completed {
	command := b.Hset().Key(key).FieldValue()
	var number [8]byte
	for hash, piece := range subject.Share.Pieces() {
		field := text.join(s.writer, binary.BigEndian.AppendUint64(number[:0], hash))
		value := text.join("", binary.BigEndian.AppendUint32(number[:0], uint32(expiry(subject))), piece)
		command = command.FieldValue(field, value)
	}
	return command.Build()
}

// repair is what a write leaves to do: restoring a longer expiry that another node's rules need, and
// deleting the fields of writers long gone from a subject that never goes quiet.
type repair struct {
	key    string
	expiry int64
	fields []string
}

func (s *Store) read(subject *counters.Exchange, fields []string) (fix repair) {
	subject.Others = subject.Others[:0]
	now := time.Now().Add(s.Offset()).Unix()
	for i := 0; i+1 < len(fields); i += 2 {
		name, value := fields[i], unsafe.Slice(unsafe.StringData(fields[i+1]), len(fields[i+1])) // only read
		if len(value) < expirySize {
			continue
		}
		expires := int64(binary.BigEndian.Uint32(value))
		fix.expiry = max(fix.expiry, expires)
		if expires < now-abandoned {
			fix.fields = append(fix.fields, name)
		} else if !strings.HasPrefix(name, s.writer) {
			subject.Others = append(subject.Others, value[expirySize:])
		}
	}
	return fix
}

func (s *Store) repair(ctx context.Context, repairs []repair) error {
	_, err := s.do(ctx, func(b valkey.Builder) (commands valkey.Commands) {
		for _, fix := range repairs {
			commands = append(commands, b.Expireat().Key(fix.key).Timestamp(fix.expiry).Build())
			if fix.fields != nil {
				commands = append(commands, b.Hdel().Key(fix.key).Field(fix.fields...).Build())
			}
		}
		return commands
	})
	return err
}

// texts makes a pipeline's strings from one allocation. They must be copies: after a timeout the client may
// still be sending them.
type texts struct{ strings.Builder }

func (t *texts) join(first string, rest ...[]byte) string {
	start := t.Len()
	t.WriteString(first)
	for _, part := range rest {
		t.Write(part)
	}
	return t.String()[start:]
}

func (t *texts) key(subject *counters.Exchange) string {
	var id [subjectKeySize - len(prefix)]byte
	id[0], id[1] = 's', subject.Table
	binary.BigEndian.PutUint64(id[2:], subject.ID.Hi)
	binary.BigEndian.PutUint64(id[10:], subject.ID.Lo)
	return t.join(prefix, id[:])
}
