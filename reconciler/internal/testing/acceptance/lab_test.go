package acceptance

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
)

// timeToDial is the least minReady with which a broken link is sure to show. Peers count a member as reached from
// the moment at which it dials them, until their own dial has failed.
const timeToDial = 3 * time.Second

// lab is a configuration folder and the cluster that it describes.
type lab struct {
	testing.TB
	// root holds the files, the state folder and any declared data dirs. Its name needs quoting in a shell.
	root, dir, state string
	nodes            map[string]*node
	// extra is more CUE for the top level, and flags are added to every command.
	extra string
	// hosts is CUE that says how members are reached and run, and https is true once it has TLS.
	hosts string
	https bool
	flags []string
	// hostCommand is what maintain runs.
	hostCommand []string
	// minReady is zero unless the test is about the wait for a change to hold.
	minReady time.Duration
	// limits is CUE for the fields of `warnings`. heeded are the warnings of machineBound that the test is about.
	limits string
	heeded []string
	// earlierFields leaves minReady and warnings out of the files, because an earlier Quorate does not know them.
	earlierFields bool
	// imported, if set, takes the place of the files that the nodes would give.
	imported string
	// writing is held for each write of a client in the background, and to keep that client still.
	writing sync.Mutex
	// handProgram is the etcd that byHand starts, if that is not the builtin one.
	handProgram []string
	// program is the quorate command that the verbs run with.
	program string
	// client is how the test itself reaches the members.
	client *etcd.Client
	// testHosts has the host of each name that a member can have. It is nil unless labOverSSH made the lab.
	testHosts map[string]*testhosts.Host
	// keys are what the test has written to etcd.
	keys map[string]string
}

type node struct {
	role, state, address string
	client, peer         int
	https                bool
	// host is nil for a process on this machine.
	host *testhosts.Host
	// dataDir is empty for the default one. etcd and more are CUE fields for the node's etcd, and for the node.
	dataDir, etcd, more string
}

func (n *node) clientURL() string { return n.url(n.client) }
func (n *node) peerURL() string   { return n.url(n.peer) }

func (n *node) url(port int) string {
	scheme := "http://"
	if n.https {
		scheme = "https://"
	}
	return scheme + net.JoinHostPort(strings.ToLower(n.address), strconv.Itoa(port))
}

// newLab declares the members cp1 to cpN, and starts nothing.
func newLab(tb testing.TB, members int) *lab {
	tb.Helper()
	root, err := filepath.EvalSymlinks(tb.TempDir())
	must(tb, err)
	root = filepath.Join(root, "a lab's (root)")
	l := &lab{
		TB: tb, root: root, dir: filepath.Join(root, "files"), state: filepath.Join(root, "state"), nodes: map[string]*node{}, keys: map[string]string{}, client: &etcd.Client{},
		hosts: `etcd: {access: "local", runner: "process"}`, program: etcdtest.Quorate(tb),
	}
	for _, dir := range []string{l.dir, filepath.Join(root, "bin")} {
		must(tb, os.MkdirAll(dir, 0o700))
	}
	must(tb, os.Symlink(etcdtest.Quorate(tb), filepath.Join(root, "bin", "quorate")))
	l.linkBuiltin(l.state)
	for i := 1; i <= members; i++ {
		l.member(fmt.Sprintf("cp%d", i))
	}
	return l
}

// running is a lab whose members have been bootstrapped and have keys.
func running(t *testing.T, members int) *lab {
	t.Helper()
	l := newLab(t, members)
	l.bootstrap()
	return l
}

// linkBuiltin spares each test a copy of the executable.
func (l *lab) linkBuiltin(state string) {
	must(l, os.MkdirAll(filepath.Join(state, "bin"), 0o700))
	must(l, os.Symlink(etcdtest.Quorate(l), filepath.Join(state, "bin", "builtin-etcd")))
}

func (l *lab) member(name string) *node {
	if h := l.testHosts[name]; h != nil {
		l.nodes[name] = &node{role: "etcd", address: h.Address, client: 2379, peer: 2380, host: h, dataDir: "/var/lib/etcd"}
		return l.nodes[name]
	}
	l.nodes[name] = &node{role: "etcd", address: "127.0.0.1", client: l.port(), peer: l.port(), https: l.https}
	return l.nodes[name]
}

func (l *lab) port() int {
	port := etcdtest.Ports(l, 1)[0]
	// Registered after the port, so that no etcd outlives the reservation.
	etcdtest.KillUnder(l, l.root)
	return port
}

func (l *lab) retire(names ...string) {
	for _, name := range names {
		l.nodes[name].state = "absent"
	}
}

// declareDirs gives each member a data dir outside the state folder.
func (l *lab) declareDirs() {
	for name, n := range l.nodes {
		if n.role == "etcd" {
			n.dataDir = filepath.Join(l.root, "hosts", name)
		}
	}
}

func (l *lab) dataDir(name string) string {
	if n := l.nodes[name]; n != nil && n.dataDir != "" {
		return n.dataDir
	}
	return filepath.Join(l.state, "data", name)
}

// wanted are the names of the members that the files ask for.
func (l *lab) wanted() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.nodes)), func(name string) bool {
		return l.nodes[name].role != "etcd" || l.nodes[name].state == "absent"
	})
}

func (l *lab) write() {
	if l.imported != "" {
		must(l, os.WriteFile(filepath.Join(l.dir, "cluster.cue"), []byte(l.imported+"\n"+l.extra+"\n"+l.minReadyField()+l.warningsField()), 0o600))
		return
	}
	var cue strings.Builder
	fmt.Fprintf(&cue, "cluster: {name: *\"lab\" | string, stateDir: %q}\n%s\n%s\nnodes: {\n", l.state, l.hosts, l.extra)
	optional := func(field, value string) {
		if value != "" {
			fmt.Fprintf(&cue, ", %s: %q", field, value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
		n := l.nodes[name]
		fmt.Fprintf(&cue, "\t%q: {address: %q", name, n.address)
		optional("role", n.role)
		optional("state", n.state)
		if n.host != nil {
			fmt.Fprintf(&cue, ", etcd: {%s}", n.etcd)
		} else if n.client != 0 {
			fmt.Fprintf(&cue, ", etcd: {clientPort: %d, peerPort: %d", n.client, n.peer)
			optional("dataDir", n.dataDir)
			fmt.Fprintf(&cue, ", %s}", n.etcd)
		}
		fmt.Fprintf(&cue, ", %s}\n", n.more)
	}
	cue.WriteString("}\n" + l.minReadyField() + l.warningsField())
	must(l, os.WriteFile(filepath.Join(l.dir, "cluster.cue"), []byte(cue.String()), 0o600))
}

func (l *lab) minReadyField() string {
	if l.earlierFields {
		return ""
	}
	return fmt.Sprintf("policy: minReady: %q\n", l.minReady)
}

var must = etcdtest.Must

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
