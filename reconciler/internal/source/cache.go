package source

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/quorate/quorate/reconciler/internal/state/versioned"
)

const cacheFormat = 1

// record is the content of source.json, which says which repository and branch a cache holds. The file's modification time is that
// of the last fetch.
type record struct {
	versioned.Header
	// Name is the CacheName.
	Name     string `json:"name"`
	Location string `json:"location"`
	// Branch is the branch that was last fetched. Without --branch, a restart could otherwise learn its name only from the remote.
	Branch string `json:"branch,omitempty"`
	// WorkTree is the checkout of a local repository. It is stored so that relative paths keep their meaning while the repository is
	// missing.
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
	c.record.Header, c.record.Name, c.record.Location = versioned.Version(cacheFormat), CacheName(opts), from.location
	return c, fetchedAt, nil
}

// hold creates and locks the folder, unless this process still holds its lock. Someone may have deleted the folder since its last
// use.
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
		return fmt.Errorf("the git cache %s is in use by another watcher. Stop that watcher, or give this watcher another --state-dir", c.dir)
	}
	if err == nil {
		c.locked, err = os.Stat(path)
	}
	if err != nil {
		c.release()
		return fmt.Errorf("cannot lock the git cache %s: %w. Run as the cache's owner, or name another folder with --state-dir", c.dir, err)
	}
	return nil
}

func (c *cache) release() {
	if c.lock != nil {
		_ = c.lock.Unlock()
	}
	c.lock, c.locked = nil, nil
}

// read treats a missing or garbled record as empty, since a bad record must not keep the clone from being used in an outage.
func (c *cache) read(name string) (fetchedAt time.Time, err error) {
	path := c.path("source.json")
	c.record, err = versioned.ReadFile[record](path, cacheFormat)
	switch _, unreadable := errors.AsType[*fs.PathError](err); {
	case unreadable && !errors.Is(err, fs.ErrNotExist):
		return time.Time{}, fmt.Errorf("cannot read the git cache: %w. Run as the cache's owner, or name another folder with --state-dir", err)
	case errors.Is(err, versioned.ErrNewer):
		return time.Time{}, fmt.Errorf("%w. Upgrade Quorate, or delete %s to fetch the repository again", err, c.dir)
	case c.record.Name == "":
		c.record = record{}
		return time.Time{}, nil
	case c.record.Name != name:
		return time.Time{}, fmt.Errorf("the git cache %s belongs to another URL, branch or path (%s). Delete the cache, or name another folder with --state-dir",
			c.dir, c.record.Location)
	}
	if info, err := os.Stat(path); err == nil {
		fetchedAt = info.ModTime()
	}
	return fetchedAt, nil
}

// save writes the record if it differs from the stored one, and sets its modification time to fetchedAt.
func (c *cache) save(fetchedAt time.Time) error {
	path := c.path("source.json")
	err := versioned.WriteFile(path, c.record)
	if err == nil {
		err = os.Chtimes(path, fetchedAt, fetchedAt)
	}
	return err
}
