package warn

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func (b *bench) says(phrases ...string) {
	b.Helper()
	for _, phrase := range phrases {
		if len(b.last.Warnings) != 1 || !strings.Contains(b.last.Warnings[0].Message+" "+b.last.Warnings[0].Remedy, phrase) {
			b.Fatalf("want one warning with %q, got %v", phrase, b.last.Warnings)
		}
	}
}

// prober does what etcd's two probers of one peer do. The second reports lag seconds after the first.
type prober struct {
	lag, second int
	average     [2]float64
	reports     world.Histogram
}

// probe lets ten seconds pass, in which each probe takes that long.
func (p *prober) probe(takes time.Duration) map[world.MemberID]world.Histogram {
	for range 10 {
		p.second++
		for i := range p.average {
			if p.second%4 == 0 {
				p.average[i] = 0.875*p.average[i] + 0.125*takes.Seconds()
			}
			if (p.second+30-i*p.lag)%30 == 0 {
				p.reports = world.Histogram{Buckets: []world.Bucket{{UpTo: math.Inf(1), Count: p.reports.Count() + 1}}, Sum: p.reports.Sum + p.average[i]}
			}
		}
	}
	return map[world.MemberID]world.Histogram{2: p.reports}
}

func TestALinkIsSlowOnlyIfItIsSlowNow(t *testing.T) {
	for _, lag := range []int{0, 5, 10, 15, 25} {
		for _, window := range []time.Duration{5 * time.Minute, 10 * time.Second} {
			b, p := newBench(t), &prober{lag: lag}
			b.cl.Config.Limits.Window = window
			link := func(takes time.Duration) func(int) { return func(int) { b.vitals[0].RoundTrips = p.probe(takes) } }
			// The probe of a frozen peer takes up to 5 s, and the frozen member's own probe takes as long as the freeze.
			for i, stall := range []float64{5, 32, 5, 32, 5, 32} {
				b.pass(5*time.Minute+time.Duration(i/2)*10*time.Second, link(time.Millisecond))
				p.average[0], p.average[1] = stall/8, stall/8
			}
			b.pass(5*time.Minute, link(time.Millisecond))
			b.want()
			b.pass(5*time.Minute, link(300*time.Millisecond))
			b.want("+slow-link cp1")
			b.says("to cp2 takes 300ms")
			b.pass(2*time.Minute, link(time.Millisecond))
			b.want("-slow-link cp1")
		}
	}
}

func TestABurstOfWritesDoesNotHideASlowDisk(t *testing.T) {
	b := newBench(t)
	own := &b.vitals[0]
	b.pass(time.Minute, func(int) { own.Fsync = synced(own.Fsync, 20000, 0) })
	b.pass(90*time.Second, func(int) { own.Fsync = synced(own.Fsync, 0, 25) })
	b.want("+slow-fsync cp1")
	b.says("take 400ms on average", "over the last 20s")
}

func TestAWarningNeverGivesAnOldFigureAsThePresentOne(t *testing.T) {
	b := newBench(t)
	x, own := b.cl.Members[0], &b.vitals[0]
	x.DataDir.Host.Space = []world.Space{{Path: "/data", Size: 100 << 30, Free: 5 << 30}}
	b.pass(time.Minute, idle)
	b.want("+volume-low-space cp1")
	x.DataDir.Host.Space[0].Free = 11 << 30
	b.pass(time.Minute, idle)
	b.says("within the limit since 2026-03-01T09:01:10Z, but still near the limit", "has 11.0 GiB of free space")
	x.DataDir.Host.Space[0].Free = 50 << 30
	b.pass(time.Minute, idle)
	b.says("within the limit since 2026-03-01T09:01:10Z; the warning clears shortly")
	b.pass(10*time.Second, idle)
	b.want("-volume-low-space cp1")

	b.pass(10*time.Minute, func(int) { own.DBSize += 14 << 20 })
	b.want("+quota-growth cp1", "+quota-near cp1")
	b.cl.Alarms = []string{cluster.AlarmNoSpace}
	b.pass(10*time.Second, idle)
	b.want("-quota-growth cp1")
	b.says("etcd already refuses writes", "`etcdctl compact --physical", "`etcdctl defrag")

	x.Answer.Quota = 0
	x.DataDir.Host.Setup = nil
	b.pass(30*time.Second, idle)
	b.says("as last measured at 2026-03-01T09:13:20Z, the member's database has 940 MiB")
	x.Answer.Quota, own.DBSize = 1000<<20, 3<<20
	b.pass(10*time.Second, idle)
	b.want("-quota-near cp1")
}

func TestTheRemedyForHistoryFitsWhatTheFilesSay(t *testing.T) {
	for want, settings := range map[string]map[string]string{
		"Add `\"auto-compaction-retention\": \"1h\"`":       nil,
		"Add `\"auto-compaction-retention\": \"5000\"`":     {"auto-compaction-mode": "revision"},
		`change auto-compaction-retention from "0" to "1h"`: {cluster.RetentionFlag: "0"},
		"Keep the auto-compaction-retention":                {cluster.RetentionFlag: "8h"},
	} {
		b := newBench(t)
		spec := &cluster.Spec{}
		spec.Wanted, spec.Etcd = true, &schema.Etcd{Settings: settings}
		b.cl.Specs, b.vitals[0].Revision = []*cluster.Spec{spec}, 20000
		b.pass(10*time.Second, idle)
		b.says(want)
	}
}

func TestACommandLeavesOutTheHandoversOfQuoratesOwnSteps(t *testing.T) {
	b := newBench(t)
	now := b.cl.Observed.At
	glance := Glance{Cluster: b.cl, Readings: []world.Reading{{1: {At: now, Started: now.Add(-5 * time.Minute), Leaders: 6}}}}
	// A step from before the member started explains none of the elections that it has counted.
	glance.Handovers = []time.Time{now.Add(-time.Hour), now.Add(-time.Minute)}
	b.last = glance.Judge()
	b.says("has had 4 elections")
	glance.Handovers = append(glance.Handovers, now.Add(-time.Second))
	if warnings := glance.Judge().Warnings; len(warnings) > 0 {
		t.Fatal(warnings)
	}
}

// etcd frees what it had reserved when it crashes, so the volume that refused its write then has some room.
func TestAWarningAndAProblemAgreeOnWhetherAVolumeIsFull(t *testing.T) {
	const refused = "cannot commit tx (write /var/lib/etcd/member/snap/db: no space left on device)"
	for _, c := range []struct {
		free      int64
		lastWords string
		full      bool
	}{{0, "", true}, {12 << 20, refused, true}, {12 << 20, "", false}, {70 << 20, refused, false}} {
		b := newBench(t)
		host := &b.cl.Members[0].DataDir.Host
		host.Space, host.Process.LastWords = []world.Space{{Path: "/var/lib/etcd", Size: 1 << 30, Free: c.free}}, c.lastWords
		b.pass(time.Minute, idle)
		b.want("+volume-low-space cp1")
		if message := b.last.Warnings[0].Message; strings.Contains(message, "is full") != c.full || (host.FullVolume() != "") != c.full {
			t.Errorf("with %+v, the warning says %q, and the problem says %q", c, message, host.FullVolume())
		}
	}
}
