package host_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/host/shell/sshtest"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// member is a host with the configuration of a cluster of one.
type member struct {
	t    *testing.T
	root string
	// stateDir and builtin are given to the driver, which is made at its first use.
	stateDir, builtin string
	made              host.Driver
	// darwin has the driver work as it does on macOS.
	darwin bool
	at     world.HostSpec
	config world.MemberConfig
	// byHand is true once an etcd may start at any moment, and so between two inspections.
	byHand bool
}

func newMember(t *testing.T, binary string) *member {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	etcdtest.KillUnder(t, root)
	ports := etcdtest.Ports(t, 2)
	peer := []string{fmt.Sprintf("http://127.0.0.1:%d", ports[0])}
	client := []string{fmt.Sprintf("http://127.0.0.1:%d", ports[1])}
	m := &member{
		t:        t,
		root:     root,
		stateDir: filepath.Join(root, "state"),
		at:       world.HostSpec{Access: schema.AccessLocal, Runner: schema.RunnerProcess, DataDir: filepath.Join(root, "data")},
		config: world.MemberConfig{
			Binary: binary, Name: "m1",
			PeerURLs: peer, ListenPeerURLs: peer, ClientURLs: client, ListenClientURLs: client,
			Settings: map[string]string{"heartbeat-interval": "10", "election-timeout": "100"},
		},
	}
	m.darwin = runtime.GOOS == "darwin"
	if binary == schema.BuiltinBinary {
		m.builtin = etcdtest.Quorate(t)
	}
	return m
}

func eachVersion(t *testing.T, test func(t *testing.T, m *member)) {
	t.Helper()
	for _, minor := range []string{"3.4", "3.5", "3.6", "3.7"} {
		t.Run(minor, func(t *testing.T) {
			t.Parallel()
			binary := schema.BuiltinBinary
			if minor != "3.7" {
				binary = etcdtest.Binary(t, minor)
			}
			test(t, newMember(t, binary))
		})
	}
	t.Run("3.6 over SSH", func(t *testing.T) {
		t.Parallel()
		test(t, newRemoteMember(t))
	})
}

func eachDriver(t *testing.T, test func(t *testing.T, m *member)) {
	t.Helper()
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		test(t, newMember(t, schema.BuiltinBinary))
	})
	t.Run("as on macOS", func(t *testing.T) {
		t.Parallel()
		m := newMember(t, schema.BuiltinBinary)
		m.asOnDarwin()
		test(t, m)
	})
	t.Run("over SSH", func(t *testing.T) {
		t.Parallel()
		test(t, newRemoteMember(t))
	})
}

// newRemoteMember is on this host too, so that it can also be inspected as a local process.
func newRemoteMember(t *testing.T) *member {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("a host that is reached over SSH has to run Linux")
	}
	m := newMember(t, etcdtest.Binary(t, "3.6"))
	m.at.Access, m.at.SSH = schema.AccessSSH, sshtest.Start(t, sshtest.Options{})
	return m
}

func (m *member) driver() host.Driver {
	if m.made == nil {
		pool := shell.NewPool()
		m.t.Cleanup(pool.Close)
		if m.made = host.New(m.stateDir, m.builtin, pool); m.darwin {
			host.AsOnDarwin(m.made)
		}
	}
	return m.made
}

// asOnDarwin runs the code for macOS with this machine's versions of the tools that it needs.
func (m *member) asOnDarwin() {
	m.t.Helper()
	if testing.Short() {
		m.t.Skip("lsof is slow")
	}
	for _, tool := range []string{"ps", "lsof", "perl", "shasum"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") == "" {
			m.t.Skipf("this test needs %s", tool)
		}
	}
	m.darwin = true
}

func (m *member) needsProc(why string) {
	m.t.Helper()
	if m.darwin {
		m.t.Skip("only Linux tells " + why)
	}
}

// atRest inspects a host whose etcd is stopped, both over SSH and as a local process, and wants the same findings.
func (m *member) atRest() world.Host {
	m.t.Helper()
	// On a busy machine, either scan can outlast one inspection.
	scanned := func(at world.HostSpec) (found world.Host) {
		// That is as long as the driver gives a scan.
		etcdtest.Within(m.t, 5*time.Minute, "the log to be read", func() bool {
			found = m.driver().Inspect(m.t.Context(), at)
			return !found.Disk.Unscanned
		})
		return found
	}
	here := m.at
	here.Access, here.SSH = schema.AccessLocal, world.SSH{}
	found, want := scanned(m.at), scanned(here)
	if found.Unreachable != "" {
		m.t.Fatal(found.Unreachable)
	}
	if want.Disk.State == world.DiskUnreadable {
		// The system's words for the cause differ.
		want.Disk.Detail = found.Disk.Detail
		if want.Process.Unknown != "" && found.Process.Unknown != "" {
			want.Process = found.Process
		}
	}
	want.Machine = found.Machine
	// Other tests write to the same volume between the two looks.
	for i := range min(len(want.Space), len(found.Space)) {
		want.Space[i].Free, want.Space[i].FreeInodes, want.Space[i].Inodes = found.Space[i].Free, found.Space[i].FreeInodes, found.Space[i].Inodes
	}
	// A host sends only the newest segment of its log, so the writes before that segment are given as an upper bound.
	if writes := found.Disk.Writes; writes != nil && writes.Skipped > 0 {
		bound, _ := writes.Beyond(0, 0)
		tail, _ := writes.Beyond(found.Disk.Term, writes.Skipped)
		all, _ := want.Disk.Writes.Beyond(0, 0)
		if wantTail, _ := want.Disk.Writes.Beyond(found.Disk.Term, writes.Skipped); bound >= all && tail == wantTail {
			want.Disk.Writes = writes
		}
	}
	if diff := cmp.Diff(want, found); diff != "" && !found.Process.Running {
		m.t.Errorf("the facts that are read directly (-) and those that the script gathers (+) lead to different findings:\n%s", diff)
	}
	return found
}

