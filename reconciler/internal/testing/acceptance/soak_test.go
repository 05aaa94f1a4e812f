package acceptance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	fewestMembers, mostMembers = 3, 5
	// Members take their names from so few that retired nodes come back.
	memberNames = 7
	mostWorkers = 20
	// convergeWithin outlasts a failed join and its backoff, on a busy machine.
	convergeWithin = 5 * time.Minute
)

// soak is a cluster that a watcher keeps, while people commit and things break.
type soak struct {
	repository
	random  *rand.Rand
	watcher *watcher
	load    *load
	subnets *subnetHistory
	// head is the last commit that loads.
	head string
	// snapshotCount is the setting that rolls, and workers the number that were ever declared.
	snapshotCount, workers int
	frozen                 []signaller
	// struck is true if a member has had a fault since the cluster last converged.
	struck bool
	counts map[string]int
}

// soakEvents return what they did, or "" if that is not possible now.
var soakEvents = []struct {
	name string
	do   func(s *soak, pick int) string
}{
	{"commit: grow", (*soak).grow},
	{"commit: shrink", (*soak).shrink},
	{"commit: retire", (*soak).retireMember},
	{"commit: replace", (*soak).replace},
	{"commit: roll", (*soak).changeSetting},
	{"commit: add workers", (*soak).addWorkers},
	{"commit: retire a worker", (*soak).retireWorker},
	{"commit: bad", (*soak).commitMistake},
	{"fault: kill", (*soak).killMember},
	{"fault: freeze", (*soak).freezeMember},
	{"fault: wipe", (*soak).wipeMember},
	{"fault: delete a subnet", (*soak).deleteSubnet},
	{"fault: kill the watcher", (*soak).killWatcher},
}

// Each round has a few events, which do not wait for the watcher, and then must converge.
// The seed fixes what is drawn. Which faults are safe at their moment depends on timing too.
func TestSoak(t *testing.T) { runSoak(t, localLab, "3.7") }

// The same over SSH, with members under systemd.
func TestHostsSoak(t *testing.T) { runSoak(t, labOverSSH, "3.6") }

func runSoak(t *testing.T, makeLab labMaker, version string) {
	if os.Getenv("QUORATE_TEST_SOAK") == "" {
		t.Skip("set QUORATE_TEST_SOAK to a duration, such as 30m")
	}
	length, err := time.ParseDuration(os.Getenv("QUORATE_TEST_SOAK"))
	must(t, err)
	s := newSoak(makeLab(t, 0, memberNames, version), seeded(t, rand.Uint64()))
	s.stayCalm(max(length/10, 90*time.Second))
	began, rounds, slowest := time.Now(), 0, time.Duration(0)
	for ; time.Since(began) < length; rounds++ {
		s.emptyQuarantines()
		for range 1 + s.random.IntN(5) {
			event, pick := soakEvents[s.random.IntN(len(soakEvents))], s.random.IntN(1<<30)
			if did := event.do(s, pick); did != "" {
				s.counts[event.name]++
				t.Logf("%s %s: %s", time.Now().UTC().Format("15:04:05.000"), event.name, did)
			}
			// The next event then meets the watcher at any point of its work.
			time.Sleep(time.Duration(s.random.IntN(3000)) * time.Millisecond)
		}
		took := s.endRound()
		slowest = max(slowest, took)
		t.Logf("round %d converged in %s on %v", rounds+1, took.Round(time.Millisecond), s.wanted())
	}
	s.load.end()
	s.watcher.stopWhenIdle()
	s.load.check(0)
	s.settled()

	t.Logf("%d rounds in %s; the slowest converged in %s", rounds, time.Since(began).Round(time.Second), slowest.Round(time.Second))
	for _, name := range slices.Sorted(maps.Keys(s.counts)) {
		t.Logf("%6d  %s", s.counts[name], name)
	}
	t.Logf("all %d acknowledged writes are on every member; %d attempts failed, and the longest stall was %s",
		len(s.load.acknowledged), s.load.failed, s.load.longestStall.Round(time.Millisecond))
	t.Logf("in %d changes to the records of %d nodes, no subnet overlapped or moved", s.subnets.changes, len(s.subnets.first))
}

// stayCalm checks that a cluster under load, which nothing has befallen yet, raises no warning at the default limits.
func (s *soak) stayCalm(length time.Duration) {
	s.watcher.awaitHealthy()
	for began := time.Now(); time.Since(began) < length; {
		for _, status := range []report.Status{s.watcher.turns(4).Status, s.status(report.Healthy)} {
			if len(status.Warnings) > 0 {
				s.Fatalf("a healthy lab has a warning:\n%s", status)
			}
		}
	}
	s.Logf("no warning in %s of calm", length)
}

