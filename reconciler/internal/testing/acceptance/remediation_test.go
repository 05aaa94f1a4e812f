package acceptance

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/power/powertest"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

// silenced is a lab whose one worker has been silent for long enough.
func silenced(t *testing.T, broken bool, fields ...string) (*lab, *worker) {
	t.Helper()
	l := newLab(t, 1)
	workers, probePort := l.probed(1)
	l.remediate(append(fields, probePort)...)
	l.bootstrap()
	workers[0].hang(broken)
	l.blocked("machine-unhealthy", "w1")
	l.awaitRemediable(workers[0])
	return l, workers[0]
}

func TestASilentMachineIsPowerCycledOnceInACooldown(t *testing.T) {
	t.Parallel()
	l, w := silenced(t, false)
	l.converge(cycle("w1", "", "")...)
	l.asked(w, "off", "on")

	w.hang(false)
	l.blocked("machine-unhealthy", "w1")
	watcher := l.watch(report.RoleActive, l.secondHost()...)
	held := watcher.awaitProblem("remediation-held", "w1")
	l.mentions(held.Message, "remediation.cooldown")
	watcher.began()

	l.obey(held, "quorate retry")
	watcher.await(report.Done, "machine.clear w1")
	watcher.awaitHealthy()
	l.asked(w, "off", "on", "off", "on")
	_, metrics := watcher.get("/metrics")
	l.mentions(metrics, `quorate_machines{etcd_cluster="lab",health="healthy"} 1`, `quorate_remediations{etcd_cluster="lab",phase="ended"} 1`)
	_, page := watcher.get("/")
	l.mentions(page, "1 healthy, 0 unhealthy, 0 unknown")
	if all := watcher.String() + l.run(0, "observe").String() + l.run(0, "history").String(); strings.Contains(all, w.bmc.Password()) {
		t.Errorf("the BMC's password is in:\n%s", all)
	}
}

func TestAnotherManagementHostSwitchesAMachineOnAgain(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	workers, probePort := l.probed(1)
	l.policy(often)
	l.remediate(probePort)
	l.bootstrap()
	first := l.watch(report.RoleActive)
	second := l.watch(report.RoleStandby, l.secondHost()...)

	// The first host dies at the very moment when the power goes.
	w := workers[0]
	w.hang(false)
	w.atPowerOff(first.kill)

	second.await(report.Done, "machine.clear w1")
	second.awaitHealthy()
	l.asked(w, "off", "on")
	second.began(cycle("w1", "", "")[1:]...)
}

// lastWords is an agent that does something as it stops.
type lastWords struct {
	agent
	say func()
}

func (w *worker) atPowerOff(say func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.agent = &lastWords{agent: w.agent, say: say}
}

func (a *lastWords) Stop() {
	a.say()
	a.agent.Stop()
}

func TestAMachineThatIsSwitchedOffOrInMaintenanceIsLeftAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	workers, probePort := l.probed(2)
	l.policy(often)
	l.remediate(probePort)
	l.nodes["w2"].state = "maintenance"
	l.bootstrap()
	workers[0].SetPower(false)
	workers[1].hang(false)

	watcher := l.watch(report.RoleActive)
	watcher.awaitProblem("machine-off", "w1")
	began := time.Now()
	watcher.until("that unhealthyFor has passed twice", func(s report.WatchStatus) bool { return s.ObservedAt.Sub(began) > 2*time.Second })
	watcher.began()

	workers[0].SetPower(true)
	watcher.awaitHealthy()
	l.asked(workers[0])
	l.asked(workers[1])
}

func TestAMachineThatIsSwitchedOffAsItBootsIsGivenUpForThatCause(t *testing.T) {
	t.Parallel()
	l, w := silenced(t, true, `phaseTimeout: "5s"`)
	watcher := l.watch(report.RoleActive)
	watcher.await(report.Waiting, "machine.await w1")
	w.SetPower(false)
	l.mentions(watcher.awaitProblem("remediation-failed", "w1").Message, "someone else has switched the machine off")
	l.asked(w, "off", "on")
}

