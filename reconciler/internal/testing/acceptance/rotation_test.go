package acceptance

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/kube/kubetest"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// onlyTrusts checks that every certificate is from that authority, that no file has another, and that new connections agree.
func (l *lab) onlyTrusts(a authority, refused ...authority) {
	l.Helper()
	subject, status := l.keyPair(strings.TrimSuffix(a.files.CertFile, ".crt")).Leaf.Subject.String(), l.status(report.Healthy)
	if len(status.Authorities) != 1 || len(status.Certificates) < 1+2*len(l.wanted()) ||
		slices.ContainsFunc(status.Certificates, func(c report.Certificate) bool { return c.Issuer != subject }) {
		l.Fatalf("want everything from %s:\n%s", subject, status)
	}
	l.wantAdmitted("a client of the issuer", a.clientConfig(), true)
	for _, other := range refused {
		l.wantAdmitted("a client of another authority", other.clientConfig(a), false)
	}
}

// createAuthority runs the command that makes a new authority in the lab's folder.
func (l *lab) createAuthority() authority {
	l.Helper()
	var made struct{ CertFile, KeyFile string }
	must(l, json.Unmarshal([]byte(l.run(0, "authority", "-o", "json").stdout), &made))
	l.mentions(l.readFile(l.dir+"/pki/.gitignore"), "*.key")
	return authority{l, schema.Issuer{CertFile: filepath.Join(l.dir, made.CertFile), KeyFile: filepath.Join(l.dir, made.KeyFile), ValidFor: year}}
}

func trustUpdates(names ...string) []string { return each("trust.update", names...) }

func TestTheAuthorityIsReplacedUnderWritesWithoutItsKey(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	old := l.withIssuer()
	l.extra = `clients: app: {dir: "../app", certificate: {}}`
	l.found()
	l.lead("cp1")
	next := l.createAuthority()
	onlyOld, oldTrustingBoth := old.clientConfig(), old.clientConfig(next)
	before := l.startApplication("/before/", onlyOld, gentleWrites)
	l.rotate(old, next)
	must(t, os.Remove(old.files.KeyFile))

	t.Log("a client that Quorate does not manage holds the client ports, and can still make new connections")
	held := l.blocked("last-endpoint", "", slices.Concat(
		trustUpdates("cp1", "cp2", "cp3"), each("etcd.restart", "cp2", "cp3", "cp1"), issues(""), []string{"client.update app"}, issues("cp1", "cp2", "cp3"))...)
	l.mentions(held.Message, fmt.Sprintf("(process %d on the management host)", os.Getpid()))
	l.mentions(l.status(report.Degraded).String(), "from CN=issuer", "from CN=etcd CA of files")
	l.wantAdmitted("a client that knows only the old authority", onlyOld, true)
	l.connectsFrom(l.root + "/app")

	t.Log("tls.trust keeps the old client certificates working")
	after := l.startApplication("/after/", next.clientConfig(old), gentleWrites)
	before.finish()
	extra := l.extra
	l.extra += fmt.Sprintf("\netcd: tls: trust: [%q]", old.files.CertFile)
	l.obey(held, "--lost-clients")
	l.follow(l.plan())
	l.status(report.Healthy)
	l.wantAdmitted("an old client certificate", oldTrustingBoth, true)

	t.Log("to drop it is another decision")
	l.extra = extra
	l.obey(l.blocked("last-endpoint", ""), "--lost-clients")
	l.change(0, "apply")
	after.finish()
	l.wantAdmitted("an old client certificate", oldTrustingBoth, false)
	l.onlyTrusts(next)
	l.connectsFrom(l.root + "/app")
	l.settled()
}

func TestARevertInTheMiddleOfARotationConverges(t *testing.T) {
	t.Parallel()
	// The last is in the second round of restarts, when one member has dropped the old authority already.
	for _, stop := range etcdtest.Sample(1, "certificate.issue cp2", "etcd.restart", "last restart") {
		t.Run(stop, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 3)
			old, next := l.withIssuer(), l.newAuthority("next")
			l.found()
			l.rotate(old, next)
			apply, restarts := l.applyUntil(report.Done, "trust.update cp3"), 0
			for reached := false; !reached && apply.events.Scan(); {
				if e := decode[report.Event](l, apply.events.Text()); e.Result == report.Done {
					if e.Action == "etcd.restart" {
						restarts++
					}
					reached = strings.HasPrefix(label(e.Action, e.Node), stop) || restarts == 4
				}
			}
			if out := apply.end(syscall.SIGKILL); out.exit >= 0 {
				t.Fatalf("apply has ended by itself:\n%s", out)
			}
			l.rotate(next, old)
			l.change(0, "apply")
			l.onlyTrusts(old, next)
			l.settled()
		})
	}
}

