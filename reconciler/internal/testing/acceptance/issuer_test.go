package acceptance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

func TestStatusWorksWhileTheIssuerCannotBeUsed(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	a, other := l.withIssuer(), l.newAuthority("other")
	l.extra = `clients: app: {dir: "../app", certificate: {}}`
	l.change(0, "apply")
	certificate, key := l.readFile(a.files.CertFile), l.readFile(a.files.KeyFile)

	for _, fault := range []struct{ file, content, says string }{
		{a.files.KeyFile, l.readFile(other.files.KeyFile), a.files.KeyFile + " is not the key"},
		{a.files.KeyFile, key[:len(key)/2], a.files.KeyFile + " has no unencrypted private key"},
		{a.files.CertFile, l.readFile(other.files.CertFile), a.files.KeyFile + " is not the key"},
		{a.files.CertFile, certificate[:len(certificate)/2], a.files.CertFile + " has no certificate"},
	} {
		must(t, os.WriteFile(a.files.CertFile, []byte(certificate), 0o600))
		must(t, os.WriteFile(a.files.KeyFile, []byte(key), 0o600))
		must(t, os.WriteFile(fault.file, []byte(fault.content), 0o600))
		var status report.Status
		// On a busy machine, status also reports whatever has not answered in time.
		etcdtest.Eventually(t, "a status with a serving member and one problem", func() bool {
			status = decode[report.Status](l, l.finish(l.command("status", "-o", "json")).stdout)
			return status.Serving == 1 && len(status.Problems) == 1
		})
		if l.mentions(l.problem(status.Problems, "issuer-unusable", "").Message, fault.says); strings.Contains(status.String(), keyText(t, key)) {
			t.Fatal("status shows the key")
		}
		// A wrong certificate must not be taken for the beginning of a rotation.
		l.mentions(l.run(1, "apply", "--yes").stderr, fault.says)
	}

	t.Log("the members' own CA files are enough to trust them, and a snapshot can be taken")
	must(t, os.Remove(filepath.Join(l.state, world.AuthoritiesFile)))
	l.saveSnapshot()

	t.Log("an outage is reported beside the file")
	l.kill("cp1")
	if status := l.status(report.Unavailable); !strings.Contains(status.String(), "issuer-unusable") || status.Members[0].Alive {
		t.Fatal(status)
	}
}

func TestAnIssuerThatWasNeverCreatedIsTheHeadline(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.found()
	l.extra = `etcd: tls: issuer: {certFile: "pki/ca.crt", keyFile: "pki/ca.key"}`
	l.write()
	status := l.statusUntil("a serving member", func(s report.Status) bool { return s.Serving == 1 })
	l.mentions(l.problem(status.Problems, "issuer-unusable", "").Message, "`quorate authority`")
	if l.mentions(status.Cause.Summary, "the files of an authority"); strings.Contains(status.String(), "certificate-missing") {
		t.Fatalf("status asks for files that Quorate issues:\n%s", status)
	}
}
