package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/store/s3test"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// Each test here causes the symptoms of one page of docs/runbooks, and follows that page. Where the page leaves a step to its reader, the test takes the step.

func TestHostsRunbookForAMemberThatIsDown(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsBecomeAClusterAndOneThatDiesIsReplaced")
	t.Parallel()
	hosts := hostsOverSSH(t, 3, 4, "3.4")
	o := openRunbook(hosts.lab, "member-down.md")
	cp3 := o.testHosts["cp3"]
	o.substitute("ssh 192.0.2.13", "ssh -F "+hosts.group.SSHConfigFile+" "+cp3.Address)
	o.substitute("192.0.2.14", o.testHosts["cp4"].Address)
	cp3.Run("mount -t tmpfs -o size=256m tmpfs /var/lib/etcd")
	o.found()

	id := o.id("cp3")
	o.kill("cp3")
	o.runs(3, "status")
	o.runs(0, "apply")

	t.Log("a full disk")
	cp3.Run("head -c 256M /dev/zero >/var/lib/etcd/filler || true")
	etcdtest.Eventually(t, "cp3 to run out of space", func() bool {
		o.put("/load", strings.Repeat("x", 200_000))
		_, err := cp3.Try("journalctl -u etcd | grep -q 'no space left on device'")
		return err == nil
	})
	o.runs(3, "status")
	o.runs(0, "du ")
	o.mentions(o.printed, "/var/lib/etcd/filler")
	cp3.Run("rm /var/lib/etcd/filler")
	o.runs(0, "apply")
	o.checkKeys()
	o.same("the member", []string{o.id("cp3")}, []string{id})

	t.Log("lost data")
	o.kill("cp3")
	o.remove("cp3", "member")
	o.holds(o.status(report.Degraded), "cp3", "empty")
	o.runs(0, "apply")
	o.checkKeys()

	t.Log("a dead machine")
	o.outOfLead("cp3")
	cp3.Off()
	o.problem(o.status(report.Degraded).Problems, "host-unreachable", "cp3")
	o.edits("absent")
	o.runs(3, "apply")
	delete(o.nodes, "cp3")
	o.member("cp4")
	o.extra = ""
	o.write()
	o.runs(0, "forget")
	o.runs(0, "status")
	o.settled()
}

func TestHostsRunbookForALostQuorum(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsRecoverWithoutOnesThatArePoweredOff")
	t.Parallel()
	hosts := hostsOverSSH(t, 3, 3, "3.6")
	o := openRunbook(hosts.lab, "quorum-lost.md")
	o.found()
	o.checkKeys()
	o.kill("cp2", "cp3")
	o.runs(4, "status")
	o.runs(0, "apply")
	o.checkKeys()

	t.Log("two disks are lost")
	o.kill("cp2", "cp3")
	o.wipe("cp2", "cp3")
	o.blocked("quorum-lost", "")
	o.runs(0, "recover")
	o.writeKey()
	o.checkKeys()

	t.Log("a disk is lost, and a host is off")
	old, cp3 := o.clusterID("cp1"), o.testHosts["cp3"]
	cp3.Off()
	o.kill("cp2")
	o.wipe("cp2")
	o.refusedRecovery("fence-needed", "cp3")
	o.runs(3, "--fenced")
	o.writeKey()
	o.runs(0, "snapshot")
	hosts.boot(cp3.Name)
	o.runs(0, "apply")
	o.runs(0, "purge")
	o.same("the quarantine", o.listPath("cp3", o.dataDir("cp3")+".quarantine"), nil)
	o.runs(0, "status")
	o.recovered(old)
}

