package acceptance

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

type output struct {
	exit           int
	stdout, stderr string
}

func (o output) String() string { return o.stdout + o.stderr }

func (l *lab) process(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(l.Context(), program, args...)
	cmd.Dir = l.root
	cmd.Env = append(os.Environ(), "QUORATE_STATE_DIR=", "XDG_STATE_HOME="+filepath.Join(l.root, "xdg"),
		"PATH="+filepath.Join(l.root, "bin")+":"+os.Getenv("PATH"))
	return cmd
}

// command writes the files, and prepares a verb on them.
func (l *lab) command(verb string, args ...string) *exec.Cmd {
	l.write()
	if verb == "maintain" && l.hostCommand != nil {
		args = slices.Concat(args, []string{"--"}, l.hostCommand)
	}
	return l.process(l.program, slices.Concat([]string{verb, l.dir}, l.flags, args)...)
}

func (l *lab) finish(cmd *exec.Cmd) output {
	l.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		must(l, err)
	}
	return output{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// run runs a verb, which must end with that exit code.
func (l *lab) run(exit int, verb string, args ...string) output {
	l.Helper()
	out := l.finish(l.command(verb, args...))
	if out.exit != exit {
		l.Fatalf("%s %v exited %d, want %d:\n%s", verb, args, out.exit, exit, out)
	}
	return out
}

func (l *lab) mentions(text string, wants ...string) {
	l.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			l.Fatalf("%q is missing from:\n%s", want, text)
		}
	}
}

func decode[T report.Plan | report.Status | report.Event](l *lab, text string) T {
	l.Helper()
	var document T
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		l.Fatalf("%v in:\n%s", err, text)
	}
	return document
}

func (l *lab) plan(args ...string) report.Plan {
	l.Helper()
	out := l.finish(l.command("plan", append(args, "-o", "json", "--detailed-exitcode")...))
	if out.exit == 1 {
		l.Fatalf("plan failed:\n%s", out)
	}
	plan, want := decode[report.Plan](l, out.stdout), 0
	if len(plan.Blocked) > 0 {
		want = 3
	} else if len(plan.Steps) > 0 {
		want = 2
	}
	if out.exit != want {
		l.Fatalf("plan exited %d, want %d:\n%s", out.exit, want, plan)
	}
	return plan
}

func (l *lab) status(want report.Health) report.Status {
	l.Helper()
	exits := map[report.Health]int{report.Healthy: 0, report.Degraded: 3, report.Unavailable: 4}
	var out output
	var status report.Status
	for range statusTries {
		began := time.Now()
		if out = l.finish(l.command("status", "-o", "json")); out.exit == 1 {
			l.Fatalf("status failed:\n%s", out)
		}
		status = decode[report.Status](l, out.stdout)
		// On a busy machine, status can run out of time for members and hosts that are well. Any answer that came in time is judged as it is.
		if time.Since(began) < statusBudget || status.Health == want && !slices.ContainsFunc(status.Problems, l.isOnlySlow) {
			break
		}
		l.Logf("status ran out of time:\n%s", status)
	}
	if out.exit != exits[want] || status.Health != want || (len(status.Problems) == 0) != (want == report.Healthy) {
		l.Fatalf("want %s, and status exited %d:\n%s", want, out.exit, status)
	}
	return status
}

const (
	// statusBudget is how long status waits for answers, and statusTries is how often a test asks again when that was too short.
	statusBudget = 4 * time.Second
	statusTries  = 12
)

// isOnlySlow reports whether the problem is a timeout of a test host whose sshd does take connections.
func (l *lab) isOnlySlow(p report.Problem) bool {
	n := l.nodes[p.Node]
	if n == nil || n.host == nil || !strings.Contains(p.Remedy, "may only be slow") {
		return false
	}
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(n.address, "22"), time.Second)
	return err == nil && conn.Close() == nil
}

