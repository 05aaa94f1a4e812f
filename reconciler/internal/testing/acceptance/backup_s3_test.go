package acceptance

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"crypto/rand"

	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/backup/store/s3test"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestEverythingIsLostButGitTheCredentialsAndTheIdentity(t *testing.T) {
	t.Parallel()
	server, l := s3test.Start(t), newLab(t, 3)
	issuer, identity := l.withIssuer(), l.backUpTo("s3: "+server.CUE())
	l.policy(often)
	l.bootstrapWithIssuer()
	old, key := l.clusterID("cp1"), etcdtest.ReadFile(t, issuer.files.KeyFile)

	t.Log("backups are taken without the identity, and an idle cluster causes no write")
	must(t, os.Rename(identity, identity+".safe"))
	w := l.watch(report.RoleActive)
	w.awaitShipped()
	for range 3 {
		l.writeKey()
		w.awaitShipped()
	}
	l.awaitUnlocked()
	revision, writes := w.awaitShipped(), server.Writes.Load()
	if w.turns(5); server.Writes.Load() != writes || l.revision() != revision {
		t.Fatalf("the writes to the store went from %d to %d, and the revision from %d to %d", writes, server.Writes.Load(), revision, l.revision())
	}
	w.kill()

	t.Log("status needs no key of the issuer's")
	must(t, os.Remove(issuer.files.KeyFile))
	l.mentions(l.problem(l.status(report.Healthy).Warnings, "issuer-key-missing", "").Remedy, "backup issuer-key")

	l.kill("cp1", "cp2", "cp3")
	must(t, os.RemoveAll(l.state))
	l.linkBuiltin(l.state)
	l.mentions(l.run(4, "status").stdout, "backups-exist", "s3://backups/")

	bucket := l.archive().Bucket
	objects := l.objects(bucket)
	var base string
	var segments []string
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		if !strings.HasSuffix(name, ".json") && !bytes.HasPrefix(objects[name], []byte("age-encryption.org/")) {
			t.Fatalf("%s is not encrypted", name)
		}
		if strings.HasSuffix(name, ".db.zst.age") {
			base = name
		} else if strings.Count(name, "/") == 2 {
			segments = append(segments, name)
		}
	}

	t.Log("each fault is named, and nothing is changed")
	refused := func(wants ...string) {
		t.Helper()
		writes := server.Writes.Load()
		l.mentions(l.run(3, "recover", "--yes").stdout, wants...)
		if exists(l.dataDir("cp1")) || exists(issuer.files.KeyFile) || server.Writes.Load() != writes {
			t.Fatal("something was changed")
		}
	}
	refused("the identity " + identity + " cannot be read")
	l.newIdentity(filepath.Base(identity))
	refused("is the wrong key")
	must(t, os.Rename(identity+".safe", identity))
	last, middle := segments[len(segments)-1], segments[len(segments)-2]
	must(t, store.PutBytes(t.Context(), bucket, last, objects[last][:len(objects[last])-1]))
	refused(bucket.Locate(last)+" is cut short or altered", "--accept-loss backups")
	must(t, store.PutBytes(t.Context(), bucket, last, objects[last]))
	must(t, bucket.Delete(t.Context(), middle))
	refused("a piece of the change log is missing", "--accept-loss backups")
	must(t, store.PutBytes(t.Context(), bucket, middle, objects[middle]))
	mend := server.Fail(s3test.Down)
	refused("cannot be listed", "503")
	l.mentions(l.run(3, "apply", "--yes").stdout, "no new cluster is created")
	mend()

	l.mentions(l.run(0, "recover", "--yes").stdout, "writes the key back from s3://")
	l.recovered(old)
	etcdtest.Equal(t, etcdtest.ReadFile(t, issuer.files.KeyFile), key)
	must(t, os.Remove(issuer.files.KeyFile))
	l.backup(0, "issuer-key")
	etcdtest.Equal(t, etcdtest.ReadFile(t, issuer.files.KeyFile), key)
	l.keepsSecret(keyText(t, string(key)), s3test.SecretKey)

	t.Log("stock programs get a plain snapshot back")
	packed := filepath.Join(l.root, "copy.db.zst.age")
	must(t, os.WriteFile(packed, objects[base], 0o600))
	out := l.finish(l.process("sh", "-c", `"$0" --decrypt --identity "$1" "$2" | "$3" --decompress >snapshot.db`, etcdtest.Program(t, "age"), identity, packed, etcdtest.Program(t, "zstd")))
	if found, err := snapshot.Verify(t.Context(), filepath.Join(l.root, "snapshot.db"), nil); err != nil || found.Cluster.String() != old {
		t.Fatalf("got %+v, %v after:\n%s", found, err, out)
	}

	t.Log("destroy gives up the snapshots in the bucket too")
	l.mentions(l.run(0, "snapshot").stdout, "The bucket has the snapshot as s3://")
	l.change(0, "destroy")
	if plan := l.plan(); len(plan.Blocked) > 0 {
		t.Fatal(plan)
	}
}

