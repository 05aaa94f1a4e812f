// Package execute carries out steps. It makes no choices: it checks that what
// a step rests on still holds, and then does exactly what the step says.
package execute

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/site"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Executor acts for one round of one run.
type Executor struct {
	Etcd  *etcd.Client
	Sites site.Driver
	// Kube is nil if the files name no API server.
	Kube *kube.Client
	// Guards hold while the run has the lock in etcd. There are none where no lock can be had.
	Guards []*pb.Compare
	// Advance is told how far a step has come, each time that it has come further. That renews the step's deadline.
	Advance func(progress string)
	// Conclude is told what a step has found, for the line that reports it done. Both are set for every step of a lane.
	Conclude func(finding string)
	// Learn is told of the Node that a step has read, for the memory.
	Learn func(world.KubeNode)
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
	if step.Machine != nil {
		return x.remediate(ctx, step)
	}
	switch step.Action { //nolint:exhaustive // Subnets are written in batches, and memory by the loop.
	case world.MemberAdd:
		return x.add(ctx, step)
	case world.MemberPromote:
		return x.promote(ctx, step)
	case world.MemberUpdate:
		return x.update(ctx, step)
	case world.MemberRemove:
		return x.remove(ctx, step)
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
		return x.onHost(ctx, step.Host, func(s site.Session) error { return s.Stop(ctx) })
	case world.EtcdClear, world.DataDirQuarantine:
		return x.clean(ctx, step, time.Now())
	case world.CertificateIssue:
		return x.issue(ctx, step, time.Now())
	case world.QuarantinePurge:
		return x.onHost(ctx, step.Host, func(s site.Session) error { return s.Purge(ctx, step.Host.Paths) })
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
