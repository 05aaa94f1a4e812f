package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/state/document"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// replayRemind is how many revisions pass between two reports of progress.
const replayRemind = 1000

// Rebuild writes the database that the cluster had at the point to a new file, and describes it. If a snapshot is damaged, an older one and more of the log take its place.
// With a changelog.BreakError, it describes the last point that can be rebuilt.
func (a Archive) Rebuild(ctx context.Context, p Point, path string, progress func(string)) (world.Snapshot, error) {
	unpacker := a.Keys().Unpacker()
	var first error
	for _, base := range slices.Backward(p.Span.Bases) {
		if base.Revision > p.Revision {
			continue
		}
		err := base.Fetch(ctx, unpacker, path, progress)
		if err == nil {
			return replay(ctx, unpacker, p, base, path, progress)
		}
		if first = cmp.Or(first, err); !errors.Is(err, pack.ErrDamaged) && !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return world.Snapshot{}, first
}

func replay(ctx context.Context, unpacker *pack.Unpacker, p Point, base snapshot.Entry, path string, progress func(string)) (world.Snapshot, error) {
	if base.Revision == p.Revision {
		p.At = base.TakenAt
		return p.Snapshot(), nil
	}
	pace := world.Transfer{Doing: "replaying the change log", Unit: "revisions"}
	err := salvage.Extend(ctx, path, func(visit changelog.Visitor) error {
		write := visit.Change
		visit.Change = func(c changelog.Change) error {
			if done := c.Revision - base.Revision; c.Sub == 0 && done%replayRemind == 0 {
				progress(pace.Line(time.Now(), done, p.Revision-base.Revision))
			}
			p.At = c.At
			return write(c)
		}
		return p.Span.Log.Read(ctx, p.Span.Store, unpacker, p.Span.Segments, base.Revision+1, p.Revision, visit)
	})
	if broken, is := errors.AsType[*changelog.BreakError](err); is {
		p = p.Span.at(broken.Sound)
	}
	return p.Snapshot(), err
}

// Fetch checks the backup at that location, and describes it. Its database can then be read at work.Plain(location).
func (a Archive) Fetch(ctx context.Context, location string, work world.WorkFolder, progress func(string)) (found world.Snapshot, err error) {
	if world.IsPlainSnapshot(location) {
		err = salvage.Vouch(location, func() (err error) {
			found, err = snapshot.Verify(ctx, location, progress)
			return err
		})
		return found, err
	}
	err = localfs.Publish(work.Plain(location), func(staged string) error {
		p, err := a.pointAt(ctx, location)
		switch {
		case err != nil:
		case p != nil:
			found, err = a.Rebuild(ctx, *p, staged, progress)
		default:
			found, err = a.unpack(ctx, location, staged, progress)
		}
		return err
	})
	return found, err
}

// pointAt returns nil for a file that no description is beside.
func (a Archive) pointAt(ctx context.Context, location string) (*Point, error) {
	log, digits := world.SplitLogMoment(location)
	var in store.Store = store.Dir{Path: filepath.Dir(location)}
	if log != "" {
		in = store.Dir{Path: filepath.Dir(filepath.Dir(log))}
	}
	if world.InBucket(location) {
		if in = a.Bucket; in == nil || !strings.HasPrefix(location, in.Locate("")+"/") {
			return nil, fmt.Errorf("%s is not in the bucket and prefix that backup.s3 names", location)
		}
	}
	c := a.Read(ctx, Depth(log != ""), in)[0]
	if c.Err != nil {
		return nil, c.Err
	}
	if i := slices.IndexFunc(c.Entries, func(e snapshot.Entry) bool { return e.Path == location }); i >= 0 {
		return new(Span{Store: in, Bases: c.Entries[i : i+1]}.From()), nil
	}
	revision, _ := strconv.ParseInt(digits, 10, 64)
	for _, s := range c.Spans(nil) {
		if s.Log != nil && in.Locate(s.Log.Folder) == log && s.From().Revision <= revision && revision <= s.To().Revision {
			return new(s.at(revision)), nil
		}
	}
	if log != "" || world.InBucket(location) {
		return nil, fmt.Errorf("%s cannot restore %s%s; %s shows what the store has", in.Locate(""), location, c.damage(), a.Command("backup list"))
	}
	return nil, nil
}

// unpack reads a packed snapshot that a person has copied out of its store.
func (a Archive) unpack(ctx context.Context, location, path string, progress func(string)) (world.Snapshot, error) {
	file, err := localfs.OpenRegular(location)
	if err != nil {
		return world.Snapshot{}, fmt.Errorf("cannot read the snapshot %s: %w", location, document.Cause(err))
	}
	defer func() { _ = file.Close() }()
	plain, err := a.Keys().Unpacker().Unpack(location, file)
	if err == nil {
		err = snapshot.WriteFile(path, plain)
	}
	if err != nil {
		return world.Snapshot{}, err
	}
	found, err := snapshot.Verify(ctx, path, progress)
	if err != nil && ctx.Err() == nil {
		err = errors.New(strings.ReplaceAll(err.Error(), path, "the content of "+location))
	}
	return found, err
}

// Scratch returns a new private folder in the state folder, and a function that deletes it. It first deletes those that killed runs have left, since they hold the cluster's secrets.
func (a Archive) Scratch() (dir string, remove func(), err error) {
	parent := filepath.Join(a.StateDir, "scratch")
	if err := localfs.MakeDir(parent); err != nil {
		return "", nil, fmt.Errorf("cannot make a work folder in the state folder: %w", err)
	}
	// The lock on the parent keeps another run from deleting the new folder before that is locked.
	guard, err := lockFolder(parent, 0)
	if err != nil {
		return "", nil, err
	}
	defer func() { _ = guard.Close() }()
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if left, err := lockFolder(filepath.Join(parent, entry.Name()), syscall.LOCK_NB); err == nil {
			_, _ = os.RemoveAll(left.Name()), left.Close()
		}
	}
	if dir, err = os.MkdirTemp(parent, ""); err != nil {
		return "", nil, localfs.IfFull(err)
	}
	lock, err := lockFolder(dir, 0)
	return dir, func() { _, _ = os.RemoveAll(dir), lock.Close() }, err
}

func lockFolder(path string, flags int) (*os.File, error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|flags); err != nil {
		_ = folder.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	return folder, nil
}
