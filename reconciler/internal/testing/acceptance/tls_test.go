package acceptance

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// authority is a certificate authority of the test's.
type authority struct {
	l     *lab
	files schema.Issuer
}

func (l *lab) newAuthority(name string) authority {
	l.Helper()
	a := authority{l, schema.Issuer{CertFile: filepath.Join(l.root, name, "ca.crt"), KeyFile: filepath.Join(l.root, name, "ca.key"), ValidFor: year}}
	certificate, key, err := pki.NewAuthority(name, time.Now().Add(-2*year))
	must(l, err)
	must(l, pki.Write([]world.File{{Path: a.files.CertFile, Content: certificate}, {Path: a.files.KeyFile, Content: key, Secret: true}}))
	return a
}

// issue returns the files of a certificate that has that much time left.
func (a authority) issue(files world.CertFiles, left time.Duration, names ...string) []world.File {
	a.l.Helper()
	issuer, err := pki.LoadIssuer(a.files)
	must(a.l, err)
	issued, err := issuer.Issue(world.CertificateRequest{Files: files, Subject: "test", Names: names, Trust: files.CAFile != ""}, time.Now().Add(left-year))
	must(a.l, err)
	return issued
}

// replace puts a certificate and its key, path.crt and path.key, on this machine.
func (a authority) replace(path string, left time.Duration, names ...string) {
	a.l.Helper()
	must(a.l, pki.Write(a.issue(world.CertFiles{CertFile: path + ".crt", KeyFile: path + ".key"}, left, names...)))
}

// secure makes every URL https, and gives the test a client certificate of its own.
func (l *lab) secure(a authority) {
	l.Helper()
	var err error
	l.client, err = etcd.NewClient(schema.Client{TLS: &schema.CertFiles{}, Issuer: &a.files}, l.root)
	must(l, err)
	l.https = true
	for _, n := range l.nodes {
		n.https = true
	}
}

func (l *lab) withIssuer() authority {
	a := l.newAuthority("issuer")
	l.secure(a)
	l.hosts += fmt.Sprintf("\netcd: tls: issuer: {certFile: %q, keyFile: %q}", a.files.CertFile, a.files.KeyFile)
	return a
}

func (a authority) paths(path string) string {
	return fmt.Sprintf("{caFile: %q, certFile: %q, keyFile: %q}", a.files.CertFile, path+".crt", path+".key")
}

// withOwnCertificates gives Quorate and each member certificates as their operator would, in root/certs.
func (l *lab) withOwnCertificates() authority {
	a := l.newAuthority("own")
	l.secure(a)
	a.replace(l.root+"/certs/client", year)
	l.hosts += "\netcd: tls: client: " + a.paths(l.root+"/certs/client")
	for name := range l.nodes {
		a.equip(name, "127.0.0.1")
	}
	return a
}

func (a authority) equip(name string, names ...string) {
	base := a.l.root + "/certs/" + name
	a.replace(base+"-server", year, names...)
	a.replace(base+"-peer", year, names...)
	a.l.nodes[name].etcd = fmt.Sprintf("tls: {server: %s, peer: %s}", a.paths(base+"-server"), a.paths(base+"-peer"))
}

func issues(names ...string) []string { return each("certificate.issue", names...) }

func (l *lab) bootstrapWithIssuer() {
	l.Helper()
	l.converge(slices.Concat(issues(""), issues(l.wanted()...), []string{"cluster.bootstrap"}, each("etcd.start", l.wanted()...))...)
}

// keepsSecret checks everything that Quorate prints or stores in etcd, and every command line on this machine.
func (l *lab) keepsSecret(secrets ...string) {
	l.Helper()
	mirror, _ := l.get(l.wanted()[0], "/quorate/")
	memory, err := os.ReadFile(l.state + "/memory.json")
	must(l, err)
	all := fmt.Sprint(mirror, string(memory), l.run(0, "observe"), l.finish(l.command("plan")), l.finish(l.command("status")))
	commandLines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commandLines {
		line, _ := os.ReadFile(path)
		all += string(line)
	}
	for _, secret := range secrets {
		if strings.Contains(all, secret) {
			l.Fatalf("%q was given away", secret)
		}
	}
}

func keyText(tb testing.TB, pem string) string {
	tb.Helper()
	lines := strings.Split(pem, "\n")
	if len(lines) < 4 {
		tb.Fatalf("%q is not a key", pem)
	}
	return lines[2]
}

