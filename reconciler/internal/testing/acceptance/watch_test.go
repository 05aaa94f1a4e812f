package acceptance

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/web/browsertest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestWatchFollowsAFolderWithoutWaitingForItsInterval(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(never)
	l.withSubnets("openshift4", 1)
	w := l.watch(report.RoleActive)
	l.snippet(w.awaitProblem("cluster-missing", ""), "quorate apply")
	w.began()

	t.Log("it yields to the person who bootstraps")
	l.change(0, "apply")
	w.until("health", func(s report.WatchStatus) bool { return s.Health == report.Healthy && s.Role == report.RoleActive })
	l.writeKey()
	l.member("cp2").more = "subnets: []"
	l.write()
	w.await(report.Done, "member.promote cp2")

	t.Log("a bad edit leaves the last good files in force, across a restart too")
	file := filepath.Join(l.dir, "cluster.cue")
	must(t, os.WriteFile(file, []byte("nodes: {"), 0o600))
	l.mentions(w.awaitProblem("source-invalid", "").Message, "cluster.cue")
	must(t, os.WriteFile(file, []byte("misspelt: true"), 0o600))
	etcdtest.Eventually(t, "the log to name the second mistake", func() bool { return strings.Contains(w.String(), "cluster is required") })
	w.began(joins("cp2")...)
	w.stop()
	w = l.startWatcher(report.RoleActive, l.dir, "--state-dir", l.state)
	w.awaitProblem("source-invalid", "")
	subnet := l.subnetOf("w1")
	l.deletePrefix(hostSubnets + "w1")
	l.awaitSubnet("w1", subnet)
	out := l.quorate(0, "pause", l.dir, "--state-dir", l.state)
	l.mentions(out.String(), "uses the last good files", "  acknowledged")
	l.run(0, "resume")

	t.Log("files for another cluster are not taken")
	l.extra += "\n" + `cluster: name: "other"`
	l.write()
	w.until("the refusal", func(s report.WatchStatus) bool {
		return s.Source.Problem != nil && strings.Contains(s.Source.Problem.Message, `"other"`) && s.Cluster == "lab"
	})
	l.withSubnets("openshift4", 2)
	l.write()
	w.await(report.Done, "subnet.allocate w2")
	w.stopWhenIdle()
	if keys, _ := l.get("cp1", "/quorate/watch/watchers"); len(keys) > 0 {
		t.Fatalf("it is still listed: %v", keys)
	}
	l.settled()
}

func TestWatchRestoresThousandsOfSubnetsThatWereDeletedAtOnce(t *testing.T) {
	etcdtest.VariantOf(t, "TestWatchRestoresASubnetFromTheEventAlone")
	t.Parallel()
	l := newLab(t, 1)
	l.policy(never)
	l.declareManyNodes("openshift4")
	l.run(0, "apply", "--yes")
	first, last := l.subnetOf("worker-0000"), l.subnetOf("worker-4999")
	l.watch(report.RoleActive)
	l.deletePrefix(hostSubnets)
	l.awaitSubnet("worker-0000", first)
	l.awaitSubnet("worker-4999", last)
}

func TestWatchRestoresASubnetFromTheEventAlone(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.5", "3.6", "builtin"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 1)
			if l.policy(never); version != "builtin" {
				l.hosts += fmt.Sprintf("\netcd: binary: %q", etcdtest.Binary(t, version))
			}
			w := withWorkers(l, 3).watch(report.RoleActive)
			key, subnet := hostSubnets+"w1", l.subnetOf("w1")
			record, _ := l.get("cp1", key)

			t.Log("with a field that its owner set just before")
			l.put(key, strings.Replace(record[key], "{", `{"egressIPs":["192.0.2.99"],`, 1))
			l.deletePrefix(key)
			l.awaitSubnet("w1", subnet)
			record, _ = l.get("cp1", key)
			l.mentions(record[key], "192.0.2.99")
			l.mentions(w.await(report.Started, "subnet.restore w1").Message, subnet)

			t.Log("all of them at once, after a compaction")
			_, revision := l.get("cp1", key)
			l.call("cp1", func(ctx context.Context, e etcd.Endpoint) error {
				_, err := e.KV.Compact(ctx, &pb.CompactionRequest{Revision: revision})
				return err
			})
			last := l.subnetOf("w3")
			l.deletePrefix(hostSubnets)
			l.awaitSubnet("w1", subnet)
			l.awaitSubnet("w3", last)
			w.stop()
			l.change(0, "apply")
			l.settled()
		})
	}
}

