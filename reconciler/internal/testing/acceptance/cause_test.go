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

func (w *watcher) awaitCause(kind report.CauseKind) report.Cause {
	w.l.Helper()
	return *w.until("a cause of the kind "+string(kind), func(s report.WatchStatus) bool {
		return s.Cause != nil && s.Cause.Kind == kind && !s.Cause.Since.IsZero()
	}).Cause
}

func TestStatusLeadsWithTheCauseAndAnOutageLeavesATrace(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often)
	l.extra = smallQuota
	l.bootstrap()
	leads := func(health report.Health, start string) {
		t.Helper()
		if text := l.status(health).String(); !strings.HasPrefix(text, start) {
			t.Fatalf("want %q at the start of:\n%s", start, text)
		}
	}
	l.member("cp4")
	leads(report.Degraded, "Degraded: the files ask for a change that is not done yet, beginning with member.add cp4.\n")
	delete(l.nodes, "cp4")

	t.Log("a dead member, while the watcher may not start it")
	w := l.watch(report.RoleActive)
	l.run(0, "pause", "--reason", "disk swap on cp2")
	paused := w.until("the pause", func(s report.WatchStatus) bool { return s.Role == report.RolePaused }).Watchers[0]
	if !paused.RoleSince.After(paused.Since) {
		t.Fatalf("the role is as old as the watcher: %+v", paused)
	}
	before := time.Now()
	l.kill("cp3")
	cause := w.awaitCause(report.CauseMember)
	if cause.Node != "cp3" || cause.Since.Before(before.Add(-5*time.Second)) {
		t.Fatalf("got %+v", cause)
	}
	status := l.statusUntil("the start", func(s report.Status) bool { return s.Cause != nil && !s.Cause.Since.IsZero() })
	l.mentions(strings.SplitN(status.String(), "\n", 2)[0], "Degraded since "+status.Cause.Since.Format(time.RFC3339), "cp3 is stopped")
	l.mentions(l.problem(status.Problems, "step-pending", "cp3").Remedy, "paused the watchers at", ": disk swap on cp2. First", "quorate resume")
	l.run(0, "resume")
	w.awaitHealthy()
	w.stopWhenIdle()
	w = l.watch(report.RoleActive)
	if timeline := w.status().Timeline; !slices.ContainsFunc(timeline, func(p report.Period) bool { return p.Node == "cp3" && p.Until.After(p.Since) }) {
		t.Fatalf("after a restart, the timeline is %+v", timeline)
	}
	l.mentions(l.run(0, "history").stdout, "Degraded: cp3 is", "this has ended: cp3 is")

	t.Log("NOSPACE")
	l.fillQuota()
	if cause := w.awaitCause(report.CauseAlarm); cause.Node == "" {
		t.Fatalf("the cause names no member: %+v", cause)
	}
	deep := l.run(3, "status", "--deep").stdout
	if l.mentions(deep, "  refused  ", "until its alarm is cleared"); strings.Contains(deep, " \n") {
		t.Fatalf("a line ends in a space:\n%s", deep)
	}
	lines := strings.Split(l.status(report.Degraded).String(), "\n")
	l.mentions(lines[0], "NOSPACE", "refuses writes")
	if !strings.HasSuffix(lines[1], "3 of 3 voters serving reads, but etcd refuses every write") {
		t.Fatalf("got %q", lines[1])
	}
}

func TestARollingChangeIsOnePeriodAndStatusKnowsWhatTheWatcherWaitsFor(t *testing.T) {
	etcdtest.VariantOf(t, "TestStatusLeadsWithTheCauseAndAnOutageLeavesATrace")
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often)
	l.bootstrap()
	w := l.watch(report.RoleActive)
	l.extra = `etcd: settings: "snapshot-count": 9000`
	l.write()
	w.until("the change", func(s report.WatchStatus) bool { return len(s.Timeline) > 0 })
	timeline := w.awaitHealthy().Timeline
	if len(timeline) != 1 || timeline[0].Kind != report.CauseChange {
		t.Fatalf("got %+v", timeline)
	}
	l.mentions(timeline[0].Summary, "etcd.restart cp1", "etcd.restart cp2", "etcd.restart cp3")
	w.stopWhenIdle()

	t.Log("a member that has lost its data")
	l.kill("cp3")
	l.wipe("cp3")
	waiting := l.watch(report.RoleActive).awaitProblem("repair-pending", "cp3")
	status := l.statusUntil("the watcher's problem", func(s report.Status) bool { return slices.Contains(s.Problems, waiting) })
	if strings.Contains(status.String(), "[step-pending]") {
		t.Fatalf("got:\n%s", status)
	}
}

func TestRefusedFilesAreSaidToBeRefused(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.policy(often)
	l.bootstrap()
	kept, err := os.Stat(filepath.Join(l.state, "files.json"))
	must(t, err)
	sentence := "the new files were refused; those loaded at " + kept.ModTime().UTC().Format(time.RFC3339) + " stay in force"
	mistake := filepath.Join(l.dir, "mistake.cue")
	must(t, os.WriteFile(mistake, []byte("defrag: minWastePercent: 101"), 0o600))

	w := l.watch(report.RoleActive, "--state-dir", l.state)
	l.mentions(w.await(report.Started, "source.load").Message, "the last good files")
	l.mentions(w.await(report.Failed, "source.load").Message, sentence, "101")
	if cause := w.awaitCause(report.CauseFiles); cause.Summary != sentence {
		t.Fatalf("got %+v", cause)
	}
	byName := []string{"status", "--cluster", "lab", "--state-dir", l.state}
	l.mentions(l.quorate(3, byName...).stdout, sentence+".\nCluster lab", "[source-invalid]")

	must(t, os.WriteFile(mistake, []byte("defrag: minWastePercent: 102"), 0o600))
	l.mentions(w.await(report.Failed, "source.load").Message, "102")
	must(t, os.Remove(mistake))
	w.awaitHealthy()
	l.quorate(0, byName...)
	var loads []string
	for _, r := range l.history() {
		if r.Action == "source.load" {
			loads = append(loads, string(r.Result))
		}
	}
	l.same("the records of the files", loads, []string{"started", "failed", "failed", "waiting"})
}
