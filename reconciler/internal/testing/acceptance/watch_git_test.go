package acceptance

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate/quorate/reconciler/report"
)

// repository has the lab's folder for its work tree, and a remote for each management host.
type repository struct {
	*lab
	remote string
}

const author = "Test Author <author@example.com>"

func (l *lab) repository() repository {
	l.Helper()
	r := repository{l, filepath.Join(l.root, "remote.git")}
	r.git("init", "--quiet", "--initial-branch", "main")
	r.git("init", "--quiet", "--initial-branch", "main", "--bare", r.remote)
	return r
}

func (r repository) git(args ...string) string {
	r.Helper()
	cmd := r.process("git", slices.Concat([]string{"-C", r.dir, "-c", "user.name=Test Author", "-c", "user.email=author@example.com"}, args)...)
	cmd.Env = append(cmd.Env, "GIT_CONFIG_GLOBAL="+os.DevNull)
	out := r.finish(cmd)
	if out.exit != 0 {
		r.Fatal(out)
	}
	return strings.TrimSpace(out.stdout)
}

// push commits the work tree as it is, and returns the commit.
func (r repository) push() string {
	r.Helper()
	r.git("add", "--all")
	r.git("commit", "--quiet", "--allow-empty", "--message", "Change the cluster")
	r.git("push", "--quiet", "--force", r.remote, "main")
	return r.git("rev-parse", "HEAD")
}

// workers commits files with that many.
func (r repository) workers(n int) string {
	r.Helper()
	r.withSubnets("openshift4", n)
	r.write()
	return r.push()
}

// follow starts a watcher that fetches only when it is told to.
func (r repository) follow(role report.Role, args ...string) *watcher {
	r.Helper()
	return r.startWatcher(role, append([]string{"--git", r.remote, "--poll", "1h"}, args...)...)
}

func (w *watcher) awaitCommit(id string) {
	w.l.Helper()
	w.until("commit "+id, func(s report.WatchStatus) bool { return s.Source.Commit.ID == id })
}

func TestWatchFollowsARepository(t *testing.T) {
	t.Parallel()
	r := newLab(t, 1).repository()
	r.policy(often)
	first := r.workers(1)
	w := r.follow(report.RoleActive)

	t.Log("the bootstrap needs no checkout")
	r.obey(w.awaitProblem("cluster-missing", ""), "quorate apply --cluster lab")
	w.awaitHealthy()
	if record := r.history("--node", "cp1")[0]; record.Command != "apply" || record.Commit != first || record.Author != author {
		t.Fatalf("the bootstrap is recorded as %+v", record)
	}
	good := r.workers(2)
	w.signal(syscall.SIGHUP)
	w.await(report.Done, "subnet.allocate w2")
	w.until("the history", func(s report.WatchStatus) bool {
		return slices.ContainsFunc(s.History, func(h report.Record) bool { return h.Node == "w2" && h.Result == report.Done })
	})
	if records := r.history("--node", "w2"); len(records) != 2 || records[1].Commit != good || records[1].Author != author ||
		records[1].Command != "watch" || !strings.Contains(records[1].Reason, r.subnetOf("w2")) || records[1].Result != report.Done {
		t.Fatalf("the history of w2 is %+v", records)
	}

	t.Log("a bad commit, then no remote and a restart")
	must(t, os.WriteFile(filepath.Join(r.dir, "bad.cue"), []byte(`nodes: w2: rolle: "etcd"`), 0o600))
	r.push()
	w.signal(syscall.SIGHUP)
	r.mentions(w.awaitProblem("source-invalid", "").Message, "rolle")
	w.turns(1)
	status := decode[report.Status](r.lab, r.quorate(3, "status", "--cluster", "lab", "--state-dir", r.state, "-o", "json").stdout)
	r.mentions(r.problem(status.Problems, "source-invalid", "").Message, "the new files were refused", "rolle")
	must(t, os.Remove(filepath.Join(r.dir, "bad.cue")))
	good = r.push()
	w.signal(syscall.SIGHUP)
	w.awaitHealthy()
	w.kill()
	must(t, os.Rename(r.remote, r.remote+".away"))
	w = r.follow(report.RoleActive)
	w.awaitProblem("source-unreachable", "")
	w.awaitCommit(good)
	subnet := r.subnetOf("w2")
	r.deletePrefix(hostSubnets + "w2")
	r.awaitSubnet("w2", subnet)
	must(t, os.Rename(r.remote+".away", r.remote))

	t.Log("a commit for another state folder is a bad one, after a restart too")
	must(t, os.WriteFile(filepath.Join(r.dir, "cluster.cue"), []byte(strings.Replace(r.readFile(r.dir+"/cluster.cue"), `/state"`, `/elsewhere"`, 1)), 0o600))
	r.push()
	w.signal(syscall.SIGHUP)
	r.mentions(w.awaitProblem("source-invalid", "").Message, "cluster.stateDir")
	w.stop()
	w = r.follow(report.RoleActive)
	w.awaitProblem("source-invalid", "")
	w.awaitCommit(good)

	t.Log("a rewritten history")
	r.git("reset", "--quiet", "--hard", first)
	rewritten := r.workers(3)
	w.signal(syscall.SIGHUP)
	w.awaitProblem("history-rewritten", "")
	w.kill()
	w = r.follow(report.RoleActive)
	problem := report.Problem{Remedy: w.await(report.Failed, "source.load").Remedy}
	w.turns(2)
	r.mentions(r.run(1, "accept", "--commit", first, "--yes").stderr, "that is held is "+rewritten)
	r.mentions(r.run(1, "accept", "--commit", rewritten[:8]).stderr, "no terminal")
	if w.turns(2); r.hasSubnet("w3") {
		t.Fatal("it was applied unasked")
	}
	r.obey(problem, "quorate accept")
	w.await(report.Done, "subnet.allocate w3")
	w.awaitHealthy()
}

