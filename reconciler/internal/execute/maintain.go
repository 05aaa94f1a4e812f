package execute

import (
	"context"
	"errors"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// pollTimeout bounds one look at a command. A host that goes down in the middle of a look leaves the connection hanging.
const pollTimeout = 10 * time.Second

// maintain carries out a step of one node's turn in `quorate maintain`.
func (x Executor) maintain(ctx context.Context, step world.Step, work *world.HostWork) error {
	switch step.Action {
	case world.EtcdStop:
		return x.onHost(ctx, work.Host, func(s host.Session) error { return x.stopForWork(ctx, s, step, work) })
	case world.HostCommand:
		return x.onHost(ctx, work.Host, func(s host.Session) error {
			if step.Proof != nil {
				if _, err := x.prove(ctx, step); err != nil {
					return err
				}
			}
			err := s.BeginCommand(ctx, work.Attempt, step.Node, work.Command)
			// The command may have taken the host down before the answer was sent. The host knows whether it has begun, and is asked again.
			if errors.As(err, new(*shell.UnreachableError)) {
				return notYet(err.Error())
			}
			return err
		})
	case world.HostAwait:
		return x.awaitCommand(ctx, work)
	default:
		// The planner has judged the member's proof, and the engine writes the memory.
		return nil
	}
}

// stopForWork stops nothing until it is known that the command can be started, and etcd after it.
func (x Executor) stopForWork(ctx context.Context, s host.Session, step world.Step, work *world.HostWork) error {
	if err := s.FindProgram(ctx, work.Command[0]); err != nil {
		return err
	}
	if err := s.Prepare(ctx, *work.Comeback); err != nil {
		return err
	}
	if err := stillHolds(ctx, s, work.Host); err != nil {
		return err
	}
	if _, err := x.proveWithoutTarget(ctx, step); err != nil {
		return err
	}
	return x.stop(ctx, s, work.Host)
}

// awaitCommand looks once, so that the run goes on observing the other members while the command runs.
func (x Executor) awaitCommand(ctx context.Context, work *world.HostWork) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	switch state := x.Hosts.Command(ctx, work.Host.HostSpec, work.Attempt); {
	case state.Waiting != "":
		return notYet(state.Waiting)
	case state.Failure != "":
		return errors.New(state.Failure)
	default:
		x.Conclude(state.Success)
		return nil
	}
}

// moveLeader has the step's member hand the leadership to the first witness that serves.
func (x Executor) moveLeader(ctx context.Context, step world.Step) error {
	served, err := x.proveWithoutTarget(ctx, step)
	if err == nil && served[0].leader == step.Member {
		return notYet("the member in maintenance still leads")
	}
	return err
}
