package acceptance

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

// docs/internals/evidence.md has the public report behind each of these tests.

func TestEveryIncidentNamesTestsThatExist(t *testing.T) {
	t.Parallel()
	root := os.DirFS(etcdtest.Root(t))
	var sources []byte
	for _, top := range []string{"reconciler", "schema"} {
		must(t, fs.WalkDir(root, top, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(root, path)
			sources = append(sources, source...)
			return err
		}))
	}
	page, err := fs.ReadFile(root, "docs/internals/evidence.md")
	must(t, err)
	rows := regexp.MustCompile(`(?m)^\| \[.*`).FindAllString(string(page), -1)
	if len(rows) == 0 {
		t.Fatal("the page has no rows")
	}
	for _, row := range rows {
		names := regexp.MustCompile(`\bTest[A-Z]\w*`).FindAllString(row, -1)
		if len(names) == 0 {
			t.Errorf("no test is named in %s", row)
		}
		for _, name := range names {
			if !bytes.Contains(sources, []byte("\nfunc "+name+"(")) {
				t.Errorf("docs/internals/evidence.md names %s, which does not exist", name)
			}
		}
	}
}

func TestAMistypedSecondMemberCostsNoQuorum(t *testing.T) {
	etcdtest.VariantOf(t, "TestAFailedJoinIsWithdrawn")
	t.Parallel()
	l := running(t, 1)
	cp2 := l.member("cp2")
	cp2.etcd = fmt.Sprintf(`peerURLs: ["http://127.0.0.1:%d"], listenPeerURLs: [%q]`, l.port(), cp2.peerURL())
	l.extra = `policy: joinTimeout: "5s"`
	// A learner dials out, so this one catches up although nobody can reach it.
	done, events := l.change(3, "apply")
	if !slices.Contains(done, "member.add cp2") || slices.Contains(done, "member.promote cp2") {
		t.Fatalf("want it added, and never promoted: %v", events)
	}
	if status := l.status(report.Degraded); status.Voters != 1 {
		t.Fatalf("want one voter:\n%s", status)
	}
	l.writeKey()

	cp2.etcd, l.extra = "", ""
	l.change(0, "apply")
	l.settled()
}

func TestALearnerThatLagsIsToldFromOneThatNeverStarted(t *testing.T) {
	etcdtest.VariantOf(t, "TestAStalledJoinEndsAtItsDeadline")
	t.Parallel()
	l := newLab(t, 2)
	board := l.behindSwitchboard()
	l.retire("cp2")
	l.bootstrap()

	t.Log("someone else's, which never started, outlasts the deadline")
	l.addLearner(l.member("theirs").peerURL())
	l.nodes["theirs"].etcd = `binary: "/nowhere/etcd"`
	l.extra = `policy: joinTimeout: "1ms"`
	l.blocked("binary-unusable", "theirs")
	if m := l.status(report.Degraded).Members[1]; !m.Learner || m.Detail != "never started" {
		t.Fatalf("got %+v", m)
	}
	l.retire("theirs")
	l.change(0, "apply")

	t.Log("our own starts, falls behind, and is withdrawn")
	l.nodes["cp2"].state, l.extra = "", ""
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var events []report.Event
	lags := func(e report.Event) bool { return strings.Contains(e.Message, "the learner has applied entry") }
	_, err := l.reconciler().Apply(ctx, reconciler.RunOptions{Progress: func(e report.Event) {
		if events = append(events, e); e.Action == "member.promote" && e.Result == report.Started {
			board.cut(l, "cp1", "cp2")
		} else if lags(e) {
			interrupt()
		}
	}})
	if !slices.ContainsFunc(events, lags) {
		t.Fatalf("nothing says how far behind it is: %v after %v", err, events)
	}
	l.extra = `policy: joinTimeout: "1s"`
	done, _ := l.change(3, "apply")
	l.same("steps", done, leaves("cp2"))
	l.writeKey()
}

func TestRetiringAMemberSparesAnotherMembersData(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.declareDirs()
	l.bootstrap()
	pid, id := l.pid("cp1"), l.id("cp3")
	own := l.dataDir("cp3")
	l.retire("cp3")
	l.nodes["cp3"].dataDir = l.dataDir("cp1")
	l.follow(l.plan())
	l.settled()
	if l.pid("cp1") != pid || exists(l.dataDir("cp1")+".quarantine") {
		t.Fatal("cp1 was taken for the member that left")
	}
	l.nodes["cp3"].dataDir = own
	l.quarantined("cp3", id)
}

