package acceptance

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

func (l *lab) releaseFolder(p packed) string {
	return filepath.Join(l.state, "bin", "etcd-v"+p.version)
}

// failsToInstall applies, checks that nothing was installed or left behind, and returns the cause.
func (l *lab) failsToInstall() string {
	l.Helper()
	done, events := l.change(3, "apply")
	left, err := os.ReadDir(filepath.Join(l.state, "bin"))
	if must(l, err); len(done) > 0 || len(left) != 1 {
		l.Fatalf("apply did %q, and left %v beside the builtin etcd", done, left)
	}
	blockers := world.Filter(events, func(e report.Event) bool { return e.Action == "apply.blocked" })
	if len(blockers) != 1 || blockers[0].Code != "step-failed" {
		l.Fatalf("want one blocker for the one cause, got %v", blockers)
	}
	return blockers[0].Message
}

func TestAReleaseIsInstalledOnlyWithItsChecksum(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	good := l.pack("3.7")
	mislabelled, absent, wrong := good, good, good
	mislabelled.version, absent.version, wrong.sha256 = "3.7.900", "3.7.901", strings.Repeat("ab", 32)
	m := l.serveReleases(good, mislabelled)

	l.extra = fmt.Sprintf("etcd: release: {version: %q, url: %q}", good.version, m.url+"?token=hunter2")
	plan := l.plan()
	if l.problem(plan.Warnings, "release-unverified", ""); m.downloads() > 0 || exists(filepath.Join(l.state, "releases")) {
		t.Fatal("plan has downloaded the release")
	}
	cause := l.failsToInstall()
	if l.mentions(cause, good.sha256, "etcd.release.sha256."+runtime.GOARCH); strings.Contains(plan.String()+cause, "hunter2") {
		t.Fatalf("the URL's token is shown:\n%s\n%s", plan, cause)
	}
	for _, tc := range []struct {
		archive packed
		says    []string
	}{{wrong, []string{good.sha256, wrong.sha256}}, {absent, []string{"404", "etcd.release.version"}}, {mislabelled, []string{good.version, "not version 3.7.900"}}} {
		l.extra = "etcd: " + m.field(tc.archive)
		l.mentions(l.failsToInstall(), tc.says...)
	}

	t.Log("plan finds that a file is missing")
	l.extra = fmt.Sprintf("etcd: release: {version: %q, file: %q, sha256: %s: %q}", good.version, filepath.Join(l.root, "etcd-{arch}.tar.gz"), runtime.GOARCH, good.sha256)
	if l.mentions(l.blocked("binary-unusable", "").Message, "etcd.release.file", "etcd-"+runtime.GOARCH+".tar.gz"); len(l.plan().Blocked) != 1 {
		t.Fatal(l.plan())
	}

	t.Log("one download serves every host")
	must(t, os.RemoveAll(filepath.Join(l.state, "releases")))
	before := m.downloads()
	l.extra = "etcd: " + m.field(good)
	l.converge("etcd.install cp1", "etcd.install cp2", "cluster.bootstrap", "etcd.start cp1", "etcd.start cp2")
	if n := m.downloads() - before; n != 1 {
		t.Fatalf("the archive was downloaded %d times", n)
	}
	for _, tool := range []string{"etcdctl", "etcdutl"} {
		l.mentions(l.finish(l.process(filepath.Join(l.releaseFolder(good), tool))).stdout, tool)
	}

	t.Log("a checksum that is edited afterwards stops nothing, and is reported")
	l.extra = "etcd: " + m.field(wrong)
	l.mentions(l.problem(l.status(report.Healthy).Warnings, "release-unverified", "cp1").Message, good.sha256)
}

