package acceptance

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/report"
)

// switched runs pause or resume.
func (l *lab) switched(exit int, verb string, args ...string) (result report.Pause) {
	l.Helper()
	must(l, json.Unmarshal([]byte(l.run(exit, verb, append(args, "-o", "json")...).stdout), &result))
	return result
}

// acknowledged checks the answer of each watcher, and that no other is listed.
func (l *lab) acknowledged(result report.Pause, want map[*watcher]bool) {
	l.Helper()
	for w, acknowledged := range want {
		if len(result.Watchers) != len(want) || !slices.ContainsFunc(result.Watchers, func(a report.Answer) bool {
			return a.PID == w.cmd.Process.Pid && a.Acknowledged == acknowledged
		}) {
			l.Fatalf("want that the answer of process %d is %v, among %d:\n%s", w.cmd.Process.Pid, acknowledged, len(want), result)
		}
	}
}

func TestOneOfTwoWatchersActsAndTheOtherTakesOver(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(never)
	first := withWorkers(l, 1).watch(report.RoleActive)
	second := l.watch(report.RoleStandby, l.secondHost()...)
	l.withSubnets("openshift4", 2)
	l.write()
	first.await(report.Done, "subnet.allocate w2")
	second.until("the new subnet", func(s report.WatchStatus) bool { return s.Subnets != nil && s.Subnets.Present == 3 })
	second.began()

	t.Log("after kill -9, and with what the first had remembered")
	subnet := l.subnetOf("w2")
	first.until("health", func(s report.WatchStatus) bool { return s.Health == report.Healthy })
	l.awaitUnlocked()
	first.kill()
	l.deletePrefix(hostSubnets + "w2")
	l.awaitSubnet("w2", subnet)
	second.awaitRole(report.RoleActive)

	t.Log("and after a clean stop")
	first = l.watch(report.RoleStandby)
	second.stop()
	first.awaitRole(report.RoleActive)
	first.began()
}

func TestPauseHoldsEveryWatcher(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(often)
	withWorkers(l, 1)
	l.acknowledged(l.switched(0, "pause", "--reason", "disk swap"), nil)
	l.mentions(l.problem(l.status(report.Healthy).Warnings, "watch-held", "").Message, "disk swap")
	near := l.watch(report.RolePaused)
	far := l.watch(report.RolePaused, l.secondHost()...)
	subnet := l.subnetOf("w1")
	l.deletePrefix(hostSubnets + "w1")
	if status := near.turns(3); status.Hold.Reason != "disk swap" || status.Health != report.Degraded || l.hasSubnet("w1") {
		t.Fatalf("want the loss reported and left:\n%s", status)
	}
	l.acknowledged(l.switched(0, "resume", l.secondHost()...), map[*watcher]bool{near: true, far: true})
	l.awaitSubnet("w1", subnet)

	t.Log("one that hangs has not acknowledged")
	far.awaitRole(report.RoleStandby)
	near.until("the other", func(s report.WatchStatus) bool { return len(s.Watchers) == 2 })
	release := l.keepLeases("cp1")
	far.signal(syscall.SIGSTOP)
	l.acknowledged(l.switched(3, "pause", "--timeout", "3s"), map[*watcher]bool{near: true, far: false})
	far.signal(syscall.SIGCONT)
	release()
	far.awaitRole(report.RolePaused)
	l.switched(0, "resume")

	t.Log("without etcd, the hosts carry it to the other management host")
	near.until("the other", func(s report.WatchStatus) bool { return len(s.Watchers) == 2 && s.Role == report.RoleActive })
	l.hosts = `etcd: {access: "local", runner: "process"}` + "\n" + `policy: interval: "3s"`
	l.write()
	near.until("the longer interval", func(s report.WatchStatus) bool { return s.StaleAfterSeconds == 16 })
	l.kill("cp1")
	result := l.switched(3, "pause")
	l.acknowledged(result, map[*watcher]bool{near: true, far: false})
	if result.InEtcd || !slices.Equal(result.OnNodes, []string{"cp1"}) {
		t.Fatalf("want it on the host alone:\n%s", result)
	}
	near.stop()
	far.awaitRole(report.RolePaused)
	l.switched(3, "resume")
	far.await(report.Done, "etcd.start cp1")
	far.awaitHealthy()

	var orders []string
	for _, record := range l.history() {
		if record.Command == "pause" || record.Command == "resume" {
			orders = append(orders, label(record.Action, record.Reason))
		}
	}
	l.same("history", orders, []string{"watch.pause disk swap", "watch.pause", "watch.resume", "watch.pause", "watch.resume"})
}

