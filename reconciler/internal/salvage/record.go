package salvage

import (
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// revisionBytes is the length of a revision as a key: the main part, '_', and the sub part. A deletion has a 't' more.
const revisionBytes = 17

// The fields of mvccpb.KeyValue that are read here.
const (
	keyField   = 1
	valueField = 5
	leaseField = 6
)

// record is one change of one key. Its slices point into the database.
type record struct {
	id, stored []byte
	key, value []byte
	lease      int64
}

// live is false for a deletion, and for the empty record with which etcdutl raises the revision.
func (r record) live() bool { return len(r.id) == revisionBytes && len(r.key) > 0 }

// parseRecord copies nothing, where a generated decoder would copy every value.
func parseRecord(id, stored []byte) (record, error) {
	r := record{id: id, stored: stored}
	deletion := len(id) == revisionBytes+1 && id[revisionBytes] == 't'
	if len(id) != revisionBytes && !deletion || id[8] != '_' || int64(number(id)) <= 0 || int64(number(id[9:])) < 0 {
		return r, fmt.Errorf("%.20x is not a revision", id)
	}
	whole := eachField(stored, func(f field) {
		switch f.number {
		case keyField:
			r.key = f.bytes
		case valueField:
			r.value = f.bytes
		case leaseField:
			r.lease = int64(f.varint)
		default:
		}
	})
	if !whole || len(r.key) == 0 && len(stored) > 0 {
		return r, fmt.Errorf("the record of revision %d cannot be decoded", number(id))
	}
	return r, nil
}

// field is one of a protobuf message's. raw has its tag too.
type field struct {
	number     protowire.Number
	varint     uint64
	bytes, raw []byte
}

// eachField returns false if the message is malformed.
func eachField(message []byte, visit func(field)) bool {
	for len(message) > 0 {
		number, kind, tag := protowire.ConsumeTag(message)
		if tag < 0 {
			return false
		}
		f := field{number: number}
		var size int
		switch kind {
		case protowire.VarintType:
			f.varint, size = protowire.ConsumeVarint(message[tag:])
		case protowire.BytesType:
			f.bytes, size = protowire.ConsumeBytes(message[tag:])
		default:
			size = protowire.ConsumeFieldValue(number, kind, message[tag:])
		}
		if size < 0 {
			return false
		}
		f.raw, message = message[:tag+size], message[tag+size:]
		visit(f)
	}
	return true
}

// keyHash stands for a key in a map, so that long keys take no more memory than short ones.
type keyHash [16]byte

func hashOf(key []byte) keyHash {
	sum := sha256.Sum256(key)
	return keyHash(sum[:16])
}

// newest has the revision of each key that exists.
type newest map[keyHash][revisionBytes]byte

func (n newest) note(r record) {
	if r.live() {
		n[hashOf(r.key)] = [revisionBytes]byte(r.id)
		return
	}
	delete(n, hashOf(r.key))
}

func (n newest) has(r record) bool { return r.live() && n[hashOf(r.key)] == [revisionBytes]byte(r.id) }
