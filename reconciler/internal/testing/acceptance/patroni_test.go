package acceptance

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const patroniConfig = `scope: shop
name: %[1]s
restapi:
  listen: %[2]s:8008
  connect_address: %[2]s:8008
etcd3:
  hosts: %[3]s
bootstrap:
  dcs: {loop_wait: 2}
  initdb: [no-sync]
  pg_hba: [host all all all trust, host replication all all trust]
postgresql:
  listen: %[2]s:5432
  connect_address: %[2]s:5432
  data_dir: /var/lib/postgresql/data
  bin_dir: /usr/lib/postgresql/15/bin
  authentication: {superuser: {username: postgres}, replication: {username: replicator, password: test}}
  parameters: {unix_socket_directories: /tmp, jit: "off", shared_buffers: 16MB}
`

const psql = "/usr/lib/postgresql/15/bin/psql -h /tmp -U postgres -XAtq"

// patroniLab is the installation of docs/guides/patroni.md: etcd on db1 to db3, Patroni on db1 and db2, and three spare hosts.
type patroniLab struct {
	hostLab
	primary *testhosts.Host
	guide   string
}

func newPatroniLab(t *testing.T) patroniLab {
	t.Helper()
	group := testhosts.Up(t, 6)
	l := patroniLab{hostLab: labOn(t, group), primary: group.Hosts[0]}
	pairs := []string{"--ssh-user ops", fmt.Sprintf("--ssh-user ops --ssh-identity-file %s --ssh-known-hosts-file %s", group.IdentityFile, group.KnownHostsFile)}
	for i, h := range group.Hosts {
		pairs = append(pairs, fmt.Sprintf("192.0.2.%d", 11+i), h.Address)
	}
	l.guide = strings.NewReplacer(pairs...).Replace(l.page("docs/guides/patroni.md"))
	l.membersOn("db", group.Hosts[:3])
	var hosts []string
	for _, name := range l.wanted() {
		n := l.nodes[name]
		hosts = append(hosts, n.address+":2379")
		n.host.WriteFile("/etc/default/etcd", strings.ReplaceAll(l.variables(name, "/var/lib/etcd/default"), "https:", "http:"), 0o644)
		n.host.Run("systemctl enable etcd && systemctl start --no-block etcd")
	}
	for i, name := range []string{"db1", "db2"} {
		h := l.nodes[name].host
		h.Install(filepath.Join(etcdtest.Root(t), ".bin", "patroni.tar"), "/patroni.tar")
		h.Run("tar -xf /patroni.tar -C / --keep-directory-symlink && rm /patroni.tar && useradd --system --create-home --home-dir /var/lib/postgresql postgres")
		h.WriteFile("/etc/patroni/config.yml", fmt.Sprintf(patroniConfig, name, h.Address, strings.Join(hosts, ",")), 0o644)
		h.Run("systemctl daemon-reload && systemctl start patroni")
		etcdtest.Eventually(t, "PostgreSQL to run on "+name, func() bool {
			_, err := h.Try(fmt.Sprintf("curl -fs http://%s:8008/%s", h.Address, []string{"primary", "replica"}[i]))
			return err == nil
		})
	}
	// One session writes throughout. It ends at the first error, and a demotion would cut it off.
	l.primary.WriteFile("/writer.sql", "create table beats (at timestamptz);\ninsert into beats values (now()) \\watch 0.2\n", 0o644)
	l.primary.Run("systemd-run --unit writer " + psql + " -v ON_ERROR_STOP=1 -f /writer.sql")
	return l
}

// membersOn tells the test where the members are. The files are the guide's.
func (l patroniLab) membersOn(prefix string, hosts []*testhosts.Host) {
	clear(l.nodes)
	for i, h := range hosts {
		l.nodes[fmt.Sprint(prefix, i+1)] = &node{role: "etcd", address: h.Address, client: 2379, peer: 2380, host: h}
	}
}

