package source

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const cacheFormat = 1

// record is source.json, which says what a cache is of. Its modification time is that of the last fetch.
type record struct {
	FormatVersion int `json:"formatVersion"`
	// Name is the CacheName.
	Name     string `json:"name"`
	Location string `json:"location"`
	// Branch is the one that was last fetched, which for the remote's HEAD only the remote knows.
	Branch string `json:"branch,omitempty"`
	// WorkTree is that of a local repository, so that relative paths keep their meaning while it is missing.
	WorkTree string `json:"workTree,omitempty"`
}

// cache is the locked folder that holds the clone.
type cache struct {
	dir  string
	lock *flock.Flock
	// locked is the lock file as it was when it was locked.
	locked fs.FileInfo
	record record
}

func (c *cache) path(name string) string { return filepath.Join(c.dir, name) }

// openCache locks the cache, and returns the time of its last fetch, if any.
func openCache(opts GitOptions, from remote) (*cache, time.Time, error) {
	dir, err := filepath.Abs(opts.Cache)
	if err != nil {
		return nil, time.Time{}, fmt.Errorf("cannot find the git cache %s: %w. Give --state-dir as an absolute path", opts.Cache, err)
	}
	c := &cache{dir: dir}
	if err := c.hold(); err != nil {
		return nil, time.Time{}, err
	}
	fetchedAt, err := c.read(CacheName(opts))
	if err != nil {
		c.release()
		return nil, time.Time{}, err
	}
	c.record.FormatVersion, c.record.Name, c.record.Location = cacheFormat, CacheName(opts), from.location
	return c, fetchedAt, nil
}

// hold makes sure of the folder and its lock, which someone may have deleted since they were last used.
func (c *cache) hold() error {
	path := c.path("lock")
	if info, err := os.Stat(path); err == nil && os.SameFile(info, c.locked) {
		return nil
	}
	c.release()
	c.lock = flock.New(path)
	locked, err := false, os.MkdirAll(c.dir, 0o700)
	if err == nil {
		locked, err = c.lock.TryLock()
	}
	if err == nil && !locked {
		return fmt.Errorf("the git cache %s is in use by another `quorate watch`. End that one, or give this one another --state-dir", c.dir)
	}
	if err == nil {
		c.locked, err = os.Stat(path)
	}
	if err != nil {
		c.release()
		return fmt.Errorf("cannot lock the git cache %s: %w. Run as its owner, or name another folder with --state-dir", c.dir, err)
	}
	return nil
}

func (c *cache) release() {
	if c.lock != nil {
		_ = c.lock.Unlock()
	}
	c.lock, c.locked = nil, nil
}

// read takes a record that is missing or garbled for an empty one: it must not keep the clone from being used in an outage.
func (c *cache) read(name string) (fetchedAt time.Time, err error) {
	path := c.path("source.json")
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return time.Time{}, fmt.Errorf("cannot read the git cache: %w. Run as its owner, or name another folder with --state-dir", err)
	}
	// The version is filled in even if another field has changed its type.
	garbled := json.Unmarshal(data, &c.record) != nil
	switch {
	case c.record.FormatVersion > cacheFormat:
		return time.Time{}, fmt.Errorf("%s has format version %d, and this Quorate knows only up to %d. Upgrade Quorate, or delete %s to fetch anew",
			path, c.record.FormatVersion, cacheFormat, c.dir)
	case garbled || c.record.Name == "":
		c.record = record{}
		return time.Time{}, nil
	case c.record.Name != name:
		return time.Time{}, fmt.Errorf("the git cache %s is of another URL, branch or path (%s). Delete it, or name another folder with --state-dir",
			c.dir, c.record.Location)
	}
	if info, err := os.Stat(path); err == nil {
		fetchedAt = info.ModTime()
	}
	return fetchedAt, nil
}

// save writes the record if it differs from the stored one, and dates it.
func (c *cache) save(fetchedAt time.Time) error {
	path := c.path("source.json")
	data, err := json.Marshal(c.record)
	if old, _ := os.ReadFile(path); err == nil && string(old) != string(data) {
		err = renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(c.dir))
	}
	if err == nil {
		err = os.Chtimes(path, fetchedAt, fetchedAt)
	}
	return err
}
