package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/quorate/quorate/reconciler/internal/host"
)

// unfinishedSuffix marks a copy that is not complete, and whose original is therefore untouched.
const unfinishedSuffix = ".unfinished"

// mover moves data so that, whenever it is interrupted, each file is whole in at least one place.
type mover struct {
	// changed is called after each change to the disk, which is where a crash can leave things.
	changed func()
}

// move renames the folder from to to. Where it is on another file system, or is a
// mount point, its entries with the given names are moved and the folder stays.
func (m mover) move(from, to string, names []string) error {
	err := os.Rename(from, to)
	if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EBUSY) {
		return m.moveByCopy(from, to, names)
	}
	if err != nil {
		return err
	}
	m.changed()
	return errors.Join(host.Sync(filepath.Dir(to)), host.Sync(filepath.Dir(from)))
}

// moveByCopy copies the named entries of from into the new folder to. Only
// when all of that is on disk does it delete the originals, in the order given.
func (m mover) moveByCopy(from, to string, names []string) error {
	unfinished := to + unfinishedSuffix
	if err := m.copyEntries(from, unfinished, names); err != nil {
		// A full disk is the likely cause, and the next try needs the room.
		return errors.Join(err, os.RemoveAll(unfinished))
	}
	if err := os.Rename(unfinished, to); err != nil {
		return err
	}
	m.changed()
	if err := host.Sync(filepath.Dir(to)); err != nil {
		return err
	}
	for _, name := range names {
		if err := os.RemoveAll(filepath.Join(from, name)); err != nil {
			return err
		}
		m.changed()
	}
	return host.Sync(from)
}

func (m mover) copyEntries(from, to string, names []string) error {
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	m.changed()
	for _, name := range names {
		if err := m.copyEntry(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
		m.changed()
	}
	return host.Sync(to)
}

func (m mover) copyEntry(from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case err != nil:
		return err
	case info.Mode().IsRegular():
		return copyFile(from, to, info.Mode().Perm())
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case info.IsDir():
		entries, err := os.ReadDir(from)
		if err != nil {
			return err
		}
		names := make([]string, len(entries))
		for i, entry := range entries {
			names[i] = entry.Name()
		}
		return m.copyEntries(from, to, names)
	default:
		return fmt.Errorf("%s is neither a file nor a folder, and cannot be copied", from)
	}
}

func copyFile(from, to string, mode fs.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if _, err = io.Copy(target, source); err == nil {
		err = target.Sync()
	}
	return errors.Join(err, target.Close())
}
