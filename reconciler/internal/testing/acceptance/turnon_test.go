package acceptance

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

// gentleWrites spares a busy machine, and still has a write in every moment of a restart.
const gentleWrites = 50 * time.Millisecond

func moves(names ...string) (steps []string) {
	for _, name := range names {
		steps = append(steps, "member.update "+name, "etcd.restart "+name)
	}
	return steps
}

// connectsFrom has etcdctl write a key with nothing but the files in a declared client's folder.
func (l *lab) connectsFrom(dir string) {
	l.Helper()
	const script = `cd "$1"; set -a; . ./endpoints.env; "$2" --cacert ca.crt --cert client.crt --key client.key --command-timeout 30s put /app/key value`
	if out := l.finish(l.process("sh", "-ec", script, "sh", dir, etcdtest.Program(l, "etcdctl"))); out.exit != 0 {
		l.Fatalf("etcdctl does not work with the files in %s:\n%s", dir, out)
	}
}

func TestTLSIsTurnedOnUnderWrites(t *testing.T) {
	t.Parallel()
	for _, version := range etcdtest.Sample(1, "3.7", "3.5") {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			l := localLab(t, 3, 3, version)
			l.found()
			ids := []string{l.clusterID("cp1"), l.id("cp1"), l.id("cp2"), l.id("cp3")}
			l.lead("cp1")
			plain := l.startApplication("/plain/", nil, gentleWrites)

			a := l.withIssuer()
			l.extra = `clients: app: {dir: "../app", certificate: {}}`
			held := l.blocked("last-endpoint", "", slices.Concat(issues("", "cp1", "cp2", "cp3"), each("etcd.restart", "cp2", "cp3"), moves("cp1", "cp2", "cp3"), []string{"client.update app"})...)
			l.mentions(held.Message, fmt.Sprintf("(process %d on the management host)", os.Getpid()))
			l.wantAdmitted("plain http", nil, true)
			l.connectsFrom(l.root + "/app")

			t.Log("the files can keep plain http, which changes nothing more")
			l.extra += "\netcd: tls: alsoPlain: true"
			l.status(report.Healthy)
			l.extra = strings.TrimSuffix(l.extra, "\netcd: tls: alsoPlain: true")

			t.Log("the application moves, and a person says so")
			secure := l.startApplication("/secure/", a.clientConfig(), gentleWrites)
			plain.finish()
			l.obey(held, "--lost-clients")
			l.change(0, "apply")
			secure.finish()
			l.wantAdmitted("plain http", nil, false)
			l.same("the IDs", []string{l.clusterID("cp1"), l.id("cp1"), l.id("cp2"), l.id("cp3")}, ids)
			for _, m := range l.status(report.Healthy).Members {
				l.same("the URLs", slices.Concat(m.PeerURLs, m.ClientURLs), []string{l.nodes[m.Node].peerURL(), l.nodes[m.Node].clientURL()})
			}
			l.settled()
		})
	}
}

// The tests' 3.4 is older than 3.4.25.
func TestAnEtcdThatCannotShareItsPortIsHeldBeforeItsFirstRestart(t *testing.T) {
	t.Parallel()
	l := localLab(t, 1, 1, "3.4")
	l.found()
	l.startApplication("/plain/", nil, gentleWrites)
	l.withIssuer()
	held := l.blocked("last-endpoint", "cp1", issues("", "cp1")...)
	l.mentions(held.Message, "can refuse plain gRPC")
	l.obey(held, "--lost-clients")
	l.change(0, "apply")
	l.wantAdmitted("plain http", nil, false)
}

func TestAMemberJoinsAndTheEditIsRevertedWhileTLSIsHalfOn(t *testing.T) {
	etcdtest.VariantOf(t, "TestTLSIsTurnedOnUnderWrites")
	t.Parallel()
	l := running(t, 3)
	hosts, client := l.hosts, l.client
	l.extra = `clients: app: dir: "../app"`
	l.converge("client.update app")
	l.withIssuer()
	l.retire("cp3")
	l.member("cp4")

	t.Log("the retired member has no peer certificate, so its replacement joins over http; a client without a certificate holds the last stage")
	_, events := l.change(3, "apply")
	l.mentions(fmt.Sprint(events), "as a learner at http:", "the client app, which has no `certificate`")
	l.wantAdmitted("plain http", nil, true)
	if endpoints := l.readFile(l.root + "/app/endpoints.env"); strings.Contains(endpoints, "https") || !strings.Contains(endpoints, fmt.Sprint(l.nodes["cp4"].client)) {
		t.Fatal(endpoints)
	}

	l.hosts, l.client = hosts, client
	for _, n := range l.nodes {
		n.https = false
	}
	l.change(0, "apply")
	l.settled()
}

