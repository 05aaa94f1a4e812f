package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/state/document"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// syncStep is how much is written between two syncs. One large flush would stall an etcd on the same disk.
	syncStep = 32 << 20
	// reserve is the most room that is left free beside a snapshot: two segments of etcd's log.
	reserve = 128 << 20
	// streamSilence is how long a member may send nothing before it is given up.
	streamSilence = 30 * time.Second
)

// Stream is a snapshot on its way from a member.
type Stream struct {
	Cluster world.ClusterID
	// Judge, if set, is called once the file is whole, and returns what is recorded of its source. An error discards the file.
	// A hash covers the history of the keys, so a comparison at that time covers every write in the file.
	Judge func() (world.SnapshotSource, error)
	// BeforeChange and V2Data are as in world.Snapshot.
	BeforeChange bool
	V2Data       world.V2Data
	Version      string
	// Revision is one that the cluster had reached before the stream began.
	Revision int64
	// Next returns the next bytes and about how many follow them, or io.EOF.
	Next func() (data []byte, remaining int64, err error)
}

// FolderError means that the backup folder is at fault, so that a snapshot from another member would fail too.
type FolderError struct {
	Dir string
	Err error
}

func (e *FolderError) Error() string {
	return fmt.Sprintf("cannot write to %s: %v", e.Dir, document.Cause(e.Err))
}

func (e *FolderError) Unwrap() error { return e.Err }

func (f Folder) fault(err error) error {
	if err == nil {
		return nil
	}
	return &FolderError{f.Dir, err}
}

// SaveFrom is Save of what the member sends. It sets the stream's Next.
func (f Folder) SaveFrom(ctx context.Context, e etcd.Endpoint, stream Stream, progress func(string)) (Entry, error) {
	streaming, cancel := context.WithCancel(ctx)
	defer cancel()
	parts, err := e.Maintenance.Snapshot(streaming, &pb.SnapshotRequest{})
	if err != nil {
		return Entry{}, err
	}
	stream.Next = func() ([]byte, int64, error) {
		silence := time.AfterFunc(streamSilence, cancel)
		part, err := parts.Recv()
		if !silence.Stop() && !errors.Is(err, io.EOF) {
			err = fmt.Errorf("the member sent nothing for %s", streamSilence)
		}
		return part.GetBlob(), int64(part.GetRemainingBytes()), err
	}
	return f.Save(ctx, stream, progress)
}

// Save writes the stream, verifies it, and only then gives the file a snapshot's name.
func (f Folder) Save(ctx context.Context, stream Stream, progress func(string)) (Entry, error) {
	takenAt := time.Now().UTC()
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return Entry{}, f.fault(err)
	}
	f.sweep()
	file, final, err := f.create(takenAt)
	if err != nil {
		return Entry{}, f.fault(err)
	}
	defer func() {
		_ = os.Remove(file.Name())
		_ = file.Close()
		dropOrphan(final)
	}()
	plain, staging := file, f
	if f.Keys.Encrypts() {
		staging.Dir = f.Staging
		if plain, err = namelessFile(f.Staging); err != nil {
			return Entry{}, staging.fault(err)
		}
		defer func() { _ = plain.Close() }()
	}
	if err := staging.receive(plain, stream, progress); err != nil {
		return Entry{}, err
	}
	found, sum, err := examine(ctx, plain, progress)
	if err != nil {
		return Entry{}, fmt.Errorf("the snapshot that the member sent did not pass verification: %w", err)
	}
	if found.Revision < stream.Revision {
		return Entry{}, fmt.Errorf("the snapshot that the member sent ends at revision %d, but the member had already served revision %d", found.Revision, stream.Revision)
	}
	var source world.SnapshotSource
	if stream.Judge != nil {
		if source, err = stream.Judge(); err != nil {
			return Entry{}, err
		}
	}
	saved := description{
		Header: versioned.Version(formatVersion), TakenAt: takenAt, Name: f.Name, Cluster: stream.Cluster, UID: found.UID,
		Member: source.ID, Version: stream.Version, Revision: found.Revision, Size: found.Size, SHA256: sum,
		Verdict: source.Verdict, Finding: source.Finding, Agreed: source.Agreed, Diverged: source.Diverged,
		BeforeChange: stream.BeforeChange, V2Data: stream.V2Data, AutoCompaction: found.AutoCompaction, AuthRevision: found.AuthRevision,
	}
	if plain != file {
		packed := newTally(&flusher{folder: f, file: file})
		content := io.NewSectionReader(&meteredFile{plain, meter{ctx: ctx, size: found.Size, transfer: world.Transfer{Doing: "encrypting the snapshot"}, progress: progress}}, 0, found.Size)
		if err := cmp.Or(f.Keys.Pack(packed, content), file.Sync()); err != nil {
			return Entry{}, f.fault(err)
		}
		saved.PackedSize, saved.PackedSHA256, saved.Recipients = packed.size, packed.sum(), f.Keys.Recipients
	}
	if err := f.publish(file.Name(), final, &saved); err != nil {
		return Entry{}, f.fault(err)
	}
	return newEntry(store.Dir{Path: f.Dir}, filepath.Base(final), saved), nil
}

