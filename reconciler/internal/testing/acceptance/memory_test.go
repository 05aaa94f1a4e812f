package acceptance

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestEitherCopyOfTheMemoryIsEnough(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.withSubnets("openshift4", 2)
	l.converge(each("subnet.allocate", "cp1", "w1", "w2")...)
	mirror, _ := l.get("cp1", "/quorate/")
	restores := func() {
		t.Helper()
		cidr := l.subnetOf("w1")
		l.deletePrefix(hostSubnets + "w1")
		l.converge("subnet.restore w1")
		if got := l.subnetOf("w1"); got != cidr {
			t.Fatalf("w1 has %s, and had %s", got, cidr)
		}
	}

	l.deletePrefix("/quorate/")
	restores()
	again, _ := l.get("cp1", "/quorate/")
	l.same("keys", slices.Sorted(maps.Keys(again)), slices.Sorted(maps.Keys(mirror)))

	path := filepath.Join(l.state, "memory.json")
	must(t, os.WriteFile(path, []byte(`{"formatVersion": 1, "clus`), 0o600))
	l.mentions(l.run(1, "apply", "--yes").stderr, path, "Move the file away")
	must(t, os.Remove(path))
	restores()

	t.Log("another state folder learns it all from etcd, and this one then learns from that")
	l.flags = []string{"--state-dir", l.root + "/second"}
	l.nodes["w3"] = &node{address: "192.0.2.3"}
	l.converge("subnet.allocate w3")
	l.flags = nil
	l.deletePrefix(hostSubnets + "w3")
	l.converge("subnet.restore w3")
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.member("cp2")
	newer := func(stored string) string {
		return strings.Replace(stored, `"formatVersion":1`, `"formatVersion":2`, 1)
	}

	path := filepath.Join(l.state, "memory.json")
	stored, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(newer(string(stored))), 0o600))
	l.mentions(l.run(1, "apply", "--yes").stderr, path, "format version 2", "newer Quorate")
	must(t, os.WriteFile(path, stored, 0o600))

	mirror, _ := l.get("cp1", "/quorate/")
	l.put("/quorate/cluster", newer(mirror["/quorate/cluster"]))
	_, before := l.get("cp1", "/quorate/")
	l.mentions(l.run(1, "apply", "--yes").stderr, "/quorate/cluster", "format version 2")
	if _, after := l.get("cp1", "/quorate/"); after != before {
		t.Fatal("it wrote to etcd")
	}
}

func TestReadingCommandsWriteNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	read := func() {
		t.Helper()
		l.plan()
		l.finish(l.command("status"))
		l.mentions(l.run(0, "observe").stdout, `"formatVersion": 1`, `"observedAt"`)
	}
	must(t, os.RemoveAll(l.state))
	read()
	if exists(l.state) {
		t.Fatal("they created the state folder")
	}

	l.bootstrap()
	l.withSubnets("openshift4", 1)
	l.member("cp2")
	_, revision := l.get("cp1", "/test/")
	memory, err := os.ReadFile(l.state + "/memory.json")
	must(t, err)
	read()
	after, err := os.ReadFile(l.state + "/memory.json")
	must(t, err)
	if _, now := l.get("cp1", "/test/"); now != revision || string(after) != string(memory) || exists(l.dataDir("cp2")+".quorate") {
		t.Fatal("they wrote something")
	}
}

func TestBadFilesChangeNothingAndTheLastGoodOnesStillServe(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	revision := l.checkKeys()
	for _, bad := range []struct{ file, content, want string }{
		{"more.cue", "", "more.cue"},
		{"more.cue", "nodes: {\n\tw1: {address: \"192.0.2.1\"\n", "more.cue:2:"},
		{"more.cue", "\nnodes: w1: addrezs: \"192.0.2.1\"\n", "more.cue:2:12: nodes.w1.addrezs"},
		{"rack_test.cue", `nodes: w1: address: "192.0.2.1"`, "rack_test.cue"},
	} {
		path := filepath.Join(l.dir, bad.file)
		must(t, os.WriteFile(path, []byte(bad.content), 0o600))
		l.mentions(l.run(1, "apply", "--yes", "--prune").stderr, bad.want, "nothing was changed")
		must(t, os.Remove(path))
	}
	if l.checkKeys() != revision {
		t.Fatal("it wrote to etcd")
	}

	must(t, os.RemoveAll(l.dir))
	l.kill("cp1")
	if out := l.finish(l.process(etcdtest.Quorate(t), "apply", "--cluster", "lab", "--state-dir", l.state, "--yes")); out.exit != 0 {
		t.Fatal(out)
	}
	l.checkKeys()
}

