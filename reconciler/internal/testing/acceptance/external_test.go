package acceptance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestAnEtcdWithoutLearners(t *testing.T) {
	t.Parallel()
	for _, version := range etcdtest.Sample(1, "3.2", "3.3") {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 3)
			l.hosts, l.handProgram = `etcd: {access: "local", runner: "external"}`, []string{etcdtest.Binary(t, version)}
			l.declareDirs()
			l.byHand("old", "cp1", "cp2", "cp3")
			l.withSubnets("openshift3", 1)
			l.converge(each("subnet.allocate", "cp1", "cp2", "cp3", "w1")...)
			if m := l.status(report.Healthy).Members[0]; !strings.HasPrefix(m.Version, version+".") {
				t.Fatalf("got %+v", m)
			}
			l.deletePrefix("/openshift.io/registry/sdnsubnets/w1")
			l.converge("subnet.restore w1")

			cp4 := l.member("cp4")
			cp4.etcd, cp4.more = `join: "learner"`, "subnets: []"
			l.declareDirs()
			l.mentions(l.blocked("no-learners", "cp4").Message, "etcd "+version+" has no learners")
			delete(l.nodes, "cp4")

			t.Log("the leader is retired, though 3.2 cannot hand over")
			members := l.status(report.Healthy).Members
			leader := members[slices.IndexFunc(members, func(m report.Member) bool { return m.Leader })]
			l.retire(leader.Node)
			l.converge(append([]string{"subnet.release " + leader.Node}, leavesAlive(leader.Node)...)...)
			l.quarantined(leader.Node, leader.ID)
		})
	}
}

func TestAnEtcdThatSomethingElseRuns(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	vendor, env := l.root+"/hosts", l.root+"/kube.env"
	l.hosts = `etcd: {access: "local", runner: "external"}`
	l.declareDirs()
	l.blocked("externally-run", "cp1")
	pids, _ := l.byHand("vendor", "cp1", "cp2", "cp3")
	l.converge()
	l.mentions(l.run(3, "stop", "--yes").stdout, "another program runs this etcd, so Quorate does not stop it")

	t.Log("a stopped member is not started")
	l.outOfLead("cp3")
	must(t, syscall.Kill(pids[2], syscall.SIGKILL))
	etcdtest.Eventually(t, "cp3 to end", func() bool { return len(l.plan().Blocked) > 0 })
	l.blocked("externally-run", "cp3")

	t.Log("a retired one's host is cleaned")
	must(t, os.WriteFile(env, []byte("# ours\nexport ETCD_ENV=\"ETCD_NAME=cp3\nETCD_X=1\"\nexport ROLE=master\n"), 0o640))
	must(t, os.MkdirAll(vendor+"/state", 0o700))
	l.nodes["cp3"].etcd = fmt.Sprintf(`cleanup: {paths: [%q], envKeys: %q: ["ETCD_ENV"]}`, vendor+"/state", env)
	l.retire("cp3")
	l.converge(leaves("cp3")...)
	left, err := os.ReadFile(env)
	must(t, err)
	if text := string(left); exists(vendor+"/state") || strings.Contains(text, "cp3") || !strings.HasPrefix(text, "# ours\nexport ETCD_ENV=") || !strings.HasSuffix(text, "\nexport ROLE=master\n") {
		t.Fatalf("want the path set aside and the one key blank, got %q", text)
	}

	t.Log("a join is waited for, up to a deadline")
	l.nodes["cp3"].state, l.extra = "", `policy: joinTimeout: "1s"`
	l.same("steps", planned(l.plan()), []string{"member.await cp3"})
	_, events := l.change(3, "apply")
	l.mentions(fmt.Sprint(events), "member.await failed", "for something else to add a member")

	l.extra = ""
	apply := l.applyUntil(report.Waiting, "member.await cp3")
	l.joinByHand("cp3")
	if out := apply.wait(); out.exit != 0 || !strings.Contains(out.stdout, `"action":"member.await","node":"cp3","result":"done"`) || strings.Contains(out.stdout, "failed") {
		t.Fatalf("exit %d:\n%s", out.exit, out)
	}
	l.settled()
}

// joinByHand does what kubeadm does: it adds a learner, starts it and promotes it.
func (l *lab) joinByHand(name string) {
	l.Helper()
	n := l.nodes[name]
	l.addLearner(n.peerURL())
	var cluster []string
	for _, other := range l.wanted() {
		cluster = append(cluster, other+"="+l.nodes[other].peerURL())
	}
	cmd := exec.CommandContext(l.Context(), etcdtest.Quorate(l), "builtin-etcd", "--name", name, "--data-dir", l.dataDir(name),
		"--listen-client-urls", n.clientURL(), "--advertise-client-urls", n.clientURL(),
		"--listen-peer-urls", n.peerURL(), "--initial-advertise-peer-urls", n.peerURL(),
		"--initial-cluster", strings.Join(cluster, ","), "--initial-cluster-state", "existing")
	must(l, cmd.Start())
	l.Cleanup(func() { _ = cmd.Wait() })
	l.promoteByHand(name)
}

func (l *lab) promoteByHand(name string) {
	l.Helper()
	id := l.statusOf(name).GetHeader().GetMemberId()
	l.call(l.wanted()[0], func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Cluster.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: id})
		return err
	})
}

func TestMovingAnExternalMembersDataLeavesItsVendorAlone(t *testing.T) {
	etcdtest.VariantOf(t, "TestAnEtcdThatSomethingElseRuns")
	t.Parallel()
	l := newLab(t, 1)
	env, old := l.root+"/kube.env", l.root+"/hosts/cp1"
	must(t, os.WriteFile(env, []byte("ETCD_ENV=in-use\n"), 0o600))
	l.hosts = fmt.Sprintf(`etcd: {access: "local", runner: "external", cleanup: envKeys: %q: ["ETCD_ENV"]}`, env)
	l.declareDirs()
	_, stop := l.byHand("vendor", "cp1")
	l.converge()

	stop()
	l.nodes["cp1"].dataDir = l.root + "/moved"
	l.obey(l.blocked("datadir-changed", "cp1"), "mv ")
	l.byHand("vendor", "cp1")
	l.converge("etcd.clear cp1")
	if left, err := os.ReadFile(env); err != nil || string(left) != "ETCD_ENV=in-use\n" || exists(old+".quorate/marker.json") {
		t.Fatalf("want only the old marker gone, got %q, %v", left, err)
	}
}
