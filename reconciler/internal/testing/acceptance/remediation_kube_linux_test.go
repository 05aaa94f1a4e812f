package acceptance

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/kube/kubetest"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

const outOfService = "node.kubernetes.io/out-of-service"

// nodeLab is a lab whose workers are Nodes. It needs an API server to itself, since it would hold the subnets of other labs' Nodes.
type nodeLab struct {
	*lab
	server  *kubetest.Server
	workers []*worker
	// before is each Node as it was while it was healthy.
	before map[string]*kubetest.Object
}

func newNodeLab(t *testing.T, server *kubetest.Server, workers int, remediation ...string) *nodeLab {
	t.Helper()
	l := &nodeLab{lab: newLab(t, 1), server: server, before: map[string]*kubetest.Object{}}
	l.extra = fmt.Sprintf("kubernetes: kubeconfig: %q\nnetwork: {store: \"kubernetes\", ranges: [{cidr: \"10.128.0.0/16\", nodePrefix: 24}]}", server.Kubeconfig)
	l.policy(often)
	l.remediate(remediation...)
	for i := 1; i <= workers; i++ {
		name := fmt.Sprintf("w%d", i)
		kubelet := server.Kubelet(t, name, map[string]string{"kubernetes.io/hostname": name})
		l.workers = append(l.workers, l.addWorker(name, fmt.Sprintf("192.0.2.%d", i), kubelet))
		kubelet.AwaitReady(t)
		server.Patch(t, kubetest.Nodes, name, `{"metadata": {"labels": {"rack": "r7"}, "annotations": {"example.com/owner": "the team's \"own\""}}}`)
	}
	l.change(0, "apply")
	for _, w := range l.workers {
		l.before[w.name] = l.node(w)
	}
	return l
}

func (l *nodeLab) node(w *worker) *kubetest.Object { return l.server.Get(l, kubetest.Nodes, w.name) }

// silence hangs the first worker, and returns once it is due for remediation.
func (l *nodeLab) silence(broken bool) *worker {
	l.Helper()
	w := l.workers[0]
	w.hang(broken)
	l.awaitUnknown(w)
	l.awaitRemediable(w)
	return w
}

func (l *nodeLab) awaitUnknown(w *worker) {
	l.Helper()
	etcdtest.Eventually(l, w.name+" to turn Unknown", func() bool { return l.node(w).Ready().Status == "Unknown" })
}

// whole checks that a worker is as it was, on the same Node or a new one.
func (l *nodeLab) whole(w *worker, sameNode bool) {
	l.Helper()
	was, is := l.before[w.name], l.node(w)
	if is.Ready().Status != "True" || is.HasTaint(outOfService) || !w.Powered() || (is.Metadata.UID == was.Metadata.UID) != sameNode ||
		is.Metadata.Labels["rack"] != "r7" || is.Metadata.Annotations["example.com/owner"] != `the team's "own"` ||
		len(was.Spec.PodCIDRs) != 1 || !slices.Equal(is.Spec.PodCIDRs, was.Spec.PodCIDRs) || strings.Contains(fmt.Sprint(is.Metadata), "quorate") {
		l.Fatalf("the Node was\n%+v\nand is\n%+v", was, is)
	}
	if m := l.machineIn(l.status(report.Healthy), w.name); m.Phase != "ended" {
		l.Fatalf("its remediation has not ended: %+v", m)
	}
}

func ofMachines(steps []string) []string {
	return slices.DeleteFunc(steps, func(s string) bool { return strings.HasPrefix(s, "subnet.") })
}

const deleteNode = `release: "deleteNode"`

