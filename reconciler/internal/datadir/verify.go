package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// verdicts keeps the last verdict on each stopped member, since reaching one
// means reading all its data, and an apply asks ten times a second.
var verdicts = struct {
	sync.Mutex
	byDir map[Dir]verdict
}{byDir: map[Dir]verdict{}}

type verdict struct {
	files map[string]host.Stamp
	disk  world.Disk
}

// judgeAtRest decides whether etcd could start. A verdict counts only if no file changed while it was reached.
func (d Dir) judgeAtRest(log logListing) (world.Disk, error) {
	began := time.Now()
	before, err := d.stamps(log)
	if err != nil {
		return world.Disk{}, err
	}
	verdicts.Lock()
	known := verdicts.byDir[d]
	verdicts.Unlock()
	if maps.Equal(known.files, before) {
		return known.disk, nil
	}

	disk, err := d.verify(log.segments)
	if err != nil {
		return world.Disk{}, err
	}
	if log, err = d.listLog(log.folder); err != nil {
		return world.Disk{}, err
	}
	after, err := d.stamps(log)
	if err != nil {
		return world.Disk{}, err
	}
	if !maps.Equal(before, after) {
		return world.Disk{}, errChanging
	}
	for _, stamp := range before {
		if !stamp.Settled(began) {
			return disk, nil
		}
	}
	verdicts.Lock()
	defer verdicts.Unlock()
	verdicts.byDir[d] = verdict{before, disk}
	return disk, nil
}

// stamps covers all that a verdict rests on. The snap folder's changes when a snapshot comes or goes.
func (d Dir) stamps(log logListing) (map[string]host.Stamp, error) {
	paths := []string{d.snap(), d.DB()}
	for _, s := range log.segments {
		paths = append(paths, s.path)
	}
	stamps := make(map[string]host.Stamp, len(paths))
	for _, path := range paths {
		stamp, err := host.StampOf(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		stamps[path] = stamp
	}
	return stamps, nil
}

func (d Dir) verify(segments []segment) (world.Disk, error) {
	disk, err := d.identify(segments)
	if err != nil || disk.State != world.DiskIntact {
		return disk, err
	}
	log, err := d.scanLog(segments)
	if err == nil {
		err = d.verifyDatabase(log, segments[0])
	}
	switch {
	case errors.Is(err, ErrNotFetched):
		disk.Unscanned = true
	case isBadContent(err):
		disk.State, disk.Detail = world.DiskDamaged, err.Error()
	case err != nil:
		return world.Disk{}, err
	default:
		disk.Term, disk.LastIndex = log.end().term, log.end().index
		// It has just been found sound, or was not fetched.
		db, _ := readDatabase(d.files(), d.DB(), 0)
		disk.Version = db.version
	}
	return disk, nil
}

// thoroughSize is the largest db whose keys are all visited. Reading more would
// outlast a status, and damage that is missed still shows when etcd starts.
const thoroughSize = 256 << 20

// verifyDatabase checks that the db reaches the snapshot from which etcd would
// replay the log. Before the first snapshot etcd can rebuild it from nothing.
func (d Dir) verifyDatabase(log *replay, oldest segment) error {
	// A snapshot in a segment that was not read is no older than the oldest segment.
	snapshot := max(log.snapshot().index, oldest.first)
	db, err := readDatabase(d.files(), d.DB(), thoroughSize)
	if errors.Is(err, ErrNotFetched) {
		return nil
	}
	if err != nil || db.applied >= snapshot {
		return err
	}
	// A db that the leader sent waits under this name, and etcd swaps it in when it starts.
	sent := fmt.Sprintf("%016x.snap.db", snapshot)
	entries, err := d.files().List(d.snap())
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case slices.ContainsFunc(entries, func(e Entry) bool {
		return e.Name == sent || log.partial && e.Name > sent && strings.HasSuffix(e.Name, ".snap.db")
	}):
		return nil
	case !db.exists:
		return badContent(d.DB(), fmt.Sprintf("is missing or empty, and etcd replays the log only from entry %d", snapshot))
	default:
		return badContent(d.DB(), fmt.Sprintf("ends at entry %d, and etcd replays the log only from entry %d", db.applied, snapshot))
	}
}