func TestTheIssuerKeepsAClusterEncrypted(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	a := l.withIssuer()
	l.bootstrapWithIssuer()
	issued := func(name, file string) string { return l.dataDir(name) + ".quorate/pki/" + file }
	var keys []string
	for _, path := range []string{a.files.KeyFile, issued("cp1", "peer.key"), l.state + "/pki/client.key"} {
		key, err := os.ReadFile(path)
		must(t, err)
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Fatalf("%s is not private: %v", path, info.Mode())
		}
		keys = append(keys, keyText(t, string(key)))
	}
	l.keepsSecret(keys...)

	t.Log("a client without a certificate is turned away")
	anonymous := *l.client.Certificates
	anonymous.Config = anonymous.Config.Clone()
	anonymous.Config.GetClientCertificate = nil
	if err := (&etcd.Client{Certificates: &anonymous}).With(l.nodes["cp1"].clientURL(), func(e etcd.Endpoint) error {
		_, err := e.Status(t.Context())
		return err
	}); err == nil {
		t.Fatal("it was let in")
	}

	t.Log("a replacement, and a new address")
	l.retire("cp3")
	l.member("cp4")
	l.converge(slices.Concat(issues("cp4"), joins("cp4"), leavesAlive("cp3"))...)
	if exists(issued("cp3", "peer.key")) {
		t.Fatal("the retired host keeps its key in use")
	}
	l.nodes["cp2"].etcd = fmt.Sprintf(`peerURLs: ["https://127.0.0.7:%d"]`, l.nodes["cp2"].peer)
	l.converge("certificate.issue cp2", "member.update cp2", "etcd.restart cp2")

	t.Log("renewal restarts nothing, even when all have expired")
	pid := l.pid("cp1")
	a.replace(issued("cp1", "peer"), 20*day, "127.0.0.1")
	l.converge(issues("cp1")...)
	for _, name := range l.wanted() {
		a.replace(issued(name, "server"), -day, "127.0.0.1")
	}
	a.replace(l.state+"/pki/client", -day)
	l.converge(issues("", "cp1", "cp2", "cp4")...)
	if l.pid("cp1") != pid {
		t.Fatal("cp1 was restarted")
	}
}

func TestACertificateFaultIsNotADeadMember(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	a := l.withOwnCertificates()
	l.bootstrap()
	server, pid := l.root+"/certs/cp3-server", l.pid("cp3")
	for _, fault := range []struct {
		code, says string
		cause      func()
	}{
		{"certificate-expired", "is not valid now", func() { a.replace(server, -day, "127.0.0.1") }},
		{"certificate-missing", "has no certificate in PEM", func() { must(t, os.WriteFile(server+".crt", []byte("junk"), 0o600)) }},
		{"certificate-name", "192.0.2.9", func() { a.replace(server, year, "192.0.2.9") }},
		{"certificate-untrusted", "unknown authority", func() { l.newAuthority("other").replace(server, year, "127.0.0.1") }},
	} {
		fault.cause()
		problem := l.blocked(fault.code, "cp3")
		l.mentions(problem.String(), fault.says, server+".crt")
		if status := l.status(report.Degraded); !status.Members[2].Alive || len(status.Problems) != 1 {
			t.Fatalf("want cp3 alive, and that one problem:\n%s", status)
		}
		a.replace(server, year, "127.0.0.1")
		l.converge()
	}

	t.Log("our own certificate")
	a.replace(l.root+"/certs/client", -day)
	status := l.status(report.Unavailable)
	l.problem(status.Problems, "certificate-refused", "cp1")
	l.mentions(l.problem(status.Problems, "certificate-expired", "").Message, "client.crt")
	if strings.Contains(fmt.Sprint(status.Problems), "quorum") {
		t.Fatalf("it speaks of the quorum:\n%s", status)
	}

	t.Log("nor, with no memory, is the cluster taken for another's")
	must(t, os.Rename(l.state+"/memory.json", l.root+"/memory.json"))
	l.blocked("certificate-refused", "cp1")
	must(t, os.Rename(l.root+"/memory.json", l.state+"/memory.json"))

	t.Log("thirty days ahead there is a warning")
	a.replace(l.root+"/certs/client", 31*day)
	a.replace(server, 29*day, "127.0.0.1")
	if warnings := l.status(report.Healthy).Warnings; len(warnings) != 1 {
		t.Fatalf("got %v", warnings)
	}
	l.problem(l.plan().Warnings, "certificate-expiring", "cp3")
	if l.pid("cp3") != pid {
		t.Fatal("cp3 was restarted")
	}

	t.Log("files without TLS fall back to nothing")
	l.hosts = `etcd: {access: "local", runner: "process"}`
	for _, n := range l.nodes {
		n.etcd = ""
	}
	l.blocked("tls-mismatch", "cp1")
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	l.awaitExit("cp3")
	if status := l.status(report.Unavailable); status.Members[2].Alive {
		t.Fatalf("a URL that was never tried counts as alive:\n%s", status)
	}
}

