// Package memory keeps what Quorate remembers, in the state folder and mirrored
// in etcd, and the two locks that make one run its only writer.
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

// formatVersion is that of every file and key that this package writes.
const formatVersion = 1

// ErrNewer means that a later release wrote the record.
var ErrNewer = errors.New("a newer Quorate wrote it")

type versioned struct {
	FormatVersion int `json:"formatVersion"`
}

// checkVersion comes before any other decoding, since a newer format may not decode at all.
func checkVersion(place string, data []byte) error {
	var v versioned
	switch err := json.Unmarshal(data, &v); {
	case err != nil:
		return fmt.Errorf("%s is damaged: %w", place, err)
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
	filesFile  = "files.json"
)

type storedMemory struct {
	versioned
	world.Memory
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
	return stored.Memory, nil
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
	return write(f.file(memoryFile), storedMemory{versioned{formatVersion}, memory})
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

func read[T storedMemory | storedFiles](path string, into *T, ifDamaged string) error {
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
func write[T storedMemory | storedFiles](path string, value T) error {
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
