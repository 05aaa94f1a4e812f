// Package runner starts etcd as a detached process, and finds and stops the etcd that uses a data dir.
package runner

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/reconciler/internal/datadir"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const pollInterval = 10 * time.Millisecond

// Process runs the etcd of one site. Start and Stop need the site's lock; Probe does not.
type Process struct {
	Dir    datadir.Dir
	Folder host.Folder
}

// Command returns the command line that starts program at this site.
func (p Process) Command(ctx context.Context, program Program, launch world.Launch) ([]string, error) {
	dir := p.Dir
	if dir.WAL != "" {
		var err error
		if dir.WAL, err = p.Dir.LogFolder(); err != nil {
			return nil, fmt.Errorf("cannot start etcd with its log in %s: %w", p.Dir.WAL, err)
		}
	}
	flags, err := flagsFor(ctx, net.DefaultResolver.LookupNetIP, dir, launch)
	if err != nil {
		return nil, fmt.Errorf("cannot start etcd in %s: %w", p.Dir.Data, err)
	}
	return program.command(flags...), nil
}

// recordAndRun has the child write its own pid, so that the record is true whenever
// Quorate dies. The command comes as arguments, which the shell never interprets.
const recordAndRun = `echo $$ >&3 && exec "$@"`

// Start runs command in a session of its own, and returns once its pid is
// recorded. The caller has made sure, with Vacant, that nothing uses the site.
func (p Process) Start(ctx context.Context, command []string) error {
	log, err := openLog(p.Folder.LogFile())
	if err != nil {
		return fmt.Errorf("cannot open etcd's log: %w; check that its file system is writable and has room", err)
	}
	defer func() { _ = log.Close() }()
	record, err := createPIDFile(p.Folder.PIDFile())
	if err != nil {
		return fmt.Errorf("cannot create etcd's pid file: %w; check that its file system is writable and has room", err)
	}
	// Closing, unlike unlocking, leaves the lock with the child.
	defer func() { _ = record.Close() }()

	sealInherited()
	cmd := exec.Command("/bin/sh", append([]string{"-c", recordAndRun, "sh"}, command...)...)
	cmd.Dir = "/"
	cmd.Env = environment()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{record}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot start %s: %w; check the host's limits on processes and memory", command[0], err)
	}
	exited := make(chan struct{})
	go func() {
		// This reaps it. Its exit status misleads, so the log is what tells why it ended.
		_ = cmd.Wait()
		close(exited)
	}()

	for readPID(record) == 0 {
		select {
		case <-exited:
			if readPID(record) == 0 {
				return fmt.Errorf("etcd ended before it could record its pid in %s; check that the file system has room", p.Folder.PIDFile())
			}
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting for etcd to record its pid in %s: %w; it may be running", p.Folder.PIDFile(), ctx.Err())
		case <-time.After(time.Millisecond):
		}
	}
	return nil
}

// createPIDFile returns a new, empty pid file, locked. It is locked before it
// takes the old one's place, so a probe can never be in the way.
func createPIDFile(path string) (*os.File, error) {
	fresh := path + ".new"
	if err := os.Remove(fresh); err != nil && !host.Absent(err) {
		return nil, err
	}
	file, err := os.OpenFile(fresh, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err = flockFile(file, unix.LOCK_EX); err == nil {
		err = os.Rename(fresh, path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// readPID returns 0 unless the file holds a whole line with a pid that may be signalled.
func readPID(file *os.File) int {
	var text [24]byte
	n, _ := file.ReadAt(text[:], 0)
	line, whole := strings.CutSuffix(string(text[:n]), "\n")
	if pid, err := strconv.Atoi(line); err == nil && whole && pid > 1 {
		return pid
	}
	return 0
}

// environment is Quorate's own, without what would configure etcd behind the
// files' back or let it report to Quorate's service manager.
func environment() []string {
	env := []string{}
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "ETCD_") && !strings.HasPrefix(variable, "NOTIFY_SOCKET=") {
			env = append(env, variable)
		}
	}
	return env
}

// sealInherited keeps the descriptors that Quorate was started with from etcd,
// which would otherwise hold for ever the lock of a `flock FILE quorate apply`.
// Those that Go opens are sealed already.
func sealInherited() {
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}
