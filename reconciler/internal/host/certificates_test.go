package host_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/host/tlsfile"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestAReplacementOfCertificatesCanBeTakenBack(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("openssl"); err != nil && os.Getenv("CI") == "" {
		t.Skip("this test needs openssl")
	}
	l, root := onThisMachine(t)
	files := world.CertFiles{CAFile: root + "/pki/ca", CertFile: root + "/pki/crt", KeyFile: root + "/pki/key"}
	l.at.TLS = world.TLS{Server: files, Issued: true}
	paths := []string{files.KeyFile, files.CertFile}
	pair := func() []world.File {
		certificate, key, err := pki.NewAuthority("test", time.Now())
		must(t, err)
		return []world.File{{Path: files.KeyFile, Content: key, Secret: true}, {Path: files.CertFile, Content: certificate}}
	}
	former, next := pair(), pair()
	unproven := pki.Leaves(former[1].Content, next[1].Content)
	begin := func(s host.Session, ctx context.Context) error { return s.BeginReplacement(ctx, paths, unproven) }
	end := func(putBack ...string) {
		l.do(func(s host.Session, ctx context.Context) error { return s.EndReplacement(ctx, putBack) })
	}
	holds := func(want []world.File, unproven []byte) {
		t.Helper()
		wantFile(t, files.KeyFile, string(want[0].Content), 0o600)
		wantFile(t, files.CertFile, string(want[1].Content), 0o644)
		if found := l.inspect(); !bytes.Equal(found.Unproven, unproven) || !bytes.Equal(found.TLSFiles[files.KeyFile].PublicKey, tlsfile.PublicKeyIn(want[0].Content)) {
			t.Fatalf("the host reports %+v, and as unproven %q", found.TLSFiles, found.Unproven)
		}
	}
	whole := string(former[0].Content)
	for _, key := range []string{"", "junk", whole[:100], whole[:40] + whole[44:], whole} {
		l.do(put(world.File{Path: files.KeyFile, Content: []byte(key), Secret: true}, former[1]))
		if l.inspect().TLSFiles[files.KeyFile].NoKey == (key == whole) {
			t.Errorf("a key of %d of %d bytes is misjudged", len(key), len(whole))
		}
	}
	l.do(begin)
	l.do(put(next...))
	holds(next, unproven)
	end(paths...)
	holds(former, nil)

	t.Log("a proven replacement is not taken back by a step that comes late")
	l.do(begin)
	l.do(put(next...))
	end()
	end(paths...)
	holds(next, nil)
	if _, err := os.Stat(records.FolderOf(l.at.DataDir).FormerFolder()); err == nil {
		t.Error("the former key is still kept")
	}

	t.Log("a certificate that a cleanup has set aside is still known")
	l.do(disarm)
	if found := l.inspect().TLSFiles[files.CertFile]; !found.Missing || !bytes.Equal(found.Retired, next[1].Content) {
		t.Errorf("got %+v", found)
	}
}