func TestWatchRestoresNoSubnetThatAnotherWriterHasJustTaken(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(never)
	w := withWorkers(l, 2).watch(report.RoleActive)
	other := l.subnetOf("w2")
	l.put(hostSubnets+"x", fmt.Sprintf(`{"host":"x","hostIP":"192.0.2.99","subnet":%q}`, l.subnetOf("w1")))
	l.deletePrefix(hostSubnets + "w1")
	w.awaitProblem("subnet-taken", "w1")
	l.deletePrefix(hostSubnets + "w2")
	l.awaitSubnet("w2", other)
	if records, _ := l.get("cp1", hostSubnets+"w1"); len(records) > 0 {
		t.Fatalf("it was restored: %v", records)
	}
}

func TestWatchBacksOffFromARepairThatIsUndone(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(never)
	w := withWorkers(l, 2).watch(report.RoleActive)
	subnet, other := l.subnetOf("w1"), l.subnetOf("w2")
	w.until("the fight", func(s report.WatchStatus) bool {
		l.deletePrefix(hostSubnets + "w1")
		return slices.ContainsFunc(s.Problems, func(p report.Problem) bool { return p.Code == "repair-undone" && p.Node == "w1" })
	})
	l.mentions(w.await(report.Failed, "watch.blocked w1").Message, "subnet.restore was done")
	l.deletePrefix(hostSubnets + "w2")
	l.awaitSubnet("w2", other)

	t.Log("it tries again by itself")
	l.awaitSubnet("w1", subnet)
}

func TestWatchOutlastsAConnectionThatGoesSilent(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(often)
	l.proxy(func(method, _ string, forward func() error) error {
		if method == "Watch" {
			<-t.Context().Done()
			return t.Context().Err()
		}
		return forward()
	})
	w := withWorkers(l, 1).watch(report.RoleActive)
	subnet := l.subnetOf("w1")
	l.deletePrefix(hostSubnets + "w1")
	l.awaitSubnet("w1", subnet)
	w.awaitHealthy()
}

func TestWatchStartsAStoppedMemberAndTouchesNoOther(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often)
	w := withWorkers(l, 1).watch(report.RoleActive)
	pids := []int{l.pid("cp1"), l.pid("cp2")}
	probe := func(exit int, names ...string) {
		t.Helper()
		for _, name := range names {
			l.quorate(exit, "probe", "--endpoint", l.nodes[name].clientURL())
		}
	}

	t.Log("a slow member")
	l.freeze("cp2")
	problem := w.awaitProblem("member-not-serving", "cp2")
	probe(0, "cp1", "cp3")
	w.turns(3)
	w.began()
	l.obey(problem, "kill -CONT")
	w.awaitHealthy()

	t.Log("a dead one is started, each time later")
	var starts []string
	for range 3 {
		l.kill("cp3")
		probe(0, "cp1", "cp2")
		w.await(report.Done, "etcd.start cp3")
		starts = append(starts, "etcd.start cp3")
	}
	// The wait doubles, so it soon outlasts whatever a busy machine adds.
	for backedOff := false; !backedOff; starts = append(starts, "etcd.start cp3") {
		l.kill("cp3")
		w.until("a start", func(s report.WatchStatus) bool {
			backedOff = backedOff || slices.ContainsFunc(s.Problems, func(p report.Problem) bool { return p.Code == "repair-undone" })
			return len(w.reported(report.Done)) > len(starts)
		})
	}
	w.began(starts...)

	t.Log("two dead, and left so")
	l.run(0, "pause")
	l.kill("cp2", "cp3")
	w.until("no quorum", func(s report.WatchStatus) bool { return s.Health == report.Unavailable })
	probe(0, "cp1")
	probe(1, "cp2")
	if l.pid("cp1") != pids[0] || l.pid("cp2") != pids[1] {
		t.Fatal("a healthy member was restarted")
	}
	l.nodes["w2"] = &node{address: "192.0.2.2"}
	l.run(0, "resume")
	w.awaitHealthy()

	t.Log("subnets are still kept after a change of leader")
	l.lead("cp3")
	subnet := l.subnetOf("w1")
	l.deletePrefix(hostSubnets + "w1")
	l.awaitSubnet("w1", subnet)
	if l.checkKeys(); l.pid("cp1") != pids[0] {
		t.Fatal("the survivor was restarted")
	}
}

