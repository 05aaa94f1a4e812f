package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/report"
)

func TestHostsGuideToImporting(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsInOtherInstallersLayoutsAreImportedRolledAndReplaced")
	t.Parallel()
	l := labOn(t, testhosts.Up(t, 1), "h1")
	h, a := l.host("h1"), l.newAuthority("theirs")
	l.secure(a)
	a.replace(l.root+"/client", year)
	l.save("ca.crt", l.readFile(a.files.CertFile))
	h.WriteFile("/etc/default/etcd", l.variables("h1", "/var/lib/etcd/default")+a.equipHost(h), 0o644)
	h.Run("systemctl enable --now etcd")
	l.writeKey()
	const process = "systemctl show etcd --property MainPID"
	before := h.Run(process)

	r := openGuide(l.lab, "docs/start/import.md")
	r.useHosts(l.group)
	r.use("--ssh-user ops", fmt.Sprintf("--ssh-user %s --ssh-identity-file %s --ssh-known-hosts-file %s", l.group.User, l.group.IdentityFile, l.group.KnownHostsFile))
	// The page makes the folder, and the lab's own files must stay out of it.
	must(t, os.Remove(l.dir))
	l.dir = t.TempDir()
	r.followAll()
	l.quorate(0, "plan", "prod", "--detailed-exitcode")
	l.same("the process", []string{h.Run(process)}, []string{before})
}

func TestHostsGuideToMembers(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsTheTutorialForRealHostsDoesWhatItSays")
	t.Parallel()
	l := newHostLab(t, 4)
	r := openGuide(l.lab, "docs/guides/members.md")
	r.useHosts(l.group)
	l.withIssuer()
	l.found()
	r.before("etcd-a", func() {
		l.retire("h3")
		l.declare("h4")
		l.settled()
	})
	r.before("stopUnits", func() {
		h := l.host("h2")
		h.WriteFile("/etc/systemd/system/node-agent.service", "[Service]\nExecStart=/bin/sleep infinity\n", 0o644)
		h.WriteFile("/etc/systemd/system/etcd.service.d/agent.conf", "[Unit]\nPartOf=node-agent.service\n", 0o644)
		h.WriteFile("/etc/vendor/kube.env", "ETCD_ENV=stale\n", 0o644)
		h.Run("mkdir -p /var/opt/vendor/kube; systemctl daemon-reload; systemctl start node-agent")
	})
	r.before("quorate destroy", func() {
		l.shows("h2", "the vendor's stack is cleaned up", "! systemctl is-active node-agent && ! test -e /var/opt/vendor/kube && ! grep stale /etc/vendor/kube.env")
		l.retire("h2")
		l.checkKeys()
	})
	r.followAll()
	for _, name := range []string{"h1", "h2", "h3", "h4"} {
		l.shows(name, "neither etcd nor its data is left", noEtcdRuns+" && ! find /var/lib/etcd* -name '*.wal' | grep .")
	}
}

func TestHostsGuideToMaintenance(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsTheTutorialForRealHostsDoesWhatItSays")
	t.Parallel()
	l := newHostLab(t, 3)
	r := openGuide(l.lab, "docs/guides/maintain.md")
	r.useHosts(l.group)
	l.extra = "etcd: insecure: true"
	l.found()
	// The hosts reach no package mirror.
	for _, h := range l.group.Hosts {
		h.WriteFile("/usr/local/bin/apt-get", "#!/bin/sh\necho \"$@\" >> /root/apt-get.log\n", 0o755)
	}
	rebooted := l.group.FinishReboots()
	r.before("apt-get", rebooted)
	r.before("--cancel", func() {
		l.same("what apt-get was asked", strings.Split(l.host("h3").Run("cat /root/apt-get.log"), "\n"), []string{"update", "-y upgrade"})
		l.quorate(3, "maintain", "prod", "--yes", "--node", "h1", "--", "false")
	})
	r.before("quorate stop", func() { r.takeOut("maintenance") })
	r.followAll()
	l.settled()
}

// Only the service needs a host. The other watchers run beside a local member.
func TestHostsGuideToWatchers(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsRunTheExampleService")
	t.Parallel()
	h, r := testhosts.Up(t, 1).Hosts[0], openGuide(newLab(t, 1), "docs/guides/watch.md")
	r.found()
	r.prints(`export GIT_CONFIG_GLOBAL=/dev/null; git init -q ops; cp -r prod ops; cd ops; git add .; git -c user.name=Ann -c user.email=ann@localhost commit -qm "Add prod"`, "")
	r.use("9379", strconv.Itoa(r.port()), "git@git.example.com:ops/etcd.git", "./ops")
	r.before("quorate resume", func() { r.watcher.awaitRole(report.RolePaused) })
	r.before("install -m", func() {
		r.watcher.awaitRole(report.RoleActive)
		h.Install(etcdtest.Quorate(t), "/usr/local/bin/quorate")
		for _, name := range []string{"examples/service/quorate-watch.service", "examples/service/watch.env"} {
			h.WriteFile("/root/"+name, r.readFile(filepath.Join(etcdtest.Root(t), name)), 0o644)
		}
		r.loggedIn = h
	})
	r.before("systemctl enable", func() {
		h.Run(`quorate init --local /etc/quorate/lab; quorate apply /etc/quorate/lab --yes; sed -i 's,^QUORATE_WATCH_ARGS=.*,QUORATE_WATCH_ARGS=/etc/quorate/lab,' /etc/quorate/watch.env`)
	})
	r.followAll()
	etcdtest.Eventually(t, "systemd to show the health", func() bool {
		return strings.Contains(h.Run("systemctl show quorate-watch --property StatusText"), "Healthy")
	})
}
