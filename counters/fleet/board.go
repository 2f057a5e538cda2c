package fleet

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// noteLife is how long a node's note stands unless it is posted again.
const noteLife = 5 * time.Second

// Post leaves this node's note on a board, for a few seconds.
func (s *Store) Post(ctx context.Context, board, note string) error {
	key, until := prefix+"board:"+board, time.Now().Add(s.Offset()+noteLife).UnixMilli()
	_, err := s.do(ctx, func(b valkey.Builder) valkey.Commands {
		return valkey.Commands{
			b.Hset().Key(key).FieldValue().FieldValue(s.writer, strconv.FormatInt(until, 10)+" "+note).Build(),
			b.Pexpireat().Key(key).MillisecondsTimestamp(until).Build(),
		}
	})
	return err
}

// Notes gives the other nodes' notes on a board.
func (s *Store) Notes(ctx context.Context, board string) (notes []string, err error) {
	key := prefix + "board:" + board
	results, err := s.do(ctx, func(b valkey.Builder) valkey.Commands { return valkey.Commands{b.Hgetall().Key(key).Build()} })
	if err != nil {
		return nil, err
	}
	fields, err := results[0].AsStrMap()
	if err != nil {
		return nil, err
	}
	var stale []string
	for writer, value := range fields {
		stamp, note, _ := strings.Cut(value, " ")
		if until, _ := strconv.ParseInt(stamp, 10, 64); until < time.Now().Add(s.Offset()).UnixMilli() {
			stale = append(stale, writer)
		} else if writer != s.writer {
			notes = append(notes, note)
		}
	}
	if stale != nil {
		_, err = s.do(ctx, func(b valkey.Builder) valkey.Commands {
			return valkey.Commands{b.Hdel().Key(key).Field(stale...).Build()}
		})
	}
	return notes, err
}