func TestWatchReplacesABrokenMemberOnlyAfterRepairAfter(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(l *lab) (steps []string){
		"wiped": func(l *lab) []string {
			l.kill("cp3")
			l.wipe("cp3")
			return []string{"member.remove cp3", "etcd.clear cp3"}
		},
		"stale": func(l *lab) []string {
			l.outOfLead("cp3")
			l.removeByHand("cp3")
			l.awaitExit("cp3")
			return []string{"datadir.quarantine cp3"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 3)
			l.policy(often)
			l.bootstrap()
			steps := fault(l)
			w := l.watch(report.RoleActive)
			l.mentions(w.awaitProblem("repair-pending", "cp3").Message, "policy.repairAfter")
			w.turns(3)
			w.began()

			l.policy(`repairAfter: "2s"`)
			l.write()
			w.await(report.Done, "member.promote cp3")
			w.began(append(steps, joins("cp3")...)...)
			w.stopWhenIdle()
			l.settled()
		})
	}
}

func TestWatchWhileAJoinHangs(t *testing.T) {
	etcdtest.VariantOf(t, "TestASlowLaneDelaysNoOtherInApply")
	t.Parallel()
	for name, withdraw := range map[string]func(l *lab){
		"retired": func(l *lab) { l.retire("late") },
		"deleted": func(l *lab) { delete(l.nodes, "late") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 1)
			l.policy(never)
			w := withWorkers(l, 1).watch(report.RoleActive)
			l.stallJoin("late")
			l.nodes["late"].more = "subnets: []"
			l.write()
			w.await(report.Waiting, "etcd.start late")

			status := w.turns(2)
			if status.Health != report.Degraded || len(status.Members) != 2 || len(status.Steps) == 0 {
				t.Fatalf("want the join pending:\n%s", status)
			}
			subnet := l.subnetOf("w1")
			l.deletePrefix(hostSubnets + "w1")
			l.awaitSubnet("w1", subnet)

			t.Log("a person's command from another host does not wait for the join")
			l.change(3, "apply", append(l.secondHost(), "--timeout", "5s")...)
			w.await(report.Waiting, "watch.yielding")
			w.awaitRole(report.RoleActive)

			withdraw(l)
			l.write()
			w.await(report.Done, "member.remove late")
			w.await(report.Done, "etcd.clear late")
			w.stopWhenIdle()
			l.settled()
		})
	}
}

