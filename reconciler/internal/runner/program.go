package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// builtinCommand is the first argument that makes the quorate command run etcd.
	builtinCommand = "builtin-etcd"
	versionTimeout = 15 * time.Second
)

// Program is an executable that runs etcd.
type Program struct {
	path    string
	builtin bool
}

func (p Program) command(args ...string) []string {
	if p.builtin {
		return slices.Concat([]string{p.path, builtinCommand}, args)
	}
	return slices.Concat([]string{p.path}, args)
}

// Programs turns the `binary` of a configuration into a Program.
type Programs struct {
	// StateDir is where the builtin etcd is copied to, under bin/.
	StateDir string
	// Builtin is the executable that is copied.
	Builtin string
}

func (ps Programs) builtinCopy() string { return filepath.Join(ps.StateDir, "bin", builtinCommand) }

// Find returns the program that a start would run, or that it would copy and run. It changes nothing.
func (ps Programs) Find(binary string) (Program, error) {
	program := Program{builtin: binary == schema.BuiltinBinary}
	remedy := InstallIt
	if program.builtin {
		binary, remedy = ps.builtinCopy(), "Delete it to have it copied again."
		if _, err := os.Lstat(binary); host.Absent(err) {
			binary, remedy = ps.Builtin, "Set etcd.binary to the path of an etcd."
		}
	}
	path, err := exec.LookPath(binary)
	if err == nil {
		// etcd runs in the root folder.
		program.path, err = filepath.Abs(path)
	}
	if err != nil {
		return Program{}, &UnusableError{err, remedy}
	}
	return program, nil
}

// Install is Find, after copying the builtin etcd if that is meant and has not been
// copied yet. The copy is never replaced, so a new Quorate upgrades no member unasked.
func (ps Programs) Install(ctx context.Context, binary string) (Program, error) {
	if binary == schema.BuiltinBinary {
		if ps.StateDir == "" {
			return Program{}, errors.New("the builtin etcd has no state folder to be copied to; name one with --state-dir")
		}
		if err := copyOnce(ctx, ps.Builtin, ps.builtinCopy()); err != nil {
			return Program{}, fmt.Errorf("cannot copy the builtin etcd to %s: %w; check that the state folder is writable and has room", ps.builtinCopy(), err)
		}
	}
	return ps.Find(binary)
}

func copyOnce(ctx context.Context, from, to string) error {
	if _, err := os.Lstat(to); !host.Absent(err) {
		return err
	}
	if err := host.MakeDir(filepath.Dir(to)); err != nil {
		return err
	}
	lock := flock.New(to + ".lock")
	if _, err := lock.TryLockContext(ctx, pollInterval); err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Lstat(to); !host.Absent(err) {
		return err
	}
	fresh := to + ".new"
	defer func() { _ = os.Remove(fresh) }()
	if err := copyExecutable(from, fresh); err != nil {
		return err
	}
	if err := os.Rename(fresh, to); err != nil {
		return err
	}
	return host.Sync(filepath.Dir(to))
}

func copyExecutable(from, to string) error {
	source, err := host.OpenRegular(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	if _, err = io.Copy(target, source); err == nil {
		err = errors.Join(target.Sync(), flockFile(target, unix.LOCK_EX))
	}
	if err := errors.Join(err, target.Close()); err != nil {
		return err
	}
	// A child that another goroutine forked meanwhile has the file open for writing
	// until it execs, and until then the copy is "busy" and cannot run. It also
	// shares the lock taken above, so waiting for that lock outwaits the child.
	written, err := os.Open(to)
	if err != nil {
		return err
	}
	return errors.Join(flockFile(written, unix.LOCK_SH), written.Close())
}

var versionLine = regexp.MustCompile(`(?m)^etcd Version: (\d+\.\d+\.\d+\S*)`)

// versions keeps each program's answer for as long as its file is unchanged.
var versions = struct {
	sync.Mutex
	byProgram map[Program]knownVersion
}{byProgram: map[Program]knownVersion{}}

type knownVersion struct {
	file   host.Stamp
	binary world.Binary
}

// Version asks the program which etcd it is, such as "3.6.17".
func (p Program) Version(ctx context.Context) (string, error) {
	binary, err := p.Describe(ctx)
	return binary.Version, err
}

func (p Program) ask(ctx context.Context, args ...string) ([]byte, error) {
	command := p.command(args...)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", environment(), time.Second
	return cmd.CombinedOutput()
}

// Describe asks the program for its version and its flags.
func (p Program) Describe(ctx context.Context) (world.Binary, error) {
	began := time.Now()
	stamp, err := host.StampOf(p.path)
	if err != nil {
		return world.Binary{}, &UnusableError{err, InstallIt}
	}
	versions.Lock()
	known := versions.byProgram[p]
	versions.Unlock()
	if known.file == stamp {
		return known.binary, nil
	}

	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	output, err := p.ask(ctx, "--version")
	switch {
	case err != nil && ctx.Err() != nil:
		return world.Binary{}, Mute(p.path, ctx.Err())
	case err != nil:
		return world.Binary{}, &UnusableError{fmt.Errorf("%s --version failed: %w, saying %q", p.path, err, OneLine(string(output))), "Check that it is an etcd built for this host."}
	}
	version, err := VersionIn(p.path, output)
	if err != nil {
		return world.Binary{}, err
	}
	// --version comes first for a wrapper that takes anything else for a start. Old releases end their help with a failure.
	help, _ := p.ask(ctx, "--version", "--help")
	binary := world.Binary{Version: version, Flags: FlagsIn(help)}
	if stamp.Settled(began) && ctx.Err() == nil {
		versions.Lock()
		defer versions.Unlock()
		versions.byProgram[p] = knownVersion{stamp, binary}
	}
	return binary, nil
}

var helpLine = regexp.MustCompile(`(?m)^\s+--([a-z0-9-]+)`)

// FlagsIn returns world.Binary.Flags for what a program printed for --help.
func FlagsIn(help []byte) string {
	var names []string
	for _, match := range helpLine.FindAllSubmatch(help, -1) {
		names = append(names, string(match[1]))
	}
	// A wrapper may have a help of its own.
	if !slices.Contains(names, "heartbeat-interval") {
		return ""
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " ")
}

// VersionIn returns the version in what the program at path printed for --version.
func VersionIn(path string, output []byte) (string, error) {
	match := versionLine.FindSubmatch(output)
	if match == nil {
		return "", &UnusableError{fmt.Errorf("%s is not etcd: asked for its version, it said %q", path, OneLine(string(output))), "Correct etcd.binary."}
	}
	return string(match[1]), nil
}
