package acceptance

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"math/rand/v2"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// chaos writes at random, and records what etcd served at each revision.
type chaos struct {
	*lab
	*rand.Rand
	leases []int64
	// served has the keys at each revision up to recorded.
	served   map[int64][]string
	recorded int64
}

func (c *chaos) key() []byte { return fmt.Appendf(nil, "/p/%d/%d", c.IntN(3), c.IntN(8)) }

func (c *chaos) putOp(key []byte) *pb.RequestOp {
	put := &pb.PutRequest{Key: key, Value: bytes.Repeat(fmt.Append(nil, c.Uint32()), c.IntN(4))}
	if len(c.leases) > 0 && c.IntN(3) == 0 {
		put.Lease = c.leases[c.IntN(len(c.leases))]
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}}
}

func deleteOp(key, end []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key, RangeEnd: end}}}
}

func (c *chaos) writeSome() {
	for range 15 {
		var txn pb.TxnRequest
		switch folder := c.IntN(3); c.IntN(10) {
		case 0:
			c.leases = append(c.leases, 1+c.Int64N(1<<40))
			c.grant(c.leases[len(c.leases)-1], 7200)
		case 1:
			if len(c.leases) > 1 {
				c.revoke(c.leases[0])
				c.leases = c.leases[1:]
			}
		case 2:
			txn.Success = append(txn.Success, deleteOp(c.key(), nil))
		case 3, 4:
			other := fmt.Appendf(nil, "/p/%d/%d", (folder+1)%3, c.IntN(8))
			txn.Compare = []*pb.Compare{{Key: c.key(), Target: pb.Compare_VERSION, Result: pb.Compare_GREATER, TargetUnion: &pb.Compare_Version{}}}
			txn.Success = append(txn.Success, c.putOp(other), deleteOp(fmt.Appendf(nil, "/p/%d/", folder), fmt.Appendf(nil, "/p/%d0", folder)))
			txn.Failure = append(txn.Failure, c.putOp(other), c.putOp(append(other, 0xff, 0)))
		default:
			txn.Success = append(txn.Success, c.putOp(c.key()))
		}
		c.call(c.wanted()[0], func(ctx context.Context, e etcd.Endpoint) error {
			_, err := e.KV.Txn(ctx, &txn)
			return err
		})
	}
}

func (c *chaos) record(upTo int64) {
	for c.recorded < upTo {
		c.recorded++
		c.served[c.recorded] = c.pairsAt(c.recorded)
	}
}

func TestEveryRevisionIsRestoredAsEtcdServedIt(t *testing.T) {
	t.Parallel()
	seed, _ := strconv.ParseUint(cmp.Or(os.Getenv("QUORATE_TEST_SEED"), "1"), 10, 64)
	onEachEtcd(t, 2, sampledEtcds(), func(t *testing.T, l *lab, _ string) {
		t.Log("QUORATE_TEST_SEED is", seed)
		l.backUpTo(`dir: "../backups"`)
		l.policy(often)
		l.bootstrap()
		w := l.watch(report.RoleActive)
		c := &chaos{lab: l, Rand: rand.New(rand.NewPCG(seed, 14)), served: map[int64][]string{}, recorded: w.awaitShipped()}
		compact := func() {
			revision := w.awaitShipped()
			c.record(revision)
			l.compactAt(revision)
		}
		faults := []func(){
			compact, compact, func() { l.saveSnapshot() },
			func() {
				w.kill()
				c.writeSome()
				w = l.watch(report.RoleActive)
			},
			func() {
				// The watcher follows a member that does not lead, and that is the one to go.
				old := l.wanted()[1]
				l.lead("cp1")
				l.member(fmt.Sprint("cp", len(l.nodes)+1))
				l.retire(old)
				l.write()
				w.await(report.Done, "member.remove "+old)
			},
		}
		if etcdtest.Long() {
			faults = slices.Repeat(faults, 3)
		}
		for _, i := range c.Perm(len(faults)) {
			c.writeSome()
			faults[i]()
		}
		c.writeSome()
		c.record(w.awaitShipped())

		a := l.archive()
		catalogs, db := a.Read(t.Context(), true, a.Stores()...), filepath.Join(t.TempDir(), "db")
		if logs := catalogs[0].Logs; len(logs) != 1 || len(c.served) < 50 {
			t.Fatalf("want one log without a gap, got %+v for %d revisions", logs, len(c.served))
		}
		for revision, want := range c.served {
			points, err := a.Find(t.Context(), catalogs, nil, world.Moment{Revision: revision}, 0)
			must(t, err)
			_, err = a.Rebuild(t.Context(), points[0], db, func(string) {})
			must(t, err)
			var got []string
			must(t, salvage.EachKey(t.Context(), db, func(key []byte) bool { return bytes.HasPrefix(key, []byte("/p/")) }, func(p *mvccpb.KeyValue) error {
				got = append(got, pairText(p))
				return nil
			}, nil))
			l.same(fmt.Sprint("revision ", revision), slices.Sorted(slices.Values(got)), want)
		}
		l.mentions(l.backup(0, "verify").stdout, "exactly as the cluster had them")

		t.Log("a cluster that has its quorum goes back to one of them, with its leases")
		leased := world.Filter(slices.Sorted(maps.Keys(c.served)), func(revision int64) bool {
			return slices.ContainsFunc(c.served[revision], func(pair string) bool { return !strings.HasSuffix(pair, "lease 0") })
		})
		revision := leased[c.IntN(len(leased))]
		l.change(0, "recover", "--at", fmt.Sprint(revision))
		l.same("the recovered keys", l.pairsAt(0), c.served[revision])
		for _, pair := range c.served[revision] {
			id, _ := strconv.ParseInt(pair[strings.LastIndex(pair, " ")+1:], 16, 64)
			l.call("cp1", func(ctx context.Context, e etcd.Endpoint) error {
				lease, err := e.Lease.TimeToLive(ctx, clientv3.LeaseID(id))
				// A lease that had been revoked before the watcher could ask for its TTL gets a minute.
				if err == nil && id != 0 && lease.GrantedTTL != 7200 && (lease.GrantedTTL != 60 || slices.Contains(c.leases, id)) {
					t.Fatalf("%s has the lease %+v", pair, lease)
				}
				return err
			})
		}
		w.awaitShipped()
		spans := l.listBackups().Stores[0].Spans
		if len(spans) != 2 || spans[0].ToRevision < c.recorded || !strings.Contains(spans[1].GapBefore, "recovered") {
			t.Fatalf("want the old history beside the new one, got %+v", spans)
		}
		w.stop()
	})
}