func TestWatchReportsARestoreByHandAndGoesOnAfterAccept(t *testing.T) {
	etcdtest.VariantOf(t, "TestAClusterThatWasReplacedByHandMustBeAccepted")
	t.Parallel()
	l := newLab(t, 1)
	l.policy(`interval: "2s"`)
	withWorkers(l, 1)
	member := l.dataDir("cp1") + "/member"
	l.change(0, "stop")
	l.copyDir(member, l.root+"/backup")
	l.change(0, "apply")
	w := l.watch(report.RoleActive)
	l.withSubnets("openshift4", 2)
	l.write()
	w.await(report.Done, "subnet.allocate w2")
	subnet := l.subnetOf("w2")
	w.awaitHealthy()

	// Stopped meanwhile, it sees nothing of the restore but its result.
	w.signal(syscall.SIGSTOP)
	l.kill("cp1")
	must(t, os.RemoveAll(member))
	must(t, os.Rename(l.root+"/backup", member))
	l.byHand("ignored", "cp1")
	_, restored := l.get("cp1", "/test/")
	w.signal(syscall.SIGCONT)

	problem := w.awaitProblem("revision-regressed", "")
	l.problem(l.status(report.Degraded).Problems, "revision-regressed", "")
	w.turns(1)
	if _, revision := l.get("cp1", "/test/"); revision != restored {
		t.Fatalf("it wrote to a cluster in doubt: revision %d became %d", restored, revision)
	}

	t.Log("clients that write past the old revision do not end the doubt")
	for range 50 {
		l.put("/client", "")
	}
	l.problem(w.turns(1).Problems, "revision-regressed", "")
	l.blocked("revision-regressed", "")
	l.obey(problem, "quorate accept")
	l.awaitSubnet("w2", subnet)
	w.awaitHealthy()
}

func TestWatchRemovesNothingForAFileThatIsCutShort(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often, "prune: true")
	w := withWorkers(l, 2).watch(report.RoleActive)
	whole := l.nodes
	cutShort := func() {
		l.nodes = map[string]*node{"cp1": whole["cp1"], "cp2": whole["cp2"]}
		l.write()
	}
	cutShort()
	l.mentions(w.awaitProblem("member-held", "cp3").Message, "policy.pruneAfter")
	l.mentions(w.awaitProblem("subnet-held", "w2").Message, "policy.pruneAfter")
	w.turns(3)
	l.nodes = whole
	l.write()
	w.awaitHealthy()
	w.began()

	t.Log("nor while newer files are there that cannot be used")
	l.policy(`pruneAfter: "5s"`)
	cutShort()
	w.awaitProblem("member-held", "cp3")
	must(t, os.WriteFile(filepath.Join(l.dir, "rest.cue"), []byte("nodes: cp3: {"), 0o600))
	w.awaitProblem("source-invalid", "")
	broken := time.Now()
	w.until("that pruneAfter has passed", func(s report.WatchStatus) bool { return s.ObservedAt.Sub(broken) > 6*time.Second })
	w.began()

	t.Log("what stays missing is pruned")
	must(t, os.Remove(filepath.Join(l.dir, "rest.cue")))
	w.await(report.Done, "datadir.quarantine cp3")
	if w.awaitHealthy(); l.hasSubnet("w1") {
		t.Fatal("w1 has kept its subnet")
	}
}

func TestWatchLeavesDowntimeToAPerson(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	w := l.watch(report.RoleActive)
	l.nodes["cp1"].peer = l.port()
	l.write()
	l.obey(w.awaitProblem("needs-person", "cp1"), "quorate apply")
	w.awaitHealthy()
	w.began()
}

func TestADryRunOnlyReports(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(often)
	withWorkers(l, 1)
	l.deletePrefix(hostSubnets + "w1")
	l.member("cp2")
	_, revision := l.get("cp1", "/test/")
	memory, records := l.readFile(l.state+"/memory.json"), len(l.history())
	w := l.watch(report.RoleDryRun, "--dry-run")
	l.mentions(w.await(report.Waiting, "subnet.restore w1").Message, "dry run")
	l.same("pending steps", planned(report.Plan{Steps: w.turns(3).Steps}), planned(l.plan()))
	w.began()
	if _, after := l.get("cp1", "/test/"); after != revision || l.readFile(l.state+"/memory.json") != memory || len(l.history()) != records || exists(l.state+"/watch.lock") {
		t.Fatal("something was written")
	}

	t.Log("it can run beside a watcher")
	l.watch(report.RoleActive)
	w.awaitHealthy()
}

