// Package memory keeps what Quorate remembers, in the state folder and mirrored
// in etcd, and the locks through which runs take turns to write it.
package memory

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// formatVersion is that of every file and key that this package writes, except a memory with a recovery in it.
	formatVersion = 1
	// recoveryVersion is the format of a memory during a recovery. An older release must refuse that, or it would start the old members.
	recoveryVersion = 2
)

// Folder is the absolute path of a state folder.
type Folder string

func (f Folder) file(name string) string { return filepath.Join(string(f), name) }

const (
	memoryFile     = "memory.json"
	watermarksFile = "marks.json"
	filesFile      = "files.json"
)

type storedMemory struct {
	versioned.Header
	world.Memory
}

// storedWatermarks replace the watermarks in the memory of the same generation. They have a file of their own because
// they rise with every write to the cluster, and the rest of the memory can be megabytes.
type storedWatermarks struct {
	versioned.Header
	Generation uint64           `json:"generation"`
	Cluster    world.ClusterID  `json:"clusterID"`
	Watermarks world.Watermarks `json:"marks"`
}

type storedFiles struct {
	versioned.Header
	Dir     string            `json:"dir"`
	Content map[string][]byte `json:"content"`
	Copies  map[string]string `json:"copies,omitzero"`
}

// Load returns the folder's memory, which is empty if it has none.
func (f Folder) Load() (world.Memory, error) {
	stored, err := read[storedMemory](f.file(memoryFile), "Move the file away. The next apply recovers the memory from its copy in etcd")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return world.Memory{}, err
	}
	f.followMove(stored.DataDirs)
	later, err := read[storedWatermarks](f.file(watermarksFile), "Delete the file. The next run writes the file again")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return world.Memory{}, err
	}
	if stored.Cluster != nil && later.Cluster == stored.Cluster.ID && later.Generation == stored.Generation && later.Watermarks.Revision >= stored.Watermarks.Revision {
		stored.Watermarks = later.Watermarks
	}
	return stored.Memory, nil
}

// Stamp changes whenever the folder's memory does, except through SaveWatermarks.
func (f Folder) Stamp() localfs.Stamp { return f.stamp(memoryFile) }

// stamp is the zero value for a file that is not there.
func (f Folder) stamp(name string) localfs.Stamp {
	stamp, _ := localfs.StampOf(f.file(name))
	return stamp
}

// followMove finds the data dirs that were moved along with the state folder.
func (f Folder) followMove(records map[world.DataDirKey]world.DataDirRecord) {
	for key, record := range records {
		here := filepath.Join(world.DefaultDataDirs(string(f)), filepath.Base(record.HostSpec.DataDir))
		if !record.Default || here == record.HostSpec.DataDir {
			continue
		}
		_, errThere := os.Lstat(record.HostSpec.DataDir)
		if _, errHere := os.Lstat(here); errHere == nil && localfs.Absent(errThere) {
			record.HostSpec.DataDir, record.Mount = here, ""
			delete(records, key)
			records[record.HostSpec.Key()] = record
		}
	}
}

// Save replaces the folder's memory. The caller holds the folder's lock.
func (f Folder) Save(memory world.Memory) error {
	version := formatVersion
	if memory.Recovery != nil {
		version = recoveryVersion
	}
	if err := write(f.file(memoryFile), storedMemory{versioned.Version(version), memory}); err != nil {
		return err
	}
	if err := os.Remove(f.file(watermarksFile)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return &WriteError{f.file(watermarksFile), err}
	}
	return nil
}

// SaveWatermarks is a cheaper Save, for when a cluster is remembered and the only change is that the watermarks have risen.
func (f Folder) SaveWatermarks(memory world.Memory) error {
	return write(f.file(watermarksFile), storedWatermarks{versioned.Version(formatVersion), memory.Generation, memory.Cluster.ID, memory.Watermarks})
}

// LoadFiles returns the configuration that was last applied.
func (f Folder) LoadFiles() (schema.Files, error) {
	stored, err := read[storedFiles](f.file(filesFile), "Run apply with the configuration's folder, which writes the file again")
	return schema.Files{Dir: stored.Dir, Content: stored.Content, Copies: stored.Copies}, err
}

// FilesKeptAt returns when the kept configuration last changed, or the zero time if there is none.
func (f Folder) FilesKeptAt() time.Time {
	info, err := os.Stat(f.file(filesFile))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// SaveFiles keeps a copy of the configuration, for when its folder or its repository is out of reach.
func (f Folder) SaveFiles(files schema.Files) error {
	if _, err := f.LoadFiles(); errors.Is(err, versioned.ErrNewer) {
		return err
	}
	return write(f.file(filesFile), storedFiles{versioned.Version(formatVersion), files.Dir, files.Content, files.Copies})
}

func read[T versioned.Object](path, ifDamaged string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, fmt.Errorf("cannot read the state folder: %w. Run Quorate as the state folder's owner, or name another state folder with --state-dir", err)
	}
	value, err = versioned.Decode[T](path, data, formatVersion)
	if errors.Is(err, versioned.ErrNewer) && holdsRecovery(data) {
		value, err = versioned.Decode[T](path, data, recoveryVersion)
	}
	return value, withRemedy(err, ifDamaged)
}

// holdsRecovery tells this release's only use of recoveryVersion from a later release's use of that number.
func holdsRecovery(data []byte) bool {
	var fields map[string]json.RawMessage
	return json.Unmarshal(data, &fields) == nil && fields["recovery"] != nil
}

// withRemedy adds what the user should do to an error of package versioned.
func withRemedy(err error, ifDamaged string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, versioned.ErrNewer):
		return fmt.Errorf("%w. Use the release of Quorate that wrote it, or a later release", err)
	}
	return fmt.Errorf("%w. %s", err, ifDamaged)
}

// decodeKey reads the value of a key in etcd. A damaged value counts as none, because the next writer replaces it.
func decodeKey[T versioned.Object](key string, value []byte) (T, error) {
	stored, err := versioned.Decode[T]("the key "+key+" in etcd", value, formatVersion)
	if !errors.Is(err, versioned.ErrNewer) {
		return stored, nil
	}
	return stored, withRemedy(err, "")
}

func write(path string, value versioned.Object) error {
	if err := versioned.WriteFile(path, value); err != nil {
		return &WriteError{path, err}
	}
	return nil
}

// WriteError means that a file in the state folder could not be written.
type WriteError struct {
	path string
	err  error
}

func (e *WriteError) Error() string {
	return fmt.Sprintf("cannot write %s: %v. Free some space on that disk, or fix the permissions of the state folder", e.path, e.err)
}

func (e *WriteError) Unwrap() error { return e.err }

// Cause leaves out the name of the temporary file, which differs at every attempt.
func (e *WriteError) Cause() error {
	if errno, ok := errors.AsType[syscall.Errno](e.err); ok {
		return errno
	}
	return e.err
}
