// Package runner has what all the ways to run etcd share: its flags, its program and its log.
package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/host/process"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	versionTimeout = 15 * time.Second
	lockRetry      = 10 * time.Millisecond
)

// Program is an executable that runs etcd.
type Program struct {
	path    string
	builtin bool
}

// Command returns the command line that runs etcd with those arguments.
func (p Program) Command(args ...string) []string {
	if p.builtin {
		return slices.Concat([]string{p.path, process.BuiltinCommand}, args)
	}
	return slices.Concat([]string{p.path}, args)
}

// Programs turns the `binary` of a configuration into a Program.
type Programs struct {
	// StateDir is where the builtin etcd is copied to, under bin/.
	StateDir string
	// Builtin is the executable that is copied.
	Builtin string

	// versions keeps what each program said of itself, for as long as its file is unchanged.
	mu       sync.Mutex
	versions map[Program]knownVersion
}

func (ps *Programs) builtinCopy() string {
	return filepath.Join(ps.StateDir, "bin", process.BuiltinCommand)
}

// Find returns the program that a start would run. For a builtin etcd that has not
// been copied yet, that is Quorate's own executable. Find changes nothing.
func (ps *Programs) Find(binary string) (Program, error) {
	program := Program{builtin: binary == schema.BuiltinBinary}
	remedy := InstallIt
	if program.builtin {
		binary, remedy = ps.builtinCopy(), "Delete that file, and Quorate copies the builtin etcd again."
		if _, err := os.Lstat(binary); localfs.Absent(err) {
			binary, remedy = ps.Builtin, "Set etcd.binary to the path of an etcd."
		}
	}
	path, err := exec.LookPath(binary)
	if err == nil {
		// The path must be absolute, because etcd is started in the root folder.
		program.path, err = filepath.Abs(path)
	}
	if err != nil {
		return Program{}, &UnusableError{Cause: err, Remedy: remedy, Missing: localfs.Absent(err)}
	}
	return program, nil
}

// Install is Find, but it first copies the builtin etcd if that is asked for and has no copy yet.
// The copy is never replaced, so that a new Quorate does not upgrade a member unasked.
func (ps *Programs) Install(ctx context.Context, binary string) (Program, error) {
	if binary == schema.BuiltinBinary {
		if ps.StateDir == "" {
			return Program{}, errors.New("the builtin etcd has no state folder to be copied to; name a state folder with --state-dir")
		}
		if err := copyOnce(ctx, ps.Builtin, ps.builtinCopy()); err != nil {
			return Program{}, fmt.Errorf("cannot copy the builtin etcd to %s: %w; check that the state folder is writable and has room", ps.builtinCopy(), err)
		}
	}
	return ps.Find(binary)
}

func copyOnce(ctx context.Context, from, to string) error {
	if _, err := os.Lstat(to); !localfs.Absent(err) {
		return err
	}
	if err := localfs.MakeDir(filepath.Dir(to)); err != nil {
		return err
	}
	lock := flock.New(to + ".lock")
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Lstat(to); !localfs.Absent(err) {
		return err
	}
	return localfs.Publish(to, func(staged string) error {
		// If this process wrote the copy, any child that it forked meanwhile would have the file open for writing, and the copy could not run.
		if output, err := exec.CommandContext(ctx, "cp", "--", from, staged).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, OneLine(string(output)))
		}
		return localfs.Sync(staged)
	})
}

var versionLine = regexp.MustCompile(`(?m)^etcd Version: (\d+\.\d+\.\d+\S*)`)

type knownVersion struct {
	file   localfs.Stamp
	binary world.Binary
}

func (p Program) ask(ctx context.Context, args ...string) ([]byte, error) {
	command := p.Command(args...)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "ETCD_") })
	return cmd.CombinedOutput()
}

// Describe asks the program that Find returns for its version and its flags.
func (ps *Programs) Describe(ctx context.Context, name string) (world.Binary, error) {
	p, err := ps.Find(name)
	if err != nil {
		return world.Binary{}, err
	}
	began := time.Now()
	stamp, err := localfs.StampOf(p.path)
	if err != nil {
		return world.Binary{}, &UnusableError{Cause: err, Remedy: InstallIt}
	}
	ps.mu.Lock()
	known := ps.versions[p]
	ps.mu.Unlock()
	if known.file == stamp {
		return known.binary, nil
	}

	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	help := make(chan []byte, 1)
	go func() {
		// --version comes first, because a wrapper may take any other argument for a start. Old releases exit with a failure after their help.
		text, _ := p.ask(ctx, "--version", "--help")
		help <- text
	}()
	output, err := p.ask(ctx, "--version")
	switch {
	case err != nil && ctx.Err() != nil:
		return world.Binary{}, &UnusableError{Cause: fmt.Errorf("%s --version did not answer: %w", p.path, ctx.Err()), Remedy: "Check that the program is etcd, and that its file system responds."}
	case err != nil:
		return world.Binary{}, &UnusableError{Cause: fmt.Errorf("%s --version failed: %w, saying %q", p.path, err, OneLine(string(output))), Remedy: "Check that the program is an etcd built for this host."}
	}
	version, err := VersionIn(p.path, output)
	if err != nil {
		return world.Binary{}, err
	}
	// Only a program that Quorate has installed has this record.
	archive, _ := localfs.ReadFile(filepath.Join(filepath.Dir(p.path), ArchiveRecord))
	binary := world.Binary{Version: version, Flags: FlagsIn(<-help), Archive: strings.TrimSpace(string(archive))}
	if stamp.Settled(began) && ctx.Err() == nil {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		if ps.versions == nil {
			ps.versions = map[Program]knownVersion{}
		}
		ps.versions[p] = knownVersion{stamp, binary}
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
	// Without this flag of etcd's, the help is a wrapper's own.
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
		return "", &UnusableError{Cause: fmt.Errorf("%s is not etcd: when asked for its version, the program said %q", path, OneLine(string(output))), Remedy: "Correct etcd.binary."}
	}
	return string(match[1]), nil
}