func (l *lab) readFile(path string) string {
	l.Helper()
	content, err := os.ReadFile(path)
	must(l, err)
	return string(content)
}

func TestAnIdleWatcherWritesNothingAndServesWhatItSees(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(often)
	w := withWorkers(l, 2).watch(report.RoleActive)
	w.turns(2)
	_, revision := l.get("cp1", "/test/")
	// On a starved machine the member can miss an answer, and the watcher then rightly records an outage.
	count := func() int {
		return len(slices.DeleteFunc(l.history(), func(r report.Record) bool { return r.Action == "cluster.health" }))
	}
	records := count()
	w.turns(10)
	if _, after := l.get("cp1", "/test/"); after != revision || count() != records {
		t.Fatalf("the revision went from %d to %d, or the history grew:\n%v", revision, after, l.history())
	}
	if watchers := l.status(report.Healthy).Watchers; len(watchers) != 1 || watchers[0].PID != w.cmd.Process.Pid || watchers[0].Role != report.RoleActive {
		t.Fatalf("status lists %v", watchers)
	}
	l.mentions(l.run(1, "watch").stderr, "already watches", fmt.Sprint(w.cmd.Process.Pid))

	t.Log("a pull request is planned from /observed")
	proposal := filepath.Join(l.root, "proposal")
	l.copyDir(l.dir, proposal)
	must(t, os.WriteFile(filepath.Join(proposal, "more.cue"), []byte(`nodes: w9: address: "192.0.2.9"`), 0o600))
	out := l.quorate(0, "plan", proposal, "--observed", w.url+"/observed", "-o", "json")
	l.same("steps", planned(decode[report.Plan](l, out.stdout)), []string{"subnet.allocate w9"})

	page := browsertest.Open(t, w.url)
	page.Await("Healthy", "cp1", l.id("cp1"))
	l.deletePrefix(hostSubnets + "w2")
	page.Await("subnet.restore", "was deleted from etcd")
	_, metrics := w.get("/metrics")
	l.mentions(metrics, `action="subnet.restore"`)
	w.stop()
	page.Await("Stale", "The watcher is not answering")
}

func TestAStalledWatcherSaysSoAndAnotherTakesOver(t *testing.T) {
	etcdtest.VariantOf(t, "TestOneOfTwoWatchersActsAndTheOtherTakesOver")
	t.Parallel()
	l := newLab(t, 1)
	l.policy(often)
	w := withWorkers(l, 0).watch(report.RoleActive)
	second := l.watch(report.RoleStandby, l.secondHost()...)
	if code, body := w.get("/healthz"); code != http.StatusOK {
		t.Fatalf("/healthz says %d: %s", code, body)
	}

	// So many steps fill the pipe that nobody reads.
	w.deaf.Lock()
	hear := sync.OnceFunc(w.deaf.Unlock)
	defer hear()
	l.extra = `network: {store: "openshift4", ranges: [{cidr: "10.128.0.0/16", nodePrefix: 24}, {cidr: "10.130.0.0/15", nodePrefix: 26}]}`
	for i := range 1000 {
		l.nodes[fmt.Sprint("many-", i)] = &node{address: fmt.Sprintf("198.18.%d.%d", i/250, i%250+1)}
	}
	l.write()
	w.until("that it is stale", func(s report.WatchStatus) bool { return s.Stale && s.Health == report.Stale })
	etcdtest.Eventually(t, "/healthz to fail", func() bool {
		code, _ := w.get("/healthz")
		return code == http.StatusServiceUnavailable
	})
	second.awaitRole(report.RoleActive)
	hear()
	w.awaitRole(report.RoleStandby)
	second.awaitHealthy()
}