// namelessFile leaves nothing behind, even if the run is killed.
func namelessFile(dir string) (*os.File, error) {
	if err := localfs.MakeDir(dir); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "snapshot")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

// flusher syncs its file every syncStep, and stops before the disk is full.
type flusher struct {
	folder   Folder
	file     *os.File
	unsynced int
}

func (w *flusher) Write(p []byte) (int, error) {
	if w.unsynced >= syncStep {
		if err := cmp.Or(w.file.Sync(), w.folder.checkRoom(syncStep)); err != nil {
			return 0, err
		}
		w.unsynced = 0
	}
	w.unsynced += len(p)
	return w.file.Write(p)
}

// create returns a new unfinished file, which stays locked for as long as it is open.
func (f Folder) create(at time.Time) (file *os.File, final string, err error) {
	for range 3 {
		final = filepath.Join(f.Dir, fmt.Sprintf("%s-%s-%s.db", f.Name, at.Format("20060102T150405Z"), strings.ToLower(rand.Text()[:6])))
		if f.Keys.Encrypts() {
			final += pack.Encrypted
		}
		if file, err = os.OpenFile(final+"."+hostTag()+".partial", os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return nil, "", err
		}
		// Where the file system has no locks, a sweep goes by the file's age.
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
		// Another run may have deleted the file as abandoned before it was locked here.
		if _, err = os.Stat(file.Name()); err == nil {
			return file, final, nil
		}
		_ = file.Close()
	}
	return nil, "", err
}

func (f Folder) receive(file *os.File, stream Stream, progress func(string)) error {
	out, transfer := &flusher{folder: f, file: file}, world.Transfer{Doing: "receiving the snapshot"}
	for written, told := int64(0), int64(0); ; {
		data, remaining, err := stream.Next()
		if errors.Is(err, io.EOF) {
			return f.fault(file.Sync())
		}
		if err != nil {
			return err
		}
		if written == 0 {
			if err := f.checkRoom(int64(len(data)) + remaining); err != nil {
				return f.fault(err)
			}
		}
		if _, err := out.Write(data); err != nil {
			return f.fault(err)
		}
		if written += int64(len(data)); told == 0 || written-told >= progressStep {
			told = written
			progress(transfer.Line(time.Now(), written, written+remaining))
		}
	}
}

// checkRoom keeps a snapshot from filling a disk that the state folder, or a member, may be on too.
func (f Folder) checkRoom(size int64) error {
	if free, need := localfs.Free(f.Dir), size+min(size, reserve); free != 0 && free < need {
		return fmt.Errorf("%w: %s are free, and a snapshot of %s needs %s", syscall.ENOSPC, world.Bytes(free), world.Bytes(size), world.Bytes(need))
	}
	return nil
}

// publish writes the description first, so that no snapshot is ever without one.
func (f Folder) publish(unfinished, final string, d *description) error {
	c, err := f.read()
	if err != nil {
		return err
	}
	if d.Sequence = 1; len(c.Entries) > 0 {
		d.Sequence = c.Entries[0].about.Sequence + 1
	}
	data, err := d.encode()
	if err != nil {
		return err
	}
	note, err := os.OpenFile(final+descriptionSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = note.Write(data)
	if err = errs.Join(err, note.Sync(), note.Close()); err != nil {
		return err
	}
	if err := os.Rename(unfinished, final); err != nil {
		return err
	}
	return localfs.Sync(f.Dir)
}
