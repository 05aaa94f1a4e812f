package host_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// wantObstacle checks that the observation and a rehearsal both name the cause, and that the process is left alone.
func (l *lab) wantObstacle(pid int, words string) {
	l.t.Helper()
	wantError(l.t, l.try(l.prepare()), words)
	l.expect("an obstacle that says "+words, func(h world.Host) bool {
		return h.Process.PID == pid && h.Unstartable != nil && strings.Contains(h.Unstartable.Cause, words) && h.Unstartable.Remedy != ""
	})
}

func TestHostsAUnitsNextStartIsCheckedWhileItRuns(t *testing.T) {
	t.Parallel()
	l := onTestHost(t, schema.RunnerSystemd)
	h := l.host
	const dropIns = "/etc/systemd/system/etcd.service.d/"

	t.Log("another etcd's unit reads the environment file")
	h.WriteFile("/etc/default/etcd", "ETCD_NAME=m1\nETCD_DATA_DIR=/var/lib/etcd\n", 0o644)
	// Only a unit that is to be taken over gets the environment file.
	h.WriteFile(dropIns+"script.conf", "[Service]\nExecStart=\nExecStart=/bin/sh -c 'true; exec /usr/bin/etcd'\n", 0o644)
	h.WriteFile(l.at.EnvFile, "ETCD_NAME=events\n", 0o644)
	h.WriteFile("/etc/systemd/system/etcd-events.service", "[Service]\nEnvironmentFile="+l.at.EnvFile+"\nExecStart=/usr/bin/etcd\n", 0o644)
	h.Run("systemctl daemon-reload && systemctl start etcd")
	l.etcdctl("put k v")
	pid := l.expect("Debian's etcd", adopted).Process.PID
	l.wantObstacle(pid, "the etcd of etcd-events.service reads that file too")
	h.WriteFile(l.at.EnvFile, "# Written by Quorate for etcd-events.service.\n", 0o644)
	l.wantObstacle(pid, "in use for another unit")
	l.at.EnvFile = "/etc/main/etcd.env"

	t.Log("the disk of the environment file is full")
	h.Run("mkdir /etc/main && mount -t tmpfs -o size=2m none /etc/main && ! cat /dev/zero >/etc/main/filler")
	l.wantObstacle(pid, "the disk of /etc/main is full")
	h.Run("rm /etc/main/filler")

	t.Log("a rehearsal stages the files, and puts none in force")
	l.config.Settings["max-wals"] = "many"
	wantError(t, l.try(l.prepare()), "refuses etcd.settings")
	delete(l.config.Settings, "max-wals")
	l.do(l.prepare())
	h.Run("test -s /etc/main/.etcd.env.quorate-new && test ! -e /etc/main/etcd.env && test ! -e " + dropIns + "zz-quorate.conf")
	l.expect("the same process", func(h world.Host) bool { return h.Process.PID == pid && h.Config == nil && h.Unstartable == nil })
	l.do(stop, l.restart())
	l.wantKey()
	h.Run(`test -z "$(find /etc /var/lib/etcd.quorate -name '*.quorate-new')"`)

	t.Log("force-new-cluster is taken out of Quorate's files, and found in others")
	pid = l.expect("a harmless next start", func(h world.Host) bool {
		return managed(h) && h.Next != nil && len(h.Next.ForcedByOwn)+len(h.Next.ForcedByOthers) == 0 && !h.Next.MayFound
	}).Process.PID
	forced := func(own, others []string) {
		t.Helper()
		if found := l.inspect(); found.Process.PID != pid || !slices.Equal(found.Next.ForcedByOwn, own) || !slices.Equal(found.Next.ForcedByOthers, others) {
			t.Fatalf("want it forced by %q and %q, but process %d has the next start %+v", own, others, found.Process.PID, found.Next)
		}
	}
	dropIn := h.ReadFile(dropIns + "zz-quorate.conf")
	h.Run("echo ETCD_FORCE_NEW_CLUSTER=true >>" + l.at.EnvFile)
	h.Run(`sed -i 's/^ExecStart=".*/& --force-new-cluster/; $a Environment=ETCD_FORCE_NEW_CLUSTER=1' ` + dropIns + "zz-quorate.conf && systemctl daemon-reload")
	h.WriteFile(dropIns+"zzz.conf", "[Service]\nEnvironment=ETCD_FORCE_NEW_CLUSTER=true\n", 0o644)
	forced([]string{l.at.EnvFile, dropIns + "zz-quorate.conf"}, []string{dropIns + "zzz.conf"})
	l.do(unforce, unforce)
	forced(nil, []string{dropIns + "zzz.conf"})
	if got := h.ReadFile(dropIns + "zz-quorate.conf"); got != dropIn {
		t.Errorf("the drop-in is now %q", got)
	}

	t.Log("a restart disables the other file's line, and puts a deleted db back")
	h.Run("rm /var/lib/etcd/member/snap/db")
	l.etcdctl("put later v")
	l.expect("a deleted db", func(h world.Host) bool { return h.Deleted != nil && h.Deleted.DB == "/var/lib/etcd/member/snap/db" })
	l.do(l.prepare(), putBack, stop, l.restart())
	if got := l.etcdctl("get --print-value-only later"); got != "v" {
		t.Errorf("the last write has the value %q", got)
	}
	pid = l.expect("an etcd that is not forced", func(h world.Host) bool { return managed(h) && h.Deleted == nil }).Process.PID
	forced(nil, nil)
}

