package acceptance

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

const defragSmall = `defrag: {minWastePercent: 45, minSize: "1Mi"}`

func (l *lab) defragmented() {
	l.Helper()
	for _, name := range l.wanted() {
		if size := l.statusOf(name).DbSize; size >= 1<<20 {
			l.Fatalf("the database of %s still has %d bytes", name, size)
		}
	}
}

// disarm does what `etcdctl alarm disarm` does.
func (l *lab) disarm() {
	l.Helper()
	l.call(l.wanted()[0], func(ctx context.Context, e etcd.Endpoint) error {
		raised, err := e.Maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
		for _, a := range raised.GetAlarms() {
			if err == nil {
				_, err = e.Maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: a.MemberID, Alarm: a.Alarm})
			}
		}
		return err
	})
}

func (l *lab) awaitAlarm(kind string) {
	l.Helper()
	etcdtest.Eventually(l, "the alarm "+kind, func() bool { return strings.Contains(fmt.Sprint(l.statusOf("cp1").Errors), kind) })
}

func (l *lab) pids() (pids []string) {
	for _, name := range l.wanted() {
		pids = append(pids, strconv.Itoa(l.pid(name)))
	}
	return pids
}

// fillQuota writes until etcd refuses.
func (l *lab) fillQuota() {
	l.Helper()
	for full := false; !full; {
		l.call("cp1", func(ctx context.Context, e etcd.Endpoint) error {
			_, err := e.KV.Put(ctx, &pb.PutRequest{Key: []byte("/ballast/0"), Value: make([]byte, 128<<10)})
			if full = err != nil && strings.Contains(err.Error(), "space exceeded"); full {
				return nil
			}
			return err
		})
	}
	l.awaitAlarm("NOSPACE")
}

func (l *lab) alarmIn(problems []report.Problem) report.Problem {
	l.Helper()
	i := slices.IndexFunc(problems, func(p report.Problem) bool { return p.Code == "alarm" && p.Node != "" })
	if i < 0 {
		l.Fatalf("want an alarm that names a node, got %v", problems)
	}
	return problems[i]
}

func TestAFullDatabaseIsClearedByItsRemedy(t *testing.T) {
	t.Parallel()
	onEachEtcd(t, 3, sampledEtcds(), func(t *testing.T, l *lab, _ string) {
		l.hosts += "\n" + `etcd: settings: "quota-backend-bytes": 4194304`
		l.bootstrap()
		l.lead("cp1")
		pids := l.pids()
		l.fillQuota()
		l.same("the plan", planned(l.plan()), nil)
		l.extra = defragSmall
		alarm := l.alarmIn(l.status(report.Degraded).Problems)
		l.mentions(alarm.Message, "NOSPACE", "are in use")
		l.saveSnapshot()

		words := strings.Fields(l.snippet(alarm, "etcdctl compact"))
		revision, err := strconv.ParseInt(words[slices.Index(words, "--physical")+1], 10, 64)
		must(t, err)
		l.compactAt(revision)
		l.snippet(alarm, "quorate apply")
		l.blocked("alarm", alarm.Node, each("member.defrag", "cp2", "cp3", "cp1")...)
		l.defragmented()
		if s := l.statusOf("cp1"); s.Leader == s.GetHeader().GetMemberId() {
			t.Fatal("the leader did not hand over")
		}
		l.snippet(alarm, "etcdctl alarm disarm")
		l.disarm()
		l.converge()
		l.same("processes", l.pids(), pids)
	})
}

func TestALargerQuotaRollsOutUnderTheAlarm(t *testing.T) {
	etcdtest.VariantOf(t, "TestAFullDatabaseIsClearedByItsRemedy")
	t.Parallel()
	l := newLab(t, 3)
	l.extra = smallQuota
	l.bootstrap()
	l.lead("cp1")
	l.fillQuota()
	l.extra = largeQuota
	l.blocked("alarm", l.alarmIn(l.plan().Blocked).Node, each("etcd.restart", "cp2", "cp3", "cp1")...)
	l.disarm()
	l.converge()
}

