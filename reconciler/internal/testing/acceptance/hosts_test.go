package acceptance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestHostsBecomeAClusterAndOneThatDiesIsReplaced(t *testing.T) {
	t.Parallel()
	l := newHostLab(t, 4)
	l.withIssuer()
	l.bootstrapWithIssuer()
	check := l.keepWriting()
	l.keepsSecret(keyText(t, l.host("h1").ReadFile("/etc/etcd/pki/peer.key")))
	l.shows("h1", "nothing says new cluster", `! grep -rqs -e 'STATE="\?new' -e 'quorate-[a-z0-9]\{26\}' /etc/etcd /etc/systemd/system /etc/default /run/quorate`)

	t.Log("a member comes back after a reboot")
	l.outOfLead("h2")
	l.reboot("h2")
	l.checkKeys()
	l.converge()

	t.Log("force-new-cluster is taken out of Quorate's own file without a restart, and blocks in another's")
	pid := l.host("h2").Run("systemctl show -p MainPID etcd")
	l.host("h2").Run("echo ETCD_FORCE_NEW_CLUSTER=true >>/etc/etcd/etcd.env")
	l.host("h2").WriteFile("/etc/systemd/system/etcd.service.d/zzz.conf", "[Service]\nEnvironment=ETCD_FORCE_NEW_CLUSTER=true\n", 0o644)
	l.mentions(l.blocked("unsafe-restart", "h2", "etcd.disarm h2").Message, "zzz.conf")
	l.host("h2").Run("rm /etc/systemd/system/etcd.service.d/zzz.conf")
	l.converge()
	l.same("the process", []string{l.host("h2").Run("systemctl show -p MainPID etcd")}, []string{pid})

	t.Log("a host is powered off, retired and replaced")
	id := l.id("h3")
	l.outOfLead("h3")
	l.host("h3").Off()
	l.mentions(l.blocked("host-unreachable", "h3").Message, l.host("h3").Address)
	l.retire("h3")
	l.declare("h4")
	l.blocked("cleanup-owed", "h3", slices.Concat(issues("h4"), []string{"member.remove h3"}, joins("h4"))...)

	t.Log("it boots with its old data, and is cleaned")
	l.boot("h3")
	l.converge("datadir.quarantine h3")
	l.reboot("h3")
	l.shows("h3", "etcd stays down", noEtcdRuns)
	l.shows("h3", "its data is set aside", "test ! -e /var/lib/etcd/member && test -d /var/lib/etcd.quarantine/*-"+id+"/member/wal")
	l.shows("h3", "none of its settings is active", `! grep -qs '^ETCD_' /etc/etcd/etcd.env /etc/default/etcd && ! systemctl is-enabled etcd`)

	t.Log("it rejoins")
	l.nodes["h3"].state = ""
	l.converge(slices.Concat(issues("h3"), joins("h3"))...)
	check()
}