func TestAnApplicationsCertificateIsKept(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	a, dir := l.withIssuer(), l.root+"/app"
	declare := func(certificate string) {
		l.extra = `clients: app: {dir: "../app", reload: "cat client.crt >>../loaded", certificate: {` + certificate + `}}`
	}
	declare(`commonName: "it's $mine"`)
	l.converge(slices.Concat(issues("", "cp1"), []string{"cluster.bootstrap", "etcd.start cp1"}, reloads("app"))...)
	l.connectsFrom(dir)
	l.keepsSecret(keyText(t, l.readFile(dir+"/client.key")))
	l.mentions(l.readFile(dir+"/.gitignore"), "/client.key")
	l.mentions(l.status(report.Healthy).String(), "app      client  until ", "from CN=issuer")

	name := "it's $mine"
	for _, fault := range []struct {
		says  string
		cause func()
	}{
		{"is valid only until", func() { a.replace(dir+"/client", 10*day) }},
		{"not the pair that Quorate wrote", func() { must(t, os.Remove(dir+"/client.key")) }},
		{"another owner or mode", func() { must(t, os.Chmod(dir+"/client.key", 0o644)) }},
		{"has the common name", func() { name = ""; declare(`commonName: ""`) }},
		{"ca.crt has the authority", func() { must(t, os.Remove(dir+"/ca.crt")) }},
	} {
		fault.cause()
		l.mentions(l.plan().Steps[0].Reason, fault.says)
		done, _ := l.change(0, "apply")
		l.same("steps", done, reloads("app"))
		info, err := os.Stat(dir + "/client.key")
		must(t, err)
		if leaf := l.keyPair(dir + "/client").Leaf; leaf.Subject.CommonName != name || time.Until(leaf.NotAfter) < 80*day || info.Mode().Perm() != 0o600 ||
			!strings.HasSuffix(l.readFile(l.root+"/loaded"), l.readFile(dir+"/client.crt")) {
			t.Fatalf("after %q, the certificate is for %s until %s, and its key has the mode %s", fault.says, leaf.Subject, leaf.NotAfter, info.Mode())
		}
	}
	l.connectsFrom(dir)

	t.Log("an owner that the host lacks, and someone else's key, change nothing")
	before := l.fingerprint(dir)
	declare(`commonName: "", owner: "no-such-user"`)
	l.mentions(l.blocked("client-file-refused", "app").Message, "no-such-user", dir+"/client.key")
	l.untouched(dir, before)
	a.replace(l.root+"/theirs/client", year)
	before = l.fingerprint(l.root + "/theirs")
	l.extra = `clients: app: {dir: "../theirs", certificate: {}}`
	l.mentions(l.blocked("client-file-refused", "app").Message, "theirs/client.key")
	l.untouched(l.root+"/theirs", before)
}

func TestHostsAnApplicationFollowsTLSAndANewAuthority(t *testing.T) {
	etcdtest.VariantOf(t, "TestAnApplicationsCertificateIsKept")
	t.Parallel()
	l := labOverSSH(t, 1, 2, "3.4")
	l.found()
	app := l.testHosts["cp2"]
	l.nodes["app"] = &node{address: app.Address}
	// The reload ends only if the application's own user can connect.
	const reload = `su -s /bin/sh nobody -c 'etcdctl --cacert ca.crt --cert client.crt --key client.key --command-timeout 30s put /app/key value'`
	l.extra = fmt.Sprintf(`clients: app: {node: "app", dir: "/etc/app/etcd", reload: %q, certificate: {commonName: "app", owner: "nobody:nogroup"}}`, reload)
	old := l.withIssuer()
	l.converge(slices.Concat(issues("", "cp1"), moves("cp1"), reloads("app"), []string{"etcd.restart cp1"})...)
	l.mentions(app.Run("stat -c '%U:%G %a' /etc/app/etcd/client.key"), "nobody:nogroup 600")

	next := l.newAuthority("next")
	l.rotate(old, next)
	l.change(0, "apply")
	l.onlyTrusts(next, old)
	l.settled()
}
