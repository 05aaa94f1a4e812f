package acceptance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestADatabaseThatFillsIsWarnedOfBeforeItIsFull(t *testing.T) {
	t.Parallel()
	onEachEtcd(t, 1, sampledEtcds(), func(t *testing.T, l *lab, _ string) {
		l.heed(`historyRevisions: 30, quotaPercent: 50`, "quota-growth")
		l.extra = `etcd: settings: {"quota-backend-bytes": 16777216, "auto-compaction-retention": "0"}`
		l.bootstrap()
		l.unwarned()
		w, pids := l.watch(report.RoleActive), l.pids()

		t.Log("growth, and history that nobody compacts")
		end := l.keepPutting("cp1", 2<<10, 50*time.Millisecond)
		l.mentions(w.awaitWarning("quota-growth", "cp1").Message, "of its quota of 16.0 MiB", "etcd refuses writes in", "the limit is 4h0m")
		l.mentions(w.awaitWarning("history-uncompacted", "").String(), "the limit is 30", `from "0" to "1h"`)
		l.putBallast(32)
		const secret = "a value that must not be printed"
		l.put("/secrets/team/token-in-a-key", secret)
		l.mentions(w.awaitWarning("quota-near", "cp1").String(), "the limit is 50%", "etcdctl compact --physical ", "etcdctl defrag --endpoints=")
		l.mentions(l.warned("quota-near", "cp1").Message, "etcd refuses writes in")
		end()
		w.awaitCleared("quota-growth", "cp1")
		_, metrics := w.get("/metrics")
		l.mentions(metrics, `quorate_member_warning{code="quota-near",etcd_cluster="lab",node="cp1"} 1`, "quorate_member_db_size_bytes{")

		t.Log("a restart of the watcher clears nothing, and status warns without one")
		w.stop()
		l.warned("quota-near", "cp1")
		l.warned("history-uncompacted", "")
		deep := l.deepStatus(0)
		if top := deep.Contents.Prefixes[0]; top.Prefix != "/ballast/" || top.Keys != 32 || top.Bytes < 8<<20 || deep.Contents.Incomplete != "" {
			t.Fatalf("got %+v", deep.Contents)
		}
		l.mentions(deep.String(), "/secrets/team/", " of 16.0 MiB")
		if all := fmt.Sprintf("%s %+v", deep, deep.Contents); strings.Contains(all, secret) || strings.Contains(all, "token-in-a-key") || strings.Contains(all, "xxxx") {
			t.Fatalf("a value or a key is printed:\n%s", all)
		}
		w = l.watch(report.RoleActive)
		if status := w.status(); !warns(status.Status, "quota-near", "cp1") || len(status.Trends) != 1 || len(status.Trends[0].Points) < 2 {
			t.Fatalf("the new watcher has the trends %v and:\n%s", status.Trends, status)
		}

		t.Log("the remedy")
		l.dropBallast()
		l.call("cp1", func(ctx context.Context, e etcd.Endpoint) error {
			_, err := e.Maintenance.Defragment(ctx, &pb.DefragmentRequest{})
			return err
		})
		if status := l.status(report.Healthy); warns(status, "quota-near", "cp1") {
			t.Fatalf("status repeats the watcher's old figure:\n%s", status)
		}
		w.awaitCleared("quota-near", "cp1")
		w.awaitCleared("history-uncompacted", "")
		w.began()
		l.same("the processes", l.pids(), pids)
		var logged []report.Result
		for _, r := range l.history("--node", "cp1") {
			if r.Code == "quota-near" || strings.Contains(r.Message, "quota-near has cleared") {
				logged = append(logged, r.Result)
			}
		}
		if !slices.Equal(logged, []report.Result{report.Started, report.Waiting}) {
			t.Fatalf("want the warning raised once and cleared once, got %v", logged)
		}
	})
}