func TestTwoAppliesAtOnceJoinOneMemberAtATime(t *testing.T) {
	etcdtest.VariantOf(t, "TestOneWriter")
	t.Parallel()
	l := newLab(t, 3)
	l.declareDirs()
	l.retire("cp2", "cp3")
	l.bootstrap()
	l.nodes["cp2"].state, l.nodes["cp3"].state = "", ""
	var outputs, refusals [2]bytes.Buffer
	first, second := l.command("apply", "--yes", "-o", "json"), l.command("apply", append(l.secondHost(), "--yes", "-o", "json")...)
	first.Stdout, first.Stderr, second.Stdout, second.Stderr = &outputs[0], &refusals[0], &outputs[1], &refusals[1]
	must(t, first.Start())
	must(t, second.Start())
	var acted [][]string
	for i, err := range []error{first.Wait(), second.Wait()} {
		var steps []string
		for line := range strings.Lines(outputs[i].String()) {
			if e := decode[report.Event](l, line); e.Action != "cluster.lock" && e.Result != report.Waiting {
				steps = append(steps, label(e.Action, e.Node))
			}
		}
		if len(steps) > 0 {
			must(t, err)
			// Each step is begun and done before the next.
			acted = append(acted, slices.Compact(steps))
		} else if err != nil {
			l.mentions(refusals[i].String(), "the cluster is locked")
		}
	}
	if len(acted) != 1 {
		t.Fatalf("want one run to act:\n%s\n%s", &outputs[0], &outputs[1])
	}
	l.same("steps", acted[0], slices.Concat(joins("cp2"), joins("cp3")))
	l.settled()
}

func TestAMemberThatWasAddedAgainByHandLeavesItsOldDataBehind(t *testing.T) {
	t.Parallel()
	l := running(t, 3)
	old := l.statusOf("cp3").GetHeader().GetMemberId()
	id := l.id("cp3")
	l.kill("cp3")
	l.call("cp1", func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: old})
		if err != nil && strings.Contains(err.Error(), "not found") {
			return nil
		}
		return err
	})
	l.addLearner(l.nodes["cp3"].peerURL())
	ended := l.startByHand("cp3", "--initial-cluster-state", "existing")
	etcdtest.Eventually(t, "etcd to learn that it was removed", func() bool {
		select {
		case <-ended:
			return true
		default:
			return false
		}
	})
	if dir := l.holds(l.status(report.Degraded), "cp3", "removed"); dir.MemberID != id {
		t.Fatalf("want member %s in %+v", id, dir)
	}
	l.converge("datadir.quarantine cp3", "etcd.start cp3", "member.promote cp3")
	l.quarantined("cp3", id)
}

func TestTwoEmptiedMembersThatFoundATwinFreezeEverything(t *testing.T) {
	etcdtest.VariantOf(t, "TestASplitIsReportedAndNoWinnerPicked")
	t.Parallel()
	l := newLab(t, 3)
	l.declareDirs()
	_, stop := l.byHand("theirs", "cp1", "cp2", "cp3")
	l.writeKey()
	l.converge()
	cluster := l.clusterID("cp1")
	stop()
	l.wipe("cp2", "cp3")
	for _, name := range []string{"cp2", "cp3"} {
		l.startByHand(name, "--initial-cluster-token", "theirs", "--initial-cluster-state", "new")
	}
	l.get("cp3", "/")
	if keys, _ := l.get("cp2", "/"); len(keys) > 0 || l.clusterID("cp2") != cluster {
		t.Fatalf("want an empty twin with the ID %s, got %v", cluster, keys)
	}

	survivor := l.fingerprint(l.dataDir("cp1"))
	l.blocked("revision-regressed", "")
	l.untouched(l.dataDir("cp1"), survivor)
	if keys, _ := l.get("cp2", "/"); len(keys) > 0 {
		t.Fatalf("it wrote to the twin: %v", keys)
	}
}