func TestDefragmentationWaitsItsTurn(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.policy(often)
	l.bootstrap()
	l.putBallast(12)
	l.dropBallast()
	l.converge()
	l.extra = `defrag: minSize: "1Gi"`
	l.converge()

	l.extra = defragSmall
	l.problem(l.status(report.Healthy).Warnings, "step-pending", "cp2")
	l.freeze("cp3")
	plan := l.plan()
	l.same("the plan", planned(plan), nil)
	l.mentions(l.problem(plan.Warnings, "defrag-held", "cp2").Message, "cp3")
	must(t, syscall.Kill(l.pid("cp3"), syscall.SIGCONT))
	l.checkKeys()
	l.lead("cp2")

	w := l.watch(report.RoleActive)
	w.await(report.Done, "member.defrag cp2")
	w.began(each("member.defrag", "cp1", "cp3", "cp2")...)
	l.defragmented()

	t.Log("watch does not do it again so soon, and a review is not voided by new waste")
	l.savePlan()
	l.putBallast(12)
	l.dropBallast()
	l.mentions(l.problem(w.turns(2).Warnings, "defrag-held", "cp1").Message, "once an hour")
	w.began(each("member.defrag", "cp1", "cp3", "cp2")...)
	w.stopWhenIdle()
	done, _ := l.applySaved(0)
	l.same("steps", done, nil)
	l.followSaved(l.savePlan())
	l.defragmented()
}

func TestDefragmentationWithALostReplyAKillOrNoEffect(t *testing.T) {
	etcdtest.VariantOf(t, "TestDefragmentationWaitsItsTurn")
	t.Parallel()
	l := newLab(t, 3)
	var asked atomic.Int64
	held, release := make(chan struct{}, 1), make(chan struct{})
	defer close(release)
	l.proxy(func(method, _ string, forward func() error) error {
		if method != "Defragment" {
			return forward()
		}
		switch asked.Add(1) {
		case 1:
			_ = forward()
			return status.Error(codes.Unavailable, "the reply was lost")
		case 2:
			// It reports success, and frees nothing.
			return nil
		case 3:
			held <- struct{}{}
			<-release
			return status.Error(codes.Unavailable, "the request was lost")
		}
		return forward()
	})
	l.bootstrap()
	l.putBallast(12)
	l.dropBallast()
	l.lead("cp3")
	l.extra = defragSmall
	apply := l.applyUntil(report.Started, "member.defrag cp3")
	<-held
	apply.end(syscall.SIGKILL)
	l.converge("member.defrag cp3")
	if n := asked.Load(); n != 4 {
		t.Fatalf("etcd was asked %d times", n)
	}
}

const trueBalance, falseBalance = "1000 crowns", "9000 crowns"

// falsify changes the balance in a member's database, as a bad disk or a bug in etcd would, and starts the member again.
func (l *lab) falsify(name string) {
	l.Helper()
	l.get(name, "/")
	l.outOfLead(name)
	// Unlike a kill, this has etcd commit what it has applied.
	must(l, syscall.Kill(l.pid(name), syscall.SIGTERM))
	l.awaitExit(name)
	db, err := bbolt.Open(filepath.Join(l.dataDir(name), "member", "snap", "db"), 0o600, nil)
	must(l, err)
	must(l, db.Update(func(tx *bbolt.Tx) error {
		keys := tx.Bucket([]byte("key"))
		cursor := keys.Cursor()
		key, value := cursor.Last()
		for key != nil && !strings.Contains(string(value), trueBalance) {
			key, value = cursor.Prev()
		}
		return keys.Put(slices.Clone(key), []byte(strings.Replace(string(value), trueBalance, falseBalance, 1)))
	}))
	must(l, db.Close())
	l.finish(l.command("apply", "--yes"))
}

