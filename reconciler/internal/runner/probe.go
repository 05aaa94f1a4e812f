package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// task is a process of this host. The zero value is one that could not be identified.
type task struct {
	pid    int
	args   []string
	frozen bool
}

var etcdName = regexp.MustCompile(`^etcd([-_.]?v?\d.*)?$`)

func (t task) isEtcd() bool { return IsEtcd(t.args) }

// IsEtcd tells the server's command line from those of etcdutl, backup tools, and programs that embed etcd and do more besides.
func IsEtcd(args []string) bool {
	return len(args) > 0 && (etcdName.MatchString(filepath.Base(args[0])) ||
		len(args) > 1 && args[1] == builtinCommand ||
		slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--advertise-client-urls") }))
}

// String leaves the arguments out, as they may hold secrets.
func (t task) String() string {
	if len(t.args) == 0 {
		return "a process that cannot be identified from here"
	}
	return fmt.Sprintf("%s (pid %d)", OneLine(filepath.Base(t.args[0])), t.pid)
}

// occupant is the process that has a site's files in use.
type occupant struct {
	task
	// managed is true when Quorate started it, and leader when it then also leads its process group.
	managed, leader bool
}

// stranger is true of a process that is known not to be etcd.
func (o *occupant) stranger() bool { return !o.managed && o.pid != 0 && !o.isEtcd() }

// Probe tells whether an etcd uses the site. It changes nothing.
func (p Process) Probe() world.Process {
	user, err := p.occupant()
	switch {
	case err != nil:
		return world.Process{Unknown: err.Error()}
	case user == nil:
		if _, err := os.Stat(p.Folder.LogFile()); err != nil {
			return world.Process{}
		}
		return world.Process{Log: p.Folder.LogFile()}
	case user.stranger():
		return world.Process{Unknown: p.strangerError(user.task).Error()}
	}
	process := world.Process{Running: true, PID: user.pid, Managed: user.managed, Frozen: user.frozen}
	if user.managed {
		process.Log = p.Folder.LogFile()
	}
	return process
}

// LastWords quotes why the etcd that Quorate last started here has ended, if it reported a fault.
func (p Process) LastWords() string { return readLastWords(p.Folder.LogFile()) }

func (p Process) strangerError(t task) error {
	return fmt.Errorf("the data in %s is locked by %s, which is not etcd; let it finish, or end it", p.Dir.Data, t)
}

// occupant returns nil when no process writes to the site.
func (p Process) occupant() (*occupant, error) {
	managed, pid, err := p.recorded()
	if err == nil && pid != 0 && hasOpen(pid, p.Folder.PIDFile()) {
		// In the middle of an exec it has no command line, and cannot be described.
		t, _ := describe(pid)
		t.pid = pid
		return &occupant{task: t, managed: true, leader: true}, nil
	}
	// The recorded process can be gone while a child of it has the lock, and then its pid means nothing.
	var user *occupant
	if err == nil {
		user, err = p.lockHolder()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell whether etcd uses %s: %w; check that this user may read it", p.Dir.Data, err)
	}
	if managed && (user == nil || !user.isEtcd()) {
		return &occupant{managed: true}, nil
	}
	if user == nil {
		return nil, nil
	}
	if user.managed = managed; !managed {
		if err := p.sameLog(user.task); err != nil {
			return nil, err
		}
	}
	return user, nil
}

// sameLog fails if the site has a log and the process writes to another. The IDs
// on disk are then not its own, and it must not be stopped on account of them.
func (p Process) sameLog(t task) error {
	segment, _ := p.Dir.NewestSegment()
	if segment == "" || t.pid == 0 {
		return nil
	}
	if other := otherLog(t.pid, filepath.Dir(segment)); other != "" {
		return fmt.Errorf("%s uses %s with the log in %s, not the one in %s; set walDir to that folder, or stop it by hand",
			t, p.Dir.Data, other, filepath.Dir(segment))
	}
	return nil
}

// recorded reports whether the process that Quorate started lives. Its pid is 0 until it has written that.
func (p Process) recorded() (alive bool, pid int, err error) {
	file, err := host.OpenRegular(p.Folder.PIDFile())
	if host.Absent(err) {
		return false, 0, nil
	}
	if err != nil {
		return false, 0, err
	}
	defer func() { _ = file.Close() }()
	if alive, err = flocked(file); !alive {
		return false, 0, err
	}
	return true, readPID(file), nil
}

// lockHolder finds a writer by etcd's own locks. It takes both to be sure: the log has
// none until it exists, and the db has none while it is defragmented or replaced.
func (p Process) lockHolder() (*occupant, error) {
	path := p.Dir.DB()
	locked, err := probeFile(path, flocked)
	dbMissing := host.Absent(err)
	if !locked && (err == nil || dbMissing) {
		var dangling *host.DanglingError
		if path, err = p.Dir.NewestSegment(); path != "" {
			locked, err = probeFile(path, rangeLocked)
		}
		if host.Absent(err) || errors.As(err, &dangling) {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	if !dbMissing {
		wipeChecks.Delete(p.Dir.DB())
	}
	switch {
	case locked:
		return &occupant{task: writerOf(path)}, nil
	case dbMissing:
		return p.wipedUnderfoot(), nil
	default:
		return nil, nil
	}
}

// Finding a process by its files means a search of all processes, so results are kept.
var (
	// writers maps a locked file's path to the pid that was last found to have it.
	writers sync.Map
	// wipeChecks maps a missing db's path to when no etcd was found to have it open.
	wipeChecks sync.Map
)

const wipeCheckInterval = 2 * time.Second

func writerOf(path string) task {
	if known, ok := writers.Load(path); ok {
		if pid, ok := known.(int); ok && hasOpen(pid, path) {
			if t, ok := describe(pid); ok && t.isEtcd() {
				return t
			}
		}
	}
	var found task
	for _, pid := range lockers(path, true) {
		if t, ok := describe(pid); ok && !found.isEtcd() {
			found = t
		}
	}
	writers.Store(path, found.pid)
	return found
}

// wipedUnderfoot finds an etcd that runs on after its data dir was deleted, and so keeps the site's ports.
func (p Process) wipedUnderfoot() *occupant {
	if last, ok := wipeChecks.Load(p.Dir.DB()); ok {
		if at, ok := last.(time.Time); ok && time.Since(at) < wipeCheckInterval {
			return nil
		}
	}
	if path, err := host.Resolve(p.Dir.DB()); err == nil {
		if t, ok := etcdWithDeleted(path); ok {
			return &occupant{task: t}
		}
	}
	wipeChecks.Store(p.Dir.DB(), time.Now())
	return nil
}

func probeFile(path string, locked func(*os.File) (bool, error)) (bool, error) {
	file, err := host.OpenRegular(path)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	return locked(file)
}

// flocked reports whether the file has an exclusive flock. It asks by holding a shared
// one for an instant: probes do not see each other, and a starting etcd waits it out.
func flocked(file *os.File) (bool, error) {
	err := flockFile(file, unix.LOCK_SH|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	// Closing would not do, as a child that is being forked shares the descriptor.
	return false, flockFile(file, unix.LOCK_UN)
}

// rangeLocked reports whether the file has the write lock that etcd takes on its log. It takes none.
func rangeLocked(file *os.File) (bool, error) {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock); err != nil {
		return false, &fs.PathError{Op: "test lock", Path: file.Name(), Err: err}
	}
	return lock.Type != unix.F_UNLCK, nil
}

func flockFile(file *os.File, how int) error {
	for {
		err := unix.Flock(int(file.Fd()), how)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "flock", Path: file.Name(), Err: err}
		}
	}
}
