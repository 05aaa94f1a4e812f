package acceptance

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// hostLab is a lab whose members are on the test hosts h1 to hN.
type hostLab struct {
	*lab
	group *testhosts.Group
}

// newHostLab boots the hosts, and declares the first three as members.
func newHostLab(t *testing.T, hosts int) hostLab {
	t.Helper()
	group := testhosts.Up(t, hosts)
	return labOn(t, group, "h1", "h2", "h3")
}

func labOn(tb testing.TB, group *testhosts.Group, members ...string) hostLab {
	tb.Helper()
	l := hostLab{newLab(tb, 0), group}
	l.hosts = fmt.Sprintf("ssh: {user: %q, identityFile: %q, knownHostsFile: %q, sudo: true}", group.User, group.IdentityFile, group.KnownHostsFile)
	for _, name := range members {
		l.declare(name)
	}
	return l
}

func (l hostLab) host(name string) *testhosts.Host {
	return l.group.Hosts[slices.IndexFunc(l.group.Hosts, func(h *testhosts.Host) bool { return h.Name == name })]
}

func (l hostLab) declare(name string) *node {
	l.nodes[name] = &node{role: "etcd", address: l.host(name).Address, client: 2379, peer: 2380, https: l.https, host: l.host(name)}
	return l.nodes[name]
}

// shows checks that a script succeeds on a host.
func (l hostLab) shows(name, what, script string) {
	l.Helper()
	if out, err := l.host(name).Try(script); err != nil {
		l.Fatalf("on %s, want that %s: %v\n%s", name, what, err, out)
	}
}

// reboot cuts the power and waits until the boot has started all that it will.
func (l hostLab) reboot(name string) {
	l.Helper()
	l.host(name).Off()
	l.boot(name)
}

func (l hostLab) boot(name string) {
	l.Helper()
	l.host(name).On()
	etcdtest.Eventually(l, name+" to finish booting", func() bool {
		state, _ := l.host(name).Try("systemctl is-system-running")
		return state == "running" || state == "degraded"
	})
}

const noEtcdRuns = `! grep -qsx etcd /proc/[0-9]*/comm`

// equipHost puts certificates on a host as its operator would, and returns the variables that name them.
func (a authority) equipHost(h *testhosts.Host) string {
	files := world.CertFiles{CAFile: "/etc/etcd/tls/ca.crt", CertFile: "/etc/etcd/tls/member.crt", KeyFile: "/etc/etcd/tls/member.key"}
	for _, f := range a.issue(files, year, h.Address, "127.0.0.1") {
		h.WriteFile(f.Path, string(f.Content), 0o600)
	}
	h.Run("chown -R etcd: /etc/etcd/tls && chmod 755 /etc/etcd /etc/etcd/tls")
	var vars strings.Builder
	for _, prefix := range []string{"ETCD_", "ETCD_PEER_"} {
		fmt.Fprintf(&vars, "%[1]sTRUSTED_CA_FILE=%[2]s\n%[1]sCERT_FILE=%[3]s\n%[1]sKEY_FILE=%[4]s\n%[1]sCLIENT_CERT_AUTH=true\n", prefix, files.CAFile, files.CertFile, files.KeyFile)
	}
	return vars.String()
}

// variables are those of a founding member of a cluster of the wanted nodes.
func (l hostLab) variables(name, dataDir string) string {
	var cluster []string
	for _, other := range l.wanted() {
		cluster = append(cluster, other+"="+l.nodes[other].peerURL())
	}
	n := l.nodes[name]
	return fmt.Sprintf("ETCD_NAME=%s\nETCD_DATA_DIR=%s\nETCD_INITIAL_CLUSTER=%s\nETCD_INITIAL_CLUSTER_STATE=new\n"+
		"ETCD_LISTEN_PEER_URLS=%s\nETCD_INITIAL_ADVERTISE_PEER_URLS=%[4]s\nETCD_LISTEN_CLIENT_URLS=%s,https://127.0.0.1:2379\nETCD_ADVERTISE_CLIENT_URLS=%[5]s\n",
		name, dataDir, strings.Join(cluster, ","), n.peerURL(), n.clientURL())
}