func TestRunbookForRefusedWrites(t *testing.T) {
	t.Parallel()
	o := openRunbook(newLab(t, 3), "writes-refused.md")
	o.provideEtcdctl()
	o.withIssuer()
	o.extra = `etcd: settings: "quota-backend-bytes": 4194304`
	o.found()
	pids := o.pids()
	o.fillQuota()
	o.runs(3, "status")
	o.runs(0, "etcdctl compact")
	o.edits("defrag")
	o.runs(3, "apply")
	o.runs(0, "disarm")
	o.defragmented()
	o.writeKey()
	o.same("processes", o.pids(), pids)

	o.fillQuota()
	o.extra = `etcd: settings: "quota-backend-bytes": 4194305`
	o.mentions(o.plan().String(), "etcd.restart", fmt.Sprint("compact --physical ", o.revision()))
	o.extra = "defrag: {}"
	o.edits("quota-backend-bytes")
	// The plan foresees the restarts, and must still know what is due after them.
	plan := o.plan()
	o.mentions(plan.String(), "The files give a quota that leaves room", "the member's database has")
	if n := strings.Count(strings.Join(planned(plan), " "), "member.defrag"); n != 3 {
		t.Fatalf("want each member defragmented after the restarts:\n%s", plan)
	}
	o.runs(3, "apply")
	o.runs(0, "disarm")
	o.runs(0, "apply")
	o.runs(0, "status")
	o.settled()
}

func TestRunbookForSlowWrites(t *testing.T) {
	etcdtest.VariantOf(t, "TestASlowDiskIsNamed")
	t.Parallel()
	o := openRunbook(newLab(t, 3), "writes-slow.md")
	o.provideEtcdctl()
	// The limits are far above what a busy machine does by itself, and the leader keeps its title with a slow disk.
	o.heed(`fsync: "200ms", commit: "200ms"`, "slow-fsync")
	o.extra = `etcd: settings: "election-timeout": 3000`
	o.found()
	o.lead("cp1")
	mend := o.slowDisk("cp1")
	o.runs(0, "--deep")
	o.runs(0, "move-leader")
	etcdtest.Eventually(t, "a write that does not wait for the slow disk", func() bool {
		s := o.statusUntil("the latencies", func(s report.Status) bool { return s.Latency != nil }, "--deep")
		took := s.Latency.Members[1].ProposalSeconds
		return !s.Members[0].Leader && took > 0 && took < 0.4
	})
	mend()
	o.runs(0, "--deep")
}

func TestRunbookForDataThatDiffers(t *testing.T) {
	etcdtest.VariantOf(t, "TestACorruptMemberIsReplacedByItsRemedy")
	t.Parallel()
	o := openRunbook(newLab(t, 3), "data-differs.md")
	o.provideEtcdctl()
	o.hosts += "\n" + `etcd: settings: "corrupt-check-time": "1s"`
	o.found()
	o.put("/balance", trueBalance)
	id := o.id("cp3")
	o.falsify("cp3")
	o.awaitAlarm("CORRUPT")
	o.runs(3, "--deep")
	o.edits("absent")
	o.runs(3, "apply")
	if o.runs(3, "--deep"); strings.Contains(o.printed, "data-diverged") {
		t.Fatal("the remaining members differ")
	}
	o.runs(0, "disarm")
	o.extra = ""
	o.write()
	o.runs(0, "apply")
	o.runs(0, "--deep")
	o.quarantined("cp3", id)
	balance, _ := o.get("cp3", "/balance")
	etcdtest.Equal(t, balance["/balance"], trueBalance)
}

func TestRunbookForExpiredCertificates(t *testing.T) {
	etcdtest.VariantOf(t, "TestACertificateFaultIsNotADeadMember")
	t.Parallel()
	o := openRunbook(newLab(t, 3), "certificates-expired.md")
	issuer := o.withIssuer()
	o.found()
	pids := o.pids()
	for _, name := range o.wanted() {
		issuer.replace(o.dataDir(name)+".quorate/pki/server", -day, "127.0.0.1")
		issuer.replace(o.dataDir(name)+".quorate/pki/peer", -day, "127.0.0.1")
	}
	issuer.replace(o.state+"/pki/client", -day)
	o.runs(4, "status")
	o.runs(0, "apply")
	o.settled()
	o.same("processes", o.pids(), pids)

	t.Log("certificates of the operator's own, and a member that has stopped")
	o.turnTo(newLab(t, 3))
	own := o.withOwnCertificates()
	o.found()
	o.kill("cp3")
	own.replace(o.root+"/certs/cp1-server", -day, "127.0.0.1")
	o.problem(o.plan().Blocked, "certificate-expired", "cp1")
	own.replace(o.root+"/certs/cp1-server", year, "127.0.0.1")
	o.runs(0, "apply")
	o.settled()

	t.Log("an authority, which has just time enough for the cluster to be founded")
	o.turnTo(newLab(t, 3))
	old, end := o.withIssuer(), time.Now().Add(30*time.Second)
	certificate, key, err := pki.NewAuthority("short", end.Add(-10*year))
	must(t, err)
	must(t, pki.Write([]world.File{{Path: old.files.CertFile, Content: certificate}, {Path: old.files.KeyFile, Content: key, Secret: true}}))
	o.secure(old)
	o.found()
	<-time.After(time.Until(end.Add(time.Second)))
	o.runs(0, "authority")
	o.mentions(o.printed, `certFile: "pki/ca.crt", keyFile: "pki/ca.key"`)
	next := old
	next.files.CertFile, next.files.KeyFile = o.dir+"/pki/ca.crt", o.dir+"/pki/ca.key"
	o.rotate(old, next)
	o.write()
	o.runs(0, "apply")
	o.runs(0, "status")
	o.onlyTrusts(next)
	o.settled()
}

