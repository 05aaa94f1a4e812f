package acceptance

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

// scenario is one change to the cluster that the one before has left. cp1 leads when it begins.
type scenario struct {
	name string
	// stay are members before and after, and take the writes. dead are killed beforehand.
	stay, join, leave, dead []string
}

var scenarios = []scenario{
	{name: "bootstrap 3", join: []string{"cp1", "cp2", "cp3"}},
	{name: "grow 3 to 5", stay: []string{"cp1", "cp2", "cp3"}, join: []string{"cp4", "cp5"}},
	{name: "shrink 5 to 3", stay: []string{"cp1", "cp2", "cp3"}, leave: []string{"cp4", "cp5"}},
	{name: "replace a dead member", stay: []string{"cp1", "cp2"}, dead: []string{"cp3"}, join: []string{"cp6"}},
	{name: "replace the leader", stay: []string{"cp2", "cp6"}, join: []string{"cp7"}, leave: []string{"cp1"}},
}

const (
	writeEvery = 10 * time.Millisecond
	// writeDeadline outlasts an election, so that a write fails only if it was refused or lost.
	writeDeadline = 3 * time.Second
	// loadMargin is how long the load runs before and after the change.
	loadMargin = 200 * time.Millisecond
	// linksSettle is how long after a member's start etcd accepts the next change.
	linksSettle = 5200 * time.Millisecond
)

// operator is a way to change a cluster.
type operator interface {
	carryOut(scenario)
	crash(names ...string)
}

type byApply struct{ *lab }

func (a byApply) carryOut(scenario) { a.run(0, "apply", "--yes") }

func (a byApply) crash(names ...string) { a.kill(names...) }

// steadyWrites sends a write at a fixed rate, whether or not the earlier ones were answered.
type steadyWrites struct {
	stop context.CancelFunc
	done sync.WaitGroup

	mu     sync.Mutex
	times  []time.Time
	keys   []string
	failed int
	// slowest is the longest that an acknowledged write has taken.
	slowest time.Duration
}

func (l *lab) writeSteadily(prefix string, names []string, pause time.Duration) *steadyWrites {
	sending, stop := context.WithCancel(l.Context())
	w := &steadyWrites{stop: stop}
	for i, name := range names {
		url, every := l.nodes[name].clientURL(), pause*time.Duration(len(names))
		w.done.Go(func() {
			time.Sleep(pause * time.Duration(i))
			_ = l.client.With(url, func(e etcd.Endpoint) error {
				var writes sync.WaitGroup
				for n, ticks := 0, time.Tick(every); sending.Err() == nil; n++ {
					writes.Go(func() { w.put(l.Context(), e, fmt.Sprint(prefix, name, "/", n)) })
					<-ticks
				}
				writes.Wait()
				return nil
			})
		})
	}
	return w
}

func (w *steadyWrites) put(ctx context.Context, e etcd.Endpoint, key string) {
	ctx, cancel := context.WithTimeout(ctx, writeDeadline)
	defer cancel()
	sent := time.Now()
	_, err := e.KV.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: make([]byte, 256)})
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.failed++
		return
	}
	w.times, w.keys = append(w.times, time.Now()), append(w.keys, key)
	w.slowest = max(w.slowest, time.Since(sent))
}

// end returns once a write has been acknowledged after the change, so that no stall is cut short.
func (w *steadyWrites) end(tb testing.TB) {
	after := time.Now().Add(loadMargin)
	etcdtest.Eventually(tb, "writes to be accepted", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.times) > 0 && w.times[len(w.times)-1].After(after)
	})
	w.stop()
}

func (w *steadyWrites) longestStall() (longest time.Duration) {
	for i := 1; i < len(w.times); i++ {
		longest = max(longest, w.times[i].Sub(w.times[i-1]))
	}
	return longest
}

// tally has one value for each round.
type tally struct {
	seconds, stalls []float64
	writes, failed  int
}

// contestant is an operator on one version of etcd.
type contestant struct {
	version, name string
	// quorate is the command, which is also etcd 3.7.
	quorate string
	tallies map[string]*tally

	*lab
	operator
	// joined is when a member last started, and loads are this round's, by scenario.
	joined time.Time
	loads  map[string]*steadyWrites
}

func (c *contestant) begin(b *testing.B) {
	b.Setenv("QUORATE_TEST_BINARY", c.quorate)
	c.lab, c.loads, c.joined = newLab(b, 0), map[string]*steadyWrites{}, time.Time{}
	program := []string{c.quorate, "builtin-etcd"}
	if c.version != "3.7" {
		program = []string{etcdtest.Binary(b, c.version)}
		c.extra = fmt.Sprintf("etcd: binary: %q", program[0])
	}
	if c.operator = (byApply{c.lab}); c.name == "runbook" {
		c.operator = newRunbook(c.lab, program)
	}
}

