package salvage

import (
	"bytes"
	"context"
	"slices"

	"go.etcd.io/etcd/server/v3/storage/schema"
)

// Description is what a database or a snapshot holds.
type Description struct {
	Revision int64
	// Version is the cluster's, such as "3.5.0". It is empty if the cluster had yet to agree on one.
	Version string
	// StorageVersion is empty before 3.6.
	StorageVersion string
	Keys           int
	// Values has those of the keys that were asked for and exist.
	Values map[string][]byte
}

// Describe reads the whole of a database or a snapshot file, and checks it as Restore does.
func Describe(ctx context.Context, path string, progress func(string), keys ...string) (Description, error) {
	m := &meter{ctx: ctx, progress: progress}
	d := Description{Values: map[string][]byte{}}
	err := read(m, path, func(s source) error {
		if err := s.restorable(); err != nil {
			return err
		}
		d.Revision, d.Version = s.revision(), clusterVersion(s.tx)
		d.StorageVersion = string(get(s.tx, schema.Meta, schema.MetaStorageVersionName))
		found := newest{}
		err := s.each(m, "counting the keys", func(r record) error {
			found.note(r)
			switch {
			case !slices.Contains(keys, string(r.key)):
			case r.live():
				d.Values[string(r.key)] = bytes.Clone(r.value)
			default:
				delete(d.Values, string(r.key))
			}
			return nil
		})
		d.Keys = len(found)
		return err
	})
	if err != nil {
		return Description{}, err
	}
	return d, nil
}

// restorable fails for a bbolt file of some other program's, which would restore as an empty cluster.
func (s source) restorable() error {
	if s.tx.Bucket(schema.Key.Name()) == nil || s.tx.Bucket(schema.Meta.Name()) == nil {
		return damaged(s.path, "it has none of etcd's buckets")
	}
	return s.known()
}
