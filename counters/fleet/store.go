// Package fleet keeps every node's counts in Valkey or Redis, where the others can read them. It judges nothing.
//
// A subject is a hash with a field for each writer and counter. A field holds that writer's own absolute
// counts, so a repeated write is harmless and a dead node's share stays until it ages out.
package fleet

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/valkey-io/valkey-go"
)

// prefix begins every key. Its digit is the version of the stored format.
const prefix = "rw1:"

// Store is one node's connection. It connects when first used, and again after any failure.
type Store struct {
	options valkey.ClientOption
	writer  string
	tag     uint64 // the writer, as its fields name it
	local   func() time.Time

	dialing sync.Mutex
	client  atomic.Pointer[valkey.Client]
	closing sync.WaitGroup

	commands atomic.Int64
	clock    clock
	losses   losses
	lastEnds [math.MaxUint8 + 1]atomic.Int64 // for each table, the latest second that any counts were seen to last until
}

// New prepares a connection. caFile is optional.
func New(address, caFile string) (*Store, error) {
	options, err := clientOptions(address, caFile)
	return &Store{options: options, local: time.Now}, err
}

// WriteAs sets this node's id, before anything but ReadClock. No two running nodes may share one.
func (s *Store) WriteAs(writer string) { s.writer, s.tag = writer, xxhash.Sum64String(writer) }

// Close ends the connection. Call it last.
func (s *Store) Close() {
	s.hangUp(s.client.Load())
	s.closing.Wait()
}

// Commands counts the commands sent.
func (s *Store) Commands() int64 { return s.commands.Load() }

func (s *Store) connect(ctx context.Context) (*valkey.Client, error) {
	s.dialing.Lock()
	defer s.dialing.Unlock()
	if client := s.client.Load(); client != nil {
		return client, nil
	}
	if ctx.Err() != nil { // it ran out behind another caller's attempt
		return nil, ctx.Err()
	}
	client, err := valkey.NewClient(s.options)
	if err != nil {
		return nil, err
	}
	s.client.Store(&client)
	return &client, nil
}

func (s *Store) hangUp(client *valkey.Client) {
	if client != nil && s.client.CompareAndSwap(client, nil) {
		s.closing.Go((*client).Close)
	}
}

// do sends one pipeline, and fails if any of it failed. It then hangs up: the server may have become a replica,
// and commands that timed out must not pile up behind it.
func (s *Store) do(ctx context.Context, build func(valkey.Builder) valkey.Commands) (results []valkey.ValkeyResult, err error) {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, err := s.connect(bounded)
	if err == nil {
		commands := build((*client).B())
		s.commands.Add(int64(len(commands)))
		results = (*client).DoMulti(bounded, commands...)
	}
	for i := 0; i < len(results) && err == nil; i++ {
		if failure := results[i].Error(); !valkey.IsValkeyNil(failure) {
			err = failure
		}
	}
	if err != nil && ctx.Err() == nil {
		s.hangUp(client)
		s.suspectLoss()
	}
	return results, err
}
