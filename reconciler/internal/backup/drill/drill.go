// Package drill restores a backup into an etcd that is thrown away, and compares that etcd with the cluster.
package drill

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"hash"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/live"
	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// spare is the room for the trial etcd's log, and for what else uses the disk.
const spare = 256 << 20

// Drill is one trial.
type Drill struct {
	Archive archive.Archive
	// Program is the quorate command, which has the builtin etcd.
	Program string
	// Owner is nil if no cluster is known, and Live is nil if none serves.
	Owner    *world.Identity
	Live     *live.Cluster
	Progress func(string)
}

var (
	errDiffers = errors.New("the restored data differs from the cluster's")
	errNoRoom  = errors.New("there is no room for a drill")
)

// Run restores the latest moment that the store has. It changes nothing in the cluster or the store.
func (d Drill) Run(ctx context.Context, in store.Store) world.Drill {
	result := world.Drill{At: time.Now().UTC(), Outcome: world.OutcomePassed}
	err := d.run(ctx, in, &result)
	if err == nil {
		return result
	}
	result.Outcome, result.Detail = world.OutcomeFailed, err.Error()
	if errors.Is(err, errNoRoom) || errors.Is(err, pack.ErrLocked) && !d.Archive.Keys().HasIdentity() {
		result.Outcome = world.OutcomeSkipped
	}
	result.Damaged = slices.ContainsFunc([]error{errDiffers, pack.ErrDamaged, changelog.ErrMissing, salvage.ErrDamaged}, func(kind error) bool { return errors.Is(err, kind) })
	return result
}

func (d Drill) run(ctx context.Context, in store.Store, result *world.Drill) error {
	point, err := d.latest(ctx, in)
	if err != nil {
		return err
	}
	base := point.Snapshot()
	scratch, remove, err := d.Archive.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	if err := localfs.Room(scratch, 2*base.Size+spare); err != nil {
		return fmt.Errorf("%w: %w", errNoRoom, err)
	}
	db := filepath.Join(scratch, "db")
	// The cluster is read at once, since it may compact the revision while the backup is being fetched.
	var want *digest
	var unread string
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reading.Go(func() { want, unread = d.readLive(ctx, base) })
	if _, err := d.Archive.Rebuild(ctx, point, db, d.Progress); err != nil {
		return err
	}
	got, err := d.serve(ctx, scratch, db, point.Revision+1)
	if err != nil {
		return err
	}
	reading.Wait()
	result.Revision, result.Compared = point.Revision, want != nil
	result.Detail = fmt.Sprintf("revision %d, which dates from %s, was restored with %s", point.Revision, world.When(point.At), world.Count(got.count, "key"))
	if want == nil {
		result.Detail += "; the restored data was not compared with the cluster, since " + unread
		return nil
	}
	result.Detail += ", exactly as the cluster had them"
	return got.compare(want, point.Revision)
}

func (d Drill) latest(ctx context.Context, in store.Store) (point archive.Point, err error) {
	catalogs, owner := d.Archive.Read(ctx, archive.Whole, in), d.Owner
	if owner == nil {
		if owner, err = d.Archive.Owner(catalogs); err != nil {
			return point, err
		}
	}
	if _, err := catalogs[0].Stranded(owner); err != nil {
		return point, err
	}
	spans, err := archive.Spans(catalogs, owner)
	if err != nil {
		return point, err
	}
	// A restore would pass over a damaged snapshot, and a drill must find it.
	point = *archive.Latest(spans)
	point.Span.Bases = point.Span.Bases[len(point.Span.Bases)-1:]
	return point, nil
}

// readLive returns the digest of the cluster at the backup's revision, or why there is none.
func (d Drill) readLive(ctx context.Context, backup world.Snapshot) (*digest, string) {
	switch {
	case d.Live == nil:
		return nil, "no member serves"
	case d.Live.ID != backup.Cluster:
		return nil, "the backup is from before a recovery"
	}
	sum := newDigest()
	switch err := d.Live.EachKey(ctx, "", backup.Revision, sum.add); {
	case live.IsCompacted(err):
		return nil, "etcd has compacted that revision"
	case err != nil:
		return nil, "the cluster could not be read: " + err.Error()
	}
	return sum, ""
}

// serve makes a member of the database as a recovery would, starts it, and reads all its keys.
func (d Drill) serve(ctx context.Context, scratch, db string, revision int64) (*digest, error) {
	dataDir := filepath.Join(scratch, "data")
	founding := salvage.Founding{Name: "drill", PeerURLs: []string{peerURL}, Token: "drill", Revision: revision, DropV2: true, ForDrill: true}
	if _, err := salvage.Restore(ctx, db, dataDir, founding, d.Progress); err != nil {
		return nil, err
	}
	d.Progress("starting an etcd on the restored data")
	sum := newDigest()
	return sum, withEtcd(ctx, d.Program, dataDir, func(ctx context.Context, kv pb.KVClient) error {
		// The revision is named because the leases begin to expire.
		return live.EachKey(ctx, kv, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, Revision: revision}, sum.add)
	})
}

// stretch is how many keys share a checksum, and so how closely a difference is located.
const stretch = 1000

// digest stands for all keys with their values, revisions, versions and leases.
type digest struct {
	count int
	hash  hash.Hash
	// firsts has the first key of each stretch, and sums the checksum up to the end of each whole one.
	firsts, sums []string
}

func newDigest() *digest { return &digest{hash: sha256.New()} }

func (d *digest) add(pair *mvccpb.KeyValue) error {
	if d.count%stretch == 0 {
		d.firsts = append(d.firsts, string(pair.Key))
	}
	_, _ = fmt.Fprintln(d.hash, pair.CreateRevision, pair.ModRevision, pair.Version, pair.Lease, len(pair.Key), len(pair.Value))
	d.hash.Write(pair.Key)
	d.hash.Write(pair.Value)
	if d.count++; d.count%stretch == 0 {
		d.sums = append(d.sums, string(d.hash.Sum(nil)))
	}
	return nil
}

func (d *digest) compare(want *digest, revision int64) error {
	if bytes.Equal(d.hash.Sum(nil), want.hash.Sum(nil)) {
		return nil
	}
	same := 0
	for same < min(len(d.sums), len(want.sums)) && d.sums[same] == want.sums[same] {
		same++
	}
	where := "at the end"
	if same < len(want.firsts) {
		where = fmt.Sprintf("within %d keys from %.200q", stretch, want.firsts[same])
	}
	return fmt.Errorf("%w at revision %d: the restored data has %s and the cluster had %d, and the first difference is %s", errDiffers, revision, world.Count(d.count, "key"), want.count, where)
}
