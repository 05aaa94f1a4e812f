package simulation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// The first seeds are the ones that every run of the tests goes through, so that it fails only for what a change broke.
const everyTime = 8000

func TestEveryHistoryKeepsTheRules(t *testing.T) {
	total := explore(t, 1, everyTime, themeNames(), func(tally) {})
	for what, n := range total {
		if n < everyTime/100 && !t.Failed() {
			t.Errorf("the histories have only %d %s", n, counted[what])
		}
	}
}

// aimed are histories that test a guard which random ones too seldom reach.
var aimed = []history{
	// A certificate that the peers refuse is left unproven, and the first try to take it back is lost.
	{members: 5, events: []event{{verb: "tls"}, {verb: "apply"}, {verb: "misissue"}, {verb: "age"}, {"cut short", 0, 0}, {"lose request", 1, 0}}},
	// Only its host still knows that a member's volume is missing.
	{members: 3, events: []event{{verb: "apply"}, {"unmount", 2, 0}, {verb: "lose every memory"}}},
	// A new node names the data dir of a member whose own node has been given an empty one.
	{members: 3, events: []event{{verb: "apply"}, {"change dir", 0, 5}, {"add", 0, 1}}},
	// Enough voters would serve during a restart, but too few of them reach each other.
	{members: 4, events: []event{{verb: "default dirs"}, {"crash", 0, 2}, {"close port", 5, 4}, {verb: "apply"}, {"tune", 1, 5}, {"crash", 0, 4}, {"cut link", 0, 3}, {"close port", 1, 0}}},
	// The command of a maintain has begun, and the answer that says so is lost.
	{members: 2, events: []event{{verb: "apply"}, {"lose reply", 1, 3}, {"maintain", 0, reboots}}},
	// Another command takes over a turn whose command was never begun.
	{members: 3, events: []event{{verb: "apply"}, {"maintain", 1, patches}, {"maintain", 0, failsOnHost}}},
	// A cluster on an early patch release is upgraded.
	{members: 3, events: []event{{verb: "old patch"}, {verb: "apply"}, {"upgrade", 0, 1}}},
	// A founder is wiped before it has announced itself, and then needs a restart.
	{members: 3, events: []event{{"crash", 0, 2}, {"rename", 0, 6}, {"freeze", 0, 0}, {"crash", 0, 2}, {"wipe running", 0, 0}, {"move", 0, 6}}},
}

func TestAimedHistoriesKeepTheRules(t *testing.T) {
	for i, h := range slices.Concat(aimed, stories) {
		if _, breach := h.try(nil, false); breach != nil {
			t.Errorf("aimed history %d: %s", i, breach.message)
		}
	}
}

// TestManyHistories is `make test-histories`. QUORATE_TEST_SEED is its first seed.
// QUORATE_TEST_THEMES, a list such as drill,comeback, has it skip the seeds of all other themes.
func TestManyHistories(t *testing.T) {
	count, first := numberIn(t, "QUORATE_TEST_HISTORIES"), max(numberIn(t, "QUORATE_TEST_SEED"), 1)
	if count == 0 {
		t.Skip("QUORATE_TEST_HISTORIES is not set")
	}
	began, chosen, told := time.Now(), themesIn(t, "QUORATE_TEST_THEMES"), 0
	total := explore(t, first, count, chosen, func(soFar tally) {
		if soFar[histories] >= told+20000 {
			told = soFar[histories]
			t.Logf("%d histories after %s", soFar[histories], time.Since(began).Round(time.Second))
		}
	})
	t.Logf("of seeds %d to %d in the themes %s: %s", first, first+count-1, strings.Join(chosen, ","), total)
}

const drillTheme = "drill"

func themeNames() []string {
	names := []string{drillTheme, comebackTheme.name, rebootTheme.name}
	for _, theme := range themes {
		names = append(names, theme.name)
	}
	return names
}

// themesIn returns the themes that the variable names, or all of them if it is empty.
func themesIn(t *testing.T, variable string) []string {
	all := themeNames()
	if os.Getenv(variable) == "" {
		return all
	}
	chosen := strings.Split(os.Getenv(variable), ",")
	for _, name := range chosen {
		if !slices.Contains(all, name) {
			t.Fatalf("%s names %q, but the themes are %s", variable, name, strings.Join(all, ","))
		}
	}
	return chosen
}

func numberIn(t *testing.T, variable string) int {
	n, err := strconv.Atoi(os.Getenv(variable))
	if n < 0 || err != nil && os.Getenv(variable) != "" {
		t.Fatalf("%s must be a whole number", variable)
	}
	return n
}