// checkWarnings allows only the early warnings that the events can cause. A member that is frozen or killed makes disks and links look slow.
func (s *soak) checkWarnings() {
	status := s.watcher.status()
	for _, code := range []string{"quota-near", "quota-growth", "history-uncompacted", "clock-skew", "versions-differ", "version-buggy", "zone-majority", "data-diverged"} {
		if slices.ContainsFunc(status.Warnings, func(p report.Problem) bool { return p.Code == code }) {
			s.Fatalf("nothing has given cause for %s:\n%s", code, status)
		}
	}
}

// seeded draws from QUORATE_TEST_SEED, or else from the given seed.
func seeded(t *testing.T, seed uint64) *rand.Rand {
	t.Helper()
	if text := os.Getenv("QUORATE_TEST_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		must(t, err)
	}
	t.Logf("QUORATE_TEST_SEED=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func newSoak(l *lab, random *rand.Rand) *soak {
	l.Helper()
	s := &soak{repository: l.repository(), random: random, snapshotCount: 1000, counts: map[string]int{}}
	s.heeded = machineBound
	s.policy(`interval: "1s"`, `repairAfter: "2s"`)
	// The range is small, so that the subnets of retired workers are given out again.
	s.hosts += "\n" + `network: {store: "openshift4", ranges: [{cidr: "10.128.0.0/19", nodePrefix: 24}]}` + "\nbackup: keep: 3"
	for i := range fewestMembers {
		s.enlist(i)
	}
	s.addWorkers(2)
	s.change(0, "apply")
	s.writeKey()
	s.load, s.subnets = s.startLoad(50*time.Millisecond), newSubnetHistory(s.lab)
	s.startWatching()
	return s
}

func (s *soak) startWatching() {
	s.watcher = s.startWatcher(report.RoleActive, "--git", s.remote, "--poll", "1s", "--state-dir", s.state)
}

// commit pushes the files as the lab has them, which also mends a bad commit.
func (s *soak) commit() {
	s.extra = fmt.Sprintf(`etcd: settings: "snapshot-count": %d`, s.snapshotCount)
	s.write()
	must(s, os.RemoveAll(s.mistake()))
	s.head = s.push()
	if s.load != nil {
		s.load.aim()
	}
}

func (s *soak) mistake() string { return filepath.Join(s.dir, "mistake.cue") }

func choose(names []string, pick int) string { return names[pick%len(names)] }

// enlist declares a member on a node that is new, or was retired.
func (s *soak) enlist(pick int) string {
	var free []string
	for i := 1; i <= memberNames; i++ {
		if name := fmt.Sprint("cp", i); !slices.Contains(s.wanted(), name) {
			free = append(free, name)
		}
	}
	name := choose(free, pick)
	if s.nodes[name] == nil {
		s.member(name).more = "subnets: []"
	}
	s.nodes[name].role, s.nodes[name].state = "etcd", ""
	return name
}

func (s *soak) grow(pick int) string {
	room := mostMembers - len(s.wanted())
	if room == 0 {
		return ""
	}
	var names []string
	for range 1 + pick%room {
		names = append(names, s.enlist(pick/room))
	}
	s.commit()
	return strings.Join(names, " ")
}

// shrink makes workers of all the members that can be spared.
func (s *soak) shrink(pick int) string {
	if len(s.wanted()) == fewestMembers {
		return ""
	}
	var names []string
	for len(s.wanted()) > fewestMembers {
		name := choose(s.wanted(), pick)
		s.nodes[name].role, names = "worker", append(names, name)
	}
	s.commit()
	return strings.Join(names, " ")
}

func (s *soak) retireMember(pick int) string {
	if len(s.wanted()) == fewestMembers {
		return ""
	}
	name := choose(s.wanted(), pick)
	s.retire(name)
	s.commit()
	return name
}

func (s *soak) replace(pick int) string {
	old := choose(s.wanted(), pick)
	successor := s.enlist(pick / mostMembers)
	s.retire(old)
	s.commit()
	return old + " by " + successor
}

func (s *soak) changeSetting(int) string {
	s.snapshotCount++
	s.commit()
	return fmt.Sprint("snapshot-count ", s.snapshotCount)
}

func (s *soak) wantedWorkers() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.nodes)), func(name string) bool {
		return !strings.HasPrefix(name, "w") || s.nodes[name].state == "absent"
	})
}

func (s *soak) addWorkers(pick int) string {
	var names []string
	for range min(1+pick%3, mostWorkers-len(s.wantedWorkers())) {
		s.workers++
		name := fmt.Sprint("w", s.workers)
		s.nodes[name], names = &node{address: fmt.Sprintf("198.19.%d.%d", s.workers/250, s.workers%250+1)}, append(names, name)
	}
	if len(names) > 0 {
		s.commit()
	}
	return strings.Join(names, " ")
}

func (s *soak) retireWorker(pick int) string {
	workers := s.wantedWorkers()
	if len(workers) == 1 {
		return ""
	}
	name := choose(workers, pick)
	s.retire(name)
	s.commit()
	return name
}