func TestKubeRemediation(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name        string
		workers     int
		remediation []string
		run         func(*nodeLab)
	}{
		{"by taint", 1, nil, remediatesByTaint},
		{"by deleting the Node", 1, []string{deleteNode}, remediatesByDeletion},
		{"killed in each phase of a taint", 1, nil, func(l *nodeLab) { survivesKills(l, "node.taint", "") }},
		{"killed in each phase of a deletion", 1, []string{deleteNode}, func(l *nodeLab) { survivesKills(l, "node.delete", "node.restore") }},
		{"a finalizer that lets go", 1, []string{deleteNode}, waitsForAFinalizer},
		{"a finalizer that stays", 1, []string{deleteNode, `phaseTimeout: "5s"`, "maxAttempts: 1"}, failsOnAFinalizer},
		{"a machine that never returns", 1, []string{`phaseTimeout: "5s"`}, failsOnADeadMachine},
		{"a BMC that never answers", 1, []string{`phaseTimeout: "2s"`}, failsOnAMuteBMC},
		{"three of four at once", 4, []string{`unhealthyFor: "5s"`}, keepsToTheBudget},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.run(newNodeLab(t, kubetest.Start(t, kubetest.Options{}), c.workers, c.remediation...))
		})
	}
}

func remediatesByTaint(l *nodeLab) {
	w := l.silence(true)
	l.same("the plan", planned(l.plan()), cycle(w.name, "node.taint", ""))
	watcher := l.watch(report.RoleActive)
	watcher.await(report.Waiting, "machine.await "+w.name)
	if !l.node(w).HasTaint(outOfService) {
		l.Fatal("its workloads were not released")
	}
	if m := l.machineIn(l.status(report.Degraded), w.name); m.Phase != "await" || m.Deadline.IsZero() {
		l.Fatalf("status does not show the phase: %+v", m)
	}
	l.server.Patch(l, kubetest.Nodes, w.name, `{"spec": {"taints": null}}`)
	watcher.turns(2)
	w.agent.Start()
	watcher.await(report.Done, "machine.clear "+w.name)
	watcher.stopWhenIdle()
	l.same("the steps", watcher.reported(report.Done), cycle(w.name, "node.taint", ""))
	l.asked(w, "off", "on")
	l.whole(w, true)
}

func remediatesByDeletion(l *nodeLab) {
	w := l.silence(false)
	saved := l.root + "/plan"
	l.same("the plan", planned(l.plan("--save", saved)), cycle(w.name, "node.delete", "node.restore"))
	done, _ := l.change(0, "apply", "--plan", saved)
	l.same("the steps", ofMachines(done), cycle(w.name, "node.delete", "node.restore"))
	l.asked(w, "off", "on")
	l.whole(w, false)
}

func survivesKills(l *nodeLab, release, restore string) {
	w := l.silence(false)
	l.same("the steps that were killed", ofMachines(l.killAtEveryStep("apply")), cycle(w.name, release, restore))
	l.same("what the BMC was asked", slices.Compact(w.bmc.Actions()), []string{"off", "on"})
	l.whole(w, restore == "")
}

const finalizer = "example.com/drain"

func (l *nodeLab) setFinalizers(w *worker, list string) {
	l.server.Patch(l, kubetest.Nodes, w.name, `{"metadata": {"finalizers": [`+list+`]}}`)
}

func waitsForAFinalizer(l *nodeLab) {
	w := l.silence(false)
	l.setFinalizers(w, `"`+finalizer+`"`)
	watcher := l.watch(report.RoleActive)
	for !strings.Contains(watcher.await(report.Waiting, "node.delete "+w.name).Message, finalizer) {
		l.asked(w, "off")
	}
	watcher.turns(3)
	l.asked(w, "off")
	l.setFinalizers(w, "")
	watcher.await(report.Done, "machine.clear "+w.name)
	watcher.stopWhenIdle()
	l.asked(w, "off", "on")
	l.whole(w, false)
}