func TestAWatcherWithAnOlderCommitNeverActs(t *testing.T) {
	t.Parallel()
	r := newLab(t, 1).repository()
	r.policy(often)
	r.workers(1)
	r.change(0, "apply")
	if records := r.history("--node", "w1"); records[0].Commit != r.git("rev-parse", "HEAD") || records[0].Command != "apply" {
		t.Fatalf("apply recorded %+v", records)
	}
	mirror := r.remote + ".mirror"
	r.git("clone", "--quiet", "--bare", r.remote, mirror)
	first := r.follow(report.RoleActive)
	second := repository{r.lab, mirror}.follow(report.RoleStandby, r.secondHost()...)

	r.nodes["cp1"].more = "subnets: []"
	newer := r.workers(1)
	first.signal(syscall.SIGHUP)
	first.await(report.Done, "subnet.release cp1")
	first.stop()
	second.until("why it stands by", func(s report.WatchStatus) bool { return s.Source.Problem != nil && len(s.Watchers) == 1 })
	if status := second.turns(3); status.Role != report.RoleStandby || r.hasSubnet("cp1") {
		t.Fatalf("it went back to the older commit, as %s:\n%s", status.Role, status)
	}

	t.Log("nor does it have a person go back")
	r.mentions(second.awaitProblem("step-pending", "cp1").Remedy, "may be older")
	kept := append([]string{"--cluster", "lab", "-o", "json"}, r.secondHost()...)
	status := decode[report.Status](r.lab, r.quorate(3, append([]string{"status"}, kept...)...).stdout)
	r.mentions(r.problem(status.Problems, "step-pending", "cp1").Remedy, "may be older")
	warnings := func() []report.Problem {
		return decode[report.Plan](r.lab, r.quorate(0, append([]string{"plan"}, kept...)...).stdout).Warnings
	}
	r.mentions(r.problem(warnings(), "commit-behind", "").Remedy, newer[:12])
	r.mentions(r.quorate(3, append([]string{"apply", "--yes"}, kept...)...).stdout, "commit-behind", newer[:12])

	t.Log("nor does a watcher of the files that it has kept")
	second.stop()
	second = r.startWatcher(report.RoleStandby, append([]string{"--cluster", "lab"}, r.secondHost()...)...)
	r.mentions(second.awaitProblem("commit-behind", "").Message, newer[:12])
	second.turns(1)
	second.began()
	second.stop()
	second = repository{r.lab, mirror}.follow(report.RoleStandby, r.secondHost()...)

	r.git("push", "--quiet", mirror, "main")
	second.signal(syscall.SIGHUP)
	second.awaitCommit(newer)
	second.awaitRole(report.RoleActive)
	second.turns(1)
	second.began()
	if left := warnings(); len(left) > 0 {
		t.Fatal(left)
	}
}