func TestHostsAPodsNextStartIsCheckedWhileItRuns(t *testing.T) {
	t.Parallel()
	l := withKubelet(t)
	h := l.host
	h.WriteFile(l.at.Manifest, `apiVersion: v1
kind: Pod
metadata: {name: etcd, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: etcd
    image: `+testhosts.EtcdImage+`
    command: [sh, -c, "exec etcd --name=m1 --data-dir=/var/lib/etcd --force-new-cluster"]
    volumeMounts: [{name: data, mountPath: /var/lib/etcd}]
  volumes: [{name: data, hostPath: {path: /var/lib/etcd, type: DirectoryOrCreate}}]
`, 0o600)
	l.etcdctl("put k v")
	pid := l.expect("a forced manifest", func(h world.Host) bool {
		return adopted(h) && slices.Equal(h.Next.ForcedByOthers, []string{l.at.Manifest}) && h.Next.MayFound
	}).Process.PID
	l.wantObstacle(pid, "through a shell")

	h.Run(`sed -i 's|command: .*|command: [etcd, --name=m1, --data-dir=/var/lib/etcd]|' ` + l.at.Manifest)
	pid = l.await("the edited pod", func(h world.Host) bool { return adopted(h) && h.Process.PID != pid }).Process.PID
	l.wantKey()

	t.Log("a new image is tried before the stop")
	l.config.Image = "localhost/etcd:3.6.99"
	wantError(t, l.try(func(s host.Session, ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		return l.prepare()(s, ctx)
	}), "has not run the new image")
	h.Run("ctr -n k8s.io images tag " + testhosts.EtcdImage + " " + l.config.Image)
	l.do(l.prepare())
	if got := h.Run("ls /etc/kubernetes/manifests"); got != "etcd.yaml" {
		t.Errorf("the kubelet's folder has %q", got)
	}

	h.Run("systemctl stop kubelet")
	l.wantObstacle(pid, "no kubelet")
	h.Run("systemctl start kubelet")

	t.Log("a db and a log that were deleted under the container are put back")
	h.Run("rm /var/lib/etcd/member/snap/db /var/lib/etcd/member/wal/*.wal")
	l.expect("both files deleted", func(h world.Host) bool {
		return h.Process.PID == pid && h.Deleted != nil && len(h.Deleted.Paths()) == 2
	})
	l.do(putBack, stop, l.restart())
	l.wantKey()
	l.expect("the new image", func(h world.Host) bool { return managed(h) && h.Setup.Image == l.config.Image })
}
