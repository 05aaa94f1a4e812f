package acceptance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

// fatalSetting passes every check, and makes etcd exit.
const fatalSetting = `etcd: settings: "auto-compaction-retention": "NO_SUCH_AGE"`

// patientElections keep the leader where the test has put it, on a busy machine too.
const patientElections = `"heartbeat-interval": 250, "election-timeout": 2500`

// roll is converge for restarts, of which the leader's is the last. An election on the way may change their order.
func (l *lab) roll(names ...string) {
	l.Helper()
	l.rollAfter(nil, names...)
}

func (l *lab) rollAfter(first []string, names ...string) {
	l.Helper()
	leader := names[len(names)-1]
	l.lead(leader)
	term := l.statusOf(leader).RaftTerm
	plan := l.plan()
	done, _ := l.change(0, "apply")
	want := slices.Concat(first, each("etcd.restart", names...))
	got := [][]string{planned(plan), done}
	// The handover takes one term.
	if l.statusOf(leader).RaftTerm > term+1 {
		for _, steps := range append(got, want) {
			slices.Sort(steps)
		}
	}
	l.same("the plan", got[0], want)
	l.same("the steps", got[1], want)
	l.settled()
}

func (l *lab) commandLine(name string) string {
	l.Helper()
	return l.finish(l.process("ps", "-ww", "-o", "args=", "-p", fmt.Sprint(l.pid(name)))).stdout
}

func (l *lab) underLoad() (check func()) {
	var urls []string
	for _, name := range l.wanted() {
		urls = append(urls, l.nodes[name].clientURL())
	}
	return l.keepWritingTo(urls)
}

func (l *lab) runsVersion(version string, names ...string) {
	l.Helper()
	for _, name := range names {
		l.mentions(l.statusOf(name).Version, version+".")
	}
}

func TestThreeCommitsUpgradeFromTheOldestVersionToTheNewest(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often)
	declare := func(binary, more string) {
		l.extra = fmt.Sprintf(`etcd: {binary: %q, settings: {%s, %s}}`, binary, patientElections, more)
	}
	const old = `"experimental-compaction-batch-limit": 500`
	declare(etcdtest.Binary(t, "3.4"), old)
	l.bootstrap()
	check := l.underLoad()
	r := l.repository()
	r.push()
	w := r.startWatcher(report.RoleActive, "--git", r.remote, "--poll", "1s")
	commit := func(binary, more string) {
		declare(binary, more)
		l.write()
		w.awaitCommit(r.push())
	}
	refused := func(binary, more, code, remedy string) {
		t.Helper()
		before := l.pids()
		commit(binary, more)
		l.mentions(w.awaitProblem(code, "cp1").Remedy, remedy)
		if status := w.turns(2); status.Serving != 3 {
			t.Fatalf("want every member serving:\n%s", status)
		}
		l.same("processes", l.pids(), before)
	}
	upgrade := func(version, binary, more string) {
		t.Helper()
		commit(binary, more)
		w.until("every member at "+version, func(s report.WatchStatus) bool {
			return s.Health == report.Healthy && !slices.ContainsFunc(s.Members, func(m report.Member) bool { return !strings.HasPrefix(m.Version, version) })
		})
		l.runsVersion(version, l.wanted()...)
		for _, name := range l.wanted() {
			l.mentions(l.commandLine(name), "--heartbeat-interval=250", "--election-timeout=2500", "compaction-batch-limit=500")
		}
	}

	refused(etcdtest.Binary(t, "3.6"), old, "binary-unusable", "set it to a 3.5")
	refused(etcdtest.Binary(t, "3.5"), `"experimental-compaction-bach-limit": 500`, "setting-refused", `Did you mean "experimental-compaction-batch-limit"?`)
	upgrade("3.5", etcdtest.Binary(t, "3.5"), old)
	upgrade("3.6", etcdtest.Binary(t, "3.6"), old)
	refused("builtin", old, "setting-refused", `is called "compaction-batch-limit"`)
	upgrade("3.7", "builtin", `"compaction-batch-limit": 500`)
	w.stopWhenIdle()
	count := func(result report.Result, action string) int {
		return len(slices.DeleteFunc(w.reported(result), func(step string) bool { return !strings.HasPrefix(step, action) }))
	}
	if restarts, failures := count(report.Done, "etcd.restart"), count(report.Failed, "etcd."); restarts != 9 || failures != 0 {
		t.Fatalf("want 9 restarts and no failure, got %d and %d", restarts, failures)
	}
	check()
	l.settled()
}

