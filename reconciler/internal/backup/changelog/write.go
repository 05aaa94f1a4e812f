package changelog

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/reconciler/internal/backup/pack"
)

// kind is the first byte of a record. A varint with the length of the record's body follows. The values are a stored format.
type kind byte

const (
	// kindLog begins each batch. Its body is the log's ID, so that a segment cannot pass for one of another log.
	kindLog kind = 'H'
	// kindRevision comes before the changes of a revision. Its body is three varints: the revision, and its At and Since in Unix milliseconds.
	kindRevision kind = 'R'
	// kindPut and kindDelete have etcd's own KeyValue message as their body.
	kindPut    kind = 'P'
	kindDelete kind = 'D'
	// kindLease has two varints: a lease's ID, and the TTL in seconds that it was granted with.
	kindLease kind = 'L'
)

// frameBytes is the most records that a Builder holds uncompressed.
const frameBytes = 1 << 20

// Batch is the compressed content of a segment that is yet to be stored.
type Batch struct {
	Segment
	Frames []byte
	// Oldest is when the first revision reached the watcher.
	Oldest time.Time
}

// Join returns one batch with the content of consecutive batches.
func Join(batches []Batch) Batch {
	joined := batches[len(batches)-1]
	joined.First, joined.Oldest, joined.Frames = batches[0].First, batches[0].Oldest, nil
	for _, b := range batches {
		joined.Frames = append(joined.Frames, b.Frames...)
	}
	return joined
}

// Builder turns the events of consecutive revisions into a Batch.
type Builder struct {
	Log     *Log
	batch   Batch
	records []byte
}

func (b *Builder) add(k kind, body []byte) {
	b.records = append(binary.AppendUvarint(append(b.records, byte(k)), uint64(len(body))), body...)
	if len(b.records) >= frameBytes {
		b.batch.Frames, b.records = pack.AppendFrame(b.batch.Frames, b.records), b.records[:0]
	}
}

func varints(numbers ...int64) (body []byte) {
	for _, n := range numbers {
		body = binary.AppendVarint(body, n)
	}
	return body
}

// Add takes an event that arrived at that time, and that was written after since.
func (b *Builder) Add(event *mvccpb.Event, at, since time.Time) error {
	revision := event.GetKv().GetModRevision()
	if b.batch.First == 0 {
		b.batch.First, b.batch.Oldest = revision, at
		b.add(kindLog, []byte(b.Log.ID()))
	}
	if revision != b.batch.Last {
		b.batch.Last, b.batch.At, b.batch.Digest = revision, at, 0
		b.add(kindRevision, varints(revision, at.UnixMilli(), since.UnixMilli()))
	}
	b.batch.Digest = Digest(b.batch.Digest, event)
	k, pair := kindPut, event.GetKv()
	if event.GetType() == mvccpb.Event_DELETE {
		// etcd stores a deletion as its key alone.
		k, pair = kindDelete, &mvccpb.KeyValue{Key: pair.GetKey()}
	}
	body, err := proto.Marshal(pair)
	b.add(k, body)
	return err
}

// AddLease records a lease's TTL, which no event has.
func (b *Builder) AddLease(id, ttl int64) { b.add(kindLease, varints(id, ttl)) }

// Last is the last revision that was added, or 0 if there is none.
func (b *Builder) Last() int64 { return b.batch.Last }

// Size is about the memory that the batch takes.
func (b *Builder) Size() int { return len(b.batch.Frames) + len(b.records) }

// Finish returns the batch, and empties the Builder.
func (b *Builder) Finish(index uint64) Batch {
	batch := b.batch
	batch.Index, batch.Frames = index, pack.AppendFrame(batch.Frames, b.records)
	b.batch, b.records = Batch{}, b.records[:0]
	return batch
}

// Digest adds an event to the digest of its revision. It leaves out the value, since a digest is stored unencrypted.
func Digest(sum uint32, event *mvccpb.Event) uint32 {
	pair := event.GetKv()
	sum = crc32.Update(sum, crc32.IEEETable, pair.GetKey())
	return crc32.Update(sum, crc32.IEEETable, varints(pair.GetCreateRevision(), pair.GetVersion(), int64(len(pair.GetValue()))))
}
