package acceptance

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// flannelGuide is docs/guides/flannel.md, with the names and addresses of test hosts: h1 to h4 for etcd, and h5 and h6 for flanneld.
type flannelGuide struct {
	hostLab
	// unread is the part of the page whose commands have yet to run.
	unread string
}

func newFlannelGuide(l hostLab, a authority) *flannelGuide {
	l.Helper()
	// The guide leaves the login to the reader's OpenSSH configuration, which a test must not edit.
	pairs := []string{
		"--ssh ", fmt.Sprintf("--ssh-user %s --ssh-identity-file %s --ssh-known-hosts-file %s ", l.group.User, l.group.IdentityFile, l.group.KnownHostsFile),
		"ssh ", "ssh -F " + l.group.SSHConfigFile + " ",
		"/etc/quorate", `"$PWD"/certs`,
	}
	for example, name := range map[string]string{"11": "h1", "12": "h2", "13": "h3", "14": "h4", "21": "h5", "22": "h6"} {
		address := l.host(name).Address
		pairs = append(pairs, "192.0.2."+example, address, "192-0-2-"+example, strings.ReplaceAll(address, ".", "-"))
	}
	page := strings.NewReplacer(append(pairs, "etcd1", "h1", "etcd4", "h4")...).Replace(l.page("docs/guides/flannel.md"))
	if strings.Contains(page, "192.0.2.") {
		l.Fatal("the guide has an address that no test host stands for")
	}
	files := world.CertFiles{CAFile: "ca.crt", CertFile: "client.crt", KeyFile: "client.key"}
	must(l, os.Mkdir(l.root+"/certs", 0o700))
	for _, f := range a.issue(files, year) {
		l.save("certs/"+f.Path, string(f.Content))
	}
	return &flannelGuide{l, page}
}

// next runs the next block of commands, which must have those words.
func (g *flannelGuide) next(words string) {
	g.Helper()
	found := lesson.FindStringSubmatch(g.unread)
	if found == nil || !strings.Contains(found[1], words) {
		g.Fatalf("the next commands of the guide lack %q: %q", words, found)
	}
	_, g.unread, _ = strings.Cut(g.unread, found[0])
	g.prints(found[1], found[2])
}

func TestHostsFlannelGuide(t *testing.T) {
	etcdtest.VariantOf(t, "TestAFlannelRecordIsReportedUntilItIsClaimed")
	t.Parallel()
	l := newHostLab(t, 6)
	a := l.newAuthority("own")
	l.secure(a)
	for _, name := range l.wanted() {
		l.host(name).WriteFile("/etc/default/etcd", l.variables(name, "/var/lib/etcd/default")+a.equipHost(l.host(name)), 0o644)
		l.host(name).Run("systemctl enable etcd && systemctl start --no-block etcd")
	}
	l.put(flannelConfig, `{"Network": "10.244.0.0/16", "SubnetMax": "10.244.200.0", "Backend": {"Type": "vxlan"}}`)
	l.checkKeys()
	first, second := l.installFlanneld("h5", currentFlanneld, a), l.installFlanneld("h6", currentFlanneld, a)
	first.startWatching("h1")
	g := newFlannelGuide(l, a)
	undisturbed := func(during func()) {
		t.Helper()
		first.awaitReach(second)
		before, checkPings := first.process()+second.process(), first.keepPinging(second)
		during()
		if checkPings(); first.process()+second.process() != before {
			t.Fatalf("a flanneld has ended: it was\n%s\nand is\n%s", before, first.process()+second.process())
		}
	}

	g.next("quorate import")
	l.prints(`echo 'policy: minReady: "0s"' >> overlay/cluster.cue`, "")
	g.next("subnets: [")
	g.next("restart flanneld")
	if got := second.ipv4().String(); got != "10.244.150.0/24" {
		t.Fatalf("flanneld has taken %s, and not Quorate's subnet", got)
	}

	t.Log("the member that flanneld is watching is replaced")
	a.equipHost(l.host("h4"))
	undisturbed(func() { g.next(`state: "absent"`) })
	stillFollow(first, second)
	l.shows("h1", "its etcd has ended", noEtcdRuns)
	g.next("/etc/default/flanneld")

	t.Log("every member is upgraded")
	for _, name := range []string{"h2", "h3", "h4"} {
		l.host(name).Install(etcdtest.Binary(t, "3.5"), "/opt/etcd-3.5/etcd")
	}
	undisturbed(func() { g.next("/opt/etcd-3.5/etcd") })
	stillFollow(first, second)

	t.Log("two members lose their data")
	undisturbed(func() {
		for _, name := range []string{"h2", "h3"} {
			l.host(name).Run("systemctl stop etcd && rm -r /var/lib/etcd/default/member")
		}
		g.next("quorate recover")
	})
	g.next("restart flanneld")
	stillFollow(first, second)

	t.Log("a record is deleted")
	first.awaitReach(second)
	first.etcdctl("etcdctl del " + flannelRecords + "10.244.150.0-24")
	etcdtest.Eventually(t, "flanneld to exit with status 0", func() bool {
		return second.Run("systemctl show flanneld -p ActiveState -p ExecMainStatus") == "ExecMainStatus=0\nActiveState=inactive"
	})
	g.next("quorate apply")
	first.awaitLog(`ignoring non-vxlan v4Subnet\(10.244.150.0/24\)`)
	if first.routes("10.244.150.0/24") {
		t.Fatal("a peer routes to a record that no flanneld has claimed")
	}
	status := decode[report.Status](l.lab, l.quorate(3, "status", "overlay", "-o", "json").stdout)
	l.mentions(g.unread, l.snippet(l.problem(status.Problems, "subnet-unclaimed", "app2"), "flanneld"))
	g.next("restart flanneld")
	first.awaitReach(second)
	if lesson.MatchString(g.unread) {
		t.Fatalf("these commands of the guide were not run:\n%s", g.unread)
	}
}
