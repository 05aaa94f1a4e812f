package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestRecoveryKeepsEveryWriteThatReachedTheSurvivor(t *testing.T) {
	t.Parallel()
	onEveryEtcd(t, func(t *testing.T, l *lab) {
		l.policy(often)
		l.bootstrap()
		old, survivor := l.clusterID("cp1"), l.id("cp3")
		watchers := []*watcher{l.watch(report.RoleActive), l.watch(report.RoleStandby, l.secondHost()...)}
		for _, w := range watchers {
			w.awaitHealthy()
		}
		l.lead("cp1")
		end := l.writeThrough("cp3")
		for _, name := range []string{"cp1", "cp2"} {
			must(t, syscall.Kill(l.pid(name), syscall.SIGKILL))
			l.awaitExit(name)
			l.wipe(name)
		}
		acknowledged, revision := end()
		for _, w := range watchers {
			w.awaitHealth(report.Unavailable)
		}
		lost := l.status(report.Unavailable)
		l.snippet(l.problem(lost.Problems, "quorum-lost", ""), "quorate recover")
		l.same("the headline", []string{lost.Cause.Summary}, []string{"there is no quorum, which takes 2 of 3 voters; cp1 and cp2 have lost their data"})

		// It is suspended for as long as the watchers need to see the cluster of one.
		run := l.recoverUntil(report.Started, "member.add")
		must(t, run.Process.Signal(syscall.SIGSTOP))
		if log := l.readFile(records.FolderOf(l.dataDir("cp3")).LogFile()); strings.Contains(log, "shutting down") {
			t.Fatalf("the survivor was given time to shut down, in which it keeps its watches and refuses connections:\n%s", log)
		}
		for _, w := range watchers {
			w.awaitHealth(report.Degraded)
		}
		if out := run.end(syscall.SIGCONT); out.exit != 0 {
			t.Fatal(out)
		}
		for _, w := range watchers {
			l.same("the watcher's cluster", []string{w.awaitHealthy().ClusterID}, []string{l.clusterID("cp1")})
			w.until("the hold to be lifted", func(s report.WatchStatus) bool { return s.Hold == nil })
		}
		for _, w := range watchers {
			w.stop()
		}
		for _, name := range l.wanted() {
			found, now := l.get(name, "/load/")
			for _, key := range acknowledged {
				if _, kept := found[key]; !kept {
					t.Fatalf("%s has lost the acknowledged write %s", name, key)
				}
			}
			if now < revision+billion {
				t.Fatalf("%s is at revision %d, and clients had seen %d", name, now, revision)
			}
			l.toldToRelist(name, revision)
		}
		l.quarantined("cp3", survivor)
		l.recovered(old)
	})
}

func TestRecoveryFromASnapshotWhenEveryDiskIsLost(t *testing.T) {
	t.Parallel()
	onEveryEtcd(t, func(t *testing.T, l *lab) {
		l.bootstrap()
		old := l.clusterID("cp1")
		l.run(0, "snapshot")
		l.put("/late", "lost")
		l.kill("cp1", "cp2", "cp3")
		l.wipe("cp1", "cp2", "cp3")

		plan := l.recoveryPlan()
		source := chosenIn(plan)
		l.mentions(plan.String(), "s old", fmt.Sprintf("Every write after revision %d is lost", source.Revision))
		data, err := os.ReadFile(source.Path)
		must(t, err)
		data[len(data)/2]++
		damaged := filepath.Join(l.root, "damaged.db")
		must(t, os.WriteFile(damaged, data, 0o600))
		hosts := l.fingerprint(filepath.Join(l.state, "data"))
		l.mentions(l.refusedRecovery("recovery-source-unusable", "", "--from-snapshot", damaged).Message, damaged)
		l.untouched(filepath.Join(l.state, "data"), hosts)
		l.problem(l.status(report.Unavailable).Problems, "quorum-lost", "")

		done, _ := l.change(0, "recover")
		l.same("steps", done, planned(plan))
		if late, _ := l.get("cp1", "/late"); len(late) > 0 {
			t.Fatal("a write that is newer than the snapshot is there")
		}
		l.recovered(old)
	})
}