func TestTheChangeLogSurvivesATakeoverAndReportsAGap(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.backUpTo(`dir: "../backups"`)
	l.policy(often)
	l.bootstrap()
	l.mentions(l.problem(l.status(report.Healthy).Warnings, "change-log-stalled", "").Message, "no watcher runs")
	first := l.watch(report.RoleActive)
	first.awaitShipped()
	second := l.watch(report.RoleStandby, l.secondHost()...)
	l.writeKey()
	first.stop()
	l.writeKey()
	second.awaitRole(report.RoleActive)
	revision := second.awaitShipped()
	if spans := l.listBackups().Stores[0].Spans; len(spans) != 1 || spans[0].ToRevision < revision || len(spans[0].Snapshots) != 1 {
		t.Fatalf("want one span from one snapshot, got %+v", spans)
	}
	second.stop()
	l.mentions(l.run(0, "status").stdout, "If every member were lost now", "no write would be lost, since the store has everything")

	t.Log("etcd compacts what no watcher has read")
	l.writeKey()
	lost := l.revision()
	l.writeKey()
	l.compactAt(l.revision())
	l.mentions(l.run(0, "status").stdout, "2 revisions, written since")
	third := l.watch(report.RoleActive)
	l.mentions(third.awaitBackupWarning("change-log-gap").Message, "compacted")
	l.writeKey()
	third.awaitShipped()
	l.mentions(l.backup(0, "list").stdout, "gap", "etcd had compacted its history")
	l.mentions(l.run(0, "history").stdout, "change-log-gap")
	l.mentions(l.run(1, "recover", "--yes", "--at", fmt.Sprint(lost)).stderr, "outside every span", fmt.Sprint("nearest earlier moment is --at ", lost-1))
	l.checkKeys()
	third.stop()
}

func TestTheEndOfTheChangeLogCompetesWithTheDataDirs(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.backUpTo(`dir: "../backups"`)
	l.bootstrap()
	old, w := l.clusterID("cp1"), l.watch(report.RoleActive)
	w.awaitShipped()
	l.run(0, "pause")
	t.Log("a pause holds no backup, and the log goes on although a member is frozen")
	l.lead("cp1")
	l.freeze("cp2")
	l.writeKey()
	w.awaitShipped()
	w.stop()
	l.writeKey()
	l.awaitApplied("cp3", l.statusOf("cp1").RaftAppliedIndex)
	l.kill("cp1", "cp2", "cp3")
	l.wipe("cp1")
	saved := filepath.Join(l.root, "saved")
	l.copyDir(l.dataDir("cp2"), saved)
	l.wipe("cp2")
	etcdtest.Equal(t, chosenIn(l.recoveryPlan()).Node, "cp3")

	t.Log("the data dir that is left is older than the log")
	l.wipe("cp3")
	l.copyDir(filepath.Join(saved, "member"), filepath.Join(l.dataDir("cp2"), "member"))
	l.mentions(chosenIn(l.recoveryPlan()).Path, "lab.changes")
	l.change(0, "recover")
	delete(l.keys, fmt.Sprint("/test/", len(l.keys)-1))
	l.run(0, "resume")
	l.recovered(old)
}

