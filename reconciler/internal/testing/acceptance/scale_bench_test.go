package acceptance

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// cost has the milliseconds and megabytes of each run of one task. Only wall includes etcd's work.
type cost struct {
	wall, cpu, allocated []float64
}

func usage() (cpu time.Duration, allocated uint64) {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used)
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return time.Duration(used.Utime.Nano() + used.Stime.Nano()), stats.TotalAlloc
}

func (c *cost) measure(task func()) {
	runtime.GC()
	cpu, allocated := usage()
	began := time.Now()
	task()
	c.wall = append(c.wall, time.Since(began).Seconds()*1000)
	cpuAfter, allocatedAfter := usage()
	c.cpu, c.allocated = append(c.cpu, (cpuAfter-cpu).Seconds()*1000), append(c.allocated, float64(allocatedAfter-allocated)/1e6)
}

// crowd returns the loaded files with that many workers, which may be more than files can declare.
func (l *lab) crowd(workers int) *schema.Config {
	l.extra = `network: {store: "openshift4", ranges: [{cidr: "10.0.0.0/8", nodePrefix: 24}]}`
	for _, n := range l.nodes {
		n.more = "subnets: []"
	}
	l.write()
	config, err := schema.Load(l.dir)
	must(l, err)
	for i := range workers {
		config.Nodes = append(config.Nodes, schema.Node{Name: fmt.Sprintf("worker-%05d", i), Address: workerAddress(i), State: schema.StatePresent})
	}
	return config
}

// watchHere runs a watcher in this process. idle returns once that has finished a turn with nothing left to do.
func (l *lab) watchHere(config *schema.Config) (idle, stop func()) {
	ctx, cancel := context.WithCancel(l.Context())
	pool, link := shell.NewPool(), &kube.Link{}
	var idleTurns atomic.Int64
	job := engine.Watch{
		Source: source.Fixed(config), Progress: func(report.Record) {}, Beat: func() {},
		Observer: observe.Observer{
			Config: config, StateDir: l.state, Etcd: l.client, Shell: pool, Link: link,
			Background: observe.NewBackground(ctx), Hosts: host.New(l.state, etcdtest.Quorate(l), pool),
		},
		Publish: func(s engine.Status) {
			if s.Role == report.RoleActive && s.Observation != nil && !s.Busy {
				idleTurns.Add(1)
			}
		},
	}
	ended := make(chan error, 1)
	go func() { ended <- job.Run(ctx) }()
	idle = func() {
		etcdtest.Eventually(l, "the watcher to be idle", func() bool { return idleTurns.Load() > 0 })
		// The turn goes on after it has published, to write the memory.
		for before, _ := usage(); ; {
			time.Sleep(200 * time.Millisecond)
			now, _ := usage()
			if now-before < 10*time.Millisecond {
				return
			}
			before = now
		}
	}
	return idle, func() { cancel(); must(l, <-ended); pool.Close(); link.Close() }
}

// restoreAll deletes every record at once, and returns when the one that is written last is back.
func (l *lab) restoreAll(e etcd.Endpoint, workers int) {
	all := &pb.RangeRequest{Key: []byte(hostSubnets), RangeEnd: []byte(hostSubnets + "\xff"), CountOnly: true}
	_, err := e.KV.DeleteRange(l.Context(), &pb.DeleteRangeRequest{Key: all.Key, RangeEnd: all.RangeEnd})
	must(l, err)
	for _, want := range []struct {
		read  *pb.RangeRequest
		count int
	}{{&pb.RangeRequest{Key: workerKey(workers - 1)}, 1}, {all, workers}} {
		etcdtest.Eventually(l, "the records to return", func() bool {
			found, err := e.KV.Range(l.Context(), want.read)
			return err == nil && found.Count == int64(want.count)
		})
	}
}

func workerKey(i int) []byte { return fmt.Appendf(nil, "%sworker-%05d", hostSubnets, i) }

var scaleTasks = []string{"first allocation", "plan, nothing to do", "restore one", "restore all"}

func (l *lab) measureAtScale(workers int, costs map[string]*cost) {
	l.run(0, "apply", "--yes")
	config := l.crowd(workers)
	r, err := reconciler.New(config, reconciler.Options{StateDir: l.state, BuiltinEtcd: etcdtest.Quorate(l)})
	must(l, err)
	costs["first allocation"].measure(func() {
		if outcome, err := r.Apply(l.Context(), reconciler.RunOptions{}); err != nil || outcome.Done != workers {
			l.Fatalf("%d steps were done: %v", outcome.Done, err)
		}
	})
	costs["plan, nothing to do"].measure(func() {
		if plan, err := r.Plan(l.Context(), reconciler.PlanOptions{}); err != nil || len(plan.Steps)+len(plan.Blocked) > 0 {
			l.Fatalf("%v: %s", err, plan)
		}
	})
	// No turn comes unasked, so that each figure is that of the repair alone.
	config.Policy.Interval = time.Hour
	idle, stop := l.watchHere(config)
	must(l, l.client.With(l.nodes["cp1"].clientURL(), func(e etcd.Endpoint) error {
		for i := range 3 {
			idle()
			costs["restore one"].measure(func() {
				_, err := timeRestore(l.Context(), e, workerKey(i))
				must(l, err)
			})
		}
		idle()
		costs["restore all"].measure(func() { l.restoreAll(e, workers) })
		return nil
	}))
	stop()
	l.kill("cp1", "cp2", "cp3")
	must(l, os.RemoveAll(l.state))
}

// The target is that ten times the nodes take at most 12 times as long. Quorate runs
// in this process, on files that are loaded already: package schema measures the load.
func BenchmarkScale(b *testing.B) {
	sizes, costs := []int{500, 5000, 50000}, map[int]map[string]*cost{}
	for _, size := range sizes {
		costs[size] = map[string]*cost{}
		for _, task := range scaleTasks {
			costs[size][task] = &cost{}
		}
	}
	for b.Loop() {
		for _, size := range sizes {
			newLab(b, 3).measureAtScale(size, costs[size])
		}
	}
	out := table(fmt.Sprintf("Subnets on three members: medians of %d rounds", b.N))
	_, _ = fmt.Fprintln(out, "task\tnodes\twall, ms\tslowest\tQuorate's CPU, ms\tµs a node\tkB allocated a node")
	for _, task := range scaleTasks {
		for _, size := range sizes {
			c, each := costs[size][task], 1000/float64(size)
			_, _ = fmt.Fprintf(out, "%s\t%d\t%.0f\t%.0f\t%.0f\t%.1f\t%.1f\n", task, size, median(c.wall), slices.Max(c.wall), median(c.cpu), median(c.cpu)*each, median(c.allocated)*each)
		}
	}
	must(b, out.Flush())
	b.ReportMetric(0, "ns/op")
}