// holds checks what status says of a node's data dir.
func (l *lab) holds(status report.Status, name, state string) report.DataDir {
	l.Helper()
	i := slices.IndexFunc(status.DataDirs, func(d report.DataDir) bool { return d.Node == name && d.State == state })
	if i < 0 {
		l.Fatalf("want the data dir of %s to be %s:\n%s", name, state, status)
	}
	return status.DataDirs[i]
}

func label(action, node string) string { return strings.TrimSpace(action + " " + node) }

func planned(plan report.Plan) []string {
	var steps []string
	for _, s := range plan.Steps {
		steps = append(steps, label(s.Action, s.Node))
	}
	return steps
}

// change runs a verb that changes something, and returns the steps that it did and all its events.
func (l *lab) change(exit int, verb string, args ...string) (done []string, events []report.Event) {
	l.Helper()
	for line := range strings.Lines(l.run(exit, verb, append(args, "--yes", "-o", "json")...).stdout) {
		event := decode[report.Event](l, line)
		if events = append(events, event); event.Result == report.Done {
			done = append(done, label(event.Action, event.Node))
		}
	}
	return done, events
}

func (l *lab) same(what string, got, want []string) {
	l.Helper()
	if !slices.Equal(got, want) {
		l.Fatalf("%s:\n got %q\nwant %q", what, got, want)
	}
}

// follow applies the files, and checks that apply does exactly the steps that plan printed.
func (l *lab) follow(plan report.Plan, args ...string) {
	l.Helper()
	exit := 0
	if len(plan.Blocked) > 0 {
		exit = 3
	}
	done, events := l.change(exit, "apply", args...)
	want := planned(plan)
	// Once a step has been slow, apply goes on with the other lanes, and keeps the plan's order only within each lane.
	if slices.ContainsFunc(events, func(e report.Event) bool { return e.Seconds >= 4 }) {
		done, want = byLane(done), byLane(want)
	}
	if !slices.Equal(done, want) {
		l.Fatalf("apply did %q, but the plan was:\n%s\n%v", done, plan, events)
	}
}

// byLane sorts steps by their lane, and keeps their order within it. Each host has a cleanup lane of its own.
func byLane(steps []string) []string {
	laneOf := func(step string) string {
		action, node, _ := strings.Cut(step, " ")
		if lane := world.Action(action).Traits().Lane; lane != world.LaneCleanup {
			return string(lane)
		}
		return "cleanup " + node
	}
	return slices.SortedStableFunc(slices.Values(steps), func(a, b string) int { return strings.Compare(laneOf(a), laneOf(b)) })
}

// converge checks the whole contract: the plan is the given steps, apply does exactly those, and all is well afterwards.
func (l *lab) converge(steps ...string) {
	l.Helper()
	plan := l.plan()
	if !slices.Equal(planned(plan), steps) || len(plan.Blocked) > 0 {
		l.Fatalf("want the steps %q, and nothing blocked:\n%s", steps, plan)
	}
	l.follow(plan)
	l.settled()
}

// settled checks that the cluster is as declared with all its keys, and that another apply does nothing. It then writes one more key.
func (l *lab) settled() {
	l.Helper()
	var nodes []string
	for _, m := range l.status(report.Healthy).Members {
		nodes = append(nodes, m.Node)
	}
	l.same("members", nodes, l.wanted())
	l.writing.Lock()
	defer l.writing.Unlock()
	revision := l.checkKeys()
	mirror, _ := l.get(l.wanted()[0], "/quorate/")
	if done, events := l.change(0, "apply"); len(done) > 0 {
		l.Fatalf("a second apply did something: %v", events)
	}
	if after := l.checkKeys(); after != revision {
		changed, _ := l.get(l.wanted()[0], "/quorate/")
		l.Fatalf("a second apply wrote to etcd: the revision went from %d to %d, and the memory from\n%v\nto\n%v", revision, after, mirror, changed)
	}
	l.writeKey()
}

