// Package memory keeps what Quorate remembers, in the state folder and mirrored
// in etcd, and the locks through which runs take turns to write it.
package memory

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// formatVersion is that of every file and key that this package writes, but one.
	formatVersion = 1
	// recoveryVersion is that of a memory with a recovery in it. A release that knows of none would start the old members.
	recoveryVersion = 2
)

// ErrNewer means that a later release wrote the record.
var ErrNewer = errors.New("a newer Quorate wrote it")

type versioned struct {
	FormatVersion int `json:"formatVersion"`
}

// checkVersion comes before any other decoding, since a newer format may not decode at all.
func checkVersion(place string, data []byte) error {
	var v struct {
		versioned
		Recovery json.RawMessage `json:"recovery"`
	}
	switch err := json.Unmarshal(data, &v); {
	case err != nil:
		return fmt.Errorf("%s is damaged: %w", place, err)
	case v.FormatVersion == recoveryVersion && v.Recovery != nil:
	case v.FormatVersion > formatVersion:
		return fmt.Errorf("%s has format version %d, and this release reads up to %d: %w. Use that release or a later one",
			place, v.FormatVersion, formatVersion, ErrNewer)
	case v.FormatVersion < 1:
		return fmt.Errorf("%s is damaged: it has no formatVersion", place)
	}
	return nil
}

// Folder is the absolute path of a state folder.
type Folder string

func (f Folder) file(name string) string { return filepath.Join(string(f), name) }

const (
	memoryFile = "memory.json"
	marksFile  = "marks.json"
	filesFile  = "files.json"
)

type storedMemory struct {
	versioned
	world.Memory
}

// storedMarks supersede those in the memory of the same generation. They move
// with every write to the cluster, and the rest can be megabytes.
type storedMarks struct {
	versioned
	Generation uint64          `json:"generation"`
	Cluster    world.ClusterID `json:"clusterID"`
	Marks      world.Marks     `json:"marks"`
}

type storable interface {
	storedMemory | storedMarks | storedFiles | storedControl | storedRoll
}

type storedFiles struct {
	versioned
	Dir     string            `json:"dir"`
	Content map[string][]byte `json:"content"`
}

// Load returns the folder's memory, which is empty if it has none.
func (f Folder) Load() (world.Memory, error) {
	var stored storedMemory
	if err := read(f.file(memoryFile), &stored, "Move it away: the next apply recovers it from the copy in etcd"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return world.Memory{}, err
	}
	f.followMove(stored.Sites)
	var later storedMarks
	if err := read(f.file(marksFile), &later, "Delete it: the next run writes it again"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return world.Memory{}, err
	}
	if stored.Cluster != nil && later.Cluster == stored.Cluster.ID && later.Generation == stored.Generation && later.Marks.Revision >= stored.Marks.Revision {
		stored.Marks = later.Marks
	}
	return stored.Memory, nil
}

// Stamp changes whenever the folder's memory does, but for SaveMarks.
func (f Folder) Stamp() host.Stamp { return f.stamp(memoryFile) }

// stamp is the zero value for a file that is not there.
func (f Folder) stamp(name string) host.Stamp {
	stamp, _ := host.StampOf(f.file(name))
	return stamp
}

// followMove finds the data dirs that were moved along with the state folder.
func (f Folder) followMove(sites map[world.SiteKey]world.SiteRecord) {
	for key, record := range sites {
		here := filepath.Join(world.DefaultDataDirs(string(f)), filepath.Base(record.Site.DataDir))
		if !record.Default || here == record.Site.DataDir {
			continue
		}
		_, errThere := os.Lstat(record.Site.DataDir)
		if _, errHere := os.Lstat(here); errHere == nil && host.Absent(errThere) {
			record.Site.DataDir, record.Mount = here, ""
			delete(sites, key)
			sites[record.Site.Key()] = record
		}
	}
}

// Save replaces the folder's memory. The caller holds the folder's lock.
func (f Folder) Save(memory world.Memory) error {
	version := formatVersion
	if memory.Recovery != nil {
		version = recoveryVersion
	}
	if err := write(f.file(memoryFile), storedMemory{versioned{version}, memory}); err != nil {
		return err
	}
	if err := os.Remove(f.file(marksFile)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w. Mend the state folder's permissions", err)
	}
	return nil
}

// SaveMarks is Save for the memory of a cluster, in which nothing but the marks has changed, and they have risen.
func (f Folder) SaveMarks(memory world.Memory) error {
	return write(f.file(marksFile), storedMarks{versioned{formatVersion}, memory.Generation, memory.Cluster.ID, memory.Marks})
}

// LoadFiles returns the configuration that was last applied.
func (f Folder) LoadFiles() (schema.Files, error) {
	var stored storedFiles
	err := read(f.file(filesFile), &stored, "Run apply with the configuration's folder, which writes it again")
	return schema.Files{Dir: stored.Dir, Content: stored.Content}, err
}

// SaveFiles keeps the configuration, for when its folder or its repository is out of reach.
func (f Folder) SaveFiles(files schema.Files) error {
	if _, err := f.LoadFiles(); errors.Is(err, ErrNewer) {
		return err
	}
	return write(f.file(filesFile), storedFiles{versioned{formatVersion}, files.Dir, files.Content})
}

func read[T storable](path string, into *T, ifDamaged string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("cannot read the state folder: %w. Run as its owner, or name another with --state-dir", err)
	}
	err = checkVersion(path, data)
	if errors.Is(err, ErrNewer) {
		return err
	}
	if err == nil {
		if err = json.Unmarshal(data, into); err != nil {
			err = fmt.Errorf("%s is damaged: %w", path, err)
		}
	}
	if err != nil {
		return fmt.Errorf("%w. %s", err, ifDamaged)
	}
	return nil
}

// write leaves a file that already has the content as it is.
func write[T storable](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	dir := filepath.Dir(path)
	if err = renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(dir)); err == nil {
		err = host.Sync(dir)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w. Make room there, or mend its permissions", path, err)
	}
	return nil
}