func TestOldMembersThatComeBackAfterARecoveryAreQuarantined(t *testing.T) {
	etcdtest.VariantOf(t, "TestWritesThatFencedMembersTookAreReportedUntilAccepted")
	t.Parallel()
	onEveryEtcd(t, func(t *testing.T, l *lab) {
		l.policy(often, `repairAfter: "1h"`)
		l.declareDirs()
		l.bootstrap()
		old, ids := l.clusterID("cp1"), map[string]string{"cp2": l.id("cp2"), "cp3": l.id("cp3")}
		version := l.statusOf("cp1").Version[:3]
		l.checkKeys()
		l.kill("cp2", "cp3")
		bringBack := l.hide("cp2", "cp3")
		l.mentions(l.snippet(l.refusedRecovery("fence-needed", "cp2"), "quorate recover"), "--fenced cp2,cp3")
		l.mentions(l.run(1, "recover", "--yes", "--fenced", "cp2,cp33").stderr, `"cp33"`)
		l.change(3, "recover", "--fenced", "cp2,cp3")
		l.writeKey()
		l.refusedRecovery("datadir-not-mounted", "cp2", "--fenced", "cp2,cp3")

		t.Log("the two return, with a quorum of their own")
		bringBack()
		if version != "3.7" {
			l.handProgram = []string{etcdtest.Binary(t, version)}
		}
		l.byHand("ignored", "cp2", "cp3")
		l.same("their cluster", []string{l.clusterID("cp2")}, []string{old})
		l.holds(l.status(report.Degraded), "cp2", "removed")
		if version == "3.4" || version == "3.6" {
			l.converge(slices.Concat(each("etcd.clear", "cp2", "cp3"), each("datadir.quarantine", "cp2", "cp3"), joins("cp2"), joins("cp3"))...)
		} else {
			w := l.watch(report.RoleActive)
			w.awaitHealthy()
			w.stopWhenIdle()
		}
		for name, id := range ids {
			l.quarantined(name, id)
		}
		l.recovered(old)
	})
}

func TestRecoveryIsRefusedWhereItIsNotNeeded(t *testing.T) {
	t.Parallel()
	l := running(t, 3)
	old, file := l.clusterID("cp1"), l.saveByHand()
	l.refusedRecovery("quorum-alive", "")
	other := running(t, 1)
	l.mentions(l.refusedRecovery("recovery-source-unusable", "", "--from-snapshot", other.saveByHand()).Message, "another cluster")
	l.refusedRecovery("recovery-source-unusable", "", "--from-snapshot", l.root+"/missing")
	l.kill("cp2", "cp3")
	l.obey(l.refusedRecovery("recovery-unneeded", ""), "quorate apply")
	l.freeze("cp2")
	l.freeze("cp3")
	suspended := l.refusedRecovery("recovery-unneeded", "cp2")
	l.obey(suspended, "kill -CONT")
	must(t, syscall.Kill(l.pid("cp3"), syscall.SIGCONT))
	l.obey(suspended, "quorate apply")

	t.Log("a snapshot that is named replaces a live cluster, above every revision that it had")
	for range 20 {
		l.put("/late", "lost")
	}
	revision := l.checkKeys()
	l.change(0, "recover", "--from-snapshot", file, "--bump-revision", "1")
	if late, now := l.get("cp1", "/late"); len(late) > 0 || now <= revision || now > billion {
		t.Fatalf("got %v at revision %d, after %d", late, now, revision)
	}
	l.toldToRelist("cp1", revision-1)
	l.recovered(old)
}

