package acceptance

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestPeerURLsThatLeadNowhereMoveOnlyOneMember(t *testing.T) {
	etcdtest.VariantOf(t, "TestAPeerPortThatIsClosedBetweenTheMembersCostsNoQuorum")
	t.Parallel()
	l := running(t, 3)
	l.lead("cp3")
	l.minReady = timeToDial
	for _, n := range l.nodes {
		n.etcd = fmt.Sprintf(`peerURLs: ["http://127.0.0.1:%d"], listenPeerURLs: [%q]`, l.port(), n.peerURL())
	}
	done, events := l.change(3, "apply")
	l.same("steps", done, []string{"member.update cp1", "etcd.restart cp1", "member.update cp1"})
	l.mentions(fmt.Sprint(events), "does not reach cp1 at its peer URL")
	l.writeKey()

	for _, n := range l.nodes {
		n.etcd = ""
	}
	l.converge()
}

func TestAFailedRestartIsTakenBackAndEndsTheRoll(t *testing.T) {
	etcdtest.VariantOf(t, "TestAMemberThatEndsWithinMinReadyIsTheOnlyOneToGetTheChange")
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			l := running(t, size)
			l.lead(l.wanted()[size-1])
			l.extra = fatalSetting
			for name, n := range l.nodes {
				n.etcd = fmt.Sprintf(`name: "new-%s"`, name)
			}
			done, events := l.change(3, "apply")
			l.same("steps", done, []string{"etcd.start cp1"})
			l.mentions(fmt.Sprint(events), "NO_SUCH_AGE", "as it ran before")
			status := l.status(report.Degraded)
			if status.Serving != size {
				t.Fatalf("want every member serving:\n%s", status)
			}
			l.mentions(status.Cause.Summary, "cp1 failed with the configuration in the files, and was rolled back; ", "NO_SUCH_AGE")
			l.extra = ""
			l.converge(each("etcd.restart", l.wanted()...)...)
		})
	}
}

func TestAnAdoptedClusterChangesItsVersionOnlyOpenly(t *testing.T) {
	t.Parallel()
	t.Run("by one minor version", func(t *testing.T) {
		t.Parallel()
		l := newLab(t, 1)
		l.declareDirs()
		l.handProgram = []string{etcdtest.Binary(t, "3.6")}
		l.byHand("theirs", "cp1")
		l.mentions(l.plan().String(), "etcd.restart", "goes from etcd 3.6.", "only the settings in the files")
		l.extra = fmt.Sprintf("etcd: binary: %q", l.handProgram[0])
		l.converge()
		l.extra = ""
		l.mentions(l.run(0, "stop", "--yes").stdout, "its version (3.6.")
		l.same("steps", planned(l.plan()), []string{"etcd.start cp1", snapshotStep, "etcd.restart cp1"})
		l.mentions(l.plan().String(), "started as it ran before", "goes from etcd 3.6.")

		t.Log("without the record that stop has left, the start itself changes the version")
		must(t, os.Remove(l.dataDir("cp1")+".quorate/config.json"))
		if step := l.plan().Steps[0]; !step.Disruptive {
			t.Fatalf("got %+v", step)
		}
		l.mentions(l.plan().Steps[0].Reason, "goes from etcd 3.6.", "only the settings in the files")
	})
	t.Run("by more, when only its data tells", func(t *testing.T) {
		t.Parallel()
		l := newLab(t, 1)
		l.declareDirs()
		l.handProgram = []string{etcdtest.Binary(t, "3.5")}
		pids, stop := l.byHand("theirs", "cp1")
		l.writeKey()
		l.shutDown(pids[0], "cp1")
		stop()
		l.obey(l.blocked("datadir-foreign", "cp1"), "quorate accept")
		l.mentions(l.blocked("binary-unusable", "cp1").Remedy, "etcd 3.5")
		l.extra = fmt.Sprintf("etcd: binary: %q", l.handProgram[0])
		l.converge("etcd.start cp1")
	})
}

// shutDown ends an etcd gracefully, so that its database is written out.
func (l *lab) shutDown(pid int, name string) {
	l.Helper()
	process, err := os.FindProcess(pid)
	must(l, err)
	must(l, process.Signal(os.Interrupt))
	_, err = process.Wait()
	must(l, err)
	if !exists(l.dataDir(name) + "/member/snap/db") {
		l.Fatal("it left no database")
	}
}

func TestStopRefusesWhileTheDataExistsOnlyInTheProcesses(t *testing.T) {
	t.Parallel()
	l := running(t, 3)
	l.wipe("cp2", "cp3")
	l.mentions(l.run(3, "stop", "--yes").stdout, "unsafe-restart")
	l.converge(slices.Concat([]string{snapshotStep, "member.remove cp2", "etcd.clear cp2"}, joins("cp2"), []string{"member.remove cp3", "etcd.clear cp3"}, joins("cp3"))...)
	l.change(0, "stop")
}

