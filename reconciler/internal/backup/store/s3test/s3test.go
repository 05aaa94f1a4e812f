// Package s3test runs SeaweedFS, a real S3 server, on loopback. A proxy in front of it adds TLS, counts the writes and injects faults.
package s3test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"encoding/pem"
	"log"
	"net/url"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/quorate/quorate/reconciler/internal/childproc"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/schema"
)

// The login that the server accepts.
const (
	AccessKey = "test-access-key"
	SecretKey = "test/secret+key"
)

// Server has one empty bucket.
type Server struct {
	// Settings lead to the bucket through the proxy.
	Settings schema.S3
	// Direct is the server's own http endpoint.
	Direct string
	// Writes counts the requests that have reached the server and may have changed something.
	Writes atomic.Int64

	fault atomic.Pointer[http.HandlerFunc]
}

// Start returns once the bucket takes objects. The server ends with the test.
func Start(tb testing.TB) *Server {
	tb.Helper()
	program, dir, ports := etcdtest.Program(tb, "weed"), tb.TempDir(), etcdtest.Ports(tb, 8)
	write := func(name, content string) string {
		etcdtest.Must(tb, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	users := fmt.Sprintf(`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin","Read","Write","List"]}]}`, AccessKey, SecretKey)
	args := []string{
		"server", "-dir", dir, "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1", "-master.peers", "none", "-master.telemetry=false",
		"-volume.max", "100", "-master.volumeSizeLimitMB", "1024", "-filer", "-s3", "-s3.port.iceberg", "0", "-s3.config", write("users.json", users),
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, "-"+part+".port", strconv.Itoa(ports[2*i]), "-"+part+".port.grpc", strconv.Itoa(ports[2*i+1]))
	}
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}, childproc.OwnSession()
	etcdtest.Must(tb, cmd.Start())
	tb.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		// SeaweedFS has no flag for the place of most of its sockets.
		for _, port := range ports {
			sockets, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port))
			for _, socket := range sockets {
				_ = os.Remove(socket)
			}
		}
	})
	target := &url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", ports[0])}
	s, proxy := &Server{Direct: target.String()}, httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := s.fault.Load(); fault != nil {
			(*fault)(w, r)
			return
		}
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			s.Writes.Add(1)
		}
		proxy.ServeHTTP(w, r)
	}))
	front.Config.ErrorLog = proxy.ErrorLog
	front.StartTLS()
	tb.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
	})
	s.Settings = schema.S3{
		Endpoint: front.URL, Bucket: "backups", Prefix: "etcd/a lab",
		CAFile:          write("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}))),
		CredentialsFile: write("credentials", fmt.Sprintf("[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", AccessKey, SecretKey)),
	}
	client, err := minio.New(target.Host, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: "us-east-1", MaxRetries: 1})
	etcdtest.Must(tb, err)
	etcdtest.Eventually(tb, "the S3 server to take an object", func() bool {
		_ = client.MakeBucket(tb.Context(), s.Settings.Bucket, minio.MakeBucketOptions{})
		_, err := client.PutObject(tb.Context(), s.Settings.Bucket, "another program's", strings.NewReader("object"), 6, minio.PutObjectOptions{})
		return err == nil
	})
	return s
}

// Fail has the handler answer every request in the server's place, until mend is called.
func (s *Server) Fail(handler http.HandlerFunc) (mend func()) {
	s.fault.Store(&handler)
	return func() { s.fault.Store(nil) }
}

// Down is a handler for a server that is out of order.
func Down(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }

// Hang is a handler for a server that never answers.
func Hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// CUE returns the settings as the value of backup.s3.
func (s *Server) CUE() string {
	x := s.Settings
	return fmt.Sprintf("{endpoint: %q, bucket: %q, prefix: %q, caFile: %q, credentialsFile: %q}", x.Endpoint, x.Bucket, x.Prefix, x.CAFile, x.CredentialsFile)
}
