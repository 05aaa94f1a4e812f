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

// Quarantined returns the sorted paths of the folders that Quarantine filled, among
// those that can be read. Whatever else someone put beside them is not Quorate's to delete.
func (d Dir) Quarantined() []string {
	var paths []string
	for _, root := range d.quarantineRoots() {
		if d.files().IsLink(root) {
			continue
		}
		entries, _ := d.files().List(root)
		for _, entry := range entries {
			if path := filepath.Join(root, entry.Name); entry.Folder && d.holdsKeptData(path) {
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
func (d Dir) holdsKeptData(folder string) bool {
	entries, err := d.files().List(folder)
	return err == nil && (len(entries) == 0 || slices.ContainsFunc(entries, func(entry Entry) bool {
		name := strings.TrimSuffix(entry.Name, unfinishedSuffix)
		return name == keptMember || name == keptLog || name == keptStaging
	}))
}

// Purge deletes the given paths. It deletes nothing unless each is listed by Quarantined or is gone.
func (d Dir) Purge(paths []string) error {
	listed := d.Quarantined()
	var doomed []string
	for _, path := range paths {
		if slices.Contains(listed, path) {
			if err := d.unneeded(path); err != nil {
				return fmt.Errorf("refusing to delete %s: %w", path, err)
			}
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

// unneeded fails if deleting the folder would reach beyond what was set aside:
// into data that a link has put back in use, or into a volume.
func (d Dir) unneeded(path string) error {
	folder, err := host.Resolve(path)
	if err != nil {
		return fmt.Errorf("%w; mend that and purge again", err)
	}
	for _, live := range []string{d.DB(), d.innerWAL(), d.WAL} {
		if target, err := filepath.EvalSymlinks(live); err == nil && strings.HasPrefix(target+"/", folder+"/") {
			return fmt.Errorf("%s is a link into it; stop etcd, and put the data in the place of the link", live)
		}
	}
	return filepath.WalkDir(folder, func(inner string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("%w; mend that and purge again", err)
		case entry.IsDir() && host.MountOf(inner) == inner:
			return fmt.Errorf("a volume is mounted at %s; unmount it", inner)
		}
		return nil
	})
}

// KeptIn returns the data that a folder of Quarantined holds, as an etcd would be given it.
func (d Dir) KeptIn(folder string) Dir {
	kept := Dir{Data: folder}
	if hasLog, _ := d.has(filepath.Join(folder, keptLog)); hasLog {
		kept.WAL = filepath.Join(folder, keptLog)
	}
	return kept
}