func TestAnAuthorityThatHasExpiredIsReplaced(t *testing.T) {
	etcdtest.VariantOf(t, "TestTheAuthorityIsReplacedUnderWritesWithoutItsKey")
	t.Parallel()
	l := newLab(t, 3)
	old := l.withIssuer()
	// An authority lasts ten years, so this one has just time enough for the cluster to be founded.
	end := time.Now().Add(30 * time.Second)
	certificate, key, err := pki.NewAuthority("short", end.Add(-10*year))
	must(t, err)
	must(t, pki.Write([]world.File{{Path: old.files.CertFile, Content: certificate}, {Path: old.files.KeyFile, Content: key, Secret: true}}))
	l.secure(old)
	l.found()
	l.mentions(l.problem(l.plan().Warnings, "certificate-expiring", "").String(), "CN=short", old.files.CertFile, "quorate authority")
	<-time.After(time.Until(end.Add(time.Second)))
	l.mentions(l.finish(l.command("status")).stdout, "issuer-unusable", old.files.CertFile, "expired", "quorate authority")

	next := l.createAuthority()
	l.rotate(old, next)
	plan := l.plan()
	if i := slices.Index(planned(plan), "etcd.restart cp1"); i < 0 || !plan.Steps[i].Downtime || len(plan.Blocked) > 0 {
		t.Fatalf("want a restart that is marked as downtime, and nothing blocked:\n%s", plan)
	}
	l.change(0, "apply")
	l.onlyTrusts(next)
	l.settled()
}

func TestARotationWithoutAnAcceptedCertificateCostsNoQuorum(t *testing.T) {
	etcdtest.VariantOf(t, "TestTheAuthorityIsReplacedUnderWritesWithoutItsKey")
	t.Parallel()
	l := newLab(t, 3)
	old, next := l.withIssuer(), l.newAuthority("next")
	l.found()
	pids := l.pids()
	must(t, os.RemoveAll(l.state+"/pki"))
	l.rotate(old, next)
	_, events := l.change(3, "apply")
	l.mentions(fmt.Sprint(events), l.state+"/pki/client.crt", "A copy of any member's server certificate")
	l.same("processes", l.pids(), pids)

	for _, kind := range []string{".crt", ".key"} {
		must(t, os.WriteFile(l.state+"/pki/client"+kind, []byte(l.readFile(l.dataDir("cp1")+".quorate/pki/server"+kind)), 0o600))
	}
	l.change(0, "apply")
	l.onlyTrusts(next, old)
}

func TestAnAuthorityThatTheMembersHadBeforeStaysUntilTheFilesDecide(t *testing.T) {
	etcdtest.VariantOf(t, "TestTheAuthorityIsReplacedUnderWritesWithoutItsKey")
	t.Parallel()
	l := newLab(t, 1)
	issuer, theirs := l.withIssuer(), l.newAuthority("theirs")
	l.found()
	caFile := l.dataDir("cp1") + ".quorate/pki/ca.crt"
	must(t, os.WriteFile(caFile, []byte(l.readFile(caFile)+l.readFile(theirs.files.CertFile)), 0o600))
	l.converge("etcd.restart cp1")
	l.mentions(l.problem(l.plan().Warnings, "authority-undeclared", "cp1").Message, caFile, "CN=theirs")
	l.wantAdmitted("their client", theirs.clientConfig(issuer), true)

	l.extra = "etcd: tls: trust: []"
	l.converge("trust.update cp1", "etcd.restart cp1")
	l.onlyTrusts(issuer, theirs)
}

func TestSavedPlansTurnTLSOnAndReplaceTheAuthority(t *testing.T) {
	etcdtest.VariantOf(t, "TestTheAuthorityIsReplacedUnderWritesWithoutItsKey")
	t.Parallel()
	l := running(t, 3)
	review := func(name string) {
		observed, saved := l.root+"/observed.json", l.root+"/"+name
		l.run(0, "plan", "--save", saved)
		l.run(0, "apply", "--plan", saved, "--yes")
		must(t, os.WriteFile(observed, []byte(l.run(0, "observe").stdout), 0o600))
	}
	old, next := l.withIssuer(), l.newAuthority("next")
	l.extra = `clients: app: {dir: "../app", reload: "true", certificate: {}}`
	review("on.json")
	l.rotate(old, next)
	t.Log("a review from an earlier observation sees the same steps")
	l.same("steps", planned(l.plan("--observed", l.root+"/observed.json")), planned(l.plan()))
	review("rotate.json")
	l.onlyTrusts(next, old)
}