func TestASlowDiskIsNamed(t *testing.T) {
	t.Parallel()
	onEachEtcd(t, 3, sampledEtcds(), func(t *testing.T, l *lab, _ string) {
		// The limits are far above what a busy machine does by itself, and the leader keeps its title with a slow disk.
		l.heed(`fsync: "200ms", commit: "200ms", lagEntries: 5, window: "6s"`, "slow-fsync", "slow-commit", "member-lagging")
		l.extra = `etcd: settings: "election-timeout": 3000`
		l.bootstrap()
		l.lead("cp1")
		mend := l.slowDisk("cp1")
		end := l.keepPutting("cp1", 10, 10*time.Millisecond)
		slow := l.warned("slow-fsync", "cp1")
		l.mentions(slow.String(), "the limit is 200ms", l.dataDir("cp1"), "This member leads", "etcdctl move-leader ", " --endpoints="+l.nodes["cp1"].clientURL())
		end()
		revision := l.checkKeys()
		deep := l.statusUntil("the slow disk", func(s report.Status) bool {
			return s.Latency != nil && slices.ContainsFunc(s.Latency.Findings, func(text string) bool { return strings.HasPrefix(text, "The disk of cp1 is slow: a sync") })
		}, "--deep")
		if own := deep.Latency.Members[0]; own.FsyncSeconds < 0.4 || own.ProposalSeconds < 0.4 || strings.Contains(deep.String(), "The link") {
			t.Fatalf("got:\n%s", deep)
		}
		t.Log(deep)
		mend()
		l.notWarned("slow-fsync", "cp1")
		// The last write may have been in flight when its client ended.
		if after := l.checkKeys(); after > revision+1 {
			t.Fatalf("the test requests took the revision from %d to %d", revision, after)
		}

		t.Log("a follower, under a watcher")
		w := l.watch(report.RoleActive)
		l.lead("cp2")
		l.keepPutting("cp2", 10, 10*time.Millisecond)
		mend = l.slowDisk("cp3")
		for _, code := range l.heeded {
			w.awaitWarning(code, "cp3")
		}
		mend()
		for _, code := range l.heeded {
			w.awaitCleared(code, "cp3")
		}
		w.began()
	})
}

func TestASlowLinkAndAWrongClockAreNamed(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.heed("", "slow-link")
	l.extra = `etcd: settings: "election-timeout": 2000`
	proxy := l.proxyPeerPort("cp3")
	l.bootstrap()
	l.lead("cp1")
	w := l.watch(report.RoleActive)

	proxy.skew.Store(int64(-time.Minute))
	l.mentions(w.awaitWarning("clock-skew", "cp3").Message, "behind the clock of cp", "the limit is 1s")
	if status := w.status(); warns(status.Status, "clock-skew", "cp1") || warns(status.Status, "clock-skew", "cp2") {
		t.Fatalf("a right clock is blamed:\n%s", status)
	}
	proxy.skew.Store(0)
	w.awaitCleared("clock-skew", "cp3")

	proxy.delay.Store(int64(300 * time.Millisecond))
	deep := l.statusUntil("the slow link", func(s report.Status) bool { return warns(s, "slow-link", "cp3") }, "--deep")
	l.mentions(deep.String(), "The link between cp3 and the leader cp1 is slow", "the limit is 200ms, which is 10% of its election timeout of 2s")
	t.Log(deep)
	if !etcdtest.Long() {
		// etcd smooths its round trips and reports them every 30 s, so a watcher needs minutes for the rest.
		return
	}
	slowly := func(what string, raised bool) {
		etcdtest.Within(t, 4*time.Minute, what, func() bool { return warns(w.turns(1).Status, "slow-link", "cp1") == raised })
	}
	slowly("the watcher to warn", true)
	l.mentions(w.awaitWarning("slow-link", "cp1").Message, "to cp3 takes")
	proxy.delay.Store(0)
	slowly("the warning to clear", false)

	t.Log("without a watcher, status goes by the link as it is now")
	w.stop()
	l.notWarned("slow-link", "cp3")
	proxy.delay.Store(int64(300 * time.Millisecond))
	l.warned("slow-link", "cp3")
}

