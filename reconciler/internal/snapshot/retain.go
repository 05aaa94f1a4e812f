package snapshot

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"
)

// abandonedAfter is how long an unfinished file must have lain unchanged, where no lock tells whether its writer lives.
const abandonedAfter = time.Hour

// retain deletes only what is older than a snapshot that has just been verified. So the last good one
// stays whatever has become of the others, and two runs that finish together cannot delete each other's.
// What cannot be deleted is tried again after the next one.
func (f Folder) retain(saved entry, keep int) {
	c, err := f.read()
	if err != nil {
		return
	}
	kept := 1
	for _, e := range c.whole {
		// A predecessor's snapshot, or one from before a revision fell, has writes that this one lacks.
		if e.Cluster != saved.Cluster || e.UID != saved.UID || e.Revision > saved.Revision || newestFirst(saved, e) >= 0 {
			continue
		}
		if kept++; kept > keep && os.Remove(e.path) == nil {
			dropOrphan(e.path)
		}
	}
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

// withLock calls use with the outcome of trying to lock the file, which a living writer has locked.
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