func TestADowngradeRollsOnlyWhileMixedOrPrepared(t *testing.T) {
	etcdtest.VariantOf(t, "TestThreeCommitsUpgradeFromTheOldestVersionToTheNewest")
	t.Parallel()
	l := newLab(t, 3)
	older := etcdtest.Binary(t, "3.6")
	declare := func(binary string) {
		l.extra = fmt.Sprintf(`etcd: {binary: *%q | string, settings: {%s}}`, binary, patientElections)
	}
	declare(older)
	l.bootstrap()
	l.nodes["cp2"].etcd = `binary: "builtin"`
	l.converge(upgrading("etcd.restart cp2")...)
	l.runsVersion("3.7", "cp2")
	l.nodes["cp2"].etcd = ""
	l.converge(upgrading("etcd.restart cp2")...)
	l.runsVersion("3.6", "cp2")

	declare("builtin")
	l.rollAfter(upgrading(), "cp2", "cp3", "cp1")
	declare(older)
	l.mentions(l.blocked("binary-unusable", "cp1").Remedy, "etcdctl downgrade enable 3.6")

	t.Log("a member that stops meanwhile is not kept down")
	l.kill("cp3")
	l.blocked("binary-unusable", "cp1", "etcd.start cp3")
	l.runsVersion("3.7", "cp3")

	l.call("cp1", func(ctx context.Context, e etcd.Endpoint) error {
		if status, err := e.Status(ctx); err != nil || status.GetDowngradeInfo().GetEnabled() {
			return err
		}
		_, err := e.Maintenance.Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_ENABLE, Version: "3.6"})
		return err
	})
	l.rollAfter(upgrading(), "cp1", "cp3", "cp2")
	l.runsVersion("3.6", l.wanted()...)
}

// upgrading puts before the steps what precedes every change of version.
func upgrading(steps ...string) []string { return append([]string{snapshotStep}, steps...) }

// wrapper is an etcd that first runs a line of shell, unless it is only asked about itself.
func (l *lab) wrapper(line string) string {
	path := filepath.Join(l.root, "bin", "etcd")
	must(l, os.WriteFile(path, []byte("#!/bin/sh\n[ \"$1\" = --version ] || { "+line+"; }\nexec quorate builtin-etcd \"$@\"\n"), 0o700))
	return path
}

func TestAMemberIsSetBackAlthoughQuorateWasKilled(t *testing.T) {
	etcdtest.VariantOf(t, "TestAnAdoptedProcessIsRolledBackAfterAKillThatFollowsItsStop")
	t.Parallel()
	for name, tc := range map[string]struct{ line, rollback string }{
		"it exits": {`until [ -e "$0.open" ]; do sleep 0.05; done; exit 1`, "etcd.start cp1"},
		"it hangs": {`exec sleep 600`, "etcd.restart cp1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 3)
			good := fmt.Sprintf("etcd: settings: {%s}", patientElections)
			l.extra = good
			l.bootstrap()
			l.lead("cp3")
			before := l.pids()
			broken := l.wrapper(`: >"$0.ran"; ` + tc.line)
			l.extra += fmt.Sprintf("\netcd: binary: %q", broken)
			apply := l.applyUntil(report.Started, "etcd.restart cp1")
			etcdtest.Eventually(t, "the new program to run", func() bool { return exists(broken + ".ran") })
			apply.end(os.Kill)
			if tc.rollback == "etcd.start cp1" {
				must(t, os.WriteFile(broken+".open", nil, 0o600))
				l.awaitExit("cp1")
			} else {
				// The pending configuration's time is up, and that of the rollback must not be.
				l.antedateTrial("cp1")
			}

			l.blocked("roll-stopped", "cp1", tc.rollback)
			l.checkKeys()

			t.Log("a watcher that starts now leaves the roll stopped")
			l.policy(often)
			w := l.watch(report.RoleActive)
			w.awaitProblem("roll-stopped", "cp1")
			w.turns(2)
			w.began()
			w.stop()
			l.same("the other processes", l.pids()[1:], before[1:])

			t.Log("apply tries again once the cause is mended")
			l.wrapper(":")
			l.roll("cp1", "cp2", "cp3")
		})
	}
}

