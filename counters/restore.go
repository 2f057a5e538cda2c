package counters

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"sync"
)

var errDamaged = errors.New("it is damaged")

// ReadSnapshot restores counts into unused tables and gives the writer's id. After an error, some blocks
// without damage stay restored, under that id: fewer counts can only miss a breach.
func ReadSnapshot(from io.ReaderAt, tables func(number uint8) *Table, now int64) (writer string, err error) {
	format := make([]byte, len(snapshotFormat))
	if _, _ = from.ReadAt(format, 0); string(format) != snapshotFormat {
		return "", errors.New("it is damaged, or from a later version of ratewatch")
	}
	blocks, cut := listBlocks(from)
	var restored [1 << 8]bool // by table
	for len(blocks) > 0 && err == nil {
		first, subjects := blocks[0], blocks[1:]
		if end := slices.IndexFunc(subjects, func(b block) bool { return b.kind != blockSubjects }); end >= 0 {
			subjects = subjects[:end]
		}
		blocks = blocks[1+len(subjects):]
		var payload []byte
		switch payload, err = first.read(new([]byte)); {
		case err != nil, first.kind == blockEnd:
		case first.kind == blockWriter && len(subjects) == 0:
			writer = string(payload)
		case first.kind == blockTable && len(payload)%specSize == 1 && !restored[payload[0]] && tables(payload[0]) != nil:
			restored[payload[0]] = true
			err = tables(payload[0]).restore(payload[1:], subjects, now)
		default:
			err = errDamaged
		}
	}
	return writer, cmp.Or(err, cut)
}

// block is a place in a snapshot.
type block struct {
	from     io.ReaderAt
	kind     byte
	at, size int64 // with the header and trailer
}

// listBlocks lists a block only once it has seen that the file is long enough, since memory is set aside by the sizes.
func listBlocks(from io.ReaderAt) (blocks []block, err error) {
	for at := int64(len(snapshotFormat)); len(blocks) == 0 || blocks[len(blocks)-1].kind != blockEnd; {
		var header [blockHeader]byte
		if err := readAt(from, header[:], at); err != nil {
			return blocks, err
		}
		b := block{from, header[0], at, blockHeader + int64(le.Uint32(header[1:])) + blockTrailer}
		if b.size > maxBlock || !slices.Contains([]byte{blockWriter, blockTable, blockSubjects, blockEnd}, b.kind) {
			return blocks, errDamaged
		}
		at += b.size
		if err := readAt(from, header[:1], at-1); err != nil {
			return blocks, err
		}
		blocks = append(blocks, b)
	}
	return blocks, nil
}

func readAt(from io.ReaderAt, into []byte, at int64) error {
	if n, err := from.ReadAt(into, at); n < len(into) {
		return fmt.Errorf("it ends early: %w", err)
	}
	return nil
}

func (b block) read(buffer *[]byte) (payload []byte, err error) {
	*buffer = slices.Grow((*buffer)[:0], int(b.size))[:b.size]
	if err := readAt(b.from, *buffer, b.at); err != nil {
		return nil, err
	}
	summed, sum := (*buffer)[:b.size-blockTrailer], (*buffer)[b.size-blockTrailer:]
	if crc32.Checksum(summed, castagnoli) != le.Uint32(sum) {
		return nil, errDamaged
	}
	return summed[blockHeader:], nil
}

// restorer fills a table. A quiet subject's row goes straight to the end of its shard, which is indexed once at
// the end. Busy subjects then come in the usual way, so that they find room even under a lowered bound.
type restorer struct {
	*Table
	now      int64
	byHash   map[uint64]*Counter
	slabSize int // a shard's part of the file

	busyMu sync.Mutex
	busy   []busyRow
}

type busyRow struct {
	row
	until int64
}

