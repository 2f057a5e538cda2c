package fleet

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// board is a hash in which each node leaves a dated note for the others. Nobody's work depends on who is there.
type board struct {
	key  string
	life time.Duration
}

var (
	noteBoard  = board{prefix + "notes", noteLife}
	pulseBoard = board{prefix + "pulses", pulseLife}
)

const (
	// noteLife is how long a note stands unless it is left again.
	noteLife = 5 * time.Second
	// pulseLife is how long a node that fell silent is waited for. It may be cut off rather than dead, and still counting.
	pulseLife = time.Minute
	// regrouping is how long the nodes are given, after a loss, to come back and say what they have yet to write.
	regrouping = timeout + time.Second

	pulseFormat = "%d %t"
)

type note struct {
	text string
	age  time.Duration
}

// post gives the commands that leave this node's note.
func (s *Store) post(b valkey.Builder, on board, text string) valkey.Commands {
	return valkey.Commands{
		b.Hset().Key(on.key).FieldValue().FieldValue(s.writer, fmt.Sprint(s.now().UnixMilli(), " ", text)).Build(),
		b.Pexpire().Key(on.key).Milliseconds(on.life.Milliseconds()).Build(),
	}
}

// standing reads a board's notes by writer, and names the other writers whose notes are too old.
func (s *Store) standing(on board, result *valkey.ValkeyResult) (notes map[string]note, gone []string, err error) {
	now := s.now()
	fields, err := result.AsStrMap()
	notes = map[string]note{}
	for writer, value := range fields {
		stamp, text, _ := strings.Cut(value, " ")
		left, _ := strconv.ParseInt(stamp, 10, 64)
		if age := now.Sub(time.UnixMilli(left)); age.Abs() <= on.life {
			notes[writer] = note{text, age}
		} else if writer != s.writer {
			gone = append(gone, writer)
		}
	}
	return notes, gone, err
}

func (s *Store) remove(ctx context.Context, writers ...string) error {
	_, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
		return valkey.Commands{b.Hdel().Key(pulseBoard.key).Field(writers...).Build(), b.Hdel().Key(noteBoard.key).Field(writers...).Build()}
	})
	return err
}

// Post leaves this node's note for a few seconds.
func (s *Store) Post(ctx context.Context, text string) error {
	_, err := s.do(ctx, func(b valkey.Builder) valkey.Commands { return s.post(b, noteBoard, text) })
	return err
}

// Notes gives the other nodes' notes.
func (s *Store) Notes(ctx context.Context) (texts []string, err error) {
	results, err := s.do(ctx, func(b valkey.Builder) valkey.Commands { return valkey.Commands{b.Hgetall().Key(noteBoard.key).Build()} })
	if err != nil {
		return nil, err
	}
	notes, _, err := s.standing(noteBoard, &results[0])
	delete(notes, s.writer)
	for _, one := range notes {
		texts = append(texts, one.text)
	}
	return texts, err
}

// Pulse says how far the counts in the store can be trusted to be all there are.
type Pulse struct {
	Through int64 // every count up to this time is there
	Envoy   bool  // whether an Envoy is connected
	Silent  bool  // a node has just stopped writing without taking its leave
}

// Beat leaves this node's pulse and gives the whole fleet's. It is for one goroutine.
func (s *Store) Beat(ctx context.Context, own Pulse) (Pulse, error) {
	text := fmt.Sprintf(pulseFormat, own.Through, own.Envoy)
	results, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
		return append(valkey.Commands{b.Hgetall().Key(pulseBoard.key).Build()}, s.post(b, pulseBoard, text)...)
	})
	if err != nil {
		return Pulse{}, err
	}
	notes, gone, err := s.standing(pulseBoard, &results[0])
	if gone != nil {
		err = s.remove(ctx, gone...)
	}
	if err != nil {
		return Pulse{}, err
	}
	// A pulse that merely aged out is no loss: a refill would only put a node that is behind further behind.
	if s.local().Sub(s.losses.pulsedAt) < noteLife-timeout && notes[s.writer].text != s.losses.pulse {
		s.suspectLoss()
	}
	s.losses.pulse, s.losses.pulsedAt = text, s.local()
	delete(notes, s.writer)
	all := own
	for _, one := range notes {
		var other Pulse
		_, _ = fmt.Sscanf(one.text, pulseFormat, &other.Through, &other.Envoy) // one that cannot be read vouches for nothing
		if all.Through = min(all.Through, other.Through); one.age.Abs() <= noteLife {
			all.Envoy, all.Silent = all.Envoy || other.Envoy, all.Silent || one.age > timeout
		}
	}
	if s.local().Sub(time.Unix(0, s.losses.at.Load())).Abs() < regrouping {
		all.Through = 0
	}
	return all, nil
}

// Leave tells the other nodes not to wait for this one.
func (s *Store) Leave(ctx context.Context) error { return s.remove(ctx, s.writer) }