func (l *lab) antedateTrial(name string) {
	l.Helper()
	path := l.dataDir(name) + ".quorate/config.json"
	record, err := os.ReadFile(path)
	must(l, err)
	l.mentions(string(record), `"began": "2`)
	must(l, os.WriteFile(path, []byte(strings.Replace(string(record), `"began": "2`, `"began": "1`, 1)), 0o600))
}

func TestAnAdoptedMemberIsRolledOnlyForWhatTheFilesSay(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.declareDirs()
	l.handProgram = []string{etcdtest.Quorate(t), "builtin-etcd", "--snapshot-count=4321"}
	l.byHand("theirs", "cp1")
	l.mentions(l.problem(l.plan().Warnings, "settings-changed", "cp1").Message, "snapshot-count (set to 4321 on the member, but not in the files)")
	l.converge()

	l.extra = fatalSetting
	if step := l.plan().Steps[0]; !step.Downtime || !strings.Contains(step.Reason, "loses snapshot-count") {
		t.Fatalf("got %+v", step)
	}
	done, _ := l.change(3, "apply")
	l.same("steps", done, []string{"etcd.start cp1"})
	l.mentions(l.commandLine("cp1"), "--snapshot-count=4321")

	t.Log("a mistyped setting keeps no member down")
	l.kill("cp1")
	l.extra = `etcd: settings: "snapshot-count": "many"`
	l.mentions(l.blocked("setting-refused", "cp1", "etcd.start cp1").Remedy, "a whole number")
	l.extra = `etcd: settings: "snapshot-count": 4321`
	l.converge()
}

func TestAProgramThatWasReplacedInPlaceWaitsForAPerson(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	program := filepath.Join(l.root, "bin", "etcd")
	must(t, os.Symlink(etcdtest.Binary(t, "3.5"), program))
	l.extra = fmt.Sprintf("etcd: binary: %q", program)
	l.policy(often)
	l.bootstrap()
	must(t, errors.Join(os.Remove(program), os.Symlink(etcdtest.Binary(t, "3.6"), program)))
	w := l.watch(report.RoleActive)
	l.problem(w.turns(2).Warnings, "restart-pending", "cp1")
	w.stopWhenIdle()
	l.runsVersion("3.5", "cp1")
	l.converge(upgrading("etcd.restart cp1")...)
	l.runsVersion("3.6", "cp1")
}

func TestAWatcherRenewsCertificatesAndRollsForANewCAFile(t *testing.T) {
	etcdtest.VariantOf(t, "TestTheIssuerKeepsAClusterEncrypted")
	t.Parallel()
	l := newLab(t, 3)
	a := l.withIssuer()
	l.bootstrapWithIssuer()
	before := l.pids()

	// With certificates of a minute, renewal is due 20 seconds before their end.
	const left = 24 * time.Second
	l.extra = `etcd: tls: issuer: validFor: "1m"`
	l.policy(never)
	paths := []string{l.state + "/pki/client"}
	for _, name := range l.wanted() {
		paths = append(paths, l.dataDir(name)+".quorate/pki/server", l.dataDir(name)+".quorate/pki/peer")
	}
	for _, path := range paths {
		a.replace(path, left, "127.0.0.1", "::1", "localhost")
	}
	expiry := time.Now().Add(left)
	w := l.watch(report.RoleActive)
	etcdtest.Eventually(t, "the first certificates to expire", func() bool { return time.Now().After(expiry) })
	etcdtest.Eventually(t, "their renewal", func() bool {
		return !slices.ContainsFunc(issues("", "cp1", "cp2", "cp3"), func(step string) bool { return !slices.Contains(w.reported(report.Done), step) })
	})
	l.checkKeys()
	l.same("processes", l.pids(), before)

	t.Log("the watcher is still let in, and restarts a member whose CA file has gained an authority")
	caFile := l.dataDir("cp2") + ".quorate/pki/ca.crt"
	trusted, err := os.ReadFile(caFile)
	must(t, err)
	other, err := os.ReadFile(l.newAuthority("next").files.CertFile)
	must(t, err)
	must(t, os.WriteFile(caFile, append(trusted, other...), 0o600))
	l.extra = ""
	l.write()
	l.mentions(w.await(report.Started, "etcd.restart cp2").Message, "CA file")
	w.await(report.Done, "etcd.restart cp2")
	w.stopWhenIdle()
	l.settled()
}