func TestOneMemberRestoredAloneIsASplit(t *testing.T) {
	etcdtest.VariantOf(t, "TestASplitIsReportedAndNoWinnerPicked")
	t.Parallel()
	l := running(t, 3)
	snapshot := l.saveSnapshot()
	l.kill("cp1")
	l.wipe("cp1")
	// It has the cluster's marker and the higher revision, and answers first.
	_, err := salvage.Restore(t.Context(), snapshot.Path, l.dataDir("cp1"),
		salvage.Founding{Name: "cp1", PeerURLs: []string{l.nodes["cp1"].peerURL()}, Token: "restored", Revision: 1000}, nil)
	must(t, err)
	l.byHand("restored", "cp1")
	revisions := func() (all []string) {
		for _, name := range l.wanted() {
			_, revision := l.get(name, "/test/")
			all = append(all, fmt.Sprint(revision))
		}
		return all
	}
	for _, name := range []string{"cp1", "cp2"} {
		l.call(name, func(ctx context.Context, e etcd.Endpoint) error {
			_, err := e.KV.Put(ctx, &pb.PutRequest{Key: []byte("/side"), Value: []byte(name)})
			return err
		})
	}
	before := revisions()
	l.mentions(l.blocked("cluster-split", "").Message, l.clusterID("cp1"), l.clusterID("cp2"))
	l.problem(l.status(report.Degraded).Problems, "cluster-split", "")
	l.same("revisions", revisions(), before)
}

func TestAMemberWhoseAddressChangedKeepsItsIDAndSubnet(t *testing.T) {
	etcdtest.VariantOf(t, "TestMoveAStoppedMember")
	t.Parallel()
	l := newLab(t, 3)
	a := l.withOwnCertificates()
	withWorkers(l, 0)
	id, subnet := l.id("cp3"), l.subnetOf("cp3")
	l.kill("cp3")
	l.nodes["cp3"].address = "127.0.0.13"
	server, peer := l.root+"/certs/cp3-server", l.root+"/certs/cp3-peer"
	l.startByHand("cp3",
		"--client-cert-auth", "--trusted-ca-file", a.files.CertFile, "--cert-file", server+".crt", "--key-file", server+".key",
		"--peer-client-cert-auth", "--peer-trusted-ca-file", a.files.CertFile, "--peer-cert-file", peer+".crt", "--peer-key-file", peer+".key")
	etcdtest.Eventually(t, "cp3 to run at its new address", func() bool {
		out := l.finish(l.command("status", "-o", "json"))
		return strings.Contains(out.stdout, "certificate-name") && decode[report.Status](l, out.stdout).Members[2].Alive
	})
	l.mentions(l.blocked("certificate-name", "cp3", "subnet.update cp3").Message, "127.0.0.13")

	a.equip("cp3", "127.0.0.1", "127.0.0.13")
	l.get("cp3", "/test/")
	plan := l.plan()
	if steps := planned(plan); len(steps) == 0 || steps[0] != "member.update cp3" {
		t.Fatalf("want an update:\n%s", plan)
	}
	l.follow(plan)
	l.settled()
	if m := l.status(report.Healthy).Members[2]; m.ID != id || m.PeerURLs[0] != l.nodes["cp3"].peerURL() || l.subnetOf("cp3") != subnet {
		t.Fatalf("want member %s with %s at its new address, got %+v with %s", id, subnet, m, l.subnetOf("cp3"))
	}
}

func TestMembersThatRestartWithExpiredCertificatesAreNotReplaced(t *testing.T) {
	etcdtest.VariantOf(t, "TestACertificateFaultIsNotADeadMember")
	t.Parallel()
	l := newLab(t, 3)
	a := l.withOwnCertificates()
	l.policy(often, `repairAfter: "1ms"`)
	l.bootstrap()
	id := l.id("cp3")
	leave := func(left time.Duration) {
		for _, name := range l.wanted() {
			a.replace(l.root+"/certs/"+name+"-server", left, "127.0.0.1")
			a.replace(l.root+"/certs/"+name+"-peer", left, "127.0.0.1")
		}
	}
	leave(20 * day)
	l.mentions(l.problem(l.status(report.Healthy).Warnings, "certificate-expiring", "cp1").String(), "certs/cp1-")

	l.kill("cp1", "cp2", "cp3")
	leave(-day)
	plan := l.plan()
	l.mentions(l.problem(plan.Blocked, "certificate-expired", "cp1").String(), "certs/cp1-")
	l.same("steps", planned(plan), each("etcd.start", "cp1", "cp2", "cp3"))
	// The members never serve, so each apply ends by its timeout. On a busy machine, that can be before the last member has started.
	etcdtest.Eventually(t, "every member to be started", func() bool {
		l.change(3, "apply", "--timeout", "3s")
		return len(l.plan().Steps) == 0
	})
	w := l.watch(report.RoleActive)
	w.awaitProblem("certificate-expired", "cp3")
	w.turns(3)
	w.began()

	leave(year)
	w.awaitHealthy()
	if l.checkKeys(); l.id("cp3") != id {
		t.Fatal("cp3 was replaced")
	}
}

