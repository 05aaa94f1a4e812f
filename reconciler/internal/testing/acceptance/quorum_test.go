package acceptance

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestAFrozenMemberKeepsAHealthyOneFromRetiring(t *testing.T) {
	t.Parallel()
	l := running(t, 3)
	l.freeze("cp3")
	l.retire("cp2")
	l.mentions(l.blocked("quorum-at-risk", "cp2").Remedy, "Bring back cp3")
	l.writeKey()

	status := l.status(report.Degraded)
	if len(status.Members) != 3 || status.FaultTolerance != 0 {
		t.Fatalf("want three members that tolerate nothing:\n%s", status)
	}
	l.obey(l.problem(status.Problems, "member-not-serving", "cp3"), "kill -CONT")
	l.checkKeys()
	l.converge(leavesAlive("cp2")...)
}

func TestAFrozenMemberCanBeReplaced(t *testing.T) {
	etcdtest.VariantOf(t, "TestAFrozenMemberKeepsAHealthyOneFromRetiring")
	t.Parallel()
	l := running(t, 3)
	l.freeze("cp3")
	l.member("cp4")
	l.mentions(l.blocked("join-refused", "cp4").Remedy, `state: "absent"`)
	l.retire("cp3")
	l.converge(slices.Concat(leaves("cp3"), joins("cp4"))...)
}

func TestTwoWipedMembersFormNoTwin(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.declareDirs()
	l.bootstrap()
	l.kill("cp1", "cp2", "cp3")
	for _, name := range []string{"cp2", "cp3"} {
		must(t, os.Rename(l.dataDir(name), l.dataDir(name)+".away"))
	}
	survivor := l.fingerprint(l.dataDir("cp1"))
	nothingStarted := func() {
		t.Helper()
		remedy := l.blocked("quorum-lost", "").Remedy
		if l.mentions(remedy, "Put back the data dirs of cp2, cp3"); strings.Contains(remedy, "destroy") {
			t.Fatalf("cp1 has its data, and the remedy gives that up: %s", remedy)
		}
		l.untouched(l.dataDir("cp1"), survivor)
		if exists(l.dataDir("cp2")) || exists(l.dataDir("cp3")) {
			t.Fatal("a wiped member was started")
		}
	}
	nothingStarted()

	t.Log("nor when the state folder is lost too")
	must(t, os.Remove(l.state+"/memory.json"))
	nothingStarted()

	for _, name := range []string{"cp2", "cp3"} {
		must(t, os.Rename(l.dataDir(name)+".away", l.dataDir(name)))
	}
	l.converge(each("etcd.start", "cp1", "cp2", "cp3")...)
}

func TestAllDataWipedIsNoReasonToBootstrap(t *testing.T) {
	etcdtest.VariantOf(t, "TestTwoWipedMembersFormNoTwin")
	t.Parallel()
	l := running(t, 1)
	l.kill("cp1")
	l.wipe("cp1")
	l.blocked("quorum-lost", "")
	must(t, os.Remove(l.state+"/memory.json"))
	l.obey(l.blocked("quorum-lost", ""), "quorate destroy")
	clear(l.keys)
	l.bootstrap()
}

func TestStatusWithoutAQuorum(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	reports := func(alive int, state string) {
		t.Helper()
		status := l.status(report.Unavailable)
		for _, name := range l.wanted() {
			if dir := l.holds(status, name, state); state == "current" && (dir.MemberID == "" || dir.ClusterID != status.ClusterID) {
				t.Fatalf("want the IDs in %+v", dir)
			}
		}
		up := slices.DeleteFunc(status.Members, func(m report.Member) bool { return !m.Alive })
		if len(up) != alive || slices.ContainsFunc(up, func(m report.Member) bool { return m.Leader || m.Serving }) {
			t.Fatalf("want %d alive, and none leading or serving: %+v", alive, up)
		}
	}
	reports(0, "empty")
	l.bootstrap()
	l.kill("cp2", "cp3")
	reports(1, "current")

	t.Log("the survivor is not restarted for lack of a quorum")
	pid := l.pid("cp1")
	l.converge("etcd.start cp2", "etcd.start cp3")
	if l.pid("cp1") != pid {
		t.Fatal("it was")
	}

	l.kill("cp1", "cp2", "cp3")
	reports(0, "current")
}

func TestOneMemberOfThreeDeclaredIsNotHealthy(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.member("cp2")
	l.member("cp3")
	status := l.status(report.Degraded)
	l.problem(status.Problems, "step-pending", "cp3")
	l.mentions(l.run(3, "status").stdout, "Degraded", "1 of 1 voter serving (3 declared)")
}

func TestAbsenceIsNotIntent(t *testing.T) {
	t.Parallel()
	l := running(t, 4)
	cp3 := l.nodes["cp3"]
	delete(l.nodes, "cp4")
	l.blocked("member-held", "cp4")

	t.Log("a role that was left out retires nothing, and two are more than may be pruned")
	l.nodes["cp3"] = &node{address: "127.0.0.1"}
	plan := l.plan("--prune")
	l.problem(plan.Blocked, "prune-limit", "cp3")
	l.same("steps", planned(plan), nil)
	l.follow(plan, "--prune")

	l.nodes["cp3"] = cp3
	l.same("steps", planned(l.plan("--prune")), leavesAlive("cp4"))
	l.obey(l.blocked("member-held", "cp4"), "--prune")
	l.settled()
}