func TestADamagedPauseIsStillAPause(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	must(t, os.WriteFile(l.state+"/control.json", []byte(`{"formatV`), 0o600))
	w := l.watch(report.RolePaused)
	l.mentions(w.status().Hold.Reason, "control.json is damaged")
	l.switched(0, "resume")
	w.awaitRole(report.RoleActive)
	w.stop()

	must(t, os.WriteFile(l.state+"/control.json", []byte(`{"formatVersion":2}`), 0o600))
	for _, verb := range []string{"watch", "pause", "resume"} {
		l.mentions(l.run(1, verb).stderr, "control.json has format version 2")
	}
}

func TestStopHoldsTheWatchersUntilTheNextApply(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.policy(often)
	l.bootstrap()
	far := l.watch(report.RoleActive, l.secondHost()...)
	l.change(0, "stop")
	far.awaitRole(report.RolePaused)
	far.kill()
	l.mentions(l.problem(l.status(report.Unavailable).Problems, "quorum-lost", "").Message, "stopped the cluster at")

	t.Log("a watcher that knows nothing of it finds it on the hosts")
	must(t, os.Remove(l.root+"/second/control.json"))
	far = l.watch(report.RolePaused, l.secondHost()...)
	l.mentions(l.run(0, "resume").stdout, "stopped the cluster at", "quorate apply")
	status := far.turns(5)
	far.began()

	l.obey(l.problem(status.Warnings, "watch-held", ""), "quorate apply")
	far.awaitRole(report.RoleActive)
	l.change(0, "destroy")
	far.awaitRole(report.RolePaused)
	far.began()
}

func TestANodeInMaintenanceIsNeverTouched(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often, `repairAfter: "0s"`)
	withWorkers(l, 2)
	cp3, w1, subnet := l.nodes["cp3"], l.nodes["w1"], l.subnetOf("w1")
	l.lead("cp1")
	cp3.state, w1.state = "maintenance", "maintenance"
	l.status(report.Healthy)

	t.Log("its vote is not counted on")
	l.retire("cp2")
	l.nodes["cp2"].more = `subnets: []`
	l.mentions(l.problem(l.plan().Blocked, "node-maintenance", "cp2").Message, "make the quorum depend on cp3")
	l.nodes["cp2"].state, l.nodes["cp2"].more = "", ""
	done, _ := l.change(3, "destroy")
	l.same("steps", done, nil)

	w := l.watch(report.RoleActive)
	l.kill("cp3")
	l.deletePrefix(hostSubnets + "w1")
	l.mentions(w.awaitProblem("node-maintenance", "cp3").Message, "etcd.start")
	l.mentions(w.awaitProblem("node-maintenance", "w1").Message, "subnet.restore")
	l.wipe("cp3")
	l.withSubnets("openshift4", 3)
	l.nodes["w1"] = w1
	l.write()
	w.await(report.Done, "subnet.allocate w3")
	w.turns(3)
	w.began("subnet.allocate w3")
	l.blocked("node-maintenance", "cp3")

	cp3.state, w1.state = "", ""
	l.write()
	l.awaitSubnet("w1", subnet)
	w.await(report.Done, "member.promote cp3")
	w.stopWhenIdle()
	l.settled()
}

func TestAWatcherWithADamagedMemoryStandsAsideAndStillPausesTheOthers(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(often)
	l.bootstrap()
	near := l.watch(report.RoleActive)
	far := l.watch(report.RoleStandby, l.secondHost()...)
	lock, err := memory.Folder(l.state).Lock(t.Context(), "edit", func(memory.Holder) {})
	must(t, err)
	must(t, errors.Join(os.WriteFile(l.state+"/memory.json", []byte("{"), 0o600), lock.Release()))
	l.mentions(near.awaitProblem("watch-failed", "").Message, "memory.json is damaged")
	if role := near.status().Role; role != report.RoleStandby {
		t.Fatalf("it is %s", role)
	}
	far.awaitRole(report.RoleActive)
	l.acknowledged(l.switched(0, "pause"), map[*watcher]bool{near: true, far: true})

	must(t, os.Remove(l.state+"/memory.json"))
	near.awaitRole(report.RolePaused)
	near.awaitHealthy()
}

func TestAWatcherAdoptsAClusterBesideAStranger(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.policy(often)
	l.declareDirs()
	l.byHand("ours", "cp1")
	l.byHand("theirs", "cp2")
	l.retire("cp2")
	l.nodes["cp2"].dataDir += "-unused"
	l.watch(report.RoleActive).awaitHealthy()
}

func TestAWatcherWritesItsStateFolderAgain(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(often)
	l.bootstrap()
	second := l.root + "/second"
	w := l.watch(report.RoleActive, "--state-dir", second)
	w.turns(1)
	must(t, os.Rename(second, second+".gone"))
	w.turns(2)
	l.mentions(l.quorate(0, "pause", "--state-dir", second).stdout, fmt.Sprint("process ", w.cmd.Process.Pid), "  acknowledged")
	l.mentions(l.run(1, "watch", "--state-dir", second).stderr, "already watches")
	l.mentions(l.readFile(second+"/memory.json"), l.clusterID("cp1"))
}
