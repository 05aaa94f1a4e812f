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

	"github.com/quorate/quorate/reconciler/internal/host"
)

// Holder describes a run, in the state folder's lock file and in etcd's lock key.
type Holder struct {
	versioned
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

// holderIn reads a holder as far as it can. It only serves to name the holder, or to recognise it.
func holderIn(data []byte) Holder {
	var h Holder
	_ = json.Unmarshal(data, &h)
	return h
}

// WatchCommand is the Command of a watcher, which yields to every other.
const WatchCommand = "watch"

// The lock files. Whoever writes the memory holds the first. A watcher
// holds the second for life, and a person's command the third.
const (
	writerLock  = "lock"
	watcherLock = "watch.lock"
	personLock  = "person.lock"
)

const (
	lockRetry = 10 * time.Millisecond
	// glance outlasts the moment for which a lock is taken only to see whether it is free.
	glance = 200 * time.Millisecond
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
	return fmt.Sprintf("the state folder %s is locked by %s. Wait for it to finish, or end it", e.folder, e.Holder)
}

// Lock creates the folder if need be, and locks it for a person's command. It fails at once if another
// has it. A watcher gives it up after its steps in flight, and waiting is called until then or until ctx ends.
func (f Folder) Lock(ctx context.Context, command string, waiting func(Holder)) (*Lock, error) {
	turn, err := f.lockFile(ctx, personLock, command, glance)
	if err != nil {
		return nil, err
	}
	for {
		lock, err := f.lockFile(ctx, writerLock, command, glance)
		if err == nil {
			lock.files = append(lock.files, turn.files...)
			return lock, nil
		}
		busy, ok := errors.AsType[*BusyError](err)
		if !ok || !f.Watched() || ctx.Err() != nil {
			return nil, errors.Join(err, turn.Release())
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
	lock, err := f.lockFile(ctx, watcherLock, WatchCommand, glance)
	if busy, ok := errors.AsType[*BusyError](err); ok {
		return nil, fmt.Errorf("%s already watches with this state folder. End it, or give a second watcher a state folder of its own with --state-dir", busy.Holder)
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
	locked, err := false, host.MakeDir(string(f))
	for began := time.Now(); err == nil; time.Sleep(lockRetry) {
		if locked, err = file.TryLock(); locked || time.Since(began) >= patience || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock the state folder %s: %w. Run as its owner, or name another with --state-dir", f, err)
	}
	data, _ := os.ReadFile(path)
	last := holderIn(data)
	if !locked {
		return nil, &BusyError{f, last}
	}

	holder := Holder{versioned: versioned{formatVersion}, FolderID: last.FolderID, Folder: f, PID: os.Getpid(), Command: command, Since: time.Now().UTC()}
	holder.Host, _ = os.Hostname()
	if holder.FolderID == "" {
		holder.FolderID = rand.Text()
	}
	if data, err = json.Marshal(holder); err == nil {
		err = overwrite(path, data)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot write %s: %w. Make room there, or mend its permissions", path, err), file.Unlock())
	}
	return &Lock{Holder: holder, files: []*flock.Flock{file}}, nil
}

// overwrite keeps the inode, to which the lock belongs, and its block, which a full disk would not give back.
func overwrite(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Truncate(int64(len(data)))
	}
	return errors.Join(err, file.Close())
}

// Release unlocks the folder.
func (l *Lock) Release() error {
	var err error
	for _, file := range l.files {
		err = errors.Join(err, file.Unlock())
	}
	return err
}
