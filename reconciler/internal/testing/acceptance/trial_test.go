package acceptance

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

// trialLab is a cluster of three that cp3 leads, so that cp1 is the first member of every change.
func trialLab(t *testing.T, prepare func(*lab)) *lab {
	t.Helper()
	l := newLab(t, 3)
	l.hosts += fmt.Sprintf("\netcd: settings: {%s}", patientElections)
	prepare(l)
	l.bootstrap()
	l.lead("cp3")
	return l
}

// rollsBack applies a change that must fail on cp1 and reach no other member. It returns what apply printed.
func (l *lab) rollsBack(steps ...string) string {
	l.Helper()
	others := l.pids()[1:]
	done, events := l.change(3, "apply")
	l.same("steps", done, steps)
	l.same("the other processes", l.pids()[1:], others)
	status := l.status(report.Degraded)
	if status.Serving != 3 || status.FaultTolerance != 1 {
		l.Fatalf("want the fault tolerance back:\n%s", status)
	}
	l.mentions(l.problem(status.Problems, "step-pending", "cp1").Remedy, "First find the cause")
	return fmt.Sprint(events)
}

func TestAMemberThatEndsWithinMinReadyIsTheOnlyOneToGetTheChange(t *testing.T) {
	t.Parallel()
	l := trialLab(t, func(*lab) {})
	others := l.pids()[1:]
	l.extra, l.minReady = `etcd: settings: "snapshot-count": 777`, time.Hour
	apply := l.applyUntil(report.Waiting, "etcd.restart cp1")
	for apply.events.Scan() && !strings.Contains(apply.events.Text(), "policy.minReady") {
		t.Log(apply.events.Text())
	}

	t.Log("a second run takes the wait over from one that is killed")
	apply.end(os.Kill)
	l.mentions(l.problem(l.plan().Warnings, "step-pending", "cp1").Message, "policy.minReady")
	apply = l.applyUntil(report.Waiting, "etcd.restart cp2")
	l.kill("cp1")
	if out := apply.wait(); out.exit != 3 || !strings.Contains(out.stdout, "rolled back") {
		t.Fatalf("want cp1 set back, got %+v", out)
	}
	l.same("the other processes", l.pids()[1:], others)
	if line := l.commandLine("cp1"); strings.Contains(line, "777") {
		t.Fatalf("cp1 runs as %s", line)
	}

	t.Log("a change that has reached every member is taken back from one that keeps crashing")
	l.minReady = 0
	l.roll("cp1", "cp2", "cp3")
	for range 2 {
		l.kill("cp1")
		l.converge("etcd.start cp1")
	}
	l.kill("cp1")
	l.blocked("roll-stopped", "cp1", "etcd.start cp1")
	if line := l.commandLine("cp1"); strings.Contains(line, "777") {
		t.Fatalf("cp1 runs as %s", line)
	}
	l.checkKeys()
}

// firewall is a peer URL that leads to a member. While it is closed, it still answers the management host, and no member.
type firewall struct {
	*httptest.Server
	closed atomic.Bool
	// stranger has it answer everybody as some other web server does.
	stranger atomic.Bool
}

func (l *lab) firewall(name string) *firewall {
	n, f := l.nodes[name], &firewall{}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: net.JoinHostPort(n.address, fmt.Sprint(n.peer))})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.FlushInterval, proxy.ErrorHandler = -1, func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	f.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case f.stranger.Load():
			http.NotFound(w, r)
		case f.closed.Load() && r.URL.Path != "/members":
			panic(http.ErrAbortHandler)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	l.Cleanup(func() { _ = f.Listener.Close(); f.CloseClientConnections() })
	n.etcd = fmt.Sprintf("peerURLs: [%q], listenPeerURLs: [%q]", f.URL, n.peerURL())
	return f
}

func TestAPeerPortThatIsClosedBetweenTheMembersCostsNoQuorum(t *testing.T) {
	t.Parallel()
	l := trialLab(t, func(*lab) {})
	check := l.underLoad()
	var walls []*firewall
	for _, name := range l.wanted() {
		walls = append(walls, l.firewall(name))
		walls[len(walls)-1].closed.Store(true)
	}
	l.minReady = timeToDial
	l.mentions(l.rollsBack("member.update cp1", "etcd.restart cp1", "member.update cp1"), "does not reach cp1")

	t.Log("once the port is open, the same files are applied")
	walls[0].closed.Store(false)
	l.nodes["cp2"].etcd, l.nodes["cp3"].etcd = "", ""
	l.converge("member.update cp1", "etcd.restart cp1")

	t.Log("a member that serves, and that its peers cannot dial, does not count")
	walls[0].closed.Store(true)
	walls[0].CloseClientConnections()
	l.extra = `etcd: settings: "snapshot-count": 777`
	etcdtest.Eventually(t, "the peers to notice", func() bool { return l.plan().FaultTolerance == 0 })
	l.nodes["cp1"].state = "maintenance"
	plan := l.plan()
	if plan.Serving != 3 || slices.ContainsFunc(plan.Steps, func(s report.Step) bool { return s.Action != "leader.move" }) {
		t.Fatalf("want three members that serve, and no restart:\n%s", plan)
	}
	l.problem(plan.Blocked, "peer-unreachable", "cp1")
	walls[0].closed.Store(false)
	etcdtest.Eventually(t, "the peers to connect", func() bool { return l.plan().FaultTolerance == 1 })
	walls[0].stranger.Store(true)
	l.problem(l.plan().Blocked, "peer-unreachable", "cp1")
	check()
}

func TestAMemberThatRefusesWritesIsRolledBackWithoutAWrite(t *testing.T) {
	t.Parallel()
	var program string
	l := trialLab(t, func(l *lab) {
		program = l.wrapper(`case "$*" in *snapshot-count=777*) set -- "$@" --max-txn-ops=4;; esac; [ ! -e "$0.tiny" ] || set -- "$@" --max-request-bytes=100`)
		l.hosts += fmt.Sprintf("\netcd: binary: *%q | string", program)
	})
	l.extra = `etcd: settings: "snapshot-count": 777`
	l.mentions(l.rollsBack("etcd.restart cp1"), "does not take a write")

	t.Log("a cluster in which no member can give Quorate its lock is mended too")
	l.extra = ""
	l.change(0, "stop")
	must(t, os.WriteFile(program+".tiny", nil, 0o600))
	// This run starts the members. It learns that they refuse writes only if it has anything to write afterwards.
	if out := l.finish(l.command("apply", "--yes")); out.exit != 0 {
		l.mentions(out.String(), "setting-refused")
	}
	l.extra = `etcd: binary: "builtin"`
	done, _ := l.change(0, "apply")
	slices.Sort(done)
	l.same("steps", done, each("etcd.restart", l.wanted()...))
	l.settled()
}

func TestARevertEndsTheWaitForAMemberThatDoesNotServe(t *testing.T) {
	t.Parallel()
	l := trialLab(t, func(l *lab) { l.policy(often) })
	w := l.watch(report.RoleActive)
	hanging := l.wrapper(`: >"$0.ran"; exec sleep 600`)
	l.extra = fmt.Sprintf("etcd: binary: %q", hanging)
	l.write()
	etcdtest.Eventually(t, "the new program to run", func() bool { return exists(hanging + ".ran") })
	l.extra = ""
	l.write()
	// policy.joinTimeout is longer than this waits.
	w.await(report.Done, "etcd.restart cp1")
	w.awaitHealthy()
	w.stopWhenIdle()
	l.settled()
}