func TestAnInstallDeletesTheReleasesThatNothingNeeds(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	old, next := l.pack("3.6"), l.pack("3.7")
	m := l.serveReleases(old)
	l.extra = "etcd: " + m.field(old)
	l.found()

	t.Log("a failed install is one blocker in a running cluster too")
	l.extra = "etcd: " + m.field(next)
	_, events := l.change(3, "apply")
	if blockers := world.Filter(events, func(e report.Event) bool { return e.Action == "apply.blocked" }); len(blockers) != 1 {
		t.Fatalf("want one blocker, got %v", blockers)
	}

	sleep, err := exec.LookPath("sleep")
	must(t, err)
	plant := func(version string) string {
		folder := l.releaseFolder(packed{version: version})
		if out := l.finish(l.process("sh", "-ec", `mkdir "$1"; cp "$2" "$1/etcd"; : >"$1/$3"`, "sh", folder, sleep, runner.ArchiveRecord)); out.exit != 0 {
			t.Fatal(out)
		}
		return folder
	}
	unused, foreign, ofAnotherCluster := plant("3.5.901"), plant("3.5.902"), plant("3.5.903")
	must(t, os.Remove(filepath.Join(foreign, runner.ArchiveRecord)))
	other := exec.Command(filepath.Join(ofAnotherCluster, "etcd"), "3600")
	other.Args[0] = "sleep"
	must(t, other.Start())
	t.Cleanup(func() { _, _ = other.Process.Kill(), other.Wait() })

	t.Log("the member is down, so only its record says that its version is needed")
	l.kill("cp1")
	l.extra = "etcd: " + l.serveReleases(next).field(next)
	l.change(0, "apply")
	for folder, want := range map[string]bool{unused: false, foreign: true, ofAnotherCluster: true, l.releaseFolder(old): true, l.releaseFolder(next): true} {
		if exists(filepath.Join(folder, "etcd")) != want || exists(folder) != want {
			t.Errorf("whether %s should be kept is %t", folder, want)
		}
	}
}

func TestAnUpgradeByReleaseKeepsTheFormerVersionAndNeedsNoMirrorForARepair(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsTheTutorialForRealHostsDoesWhatItSays")
	t.Parallel()
	l := newLab(t, 3)
	old, next, skipped := l.pack("3.5"), l.pack("3.6"), l.pack("3.7")
	m := l.serveReleases(old)
	l.extra = "etcd: " + m.field(old)
	l.found()

	l.extra = "etcd: " + m.field(skipped)
	l.mentions(l.blocked("binary-unusable", "cp1").Remedy, "etcd.release")

	t.Log("the mirror lacks the next version, so nothing rolls, and a member that is down is started as it ran before")
	l.extra = "etcd: " + m.field(next)
	l.outOfLead("cp3")
	l.kill("cp3")
	done, _ := l.change(3, "apply")
	l.same("steps", done, []string{"etcd.start cp3"})

	file := filepath.Join(l.root, next.name())
	must(t, os.WriteFile(file, next.content, 0o600))
	l.extra = fmt.Sprintf("etcd: release: {version: %q, file: %q, sha256: %s: %q}", next.version, file, runtime.GOARCH, strings.ToUpper(next.sha256))
	l.lead("cp1")
	l.converge(slices.Concat(each("etcd.install", l.wanted()...), upgrading(each("etcd.restart", "cp2", "cp3", "cp1")...))...)
	if l.runsVersion("3.6", l.wanted()...); !exists(filepath.Join(l.releaseFolder(old), "etcd")) {
		t.Fatal("the former version is gone")
	}
}

func TestARecoveryInstallsTheReleaseOnHostsThatHaveNoEtcd(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	archive := l.pack("3.7")
	l.extra = "etcd: " + l.serveReleases(archive).field(archive)
	l.found()
	old := l.clusterID("cp1")
	l.run(0, "snapshot")
	l.kill("cp1")
	l.wipe("cp1")
	must(t, os.RemoveAll(l.releaseFolder(archive)))
	steps := planned(l.recoveryPlan())
	if done, _ := l.change(0, "recover"); steps[0] != "etcd.install cp1" || !slices.Equal(done, steps) {
		t.Fatalf("recover did %q, and its plan was %q", done, steps)
	}
	l.recovered(old)
}

// upgradeByRelease is an operation for the crash tests. Each node's release outranks the lab's binary, and has the same version.
func upgradeByRelease(l *lab) (check func()) {
	l.found()
	archive := l.pack(l.statusOf("cp1").Version[:len("3.x")])
	m := l.serveReleases(archive)
	for _, n := range l.nodes {
		n.etcd = m.field(archive)
	}
	return func() {
		for _, name := range l.wanted() {
			record := l.dataDir(name) + ".quorate/config.json"
			config, _ := os.ReadFile(record)
			if h := l.testHosts[name]; h != nil {
				config = []byte(h.ReadFile(record))
			}
			l.mentions(string(config), "/etcd-v"+archive.version+"/etcd")
		}
	}
}