func (m *member) inspect() world.Host {
	m.t.Helper()
	found := m.look()
	if m.at.Access == schema.AccessSSH && !found.Process.Running && !m.byHand {
		return m.atRest()
	}
	return found
}

var must = etcdtest.Must

var wantError = etcdtest.WantError

func (m *member) look() world.Host {
	m.t.Helper()
	found := m.driver().Inspect(m.t.Context(), m.at)
	if found.Unreachable != "" {
		m.t.Fatal(found.Unreachable)
	}
	return found
}

// change runs do in a session of its own.
func (m *member) change(do func(ctx context.Context, s host.Session) error) error {
	m.t.Helper()
	session, err := m.driver().Open(m.t.Context(), m.at, m.inspect().ChangeCount)
	must(m.t, err)
	defer func() { must(m.t, session.Close()) }()
	return do(m.t.Context(), session)
}

func (m *member) start(launch world.Launch) error {
	return m.change(func(ctx context.Context, s host.Session) error { return s.Start(ctx, launch) })
}

func (m *member) stop() error {
	return m.change(func(ctx context.Context, s host.Session) error { return s.Stop(ctx) })
}

func (m *member) quarantine() error {
	return m.change(func(ctx context.Context, s host.Session) error { return s.Quarantine(ctx, "old") })
}

func (m *member) founding() world.Launch {
	return world.Launch{Config: m.config, Token: "token", Peers: []world.Peer{{Name: m.config.Name, URLs: m.config.PeerURLs}}}
}

func (m *member) restarting() world.Launch { return world.Launch{Config: m.config} }

// header is the part of etcd's replies that says who answered.
type header struct {
	Member  uint64 `json:"member_id,string"`
	Cluster uint64 `json:"cluster_id,string"`
}

type reply struct {
	Kvs []struct {
		Version int64 `json:"version,string"`
	} `json:"kvs"`
	Header    header
	Count     int    `json:"count,string"`
	RaftIndex uint64 `json:"raftIndex,string"`
	RaftTerm  uint64 `json:"raftTerm,string"`
}

// call uses etcd's JSON gateway.
func (m *member) call(path, body string) (r reply, ok bool) {
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Post(m.config.ClientURLs[0]+"/v3/"+path, "application/json", strings.NewReader(body))
	if err != nil {
		return r, false
	}
	defer func() { _ = response.Body.Close() }()
	ok = response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(&r) == nil
	return r, ok
}

func (m *member) await(path, body string) (r reply) {
	m.t.Helper()
	etcdtest.Eventually(m.t, path+" to be served", func() (ok bool) {
		if r, ok = m.call(path, body); ok {
			return true
		}
		if words := m.inspect().Process.LastWords; words != "" {
			m.t.Fatalf("etcd ended: %s", words)
		}
		return false
	})
	return r
}

// awaitClusterVersion waits until the member can be joined. etcd may serve for seconds before
// it decides its cluster's version, and until then a joiner exits as incompatible.
func (m *member) awaitClusterVersion() {
	m.t.Helper()
	etcdtest.Eventually(m.t, "the cluster's version", func() bool {
		req, err := http.NewRequestWithContext(m.t.Context(), http.MethodGet, m.config.PeerURLs[0]+"/version", nil)
		must(m.t, err)
		req.Close = true
		resp, err := http.DefaultClient.Do(req)
		must(m.t, err)
		defer func() { _ = resp.Body.Close() }()
		var version struct {
			Cluster string `json:"etcdcluster"`
		}
		must(m.t, json.NewDecoder(resp.Body).Decode(&version))
		return version.Cluster != "not_decided"
	})
}

const theKey = `"key":"aw=="`

func (m *member) put() header {
	m.t.Helper()
	return m.await("kv/put", `{`+theKey+`,"value":"dg=="}`).Header
}

func (m *member) hasKey() bool {
	m.t.Helper()
	return m.await("kv/range", `{`+theKey+`,"count_only":true}`).Count == 1
}

func (m *member) awaitExit() world.Host {
	m.t.Helper()
	var found world.Host
	etcdtest.Eventually(m.t, "etcd to end", func() bool {
		found = m.inspect()
		return !found.Process.Running
	})
	return found
}

// startByHand starts etcd as an operator would, and returns its pid.
func (m *member) startByHand() int {
	m.t.Helper()
	command := []string{m.config.Binary}
	if m.config.Binary == schema.BuiltinBinary {
		command = []string{m.builtin, "builtin-etcd"}
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(),
		"ETCD_NAME=m1", "ETCD_DATA_DIR="+m.at.DataDir, "ETCD_HEARTBEAT_INTERVAL=10", "ETCD_ELECTION_TIMEOUT=100",
		"ETCD_INITIAL_CLUSTER=m1="+m.config.PeerURLs[0],
		"ETCD_LISTEN_PEER_URLS="+m.config.PeerURLs[0], "ETCD_INITIAL_ADVERTISE_PEER_URLS="+m.config.PeerURLs[0],
		"ETCD_LISTEN_CLIENT_URLS="+m.config.ClientURLs[0], "ETCD_ADVERTISE_CLIENT_URLS="+m.config.ClientURLs[0])
	m.byHand = true
	must(m.t, cmd.Start())
	m.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd.Process.Pid
}