func TestRecoveryResumesAfterACrashAtEveryStep(t *testing.T) {
	etcdtest.VariantOf(t, "TestRunningAgainAfterACrashConverges")
	t.Parallel()
	l := newLab(t, 3)
	l.declareDirs()
	l.bootstrap()
	old, file := l.clusterID("cp1"), l.saveByHand()

	t.Log("nothing else starts the old members, and there is a way back to them")
	// Without a work folder it gets no further than stopping them.
	obstacle := filepath.Join(l.state, "recovery")
	must(t, os.WriteFile(obstacle, nil, 0o600))
	l.refusedRecovery("work-folder-full", "", "--from-snapshot", file)
	must(t, os.Remove(obstacle))
	opts := reconciler.RecoverOptions{FromSnapshot: file}
	opts.Confirm = func(report.Plan) error { return nil }
	opts.Progress = func(e report.Event) {
		if e.Action == "etcd.stop" {
			must(t, os.WriteFile(obstacle, nil, 0o600))
		}
	}
	if outcome, err := l.reconciler().Recover(t.Context(), opts); err != nil || len(outcome.Remaining.Blocked) == 0 {
		t.Fatalf("want it blocked, got %v\n%s", err, outcome.Remaining)
	}
	l.awaitExit("cp1", "cp2", "cp3")
	must(t, os.Remove(obstacle))
	problem := l.blocked("recovery-unfinished", "")
	l.flags = l.secondHost()
	l.blocked("recovery-unfinished", "")
	l.flags = nil
	l.obey(problem, "quorate accept")
	l.change(0, "apply")
	l.same("cluster", []string{l.clusterID("cp1")}, []string{old})

	l.writeKey()
	l.checkKeys()
	l.kill("cp1", "cp2")
	l.wipe("cp1", "cp2")
	// Each run is killed as it begins a kind of step that none before it has, until one finds no such step.
	var begun, outran []string
	for killed := true; killed; {
		run := l.startRecovery()
		for killed = false; !killed && run.events.Scan(); {
			e := decode[report.Event](l, run.events.Text())
			if killed = e.Result == report.Started && !slices.Contains(begun, e.Action); killed {
				begun = append(begun, e.Action)
				must(t, run.Process.Kill())
			}
		}
		out := run.wait()
		if outran = append(outran, out.stdout); !killed && out.exit != 0 {
			t.Fatalf("after %v, recover exited %d:\n%s%s", begun, out.exit, out, l.finish(l.command("status")))
		}
	}
	// A run may get a step further before the signal lands.
	l.mentions(strings.Join(slices.Concat(begun, outran), " "), "cluster.recover", "recovery.salvage", "recovery.prepare", "member.add")
	l.recovered(old)
}

func TestRecoveryChoosesTheFreshestSourceAndCanDoWithoutIt(t *testing.T) {
	t.Parallel()
	l := running(t, 5)
	old := l.clusterID("cp1")
	l.kill("cp4")
	l.put("/newer", "than the log of cp4")
	l.run(0, "snapshot")
	l.put("/newest", "of all")
	l.get("cp5", "/newest")
	l.change(0, "stop")
	l.wipe("cp1", "cp2", "cp3")
	plan := l.recoveryPlan()
	if source := chosenIn(plan); source.Node != "cp5" || source.Term == 0 {
		t.Fatalf("want the log of cp5:\n%s", plan)
	}

	t.Log("its copy cannot be made, and no staler source is taken unasked")
	obstacle := filepath.Join(l.state, "recovery")
	must(t, os.WriteFile(obstacle, nil, 0o600))
	_, events := l.change(3, "recover")
	last := events[len(events)-1]
	l.mentions(l.problem([]report.Problem{{Code: last.Code, Node: last.Node, Remedy: last.Remedy}}, "recovery-source-unusable", "cp5").Remedy, "--accept-loss cp5")
	l.mentions(l.run(3, "recover", "--yes", "--accept-loss", "cp5").stdout, "What only cp5 has is lost", "recovery.prepare")
	must(t, os.Remove(obstacle))
	l.wipe("cp5")
	if plan = l.recoveryPlan(); chosenIn(plan).Node != "" {
		t.Fatalf("want the snapshot, which is newer than the log of cp4:\n%s", plan)
	}
	l.retire("cp4", "cp5")
	l.change(0, "recover")
	if found, _ := l.get("cp1", "/newe"); len(found) != 1 {
		t.Fatalf("got %v", found)
	}
	l.recovered(old)
}

func TestRecoveryWhenEveryAddressChangesAndTheStateFolderIsLost(t *testing.T) {
	etcdtest.VariantOf(t, "TestRecoveryOnNewHostsFromASnapshotWithALogin")
	t.Parallel()
	l := newLab(t, 3)
	l.declareDirs()
	l.withIssuer()
	l.bootstrapWithIssuer()
	old := l.clusterID("cp1")
	l.change(0, "stop")
	must(t, os.RemoveAll(l.state))
	l.linkBuiltin(l.state)
	for _, n := range l.nodes {
		n.address = "127.0.0.2"
	}
	// The membership went with the state folder, so nothing shows that these three logs are all that there were.
	plan := l.run(0, "recover", "--yes").stdout
	l.mentions(plan, "Every write in the log of")
	l.mentions(plan, "The members are not remembered")
	l.recovered(old)
}

