package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/world"
)

var maintainLibrary = library("maintain")

// CommandState is how the command of `quorate maintain` stands on a host. Exactly one field is set.
type CommandState struct {
	// Waiting says what is not over yet, Success how the command has ended well, and Failure how it has not.
	Waiting, Success, Failure string
}

func (s scriptFacts) commandRuns() bool { return s.has("command", "") }

// commandRuns asks what the script function command_runs asks.
func (f localFacts) commandRuns() bool {
	lock, err := localfs.OpenRegular(f.memberHost.record("maintain.lock"))
	if err != nil {
		return false
	}
	defer func() { _ = lock.Close() }()
	_, err = os.Stat(f.memberHost.record("maintain.status"))
	return localfs.Absent(err) && errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

func (s *session) FindProgram(ctx context.Context, program string) error {
	return s.run(ctx, "run the command for", script{maintainLibrary, call("has_program", program)})
}

func (s *session) BeginCommand(ctx context.Context, attempt, node string, command []string) error {
	return s.change(ctx, "run the command for", func(v *view) (script, error) {
		return script{maintainLibrary, call("begin_command", slices.Concat([]string{attempt, node}, command)...)}, v.vacant()
	})
}

// commandWaits has the states of the script function command_state that will pass.
var commandWaits = map[string]string{
	"running":    "for the command to end",
	"lingering":  "for a process that the command has left running, for at most a minute",
	"going-down": "for the reboot or shutdown that was asked for",
	"booting":    "for the host to finish booting",
}

// killedBySignal is the least status with which a shell reports that a signal has ended a command.
const killedBySignal = 129

func (d *driver) Command(ctx context.Context, at world.HostSpec, attempt string) CommandState {
	p, err := locate(at)
	if err != nil {
		return CommandState{Failure: err.Error()}
	}
	// The command may have replaced etcd's program.
	m := d.memoOf(p)
	m.Lock()
	clear(m.binaries)
	m.Unlock()

	output, err := d.shell.Run(ctx, p.SSH, d.changeScript(p, script{maintainLibrary, call("command_state", attempt)}))
	if err != nil {
		return CommandState{Waiting: "for the host to answer: " + err.Error()}
	}
	facts, tail, _ := strings.Cut(string(output), "\n")
	var (
		state    string
		rebooted bool
		status   int
	)
	if _, err := fmt.Sscan(facts, &state, &rebooted, &status); err != nil {
		return CommandState{Waiting: "for the host to answer: the host's shell did not finish its answer"}
	}
	log := "; the command's output is in " + p.Path(p.record("maintain.log"))
	failed := func(how string) CommandState {
		if tail = strings.Join(strings.Fields(tail), " "); tail != "" {
			how += ", after printing: " + world.Visible(tail)
		}
		return CommandState{Failure: "the command " + how + log}
	}
	switch {
	case commandWaits[state] != "":
		return CommandState{Waiting: commandWaits[state]}
	case state == "unknown":
		return CommandState{Failure: world.CommandNotBegun}
	case status == 0 && rebooted:
		return CommandState{Success: "the command has succeeded, and the host has rebooted" + log}
	case status == 0:
		return CommandState{Success: "the command has succeeded" + log}
	// A command that reboots its host is often ended by that very reboot.
	case rebooted && (status < 0 || status >= killedBySignal):
		return CommandState{Success: "the host has rebooted before the command could exit" + log}
	case status < 0:
		return failed("was killed")
	}
	return failed(fmt.Sprintf("exited with status %d", status))
}
