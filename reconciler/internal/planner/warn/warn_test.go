package warn

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// bench is three members and a watcher's monitor, which takes a reading every ten seconds of a made-up clock.
type bench struct {
	*testing.T
	cl      *cluster.Cluster
	vitals  [3]world.Vitals
	monitor Monitor
	busy    bool
	last    Verdict
	// changes has "+code node" for each warning that was raised, and "-code node" for each that was cleared.
	changes []string
}

func newBench(t *testing.T) *bench {
	limits := schema.Limits{
		Window: 5 * time.Minute, QuotaPercent: 80, QuotaWithin: 4 * time.Hour, HistoryRevisions: 10000, FreePercent: 10,
		Fsync: 10 * time.Millisecond, Commit: 25 * time.Millisecond, RoundTripPercent: 10, LagEntries: 1000, Elections: 4, ClockSkew: time.Second,
	}
	start := time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC)
	b := &bench{T: t, cl: &cluster.Cluster{Config: &schema.Config{Limits: limits}, Observed: &world.Observed{At: start}, Identity: &world.Identity{ID: 1}}}
	for i := range b.vitals {
		b.cl.Members = append(b.cl.Members, &cluster.Member{
			Member: world.Member{ID: world.MemberID(i + 1)}, Node: fmt.Sprint("cp", i+1), Alive: true, Serving: true,
			Answer: &world.ClientAnswer{Version: "3.6.5", Quota: 1000 << 20}, DataDir: &cluster.DataDir{Host: world.Host{Setup: &world.Setup{}}},
		})
		b.vitals[i] = world.Vitals{Started: start.Add(-time.Hour), Leaders: 1, DBSize: 100 << 20, Revision: 1, Fsync: synced(world.Histogram{}, 0, 0)}
	}
	return b
}

// synced adds syncs of 2 ms and of 400 ms.
func synced(h world.Histogram, fast, slow int64) world.Histogram {
	h.Buckets = slices.Clone(h.Buckets)
	if h.Buckets == nil {
		h.Buckets = []world.Bucket{{UpTo: 0.002}, {UpTo: 0.016}, {UpTo: 0.256}, {UpTo: 0.512}, {UpTo: math.Inf(1)}}
	}
	for i := range h.Buckets {
		if h.Buckets[i].Count += fast; h.Buckets[i].UpTo > 0.4 {
			h.Buckets[i].Count += slow
		}
	}
	h.Sum += 0.002*float64(fast) + 0.4*float64(slow)
	return h
}

// pass lets time go by, and calls each before every reading.
func (b *bench) pass(length time.Duration, each func(turn int)) {
	names := func(v Verdict) (all []string) {
		for _, p := range v.Warnings {
			all = append(all, strings.TrimSpace(string(p.Code)+" "+p.Node))
		}
		return all
	}
	for turn := range int(length / (10 * time.Second)) {
		each(turn)
		b.cl.Observed.At = b.cl.Observed.At.Add(10 * time.Second)
		reading := world.Reading{}
		for i, x := range b.cl.Members {
			b.vitals[i].At, x.Answer.DBSize = b.cl.Observed.At, b.vitals[i].DBSize
			reading[x.ID] = b.vitals[i]
		}
		before := names(b.last)
		b.last = b.monitor.Add(b.cl, reading, b.busy, false)
		after := names(b.last)
		for _, name := range slices.Concat(before, after) {
			if !slices.Contains(before, name) {
				b.changes = append(b.changes, "+"+name)
			} else if !slices.Contains(after, name) {
				b.changes = append(b.changes, "-"+name)
			}
		}
	}
}

func (b *bench) want(changes ...string) {
	b.Helper()
	if !slices.Equal(b.changes, changes) {
		b.Fatalf("got %q, want %q; now standing: %v", b.changes, changes, b.last.Warnings)
	}
	b.changes = nil
}

func idle(int) {}

func TestAFigureThatWaversAroundItsLimitDoesNotFlap(t *testing.T) {
	b := newBench(t)
	for i := range b.vitals {
		b.vitals[i].Applied, b.vitals[i].Committed = 5000, 5000
	}
	b.pass(time.Hour, func(turn int) { b.vitals[1].Applied = 5000 - []int64{1100, 900}[turn/12%2] })
	b.want("+member-lagging cp2")
	b.pass(2*time.Minute, func(int) { b.vitals[1].Applied = 5000 })
	b.want("-member-lagging cp2")
	b.pass(time.Hour, func(turn int) { b.vitals[1].Applied = 5000 - []int64{4000, 0}[turn/3%2] })
	b.want()
}

func TestTheRemedyForUnusedSpaceHasLimitsThatTheDatabaseMeets(t *testing.T) {
	b := newBench(t)
	own := b.cl.Members[0].Answer
	own.Quota, own.DBInUse, b.vitals[0].DBSize = 64<<20, 42<<20, 60<<20
	b.pass(time.Minute, idle)
	b.want("+quota-near cp1")
	if remedy := b.last.Warnings[0].Remedy; !strings.Contains(remedy, `defrag: {minWastePercent: 20, minSize: "60Mi"}`) {
		t.Fatalf("a database of 60 MiB, with 30%% unused, got: %s", remedy)
	}
}

