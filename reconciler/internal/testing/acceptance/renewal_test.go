package acceptance

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// keyPair loads path.crt and path.key, which must belong together.
func (l *lab) keyPair(path string) tls.Certificate {
	l.Helper()
	pair, err := tls.LoadX509KeyPair(path+".crt", path+".key")
	must(l, err)
	return pair
}

// resign returns the certificate at path.crt, changed and signed again by the authority, in PEM.
func (a authority) resign(path string, change func(*x509.Certificate)) []byte {
	a.l.Helper()
	certificate, signer := a.l.keyPair(path).Leaf, a.l.keyPair(strings.TrimSuffix(a.files.CertFile, ".crt"))
	change(certificate)
	der, err := x509.CreateCertificate(rand.Reader, certificate, signer.Leaf, certificate.PublicKey, signer.PrivateKey)
	must(a.l, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func TestIssuedCertificatesSuitTheSettings(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	a := l.withIssuer()
	l.extra = `etcd: settings: {
		"tls-max-version": "TLS1.2", "cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
		"peer-cert-allowed-cn": "peers", "client-cert-allowed-hostname": "127.0.0.9"
	}`
	var err error
	l.client, err = etcd.NewClient(schema.Client{TLS: &schema.CertFiles{}, Issuer: &a.files, AllowedHostnames: "127.0.0.9"}, l.root)
	must(t, err)
	l.bootstrapWithIssuer()

	t.Log("a renewal keeps the subject, and the name of a load balancer")
	paths := []string{l.state + "/pki/client"}
	for _, name := range l.wanted() {
		paths = append(paths, l.dataDir(name)+".quorate/pki/server", l.dataDir(name)+".quorate/pki/peer")
	}
	var before []*x509.Certificate
	for _, path := range paths {
		must(t, os.WriteFile(path+".crt", a.resign(path, func(c *x509.Certificate) {
			c.NotAfter, c.RawSubject, c.Subject.Organization = c.NotBefore.Add(10*day), nil, []string{"operators"}
			c.IPAddresses = append(c.IPAddresses, []byte{127, 0, 0, 80})
		}), 0o600))
		before = append(before, l.keyPair(path).Leaf)
	}
	l.converge(issues("", "cp1", "cp2", "cp3")...)
	for i, path := range paths {
		is, was := l.keyPair(path).Leaf, before[i]
		if !is.NotAfter.After(was.NotAfter) || is.Subject.String() != was.Subject.String() || is.PublicKeyAlgorithm != was.PublicKeyAlgorithm || is.VerifyHostname("127.0.0.80") != nil {
			t.Fatalf("%s was for %s, and is for %s at %v with an %s key until %s", path, was.Subject, is.Subject, is.IPAddresses, is.PublicKeyAlgorithm, is.NotAfter)
		}
	}

	t.Log("a member that joins gets what the others have")
	l.member("cp4")
	l.converge(slices.Concat(issues("cp4"), joins("cp4"))...)
	must(t, l.keyPair(l.dataDir("cp4")+".quorate/pki/server").Leaf.VerifyHostname("127.0.0.80"))

	t.Log("a key that is not its certificate's is replaced")
	must(t, os.WriteFile(paths[2]+".key", []byte(l.readFile(paths[4]+".key")), 0o600))
	l.converge(issues("cp1")...)
	l.keyPair(paths[2])

	t.Log("so is a key that cannot be loaded, and until then no host is spared")
	for _, path := range []string{paths[2], l.dataDir("cp2") + ".quorate/pki/peer"} {
		must(t, os.Truncate(path+".key", 100))
		l.mentions(l.run(3, "maintain", "--check", "--node", "cp3").stdout, path+".key has no whole")
		l.change(0, "apply")
		l.keyPair(path)
	}
}

func TestARefusedCertificateIsTakenBackAndReachesOneMember(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	old, next := l.withOwnCertificates(), l.newAuthority("next")
	// The members trust the next authority for servers only. Only a handshake shows that they refuse its peers.
	forServers := next.resign(l.root+"/next/ca", func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} })
	must(t, os.WriteFile(old.files.CertFile, append([]byte(l.readFile(old.files.CertFile)), forServers...), 0o600))
	peer := func(name string) string { return l.root + "/certs/" + name + "-peer" }
	for _, name := range l.wanted() {
		old.replace(peer(name), 10*day, "127.0.0.1")
	}
	l.bootstrap()

	t.Log("a wrong key, or a setting that refuses the certificates, blocks a restart")
	l.extra = `etcd: settings: "peer-cert-allowed-cn": "peers"`
	l.mentions(l.blocked("certificate-untrusted", "cp1").Message, "peer-cert-allowed-cn")
	l.extra = `etcd: settings: "max-wals": 9`
	key := []byte(l.readFile(peer("cp2") + ".key"))
	must(t, os.WriteFile(peer("cp2")+".key", []byte(l.readFile(peer("cp1")+".key")), 0o600))
	l.mentions(l.blocked("certificate-missing", "cp2").Message, "is not the key")
	must(t, os.WriteFile(peer("cp2")+".key", key, 0o600))

	l.extra = fmt.Sprintf("etcd: tls: issuer: {certFile: %q, keyFile: %q}", next.files.CertFile, next.files.KeyFile)
	certificates := l.fingerprint(l.root + "/certs")
	refused := func(steps ...string) {
		t.Helper()
		done, events := l.change(3, "apply")
		l.same("steps", done, steps)
		l.mentions(fmt.Sprint(events), world.FormerCertificateKept, "bad certificate")
		if slices.ContainsFunc(events, func(e report.Event) bool { return e.Result == report.Started && e.Node != "cp1" && e.Node != "" }) {
			t.Fatalf("a second member was touched: %v", events)
		}
		l.untouched(l.root+"/certs", certificates)
	}
	refused()

	for written := 1; written <= 2; written++ {
		t.Logf("Quorate is killed after it has written %d of the two files", written)
		files := next.issue(world.CertFiles{CertFile: peer("cp1") + ".crt", KeyFile: peer("cp1") + ".key"}, year, "127.0.0.1")
		session := l.openHost("cp1")
		must(t, session.BeginReplacement(t.Context(), []string{files[0].Path, files[1].Path}, pki.Leaves([]byte(l.readFile(files[1].Path)), files[1].Content)))
		must(t, session.Put(t.Context(), files[:written]))
		must(t, session.Close())
		refused("certificate.restore cp1")
	}
	l.extra = ""
	l.converge()
}
