package memory

import (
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

// Lock is the lock on a state folder. The kernel releases it however the process ends.
type Lock struct {
	Holder Holder
	file   *flock.Flock
}

// Lock creates the folder if need be and locks it, or fails at once.
func (f Folder) Lock(command string) (*Lock, error) {
	path := f.file("lock")
	file := flock.New(path)
	locked, err := false, host.MakeDir(string(f))
	if err == nil {
		locked, err = file.TryLock()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock the state folder %s: %w. Run as its owner, or name another with --state-dir", f, err)
	}
	data, _ := os.ReadFile(path)
	last := holderIn(data)
	if !locked {
		return nil, fmt.Errorf("the state folder %s is locked by %s. Wait for it to finish, or end it", f, last)
	}

	holder := Holder{versioned: versioned{formatVersion}, FolderID: last.FolderID, Folder: f, PID: os.Getpid(), Command: command, Since: time.Now().UTC()}
	holder.Host, _ = os.Hostname()
	if holder.FolderID == "" {
		holder.FolderID = rand.Text()
	}
	// Written in place, since the lock belongs to the inode.
	if data, err = json.Marshal(holder); err == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot write %s: %w. Make room there, or mend its permissions", path, err), file.Unlock())
	}
	return &Lock{Holder: holder, file: file}, nil
}

// Release unlocks the folder.
func (l *Lock) Release() error { return l.file.Unlock() }