func TestAWatcherDrillsAndReplacesADamagedBackup(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.backUpTo(`dir: "../backups", verifyEvery: *"0s" | string`)
	l.bootstrap()
	w := l.watch(report.RoleActive)
	w.awaitShipped()
	l.writeKey()
	w.awaitShipped()
	w.stop()
	path := l.status(report.Healthy).Backup.Newest.Path
	content := etcdtest.ReadFile(t, path)
	content[len(content)/2] ^= 1
	must(t, os.WriteFile(path, content, 0o600))
	l.mentions(l.backup(1, "verify").stdout, "backup-drill-failed", path+" is cut short or altered")
	l.problem(l.status(report.Healthy).Warnings, "backup-drill-failed", "")

	l.extra = `backup: verifyEvery: "2s"`
	w = l.watch(report.RoleActive)
	w.await(report.Done, snapshotStep)
	l.mentions(w.await(report.Done, "backup.verify").Message, "exactly as the cluster had them")
	w.until("no warning", func(s report.WatchStatus) bool {
		return !slices.ContainsFunc(s.Warnings, func(p report.Problem) bool { return strings.HasPrefix(p.Code, "backup-") })
	})
	_, metrics := w.get("/metrics")
	l.mentions(metrics, "quorate_backup_drill_failed{", "quorate_change_log_stalled{", "quorate_backup_store_reachable{")
	w.stop()
	l.mentions(l.run(0, "history").stdout, "failed   backup.verify", "done     backup.verify")
}

func TestADrillFindsDataThatDiffers(t *testing.T) {
	etcdtest.VariantOf(t, "TestAWatcherDrillsAndReplacesADamagedBackup")
	t.Parallel()
	l := running(t, 1)
	l.put("/balance", trueBalance)
	l.saveSnapshot()
	l.falsify("cp1")
	l.mentions(l.backup(1, "verify").stdout, "differs from the cluster's")
}

func TestARecoveryToAMomentIsResumedWithoutItsFlags(t *testing.T) {
	etcdtest.VariantOf(t, "TestEveryRevisionIsRestoredAsEtcdServedIt")
	t.Parallel()
	l := newLab(t, 1)
	l.backUpTo("")
	l.bootstrap()
	old, w := l.clusterID("cp1"), l.watch(report.RoleActive)
	w.awaitShipped()
	l.writeKey()
	w.awaitShipped()
	at := time.Now().Format(time.RFC3339Nano)
	l.put("/test/later", "is dropped")
	w.stop()
	l.recoverUntil(report.Done, "etcd.stop", "--at", at).end(syscall.SIGKILL)
	l.change(0, "recover")
	l.recovered(old)
}

func TestAChangeLogDoesNotContinueAnotherHistory(t *testing.T) {
	etcdtest.VariantOf(t, "TestTheChangeLogSurvivesATakeoverAndReportsAGap")
	t.Parallel()
	l := newLab(t, 1)
	l.backUpTo("")
	l.bootstrap()
	id, saved, w := l.clusterID("cp1"), filepath.Join(l.root, "saved"), l.watch(report.RoleActive)
	w.awaitShipped()
	w.stop()
	l.kill("cp1")
	l.copyDir(l.dataDir("cp1"), saved)
	w = l.watch(report.RoleActive)
	l.put("/p/undone", "by the restore")
	end := w.awaitShipped()
	w.stop()

	t.Log("the data dir is put back by hand, and clients write beyond the end of the log")
	l.kill("cp1")
	l.wipe("cp1")
	l.copyDir(filepath.Join(saved, "member"), filepath.Join(l.dataDir("cp1"), "member"))
	l.byHand("unused", "cp1")
	for l.revision() <= end {
		l.put("/p/written", "after the restore")
	}
	l.change(0, "accept", "--cluster-id", id)
	w = l.watch(report.RoleActive)
	l.mentions(w.awaitBackupWarning("change-log-gap").Message, "restore by hand")
	w.awaitShipped()
	l.mentions(l.backup(0, "verify").stdout, "exactly as the cluster had them")
	w.stop()
}

func TestTheChangeLogIsKeptUnderAuthentication(t *testing.T) {
	etcdtest.VariantOf(t, "TestAWatcherDrillsAndReplacesADamagedBackup")
	t.Parallel()
	l := newLab(t, 1)
	l.backUpTo("")
	l.bootstrap()
	w := l.watch(report.RoleActive)
	w.awaitShipped()
	w.stop()
	login := &schema.Auth{User: "root", PasswordFile: filepath.Join(l.root, "password")}
	must(t, os.WriteFile(login.PasswordFile, []byte("a password"), 0o600))
	l.enableAuthentication("a password")
	l.extra = fmt.Sprintf("etcd: auth: {user: %q, passwordFile: %q}", login.User, login.PasswordFile)
	var err error
	l.client, err = etcd.NewClient(schema.Client{Auth: login}, l.root)
	must(t, err)
	t.Log("the new user calls for a new snapshot")
	w = l.watch(report.RoleActive)
	l.writeKey()
	etcdtest.Within(t, 3*time.Minute, "a snapshot", func() bool { return slices.Contains(w.reported(report.Done), snapshotStep) })
	l.writeKey()
	w.awaitShipped()
	l.mentions(l.backup(0, "verify").stdout, "exactly as the cluster had them")
	w.stop()
}
