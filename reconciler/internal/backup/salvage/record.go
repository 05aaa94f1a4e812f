package salvage

import (
	"crypto/sha256"
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/protofield"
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
	// place counts the records of the database up to this record. It takes less memory than the revision.
	place uint32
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
	whole := protofield.Each(stored, func(f protofield.Field) {
		switch f.Number {
		case keyField:
			r.key = f.Bytes
		case valueField:
			r.value = f.Bytes
		case leaseField:
			r.lease = int64(f.Varint)
		default:
		}
	})
	if !whole || len(r.key) == 0 && len(stored) > 0 {
		return r, fmt.Errorf("the record of revision %d cannot be decoded", number(id))
	}
	return r, nil
}

// keyHash stands for a key in a map, so that long keys take no more memory than short ones.
type keyHash [16]byte

func hashOf(key []byte) keyHash {
	sum := sha256.Sum256(key)
	return keyHash(sum[:16])
}

// newest has the place of the last record of each key that exists.
type newest map[keyHash]uint32

func (n newest) note(r record) {
	if r.live() {
		n[hashOf(r.key)] = r.place
		return
	}
	delete(n, hashOf(r.key))
}

func (n newest) has(r record) bool { return r.live() && n[hashOf(r.key)] == r.place }

// newest reads the whole history to find the keys that exist at its end.
func (s source) newest(m *meter, stage string) (newest, error) {
	found := newest{}
	return found, s.each(m, stage, func(r record) error { found.note(r); return nil })
}