func TestRecoveryOnNewHostsFromASnapshotWithALogin(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.hosts += cheapLogins + "\nbackup: dir: " + fmt.Sprintf("%q", l.root+"/backups")
	l.bootstrap()
	old := l.clusterID("cp1")
	l.enableAuthentication("secret")
	l.refusedRecovery("quorum-alive", "")
	l.usePassword("secret")
	l.run(0, "snapshot")
	l.kill("cp1")
	must(t, os.RemoveAll(l.state))
	l.linkBuiltin(l.state)
	l.member("cp2")

	// Away from the folder of backups, nothing says whose the snapshot is.
	file := l.root + "/copied.db"
	l.copyDir(chosenIn(l.recoveryPlan()).Path, file)
	must(t, os.RemoveAll(l.root+"/backups"))
	l.refusedRecovery("nothing-to-recover", "")
	l.mentions(l.run(0, "recover", "--yes", "--from-snapshot", file).stdout, "revision-unknown")
	if revision := l.checkKeys(); revision < 1000*billion {
		t.Fatalf("the revision is %d, which earlier recoveries may have passed", revision)
	}
	l.recovered(old)
}

func TestRecoveryFromARetiredLearnerOfAnOlderVersion(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.extra = fmt.Sprintf("etcd: binary: %q", etcdtest.Binary(t, "3.5"))
	l.bootstrap()
	old, n := l.clusterID("cp1"), l.member("cp2")
	l.declareDirs()
	l.nodes["cp1"].dataDir = ""
	l.addLearner(n.peerURL())
	learner := l.process(etcdtest.Binary(t, "3.5"), "--name", "cp2", "--data-dir", n.dataDir, "--initial-cluster-state", "existing",
		"--listen-client-urls", n.clientURL(), "--advertise-client-urls", n.clientURL(), "--listen-peer-urls", n.peerURL(),
		"--initial-advertise-peer-urls", n.peerURL(), "--initial-cluster", "cp1="+l.nodes["cp1"].peerURL()+",cp2="+n.peerURL())
	must(t, learner.Start())
	t.Cleanup(func() { _ = learner.Wait() })
	l.writeKey()
	l.awaitApplied("cp2", l.statusOf("cp1").RaftIndex)
	l.retire("cp2")
	l.kill("cp1")
	l.wipe("cp1")

	l.extra = ""
	l.mentions(l.refusedRecovery("binary-unusable", "cp1").Message, "the data to recover from is that of etcd 3.5")
	l.extra = fmt.Sprintf("etcd: binary: %q", etcdtest.Binary(t, "3.6"))
	l.mentions(l.run(0, "recover", "--yes").stdout, "the data goes from etcd 3.5 to 3.6")
	l.recovered(old)
}

func TestRecoveryPutsSubnetsBackAsTheyLastWere(t *testing.T) {
	t.Parallel()
	for store, prefix := range map[string]string{"openshift4": hostSubnets, "flannel": "/coreos.com/network/subnets/"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 1)
			l.withSubnets(store, 3)
			l.nodes["w1"].more = `subnets: ["10.128.50.0/24"]`
			l.change(0, "apply")
			old := l.clusterID("cp1")
			subnets := func() (records []string) {
				found, _ := l.get("cp1", prefix)
				for key, value := range found {
					records = append(records, fmt.Sprint(key, subnetAddress.FindAllString(value, -1), workerIP.FindAllString(value, -1)))
				}
				slices.Sort(records)
				return records
			}
			l.run(0, "snapshot")

			// w1 is released, w2 is renumbered, w4 takes what was w1's, and w5 is new.
			l.retire("w1")
			l.nodes["w2"].more = `subnets: ["10.128.77.0/24"]`
			l.change(0, "apply")
			delete(l.nodes, "w1")
			l.nodes["w2"].more = ""
			l.nodes["w4"] = &node{address: "192.0.2.4", more: `subnets: ["10.128.50.0/24"]`}
			l.nodes["w5"] = &node{address: "192.0.2.5"}
			l.change(0, "apply")
			l.nodes["w4"].more = ""
			want := subnets()
			l.kill("cp1")
			l.wipe("cp1")

			l.mentions(strings.Join(planned(l.recoveryPlan()), "\n"), "subnet.restore w4", "subnet.restore w5")
			l.change(0, "recover")
			l.same("subnets", subnets(), want)
			l.recovered(old)
		})
	}
}

var workerIP = regexp.MustCompile(`192\.0\.2\.\d+`)
