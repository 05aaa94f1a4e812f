package localfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
)

// DanglingError is a symbolic link that leads nowhere, as one into an unmounted volume does.
type DanglingError struct {
	Link string
	// Target is absolute.
	Target string
}

func (e *DanglingError) Error() string {
	return fmt.Sprintf("%s is a link to %s, which is not there; mount the target's volume, or correct the link", e.Link, e.Target)
}

// Resolve follows the links in an absolute path whose last parts need not exist.
// It fails with a *DanglingError if a link on the way leads nowhere.
func Resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) || filepath.Dir(path) == path {
		return resolved, err
	}
	parent, err := Resolve(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	resolved = filepath.Join(parent, filepath.Base(path))
	if target, err := os.Readlink(resolved); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join(parent, target)
		}
		return "", &DanglingError{Link: path, Target: target}
	}
	return resolved, nil
}

// MountOf returns the mount point of path or, if that does not exist, of its
// nearest parent. It returns "" if that cannot be told.
func MountOf(path string) string {
	dir, err := Resolve(filepath.Clean(path))
	if err != nil {
		return ""
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		mounted, err := mountinfo.Mounted(dir)
		if mounted {
			return dir
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return ""
		}
	}
	return dir
}