// explore lives through the seeds' histories of the chosen themes, in batches on every core, and begins no batch after a failure.
func explore(t *testing.T, first, count int, chosen []string, progress func(tally)) (total tally) {
	const batch = 100
	// Hardly anything outlives a history, so the default would collect every few of them.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	var next atomic.Int64
	var mutex sync.Mutex
	var workers sync.WaitGroup
	broken := map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for !t.Failed() || os.Getenv("QUORATE_TEST_KEEP_GOING") != "" {
				from := int(next.Add(batch)) - batch
				if from >= count {
					return
				}
				var sum tally
				for seed := first + from; seed < first+min(from+batch, count); seed++ {
					h := historyOf(seed)
					if !slices.Contains(chosen, h.theme) {
						continue
					}
					counts, breach := h.try(nil, seed%32 != 0)
					if sum.add(counts); breach != nil {
						mutex.Lock()
						if broken[breach.rule]++; broken[breach.rule] <= 3 {
							t.Error(h.explain(seed, breach))
						} else {
							t.Errorf("seed %d: %s", seed, breach.message)
						}
						mutex.Unlock()
					}
				}
				mutex.Lock()
				total.add(sum)
				progress(total)
				mutex.Unlock()
			}
		})
	}
	workers.Wait()
	for rule, n := range broken {
		t.Logf("%d times: %s", n, rule)
	}
	return total
}

// history is a cluster of that many declared members, and what happens to it.
type history struct {
	theme   string
	members int
	// opening is one of few, so that the world after it is worked out once.
	opening, events []event
}

type theme struct {
	name    string
	verbs   []string
	network bool
	// pending configurations has every change held for policy.minReady.
	trials bool
	tls    bool
}

// themes are the verbs that a history draws on. Each has a few that work on one another, which the whole would seldom bring together.
var themes = []theme{
	{name: "faults", verbs: slices.Concat(edits, faults)},
	{name: "lapses", verbs: slices.Concat(edits, faults, lapses, lapses)},
	{name: "rolls", verbs: slices.Concat(rollEdits, rollEdits, lapses, []string{"kill", "kill all", "freeze", "away", "mend", "mend", "lose memory", "add", "retire"})},
	{name: "subnets", verbs: slices.Concat(subnetEdits, subnetEdits, subnetFaults, subnetFaults, lapses, []string{"replace", "delete", "rename", "move", "maintenance", "kill all", "lose memory"}), network: true},
	{name: "mixed", verbs: slices.Concat(edits, edits, faults, faults, rollEdits, subnetEdits, subnetFaults, lapses, lapses, usurpations), network: true},
	{name: "trials", verbs: slices.Concat(rollEdits, lateFailures, lateFailures, []string{"tune", "add", "replace", "retire", "kill", "kill all", "away", "mend", "lose memory", "lose reply"}), trials: true},
	{name: "links", verbs: slices.Concat(networkFaults, networkFaults, []string{"move", "move", "move", "tune", "tune", "add", "replace", "retire", "kill", "wipe", "maintenance", "mend", "lose reply"})},
	{name: "trust", verbs: slices.Concat(trustEvents, trustEvents, lapses, []string{"cut short", "tune", "add", "replace", "kill", "kill", "kill all", "freeze", "away", "maintenance", "mend", "lose memory"}), tls: true},
}

// historyOf draws a series of episodes, since trouble comes from several things happening between two runs.
func historyOf(seed int) history {
	if seed%oneDrillIn == 0 {
		h := drillOf(seed)
		h.theme = drillTheme
		return h
	}
	r := rand.New(rand.NewPCG(uint64(seed), 0))
	h, theme := history{members: 1 + r.IntN(5)}, themes[r.IntN(len(themes))]
	if seed%comebackEvery == 0 {
		theme = comebackTheme
	} else if seed%rebootsEvery == 0 {
		theme = rebootTheme
	}
	h.theme = theme.name
	if r.IntN(3) == 0 {
		h.opening = append(h.opening, event{verb: "default dirs"})
	}
	if theme.tls {
		h.opening = append(h.opening, event{verb: "tls"})
	}
	if theme.trials {
		h.opening = append(h.opening, event{"min ready", 0, r.IntN(2)})
	}
	if theme.network {
		h.opening = append(h.opening, event{"network", 0, r.IntN(2)})
	}
	switch r.IntN(6) {
	case 0:
	case 1:
		h.opening = append(h.opening, event{"crash", 0, 2})
	default:
		h.opening = append(h.opening, event{verb: "apply"})
	}
	for episodes := 1 + r.IntN(4); episodes > 0; episodes-- {
		for range 1 + r.IntN(5) {
			h.events = append(h.events, event{theme.verbs[r.IntN(len(theme.verbs))], r.IntN(pool), r.IntN(pool + 1)})
		}
		// The last episode's run is the one that ends every history.
		if verb := []string{"apply", "watch", "crash", "crash"}[r.IntN(4)]; episodes > 1 && verb == "crash" {
			h.events = append(h.events, event{verb, 0, r.IntN(5)})
		} else if episodes > 1 {
			h.events = append(h.events, event{verb: verb})
		}
	}
	return h
}

// breach is a rule that a history broke. rule is the same for all of one kind.
type breach struct{ rule, message string }

// referee ends a history at its first breach.
type referee struct{ log *strings.Builder }

func (referee) Helper() {}