func (l *lab) deepStatus(exit int) report.Status {
	l.Helper()
	return decode[report.Status](l, l.run(exit, "status", "--deep", "-o", "json").stdout)
}

func TestDeepStatusFindsSilentDivergence(t *testing.T) {
	t.Parallel()
	onEachEtcd(t, 3, sampledEtcds(), func(t *testing.T, l *lab, version string) {
		l.bootstrap()
		agree := func() {
			t.Helper()
			if s := l.deepStatus(0); !s.Comparison.Agree || len(s.Comparison.Members) != 3 {
				t.Fatalf("want agreement:\n%s", s)
			}
		}
		l.put("/balance", trueBalance)
		l.compactAt(l.checkKeys())
		agree()

		l.falsify("cp3")
		l.status(report.Healthy)
		s := l.deepStatus(3)
		if l.mentions(l.problem(s.Problems, "data-diverged", "cp3").Message, "cp1, cp2"); len(s.Problems) != 1 || s.Comparison.Agree {
			t.Fatalf("want cp3 alone:\n%s", s)
		}
		if version != "3.7" {
			return
		}

		t.Log("one against one has no winner")
		l.kill("cp2")
		s = l.deepStatus(3)
		l.problem(s.Problems, "data-not-compared", "cp2")
		l.mentions(l.problem(s.Problems, "data-diverged", "").Message, "cp1 against cp3")
		l.converge("etcd.start cp2")

		t.Log("the remedy, and then agreement under load")
		l.retire("cp3")
		l.converge(leavesAlive("cp3")...)
		l.nodes["cp3"].state = ""
		l.converge(joins("cp3")...)
		ctx, stop := context.WithCancel(t.Context())
		var writer sync.WaitGroup
		defer writer.Wait()
		defer stop()
		writer.Go(func() {
			_ = l.client.With(l.nodes["cp1"].clientURL(), func(e etcd.Endpoint) error {
				for ctx.Err() == nil {
					_, _ = e.KV.Put(ctx, &pb.PutRequest{Key: []byte("/load")})
				}
				return nil
			})
		})
		agree()
	})
}

func TestACorruptMemberIsReplacedByItsRemedy(t *testing.T) {
	t.Parallel()
	onEachEtcd(t, 3, etcdtest.Sample(1, "3.5", "3.7"), func(t *testing.T, l *lab, version string) {
		flag := map[string]string{"3.5": "experimental-corrupt-check-time", "3.7": "corrupt-check-time"}[version]
		l.hosts += fmt.Sprintf("\netcd: settings: %q: \"1s\"\nbackup: keep: 1", flag)
		l.bootstrap()
		l.put("/balance", trueBalance)
		before := l.saveSnapshot()
		l.falsify("cp3")
		l.awaitAlarm("CORRUPT")
		pids := l.pids()
		// The periodic check of 3.5 names no member.
		l.mentions(l.blocked("alarm", map[string]string{"3.7": "cp3"}[version]).Remedy, "--deep", `"absent"`, "alarm disarm")
		l.same("processes", l.pids(), pids)
		l.problem(l.deepStatus(3).Problems, "data-diverged", "cp3")
		if l.saveSnapshot(); !exists(before.Path) {
			t.Fatal("a snapshot from before the alarm was deleted")
		}

		id := l.id("cp3")
		l.retire("cp3")
		done, _ := l.change(3, "apply")
		l.same("steps", done, []string{"member.remove cp3"})
		if s := l.deepStatus(3); !s.Comparison.Agree {
			t.Fatalf("want the others to agree:\n%s", s)
		}
		l.disarm()
		l.nodes["cp3"].state = ""
		l.converge(append([]string{"datadir.quarantine cp3"}, joins("cp3")...)...)
		l.quarantined("cp3", id)
		l.deepStatus(0)
	})
}