func TestHostsSetUpFromDebiansPackageAreImported(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsDebiansUnit")
	t.Parallel()
	l := newHostLab(t, 4)
	a := l.newAuthority("theirs")
	l.secure(a)
	a.replace(l.root+"/client", year)
	for _, name := range l.wanted() {
		l.host(name).WriteFile("/etc/default/etcd", l.variables(name, "/var/lib/etcd/default")+a.equipHost(l.host(name))+"ETCD_ELECTION_TIMEOUT=1200\nETCD_INITIAL_CLUSTER_TOKEN=their-token\n", 0o644)
		l.host(name).Run("systemctl enable etcd && systemctl start --no-block etcd")
	}
	l.writeKey()
	l.checkKeys()
	check := l.keepWriting()
	mainPIDs := func() (pids []string) {
		for _, name := range []string{"h1", "h2"} {
			pids = append(pids, l.host(name).Run("systemctl show -p MainPID etcd"))
		}
		return pids
	}
	before := mainPIDs()

	l.importCluster(a.files.CertFile, l.root+"/client.crt", l.root+"/client.key")
	l.mentions(l.imported, `"election-timeout": 1200`, "/var/lib/etcd/default")
	l.problem(l.plan().Warnings, "unsafe-restart", "h1")
	l.converge()
	l.keepsSecret("their-token")

	l.retire("h3")
	l.extra = fmt.Sprintf("nodes: h3: state: \"absent\"\nnodes: h4: {address: %q, role: \"etcd\"}", l.declare("h4").address)
	l.blocked("certificate-missing", "h4")
	a.equipHost(l.host("h4"))
	l.converge(slices.Concat(joins("h4"), leavesAlive("h3"))...)
	l.same("processes", mainPIDs(), before)
	l.shows("h4", "the hand-tuned setting is in force", `tr '\0' '\n' </proc/$(systemctl show --value -p MainPID etcd)/environ | grep -x ETCD_ELECTION_TIMEOUT=1200`)
	l.shows("h3", "none of its settings is active", `! grep -qs '^ETCD_' /etc/default/etcd && `+noEtcdRuns)

	t.Log("the next start mends the configuration that said new cluster")
	l.outOfLead("h2")
	l.host("h2").Run("systemctl stop etcd")
	l.converge("etcd.start h2")
	if warnings := fmt.Sprint(l.plan().Warnings); strings.Contains(warnings, "h2") {
		t.Fatal(warnings)
	}

	t.Log("a member that Quorate never started crash-loops with a new setting, and gets its own back")
	l.lead("h4")
	files := l.extra
	l.extra += "\n" + fatalSetting
	done, events := l.change(3, "apply")
	l.same("steps", done, []string{"etcd.start h1"})
	l.mentions(fmt.Sprint(events), "NO_SUCH_AGE", "as it ran before")
	inForce := func(name, variable string) {
		t.Helper()
		l.shows(name, variable+" is in force", `tr '\0' '\n' </proc/$(systemctl show --value -p MainPID etcd)/environ | grep -x `+variable)
	}
	inForce("h1", "ETCD_ELECTION_TIMEOUT=1200")
	l.extra = files + "\netcd: settings: \"heartbeat-interval\": 120"
	l.roll("h1", "h2", "h4")
	inForce("h4", "ETCD_HEARTBEAT_INTERVAL=120")

	t.Log("hand edits are drift, before etcd is restarted and after")
	l.host("h1").Run("sed -i '/HEARTBEAT/s/120/130/' /etc/default/etcd")
	l.host("h2").WriteFile("/etc/tuning.env", "ETCD_HEARTBEAT_INTERVAL=140\n", 0o644)
	l.host("h2").WriteFile("/etc/systemd/system/etcd.service.d/zzz.conf", "[Service]\nEnvironmentFile=/etc/tuning.env\nNice=1\n", 0o644)
	l.lead("h1")
	l.host("h4").Run("sed -i /HEARTBEAT/d /etc/default/etcd && systemctl restart etcd")
	l.checkKeys()
	l.mentions(l.plan().String(), "heartbeat-interval (edited on the host)")
	l.roll("h2", "h4", "h1")
	for _, name := range l.wanted() {
		inForce(name, "ETCD_HEARTBEAT_INTERVAL=120")
	}
	l.mentions(l.host("h2").ReadFile("/etc/tuning.env"), "ETCD_HEARTBEAT_INTERVAL=120")
	check()
}

const agentUnit = `[Service]
ExecStart=/bin/sh -c '. /etc/vendor/kube.env; while [ -n "$$ETCD_ENV" ]; do env $$ETCD_ENV /usr/bin/etcd; sleep 0.2; done; exec sleep infinity'
[Install]
WantedBy=multi-user.target
`