func TestAStateFolderCanBeMoved(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.change(0, "stop")
	must(t, os.Rename(l.state, l.root+"/moved"))
	l.state = l.root + "/moved"
	l.converge("etcd.start cp1")
}

func TestOneWriter(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.stallJoin("cp2")
	first := l.applyUntil(report.Waiting, "etcd.start cp2")
	holder := fmt.Sprintf("`quorate apply` (process %d", first.Process.Pid)

	l.mentions(l.run(1, "apply", "--yes").stderr, "state folder", holder)
	l.mentions(l.run(1, "stop", "--yes", "--state-dir", l.root+"/second").stderr, "the cluster is locked", holder)
	l.status(report.Degraded)

	t.Log("after kill -9, the same state folder takes over without a wait")
	first.end(syscall.SIGKILL)
	l.retire("cp2")
	done, events := l.change(0, "apply")
	l.same("steps", done, []string{"member.remove cp2", "etcd.clear cp2"})
	if slices.ContainsFunc(events, func(e report.Event) bool { return e.Action == "cluster.lock" }) {
		t.Fatalf("it waited for the lock: %v", events)
	}
	l.settled()

	t.Log("another state folder waits for the lease to expire")
	l.nodes["cp2"].state = ""
	l.applyUntil(report.Waiting, "etcd.start cp2").end(syscall.SIGKILL)
	l.retire("cp2")
	l.change(0, "apply", "--state-dir", l.root+"/second")
	l.settled()
}

func TestInterruptStopsCleanly(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.stallJoin("cp2")
	out := l.applyUntil(report.Waiting, "etcd.start cp2").end(os.Interrupt)
	if out.exit != 1 {
		t.Fatalf("exit %d:\n%s", out.exit, out)
	}
	l.mentions(out.String(), "interrupted after 1 step", "Run the command again", `"result":"failed"`)
	if lock, _ := l.get("cp1", "/quorate/lock"); len(lock) > 0 {
		t.Fatalf("the lock is still held: %v", lock)
	}
	delete(l.nodes, "cp2")
	l.converge("member.remove cp2", "etcd.clear cp2")
}

func TestApplyResumesAfterAKillAtEveryStep(t *testing.T) {
	etcdtest.VariantOf(t, "TestRunningAgainAfterACrashConverges")
	t.Parallel()
	l := newLab(t, 3)
	crash := func(result report.Result, step string) {
		t.Helper()
		l.applyUntil(result, step).end(syscall.SIGKILL)
	}
	crash(report.Done, "cluster.bootstrap")
	l.change(0, "apply")
	l.settled()

	// A kill lands a little after the event, so each round is given its own member to replace.
	for i, at := range []struct {
		result report.Result
		action string
		onOld  bool
	}{
		{report.Done, "member.add", false},
		{report.Started, "etcd.start", false},
		{report.Started, "member.promote", false},
		{report.Started, "member.remove", true},
		{report.Started, "datadir.quarantine", true},
	} {
		old, fresh := fmt.Sprintf("cp%d", i+1), fmt.Sprintf("cp%d", i+4)
		id := l.id(old)
		l.retire(old)
		l.member(fresh)
		if at.onOld {
			crash(at.result, label(at.action, old))
		} else {
			crash(at.result, label(at.action, fresh))
		}
		l.change(0, "apply")
		l.settled()
		l.quarantined(old, id)
	}
}

func TestARetiredNodeThatIsForgottenKeepsItsOneDataDir(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.bootstrap()
	l.retire("cp2")
	l.change(0, "apply")
	l.change(0, "forget", "--node", "cp2")
	for _, verb := range []string{"apply", "destroy", "purge"} {
		l.change(0, verb)
	}
	var paths []string
	for _, dir := range l.status(report.Unavailable).DataDirs {
		paths = append(paths, dir.Path)
	}
	l.same("the data dirs", paths, []string{l.dataDir("cp1"), l.dataDir("cp2")})
}
