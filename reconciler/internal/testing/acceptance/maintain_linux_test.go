package acceptance

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func (l *lab) leaderIn(status report.Status) string {
	return status.Members[slices.IndexFunc(status.Members, func(m report.Member) bool { return m.Leader })].Node
}

// noteRuns makes maintain run a script after it has noted the node and the arguments. In the script, $0 is the lab's root.
// The function that it returns gives the lines that were noted.
func (l *lab) noteRuns(script string, args ...string) (noted func() []string) {
	l.hostCommand = append([]string{"sh", "-c", `printf '%s\n' "$QUORATE_NODE" "$@" >>"$0/runs"; ` + script, l.root}, args...)
	return func() []string {
		text, _ := os.ReadFile(filepath.Join(l.root, "runs"))
		return strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
	}
}

func TestMaintainStopsAtTheFirstFailureAndResumes(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.found()
	l.lead("cp1")
	check := l.underLoad()

	t.Log("a mistyped command stops no member")
	pid := l.pid("cp2")
	l.hostCommand = []string{"apt-get upgrade"}
	if l.mentions(l.run(3, "maintain", "--yes").stdout, `no program "apt-get upgrade"`, "sh -c"); l.pid("cp2") != pid {
		t.Fatal("cp2 was restarted")
	}

	noted := l.noteRuns(`[ "$QUORATE_NODE" != cp3 ] || [ -e "$0/mended" ] || { echo "no room" >&2; exit 7; }`)
	out := l.run(3, "maintain", "--yes")
	l.mentions(out.stdout, "maintain-failed", "status 7", "no room")
	l.same("hosts", noted(), []string{"cp2", "cp3"})
	l.problem(l.status(report.Healthy).Warnings, "maintain-failed", "cp3")

	must(t, os.WriteFile(filepath.Join(l.root, "mended"), nil, 0o600))
	done, _ := l.change(0, "maintain")
	l.same("steps", done, slices.Concat(turnOf("cp3"), turnOf("cp1")))
	if warnings := l.status(report.Healthy).Warnings; len(warnings) > 0 {
		t.Fatalf("status still warns: %v", warnings)
	}

	t.Log("the arguments stay text, and reach neither etcd nor the memory")
	must(t, os.Remove(filepath.Join(l.root, "runs")))
	args := []string{"$(touch hacked)", "it's; `id` *", "--yes", "", "hunter2 é\\n"}
	noted = l.noteRuns("", args...)
	l.change(0, "maintain", "--node", "cp2")
	l.same("arguments", noted(), append([]string{"cp2"}, args...))
	if stored, _ := l.get("cp1", "/quorate/maintain"); len(stored) != 1 || strings.Contains(stored["/quorate/maintain"], "hunter2") {
		t.Fatalf("etcd has %q", stored)
	}
	check()
	l.settled()
}

func TestWatchersLeaveANodeAloneThatAKilledMaintainHolds(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often)
	l.declareDirs()
	l.found()
	w := l.watch(report.RoleActive, l.secondHost()...)
	noted := l.noteRuns(`until [ -e "$0/go" ] || ! [ -d "$0" ]; do sleep 0.05; done`)
	if !l.killAt(killOnce(report.Started, "host.await cp2"), "maintain", "--node", "cp2") {
		t.Fatal("maintain was not killed")
	}
	l.mentions(w.awaitProblem("node-maintenance", "cp2").Remedy, "--cancel")
	w.turns(3)
	w.began()
	if status := l.status(report.Degraded); !status.Members[1].Maintenance || status.Members[1].Alive {
		t.Fatalf("want cp2 stopped and in maintenance:\n%s", status)
	}

	l.hostCommand = nil
	l.mentions(l.run(3, "maintain", "--check", "--node", "cp3").stdout, "quorum-at-risk", "cp2")
	l.mentions(l.run(3, "maintain", "--check", "--node", "cp2").stdout, "maintain-unfinished")

	t.Log("after a cancel, status and the watcher say that the command still runs")
	l.change(0, "maintain", "--cancel")
	l.mentions(w.awaitProblem("member-unstartable", "cp2").Message, "still runs")
	l.mentions(l.problem(l.status(report.Degraded).Problems, "member-unstartable", "cp2").Remedy, "maintain.log")
	must(t, os.WriteFile(filepath.Join(l.root, "go"), nil, 0o600))
	etcdtest.Eventually(t, "the command to end", func() bool { return exists(l.dataDir("cp2") + ".quorate/maintain.status") })
	w.stop()
	l.change(0, "apply")
	l.same("hosts", noted(), []string{"cp2"})

	l.mentions(l.run(0, "maintain", "--check", "--node", "cp3").stdout, "can spare cp3")
	l.run(3, "maintain", "--check", "--node", "cp3", "--node", "cp1")
	l.mentions(l.run(1, "maintain", "--check", "--node", "cp9").stderr, "cp1, cp2, cp3")
}

func TestEachHostGetsTheCommandOnceAlthoughMaintainIsKilledAtEveryStep(t *testing.T) {
	etcdtest.VariantOf(t, "TestRunningAgainAfterACrashConverges")
	t.Parallel()
	for _, members := range []int{1, 3} {
		l := newLab(t, members)
		l.found()
		noted := l.noteRuns("")
		l.killAtEveryStep("maintain")
		l.same("hosts", slices.Sorted(slices.Values(noted())), l.wanted())
		l.settled()
	}
}

func TestMaintainLeavesAStoppedClusterStopped(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.found()
	l.mentions(l.run(3, "maintain", "--check", "--node", "cp1").stdout, "the cluster is down meanwhile")
	l.change(0, "stop")
	l.hostCommand = []string{"true"}
	l.mentions(l.run(3, "maintain", "--yes").stdout, "watch-held")
	l.mentions(l.problem(l.status(report.Unavailable).Problems, "quorum-lost", "").Message, "stopped the cluster at")
}

func killOnce(result report.Result, step string) func(report.Event) (time.Duration, bool) {
	return func(e report.Event) (time.Duration, bool) {
		return 0, e.Result == result && label(e.Action, e.Node) == step
	}
}
