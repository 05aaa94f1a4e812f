package acceptance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

const kubeadmPKI = "/etc/kubernetes/pki/etcd/"

var kubeadmPhases = []string{"certs etcd-server", "certs etcd-peer", "certs etcd-healthcheck-client", "etcd local"}

// kubeadmJoin does what the etcd phases of `kubeadm join` do, which themselves need an API server.
func (l hostLab) kubeadmJoin(name string, members ...string) {
	l.Helper()
	h := l.host(name)
	for _, file := range []string{"ca.crt", "ca.key"} {
		h.WriteFile(kubeadmPKI+file, l.host("h1").ReadFile(kubeadmPKI+file), 0o600)
	}
	var cluster []string
	for _, member := range append(members, name) {
		cluster = append(cluster, member+"="+l.nodes[member].peerURL())
	}
	l.addLearner(l.nodes[name].peerURL())
	h.ConfigureKubeadm(map[string]string{"initial-cluster": strings.Join(cluster, ","), "initial-cluster-state": "existing"})
	h.Kubeadm(kubeadmPhases...)
	l.promoteByHand(name)
}

// This has the order of docs/guides/kubeadm.md, without the cost of an API server.
func TestHostsOfKubeadmHaveAControlPlaneNodeReplaced(t *testing.T) {
	t.Parallel()
	l := newHostLab(t, 4)
	for _, h := range l.group.Hosts {
		h.StartKubelet()
	}
	h1 := l.host("h1")
	h1.ConfigureKubeadm(nil)
	h1.Kubeadm(append([]string{"certs etcd-ca"}, kubeadmPhases...)...)
	fetch := func(file string) string { return l.save(file, h1.ReadFile(kubeadmPKI+file)) }
	l.secure(authority{l.lab, schema.Issuer{CertFile: fetch("ca.crt"), KeyFile: fetch("ca.key"), ValidFor: year}})
	l.kubeadmJoin("h2", "h1")
	l.kubeadmJoin("h3", "h1", "h2")
	l.writeKey()
	l.checkKeys()
	check := l.keepWriting()

	manifest := h1.ReadFile(testhosts.EtcdManifest)
	l.put("/registry/configmaps/kube-system/kubeadm-config", "etcd:\n  local:\n    dataDir: /var/lib/etcd\n")
	l.importCluster(fetch("ca.crt"), fetch("healthcheck-client.crt"), fetch("healthcheck-client.key"))
	l.mentions(l.imported, `"staticPod"`, `"external"`)
	l.converge()

	t.Log("the files have the flags of an earlier kubeadm, as they do after an upgrade")
	l.mentions(l.imported, `"feature-gates"`, `"InitialCorruptCheck=true"`, `"watch-progress-notify-interval"`)
	l.imported = strings.NewReplacer(`"feature-gates"`, `"experimental-initial-corrupt-check"`, `"InitialCorruptCheck=true"`, "true", `"watch-`, `"experimental-watch-`).Replace(l.imported)
	l.same("steps", planned(l.plan()), nil)

	t.Log("the old node stays until kubeadm has joined the new one")
	l.retire("h3")
	l.extra = fmt.Sprintf("nodes: h3: state: \"absent\"\nnodes: h4: {address: %q, role: \"etcd\"}", l.declare("h4").address)
	l.same("steps", planned(l.plan()), append([]string{"member.await h4"}, leavesAlive("h3")...))
	apply := l.applyUntil(report.Waiting, "member.await h4")
	l.kubeadmJoin("h4", "h1", "h2", "h3")
	if out := apply.wait(); out.exit != 0 || strings.Count(out.stdout, `"result":"done"`) != 4 {
		t.Fatalf("exit %d:\n%s", out.exit, out)
	}
	l.settled()
	l.shows("h3", "its pod is gone for good", `test -z "$(ls /etc/kubernetes/manifests)" && test -z "$(ls -A /var/lib/etcd)" && `+noEtcdRuns)
	if h1.ReadFile(testhosts.EtcdManifest) != manifest {
		t.Fatal("the manifest of h1 was changed")
	}

	t.Log("a dead node is removed first, since etcd would refuse kubeadm's join")
	l.outOfLead("h4")
	l.host("h4").Off()
	l.retire("h4")
	l.nodes["h3"].state = ""
	l.extra = fmt.Sprintf("nodes: h4: {address: %q, role: \"etcd\", state: \"absent\"}", l.nodes["h4"].address)
	l.same("steps", planned(l.plan()), []string{"member.remove h4", "member.await h3"})
	apply = l.applyUntil(report.Waiting, "member.await h3")
	l.kubeadmJoin("h3", "h1", "h2")
	if out := apply.wait(); out.exit != 3 || !strings.Contains(out.stdout, "cleanup-owed") {
		t.Fatalf("exit %d:\n%s", out.exit, out)
	}
	l.boot("h4")
	l.converge("datadir.quarantine h4")
	check()

	t.Log("a recovery brings every member back without kubeadm, and gives etcd each flag once")
	old := l.clusterID("h1")
	for _, name := range []string{"h2", "h3"} {
		l.host(name).Run(`rm -r /var/lib/etcd/member && kill -9 "$(grep -lx etcd /proc/[0-9]*/comm | cut -d/ -f3)"`)
	}
	l.change(0, "recover")
	l.recovered(old)
	l.shows("h1", "its manifest has only the new names", "grep -q InitialCorruptCheck=true "+testhosts.EtcdManifest+" && ! grep -q experimental- "+testhosts.EtcdManifest)

	t.Log("what an earlier release quarantined is moved out of kubeadm's way, and the next join is kubeadm's again")
	l.host("h4").Run("mv /var/lib/etcd.quarantine /var/lib/etcd/quarantine")
	l.converge("quarantine.move h4")
	l.shows("h4", "its data dir is empty", `test -z "$(ls -A /var/lib/etcd)" && test -f /var/lib/etcd.quarantine/*/member/snap/db`)
	l.extra = strings.Replace(l.extra, `, state: "absent"`, "", 1)
	l.same("steps", planned(l.plan()), []string{"member.await h4"})
}

