package acceptance

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/report"
)

func reportTimes(b *testing.B, unit string, times []float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times), unit+"/median")
	b.ReportMetric(slices.Max(times), unit+"/slowest")
}

// watchManyNodes returns an idle watcher with the default interval.
func watchManyNodes(b *testing.B, store string) (*lab, *watcher) {
	l := newLab(b, 3)
	l.declareManyNodes(store)
	l.run(0, "apply", "--yes")
	w := l.watch(report.RoleActive)
	w.turns(0)
	return l, w
}

var storePrefixes = map[string]string{
	"openshift4": hostSubnets, "openshift3": "/openshift.io/registry/sdnsubnets/", "flannel": "/coreos.com/network/subnets/",
}

// The target is a median of 15 ms, and 50 ms for the slowest of 50, from the reply to a delete to a read that finds the record.
func BenchmarkWatchRestoresASubnet(b *testing.B) {
	eachStore(b, func(b *testing.B, store string) {
		l, _ := watchManyNodes(b, store)
		records, _ := l.get("cp1", storePrefixes[store])
		var keys []string
		for key := range records {
			keys = append(keys, key)
		}
		var times []float64
		must(b, l.client.With(l.nodes["cp1"].clientURL(), func(e etcd.Endpoint) error {
			for b.Loop() {
				// Ten losses a round, spread over an interval, so that some meet the watcher in the middle of a turn.
				for range 10 {
					time.Sleep(510 * time.Millisecond)
					took, err := timeRestore(b.Context(), e, []byte(keys[len(times)%len(keys)]))
					if err != nil {
						return err
					}
					times = append(times, took.Seconds()*1000)
				}
			}
			return nil
		}))
		reportTimes(b, "ms", times)
	})
}

func timeRestore(ctx context.Context, e etcd.Endpoint, key []byte) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := e.KV.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key}); err != nil {
		return 0, err
	}
	for deleted := time.Now(); ; time.Sleep(time.Millisecond) {
		if read, err := e.KV.Range(ctx, &pb.RangeRequest{Key: key, Serializable: true}); err != nil || len(read.Kvs) > 0 {
			return time.Since(deleted), err
		}
	}
}

func (w *watcher) metric(name string) float64 {
	w.l.Helper()
	_, metrics := w.get("/metrics")
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(metrics)
	if match == nil {
		w.l.Fatalf("%s is not among the metrics", name)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	must(w.l, err)
	return value
}

// idleWatcher is a watcher under measurement, with its readings from when that began.
type idleWatcher struct {
	*watcher
	store    string
	revision int64
	cpu      float64
	sizes    []float64
}

// The targets are under 2% of a core and 200 MB, with neither memory nor the revision
// growing. A round is 12 s, in which the watchers of all stores idle side by side.
func BenchmarkIdleWatch(b *testing.B) {
	var all []*idleWatcher
	for _, store := range benchStores {
		_, w := watchManyNodes(b, store)
		all = append(all, &idleWatcher{watcher: w, store: store})
	}
	began := time.Now()
	for _, w := range all {
		_, w.revision = w.l.get("cp1", "/test/")
		w.cpu = w.metric("process_cpu_seconds_total")
	}
	for b.Loop() {
		time.Sleep(12 * time.Second)
		for _, w := range all {
			w.sizes = append(w.sizes, w.metric("process_resident_memory_bytes")/1e6)
		}
	}
	out := table(fmt.Sprintf("An idle watcher over %d rounds", b.N))
	_, _ = fmt.Fprintln(out, "store\t% of a core\tMB, first half\tMB, second half\trevisions")
	for _, w := range all {
		_, revision := w.l.get("cp1", "/test/")
		share, half := 100*(w.metric("process_cpu_seconds_total")-w.cpu)/time.Since(began).Seconds(), (b.N+1)/2
		_, _ = fmt.Fprintf(out, "%s\t%.2f\t%.0f\t%.0f\t%d\n", w.store, share, slices.Max(w.sizes[:half]), slices.Max(w.sizes[b.N-half:]), revision-w.revision)
	}
	must(b, out.Flush())
	b.ReportMetric(0, "ns/op")
}

// The target is 0.5 s, from the save to the finished step.
func BenchmarkWatchActsOnASavedFile(b *testing.B) {
	l := withWorkers(newLab(b, 3), 1)
	w := l.watch(report.RoleActive)
	var times []float64
	for b.Loop() {
		workers := len(times) + 2
		l.withSubnets("openshift4", workers)
		saved := time.Now()
		l.write()
		times = append(times, w.await(report.Done, fmt.Sprint("subnet.allocate w", workers)).Time.Sub(saved).Seconds())
		l.awaitUnlocked()
	}
	reportTimes(b, "s", times)
}

// The target is 2 s, from the push and its SIGHUP to the removal. The learner's ports accept connections and answer none.
func BenchmarkACommitWithdrawsAHangingJoin(b *testing.B) {
	r := newLab(b, 3).repository()
	r.workers(1)
	r.change(0, "apply")
	w := r.follow(report.RoleActive)
	var times []float64
	for b.Loop() {
		r.stallJoin("cp4")
		for _, port := range []int{r.nodes["cp4"].client, r.nodes["cp4"].peer} {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			must(b, err)
			b.Cleanup(func() { _ = listener.Close() })
		}
		r.workers(1)
		w.signal(syscall.SIGHUP)
		w.await(report.Waiting, "etcd.start cp4")
		r.retire("cp4")
		r.workers(1)
		pushed := time.Now()
		w.signal(syscall.SIGHUP)
		times = append(times, w.await(report.Done, "member.remove cp4").Time.Sub(pushed).Seconds())
		w.await(report.Done, "etcd.clear cp4")
	}
	reportTimes(b, "s", times)
}

// The target is 15 s, from kill -9 until the other watcher acts.
func BenchmarkTakeover(b *testing.B) {
	l := newLab(b, 3)
	l.run(0, "apply", "--yes")
	hosts := [][]string{nil, l.secondHost()}
	active := l.watch(report.RoleActive)
	var times []float64
	for b.Loop() {
		standby := l.watch(report.RoleStandby, hosts[(len(times)+1)%2]...)
		killed := time.Now()
		active.kill()
		times, active = append(times, standby.await(report.Started, "watch.active").Time.Sub(killed).Seconds()), standby
	}
	reportTimes(b, "s", times)
}