func TestALostStateFolderFoundsAndRenewsNothing(t *testing.T) {
	etcdtest.VariantOf(t, "TestEitherCopyOfTheMemoryIsEnough")
	t.Parallel()
	l := newLab(t, 1)
	l.declareDirs()
	a := l.withIssuer()
	l.bootstrapWithIssuer()
	cluster, pid := l.clusterID("cp1"), l.pid("cp1")
	credentials := func() []string {
		return []string{l.fingerprint(filepath.Dir(a.files.CertFile)), l.fingerprint(l.dataDir("cp1") + ".quorate/pki")}
	}
	before := credentials()
	lose := func() {
		must(t, os.RemoveAll(l.state))
		l.linkBuiltin(l.state)
	}

	// Only Quorate's own certificate was in the folder.
	lose()
	l.mentions(l.run(1, "apply").stderr, "--yes")
	l.converge(issues("")...)
	if l.pid("cp1") != pid {
		t.Fatal("cp1 was restarted")
	}

	t.Log("nor while the cluster is down, and its copy of the memory with it")
	l.kill("cp1")
	lose()
	l.converge("certificate.issue", "etcd.start cp1")
	l.same("the cluster", []string{l.clusterID("cp1")}, []string{cluster})
	l.same("credentials", credentials(), before)
}

func (l *lab) putSubnet(name, address, cidr string) {
	l.Helper()
	l.put(hostSubnets+name, fmt.Sprintf(`{"kind":"HostSubnet","metadata":{"name":%q},"host":%[1]q,"hostIP":%q,"subnet":%q}`, name, address, cidr))
}

func TestNewNodesGetNoSubnetThatIsInUse(t *testing.T) {
	etcdtest.VariantOf(t, "TestLifeOfASubnet")
	t.Parallel()
	l := running(t, 1)
	l.withSubnets("openshift4", 4)
	l.nodes["cp1"].more = "subnets: []"
	l.putSubnet("w1", "192.0.2.1", "10.128.0.0/24")
	l.putSubnet("w2", "192.0.2.2", "10.128.1.0/24")
	l.nodes["w4"].state = "absent"
	l.converge("subnet.allocate w3")

	t.Log("another writer takes the very subnet that was chosen")
	l.nodes["w4"].state = ""
	taken := ""
	outcome, err := l.reconciler().Apply(t.Context(), reconciler.RunOptions{Confirm: func(plan report.Plan) error {
		if taken == "" {
			taken = subnetAddress.FindString(plan.Steps[0].Reason) + "/24"
			l.putSubnet("w5", "192.0.2.5", taken)
		}
		return nil
	}})
	must(t, err)
	l.withSubnets("openshift4", 5)
	var subnets []string
	for i := range 5 {
		subnets = append(subnets, l.subnetOf(fmt.Sprint("w", i+1)))
	}
	if len(slices.Compact(slices.Sorted(slices.Values(subnets)))) != 5 || subnets[0] != "10.128.0.0/24" || subnets[4] != taken {
		t.Fatalf("the subnets are %q after:\n%s", subnets, outcome)
	}
	l.converge()

	t.Log("an overlap that another writer makes is reported, and left as it is")
	l.putSubnet("w5", "192.0.2.5", subnets[0])
	l.mentions(l.blocked("subnet-overlap", "w5").Message, "w1")
	l.same("subnets", []string{l.subnetOf("w1"), l.subnetOf("w5")}, []string{subnets[0], subnets[0]})
}