func TestAWatcherFetchesBeforeItUndoesWhatAPersonHasApplied(t *testing.T) {
	t.Parallel()
	r := newLab(t, 1).repository()
	r.policy(often)
	r.nodes["cp1"].more = "subnets: []"
	r.workers(1)
	r.change(0, "apply")
	w := r.follow(report.RoleActive)
	// Each time, the watcher's own commit would release or allocate that subnet again.
	byHand := func(more string) string {
		r.nodes["cp1"].more = more
		commit := r.workers(1)
		r.change(0, "apply")
		return commit
	}
	leavesAlone := func(commit string) {
		t.Helper()
		w.awaitCommit(commit)
		w.awaitRole(report.RoleActive)
		w.turns(1)
		w.began()
	}
	leavesAlone(byHand(""))

	r.run(0, "pause")
	commit := byHand("subnets: []")
	r.run(0, "resume")
	leavesAlone(commit)

	w.stop()
	commit = byHand("")
	w = r.follow(report.RoleActive)
	leavesAlone(commit)
}

func TestAWatcherThatCannotFetchHandsOverToOneThatCan(t *testing.T) {
	t.Parallel()
	r := newLab(t, 1).repository()
	r.workers(1)
	r.change(0, "apply")
	mirror := r.remote + ".mirror"
	r.git("clone", "--quiet", "--bare", r.remote, mirror)
	first := repository{r.lab, mirror}.follow(report.RoleActive)
	second := r.follow(report.RoleStandby, r.secondHost()...)

	t.Log("the last commit that it has fetched is a bad one, and it cannot fetch the mend")
	bad := filepath.Join(r.dir, "bad.cue")
	must(t, os.WriteFile(bad, []byte(`nodes: w1: rolle: "etcd"`), 0o600))
	repository{r.lab, mirror}.push()
	first.signal(syscall.SIGHUP)
	first.awaitProblem("source-invalid", "")
	must(t, errors.Join(os.Remove(bad), os.RemoveAll(mirror)))
	r.workers(2)
	first.signal(syscall.SIGHUP)
	second.signal(syscall.SIGHUP)
	second.await(report.Done, "subnet.allocate w2")
	first.awaitRole(report.RoleStandby)
	first.began()
}

func TestOlderFilesNeverUndoACommitUnasked(t *testing.T) {
	t.Parallel()
	r := newLab(t, 1).repository()
	r.policy(often)
	r.declareDirs()
	r.workers(1)
	r.change(0, "apply")
	old := filepath.Join(r.root, "old")
	r.git("clone", "--quiet", r.remote, old)
	r.nodes["cp1"].more = "subnets: []"
	newer := r.workers(1)[:12]
	w := r.follow(report.RoleActive)
	w.await(report.Done, "subnet.release cp1")
	w.stopWhenIdle()
	refused := func(args ...string) {
		t.Helper()
		r.mentions(r.quorate(3, append(args, "--yes")...).stdout, "commit-behind", "--undo-commit "+newer)
	}

	t.Log("on this management host, and on another")
	for _, verb := range []string{"apply", "recover", "destroy"} {
		refused(verb, old)
	}
	refused(append([]string{"apply", old}, r.secondHost()...)...)
	refused("apply", old, "--undo-commit", "0123456")
	stale := r.startWatcher(report.RoleStandby, append([]string{old}, r.secondHost()...)...)
	r.mentions(stale.awaitProblem("commit-behind", "").Message, newer)
	stale.turns(1)
	stale.stop()
	if r.hasSubnet("cp1") {
		t.Fatal("the commit was undone")
	}

	t.Log("with etcd and git down, a new management host learns of the commit from the members' hosts")
	r.kill("cp1")
	must(t, os.RemoveAll(r.remote))
	refused("apply", old, "--state-dir", filepath.Join(r.root, "third"))
	r.quorate(0, "apply", "--yes", "--cluster", "lab", "--state-dir", r.state)

	t.Log("edits on top of the commit are applied, and can be again when their folder is broken")
	r.withSubnets("openshift4", 2)
	r.change(0, "apply")
	must(t, os.WriteFile(filepath.Join(r.dir, "bad.cue"), []byte("{"), 0o600))
	r.quorate(0, "apply", "--yes", "--cluster", "lab", "--state-dir", r.state)

	t.Log("a person who names the commit may undo it")
	r.quorate(3, "apply", old, "--yes", "--undo-commit", newer)
	if !r.hasSubnet("cp1") {
		t.Fatal("the older files were not applied")
	}
	if out := r.quorate(0, "apply", old, "--yes", "--prune"); strings.Contains(out.String(), "commit-behind") {
		t.Fatal(out)
	}
}
