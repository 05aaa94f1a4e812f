package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func (l *lab) hasKeys(prefix string, want map[string]string) {
	l.Helper()
	got, _ := l.get(l.wanted()[0], prefix)
	etcdtest.Equal(l, got, want)
}

func TestDeletedKeysComeBackFromEtcdsOwnHistory(t *testing.T) {
	t.Parallel()
	onEachEtcd(t, 1, sampledEtcds(), func(t *testing.T, l *lab, _ string) {
		l.bootstrap()
		l.grant(1, 7200)
		l.grant(2, 7200)
		for key, lease := range map[string]int64{"gone": 0, "raced": 0, "changed": 0, "same": 0, "leased": 1, "ended": 2} {
			l.putLeased("/app/"+key, "secret", lease)
		}
		l.put("/apple", "beside the prefix")
		at := fmt.Sprint(l.revision())
		l.deletePrefix("/app")
		l.revoke(2)
		now := map[string]string{"/app/changed": "newer secret", "/app/same": "secret", "/app/added": "secret"}
		for key, value := range now {
			l.put(key, value)
		}
		l.mentions(l.backup(0, "list", "--prefix", "/app/").stdout, "6 keys", "undo with --at "+at, "time not known")

		t.Log("the plan is shown, and nothing is done without consent")
		revision, restore := l.revision(), []string{"--prefix", "/app/", "--at", at}
		out := l.run(1, "restore", restore...)
		l.mentions(out.String(), "to be recreated: 3", "/app/gone", "without --overwrite: 1", "/app/changed", "1 unchanged, 1 whose lease has ended, and 1 created since", "--yes")
		for want, args := range map[string][]string{
			"Only the change log records times": {"--prefix", "/app/", "--at", "1m"}, "has not reached revision": {"--prefix", "/app/", "--at", "20261231"},
			"Quorate's own": {"--prefix", "/quorate/", "--at", at}, "give the beginning of the keys": {"--prefix", "", "--at", at}, "both needed": {"--prefix", "/app/"},
		} {
			l.mentions(l.run(1, "restore", append(args, "--yes")...).stderr, want)
		}
		plain := l.extra
		l.extra += "\nbackup: continuous: true"
		l.mentions(l.run(1, "restore", "--prefix", "/app/", "--at", "2s", "--yes").stderr, "needs no backup while etcd has the history", "ModRevision minus 1")
		l.extra = plain
		l.write()
		etcdtest.Equal(t, l.revision(), revision)

		t.Log("a client that writes after the plan wins")
		opts := reconciler.RestoreOptions{Prefixes: []string{"/app/", "/app/g"}}
		opts.At.Revision, _ = strconv.ParseInt(at, 10, 64)
		opts.Confirm = func(report.Plan) error {
			l.put("/app/raced", "the client's")
			return nil
		}
		outcome, err := l.reconciler().Restore(t.Context(), opts)
		must(t, err)
		l.mentions(fmt.Sprint(outcome.Remaining.Warnings), "/app/raced", "/app/changed")
		now["/app/gone"], now["/app/leased"], now["/app/raced"] = "secret", "secret", "the client's"
		l.hasKeys("/app", now)

		all := out.String() + l.run(0, "restore", append(restore, "--yes", "--overwrite")...).String() + l.run(0, "history").stdout
		if l.mentions(all, "keys.restore"); strings.Contains(all, "secret") {
			t.Fatalf("a value is shown in:\n%s", all)
		}
		l.revoke(1)
		now["/app/raced"], now["/app/changed"] = "secret", "secret"
		delete(now, "/app/leased")
		l.hasKeys("/app", now)

		l.compactAt(l.revision())
		l.mentions(l.run(1, "restore", append(restore, "--yes")...).stderr, "etcd has compacted revision "+at, "has no sound snapshot")
	})
}

func TestDeletedKeysComeBackFromTheChangeLog(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.backUpTo("")
	l.bootstrap()
	w, want := l.watch(report.RoleActive), map[string]string{}
	w.awaitShipped()
	// Together the keys are longer than one response of a watch, so their deletion arrives in fragments.
	for i := range 40 {
		key := fmt.Sprintf("/app/%02d/%s", i, strings.Repeat("k", 60_000))
		want[key] = fmt.Sprint(i)
		l.put(key, want[key])
	}
	revision := w.awaitShipped()
	before := time.Now().Format(time.RFC3339Nano)
	l.deletePrefix("/app/")
	l.writeKey()
	l.compactAt(w.awaitShipped())
	found := l.listBackups("--prefix", "/app/", "--since", "1h").Deletions.Bursts
	if len(found) != 1 || found[0].Keys != 40 || found[0].FirstRevision <= revision {
		t.Fatalf("got %+v", found)
	}
	own, _ := l.get("cp1", "/quorate/")
	l.mentions(l.run(0, "restore", "--yes", "--prefix", "/", "--at", before).stdout, "lab.changes", "to be recreated: 40")
	l.hasKeys("/app/", want)
	l.hasKeys("/quorate/", own)
	if left, _ := os.ReadDir(filepath.Join(l.state, "scratch")); len(left) > 0 {
		t.Fatalf("plain data is left behind: %v", left)
	}
	w.stop()
}

func TestKubeObjectsComeBackAfterACompaction(t *testing.T) {
	t.Parallel()
	l := underAPI(t, true)
	l.backUpTo("")
	w := l.watch(report.RoleActive)
	w.awaitShipped()
	l.prints("kubectl create namespace shop; kubectl -n shop create configmap prices --from-literal=tea=3; kubectl -n shop create secret generic card --from-literal=pin=1234", "")
	get := `kubectl -n shop get configmap/prices secret/card -o 'jsonpath={.items[*].metadata.uid} {.items[*].data}'`
	before := l.finish(l.process("sh", "-c", get))
	l.mentions(before.stdout, `"tea":"3"`, `"pin":"MTIzNA=="`)
	l.prints("kubectl -n shop delete configmaps,secrets --all", "")
	l.writeKey()
	l.compactAt(w.awaitShipped())
	prefixes := []string{"--prefix", "/kubernetes.io/configmaps/shop/", "--prefix", "/kubernetes.io/secrets/shop/"}
	bursts := l.listBackups(prefixes...).Deletions.Bursts
	if len(bursts) == 0 {
		t.Fatal("no deletion was found")
	}
	at := bursts[0].FirstRevision - 1
	l.mentions(l.run(0, "restore", append(prefixes, "--yes", "--at", fmt.Sprint(at))...).stdout, "lab.changes", "to be recreated: 2")
	etcdtest.Equal(t, l.finish(l.process("sh", "-c", get)).String(), before.stdout)
	t.Log("the API server's watch cache has them too")
	etcdtest.Eventually(t, "the cache", func() bool {
		return strings.Contains(l.finish(l.process("sh", "-c", "kubectl get --raw '/api/v1/namespaces/shop/configmaps?resourceVersion=0'")).stdout, "prices")
	})
	w.stop()
}