func TestOneAcceptIsEnoughForAStoppedClusterOfWhichNothingIsKnown(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.declareDirs()
	l.bootstrap()
	l.change(0, "stop")
	must(t, os.Remove(l.state+"/memory.json"))
	must(t, os.RemoveAll(l.dataDir("cp1")+".quorate"))
	l.obey(l.blocked("datadir-foreign", "cp1"), "quorate accept")
	l.converge("etcd.start cp1")
}

// This is the case of --force-new-cluster in docs/runbooks/restore-by-hand.md.
func TestRecoveryByHand(t *testing.T) {
	etcdtest.VariantOf(t, "TestAClusterThatWasReplacedByHandMustBeAccepted")
	t.Parallel()
	l := running(t, 3)
	l.lead("cp1")
	l.writeKey()
	l.checkKeys()
	l.change(0, "stop")
	l.wipe("cp2", "cp3")
	l.mentions(l.blocked("quorum-lost", "").Remedy, "--force-new-cluster")

	l.handProgram = []string{etcdtest.Quorate(t), "builtin-etcd", "--force-new-cluster"}
	l.byHand("ignored", "cp1")
	l.converge(slices.Concat(each("etcd.clear", "cp2", "cp3"), joins("cp2"), joins("cp3"))...)
	l.change(0, "stop")
	l.converge(each("etcd.start", "cp1", "cp2", "cp3")...)
}

func TestAnAdoptedMemberMovesToTLSOnlyWhenTheFilesChange(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.declareDirs()
	cp1 := l.nodes["cp1"]
	l.byHand("theirs", "cp1")
	plainHosts, plainNode := l.hosts, *cp1
	l.withIssuer()
	cp1.client, cp1.etcd = l.port(), fmt.Sprintf("peerURLs: [%q]", plainNode.peerURL())
	secureHosts, secureNode := l.hosts, *cp1

	t.Log("files that ask for TLS from the start are not served over the plain URL that it advertises")
	l.mentions(l.problem(l.status(report.Unavailable).Problems, "tls-mismatch", "cp1").Message, "plain http")

	l.hosts, *cp1 = plainHosts, plainNode
	l.converge()
	l.hosts, *cp1 = secureHosts, secureNode
	l.converge("certificate.issue", "certificate.issue cp1", "etcd.restart cp1")
	if urls := l.status(report.Healthy).Members[0].ClientURLs; !slices.Equal(urls, []string{cp1.clientURL()}) {
		t.Fatalf("it serves at %q", urls)
	}
}

func TestABootstrapThatWasInterruptedAndFailedCanBeResumed(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	gate := l.root + "/bin/etcd"
	// It fails only once the run that started it is gone.
	must(t, os.WriteFile(gate, []byte(`#!/bin/sh
[ "$1" != --version ] || exec quorate builtin-etcd --version
until [ -e "$0.open" ]; do sleep 0.05; done
exec quorate builtin-etcd "$@"
`), 0o700))
	l.extra = fmt.Sprintf(`etcd: {binary: %q, settings: "election-timeout": 1}`, gate)
	apply := l.applyUntil(report.Waiting, "etcd.start cp1")
	etcdtest.Eventually(t, "the last member to be launched", func() bool { return exists(records.FolderOf(l.dataDir("cp3")).PIDFile()) })
	apply.end(os.Interrupt)
	must(t, os.WriteFile(gate+".open", nil, 0o600))
	l.awaitExit("cp1", "cp2", "cp3")

	l.extra = ""
	l.converge(slices.Concat(each("etcd.clear", "cp1", "cp2", "cp3"), each("etcd.start", "cp1", "cp2", "cp3"))...)
}

func TestAStrangersEtcdWhoseDataWasDeletedBlocksAJoin(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.member("cp2")
	_, stop := l.byHand("another", "cp2")
	l.wipe("cp2")
	l.mentions(l.blocked("process-unknown", "cp2").Remedy, "stop and disable")
	stop()
	l.converge(joins("cp2")...)
}

func TestAHostThatCannotBeMarkedHoldsNoRepairUp(t *testing.T) {
	t.Parallel()
	l := running(t, 3)
	records := l.dataDir("cp1") + ".quorate"
	must(t, errors.Join(os.Remove(records+"/marker.json"), os.Remove(records+"/lock"), os.Symlink(l.root+"/no/such/file", records+"/lock")))
	l.kill("cp3")
	l.mentions(l.run(0, "apply", "--yes").String(), "done     etcd.start cp3", "marker could not be written")
	must(t, os.Remove(records+"/lock"))
	l.converge()
	if !exists(records + "/marker.json") {
		t.Fatal("the next apply did not mark it")
	}
}