func TestAMemberThatWasFrozenLeavesNoSlowLink(t *testing.T) {
	etcdtest.VariantOf(t, "TestASlowLinkAndAWrongClockAreNamed")
	t.Parallel()
	l := newLab(t, 3)
	l.policy(`interval: "2s"`)
	l.limits, l.heeded = `window: "1m"`, []string{"slow-link"}
	l.bootstrap()
	w := l.watch(report.RoleActive)
	calmFor := func(length time.Duration) {
		for began := time.Now(); time.Since(began) < length; {
			if status := w.turns(0); slices.ContainsFunc(status.Warnings, func(p report.Problem) bool { return p.Code == "slow-link" }) {
				t.Fatalf("got:\n%s", status)
			}
		}
	}
	l.freeze("cp2")
	calmFor(32 * time.Second)
	must(t, syscall.Kill(l.pid("cp2"), syscall.SIGCONT))
	// etcd's average of the round trips stays over the limit for that long.
	calmFor(2 * time.Minute)
	w.awaitHealthy()
}

func TestElectionsAndDataThatDiffersAreWarnedOf(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.heed(`compareEvery: "4s", elections: 3, window: "4s"`, "elections-frequent")
	l.bootstrap()
	l.put("/balance", trueBalance)
	l.falsify("cp1")
	w := l.watch(report.RoleActive)
	l.mentions(w.awaitWarning("data-diverged", "cp1").Message, "differs from that of cp2, cp3")
	l.warned("data-diverged", "cp1")

	turn := 0
	w.until("frequent elections", func(s report.WatchStatus) bool {
		turn++
		l.lead(l.wanted()[turn%3])
		w.turns(0)
		return warns(s.Status, "elections-frequent", "")
	})
	l.mentions(w.awaitWarning("elections-frequent", "").Message, "the limit is 3")
	w.awaitCleared("elections-frequent", "")

	t.Log("a compaction drops the revision that differs")
	l.put("/balance", trueBalance)
	l.put("/after", "that")
	l.compactAt(l.checkKeys())
	w.awaitCleared("data-diverged", "cp1")
	w.began()
}

func TestVersionsAndZonesAreWarnedOf(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	for i, name := range l.wanted() {
		l.nodes[name].more = fmt.Sprintf("zone: %q", []string{"east", "east", "west"}[i])
		l.nodes[name].etcd = fmt.Sprintf("binary: %q", etcdtest.Binary(t, "3.6"))
	}
	l.bootstrap()
	l.mentions(l.warned("zone-majority", "").Message, `the zone "east" holds 2 of the 3 voters (cp1, cp2)`)
	l.problem(l.plan().Warnings, "zone-majority", "")
	l.nodes["cp2"].more = `zone: "north"`
	l.converge()
	l.unwarned()

	l.nodes["cp1"].etcd = ""
	l.change(0, "apply")
	l.mentions(l.warned("versions-differ", "").Message, "on cp2, cp3; 3.7.")
	l.nodes["cp1"].etcd = l.nodes["cp2"].etcd
	if status := l.status(report.Degraded); warns(status, "versions-differ", "") || status.Cause.Kind == report.CauseMember {
		t.Fatalf("while a change is pending:\n%s", status)
	}
	l.change(0, "apply")
	l.unwarned()
	l.retire("cp3")
	if message := l.problem(l.status(report.Degraded).Warnings, "even-members", "").Message; !strings.HasPrefix(message, "the number of members is even") {
		t.Fatal(message)
	}
}

func TestAVersionWithKnownBugsIsWarnedOf(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.hosts = `etcd: {access: "local", runner: "external"}`
	l.declareDirs()
	l.handProgram = []string{etcdtest.Binary(t, "3.3")}
	_, stop := l.byHand("old", "cp1")
	l.mentions(l.warned("version-buggy", "cp1").Message, "3.3.15", "3.3.18")
	stop()
	l.handProgram = []string{etcdtest.Binary(t, "3.4")}
	l.byHand("old", "cp1")
	l.notWarned("version-buggy", "cp1")
}