func TestHostsRunStaticPodsThatQuorateWrites(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsOfKubeadmHaveAControlPlaneNodeReplaced")
	t.Parallel()
	l := newHostLab(t, 4)
	for _, h := range l.group.Hosts {
		h.StartKubelet()
	}
	l.withIssuer()
	l.hosts += fmt.Sprintf("\netcd: {runner: \"staticPod\", image: %q}", testhosts.EtcdImage)
	first := []string{"h1", "h2", "h3"}
	l.converge(slices.Concat(issues(""), issues(first...), []string{"cluster.bootstrap"}, each("etcd.start", first...), each("etcd.restart", first...))...)
	check := l.keepWriting()
	l.shows("h1", "its manifest cannot found a cluster", "grep -q initial-cluster-state=existing "+testhosts.EtcdManifest+" && ! grep -q initial-cluster-token "+testhosts.EtcdManifest)

	l.retire("h3")
	l.declare("h4")
	l.converge(slices.Concat(issues("h4"), []string{"member.add h4", "etcd.start h4", "etcd.restart h4", "member.promote h4"}, leavesAlive("h3"))...)

	t.Log("someone's probe of the whole cluster is warned of, and replaced without harm to their other edits")
	l.outOfLead("h2")
	h2 := l.host("h2")
	edited := strings.Replace(h2.ReadFile(testhosts.EtcdManifest), "/livez", "/health", 1)
	before := h2.Run("grep -lx etcd /proc/[0-9]*/comm")
	h2.WriteFile(testhosts.EtcdManifest, "# Edited by hand.\n"+edited, 0o600)
	l.awaitNewEtcd("h2", before)
	l.problem(l.plan().Warnings, "probe-cluster-wide", "h2")
	l.nodes["h2"].etcd = "probe: {timeoutSeconds: 7, failureThreshold: 9}"
	l.converge("etcd.restart h2")
	l.mentions(h2.ReadFile(testhosts.EtcdManifest), "# Edited by hand.", "/livez", "timeoutSeconds: 7", "failureThreshold: 9")
	if warnings := l.plan().Warnings; len(warnings) > 0 {
		t.Fatal(warnings)
	}

	t.Log("settings roll: a typo stops nothing, and a pod that crash-loops is set back")
	l.extra = `etcd: settings: "snapshot-cuont": 5000`
	l.mentions(l.blocked("setting-refused", "h1").Remedy, `"snapshot-count"`)
	l.lead("h4")
	l.extra = fatalSetting
	done, _ := l.change(3, "apply")
	l.same("steps", done, []string{"etcd.start h1"})
	l.shows("h1", "the setting is gone", "! grep -q NO_SUCH "+testhosts.EtcdManifest)
	l.extra = `etcd: settings: "snapshot-count": 5000`
	l.roll("h1", "h2", "h4")

	t.Log("a manifest that is written anew without the setting gets it back")
	l.outOfLead("h2")
	before = h2.Run("grep -lx etcd /proc/[0-9]*/comm")
	h2.WriteFile(testhosts.EtcdManifest, strings.Replace(h2.ReadFile(testhosts.EtcdManifest), "snapshot-count=5000", "snapshot-count=10000", 1), 0o600)
	l.awaitNewEtcd("h2", before)
	l.converge("etcd.restart h2")
	l.mentions(h2.ReadFile(testhosts.EtcdManifest), "snapshot-count=5000")
	check()

	l.change(0, "stop")
	l.shows("h1", "etcd is down", noEtcdRuns)
	l.converge(each("etcd.start", l.wanted()...)...)

	t.Log("two lose their data, and their pods crash-loop while the third is recovered from")
	old := l.clusterID("h4")
	l.checkKeys()
	for _, name := range []string{"h1", "h2"} {
		l.host(name).Run(`rm -r /var/lib/etcd/member && kill -9 "$(grep -lx etcd /proc/[0-9]*/comm | cut -d/ -f3)"`)
	}
	l.status(report.Unavailable)
	l.change(0, "recover")
	l.recovered(old)
	for _, name := range l.wanted() {
		l.shows(name, "its manifest cannot found a cluster", "grep -q initial-cluster-state=existing "+testhosts.EtcdManifest+" && ! grep -q force-new "+testhosts.EtcdManifest)
	}
}