func failsOnAFinalizer(l *nodeLab) {
	w := l.silence(false)
	l.setFinalizers(w, `"`+finalizer+`"`)
	_, events := l.change(3, "apply")
	l.failedOnTime(events, "node.delete "+w.name, 1, 5*time.Second)
	failure := l.problem(l.status(report.Degraded).Problems, "remediation-failed", w.name)
	l.mentions(failure.Message, finalizer, "the power is on")
	l.same("the finalizers", l.node(w).Metadata.Finalizers, []string{finalizer})

	// The Node goes now, and its kubelet registers again only when it boots.
	l.setFinalizers(w, "")
	l.remediate(deleteNode)
	l.obey(failure, "quorate retry")
	l.change(0, "apply")
	l.asked(w, "off", "on", "off", "on")
	l.whole(w, false)
}

func failsOnADeadMachine(l *nodeLab) {
	w := l.silence(true)
	_, events := l.change(3, "apply")
	l.failedOnTime(events, "machine.await "+w.name, 2, 5*time.Second)
	failure := l.blocked("remediation-failed", w.name)
	l.mentions(failure.Message, "2 attempts", "Ready condition is Unknown", "the power is on", "out-of-service taint")
	l.asked(w, "off", "on", "off", "on")

	// It heals by itself, and loses its mark with no retry.
	w.agent.Start()
	etcdtest.Eventually(l, "it to be Ready", func() bool { return l.node(w).Ready().Status == "True" })
	l.converge("machine.clear " + w.name)
	l.whole(w, true)
}

func failsOnAMuteBMC(l *nodeLab) {
	w := l.workers[0]
	w.bmc.Mute(true)
	w.hang(false)
	watcher := l.watch(report.RoleActive)
	failure := watcher.awaitProblem("remediation-failed", w.name)
	l.mentions(failure.Message, "machine.poweroff", "BMC")
	l.awaitUnlocked()
	watcher.stop()
	l.failedOnTime(watcher.events, "machine.poweroff "+w.name, 2, 2*time.Second)
	if l.node(w).HasTaint(outOfService) {
		l.Fatal("the workloads of a machine that may be running were released")
	}

	w.bmc.Mute(false)
	l.remediate()
	l.obey(failure, "quorate retry")
	l.converge(cycle(w.name, "node.taint", "")...)
	l.whole(w, true)
}

func keepsToTheBudget(l *nodeLab) {
	watcher := l.watch(report.RoleActive)
	for _, w := range l.workers[:3] {
		w.hang(false)
	}
	for _, w := range l.workers[:3] {
		l.awaitUnknown(w)
	}
	silent := time.Now()
	watcher.until("that unhealthyFor has passed", func(s report.WatchStatus) bool { return s.ObservedAt.Sub(silent) > 6*time.Second })
	l.mentions(watcher.awaitProblem("remediation-budget", "").Message, "more than 1 machine", l.workers[0].name, l.workers[2].name)
	watcher.began()
	for _, w := range l.workers {
		l.asked(w)
	}

	l.nodes[l.workers[1].name].state, l.nodes[l.workers[2].name].state = "maintenance", "maintenance"
	l.write()
	watcher.await(report.Done, "machine.clear "+l.workers[0].name)
	l.asked(l.workers[0], "off", "on")
	l.asked(l.workers[1])
}

func TestKubeThatDoesNotAnswerMakesNoMachineUnhealthy(t *testing.T) {
	t.Parallel()
	l := newNodeLab(t, kubetest.Start(t, kubetest.Options{NoControllers: true}), 1)
	watcher, w := l.watch(report.RoleActive), l.workers[0]
	w.hang(false)
	thaw := l.server.Freeze(t)
	status := watcher.until("unknown machines", func(s report.WatchStatus) bool { return s.Machines.Unknown > 0 })
	l.problem(status.Warnings, "machine-unknown", "")
	l.kill("cp1")
	watcher.await(report.Done, "etcd.start cp1")

	thaw()
	watcher.until("a healthy machine", func(s report.WatchStatus) bool { return s.Machines.Healthy == 1 })
	l.asked(w)
}
