package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate/quorate/reconciler/report"
)

// loseEverything kills the members, and deletes the state folder with the data dirs in it.
func (l *lab) loseEverything() {
	l.Helper()
	l.kill(l.wanted()...)
	must(l, os.RemoveAll(l.state))
	l.linkBuiltin(l.state)
}

func TestBackupsKeepAnEmptyClusterFromBeingCreated(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	backUpTo := func(folder string) {
		l.extra = fmt.Sprintf("backup: dir: %q", filepath.Join(l.root, folder))
		l.write()
	}
	backUpTo("backups")
	l.bootstrap()
	old := l.clusterID("cp1")
	l.writeKey()
	l.saveSnapshot()
	l.loseEverything()

	backUpTo("bakcups")
	l.mentions(l.refusedRecovery("nothing-to-recover", "").String(), "bakcups does not exist", "Check backup.dir")
	l.mentions(l.plan().String(), "finds no backup to recover from in "+filepath.Join(l.root, "bakcups"))
	backUpTo("backups")
	l.extra += "\n" + `backup: every: "1h"`
	l.write()
	if plan := l.recoveryPlan().String(); strings.Contains(plan, "snapshot-overdue") {
		t.Fatalf("the plan misses the snapshots that it lists:\n%s", plan)
	}
	backUpTo("backups")
	lost := l.status(report.Unavailable)
	l.mentions(l.problem(lost.Problems, "backups-exist", "").Remedy, "quorate recover")
	l.mentions(lost.Cause.Summary, "that was not destroyed")
	l.mentions(l.blocked("backups-exist", "").Remedy, "quorate recover")
	l.change(0, "recover")
	l.checkKeys()
	l.recovered(old)

	t.Log("the backup folder itself records a destroy")
	done, _ := l.change(0, "destroy")
	l.same("the last steps", done[len(done)-2:], []string{"snapshot.dismiss", "cluster.forget"})
	must(t, os.RemoveAll(l.state))
	l.linkBuiltin(l.state)
	l.change(0, "apply")

	t.Log("and a cluster of which only backups are left can be destroyed")
	file := l.saveSnapshot()
	l.loseEverything()
	l.blocked("backups-exist", "")
	done, _ = l.change(0, "destroy")
	l.same("steps", done, []string{"snapshot.dismiss"})
	if !slices.Contains(planned(l.plan()), "cluster.bootstrap") || !exists(file.Path) {
		t.Fatal("the snapshot is gone, or still stands in the way")
	}
}

func TestRecoverSaysWhichOfTwoClustersInTheBackupsItTakes(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.extra = fmt.Sprintf("backup: dir: %q", filepath.Join(l.root, "backups"))
	l.bootstrap()
	l.put("/of", "the destroyed cluster")
	destroyedID, destroyed := l.clusterID("cp1"), l.saveSnapshot()
	l.change(0, "destroy")
	l.change(0, "apply")
	standingID, standing := l.clusterID("cp1"), l.saveSnapshot()

	t.Log("a management host that remembers its cluster has no choice to explain")
	l.kill("cp1")
	l.wipe("cp1")
	if plan := l.recoveryPlan(); slices.ContainsFunc(plan.Warnings, func(p report.Problem) bool { return p.Code == "backups-exist" }) {
		t.Fatal(plan)
	}

	must(t, os.RemoveAll(l.state))
	l.linkBuiltin(l.state)
	plan := l.recoveryPlan()
	warning := l.problem(plan.Warnings, "backups-exist", "")
	l.mentions(warning.Message, "two clusters", standingID, destroyedID)
	l.mentions(plan.String(), "marked as destroyed")
	l.same("the source", []string{chosenIn(plan).Path}, []string{standing.Path})

	t.Log("without the mark, recover does not choose")
	must(t, os.Rename(destroyed.Path+".destroyed", filepath.Join(l.root, "mark")))
	if done, events := l.change(3, "recover"); len(done) > 0 || !strings.Contains(fmt.Sprint(events), "--from-snapshot") {
		t.Fatal(events)
	}
	must(t, os.Rename(filepath.Join(l.root, "mark"), destroyed.Path+".destroyed"))

	t.Log("the warning's command brings the destroyed cluster back")
	l.obey(warning, "--from-snapshot")
	l.recovered(destroyedID)
	if keys, _ := l.get("cp1", "/of"); keys["/of"] != "the destroyed cluster" {
		t.Fatalf("the cluster has %v", keys)
	}
}

func TestAManagementHostThatMissedARecoveryStartsNoFencedMember(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often)
	l.declareDirs()
	l.bootstrap()
	second := l.secondHost()
	l.change(0, "apply", second...)
	l.kill("cp2", "cp3")
	bringBack := l.hide("cp2", "cp3")
	l.change(3, "recover", "--fenced", "cp2,cp3")
	successor := l.clusterID("cp1")
	must(t, syscall.Kill(l.pid("cp1"), syscall.SIGKILL))
	l.awaitExit("cp1")
	bringBack()

	t.Log("the successor's marker stops a person too")
	done, events := l.change(3, "apply", second...)
	l.same("steps", done, nil)
	l.mentions(fmt.Sprint(events), "cluster-changed", "--cluster-id "+successor)

	t.Log("while its host cannot be read, a watcher waits and a person is asked")
	fence := filepath.Join(l.dataDir("cp1")+".quorate", "fence.json")
	readable, err := os.ReadFile(fence)
	must(t, err)
	must(t, os.WriteFile(fence, []byte("unreadable"), 0o600))
	plan := l.plan(second...)
	l.same("the plan", planned(plan), each("etcd.start", "cp2", "cp3"))
	if l.problem(plan.Warnings, "successor-unknown", ""); !plan.Steps[0].Disruptive {
		t.Fatal("the cold start is not disruptive")
	}
	done, events = l.change(3, "apply", second...)
	l.same("steps with --yes alone", done, nil)
	l.mentions(fmt.Sprint(events), "successor-unknown", "--no-successor cp1")
	w := l.watch(report.RoleActive, second...)
	w.until("the watcher to leave the start to a person", func(status report.WatchStatus) bool {
		return slices.ContainsFunc(status.Problems, func(p report.Problem) bool {
			return p.Code == "quorum-lost" && strings.Contains(p.Message, "a watcher does not start them: the host of cp1 ")
		})
	})
	w.turns(4)
	w.began()
	w.stop()

	t.Log("the remedy leads to the successor")
	must(t, os.WriteFile(fence, readable, 0o600))
	l.change(0, "accept", append(second, "--cluster-id", successor)...)
	l.change(0, "apply", second...)
	l.same("the cluster", []string{l.clusterID("cp2")}, []string{successor})

	t.Log("a host that is merely dead is named")
	l.kill("cp1", "cp2", "cp3")
	l.away("cp1")
	done, _ = l.change(3, "apply", append(second, "--no-successor", "cp1")...)
	slices.Sort(done)
	l.same("steps", done, each("etcd.start", "cp2", "cp3"))
}