func TestTheLastMemberStaysUntilAnotherHasJoined(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.retire("cp1")
	l.member("cp2").etcd = `binary: "/nowhere/etcd"`
	l.blocked("last-member", "cp1")
	missing := l.blocked("binary-unusable", "cp2")
	l.mentions(missing.Message, "/nowhere/etcd")
	if text := strings.ToLower(missing.String()); strings.Count(text, "install") != 1 {
		t.Fatalf("want the remedy once: %s", missing)
	}

	t.Log("nor does one join with an older etcd")
	l.nodes["cp2"].etcd = fmt.Sprintf("binary: %q", etcdtest.Binary(t, "3.5"))
	l.mentions(l.blocked("binary-unusable", "cp2").Remedy, "etcd 3.7")

	t.Log("nor at the same address")
	l.nodes["cp2"].etcd = ""
	own := l.nodes["cp2"].peer
	l.nodes["cp2"].peer = l.nodes["cp1"].peer
	l.blocked("address-taken", "cp2")

	l.nodes["cp2"].peer = own
	l.converge(slices.Concat(joins("cp2"), leavesAlive("cp1"))...)
}

func TestAFailedJoinIsWithdrawn(t *testing.T) {
	t.Parallel()
	l := running(t, 3)
	l.retire("cp3")
	release := l.occupy(l.member("cp4").peer)
	done, events := l.change(3, "apply")
	l.same("steps", done, []string{"member.add cp4", "member.remove cp4", "etcd.clear cp4"})
	l.mentions(fmt.Sprint(events), "address already in use", "this member stays until cp4 has joined")
	if status := l.status(report.Degraded); len(status.Members) != 3 || status.Serving != 3 {
		t.Fatalf("want the cluster as it was:\n%s", status)
	}
	release()
	l.converge(slices.Concat(joins("cp4"), leavesAlive("cp3"))...)
}

// stallJoin declares a member whose etcd starts and never answers.
func (l *lab) stallJoin(name string) {
	stall := l.root + "/bin/stalled-etcd"
	must(l, os.WriteFile(stall, []byte("#!/bin/sh\n[ \"$1\" != --version ] || exec quorate builtin-etcd --version\nexec sleep 600\n"), 0o700))
	l.member(name).etcd = fmt.Sprintf("binary: %q", stall)
}

func TestAStalledJoinEndsAtItsDeadline(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.stallJoin("cp2")

	t.Log("--timeout leaves it for the next run")
	_, events := l.change(3, "apply", "--timeout", "8s")
	if last := events[len(events)-1]; last.Code != "timed-out" || last.Node != "cp2" {
		t.Fatalf("got %v", events)
	}
	if !slices.ContainsFunc(events, func(e report.Event) bool {
		return e.Result == report.Waiting && e.Seconds > 0 && strings.Contains(e.Message, l.nodes["cp2"].clientURL())
	}) {
		t.Fatalf("no event says what is awaited, and for how long: %v", events)
	}

	t.Log("policy.joinTimeout withdraws it")
	l.extra = `policy: joinTimeout: "1s"`
	done, _ := l.change(3, "apply")
	l.same("steps", done, []string{"member.remove cp2", "etcd.clear cp2"})
	l.awaitExit("cp2")

	l.extra, l.nodes["cp2"].etcd = "", ""
	l.converge(joins("cp2")...)
}

func TestAnAlarmHoldsChangesButNotStarts(t *testing.T) {
	t.Parallel()
	l := running(t, 3)
	member := l.statusOf("cp1").GetHeader().GetMemberId()
	alarm := func(action pb.AlarmRequest_AlarmAction) {
		l.call("cp1", func(ctx context.Context, e etcd.Endpoint) error {
			_, err := e.Maintenance.Alarm(ctx, &pb.AlarmRequest{Action: action, MemberID: member, Alarm: pb.AlarmType_NOSPACE})
			return err
		})
	}
	alarm(pb.AlarmRequest_ACTIVATE)
	l.kill("cp2")
	l.retire("cp3")
	l.snippet(l.blocked("alarm", "cp1", "etcd.start cp2"), "alarm disarm")
	alarm(pb.AlarmRequest_DEACTIVATE)
	l.converge(leavesAlive("cp3")...)
}

func TestABootstrapThatFailsCanBeResumedOrGivenUp(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	releases := []func(){l.occupy(l.nodes["cp2"].peer), l.occupy(l.nodes["cp3"].peer)}
	_, events := l.change(3, "apply")
	l.mentions(fmt.Sprint(events), "address already in use")

	t.Log("other addresses do not fit the bootstrap that was begun")
	peers := [2]int{l.nodes["cp2"].peer, l.nodes["cp3"].peer}
	l.nodes["cp2"].peer, l.nodes["cp3"].peer = l.port(), l.port()
	l.mentions(l.problem(l.plan().Blocked, "bootstrap-changed", "").Remedy, "Put the nodes back")

	l.nodes["cp2"].peer, l.nodes["cp3"].peer = peers[0], peers[1]
	for _, release := range releases {
		release()
	}
	l.converge("etcd.start cp2", "etcd.start cp3")
}
