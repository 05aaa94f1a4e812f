package store_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"testing/iotest"
	"unicode/utf16"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/backup/store/s3test"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/schema"
)

var must = etcdtest.Must

func names(t *testing.T, s store.Store, prefix, after string) (all []string) {
	t.Helper()
	objects, err := s.List(t.Context(), prefix, after)
	must(t, err)
	for _, o := range objects {
		all = append(all, o.Name)
	}
	return all
}

func keepsTheContract(t *testing.T, s store.Store) {
	t.Helper()
	ctx := t.Context()
	for _, name := range []string{"a-2", "a-1", "a.log/3", "a.log/deeper/4", "b"} {
		must(t, store.PutBytes(ctx, s, name, []byte(name)))
	}
	etcdtest.Equal(t, names(t, s, "a", ""), []string{"a-1", "a-2", "a.log/"})
	etcdtest.Equal(t, names(t, s, "a-", "a-1"), []string{"a-2"})
	etcdtest.Equal(t, names(t, s, "a.log/", ""), []string{"a.log/3", "a.log/deeper/"})
	etcdtest.Equal(t, names(t, s, "none/", ""), nil)

	t.Log("a stream of unknown length takes several parts, and one that breaks leaves nothing")
	large := bytes.Repeat([]byte("0123456789abcdef"), 1<<20+5)
	must(t, s.Put(ctx, "large", struct{ io.Reader }{bytes.NewReader(large)}, -1))
	if got, err := store.ReadAll(ctx, s, "large"); err != nil || !bytes.Equal(got, large) {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
	etcdtest.WantError(t, s.Put(ctx, "broken", io.MultiReader(bytes.NewReader(large), iotest.ErrReader(errors.New("the disk failed"))), -1), "the disk failed")
	etcdtest.Equal(t, names(t, s, "broken", ""), nil)

	must(t, s.Delete(ctx, "a-1", "never there"))
	if _, err := store.ReadAll(ctx, s, "a-1"); !errors.Is(err, fs.ErrNotExist) || store.Failed(err) {
		t.Fatalf("a deleted object gave %v", err)
	}
}

func TestAFolderKeepsTheContract(t *testing.T) {
	dir := store.Dir{Path: t.TempDir()}
	keepsTheContract(t, dir)
	dir.Reserve = 1 << 60
	if err := store.PutBytes(t.Context(), dir, "c", nil); !errors.Is(err, syscall.ENOSPC) || !store.Failed(err) {
		t.Fatalf("a full disk gave %v", err)
	}
}

func TestABucket(t *testing.T) {
	server := s3test.Start(t)
	t.Run("keeps the contract", func(t *testing.T) { keepsTheContract(t, store.NewBucket(server.Settings)) })
	t.Run("is listed beyond its first page", func(t *testing.T) {
		settings := server.Settings
		settings.Endpoint, settings.CAFile, settings.Prefix = server.Direct, "", ""
		bucket := store.NewBucket(settings)
		var putting errgroup.Group
		putting.SetLimit(8)
		for i := range 1010 {
			putting.Go(func() error { return store.PutBytes(t.Context(), bucket, fmt.Sprintf("many/%04d", i), nil) })
		}
		must(t, putting.Wait())
		etcdtest.Equal(t, len(names(t, bucket, "many/", "many/0004")), 1005)
	})
	t.Run("names the cause of each failure", func(t *testing.T) { namesEachCause(t, server) })
	t.Run("takes credentials as people save them", func(t *testing.T) { takesCredentials(t, server) })
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "credentials")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func namesEachCause(t *testing.T, server *s3test.Server) {
	t.Helper()
	fails := func(ctx context.Context, settings schema.S3, want string) {
		t.Helper()
		_, err := store.NewBucket(settings).List(ctx, "", "")
		if etcdtest.WantError(t, err, want); !store.Failed(err) || strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("got %v", err)
		}
	}
	for want, change := range map[string]func(*schema.S3){
		"NoSuchBucket":                func(s *schema.S3) { s.Bucket = "another" },
		"backup.s3.caFile":            func(s *schema.S3) { s.CAFile = "" },
		"cannot be read":              func(s *schema.S3) { s.CredentialsFile += ".missing" },
		"under the heading [default]": func(s *schema.S3) { s.CredentialsFile = writeFile(t, "id:hunter2\n[hunter2") },
		"SignatureDoesNotMatch": func(s *schema.S3) {
			s.CredentialsFile = writeFile(t, "aws_access_key_id="+s3test.AccessKey+"\naws_secret_access_key=hunter2")
		},
	} {
		settings := server.Settings
		change(&settings)
		fails(t.Context(), settings, want)
	}
	mend := server.Fail(s3test.Down)
	defer mend()
	fails(t.Context(), server.Settings, "503")
	server.Fail(s3test.Hang)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	fails(ctx, server.Settings, "has not answered in time")
}

func takesCredentials(t *testing.T, server *s3test.Server) {
	t.Helper()
	var asked atomic.Int64
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		_, _ = fmt.Fprintf(w, `{"AccessKeyId": %q, "SecretAccessKey": %q, "Expiration": "2100-01-01T00:00:00Z"}`, s3test.AccessKey, s3test.SecretKey)
	}))
	defer metadata.Close()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", metadata.URL)
	t.Setenv("HOME", t.TempDir())
	settings := server.Settings
	list := func() error {
		_, err := store.NewBucket(settings).List(t.Context(), "", "")
		return err
	}
	clean := string(etcdtest.ReadFile(t, settings.CredentialsFile))
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "  \r\n"), string(wide), "[other]\naws_access_key_id = x\n" + strings.TrimSpace(clean) + " # for backups",
		fmt.Sprintf("export AWS_ACCESS_KEY_ID=%q\nAWS_SECRET_ACCESS_KEY='%s'\n", s3test.AccessKey, s3test.SecretKey),
	} {
		settings.CredentialsFile = writeFile(t, text)
		must(t, list())
	}
	settings.CredentialsFile = ""
	etcdtest.WantError(t, list(), "there are no credentials")
	etcdtest.Equal(t, asked.Load(), 0)
	settings.InstanceCredentials = true
	must(t, list())
	etcdtest.Equal(t, asked.Load(), 1)
	settings.InstanceCredentials = false
	t.Setenv("AWS_ACCESS_KEY_ID", s3test.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", s3test.SecretKey)
	must(t, list())
}