// lessons returns the blocks of commands under a heading of the guide, each with the lines that it prints.
func (l patroniLab) lessons(heading string) [][]string {
	l.Helper()
	_, section, _ := strings.Cut(l.guide, "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	found := lesson.FindAllStringSubmatch(section, -1)
	if found == nil {
		l.Fatalf("the guide has no commands under %q", heading)
	}
	return found
}

func (l patroniLab) do(lessons ...[]string) {
	l.Helper()
	for _, each := range lessons {
		l.prints(fmt.Sprintf("ssh() { command ssh -F %s \"$@\"; }\n%s", world.ShellWord(l.group.SSHConfigFile), each[1]), each[2])
	}
}

// lock returns the revision at which the primary took its lock, and the seconds that the lock has left.
func (l patroniLab) lock() (taken, left int64) {
	l.Helper()
	l.call(l.wanted()[0], func(ctx context.Context, e etcd.Endpoint) error {
		read, err := e.KV.Range(ctx, &pb.RangeRequest{Key: []byte("/service/shop/leader")})
		if err != nil {
			return err
		}
		if len(read.Kvs) == 0 || string(read.Kvs[0].Value) != "db1" {
			l.Fatalf("db1 does not have the lock: %v\n%s", read.Kvs, l.primaryLog())
		}
		lease, err := e.Lease.TimeToLive(ctx, clientv3.LeaseID(read.Kvs[0].Lease))
		if err == nil {
			taken, left = read.Kvs[0].CreateRevision, lease.TTL
		}
		return err
	})
	return taken, left
}

func (l patroniLab) primaryLog() string {
	return l.primary.Run("journalctl -q -o cat -u patroni -u writer | tail -n 150")
}

// undisturbed checks that the primary has the lock that it took at that revision, still renews it, and has taken every write.
func (l patroniLab) undisturbed(taken int64) {
	l.Helper()
	beats := func() string { return l.primary.Run(psql + " -c 'select count(*) from beats'") }
	_, before := l.lock()
	etcdtest.Eventually(l, "Patroni to renew its lock", func() bool {
		now, left := l.lock()
		if now != taken {
			l.Fatalf("the lock of revision %d was lost, and taken again at %d:\n%s", taken, now, l.primaryLog())
		}
		renewed := left > before
		before = left
		return renewed
	})
	if _, err := l.primary.Try("systemctl is-active writer && ! journalctl -q -u patroni | grep -i -e demoting -e demoted"); err != nil {
		l.Fatalf("the primary was demoted, or a write has failed:\n%s", l.primaryLog())
	}
	count := beats()
	etcdtest.Eventually(l, "another write", func() bool { return beats() != count })
	l.Logf("the primary has taken %s writes in one session", count)
}

// moveAllMembers follows the guide up to the replacement of all three members, and returns the revision of the primary's lock.
func (l patroniLab) moveAllMembers() (taken int64) {
	l.Helper()
	taken, _ = l.lock()
	if followed := slices.Concat(l.lessons("Adopt"), l.lessons("Replace machines"), l.lessons("Upgrade"), l.lessons("Recover")); len(followed) != len(lesson.FindAllString(l.guide, -1)) {
		l.Fatal("the guide has commands in a section that this test does not follow")
	}
	l.do(l.lessons("Adopt")...)
	l.do(l.lessons("Replace machines")...)
	l.membersOn("etcd", l.group.Hosts[3:])
	for _, h := range l.group.Hosts[:3] {
		l.shows(h.Name, "its etcd is gone", noEtcdRuns)
	}
	l.undisturbed(taken)
	return taken
}

func TestHostsOfPatroniKeepTheirPrimaryWhileAllMembersAreReplaced(t *testing.T) {
	t.Parallel()
	l := newPatroniLab(t)
	l.moveAllMembers()
	l.shows("h2", "etcdctl and a unit can use the endpoints file",
		"set -a; . /etc/patroni/etcd/endpoints.env; etcdctl member list | grep -q etcd3 && "+
			"systemd-run --wait --quiet -p EnvironmentFile=/etc/patroni/etcd/endpoints.env etcdctl endpoint health")
}

func TestHostsOfPatroniGoThroughTheWholeGuide(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsOfPatroniKeepTheirPrimaryWhileAllMembersAreReplaced")
	t.Parallel()
	l := newPatroniLab(t)
	taken := l.moveAllMembers()

	for _, n := range l.nodes {
		n.host.Install(etcdtest.Binary(t, "3.5"), "/usr/local/bin/etcd-3.5")
	}
	l.do(l.lessons("Upgrade")...)
	l.mentions(l.statusOf("etcd1").Version, "3.5.")
	l.undisturbed(taken)

	recovery := l.lessons("Recover")
	l.do(recovery[0])
	etcdtest.Eventually(t, "failsafe mode to know the replica", func() bool {
		known, _ := l.get("etcd1", "/service/shop/failsafe")
		return strings.Contains(fmt.Sprint(known), "db2")
	})
	for _, name := range []string{"etcd2", "etcd3"} {
		l.nodes[name].host.Run("systemctl stop etcd && find /var/lib/etcd -name member -prune -exec rm -r {} +")
	}
	etcdtest.Eventually(t, "Patroni to miss the quorum", func() bool { return strings.Contains(l.primaryLog(), "continue to run as a leader because failsafe") })
	l.do(recovery[1:]...)
	l.undisturbed(taken)
}

func TestHostsOfAnUndeclaredPatroniKeepItsMember(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsOfPatroniKeepTheirPrimaryWhileAllMembersAreReplaced")
	t.Parallel()
	l := newPatroniLab(t)
	taken, _ := l.lock()
	l.do(l.lessons("Adopt")[0])
	out := l.finish(l.process("sh", "-c", l.lessons("Replace machines")[0][1]))
	if out.exit != 3 {
		t.Fatalf("apply exited %d:\n%s", out.exit, out)
	}
	l.mentions(out.stdout, "last-endpoint", "patroni (process ", " on db1)", " on db2)")
	l.membersOn("etcd", l.group.Hosts[3:])
	l.undisturbed(taken)
}
