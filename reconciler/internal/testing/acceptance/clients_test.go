package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

// stayConnected makes the test's process a client of those members.
func (l *lab) stayConnected(names ...string) (leave func()) {
	l.Helper()
	var closers []func() error
	for _, name := range names {
		conn := l.dialPlain(name)
		_, err := pb.NewKVClient(conn).Range(l.Context(), &pb.RangeRequest{Key: []byte("any")})
		must(l, err)
		closers = append(closers, conn.Close)
	}
	return func() {
		for _, end := range closers {
			must(l, end())
		}
	}
}

func TestTheLastMemberThatAClientKnowsIsHeld(t *testing.T) {
	t.Parallel()
	l := running(t, 3)
	l.stayConnected("cp1", "cp2", "cp3")
	client := fmt.Sprintf("(process %d on the management host)", os.Getpid())
	observed := filepath.Join(l.root, "observed.json")
	must(t, os.WriteFile(observed, []byte(l.run(0, "observe").stdout), 0o600))

	l.retire("cp1", "cp2", "cp3")
	for _, name := range []string{"cp4", "cp5", "cp6"} {
		l.member(name)
	}
	steps := slices.Concat(joins("cp4"), joins("cp5"), joins("cp6"), leavesAlive("cp1"), leaves("cp2"))
	t.Log("a review of an observation from before the edit shows the hold, and names the client")
	review := l.plan("--observed", observed)
	l.mentions(l.problem(review.Blocked, "last-endpoint", "cp3").Message, client)
	l.mentions(review.Steps[slices.Index(planned(review), "member.remove cp1")].Reason, "connected to this member: ", client)
	held := l.blocked("last-endpoint", "cp3", steps...)
	l.mentions(held.Remedy, l.nodes["cp4"].clientURL())

	t.Log("a watcher that has only etcd's memory says why it stands still, and names no other client")
	w := l.watch(report.RoleActive, l.secondHost()...)
	if message := w.awaitProblem("last-endpoint", "cp3").Message; strings.Count(message, "(process ") != 1 || strings.Contains(message, "127.0.0.1") {
		t.Fatal(message)
	}
	l.obey(held, "--lost-clients")
	w.await(report.Done, "member.remove cp3")
	w.awaitHealthy()
}

func TestAMoveWaitsUntilTheClientHasLeft(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	leave := l.stayConnected("cp1")
	l.nodes["cp1"].client = l.port()
	l.mentions(l.blocked("last-endpoint", "cp1").Remedy, l.nodes["cp1"].clientURL())
	l.mentions(l.run(1, "accept", "--lost-clients", "cp9", "--yes").stderr, `"cp9"`, "retire or move (cp1)")
	leave()
	l.converge("etcd.restart cp1")
}

func reloads(names ...string) (steps []string) {
	for _, name := range names {
		steps = append(steps, "client.update "+name, "client.reload "+name)
	}
	return steps
}

func TestDeclaredClientsAreReloadedBeforeTheirMemberGoes(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	// Each reload notes what it was given, and fails while its folder has the file "broken".
	const reload = `test ! -e broken || { echo "the unit is masked"; exit 7; }; echo "${PWD##*/} $ETCDCTL_ENDPOINTS" >>../reloads`
	l.extra = fmt.Sprintf(`clients: {a: {dir: "../a", reload: %q}, b: {node: "w1", dir: "../b", reload: %[1]q}, plain: dir: "../plain"}`, reload)
	l.nodes["w1"] = &node{address: "127.0.0.2"}
	reloaded := func(want ...string) {
		t.Helper()
		l.same("reloads", strings.Split(strings.TrimSpace(string(etcdtest.ReadFile(t, l.root+"/reloads"))), "\n"), want)
		must(t, os.Remove(l.root+"/reloads"))
	}
	l.converge(slices.Concat([]string{"cluster.bootstrap", "etcd.start cp1"}, reloads("a", "b"), []string{"client.update plain"})...)
	first := l.nodes["cp1"].clientURL()
	reloaded("a "+first, "b "+first)

	t.Log("the first reload that fails stops everything, and the next apply begins with it")
	l.retire("cp1")
	second := l.member("cp2").clientURL()
	must(t, os.WriteFile(l.root+"/a/broken", nil, 0o600))
	l.same("steps", planned(l.plan()), slices.Concat(joins("cp2"), reloads("a", "b"), []string{"client.update plain"}, leavesAlive("cp1")))
	done, events := l.change(3, "apply")
	l.same("steps", done, append(joins("cp2"), "client.update a"))
	l.mentions(fmt.Sprint(events), "exited with status 7: the unit is masked", "client a has yet to be reloaded")
	l.mentions(string(etcdtest.ReadFile(t, l.root+"/b/endpoints.env")), first)
	l.mentions(fmt.Sprint(l.plan().Steps), "the command's last run has failed, with the output in "+l.root+"/a/.endpoints.env.reload-log")
	must(t, os.Remove(l.root+"/a/broken"))
	l.converge(slices.Concat([]string{"client.reload a"}, reloads("b"), []string{"client.update plain"}, leavesAlive("cp1"))...)
	reloaded("a "+second, "b "+second)

	t.Log("an edit is drift, and someone else's file is left alone")
	file := l.root + "/b/endpoints.env"
	must(t, os.WriteFile(file, append(etcdtest.ReadFile(t, file), "ETCD_HOSTS=elsewhere\n"...), 0o600))
	must(t, os.WriteFile(l.root+"/plain/endpoints.env", []byte("PASSWORD=hunter2\n"), 0o600))
	l.blocked("client-file-refused", "plain", reloads("b")...)
	reloaded("b " + second)
	if strings.Contains(l.run(0, "observe").stdout, "hunter2") || string(etcdtest.ReadFile(t, l.root+"/plain/endpoints.env")) != "PASSWORD=hunter2\n" {
		t.Fatal("someone else's file was shown or changed")
	}
}