func (r referee) Logf(format string, args ...any) { fmt.Fprintf(r.log, format+"\n", args...) }

func (referee) Fatalf(format string, args ...any) {
	panic(&breach{format, fmt.Sprintf(format, args...)})
}

// try lives through the history. It tells the log what happens, unless that is nil.
func (h history) try(log *strings.Builder, hasty bool) (counts tally, found *breach) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *breach:
			found = cause
		default:
			found = &breach{"panic", fmt.Sprintf("panic: %v\n%s", cause, debug.Stack())}
		}
		counts[histories] = 1
	}()
	s := h.open()
	s.t, s.quiet, s.hasty = referee{log}, log == nil, hasty
	if r := s.outlive(h.events...); len(r.last.Blocked) == 0 {
		s.tally[converged]++
	} else {
		s.tally[blocked]++
	}
	return s.tally, nil
}

// outlive goes through a history, and then has the faults stop. No failed request, and no fault that has passed, may then stand in the way.
func (s *sim) outlive(history ...event) run {
	r := s.live(history...)
	clear(s.lapses)
	if s.mend() || len(r.failed) > 0 {
		s.logf("the faults stop")
		s.settle()
		r = s.converge()
	}
	return s.followRemedies(r)
}

var openings sync.Map

func (h history) open() *sim {
	type key struct {
		members int
		events  [3]event
	}
	k := key{members: h.members}
	copy(k.events[:], h.opening)
	if opened, ok := openings.Load(k); ok {
		return opened.(*sim).clone()
	}
	s := newSim(referee{}, numbered(h.members)...)
	s.quiet = true
	s.goThrough(h.opening)
	s.tally = tally{}
	openings.Store(k, s)
	return s.clone()
}

// clone shares only what is replaced rather than changed.
func (s *sim) clone() *sim {
	twin := *s
	twin.drill = s.drill.clone()
	twin.lapses, twin.witnessed, twin.forgotten = maps.Clone(s.lapses), maps.Clone(s.witnessed), maps.Clone(s.forgotten)
	twin.machines, twin.clusters = nil, map[world.ClusterID]*cluster{}
	for _, h := range s.machines {
		if h = new(*h); h.etcd != nil {
			h.etcd = new(*h.etcd)
		}
		twin.machines = append(twin.machines, h)
	}
	for id, c := range s.clusters {
		c = new(*c)
		c.members, c.logged, c.owned = slices.Clone(c.members), maps.Clone(c.logged), maps.Clone(c.owned)
		twin.clusters[id] = c
	}
	return &twin
}

// explain drops the events that the breach does not need, and tells what is left, as a case for TestRareHistories too.
func (h history) explain(seed int, found *breach) string {
	for i := len(h.events) - 1; i >= 0; i-- {
		shorter := h
		shorter.events = slices.Delete(slices.Clone(h.events), i, i+1)
		if _, again := shorter.try(nil, false); again != nil && again.rule == found.rule {
			h, found, i = shorter, again, len(shorter.events)
		}
	}
	var log strings.Builder
	h.try(&log, false)
	var events []string
	for _, e := range slices.Concat(h.opening, h.events) {
		events = append(events, fmt.Sprintf("{%q, %d, %d}", e.verb, e.at, e.to))
	}
	return fmt.Sprintf("seed %d: %s\nTo replay it: QUORATE_TEST_SEED=%[1]d make test-histories HISTORIES=1\nnodes: numbered(%[3]d), history: []event{%s},\n%s",
		seed, found.message, h.members, strings.Join(events, ", "), &log)
}

// tally counts what has happened, by the constants below.
type tally [len(counted)]int

const (
	histories = iota
	converged
	blocked
	edited
	struck
	crashes
	watches
	plans
	stepped
	subnetSteps
	failedInEffect
	failedHalfway
	failedOutright
	snapshots
	recoveries
	handovers
	rebooted
	linksBroken
	lateCrashes
	loopsEnded
	certificatesIssued
	certificatesPutBack
)

var counted = [...]string{
	histories: "histories", converged: "that converged", blocked: "that ended at a true blocker",
	edited: "edits", struck: "faults", crashes: "crashes", watches: "runs of watch", plans: "plans", stepped: "steps", subnetSteps: "steps on subnets",
	failedInEffect: "requests that failed and took effect", failedHalfway: "that failed halfway", failedOutright: "that failed without effect",
	snapshots: "snapshots", recoveries: "recoveries", handovers: "changes of management host", rebooted: "reboots",
	linksBroken: "broken links", lateCrashes: "late crashes", loopsEnded: "crash loops that were rolled back",
	certificatesIssued: "certificates issued", certificatesPutBack: "that were put back",
}

func (t *tally) add(more tally) {
	for what, n := range more {
		t[what] += n
	}
}

func (t tally) String() string {
	parts := make([]string, len(t))
	for what, n := range t {
		parts[what] = fmt.Sprint(n, " ", counted[what])
	}
	return strings.Join(parts, ", ")
}
