package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

func TestHostsOfKubesprayDoWhatItsGuideSays(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsInOtherInstallersLayoutsAreImportedRolledAndReplaced")
	t.Parallel()
	l := setUpAs(newHostLab(t, 4), kubespray)
	l.writeKey()
	l.checkKeys()
	l.host("h1").WriteFile("/etc/ssl/etcd/ssl/ca.pem", string(etcdtest.ReadFile(t, l.authority.files.CertFile)), 0o600)
	l.host("h1").WriteFile("/etc/ssl/etcd/ssl/ca-key.pem", string(etcdtest.ReadFile(t, l.authority.files.KeyFile)), 0o600)
	l.host("h4").Run("rm /usr/local/bin/etcd")
	var names []string
	for i, h := range l.group.Hosts {
		h.Install(etcdtest.Binary(t, "3.6"), "/opt/etcd-3.6/etcd")
		names = append(names, fmt.Sprint("192.0.2.1", i+1), h.Address, fmt.Sprint("etcd", i+1), h.Name)
	}
	// The guide's commands rely on the user's OpenSSH configuration.
	home := t.TempDir()
	must(t, os.Mkdir(home+"/.ssh", 0o700))
	must(t, os.WriteFile(home+"/.ssh/config", fmt.Appendf(nil, "User %s\nIdentityFile %s\nUserKnownHostsFile %s\n", l.group.User, l.group.IdentityFile, l.group.KnownHostsFile), 0o600))
	asUser := fmt.Sprintf("export HOME=%s\nssh() { command ssh -F ~/.ssh/config \"$@\"; }\n", home)

	lessons := lesson.FindAllStringSubmatch(strings.NewReplacer(names...).Replace(l.page("docs/guides/kubespray.md")), -1)
	if len(lessons) != 6 {
		t.Fatalf("found %d blocks of commands", len(lessons))
	}
	for i, each := range lessons {
		if strings.Contains(each[1], "recover") {
			l.shows("h1", "its unit starts the new version", "grep -x ExecStart=/opt/etcd-3.6/etcd "+ownUnit+" && grep -x Restart=always "+ownUnit)
			for _, name := range []string{"h2", "h4"} {
				l.host(name).Run("systemctl stop etcd; rm -r /var/lib/etcd/data/member")
			}
		}
		// On a busy machine, status can run out of time for hosts that are well.
		l.prints(asUser+strings.Replace(each[1], "quorate status prod", "for try in 1 2 3 4 5 6; do quorate status prod && break; done", 1), each[2])
		if i == 0 {
			must(t, os.WriteFile(filepath.Join(l.root, "prod", "quick.cue"), []byte("package cluster\n"+l.minReadyField()), 0o600))
		}
	}
	l.retire("h3")
	l.declare("h4")
	l.checkKeys()

	t.Log("Ansible writes its files anew, and the plan shows that")
	for path, text := range kubespray.files {
		l.host("h1").WriteFile(path, l.fill("h1", text), 0o644)
	}
	l.host("h1").Run("systemctl daemon-reload")
	l.prints(asUser+"quorate plan prod\n", "…etcd.binary (edited on the host) and etcd.settings.max-txn-ops (edited on the host)…/etc/etcd.env…")
}