func (s *soak) commitMistake(pick int) string {
	text := choose([]string{`nodes: {`, `nodes: cp1: rolle: "worker"`, `nodes: stray: {address: "192.0.2.1", subnets: ["10.128.0.0/99"]}`}, pick)
	must(s, os.WriteFile(s.mistake(), []byte(text), 0o600))
	s.push()
	s.watcher.awaitProblem("source-invalid", "")
	return text
}

// strike does something to a member that the quorum can spare. The watcher is suspended meanwhile, so that this stays true.
// With whole, every voter must serve: a removal may be under way, after which two lost disks could be a majority.
func (s *soak) strike(pick int, whole bool, fault func(name string, process signaller)) string {
	s.watcher.signal(syscall.SIGSTOP)
	defer s.watcher.signal(syscall.SIGCONT)
	voters, serving := s.census()
	if 2*(len(serving)-1) <= len(voters) || whole && len(serving) < len(voters) {
		return ""
	}
	name := choose(serving, pick)
	process := s.processOf(name)
	if process == nil {
		return ""
	}
	fault(name, process)
	s.struck = true
	return fmt.Sprintf("%s, with %d of %d voters serving", name, len(serving), len(voters))
}

func (s *soak) killMember(pick int) string {
	return s.strike(pick, false, func(_ string, process signaller) { _ = process.Signal(syscall.SIGKILL) })
}

// freezeMember lasts until the round's events are over.
func (s *soak) freezeMember(pick int) string {
	return s.strike(pick, false, func(_ string, process signaller) {
		_ = process.Signal(syscall.SIGSTOP)
		s.frozen = append(s.frozen, process)
	})
}

func (s *soak) wipeMember(pick int) string {
	return s.strike(pick, true, func(name string, process signaller) {
		_ = process.Signal(syscall.SIGKILL)
		s.awaitExit(name)
		s.wipe(name)
	})
}

func (s *soak) deleteSubnet(pick int) string {
	name := choose(s.wantedWorkers(), pick)
	if !s.deleteKey(hostSubnets + name) {
		return ""
	}
	return name
}

func (s *soak) killWatcher(int) string {
	s.watcher.kill()
	pid := s.watcher.cmd.Process.Pid
	s.startWatching()
	return fmt.Sprint("process ", pid)
}

// emptyQuarantines spares the disk their preallocated logs. The watcher then forgets
// the retired hosts, which is a write, so this must not follow the last round.
func (s *soak) emptyQuarantines() {
	for name := range s.nodes {
		s.remove(name, "../"+filepath.Base(s.dataDir(name))+".quarantine")
	}
}

// endRound ends the faults that last, and returns how long the watcher then takes.
func (s *soak) endRound() time.Duration {
	for _, process := range s.frozen {
		// It may have been retired, and ended.
		_ = process.Signal(syscall.SIGCONT)
	}
	if s.frozen = nil; exists(s.mistake()) {
		s.commit()
	}
	began := time.Now()
	s.awaitConvergence(began)
	took := time.Since(began)
	s.struck = false

	etcdtest.Eventually(s, "etcd to have the declared members, all serving", func() bool {
		voters, serving := s.census()
		return slices.Equal(voters, s.wanted()) && slices.Equal(serving, voters)
	})
	for name, n := range s.nodes {
		if slices.Contains(s.wanted(), name) {
			s.wantSetting(name, "snapshot-count", s.snapshotCount)
		} else if n.client != 0 {
			s.wantRetired(name)
		}
	}
	s.load.checkNew()
	s.checkWarnings()
	s.same("the nodes with subnets", s.subnets.replay(), s.wantedWorkers())
	return took
}

func (s *soak) awaitConvergence(since time.Time) {
	for ; ; time.Sleep(100 * time.Millisecond) {
		status := s.watcher.status()
		if time.Since(since) > convergeWithin {
			s.Fatalf("it has not converged in %s, as %s:\n%s", convergeWithin, status.Role, status)
		}
		if status.Source.Commit.ID != s.head || status.ObservedAt.Before(since) {
			continue
		}
		if status.Health == report.Healthy && len(status.Steps) == 0 {
			return
		}
		// A member that dies as it tries new settings is set back, and the roll then waits for an hour or for a person.
		i := slices.IndexFunc(status.Problems, func(p report.Problem) bool {
			return p.Code == "roll-stopped" && strings.Contains(p.Remedy, "quorate apply")
		})
		if i >= 0 && s.struck {
			s.Logf("a person follows the remedy of %s", status.Problems[i])
			s.counts["remedy: roll-stopped"]++
			s.obey(status.Problems[i], "quorate apply")
			s.struck, since = false, time.Now()
		}
		// A watcher that saw it happen also goes on when the files change.
		i = slices.IndexFunc(status.Problems, func(p report.Problem) bool {
			return p.Code == "step-failed" && strings.Contains(p.Remedy, " serves as it ran before")
		})
		if i >= 0 && s.struck {
			s.Logf("a person follows the remedy of %s", status.Problems[i])
			s.counts["remedy: step-failed"]++
			s.changeSetting(0)
			s.struck, since = false, time.Now()
		}
	}
}
