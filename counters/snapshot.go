package counters

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

// A snapshot is a line naming its format, then blocks. A block is a kind, a size, a payload and a
// CRC-32C of the three. Numbers are little-endian.
const snapshotFormat = "ratewatch counts 1\n"

const (
	blockWriter   = 'W' // the writer's id
	blockTable    = 'T' // a table's number, then its counters' specs
	blockSubjects = 'S' // for the last table: each subject's id, busy time, share size and share
	blockEnd      = 'E'

	blockHeader   = 5
	blockTarget   = 1 << 20
	maxBlock      = 128 << 20
	subjectHeader = 28
	specSize      = 24
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("it is damaged")
)

// WriteSnapshot saves the counts that will stay in their windows for longer than `lasting`. Counting goes on
// meanwhile. The writer's id lets a fleet know the counts again as the same node's.
func WriteSnapshot(to io.Writer, writer string, tables map[uint8]*Table, now, lasting int64) error {
	out := bufio.NewWriter(to) // keeps the first error for Flush
	block := func(kind byte, payload []byte) {
		header := le.AppendUint32([]byte{kind}, uint32(len(payload)))
		sum := crc32.Update(crc32.Checksum(header, castagnoli), castagnoli, payload)
		for _, part := range [][]byte{header, payload, le.AppendUint32(nil, sum)} {
			_, _ = out.Write(part)
		}
	}
	_, _ = out.WriteString(snapshotFormat)
	block(blockWriter, []byte(writer))
	for number, table := range tables {
		payload := []byte{number}
		for _, counter := range table.known() {
			if counter.span() > lasting {
				payload, _ = binary.Append(payload, le, counter.Spec)
			}
		}
		if len(payload) == 1 {
			continue
		}
		block(blockTable, payload)
		payload = payload[:0]
		for batch := range table.Shares(now + lasting) {
			for _, stored := range batch {
				if payload = stored.append(payload); len(payload) >= blockTarget {
					block(blockSubjects, payload)
					payload = payload[:0]
				}
			}
		}
		block(blockSubjects, payload)
	}
	block(blockEnd, nil)
	return out.Flush()
}

func (s Stored) append(to []byte) []byte {
	to = le.AppendUint64(le.AppendUint64(to, s.ID.Hi), s.ID.Lo)
	to = le.AppendUint64(to, uint64(s.busyUntil))
	return append(le.AppendUint32(to, uint32(len(s.Share))), s.Share...)
}

// ReadSnapshot restores counts into unused tables and gives the writer's id. After an error, the blocks
// before the damage stay restored, under that id: fewer counts can only miss a breach.
func ReadSnapshot(from io.Reader, tables func(number uint8) *Table, now int64) (writer string, err error) {
	in := bufio.NewReader(from)
	if format, _ := in.Peek(len(snapshotFormat)); string(format) != snapshotFormat {
		return "", errors.New("it is damaged, or from a later version of ratewatch")
	}
	_, _ = in.Discard(len(snapshotFormat))
	var table *Table
	var byHash map[uint64]*Counter
	for block := []byte(nil); ; {
		if block, err = readBlock(in, block); err != nil {
			return writer, err
		}
		switch kind, payload := block[0], block[blockHeader:]; {
		case kind == blockEnd:
			return writer, nil
		case kind == blockWriter:
			writer = string(payload)
		case kind == blockTable && len(payload)%specSize == 1:
			if table = tables(payload[0]); table == nil {
				return writer, errDamaged
			}
			byHash, err = table.readSpecs(payload[1:])
		case kind == blockSubjects && table != nil:
			err = table.readSubjects(payload, byHash, now)
		default:
			err = errDamaged
		}
		if err != nil {
			return writer, err
		}
	}
}

func readBlock(in *bufio.Reader, buffer []byte) ([]byte, error) {
	header, err := in.Peek(blockHeader)
	if err != nil {
		return nil, fmt.Errorf("it ends early: %w", err)
	}
	if le.Uint32(header[1:]) > maxBlock {
		return nil, errDamaged
	}
	size := blockHeader + int(le.Uint32(header[1:]))
	buffer = slices.Grow(buffer[:0], size+4)[:size+4]
	if _, err := io.ReadFull(in, buffer); err != nil {
		return nil, fmt.Errorf("it ends early: %w", err)
	}
	if crc32.Checksum(buffer[:size], castagnoli) != le.Uint32(buffer[size:]) {
		return nil, errDamaged
	}
	return buffer[:size], nil
}

func (t *Table) readSpecs(payload []byte) (map[uint64]*Counter, error) {
	specs := make([]Spec, len(payload)/specSize)
	if _, err := binary.Decode(payload, le, specs); err != nil {
		return nil, err
	}
	byHash := map[uint64]*Counter{}
	for _, spec := range specs {
		if spec.Width <= 0 || spec.Buckets < 0 || spec.Buckets > latest/100/spec.Width {
			return nil, errDamaged
		}
		byHash[spec.Hash] = t.Counter(spec)
	}
	return byHash, nil
}

func (t *Table) readSubjects(payload []byte, byHash map[uint64]*Counter, now int64) error {
	for len(payload) > 0 {
		if len(payload) < subjectHeader || int(le.Uint32(payload[24:])) > len(payload)-subjectHeader {
			return errDamaged
		}
		end := subjectHeader + int(le.Uint32(payload[24:]))
		t.restore(Stored{
			ID:        ID{le.Uint64(payload), le.Uint64(payload[8:])},
			busyUntil: int64(le.Uint64(payload[16:])),
			Share:     payload[subjectHeader:end],
		}, byHash, now)
		payload = payload[end:]
	}
	return nil
}