func TestHostsWhoseAgentKeepsRestartingARemovedMember(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsAnAgentThatKeepsStartingEtcd")
	t.Parallel()
	l := newHostLab(t, 4)
	a := l.newAuthority("vendor")
	l.secure(a)
	a.replace(l.root+"/client", year)
	const dataDir = "/var/opt/vendor/kube/etcd/data"
	member := `{caFile: "/etc/etcd/tls/ca.crt", certFile: "/etc/etcd/tls/member.crt", keyFile: "/etc/etcd/tls/member.key"}`
	vendor := fmt.Sprintf(`
etcd: {
	runner: *"external" | string, dataDir: %q, tls: {client: %s, server: %s, peer: %[3]s}
	cleanup: {stopUnits: ["node-agent.service"], paths: ["/var/opt/vendor/kube"], envKeys: "/etc/vendor/kube.env": ["ETCD_ENV"]}
}`, dataDir, a.paths(l.root+"/client"), member)
	l.hosts += vendor
	l.declare("h4")
	for _, h := range l.group.Hosts {
		h.WriteFile("/etc/vendor/kube.env", "ROLE=master # kept\nETCD_ENV=\""+l.variables(h.Name, dataDir)+a.equipHost(h)+"\"\nDEBUG=1\n", 0o644)
		h.WriteFile("/var/opt/vendor/kube/state", "stale", 0o644)
		h.WriteFile("/etc/systemd/system/node-agent.service", agentUnit, 0o644)
		h.Run("mkdir -m 755 /var/opt/vendor/kube/etcd && systemctl enable --now node-agent")
	}
	l.writeKey()
	l.checkKeys()
	cluster := l.clusterID("h1")
	check := l.keepWriting()
	cleaned := func(name string) {
		t.Helper()
		l.shows(name, "the agent is stopped and its state set aside", "! systemctl is-active node-agent && test ! -e /var/opt/vendor/kube/state && test -d "+dataDir+".quarantine")
		if env := l.host(name).ReadFile("/etc/vendor/kube.env"); !strings.HasPrefix(env, "ROLE=master # kept\nETCD_ENV=") || !strings.HasSuffix(env, "\nDEBUG=1\n") || strings.Contains(env, "ETCD_NAME") {
			t.Fatalf("want only ETCD_ENV blanked, got %q", env)
		}
	}

	t.Log("someone removes h3 and h4 behind the agents' backs")
	l.lead("h1")
	for _, name := range []string{"h3", "h4"} {
		l.removeByHand(name)
		etcdtest.Eventually(t, name+" to crash again and again", func() bool {
			_, err := l.host(name).Try(`test "$(journalctl -u node-agent | grep -c 'permanently removed')" -gt 2`)
			return err == nil
		})
	}

	t.Log("h3 is cleaned, and joins this cluster")
	delete(l.nodes, "h4")
	l.nodes["h3"].etcd = `runner: "systemd"`
	l.holds(l.status(report.Degraded), "h3", "removed")
	l.converge(append([]string{"datadir.quarantine h3"}, joins("h3")...)...)
	cleaned("h3")
	l.outOfLead("h3")
	l.reboot("h3")
	l.checkKeys()
	l.converge()
	check()

	t.Log("h4 is cleaned for another cluster")
	other := labOn(t, l.group)
	other.secure(a)
	other.hosts += vendor + "\ncluster: name: \"other\""
	other.declare("h4").etcd = `runner: "systemd"`
	other.mentions(other.blocked("datadir-foreign", "h4").Remedy, cluster)
	other.nodes["h4"].etcd += fmt.Sprintf(", quarantineCluster: %q", cluster)
	other.converge("datadir.quarantine h4", "cluster.bootstrap", "etcd.start h4")
	cleaned("h4")
}

func TestHostsThatAreOnlyOutOfSight(t *testing.T) {
	t.Parallel()
	l := newHostLab(t, 3)
	l.withIssuer()
	disk := l.host("h3").AddDisk("/var/lib/etcd")
	l.bootstrapWithIssuer()
	l.lead("h1")
	check := l.keepWriting()
	id, h3 := l.id("h3"), l.host("h3")
	member := func() report.Member { return l.status(report.Degraded).Members[2] }

	t.Log("its data disk is not mounted, and it reboots")
	h3.Run("systemctl stop etcd")
	disk.Unmount()
	l.reboot("h3")
	l.holds(l.status(report.Degraded), "h3", "not-mounted")
	l.blocked("datadir-not-mounted", "h3")
	l.shows("h3", "nothing was started on the bare folder", "test ! -d /var/lib/etcd/member/wal && "+noEtcdRuns)
	h3.Run("systemctl stop etcd")
	disk.Mount()
	l.converge("etcd.start h3")

	t.Log("it is cut off from its peers")
	pid := h3.Run("systemctl show -p MainPID etcd")
	h3.CutFromPeers()
	etcdtest.Eventually(t, "h3 to miss its leader", func() bool { return l.statusOf("h3").Leader == 0 })
	if m := member(); !m.Alive || m.Serving || !strings.Contains(m.Detail, "it has no leader") {
		t.Fatalf("got %+v", m)
	}
	l.retire("h2")
	l.blocked("quorum-at-risk", "h2")
	l.nodes["h2"].state = ""
	h3.Heal()
	l.checkKeys()
	l.lead("h1")

	t.Log("it is cut off from the management host")
	h3.CutFromManagement()
	if m := member(); !m.Alive || m.Serving || !strings.Contains(m.Detail, "the leader hears from it") {
		t.Fatalf("got %+v", m)
	}
	l.blocked("host-unreachable", "h3")
	h3.Heal()
	l.checkKeys()
	l.converge()
	if l.id("h3") != id || h3.Run("systemctl show -p MainPID etcd") != pid {
		t.Fatal("h3 was restarted or replaced")
	}
	check()
}

