package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// supersededStatus is the exit status of a script that found another fence.
	supersededStatus = 75
	// lockPatience is how long a script waits for the host's lock. It outlasts the longest script of another run.
	lockPatience = 2 * time.Minute
	// exitPatience is how long a process that is exiting may hold locks without being identifiable.
	exitPatience = 3 * time.Second
	// maxStopped is how many processes one Stop ends. It allows for a second etcd that was waiting for the first one's lock.
	maxStopped = 2
)

// session holds nothing on the host. Each of its scripts takes the lock, and goes on only if the fence is still the one that Open set.
type session struct {
	driver     *driver
	memberHost memberHost
	fence      uint64
	closed     bool
	// stored has the content of the marker and of the record of the volumes, by path, once Inspect has read them.
	stored map[string][]byte
}

func (d *driver) Open(ctx context.Context, at world.HostSpec, fence uint64) (Session, error) {
	p, err := locate(at)
	if err != nil {
		return nil, err
	}
	s := &session{driver: d, memberHost: p, fence: fence, stored: map[string][]byte{}}
	var commands script
	commands.call("known_format", append([]string{strconv.Itoa(records.FormatVersion)}, p.recordFiles()...)...)
	commands.record(p.folder.FenceFile(fence + 1))
	if err := s.run(ctx, "lock", commands); err != nil {
		return nil, err
	}
	s.fence++
	return s, nil
}

func (s *session) failure(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s %s: %w", verb, s.memberHost.Path(s.memberHost.DataDir), err)
}

// run runs commands under the host's lock. verb completes the error message "cannot ... <data dir>".
func (s *session) run(ctx context.Context, verb string, commands script) error {
	_, err := s.ask(ctx, verb, commands)
	return err
}

// ask is run for commands that print something.
func (s *session) ask(ctx context.Context, verb string, commands script) ([]byte, error) {
	if err := s.usable(ctx); err != nil {
		return nil, s.failure(verb, err)
	}
	patience := lockPatience
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline))
	}
	commands = slices.Insert(commands, 0, call("lock", strconv.FormatUint(s.fence, 10), strconv.Itoa(int(patience.Seconds()))))
	output, err := s.driver.shell.Run(ctx, s.memberHost.SSH, s.driver.changeScript(s.memberHost, commands))
	return output, s.explain(verb, err)
}

// usable fails for a session that was closed, and for a run that was interrupted or has lost its lease.
func (s *session) usable(ctx context.Context) error {
	if s.closed {
		return errors.New("the session on the host was closed; open a new session")
	}
	return ctx.Err()
}

func (s *session) superseded(detail string) error {
	return fmt.Errorf("%s: %w (%s); run the command again", s.memberHost.Path(s.memberHost.DataDir), ErrSuperseded, detail)
}

// explain turns the failure of a script into an error with a remedy.
func (s *session) explain(verb string, err error) error {
	if exit, ok := errors.AsType[*shell.ExitError](err); ok && exit.Status == supersededStatus {
		return s.superseded(exit.Stderr)
	}
	return s.failure(verb, s.memberHost.withRemedy(err))
}

// withRemedy returns what a script said when it failed, with the remedy for a lack of permission or room.
func (p memberHost) withRemedy(err error) error {
	var exit *shell.ExitError
	switch {
	case !errors.As(err, &exit):
	case strings.Contains(exit.Stderr, "Permission denied"), strings.Contains(exit.Stderr, "authentication required"):
		return fmt.Errorf("%s; %s, or give Quorate's user that permission", exit.Stderr, p.becomeOwner())
	case strings.Contains(exit.Stderr, "No space left on device"), strings.Contains(exit.Stderr, "quota exceeded"):
		return fmt.Errorf("%s; make room on that disk and run the command again", exit.Stderr)
	case exit.Stderr != "":
		return errors.New(exit.Stderr)
	}
	return err
}

// change surveys the host, and runs the commands that plan returns for what was found. extra has more calls for the survey.
func (s *session) change(ctx context.Context, verb string, plan func(*view) (script, error), extra ...string) error {
	v, err := s.steadyView(ctx, s.memberHost, extra...)
	if err != nil {
		return s.failure(verb, err)
	}
	if v.records.Fence != s.fence {
		return s.superseded(fmt.Sprintf("the host's count of changes is %d, not %d", v.records.Fence, s.fence))
	}
	commands, err := plan(v)
	if err != nil || len(commands) == 0 {
		return s.failure(verb, err)
	}
	return s.run(ctx, verb, commands)
}

// steadyView surveys the host, and does so again for a few seconds while an unidentified process has the
// data locked. A process that is starting or exiting cannot be identified for a moment.
func (s *session) steadyView(ctx context.Context, p memberHost, extra ...string) (*view, error) {
	if err := s.usable(ctx); err != nil {
		return nil, err
	}
	for began := time.Now(); ; {
		v, err := s.driver.look(ctx, p, true, extra...)
		if err != nil || v.blocked == nil || time.Since(began) > exitPatience {
			return v, err
		}
		if !timing.Sleep(ctx, secondLook) {
			return nil, ctx.Err()
		}
	}
}

func (s *session) supervisor() supervisor { return supervisors[s.memberHost.Runner] }

func (s *session) Inspect(ctx context.Context) world.Host {
	found := s.driver.inspect(ctx, s.memberHost, false)
	if found.Unreachable == "" && found.ChangeCount == s.fence {
		for _, file := range []world.File{s.memberHost.folder.MarkerFile(found.Marker), records.VolumesFile(s.memberHost.VolumesFile(), found.Volumes)} {
			s.stored[file.Path] = file.Content
		}
	}
	return found
}

// store writes a record, unless the host is known to have that content already. Most steps mark a host that is marked.
func (s *session) store(ctx context.Context, verb string, file world.File) error {
	if content, known := s.stored[file.Path]; known && bytes.Equal(content, file.Content) {
		return s.failure(verb, s.usable(ctx))
	}
	delete(s.stored, file.Path)
	var commands script
	commands.record(file)
	return s.run(ctx, verb, commands)
}

func (s *session) Mark(ctx context.Context, marker *world.HostMarker) error {
	return s.store(ctx, "mark", s.memberHost.folder.MarkerFile(marker))
}

func (s *session) MarkVolumes(ctx context.Context, volumes world.Volumes) error {
	return s.store(ctx, "record the volumes of", records.VolumesFile(s.memberHost.VolumesFile(), volumes))
}

func (s *session) Hold(ctx context.Context, control world.Control) error {
	return s.store(ctx, "leave a hold beside", s.memberHost.folder.ControlFile(&control))
}

// logFolder is the folder in which the log is, or would be created.
func (v *view) logFolder() string {
	if folder, err := v.on(v.survey).LogFolder(); err == nil {
		return folder
	}
	return path.Join(v.dir.Data, "member", "wal")
}

// stillVacant is the command that checks once more, under the host's lock, that nothing has the data locked. A rehearsal skips it.
func (v *view) stillVacant() string { return call("for_real vacant", v.dir.DB(), v.logFolder()) }

func (s *session) Close() error {
	s.closed = true
	return nil
}