func TestAWatcherReplacesTheAuthority(t *testing.T) {
	etcdtest.VariantOf(t, "TestTheAuthorityIsReplacedUnderWritesWithoutItsKey")
	t.Parallel()
	l := running(t, 3)
	old, next := l.withIssuer(), l.newAuthority("next")
	w := l.watch(report.RoleActive)
	w.await(report.Done, "member.update cp3")
	w.awaitHealthy()
	l.wantAdmitted("plain http", nil, false)
	l.rotate(old, next)
	l.write()
	w.await(report.Done, "trust.update cp3")
	w.await(report.Done, "certificate.issue cp1")
	w.await(report.Done, "trust.update cp3")
	w.awaitHealthy()
	l.onlyTrusts(next, old)
}

func TestKubeAnAPIServerFollowsARotationAsADeclaredClient(t *testing.T) {
	kubetest.Require(t)
	t.Parallel()
	l := newLab(t, 3)
	old, next, dir := l.withIssuer(), l.newAuthority("next"), l.root+"/apiserver"
	l.extra = `clients: apiserver: {dir: "../apiserver", certificate: commonName: "kube-apiserver-etcd-client"}`
	l.found()
	options := kubetest.Options{NoControllers: true, EtcdTLS: dir}
	for _, name := range l.wanted() {
		options.Etcd = append(options.Etcd, l.nodes[name].clientURL())
	}
	api := kubetest.Start(t, options)
	// The test is the API server's supervisor: it restarts that while the file "restart" is there.
	l.extra += "\n" + `clients: apiserver: reload: "touch restart; while [ -e restart ]; do sleep 0.1; done"`
	l.rotate(old, next)

	var out output
	var applying sync.WaitGroup
	ended, command := make(chan struct{}), l.command("apply", "--yes")
	applying.Go(func() { defer close(ended); out = l.finish(command) })
	var created []string
	restarts := 0
	for running := true; running; {
		select {
		case <-ended:
			running = false
		case <-time.After(100 * time.Millisecond):
		}
		if exists(dir + "/restart") {
			api.Restart(t)
			restarts++
			must(t, os.Remove(dir+"/restart"))
		}
		if name := fmt.Sprint("node-", time.Now().UnixNano()); api.TryCreate(t, kubetest.Nodes, `{"metadata": {"name": "`+name+`"}}`) == nil {
			created = append(created, name)
		}
	}
	if applying.Wait(); out.exit != 0 || restarts != 2 || len(created) == 0 {
		t.Fatalf("the API server was restarted %d times and took %d writes, and apply exited %d:\n%s", restarts, len(created), out.exit, out)
	}
	api.Create(t, kubetest.Nodes, `{"metadata": {"name": "last"}}`)
	kept, _ := l.get("cp1", "/kubernetes.io/minions/")
	if i := slices.IndexFunc(created, func(name string) bool { return kept["/kubernetes.io/minions/"+name] == "" }); i >= 0 {
		t.Fatalf("the Node %s was acknowledged, and is lost", created[i])
	}
	l.onlyTrusts(next, old)
}

func TestTheEtcdctlCommandOfARemedyCanBePasted(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.withIssuer()
	l.provideEtcdctl()
	l.extra = `network: {store: "flannel", ranges: [{cidr: "10.244.0.0/16", nodePrefix: 24}]}`
	l.found()
	// The person's shell has a declared client's endpoints, and etcdctl refuses a flag that its environment has too.
	inShell := func(script string, args ...string) output {
		cmd := l.process("sh", append([]string{"-c", script, "sh"}, args...)...)
		cmd.Env = append(cmd.Env, "ETCDCTL_ENDPOINTS=http://127.0.0.1:1")
		return l.finish(cmd)
	}
	problem := l.problem(decode[report.Plan](l, inShell(`quorate plan "$1" -o json`, l.dir).stdout).Warnings, "network-unconfigured", "")
	if out := inShell(l.snippet(problem, "etcdctl put")); out.exit != 0 {
		t.Fatalf("%s:\n%s", problem, out)
	}
	if config, _ := l.get("cp1", "/coreos.com/network/config"); len(config) != 1 {
		t.Fatalf("got %v", config)
	}
}