func TestABMCThatCouldNotBeUsedIsNamedWhileItsMachineIsHealthy(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	workers, probePort := l.probed(1)
	l.remediate(probePort)
	l.bootstrap()
	password := workers[0].bmc.Schema().PasswordFile
	must(t, os.Remove(password))
	l.mentions(l.problem(l.status(report.Healthy).Warnings, "bmc-unusable", "").Message, "w1", password)
	l.nodes["w1"].more = `bmc: command: ["fence_mistyped"]`
	l.mentions(l.problem(l.plan().Warnings, "bmc-unusable", "").Message, "fence_mistyped")
}

func TestARemediationThatTheFilesAbandonIsReportedUntilItIsForgotten(t *testing.T) {
	t.Parallel()
	l, w := silenced(t, true)
	l.applyUntil(report.Waiting, "machine.await w1").end(os.Kill)
	l.mentions(l.run(1, "retry", "--node", "w1", "--yes").stderr, "has not failed")

	l.nodes["w1"].state = "maintenance"
	l.blocked("node-maintenance", "w1")
	delete(l.nodes, "w1")
	l.obey(l.blocked("remediation-orphaned", "w1"), "quorate forget")
	l.settled()
	l.asked(w, "off", "on")
}

func TestASavedRemediationGoesOnAfterAKillAtEachStep(t *testing.T) {
	t.Parallel()
	l, w := silenced(t, false)
	l.savePlan()
	l.killSavedAtEachStep()
	if !w.Powered() {
		t.Fatal("the machine was left off")
	}
}

func TestASavedPlanGivesThePowerBackBeforeItRefusesAStep(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	withWorkers(l, 0)
	workers, probePort := l.probed(1)
	l.remediate(probePort)
	l.change(0, "apply")
	w := workers[0]
	w.hang(false)
	l.blocked("machine-unhealthy", "w1")
	l.awaitRemediable(w)
	l.savePlan()
	w.atPowerOff(func() { l.deletePrefix(hostSubnets + "cp1") })

	done, stderr := l.applySaved(1)
	l.same("steps", done, cycle("w1", "", "")[:3])
	l.mentions(stderr, "subnet.restore")
	if l.asked(w, "off", "on"); strings.Contains(stderr, "switched off") || l.hasSubnet("cp1") {
		t.Fatal(stderr)
	}
}

func TestWhateverLeavesAMachineOffSaysSo(t *testing.T) {
	t.Parallel()
	l, w := silenced(t, false, `phaseTimeout: "8s"`)
	w.atPowerOff(func() { w.bmc.Mute(true) })
	apply := l.applyUntil(report.Started, "machine.poweroff w1")
	etcdtest.Eventually(t, "the power to go", func() bool { return !w.Powered() })
	out := apply.end(os.Interrupt)
	w.bmc.Mute(false)
	l.mentions(out.stderr, "may have left w1 switched off", "quorate apply")
	l.mentions(l.run(0, "pause").stdout, "held until resume", "the machine may be off")
	l.mentions(l.run(0, "stop", "--yes").stdout, "waits for the next apply", "the machine may be off")
}

func TestOneLookWaitsForASlowBMCAndLeavesNoSessionOpen(t *testing.T) {
	t.Parallel()
	l, w := silenced(t, true)
	l.applyUntil(report.Waiting, "machine.await w1").end(os.Interrupt)
	w.bmc = powertest.Redfish(l, w, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
			time.Sleep(100 * time.Millisecond)
			next.ServeHTTP(reply, request)
		})
	})
	l.nodes["w1"].more = "bmc: " + w.bmc.CUE()
	l.mentions(l.run(0, "observe").stdout, `"on"`)
	if open := w.bmc.Sessions(); open > 0 {
		t.Fatalf("%d sessions are open", open)
	}
}
