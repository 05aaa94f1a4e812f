package execute

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// cluster is real etcd, with an executor for it. witnesses are in the order of members.
type cluster struct {
	*testing.T
	Executor
	id        world.ClusterID
	members   []etcdtest.Member
	witnesses []world.Witness
}

func newCluster(t *testing.T, size int) *cluster {
	t.Helper()
	c := &cluster{T: t, Executor: Executor{Etcd: &etcd.Client{}}, members: etcdtest.Start(t, size)}
	for i, m := range c.members {
		header := c.status(i).GetHeader()
		c.id, c.witnesses = world.ClusterID(header.GetClusterId()), append(c.witnesses, world.Witness{ID: world.MemberID(header.GetMemberId()), URL: m.ClientURL})
	}
	return c
}

func (c *cluster) ask(member int, send func(context.Context, etcd.Endpoint) error) {
	c.Helper()
	etcdtest.Eventually(c, "a member to answer", func() bool { return c.request(c.Context(), c.members[member].ClientURL, send) == nil })
}

func (c *cluster) status(member int) (status *pb.StatusResponse) {
	c.Helper()
	c.ask(member, func(ctx context.Context, e etcd.Endpoint) (err error) {
		status, err = e.Status(ctx)
		return err
	})
	return status
}

func (c *cluster) list(member int) (members []world.Member) {
	c.Helper()
	c.ask(member, func(ctx context.Context, e etcd.Endpoint) (err error) {
		members, err = e.Members(ctx)
		return err
	})
	return members
}

// leader returns the index of the member that leads.
func (c *cluster) leader() (index int) {
	c.Helper()
	etcdtest.Eventually(c, "a leader", func() bool {
		leader := world.MemberID(c.status(0).Leader)
		index = slices.IndexFunc(c.witnesses, func(w world.Witness) bool { return w.ID == leader })
		return index >= 0
	})
	return index
}

// step rests on the membership as it is now, with every founding member as a witness.
func (c *cluster) step(action world.Action) world.Step {
	proof := &world.Proof{Cluster: c.id, Members: world.IDs(c.list(0)), Witnesses: slices.Clone(c.witnesses), Need: len(c.witnesses)/2 + 1}
	return world.Step{Action: action, Cluster: c.id, Proof: proof}
}

// disruption is a step that has passed the gate, and whose witnesses are the other members.
func (c *cluster) disruption(action world.Action, kind budget.Kind, target int) world.Step {
	step := c.step(action)
	step.Member, step.Proof.Target, step.Proof.Need = c.witnesses[target].ID, c.witnesses[target].URL, 0
	step.Grant, step.Proof.Witnesses = granted(c.T, kind, step.Member, step.Proof.Members...), slices.Delete(step.Proof.Witnesses, target, target+1)
	return step
}

// until repeats a step while it says not yet, as the engine does, until the condition holds.
func (c *cluster) until(step world.Step, holds func(err error) bool) {
	c.Helper()
	etcdtest.Eventually(c, string(step.Action)+" to end as expected", func() bool {
		err := c.Do(c.Context(), step)
		if err != nil && !IsNotYet(err) {
			c.Fatal(err)
		}
		return holds(err)
	})
}

func succeeds(err error) bool { return err == nil }

// putOff expects that the step is never carried out, and that the reason given comes to be the expected one.
func (c *cluster) putOff(step world.Step, reason string) {
	c.Helper()
	c.until(step, func(err error) bool {
		if err == nil {
			c.Fatalf("%s was carried out, although %s", step.Action, reason)
		}
		return strings.Contains(err.Error(), reason)
	})
}

