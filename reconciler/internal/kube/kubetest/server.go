// Package kubetest gives tests a real API server and controller manager on loopback, and stand-ins for kubelets.
//
// Tests that use different node names can share a Server: start it in one test, and run them as its parallel subtests.
package kubetest

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// defaultGrace is many renewals of a Lease long, so that a busy machine makes no live Node look dead.
const defaultGrace = 6 * time.Second

// Options choose what is started.
type Options struct {
	// Etcd are the client URLs of a cluster. Without any, the server gets an etcd of its own.
	Etcd []string
	// EtcdTLS is a folder with ca.crt, client.crt and client.key, if those URLs are https.
	EtcdTLS string
	// Encrypt has HostSubnets and ClusterNetworks encrypted at rest.
	Encrypt bool
	// NoControllers leaves out the controller manager, so that no Node turns Unknown.
	NoControllers bool
	// Grace is how long a Node may be silent before it is Unknown. The default is 6 seconds.
	Grace time.Duration
}

// Server is a control plane. Its methods act as an administrator, and are safe for concurrent use.
type Server struct {
	// Kubeconfig is the path of one whose user has only the rights of examples/kubernetes/rbac.yaml.
	Kubeconfig string
	URL        string
	// Etcd are the client URLs of its etcd, where its keys are below /kubernetes.io.
	Etcd []string

	dir       string
	admin     *http.Client
	processes []*process
	api       *process
}

// Require skips the test unless QUORATE_TEST_KUBE is set. Start calls it too.
func Require(tb testing.TB) {
	tb.Helper()
	if os.Getenv("QUORATE_TEST_KUBE") == "" {
		tb.Skip("this test needs a Kubernetes API server; run make test-kube")
	}
}

// Start returns a server that is ready, and that ends with the test.
func Start(tb testing.TB, o Options) *Server {
	tb.Helper()
	Require(tb)
	s := &Server{dir: tb.TempDir(), Etcd: o.Etcd}
	if len(s.Etcd) == 0 {
		s.startEtcd(tb)
	}
	s.startAPI(tb, o)
	if !o.NoControllers {
		s.startControllers(tb, cmp.Or(o.Grace, defaultGrace))
	}
	s.install(tb)
	if !o.NoControllers {
		s.awaitControllers(tb)
	}
	return s
}

// Freeze has the API server accept connections and answer nothing, until thaw is called or the test ends.
func (s *Server) Freeze(tb testing.TB) (thaw func()) {
	tb.Helper()
	etcdtest.Must(tb, s.api.cmd.Process.Signal(syscall.SIGSTOP))
	thaw = func() { _ = s.api.cmd.Process.Signal(syscall.SIGCONT) }
	tb.Cleanup(thaw)
	return thaw
}

// InstallKubectl puts a kubectl into dir that acts as the administrator, for the commands of remedies.
func (s *Server) InstallKubectl(tb testing.TB, dir string) {
	tb.Helper()
	script := fmt.Sprintf("#!/bin/sh\nexec %s --kubeconfig %s --cache-dir %s \"$@\"\n",
		world.ShellWord(program(tb, "kubectl")), world.ShellWord(filepath.Join(s.dir, adminFile)), world.ShellWord(filepath.Join(s.dir, "cache")))
	// A child that another test forks meanwhile would hold the file open, and keep it from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	etcdtest.Must(tb, os.WriteFile(filepath.Join(dir, "kubectl"), []byte(script), 0o700))
}

func program(tb testing.TB, name string) string {
	tb.Helper()
	path := filepath.Join(etcdtest.Root(tb), ".bin", "kubernetes", name)
	if _, err := os.Stat(path); err != nil {
		tb.Fatalf("%v; make test-kube installs it", err)
	}
	return path
}

func (s *Server) startEtcd(tb testing.TB) {
	tb.Helper()
	ports := etcdtest.Ports(tb, 2)
	client, peer := fmt.Sprintf("http://127.0.0.1:%d", ports[0]), fmt.Sprintf("http://127.0.0.1:%d", ports[1])
	s.Etcd = []string{client}
	s.launch(tb, "etcd", etcdtest.Quorate(tb), "builtin-etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+client, "--advertise-client-urls="+client,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	s.await(tb, "etcd to serve", func() bool {
		response, err := (&http.Client{Timeout: requestTimeout}).Get(client + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}

func (s *Server) startAPI(tb testing.TB, o Options) {
	tb.Helper()
	port := etcdtest.Ports(tb, 1)[0]
	s.URL = fmt.Sprintf("https://127.0.0.1:%d", port)
	s.writeCredentials(tb)
	args := []string{
		"--etcd-servers=" + strings.Join(s.Etcd, ","), "--etcd-prefix=/kubernetes.io",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", port), "--endpoint-reconciler-type=none",
		"--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile, "--token-auth-file=" + tokenFile, "--authorization-mode=RBAC",
		"--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile, "--service-account-issuer=" + s.URL,
		"--service-cluster-ip-range=172.30.0.0/16",
	}
	if dir := o.EtcdTLS; dir != "" {
		args = append(args, "--etcd-cafile="+dir+"/ca.crt", "--etcd-certfile="+dir+"/client.crt", "--etcd-keyfile="+dir+"/client.key")
	}
	if o.Encrypt {
		args = append(args, "--encryption-provider-config="+s.writeEncryption(tb))
	}
	s.launchAPI(tb, args)
}

// Restart kills the API server, and returns once another is ready in its place.
func (s *Server) Restart(tb testing.TB) {
	tb.Helper()
	etcdtest.Must(tb, s.api.cmd.Process.Kill())
	<-s.api.ended
	s.processes = slices.DeleteFunc(s.processes, func(p *process) bool { return p == s.api })
	s.launchAPI(tb, s.api.cmd.Args[1:])
}

func (s *Server) launchAPI(tb testing.TB, args []string) {
	tb.Helper()
	s.api = s.launch(tb, "kube-apiserver", program(tb, "kube-apiserver"), args...)
	s.await(tb, "the API server to be ready", func() bool {
		return s.do(tb.Context(), http.MethodGet, "/readyz", "", nil) == nil &&
			s.do(tb.Context(), http.MethodGet, "/api/v1/namespaces/"+leaseNamespace, "", nil) == nil
	})
}

func (s *Server) startControllers(tb testing.TB, grace time.Duration) {
	tb.Helper()
	s.launch(tb, "kube-controller-manager", program(tb, "kube-controller-manager"),
		"--kubeconfig="+adminFile, "--secure-port=0", "--leader-elect=false", "--controllers=nodelifecycle,garbagecollector",
		"--kube-api-qps=500", "--kube-api-burst=500", "--node-monitor-period=500ms",
		"--node-monitor-grace-period="+grace.String(), "--node-startup-grace-period="+grace.String())
}

// awaitControllers returns once a Node that is cordoned gets its taint, so that no test's deadline pays for their start.
func (s *Server) awaitControllers(tb testing.TB) {
	tb.Helper()
	const name = "kubetest-probe"
	s.Create(tb, Nodes, `{"metadata": {"name": "`+name+`"}}`)
	s.Patch(tb, Nodes, name, `{"spec": {"unschedulable": true}}`)
	s.await(tb, "the controllers to run", func() bool { return s.Get(tb, Nodes, name).HasTaint("node.kubernetes.io/unschedulable") })
	s.Delete(tb, Nodes, name)
}
