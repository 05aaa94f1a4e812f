// Package host keeps Quorate's records on a member's host, and answers the
// questions about its file systems that the other adapters share.
package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const lockRetry = 10 * time.Millisecond

// ErrSuperseded means that the site was changed after the caller observed it.
var ErrSuperseded = errors.New("the host was changed by another run since it was inspected")

// Folder is the path of the folder that holds one site's records.
type Folder string

// FolderOf returns the folder for a data dir. It is a sibling, so that it
// outlasts a wipe of the data dir and the unmounting of its volume.
func FolderOf(dataDir string) Folder { return Folder(filepath.Clean(dataDir) + ".quorate") }

// LogFile is where an etcd that Quorate started writes its output.
func (f Folder) LogFile() string { return f.path("etcd.log") }

// PIDFile is where an etcd that Quorate started is recorded.
func (f Folder) PIDFile() string { return f.path("etcd.pid") }

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// Records is what a folder holds. A folder that does not exist holds the zero value.
type Records struct {
	Fence   uint64
	Marker  *world.HostMarker
	Config  *world.MemberConfig
	Launch  *Launch
	Control *world.Control
}

// Launch tells an etcd that systemd or a kubelet runs as Quorate configured it from one that someone has configured since.
type Launch struct {
	// Flags leaves out the initial cluster, its state and its token.
	Flags map[string]string `json:"flags"`
	// Manifest is the SHA-256 of a static pod's.
	Manifest string `json:"manifest,omitempty"`
}

// Read returns the records. It takes no lock and creates nothing.
func (f Folder) Read() (Records, error) {
	info, err := os.Stat(string(f))
	switch {
	case Absent(err):
		return Records{}, nil
	case err != nil:
		return Records{}, fmt.Errorf("cannot read Quorate's records: %w; run as the user that owns them", err)
	case !info.IsDir():
		return Records{}, fmt.Errorf("%s is where Quorate keeps its records, but is not a folder; move it away", f)
	}
	return f.ReadWith(os.ReadFile)
}

// ReadWith is Read for a folder whose files readFile gives.
func (f Folder) ReadWith(readFile func(path string) ([]byte, error)) (Records, error) {
	// The fence comes first. A writer raises it before changing anything, so
	// whatever a later writer did is never reported under that writer's fence.
	var r Records
	fence, err := fenceRecord.read(f, readFile)
	if err != nil {
		return Records{}, err
	}
	if fence != nil {
		r.Fence = *fence
	}
	if r.Marker, err = markerRecord.read(f, readFile); err != nil {
		return Records{}, err
	}
	if r.Config, err = configRecord.read(f, readFile); err != nil {
		return Records{}, err
	}
	if r.Launch, err = launchRecord.read(f, readFile); err != nil {
		return Records{}, err
	}
	if r.Control, err = controlRecord.read(f, readFile); err != nil {
		return Records{}, err
	}
	return r, nil
}

// Lock is the right to change a site. The kernel releases it when its holder dies.
type Lock struct {
	folder Folder
	file   *flock.Flock
}

// Lock creates the folder if need be, and waits for its lock until ctx ends.
func (f Folder) Lock(ctx context.Context) (*Lock, error) {
	if err := MakeDir(string(f)); err != nil {
		return nil, fmt.Errorf("cannot create %s for Quorate's records: %w; let this user write to the data dir's parent, or create the folder for it", f, err)
	}
	file := flock.New(f.path("lock"))
	if _, err := file.TryLockContext(ctx, lockRetry); err != nil {
		if errors.Is(err, ctx.Err()) {
			return nil, fmt.Errorf("gave up waiting for %s: %w; let the run that holds it finish", file.Path(), err)
		}
		return nil, fmt.Errorf("cannot lock %s: %w; run as the user that owns it", file.Path(), err)
	}
	return &Lock{folder: f, file: file}, nil
}

// Held reports whether the lock has not been released yet.
func (l *Lock) Held() bool { return l.file.Locked() }

// Release gives the lock up. Doing so again has no effect.
func (l *Lock) Release() error {
	if err := l.file.Unlock(); err != nil {
		return fmt.Errorf("cannot unlock %s: %w; it is released when this run ends", l.file.Path(), err)
	}
	return nil
}

// SetFence stores the fence.
func (l *Lock) SetFence(fence uint64) error { return fenceRecord.write(l.folder, &fence) }

// SetMarker stores the marker. Nil removes it.
func (l *Lock) SetMarker(marker *world.HostMarker) error { return markerRecord.write(l.folder, marker) }

// SetConfig stores the member's configuration. Nil removes it.
func (l *Lock) SetConfig(config *world.MemberConfig) error {
	return configRecord.write(l.folder, config)
}

// SetControl stores a pause or a stop.
func (l *Lock) SetControl(control world.Control) error {
	return controlRecord.write(l.folder, &control)
}