func (l *lab) bootstrap() {
	l.Helper()
	l.converge(append([]string{"cluster.bootstrap"}, each("etcd.start", l.wanted()...)...)...)
}

func each(action string, names ...string) []string {
	var steps []string
	for _, name := range names {
		steps = append(steps, label(action, name))
	}
	return steps
}

func joins(name string) []string {
	return []string{"member.add " + name, "etcd.start " + name, "member.promote " + name}
}

func leaves(name string) []string {
	return []string{"member.remove " + name, "datadir.quarantine " + name}
}

const snapshotStep = "snapshot.save"

// leavesAlive is leaves for the first serving member that a run removes.
func leavesAlive(name string) []string { return append([]string{snapshotStep}, leaves(name)...) }

func (l *lab) problem(problems []report.Problem, code, node string) report.Problem {
	l.Helper()
	i := slices.IndexFunc(problems, func(p report.Problem) bool { return p.Code == code && p.Node == node })
	if i < 0 || problems[i].Remedy == "" {
		l.Fatalf("want %s on %q with a remedy, got %v", code, node, problems)
	}
	return problems[i]
}

// blocked checks that the plan has that blocker beside the given steps, and that apply does those alone.
func (l *lab) blocked(code, node string, steps ...string) report.Problem {
	l.Helper()
	plan := l.plan()
	if !slices.Equal(planned(plan), steps) {
		l.Fatalf("want the steps %q:\n%s", steps, plan)
	}
	problem := l.problem(plan.Blocked, code, node)
	l.follow(plan)
	return problem
}

var quoted = regexp.MustCompile("`([^`]+)`")

// snippet returns the text in backquotes, in a remedy, that has the given words.
func (l *lab) snippet(p report.Problem, words string) string {
	l.Helper()
	for _, match := range quoted.FindAllStringSubmatch(p.Remedy, -1) {
		if strings.Contains(match[1], words) {
			return match[1]
		}
	}
	l.Fatalf("the remedy has nothing with %q: %s", words, p)
	return ""
}

// obey pastes one of a remedy's commands into a shell, and says yes if it asks.
func (l *lab) obey(p report.Problem, words string) {
	l.Helper()
	line := l.snippet(p, words)
	if strings.HasPrefix(line, "quorate ") {
		line += " --yes"
	}
	l.write()
	if out := l.finish(l.process("sh", "-c", line)); out.exit != 0 {
		l.Fatalf("%s exited %d:\n%s", line, out.exit, out)
	}
}

// background is an apply that is still running.
type background struct {
	*exec.Cmd
	events *bufio.Scanner
	stderr bytes.Buffer
}

// applyUntil starts an apply, and returns once it reports that result for that step.
func (l *lab) applyUntil(result report.Result, step string) *background {
	l.Helper()
	b := &background{Cmd: l.command("apply", "--yes", "-o", "json")}
	b.Stderr = &b.stderr
	stdout, err := b.StdoutPipe()
	must(l, err)
	must(l, b.Start())
	l.Cleanup(func() { _ = b.Wait() })
	for b.events = bufio.NewScanner(stdout); b.events.Scan(); {
		if e := decode[report.Event](l, b.events.Text()); e.Result == result && label(e.Action, e.Node) == step {
			return b
		}
	}
	l.Fatalf("apply ended (%v) without %s %s:\n%s", b.Wait(), result, step, &b.stderr)
	return nil
}

// end signals the apply and waits for it.
func (b *background) end(signal os.Signal) output {
	_ = b.Process.Signal(signal)
	return b.wait()
}

// wait returns what the apply printed from here on.
func (b *background) wait() output {
	var rest strings.Builder
	for b.events.Scan() {
		rest.WriteString(b.events.Text() + "\n")
	}
	_ = b.Wait()
	return output{b.ProcessState.ExitCode(), rest.String(), b.stderr.String()}
}
