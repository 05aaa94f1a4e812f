package datadir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// stagePrefix begins the name of each attempt's staging folders.
const stagePrefix = ".quorate-install-"

// Staging is where one install gathers its files, each on the file system where it will stay.
//
// A member that has its log inside is put in place by one rename. A separate log takes a second, which is the one
// that counts. Until that, the member folder has a mark with the attempt's name, and the staged log still
// exists. Only both together show that the folder is an install's leftover, which may be deleted.
type Staging struct {
	// Name is that of the mark, and Data the staging folder, which holds "member".
	Name, Data string
	// LogRoot is the staging folder of a separate log, Log the folder in it, and LogTarget where that goes.
	LogRoot, Log, LogTarget string
	// Leftover is the mark of an interrupted install, and LeftoverLog its staged log, if the site has such a mark.
	Leftover, LeftoverLog string
}

// Member is the staged member folder.
func (s Staging) Member() string { return filepath.Join(s.Data, keptMember) }

// Place returns where a piece is staged.
func (s Staging) Place(p Piece) string {
	if p.InLog() && s.Log != "" {
		return filepath.Join(s.Log, filepath.Base(p.Name))
	}
	return filepath.Join(s.Member(), p.Name)
}

// Needs returns how many bytes go to the data dir, and how many to a separate log's folder.
func (s Staging) Needs(pieces []Piece) (data, log int64) {
	// etcd prepares the next segment as soon as it starts.
	log = 64_000_000
	for _, p := range pieces {
		if p.InLog() {
			log += p.Size
		} else {
			data += p.Size
		}
	}
	if s.Log == "" {
		return data + log, 0
	}
	return data, log
}

// installMark returns the name of the mark in the member folder, if it has one.
func (d Dir) installMark() string {
	// A folder that cannot be listed has no mark that anything could act on.
	entries, _ := d.files().List(d.member())
	if at := slices.IndexFunc(entries, func(e Entry) bool { return strings.HasPrefix(e.Name, stagePrefix) }); at >= 0 {
		return entries[at].Name
	}
	return ""
}

// Stage names the folders of a new install. It fails unless the disk is empty, or may have an install's leftover.
func (d Dir) Stage(disk world.Disk) (Staging, error) {
	s := Staging{Name: stagePrefix + rand.Text()}
	s.Data = filepath.Join(d.Data, s.Name)
	mark := d.installMark()
	interrupted := mark != "" && d.separateWAL() && disk.State == world.DiskCorrupt
	switch {
	case disk.State == world.DiskEmpty || interrupted:
	case disk.State == world.DiskNotMounted || disk.State == world.DiskUnreadable:
		return s, fmt.Errorf("it is %s: %s", disk.State, disk.Detail)
	default:
		return s, fmt.Errorf("it is not empty but %s; set etcd's files there aside first", disk.State)
	}
	if !d.separateWAL() {
		return s, nil
	}
	var err error
	if s.LogTarget, err = d.LogFolder(); err != nil {
		return s, err
	}
	s.LogRoot = s.LogTarget + s.Name
	s.Log = filepath.Join(s.LogRoot, filepath.Base(s.LogTarget))
	if interrupted {
		s.Leftover, s.LeftoverLog = mark, filepath.Join(s.LogTarget+mark, filepath.Base(s.LogTarget))
	}
	return s, nil
}

// Installable returns the pieces of <from>/member, which must be a member that etcd can start.
func Installable(from string) ([]Piece, error) {
	source := Dir{Data: from}
	pieces, _, err := source.Measure()
	if err != nil {
		return nil, err
	}
	if disk := source.Inspect(false); disk.State != world.DiskIntact {
		return nil, fmt.Errorf("%s is %s: %s; restore it again", from, disk.State, disk.Detail)
	}
	return pieces, nil
}

// Install is site.Session's, for a Dir on this host. vacant fails if an etcd uses the files.
func (d Dir) Install(ctx context.Context, from string, vacant func(context.Context) error, progress func(done, total int64)) error {
	if err := d.install(ctx, mover{changed: func() {}}, from, vacant, progress); err != nil {
		return fmt.Errorf("cannot install a member in %s: %w", d.Data, host.IfFull(err))
	}
	return nil
}