func TestAStoreThatHangsDelaysNoRepairAndTakesNoMemory(t *testing.T) {
	t.Parallel()
	server, l := s3test.Start(t), newLab(t, 1)
	l.backUpTo("s3: " + server.CUE())
	l.policy(often)
	withWorkers(l, 1)
	subnet, w := l.subnetOf("w1"), l.watch(report.RoleActive)
	w.awaitShipped()
	mend := server.Fail(s3test.Hang)
	l.deletePrefix(hostSubnets + "w1")
	l.awaitSubnet("w1", subnet)
	l.kill("cp1")
	w.await(report.Done, "etcd.start cp1")

	// The changes are more than the watcher keeps. In make test-long they are more than all the memory that it may take.
	megabytes, value := 30, make([]byte, 1<<20)
	if etcdtest.Long() {
		megabytes = 400
	}
	for i := range megabytes {
		_, _ = rand.Read(value)
		l.put(fmt.Sprint("/large/", i%3), string(value))
	}
	l.mentions(w.awaitBackupWarning("backup-store-unreachable").Message, "has not answered in time")
	w.awaitBackupWarning("change-log-stalled")
	if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.cmd.Process.Pid)); err == nil {
		if kB, _ := strconv.Atoi(string(anonymous.FindSubmatch(status)[1])); kB > 150<<10 {
			t.Fatalf("the watcher has %d kB", kB)
		}
	}
	l.problem(l.status(report.Healthy).Warnings, "backup-store-unreachable", "")

	t.Log("the log catches up from etcd's history, without a gap")
	mend()
	w.awaitShipped()
	l.mentions(l.backup(0, "verify").stdout, "exactly as the cluster had them")
	etcdtest.Equal(t, len(l.listBackups().Stores[1].Spans), 1)
	w.stop()
}

func TestPlainBackupsGoToAFolderAndToABucket(t *testing.T) {
	etcdtest.VariantOf(t, "TestEverythingIsLostButGitTheCredentialsAndTheIdentity")
	t.Parallel()
	server, l := s3test.Start(t), newLab(t, 1)
	l.withIssuer()
	l.extra = fmt.Sprintf(`backup: {dir: "../backups", keep: 1, continuous: true, s3: %s & {unencrypted: true}}`, server.CUE())
	l.bootstrapWithIssuer()
	l.saveSnapshot()
	saved, a := l.saveSnapshot(), l.archive()
	name := filepath.Base(saved.Path)
	l.same("the folder", slices.Sorted(maps.Keys(l.objects(a.Stores()[0]))), []string{name, name + ".json"})
	l.same("the bucket", slices.Sorted(maps.Keys(l.objects(a.Bucket))), []string{name + ".zst", name + ".zst.json"})

	t.Log("a moment that is damaged in the folder is taken from the bucket")
	old, w := l.clusterID("cp1"), l.watch(report.RoleActive)
	w.awaitShipped()
	l.writeKey()
	revision := w.awaitShipped()
	w.stop()
	etcdtest.Equal(t, strings.Count(l.backup(0, "verify").stdout, "exactly as"), 2)
	l.put("/test/later", "is dropped")
	for name := range l.objects(a.Stores()[0]) {
		if strings.HasSuffix(name, ".zst") {
			must(t, store.PutBytes(t.Context(), a.Stores()[0], name, []byte("junk")))
		}
	}
	l.change(0, "recover", "--at", fmt.Sprint(revision))
	l.recovered(old)
}

func TestABucketThatRefusesDeletionsIsWarnedOfUntilADeletionWorks(t *testing.T) {
	etcdtest.VariantOf(t, "TestEverythingIsLostButGitTheCredentialsAndTheIdentity")
	t.Parallel()
	server, l := s3test.Start(t), newLab(t, 1)
	l.extra = fmt.Sprintf(`backup: {keep: 1, s3: %s & {unencrypted: true}}`, server.CUE())
	l.bootstrap()
	l.saveSnapshot()
	direct, err := url.Parse(server.Direct)
	must(t, err)
	mend := server.Fail(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete || r.URL.Query().Has("delete") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		httputil.NewSingleHostReverseProxy(direct).ServeHTTP(w, r)
	})
	l.mentions(l.run(0, "snapshot").stdout, "[backup-retention-failed]")
	warning := l.problem(l.status(report.Healthy).Warnings, "backup-retention-failed", "")
	l.mentions(warning.Message, "s3://backups/", "keeps growing")
	l.mentions(warning.Remedy, "may delete objects")

	mend()
	l.saveSnapshot()
	if status := l.status(report.Healthy); warns(status, "backup-retention-failed", "") {
		t.Fatalf("the warning stands after a deletion has worked:\n%s", status)
	}
	// One snapshot and its description are left.
	etcdtest.Equal(t, len(l.objects(l.archive().Bucket)), 2)
}