func TestARemovalIsPutOffUnlessItsProofStillHolds(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	leader := c.leader()
	target, other := (leader+1)%3, (leader+2)%3
	removal := func() world.Step { return c.disruption(world.MemberRemove, budget.Remove, target) }

	step := removal()
	step.Proof.Members = step.Proof.Members[:2]
	c.putOff(step, "the membership has changed")

	step = removal()
	step.Proof.Cluster++
	c.putOff(step, fmt.Sprintf("of cluster %s answers there now", c.id))

	step = removal()
	step.Proof.Witnesses[0].URL = step.Proof.Target
	c.putOff(step, fmt.Sprintf("member %s of cluster %s answers there now", step.Member, c.id))

	c.Guards = []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision("/quorate/lock"), "=", 7)}
	c.putOff(removal(), memory.ErrLockLost.Error())
	c.Guards = nil

	step = removal()
	etcdtest.Must(t, c.members[other].Process.Signal(syscall.SIGSTOP))
	c.putOff(step, fmt.Sprintf("removing %s would leave 1 of 2 voters serving", step.Member))
	if members := c.list(leader); len(members) != 3 {
		t.Fatalf("the members are %v", members)
	}
}

func TestALeaderHandsOverBeforeItIsDefragmentedOrRemoved(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	leader, stateDir := c.leader(), t.TempDir()
	step := c.disruption(world.MemberDefrag, budget.Defragment, leader)
	step.Payload = &world.Defragmentation{Member: c.witnesses[leader], StateDir: stateDir}
	c.until(step, succeeds)
	recorded, err := snapshot.LoadDefrags(stateDir)
	if err != nil || recorded[step.Member].Ended.IsZero() || c.leader() == leader {
		t.Fatalf("member %d leads after the defragmentation of member %d, and the record is %v, %v", c.leader(), leader, recorded, err)
	}

	leader = c.leader()
	step = c.disruption(world.MemberRemove, budget.Remove, leader)
	c.until(step, succeeds)
	// Without the handover, the others would follow the removed member until an election.
	stays := (leader + 1) % 3
	if now := world.MemberID(c.status(stays).Leader); now == 0 || now == step.Member {
		t.Errorf("the leader is %q after the removal of %s", now, step.Member)
	}
	etcdtest.Eventually(t, "the member to be gone", func() bool { return !slices.Contains(world.IDs(c.list(stays)), step.Member) })
}

func TestAMemberIsAddedOnceAsALearnerAndNotPromotedUntilItFollows(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	ports := etcdtest.Ports(t, 2)
	peerURLs := []string{fmt.Sprintf("http://127.0.0.1:%d", ports[0])}
	add := c.step(world.MemberAdd)
	add.Payload = &world.MemberChange{PeerURLs: peerURLs}
	c.until(add, succeeds)
	c.putOff(add, "the membership has changed")

	learners := func() []world.Member {
		return slices.DeleteFunc(c.list(0), func(m world.Member) bool { return !m.Learner })
	}
	added := learners()
	if len(added) != 1 || !slices.Equal(added[0].PeerURLs, peerURLs) {
		t.Fatalf("the learners are %v", added)
	}
	promote := c.step(world.MemberPromote)
	promote.Member, promote.Proof.Target = added[0].ID, fmt.Sprintf("http://127.0.0.1:%d", ports[1])
	c.putOff(promote, etcd.Closed)
	promote.Proof.Target = c.members[0].ClientURL
	c.putOff(promote, "answers there now")
	if len(learners()) != 1 {
		t.Fatal("a learner that never ran was promoted")
	}
}

func TestARestartIsPutOffIfTheOthersNoLongerServe(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	leader := c.leader()
	step, h := onRecordingHost(t, world.EtcdRestart)
	gated := c.disruption(world.EtcdRestart, budget.Restart, (leader+1)%3)
	gated.Payload, c.Hosts = step.Payload, h
	h.session.during["prepare"] = func() { etcdtest.Must(t, c.members[(leader+2)%3].Process.Signal(syscall.SIGSTOP)) }
	wantNotYet(t, c.Do(t.Context(), gated), c.members[(leader+2)%3].ClientURL)
	h.wantCalls(t, "mark prepare close")
}