func (c *contestant) play(s scenario) {
	time.Sleep(time.Until(c.joined.Add(linksSettle)))
	if len(s.stay) > 0 && c.statusOf("cp1").Leader != c.statusOf("cp1").GetHeader().GetMemberId() {
		c.lead("cp1")
	}
	c.crash(s.dead...)
	c.retire(slices.Concat(s.leave, s.dead)...)
	for _, name := range s.join {
		c.member(name)
	}
	if len(s.stay) > 0 {
		c.loads[s.name] = c.writeSteadily("/load/"+s.name+"/", s.stay, writeEvery)
		time.Sleep(loadMargin)
	}
	began := time.Now()
	c.carryOut(s)
	if c.tallies[s.name] == nil {
		c.tallies[s.name] = &tally{}
	}
	c.tallies[s.name].seconds = append(c.tallies[s.name].seconds, time.Since(began).Seconds())
	if len(s.join) > 0 {
		c.joined = time.Now()
	}
	if load := c.loads[s.name]; load != nil {
		load.end(c.lab)
	}
	c.hasTheWantedVoters()
}

func (l *lab) hasTheWantedVoters() {
	l.Helper()
	var voters []string
	l.call(l.wanted()[0], func(ctx context.Context, e etcd.Endpoint) error {
		list, err := e.Cluster.MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		for _, m := range list.GetMembers() {
			if voters = append(voters, m.Name); m.IsLearner {
				l.Fatalf("%s is still a learner", m.Name)
			}
		}
		return err
	})
	slices.Sort(voters)
	l.same("the members", voters, l.wanted())
}

// hasEveryWrite checks that the member has every write of the load that was acknowledged. The load's keys begin with prefix.
func (l *lab) hasEveryWrite(name, prefix string, load *steadyWrites) {
	l.Helper()
	found, _ := l.get(name, prefix)
	if i := slices.IndexFunc(load.keys, func(key string) bool { return found[key] == "" }); i >= 0 {
		l.Fatalf("%s has lost %s", name, load.keys[i])
	}
}

// conclude checks that the newest member has every write that was acknowledged.
func (c *contestant) conclude() {
	for name, load := range c.loads {
		load.done.Wait()
		c.hasEveryWrite("cp7", "/load/"+name+"/", load)
		t := c.tallies[name]
		t.stalls = append(t.stalls, load.longestStall().Seconds()*1000)
		t.writes, t.failed = t.writes+len(load.keys)+load.failed, t.failed+load.failed
	}
	c.crash(c.wanted()...)
}

func spread(format string, values []float64) string {
	if len(values) == 0 {
		return "-"
	}
	return fmt.Sprintf(format+" ("+format+" to "+format+")", median(values), slices.Min(values), slices.Max(values))
}

func table(title string) *tabwriter.Writer {
	fmt.Printf("\n%s\n", title)
	return tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
}

// The targets are to be no slower than the runbook anywhere, and to stall writes for a quarter as long when the leader goes.
// Only one change runs at a time. etcd 3.5 is there because its learners do not idle.
// QUORATE_TEST_AGAINST names an earlier quorate command, which then takes its turns as "before".
func BenchmarkAgainstARunbook(b *testing.B) {
	var all []*contestant
	versions := []string{"3.7", "3.5"}
	for _, version := range versions {
		enter := func(name, quorate string) {
			all = append(all, &contestant{version: version, name: name, quorate: quorate, tallies: map[string]*tally{}})
		}
		if earlier := os.Getenv("QUORATE_TEST_AGAINST"); earlier != "" {
			enter("before", earlier)
		}
		enter("quorate", etcdtest.Quorate(b))
		enter("runbook", etcdtest.Quorate(b))
	}
	for b.Loop() {
		for _, c := range all {
			c.begin(b)
		}
		for _, s := range scenarios {
			for _, c := range all {
				c.play(s)
			}
		}
		for _, c := range all {
			c.conclude()
		}
	}
	out := table(fmt.Sprintf("Membership changes under 100 writes a second: median (least to most) of %d rounds", b.N))
	_, _ = fmt.Fprintln(out, "etcd\tchange\tby\tseconds\tlongest stall, ms\tfailed writes")
	for rivals := range slices.Chunk(all, len(all)/len(versions)) {
		for _, s := range scenarios {
			for _, c := range rivals {
				t := c.tallies[s.name]
				_, _ = fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\t%d of %d\n", c.version, s.name, c.name, spread("%.2f", t.seconds), spread("%.0f", t.stalls), t.failed, t.writes)
			}
		}
	}
	must(b, out.Flush())
	b.ReportMetric(0, "ns/op")
}
