package memory

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
)

// Holder describes a run, in the state folder's lock file and in etcd's lock key.
type Holder struct {
	versioned.Header
	// FolderID is random and stays with the state folder, since two hosts can share a name and a path.
	FolderID string    `json:"folderID"`
	Folder   Folder    `json:"stateDir"`
	Host     string    `json:"host"`
	PID      int       `json:"pid"`
	Command  string    `json:"command"`
	Since    time.Time `json:"since"`
}

func (h Holder) String() string {
	if h.PID == 0 {
		return "another run"
	}
	return fmt.Sprintf("`quorate %s` (process %d on %s, since %s, state folder %s)", h.Command, h.PID, h.Host, h.Since.Format(time.RFC3339), h.Folder)
}

// sharesFolder reports whether two runs used one state folder, so that only one of them can be alive.
func (h Holder) sharesFolder(other Holder) bool {
	return h.FolderID == other.FolderID && h.Folder == other.Folder && h.Host == other.Host
}

// holderIn decodes as much of a Holder as it can. Damage does no harm, because the result only serves to name or recognise the holder.
func holderIn(data []byte) Holder {
	var h Holder
	_ = json.Unmarshal(data, &h)
	return h
}

// WatchCommand is the Command of a watcher. A watcher gives its lock up to any other command.
const WatchCommand = "watch"

// The lock files. Whoever writes the memory holds writerLock. A watcher holds watcherLock
// for as long as it runs, and a person's command holds personLock.
const (
	writerLock  = "lock"
	watcherLock = "watch.lock"
	personLock  = "person.lock"
)

const (
	lockRetry = 10 * time.Millisecond
	// probePatience is how long to retry a lock that another run may have taken only for a moment, to see whether it is free.
	probePatience = 200 * time.Millisecond
)

// Lock is a lock on a state folder. The kernel releases it however the process ends.
type Lock struct {
	Holder Holder
	files  []*flock.Flock
}

// BusyError means that another run has the lock.
type BusyError struct {
	folder Folder
	Holder Holder
}

func (e *BusyError) Error() string {
	return fmt.Sprintf("the state folder %s is locked by %s. Wait for that run to finish, or stop that run", e.folder, e.Holder)
}

// Lock creates the folder if need be, and locks it for a person's command. It fails at once if another person's command has the lock.
// If a watcher has it, Lock calls waiting until that watcher has finished its running steps, or until ctx ends.
func (f Folder) Lock(ctx context.Context, command string, waiting func(Holder)) (*Lock, error) {
	turn, err := f.lockFile(ctx, personLock, command, probePatience)
	if err != nil {
		return nil, err
	}
	for {
		lock, err := f.lockFile(ctx, writerLock, command, probePatience)
		if err == nil {
			lock.files = append(lock.files, turn.files...)
			return lock, nil
		}
		busy, ok := errors.AsType[*BusyError](err)
		if !ok || !f.Watched() || ctx.Err() != nil {
			return nil, errs.Join(err, turn.Release())
		}
		waiting(busy.Holder)
	}
}

// Borrow locks the folder for its watcher. It fails with a BusyError while a person's command has it or wants it.
func (f Folder) Borrow(ctx context.Context) (*Lock, error) {
	if person, wanted := f.Wanted(); wanted {
		return nil, &BusyError{f, person}
	}
	return f.lockFile(ctx, writerLock, WatchCommand, 0)
}

// Wanted returns the person's command that has the folder, or waits for it.
func (f Folder) Wanted() (Holder, bool) {
	if !f.isLocked(personLock) {
		return Holder{}, false
	}
	data, _ := os.ReadFile(f.file(personLock))
	return holderIn(data), true
}

// Watch makes the caller the folder's only watcher.
func (f Folder) Watch(ctx context.Context) (*Lock, error) {
	lock, err := f.lockFile(ctx, watcherLock, WatchCommand, probePatience)
	if busy, ok := errors.AsType[*BusyError](err); ok {
		return nil, fmt.Errorf("%s already watches with this state folder. Stop that watcher, or give the second watcher a state folder of its own with --state-dir", busy.Holder)
	}
	return lock, err
}

// Watched reports whether a watcher runs on the folder.
func (f Folder) Watched() bool { return f.isLocked(watcherLock) }

func (f Folder) isLocked(name string) bool {
	file := flock.New(f.file(name), flock.SetFlag(os.O_RDONLY))
	free, err := file.TryRLock()
	_ = file.Unlock()
	return err == nil && !free
}

func (f Folder) lockFile(ctx context.Context, name, command string, patience time.Duration) (*Lock, error) {
	path := f.file(name)
	file := flock.New(path)
	locked, err := false, localfs.MakeDir(string(f))
	for began := time.Now(); err == nil; time.Sleep(lockRetry) {
		if locked, err = file.TryLock(); locked || time.Since(began) >= patience || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock the state folder %s: %w. Run Quorate as the state folder's owner, or name another state folder with --state-dir", f, err)
	}
	data, _ := os.ReadFile(path)
	last := holderIn(data)
	if !locked {
		return nil, &BusyError{f, last}
	}

	holder := Holder{Header: versioned.Version(formatVersion), FolderID: last.FolderID, Folder: f, PID: os.Getpid(), Command: command, Since: time.Now().UTC()}
	holder.Host, _ = os.Hostname()
	if holder.FolderID == "" {
		holder.FolderID = rand.Text()
	}
	if data, err = json.Marshal(holder); err == nil {
		err = overwrite(path, data)
	}
	// The file only names the holder. If it already has the folder's ID, a watcher on a full disk can go on without writing it.
	if err != nil && (command != WatchCommand || last.FolderID == "") {
		return nil, errs.Join(&WriteError{path, err}, file.Unlock())
	}
	return &Lock{Holder: holder, files: []*flock.Flock{file}}, nil
}

// overwrite writes in place. The lock belongs to the file's inode, and on a full disk a block that was freed might not be had again.
func overwrite(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Truncate(int64(len(data)))
	}
	return errs.Join(err, file.Close())
}

// Release unlocks the folder.
func (l *Lock) Release() error {
	var err error
	for _, file := range l.files {
		err = errs.Join(err, file.Unlock())
	}
	return err
}
