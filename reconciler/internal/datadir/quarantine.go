package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host"
)

// The names under which data is kept in a quarantine folder.
const (
	keptMember  = "member"
	keptLog     = "wal"
	keptStaging = keptLog + stagingSuffix
)

func (d Dir) dataQuarantine() string { return filepath.Join(d.Data, "quarantine") }

// logQuarantine is beside the log's folder, because a join deletes all that is inside.
func logQuarantine(logFolder string) string { return logFolder + ".quarantine" }

// Quarantine moves member/ to <Data>/quarantine/<name>/member, and a separate
// log to <WAL>.quarantine/<name>/wal. A name that is taken gets a suffix.
// The caller sees to it that no etcd uses the files.
//
// The log goes last. Until then it says whose the site is, so that after a
// crash the same decision is reached again and a repeat moves the rest.
func (d Dir) Quarantine(name string) error {
	if name == "." || !filepath.IsLocal(name) || name != filepath.Base(name) {
		return fmt.Errorf("cannot set %s aside as %q: that is not the name of a folder; choose one without slashes", d.Data, name)
	}
	err := d.quarantineMember(name)
	if err == nil && d.separateWAL() {
		err = d.quarantineLog(name)
	}
	if err != nil {
		return fmt.Errorf("cannot set %s aside: %w; nothing is lost, so mend that and run again", d.Data, err)
	}
	return nil
}

func (d Dir) quarantineMember(name string) error {
	if _, err := host.Resolve(d.member()); err != nil {
		return err
	}
	entries, err := os.ReadDir(d.member())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	names := ownNames(entries)
	if len(names) == 0 {
		return nil
	}
	folder, err := claim(d.dataQuarantine(), name)
	if err != nil {
		return err
	}
	return move(d.member(), filepath.Join(folder, keptMember), names)
}

func (d Dir) quarantineLog(name string) error {
	logFolder, err := d.LogFolder()
	if err != nil {
		return err
	}
	var folder string
	for _, part := range []struct{ from, to string }{{logFolder + stagingSuffix, keptStaging}, {logFolder, keptLog}} {
		log, err := listLog(part.from)
		if err != nil {
			return err
		}
		// Even an empty staging folder has to go, as it makes the site half-initialised.
		if len(log.own()) == 0 && (!log.exists || part.to == keptLog || len(log.foreign) > 0) {
			continue
		}
		if folder == "" {
			if folder, err = claim(logQuarantine(logFolder), name); err != nil {
				return err
			}
		}
		// The folder itself stays if it holds others' files, or if a link would dangle without it.
		transfer := move
		if len(log.foreign) > 0 || part.to == keptLog && isLink(filepath.Clean(d.WAL)) {
			transfer = moveByCopy
		}
		if err := transfer(part.from, filepath.Join(folder, part.to), log.own()); err != nil {
			return err
		}
	}
	return nil
}

// ownNames lists a member folder with the log last, and without what belongs to its file system.
func ownNames(entries []fs.DirEntry) []string {
	var names, last []string
	for _, entry := range entries {
		switch name := entry.Name(); name {
		case "lost+found":
		case "wal":
			last = append(last, name)
		default:
			names = append(names, name)
		}
	}
	return append(names, last...)
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// claim returns an empty folder in root, named name if that is free.
func claim(root, name string) (string, error) {
	if isLink(root) {
		return "", fmt.Errorf("%s is a link, which purge would not follow, and has to be a folder", root)
	}
	for n := 1; ; n++ {
		folder := filepath.Join(root, name)
		if n > 1 {
			folder = fmt.Sprintf("%s-%d", folder, n)
		}
		info, err := os.Lstat(folder)
		if errors.Is(err, fs.ErrNotExist) {
			return folder, host.MakeDir(folder)
		}
		if err != nil {
			return "", err
		}
		if !info.IsDir() {
			continue
		}
		// An empty one is left by a crash before the move.
		if entries, err := os.ReadDir(folder); err == nil && len(entries) == 0 {
			return folder, nil
		}
	}
}

// Quarantined returns the sorted paths of the folders that Quarantine filled, among
// those that can be read. Whatever else someone put beside them is not Quorate's to delete.
func (d Dir) Quarantined() []string {
	var paths []string
	for _, root := range d.quarantineRoots() {
		if isLink(root) {
			continue
		}
		entries, _ := os.ReadDir(root)
		for _, entry := range entries {
			if path := filepath.Join(root, entry.Name()); entry.IsDir() && holdsKeptData(path) {
				paths = append(paths, path)
			}
		}
	}
	slices.Sort(paths)
	return paths
}

func (d Dir) quarantineRoots() []string {
	roots := []string{d.dataQuarantine()}
	if d.separateWAL() {
		if folder, err := d.LogFolder(); err == nil {
			roots = append(roots, logQuarantine(folder))
		}
	}
	return roots
}

// holdsKeptData is also true of an empty folder, which an interrupted move or purge leaves.
func holdsKeptData(folder string) bool {
	entries, err := os.ReadDir(folder)
	return err == nil && (len(entries) == 0 || slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		name := strings.TrimSuffix(entry.Name(), unfinishedSuffix)
		return name == keptMember || name == keptLog || name == keptStaging
	}))
}

// Purge deletes the given paths. It deletes nothing unless each is listed by Quarantined or is gone.
func (d Dir) Purge(paths []string) error {
	listed := d.Quarantined()
	var doomed []string
	for _, path := range paths {
		if slices.Contains(listed, path) {
			doomed = append(doomed, path)
		} else if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("refusing to delete %s: it is not readable data that was set aside from %s; look at it, and delete it by hand", path, d.Data)
		}
	}
	for _, path := range doomed {
		// RemoveAll deletes a link, never what it leads to.
		err := os.RemoveAll(path)
		if err == nil {
			err = host.Sync(filepath.Dir(path))
		}
		if err != nil {
			return fmt.Errorf("cannot delete %s: %w; mend that and purge again", path, err)
		}
	}
	return nil
}