func TestRunbookForDeletedKeys(t *testing.T) {
	t.Parallel()
	o := openRunbook(newLab(t, 1), "keys-deleted.md")
	o.backUpTo("")
	o.found()
	w := o.watch(report.RoleActive)
	w.awaitShipped()
	const prefix = "/registry/secrets/shop/"
	secrets := map[string]string{prefix + "changed": "before"}
	for i := range 37 {
		secrets[fmt.Sprint(prefix, "lost/", i)] = strconv.Itoa(i)
	}
	for key, value := range secrets {
		o.put(key, value)
	}
	w.awaitShipped()
	// The watcher is stopped, so that no write of its own comes between that revision and the deletion.
	w.stop()
	o.substitute("9040", fmt.Sprint(o.revision()))
	o.deletePrefix(prefix + "lost/")
	o.put(prefix+"changed", "after")
	o.put("/later", "")
	w = o.watch(report.RoleActive)
	w.awaitShipped()
	w.stop()

	o.runs(0, "backup list")
	o.runs(0, "restore")
	o.hasKeys(prefix+"changed", map[string]string{prefix + "changed": "after"})
	o.runs(0, "--overwrite")
	o.hasKeys(prefix, secrets)

	o.deletePrefix(prefix)
	o.runs(0, "recover")
	o.hasKeys(prefix, secrets)
	o.hasKeys("/later", map[string]string{})
	o.runs(0, "restore")
}

func TestRunbookForTheLossOfEverything(t *testing.T) {
	etcdtest.VariantOf(t, "TestEverythingIsLostButGitTheCredentialsAndTheIdentity")
	t.Parallel()
	o := openRunbook(newLab(t, 3), "everything-lost.md")
	issuer := o.withIssuer()
	o.declareDirs()
	o.backUpTo("s3: " + s3test.Start(t).CUE())
	o.found()
	repository := o.repository()
	repository.push()
	o.substitute("git@git.example.com:ops/etcd.git", world.ShellWord(repository.remote))
	loseManagementHost := func() {
		w := o.watch(report.RoleActive)
		w.awaitShipped()
		o.writeKey()
		w.awaitShipped()
		w.stopWhenIdle()
		must(t, os.RemoveAll(o.state))
		must(t, os.Remove(issuer.files.KeyFile))
		o.linkBuiltin(o.state)
	}

	old := o.clusterID("cp1")
	loseManagementHost()
	o.kill("cp1", "cp2", "cp3")
	must(t, os.RemoveAll(filepath.Join(o.root, "hosts")))
	must(t, os.RemoveAll(o.dir))
	o.runs(0, "git clone")
	o.runs(4, "status")
	o.runs(0, "recover")
	o.recovered(old)

	pids := o.pids()
	loseManagementHost()
	o.runs(0, "issuer-key")
	o.runs(0, "apply")
	o.runs(0, "status")
	o.settled()
	o.same("processes", o.pids(), pids)
}

