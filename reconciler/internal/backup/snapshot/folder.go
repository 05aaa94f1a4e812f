package snapshot

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// abandonedAfter is how long an unfinished file must be unchanged before it is deleted, if no lock shows whether its writer still runs.
const abandonedAfter = time.Hour

// Folder is where the snapshots of one cluster name are taken to. It needs no lock: any number of runs, on any hosts, may list it and save to it at once.
type Folder struct {
	Dir, Name string
	// Keys encrypt new snapshots, if they have recipients. The plain snapshot is then verified in Staging, and never reaches Dir, which may be on another host.
	Keys    pack.Keys
	Staging string
}

// partial is a file that a run is writing, or was when it was killed.
type partial struct {
	path, host string
	// final is the name that the file gets once it is complete.
	final string
}

func (f Folder) read() (Listing, error) {
	return Read(context.Background(), store.Dir{Path: f.Dir}, f.Name)
}

// List describes the folder. A folder that does not exist is empty.
func (f Folder) List() world.Backups {
	l, err := f.read()
	if err != nil {
		return world.Backups{Dir: f.Dir, Unknown: store.Cause(err)}
	}
	return world.Backups{Dir: f.Dir, Snapshots: l.Snapshots(), Unusable: l.Unusable, Standing: l.Standing, Writing: slices.ContainsFunc(l.partials, partial.inUse)}
}

// sweep deletes what killed runs have left.
func (f Folder) sweep() {
	c, err := f.read()
	if err != nil {
		return
	}
	writing := slices.DeleteFunc(c.partials, partial.removeIfAbandoned)
	for _, path := range c.described {
		if !slices.ContainsFunc(writing, func(p partial) bool { return p.final == path }) {
			dropOrphan(path)
		}
	}
}

// dropOrphan deletes the description of a snapshot that does not exist.
func dropOrphan(path string) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		_ = os.Remove(path + descriptionSuffix)
	}
}

// hostTag marks this host's unfinished files, since a lock may not reach across a network file system.
func hostTag() string {
	name, _ := os.Hostname()
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(name)))
}

// withLock tries to lock the file, and calls use with the outcome. A writer that still runs holds that lock.
func (p partial) withLock(use func(file *os.File, err error) bool) bool {
	file, err := os.Open(p.path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return use(file, syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB))
}

func (p partial) inUse() bool {
	return p.withLock(func(_ *os.File, err error) bool { return errors.Is(err, syscall.EWOULDBLOCK) })
}

func (p partial) removeIfAbandoned() bool {
	return p.withLock(func(file *os.File, lockErr error) bool {
		info, err := file.Stat()
		if err != nil || errors.Is(lockErr, syscall.EWOULDBLOCK) {
			return false
		}
		return (lockErr == nil && p.host == hostTag() || time.Since(info.ModTime()) > abandonedAfter) && os.Remove(p.path) == nil
	})
}