func TestHostsSayWhyEtcdFailsAndChangeTheirAddress(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsAUnitThatFails")
	t.Parallel()
	l := newHostLab(t, 4)
	a := l.withIssuer()
	h3 := l.nodes["h3"]
	delete(l.nodes, "h3")
	delete(l.nodes, "h2")
	l.bootstrapWithIssuer()

	t.Log("the etcd that Debian's package starts by itself is not touched")
	l.declare("h2")
	l.host("h2").Run("systemctl enable --now etcd")
	l.mentions(l.blocked("process-unknown", "h2").String(), "/var/lib/etcd/default", "disable")
	l.host("h2").Run("systemctl disable --now etcd")

	for setting, words := range map[string]string{
		`"no-such-flag": 1`: `has no setting "no-such-flag"`, `"election-timeout": 1`: "refuses an election-timeout of 1",
		`"auto-compaction-retention": "NO_SUCH_AGE"`: "NO_SUCH_AGE",
	} {
		l.nodes["h2"].etcd = "settings: " + setting
		_, events := l.change(3, "apply")
		l.mentions(fmt.Sprint(events), words)
	}
	l.nodes["h2"].etcd, l.nodes["h3"] = "", h3
	l.follow(l.plan())
	l.settled()

	t.Log("another unit, or another machine, is not a way to move a member")
	h3.etcd = `unit: "other.service"`
	l.blocked("runner-changed", "h3")
	h3.etcd, h3.address = "", l.host("h4").Address
	l.mentions(l.blocked("datadir-changed", "h3").Remedy, "put its address back")
	h3.address = l.host("h3").Address

	t.Log("a host gets a second address, and its member moves there")
	id, address := l.id("h3"), h3.address+"3"
	l.host("h3").Run(fmt.Sprintf(`ip address add %s/24 dev "$(ip -o route get %s | cut -d' ' -f3)"`, address, l.host("h1").Address))
	known := l.save("known_hosts", l.readKnownHosts()+address+" "+l.host("h3").Run("cat /etc/ssh/ssh_host_ed25519_key.pub")+"\n")
	l.hosts, l.group.KnownHostsFile = strings.Replace(l.hosts, l.group.KnownHostsFile, known, 1), known
	h3.address = address
	l.converge("certificate.issue h3", "member.update h3", "etcd.restart h3")
	if status := l.status(report.Healthy); l.id("h3") != id || len(status.DataDirs) != 3 {
		t.Fatalf("want the same member, and one data dir for it:\n%s", status)
	}

	t.Log("stop also ends a wait to be restarted")
	l.outOfLead("h2")
	l.host("h2").WriteFile("/etc/systemd/system/etcd.service.d/zzz-slow.conf", "[Service]\nRestartSec=1h\n", 0o644)
	l.host("h2").Run("systemctl daemon-reload && systemctl kill -s KILL --kill-whom=main etcd")
	l.change(0, "stop")
	l.shows("h2", "nothing will start etcd", `test "$(systemctl show --value -p SubState etcd)" != auto-restart`)
	l.converge(each("etcd.start", "h1", "h2", "h3")...)

	t.Log("files that were lost can be imported again")
	l.importCluster(a.files.CertFile, l.state+"/pki/client.crt", l.state+"/pki/client.key")
	l.change(0, "destroy")
	l.change(0, "purge")
	l.shows("h1", "nothing is left", `test -z "$(find /var/lib/etcd -name '*.wal')" && `+noEtcdRuns)
}