func TestALostSubnetReturnsAsItWasOrNotAtAll(t *testing.T) {
	t.Parallel()
	l := withWorkers(newLab(t, 1), 2)
	subnet := l.subnetOf("w2")
	l.deletePrefix(hostSubnets + "w2")
	l.putSubnet("stranger", "192.0.2.99", subnet)
	l.mentions(l.blocked("subnet-taken", "w2").Message, subnet, "stranger")
	if l.hasSubnet("w2") {
		t.Fatalf("w2 was given %s", l.subnetOf("w2"))
	}
	l.deletePrefix(hostSubnets + "stranger")
	l.converge("subnet.restore w2")
	l.awaitSubnet("w2", subnet)
}

func TestFilesThatCannotBeReadPruneNothing(t *testing.T) {
	t.Parallel()
	r := newLab(t, 1).repository()
	r.policy(often, "prune: true", `pruneAfter: "1ms"`)
	r.workers(1)
	r.change(0, "apply")
	outage := func(w *watcher, path, code string) {
		t.Helper()
		w.awaitHealthy()
		must(t, os.Rename(path, path+".away"))
		w.signal(syscall.SIGHUP)
		w.awaitProblem(code, "")
		w.turns(3)
		must(t, os.Rename(path+".away", path))
		w.signal(syscall.SIGHUP)
		w.awaitHealthy()
		w.began()
		w.stop()
	}
	outage(r.follow(report.RoleActive), r.remote, "source-unreachable")
	outage(r.watch(report.RoleActive), r.dir, "source-invalid")
}

func TestAHalfFailedSwitchCostsNoMemberAndNoPower(t *testing.T) {
	etcdtest.VariantOf(t, "TestNoMachineIsPowerCycledWhileAMemberJoins")
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often, `repairAfter: "1ms"`)
	machines := l.onMachines()
	board := l.behindSwitchboard()
	l.bootstrap()
	l.lead("cp1")
	pids := l.pids()
	w := l.watch(report.RoleActive)
	outlast := func() {
		t.Helper()
		began := time.Now()
		w.until("that unhealthyFor has passed twice", func(s report.WatchStatus) bool { return s.ObservedAt.Sub(began) > 2*time.Second })
		w.began()
	}

	t.Log("a member loses the leader, and nobody else")
	board.cut(l, "cp1", "cp3")
	w.until("that a member does not serve", func(s report.WatchStatus) bool { return s.Serving == 2 })
	outlast()
	board.mend()
	w.awaitHealthy()

	t.Log("only the management host loses a machine")
	l.lead("cp1")
	board.deaf["cp3"].Store(true)
	w.until("that the leader hears from cp3", func(s report.WatchStatus) bool { return strings.Contains(s.Members[2].Detail, "the leader hears") })
	machines["cp3"].hang(false)
	w.until("that its health is unknown", func(s report.WatchStatus) bool { return s.Machines.Unknown == 1 })
	outlast()

	t.Log("it loses them all")
	machines["cp1"].hang(false)
	machines["cp2"].hang(false)
	w.awaitProblem("remediation-budget", "")
	outlast()

	board.deaf["cp3"].Store(false)
	for _, m := range machines {
		m.agent.Start()
	}
	w.awaitHealthy()
	w.began()
	for _, m := range machines {
		l.asked(m)
	}
	l.same("processes", l.pids(), pids)
	l.checkKeys()
}

func TestNoMachineIsPowerCycledWhileAMemberJoins(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	cp2 := l.onMachines()["cp2"]
	l.bootstrap()
	l.outOfLead("cp2")
	l.stallJoin("cp4")
	w := l.watch(report.RoleActive)
	w.await(report.Waiting, "etcd.start cp4")
	must(t, syscall.Kill(l.pid("cp2"), syscall.SIGSTOP))
	cp2.hang(false)
	l.mentions(w.awaitProblem("remediation-held", "cp2").Message, "cp4 is joining")
	w.turns(1)
	l.asked(cp2)

	t.Log("its turn comes when the join is over")
	l.retire("cp4")
	l.write()
	w.await(report.Done, "member.remove cp4")
	w.await(report.Done, "machine.poweroff cp2")
}