func (d Dir) install(ctx context.Context, m mover, from string, vacant func(context.Context) error, progress func(done, total int64)) error {
	pieces, err := Installable(from)
	if err != nil {
		return err
	}
	if err := vacant(ctx); err != nil {
		return err
	}
	s, err := d.Stage(d.Inspect(false))
	if err != nil {
		return err
	}
	if err := d.prepare(m, s, pieces); err != nil {
		return err
	}
	tally := NewTally(ctx, pieces, progress)
	for _, p := range pieces {
		if err == nil {
			err = save(s.Place(p), p, Send, tally)
			m.changed()
		}
	}
	if err == nil {
		err = vacant(ctx)
	}
	if err == nil {
		err = d.makeWay()
	}
	if err != nil {
		return errors.Join(err, d.unstage(m, s))
	}
	return d.commit(m, s)
}

// prepare deletes what earlier attempts left, and checks that this one can succeed.
func (d Dir) prepare(m mover, s Staging, pieces []Piece) error {
	if err := host.MakeDir(d.Data); err != nil {
		return err
	}
	if s.Leftover != "" {
		if _, err := os.Lstat(s.LeftoverLog); err != nil {
			return fmt.Errorf("%s has a member whose log is missing; mount the volume of walDir, or set the member aside", d.member())
		}
		// One rename, so that no part of it is ever there without its mark.
		if err := errors.Join(os.Rename(d.member(), s.Data), host.Sync(d.Data)); err != nil {
			return err
		}
		m.changed()
	}
	if err := errors.Join(d.unstage(m, s), d.makeWay()); err != nil {
		return err
	}
	data, log := s.Needs(pieces)
	if s.Log != "" {
		beside := filepath.Dir(s.LogTarget)
		if err := host.MakeDir(beside); err != nil {
			return err
		}
		if host.MountOf(beside) == host.MountOf(d.Data) {
			data += log
		} else if err := host.Room(beside, log); err != nil {
			return err
		}
	}
	return host.Room(d.Data, data)
}

// unstage deletes the staging folders of every attempt.
func (d Dir) unstage(m mover, s Staging) error {
	prefixes := []string{filepath.Join(d.Data, stagePrefix)}
	if s.Log != "" {
		prefixes = append(prefixes, s.LogTarget+stagePrefix)
	}
	for _, prefix := range prefixes {
		folder, name := filepath.Split(prefix)
		entries, err := os.ReadDir(folder)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), name) {
				if err := os.RemoveAll(filepath.Join(folder, entry.Name())); err != nil {
					return err
				}
				m.changed()
			}
		}
	}
	return nil
}

// makeWay removes a member folder that has nothing but empty folders. It can delete no data.
func (d Dir) makeWay() error {
	for _, folder := range []string{d.snap(), d.innerWAL(), d.member()} {
		if err := syscall.Rmdir(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is in the way (%w); move it away, and if it is a link or a volume, put that at dataDir or above walDir", folder, err)
		}
	}
	return nil
}

func (d Dir) commit(m mover, s Staging) error {
	// Unlike os.Rename, the system's replaces an empty folder.
	rename := func(from, to string) error {
		if err := syscall.Rename(from, to); err != nil {
			return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
		}
		m.changed()
		return host.Sync(filepath.Dir(to))
	}
	if s.Log != "" {
		if err := errors.Join(host.MakeDir(s.Member()), os.WriteFile(filepath.Join(s.Member(), s.Name), nil, 0o600), host.Sync(s.Member())); err != nil {
			return err
		}
	}
	if err := rename(s.Member(), d.member()); err != nil {
		return err
	}
	if s.Log != "" {
		if err := rename(s.Log, s.LogTarget); err != nil {
			return err
		}
		if err := os.Remove(filepath.Join(d.member(), s.Name)); err != nil {
			return err
		}
		m.changed()
	}
	return d.unstage(m, s)
}