func TestACertificateThatWouldNotFitBlocksBeforeAnyChange(t *testing.T) {
	etcdtest.VariantOf(t, "TestIssuedCertificatesSuitTheSettings")
	t.Parallel()
	l := newLab(t, 3)
	a := l.withOwnCertificates()
	l.bootstrap()

	l.nodes["cp3"].address = "127.0.0.7"
	l.mentions(l.blocked("certificate-name", "cp3").Message, "does not cover 127.0.0.7")
	a.equip("cp3", "127.0.0.1", "127.0.0.7")
	l.converge("member.update cp3", "etcd.restart cp3")

	l.member("cp4")
	l.newAuthority("other").equip("cp4", "127.0.0.1")
	l.blocked("certificate-untrusted", "cp4")
	a.equip("cp4", "127.0.0.1")
	must(t, os.Remove(l.root+"/certs/cp4-peer.key"))
	l.mentions(l.blocked("certificate-missing", "cp4").Message, "cp4-peer.key")
	a.equip("cp4", "127.0.0.1")
	l.converge(joins("cp4")...)
}

func (l *lab) enableAuthentication(password string) {
	l.Helper()
	conn, err := grpc.NewClient("passthrough:///"+strings.TrimPrefix(l.nodes["cp1"].clientURL(), "http://"),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(l, err)
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(l.Context(), time.Minute)
	defer cancel()
	auth := pb.NewAuthClient(conn)
	_, err = auth.UserAdd(ctx, &pb.AuthUserAddRequest{Name: "root", Password: password, Options: &authpb.UserAddOptions{}})
	must(l, err)
	_, err = auth.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"})
	must(l, err)
	_, err = auth.AuthEnable(ctx, &pb.AuthEnableRequest{})
	must(l, err)
}

func TestAuthentication(t *testing.T) {
	t.Parallel()
	for _, version := range etcdtest.Sample(1, "3.4", "3.7") {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 3)
			l.hosts += "\netcd: settings: \"bcrypt-cost\": 4"
			if version != "3.7" {
				l.hosts += fmt.Sprintf("\netcd: binary: %q", etcdtest.Binary(t, version))
			}
			l.bootstrap()
			password, file := "correct $horse "+l.clusterID("cp1"), l.root+"/password"
			l.enableAuthentication(password)
			refused := func() {
				t.Helper()
				l.blocked("login-refused", "cp1")
				status := l.status(report.Unavailable)
				if slices.ContainsFunc(status.Members, func(m report.Member) bool { return !m.Alive }) || strings.Contains(fmt.Sprint(status.Problems), "quorum") {
					t.Fatalf("want every member alive, and no word of the quorum:\n%s", status)
				}
			}
			refused()

			l.extra = fmt.Sprintf(`etcd: auth: {user: "root", passwordFile: %q}`, file)
			l.mentions(l.run(1, "plan").stderr, file, "passwordFile")
			must(t, os.WriteFile(file, []byte("wrong"), 0o600))
			refused()

			must(t, os.WriteFile(file, []byte(password+"\r\n"), 0o600))
			var err error
			l.client, err = etcd.NewClient(schema.Client{Auth: &schema.Auth{User: "root", PasswordFile: file}}, l.root)
			must(t, err)
			l.lead("cp1")
			l.retire("cp1")
			l.member("cp4")
			l.converge(slices.Concat(joins("cp4"), leavesAlive("cp1"))...)
			l.keepsSecret(password)

			t.Log("without a quorum there is no login, and the survivor is still alive")
			l.kill("cp3", "cp4")
			if status := l.status(report.Unavailable); !status.Members[0].Alive {
				t.Fatal(status)
			}
			l.converge("etcd.start cp3", "etcd.start cp4")
		})
	}
}