func TestOneStallIsNoSlowDiskAndARestartIsNoFastOne(t *testing.T) {
	b := newBench(t)
	own := &b.vitals[0]
	b.pass(20*time.Minute, func(turn int) { own.Fsync = synced(own.Fsync, 1, int64(turn%60/59)) })
	b.want()
	b.pass(2*time.Minute, func(int) { own.Fsync = synced(own.Fsync, 100, 30) })
	b.want("+slow-fsync cp1")
	own.Started, own.Fsync = b.cl.Observed.At, world.Histogram{}
	b.pass(2*time.Minute, func(int) { own.Fsync = synced(own.Fsync, 100, 30) })
	b.want()
	b.pass(7*time.Minute, func(int) { own.Fsync = synced(own.Fsync, 100, 0) })
	b.want("-slow-fsync cp1")
}

func TestTheTimeLeftFollowsTheGrowthSinceTheLastDefragmentation(t *testing.T) {
	b := newBench(t)
	b.vitals[0].DBSize = 700 << 20
	b.pass(time.Minute, idle)
	b.vitals[0].DBSize = 100 << 20
	b.pass(10*time.Minute, func(int) { b.vitals[0].DBSize += 1 << 20 })
	b.want("+quota-growth cp1")
	// 840 MiB are left, at 6 MiB a minute.
	if left := b.last.Figures[0].FullIn().Round(time.Second); left != 140*time.Minute || !strings.Contains(b.last.Warnings[0].Message, "refuses writes in 2h20m") {
		t.Fatalf("%s are left: %v", left, b.last.Warnings)
	}
	b.pass(17*time.Minute, idle)
	b.want("-quota-growth cp1")
}

func TestElectionsOfARollingChangeDoNotCount(t *testing.T) {
	b := newBench(t)
	elect := func(int) { b.vitals[0].Leaders++ }
	b.busy = true
	b.pass(2*time.Minute, elect)
	b.busy = false
	b.pass(time.Minute, idle)
	b.pass(30*time.Second, elect)
	b.want()
	b.pass(10*time.Second, elect)
	b.want("+elections-frequent")
	b.pass(17*time.Minute, idle)
	b.want("-elections-frequent")
}

func TestHistoryThatAClientCompactsIsNoWarningUntilItStops(t *testing.T) {
	b := newBench(t)
	own := &b.vitals[0]
	own.Revision, own.Compacted = 1_050_000, 1_000_000
	b.pass(3*time.Hour, func(turn int) {
		if own.Revision += 2000; turn%30 == 0 {
			own.Compacted = own.Revision - 60_000
		}
	})
	b.want()
	b.pass(2*time.Hour, func(int) { own.Revision += 2000 })
	b.want("+history-uncompacted")
	b.cl.Members[0].DataDir.Host.Setup.Flags = map[string]string{cluster.RetentionFlag: "72h"}
	b.pass(2*time.Minute, idle)
	b.want("-history-uncompacted")
}

func TestASlowAnswerIsNoWrongClock(t *testing.T) {
	b := newBench(t)
	b.vitals[0].Clock = &world.ClockOffset{Least: time.Hour, Most: time.Hour}
	b.vitals[1].Clock = &world.ClockOffset{Least: time.Hour - 5*time.Second, Most: time.Hour + time.Millisecond}
	b.vitals[2].Clock = &world.ClockOffset{Least: time.Hour, Most: time.Hour + time.Millisecond}
	b.pass(time.Minute, idle)
	b.want()
	b.vitals[1].Clock = &world.ClockOffset{Least: time.Hour + 2*time.Second, Most: time.Hour + 3*time.Second}
	b.pass(time.Minute, idle)
	b.want("+clock-skew cp2")
}

func TestOnlyReleasesBeforeTheRecommendedOneAreBuggy(t *testing.T) {
	for version, buggy := range map[string]bool{"3.4.21": true, "3.4.22": false, "3.5.0-rc.1": true, "3.5.5": true, "3.5.6": false, "3.6.0": false, "4.0.0": false} {
		b := newBench(t)
		for _, x := range b.cl.Members {
			x.Answer.Version = version
		}
		if got := (Glance{Cluster: b.cl}).Judge().Warnings; (len(got) == 3) != buggy || len(got)%3 != 0 {
			t.Errorf("%s: %v", version, got)
		}
	}
}

func TestACrashLoopIsAWarningWhileItsEtcdIsUp(t *testing.T) {
	b := newBench(t)
	b.cl.Members[0].DataDir.Host.Process = world.Process{Running: true, Restarts: 7}
	b.vitals[0].Clock = &world.ClockOffset{}
	b.pass(time.Minute, idle)
	b.want()
	b.pass(time.Minute, func(int) { b.vitals[0].Started = b.cl.Observed.At })
	b.want("+crash-loop cp1")
	b.pass(3*time.Minute, idle)
	b.want("-crash-loop cp1")
}
