// Package execute carries out steps. It makes no choices: it checks that what
// a step rests on still holds, and then does exactly what the step says.
package execute

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Executor acts for one round of one run.
type Executor struct {
	Etcd  *etcd.Client
	Hosts host.Driver
	// Archive has the backups.
	Archive archive.Archive
	// Kube is nil if the files name no API server.
	Kube *kube.Client
	// Guards hold while the run has the lock in etcd. There are none where no lock can be had.
	Guards []clientv3.Cmp
	// Advance is told how far a step has come, each time that it has come further. That renews the step's deadline.
	Advance func(progress string)
	// Conclude is told what a step has found, for the line that reports it done. Both are set for every step of a lane.
	Conclude func(finding string)
	// Learn is told of the Node that a step has read, for the memory.
	Learn func(world.KubeNode)
	// Commit, if set, is called just before a restart stops its member. Unless it fails, the caller must then let the step finish.
	Commit func() error
}

// NotYetError means that the step may succeed after another look at the world, or may already have.
type NotYetError struct {
	Cause string
}

func (e *NotYetError) Error() string { return e.Cause }

// IsNotYet reports whether err is a NotYetError.
func IsNotYet(err error) bool {
	var target *NotYetError
	return errors.As(err, &target)
}

func notYet(cause string) error { return &NotYetError{Cause: cause} }

// Do carries out a step on a member or a host. A start or restart does not wait for etcd to serve.
func (x Executor) Do(ctx context.Context, step world.Step) error {
	if !budget.Permits(step) {
		return fmt.Errorf("%s was planned without passing the safety checks, so the step is not carried out. This is a fault in Quorate", step.Action)
	}
	if err := x.rewriteVoters(ctx, step); err != nil {
		return err
	}
	switch payload := step.Payload.(type) {
	case *world.MachineChange:
		return x.remediate(ctx, step)
	case *world.ClientChange:
		return x.changeClient(ctx, step.Action, *payload)
	case *world.Installation:
		return x.Hosts.InstallRelease(ctx, *payload, x.tell)
	case *world.HostWork:
		return x.maintain(ctx, step, payload)
	case *world.TrustChange:
		return x.updateTrust(ctx, payload)
	case *world.Decision:
		// The engine writes the memory.
		return x.prepareStarts(ctx, payload.Starts)
	}
	switch step.Action { //nolint:exhaustive // Subnets are written in batches.
	case world.MemberAdd:
		return x.add(ctx, step)
	case world.MemberPromote:
		return x.promote(ctx, step)
	case world.MemberUpdate:
		return x.update(ctx, step)
	case world.MemberRemove:
		return x.remove(ctx, step)
	case world.LeaderMove:
		return x.moveLeader(ctx, step)
	case world.MemberDefrag:
		return x.defragment(ctx, step)
	case world.SnapshotSave:
		_, err := x.SaveSnapshot(ctx, step)
		return err
	case world.EtcdStart:
		return x.start(ctx, step)
	case world.EtcdRestart:
		return x.restart(ctx, step)
	case world.EtcdStop:
		return x.onHost(ctx, step.Host(), func(s host.Session) error { return x.stop(ctx, s, step.Host()) })
	case world.EtcdDisarm:
		return x.onHost(ctx, step.Host(), func(s host.Session) error { return s.Disarm(ctx) })
	case world.EtcdClear, world.DataDirQuarantine:
		return x.clean(ctx, step, time.Now())
	case world.CertificateIssue:
		return x.issue(ctx, step, time.Now())
	case world.CertificateRestore:
		return x.restoreCertificates(ctx, step)
	case world.QuarantineMove:
		return x.moveOut(ctx, step)
	case world.QuarantinePurge:
		return x.onHost(ctx, step.Host(), func(s host.Session) error { return s.Purge(ctx, step.Host().Paths) })
	}
	return x.recover(ctx, step)
}

// fromEtcd tells a refusal from a failure that says nothing against the request.
func fromEtcd(clientURL string, err error) error {
	switch {
	case err == nil || IsNotYet(err):
		return err
	case etcd.Transient(err):
		return notYet(clientURL + ": " + etcd.Explain(err))
	}
	return fmt.Errorf("%s: %s", clientURL, etcd.Explain(err))
}