func TestRunbookForARestoreByHand(t *testing.T) {
	etcdtest.VariantOf(t, "TestAClusterThatWasReplacedByHandMustBeAccepted")
	t.Parallel()
	o := openRunbook(newLab(t, 3), "restore-by-hand.md")
	must(t, os.Symlink(etcdtest.Program(t, "etcdutl"), o.root+"/bin/etcdutl"))
	o.declareDirs()
	o.substitute("/var/lib/etcd", "hosts/cp1")
	o.substitute("https://192.0.2.11:2380", o.nodes["cp1"].peerURL())
	o.found()
	must(t, os.Rename(o.saveByHand(), o.root+"/snapshot.db"))
	o.put("/later", "")
	old, cp2 := o.clusterID("cp1"), o.id("cp2")

	o.runs(0, "stop")
	o.runs(0, "etcdutl")
	o.runs(0, "mv ")
	o.runs(3, "plan")
	o.runs(0, "accept")
	o.runs(0, "apply")
	o.runs(0, "status")
	o.recovered(old)
	o.hasKeys("/later", map[string]string{})
	o.quarantined("cp2", cp2)
}

func TestRunbookForABlockedApply(t *testing.T) {
	etcdtest.VariantOf(t, "TestOneWriter")
	t.Parallel()
	o := openRunbook(newLab(t, 3), "apply-blocked.md")
	o.found()
	o.extra = `etcd: settings: "snapshot-cuont": 5000`
	o.run(3, "apply", "--yes")
	o.runs(3, "plan")
	o.extra = `etcd: settings: "snapshot-count": 5000`
	o.write()
	o.runs(0, "apply")

	t.Log("a failed rollout")
	o.extra = fatalSetting
	o.mentions(o.run(3, "apply", "--yes").stdout, "[step-failed]")
	o.runs(0, "history")
	o.mentions(o.printed, "NO_SUCH_AGE")
	o.extra = `etcd: settings: "auto-compaction-retention": "2h"`
	o.write()
	o.runs(0, "apply")
	o.settled()

	t.Log("a lock")
	o.stallJoin("cp4")
	holder := o.applyUntil(report.Waiting, "etcd.start cp4")
	o.substitute("4711", strconv.Itoa(holder.Process.Pid))
	o.runs(1, "apply")
	o.runs(0, "kill")
	holder.wait()
	o.retire("cp4")
	o.write()
	o.runs(0, "apply")
	o.runs(0, "plan")
}

func TestRunbookForAWatcherThatDoesNotAct(t *testing.T) {
	t.Parallel()
	o := openRunbook(newLab(t, 1), "watcher-idle.md")
	// The state folder is where `init --local` puts it.
	o.state = filepath.Join(o.dir, ".quorate")
	o.linkBuiltin(o.state)
	o.policy(often)
	o.found()
	if o.runs(0, "status"); strings.Contains(o.printed, "Watchers") {
		t.Fatal("a watcher is listed, and none runs")
	}

	w := o.watch(report.RoleActive)
	o.run(0, "pause", "--reason", "disk swap on cp2")
	o.runs(0, "status")
	o.runs(0, "resume")
	w.awaitRole(report.RoleActive)

	t.Log("refused files")
	o.extra = "defrag: minWastePercent: 101"
	o.write()
	o.runs(1, "status")
	o.runs(3, "status --cluster")
	o.mentions(o.quorate(1, "status", "--cluster", "prod").stderr, "`quorate status --cluster prod --state-dir prod/.quorate`")
	o.extra = ""
	o.write()
	o.runs(0, "validate")
	w.awaitHealthy()

	t.Log("a person's command")
	// The pause keeps the watcher from beginning the join itself.
	o.run(0, "pause")
	o.stallJoin("cp2")
	holder := o.applyUntil(report.Waiting, "etcd.start cp2")
	o.run(0, "resume")
	o.runs(3, "status")
	o.mentions(o.printed, "a change is under way: etcd.start cp2", fmt.Sprint("Wait for the command that is at work: `quorate apply` (process ", holder.Process.Pid))
	o.mentions(w.await(report.Waiting, "watch.yielding").Message, fmt.Sprint("`quorate apply` (process ", holder.Process.Pid))
	o.retire("cp2")
	o.write()
	holder.end(os.Interrupt)
	o.runs(0, "status")
}