// importCluster takes the output of import for the lab's files.
func (l hostLab) importCluster(caFile, certFile, keyFile string) {
	l.Helper()
	out := l.finish(l.process(etcdtest.Quorate(l), "import", "--endpoints", l.nodes["h1"].clientURL(), "--name", "lab",
		"--cacert", caFile, "--cert", certFile, "--key", keyFile,
		"--ssh-user", l.group.User, "--ssh-identity-file", l.group.IdentityFile, "--ssh-known-hosts-file", l.group.KnownHostsFile, "--sudo"))
	if out.exit != 0 {
		l.Fatal(out)
	}
	l.Log(out)
	l.imported, l.flags = out.stdout, []string{"--state-dir", l.state}
	if plan := l.plan(); len(plan.Steps)+len(plan.Blocked) > 0 || strings.Contains(fmt.Sprint(plan.Warnings), "settings-changed") {
		l.Fatalf("the first plan is not empty:\n%s", plan)
	}
}

// save writes a file on this machine, and returns its path.
func (l hostLab) save(name, content string) string {
	must(l, os.WriteFile(l.root+"/"+name, []byte(content), 0o600))
	return l.root + "/" + name
}

// keepWriting has a client write through every host in turn. The function that it returns ends that,
// and checks that each wanted member has every write that was acknowledged.
func (l hostLab) keepWriting() (check func()) {
	var urls []string
	for _, h := range l.group.Hosts {
		urls = append(urls, "https://"+h.Address+":2379")
	}
	return l.keepWritingTo(urls)
}

func (l *lab) keepWritingTo(urls []string) (check func()) {
	var acknowledged []string
	var writer sync.WaitGroup
	ctx, stop := context.WithCancel(l.Context())
	cluster := l.statusOf(l.wanted()[0]).GetHeader().GetClusterId()
	writer.Go(func() {
		for i, ticks := 0, time.Tick(20*time.Millisecond); ctx.Err() == nil; i++ {
			<-ticks
			key, url := fmt.Sprintf("/writer/%06d", i), urls[i/10%len(urls)]
			attempt, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
			l.writing.Lock()
			_ = l.client.With(url, func(e etcd.Endpoint) error {
				reply, err := e.KV.Put(attempt, &pb.PutRequest{Key: []byte(key)})
				if err == nil && reply.GetHeader().GetClusterId() == cluster {
					acknowledged = append(acknowledged, key)
				}
				return err
			})
			l.writing.Unlock()
			cancel()
		}
	})
	l.Cleanup(writer.Wait)
	return func() {
		l.Helper()
		stop()
		writer.Wait()
		if len(acknowledged) == 0 {
			l.Fatal("no write was acknowledged")
		}
		for _, name := range l.wanted() {
			found, _ := l.get(name, "/writer/")
			for _, key := range acknowledged {
				if _, ok := found[key]; !ok {
					l.Fatalf("%s has lost the acknowledged write %s", name, key)
				}
			}
		}
		l.Logf("all %d acknowledged writes are on every member", len(acknowledged))
	}
}

func (l hostLab) readKnownHosts() string {
	known, err := os.ReadFile(l.group.KnownHostsFile)
	must(l, err)
	return string(known)
}

// awaitNewEtcd waits for the kubelet to replace the process that is given as its path in /proc.
func (l hostLab) awaitNewEtcd(name, old string) {
	l.Helper()
	etcdtest.Eventually(l, "a new etcd on "+name, func() bool {
		now, _ := l.host(name).Try("grep -lx etcd /proc/[0-9]*/comm")
		return now != "" && !strings.Contains(now, old)
	})
	l.checkKeys()
}

func (l *lab) removeByHand(name string) {
	l.Helper()
	id := l.statusOf(name).GetHeader().GetMemberId()
	l.call(l.wanted()[0], func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id})
		if err != nil && strings.Contains(err.Error(), "not found") {
			return nil
		}
		return err
	})
}