func (t *Table) restore(specs []byte, blocks []block, now int64) error {
	byHash, err := t.readSpecs(specs)
	if err != nil {
		return err
	}
	r := &restorer{Table: t, now: now, byHash: byHash}
	for _, b := range blocks {
		r.slabSize += int(b.size) / len(t.shards) // a row is a little smaller than its subject in the file
	}
	err = inParallel(len(blocks), func(i int, buffer *[]byte) error {
		payload, err := blocks[i].read(buffer)
		return cmp.Or(err, r.addSubjects(payload))
	})
	_ = inParallel(len(t.shards), func(i int, _ *[]byte) error {
		s := &t.shards[i]
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reindex()
		return nil
	})
	for _, one := range r.busy {
		entry := t.Lock(one.id(), now)
		copy(entry.insert(rowHeader, len(one.row)-rowHeader)[rowHeader:], one.row[rowHeader:])
		entry.KeepUntil(one.until)
		entry.Unlock()
	}
	return err
}

func (t *Table) readSpecs(payload []byte) (map[uint64]*Counter, error) {
	specs := make([]Spec, len(payload)/specSize)
	if _, err := binary.Decode(payload, le, specs); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// One new registry for all of them, where Counter would make one for each.
	next, byHash := maps.Clone(t.known()), map[uint64]*Counter{}
	for _, counter := range next {
		byHash[counter.Hash] = counter
	}
	for _, spec := range specs {
		if spec.Width <= 0 || spec.Buckets < 0 || spec.Buckets > latest/100/spec.Width {
			return nil, errDamaged
		}
		if known := byHash[spec.Hash]; known == nil || known.Spec != spec {
			byHash[spec.Hash] = t.register(next, spec)
		}
	}
	t.registry.Store(&next)
	return byHash, nil
}

func (r *restorer) addSubjects(payload []byte) error {
	for made := row(nil); len(payload) > 0; {
		if len(payload) < subjectHeader || int(le.Uint32(payload[shareSizeAt:])) > len(payload)-subjectHeader {
			return errDamaged
		}
		end := subjectHeader + int(le.Uint32(payload[shareSizeAt:]))
		if made = r.makeRow(made, payload[:end]); len(made) > rowHeader {
			r.add(made, int64(le.Uint64(payload[busyUntilAt:])))
		}
		payload = payload[end:]
	}
	return nil
}

// makeRow leaves out counts that have left their windows, and those from before the clock stepped back.
func (r *restorer) makeRow(buffer row, subject []byte) row {
	made := append(le.AppendUint64(buffer[:0], 0), subject[:busyUntilAt]...)
	for hash, piece := range Share(subject[subjectHeader:]).Pieces() {
		counter := r.byHash[hash]
		if counter == nil {
			continue
		}
		cell := Cell{&counter.Spec, piece[shareHeader:]}
		if cell.wellFormed() && cell.expires() > r.now && cell.Time() <= r.now+counter.span()/StepsInWindow {
			made = le.AppendUint16(le.AppendUint32(made, counter.number), uint16(len(cell.data)))
			made = append(le.AppendUint32(made, 0), cell.data[noteSize:]...)
		}
	}
	le.PutUint32(made, uint32(len(made)))
	return made
}

func (r *restorer) add(made row, busyUntil int64) {
	if busyUntil > r.now {
		r.busyMu.Lock()
		defer r.busyMu.Unlock()
		r.busy = append(r.busy, busyRow{slices.Clone(made), busyUntil})
		return
	}
	s, _ := r.lockShard(made.id())
	defer s.mu.Unlock()
	if s.subjects == r.shardBound {
		r.evicted.Add(1)
		return
	}
	if s.subjects++; cap(s.slab) == 0 {
		s.slab = make([]byte, 0, min(r.slabSize, r.shardBound*len(made)))
	}
	s.clock++ // so that rows are evicted in the order they were saved, and before any that has been used since
	le.PutUint32(made[rowUsedAt:], s.clock)
	copy(s.extend(len(made)), made)
}
