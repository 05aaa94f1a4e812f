package acceptance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"crypto/rand"
	mathrand "math/rand/v2"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/backup/store/s3test"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// peakOf returns the most memory, in MB, that a process which still runs has had.
func (l *lab) peakOf(pid int) float64 {
	kB, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(etcdtest.ReadFile(l, fmt.Sprintf("/proc/%d/status", pid)))[1]), 64)
	must(l, err)
	return kB * 1024 / 1e6
}

// backedUpToS3 is a running cluster whose watcher would ship an encrypted change log to the server.
func backedUpToS3(b *testing.B, server *s3test.Server, members int) *lab {
	l := newLab(b, members)
	l.backUpTo(fmt.Sprintf("s3: {endpoint: %q, bucket: %q, prefix: %q, credentialsFile: %q}", server.Direct, server.Settings.Bucket, rand.Text(), server.Settings.CredentialsFile))
	l.run(0, "apply", "--yes")
	l.lead("cp1")
	return l
}

// hammer has that many clients write values of 256 bytes to the leader for that long. It waits for pace before each write, unless that is nil.
// It returns when each revision was acknowledged.
func (l *lab) hammer(clients int, duration time.Duration, pace func(n int64)) map[int64]time.Time {
	ctx, cancel := context.WithTimeout(l.Context(), duration)
	defer cancel()
	conn := l.dialPlain("cp1")
	defer func() { _ = conn.Close() }()
	kv, acknowledged := pb.NewKVClient(conn), map[int64]time.Time{}
	var mu sync.Mutex
	var count atomic.Int64
	var writing sync.WaitGroup
	for range clients {
		writing.Go(func() {
			for value := make([]byte, 256); ; {
				n := count.Add(1)
				if _, _ = rand.Read(value); pace != nil {
					pace(n)
				}
				reply, err := kv.Put(ctx, &pb.PutRequest{Key: fmt.Appendf(nil, "/load/%d", n%10_000), Value: value})
				if err != nil {
					return
				}
				mu.Lock()
				acknowledged[reply.Header.Revision] = time.Now()
				mu.Unlock()
			}
		})
	}
	writing.Wait()
	return acknowledged
}

// The watcher and every member are killed at once, at 1,000 writes a second. The target is that at most the last second is lost.
// The baseline is what the newest snapshot alone would lose.
func BenchmarkBackupLossInATotalLoss(b *testing.B) {
	server := s3test.Start(b)
	var lost, withoutLog, rates, peaks []float64
	for b.Loop() {
		l := backedUpToS3(b, server, 3)
		w := l.watch(report.RoleActive)
		w.awaitShipped()
		pids, killed := []int{w.cmd.Process.Pid, l.pid("cp1"), l.pid("cp2"), l.pid("cp3")}, make(chan time.Time, 1)
		began := time.Now()
		time.AfterFunc(5*time.Second+mathrand.N(time.Second), func() {
			peaks = append(peaks, l.peakOf(pids[0]))
			for _, pid := range pids {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			killed <- time.Now()
		})
		acknowledged := l.hammer(64, time.Minute, func(n int64) { time.Sleep(time.Until(began.Add(time.Duration(n) * time.Millisecond))) })
		end, a := <-killed, l.archive()
		span := a.Read(b.Context(), true, a.Bucket)[0].Spans(nil)[0]
		lostAfter := func(kept int64) (seconds float64) {
			for revision, at := range acknowledged {
				if revision > kept {
					seconds = max(seconds, end.Sub(at).Seconds())
				}
			}
			return seconds
		}
		lost, withoutLog = append(lost, lostAfter(span.To().Revision)), append(withoutLog, lostAfter(span.From().Revision))
		rates = append(rates, float64(len(acknowledged))/end.Sub(began).Seconds())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(lost), "s-lost")
	b.ReportMetric(slices.Max(lost), "s-lost-most")
	b.ReportMetric(median(withoutLog), "s-lost-without-log")
	b.ReportMetric(slices.Min(rates), "writes/s")
	b.ReportMetric(slices.Max(peaks), "peak-MB")
}

// The members and the clients share the first core, and the watcher and the S3 server the second. The target is 90% of the throughput without a watcher.
func BenchmarkBackupThroughput(b *testing.B) {
	const round = 4 * time.Second
	pin := func(pid int, cores string) {
		must(b, exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", cores, fmt.Sprint(pid)).Run())
	}
	// A process starts on the cores of its parent.
	defer pin(os.Getpid(), fmt.Sprint("0-", runtime.NumCPU()-1))
	pin(os.Getpid(), "1")
	server := s3test.Start(b)
	pin(os.Getpid(), "0")
	l := backedUpToS3(b, server, 3)
	var with, without, shares, peaks []float64
	for b.Loop() {
		off := float64(len(l.hammer(64, round, nil)))
		pin(os.Getpid(), "1")
		w := l.watch(report.RoleActive)
		pin(os.Getpid(), "0")
		w.awaitShipped()
		on := float64(len(l.hammer(64, round, nil)))
		w.awaitShipped()
		peaks = append(peaks, l.peakOf(w.cmd.Process.Pid))
		w.stop()
		with, without, shares = append(with, on/round.Seconds()), append(without, off/round.Seconds()), append(shares, 100*on/off)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(with), "writes/s")
	b.ReportMetric(median(without), "writes/s-without-log")
	b.ReportMetric(median(shares), "%")
	b.ReportMetric(slices.Max(peaks), "peak-MB")
}

// firstWrite returns once the member has taken a write.
func (l *lab) firstWrite(name string) {
	etcdtest.Within(l, 10*time.Minute, "the first write", func() bool {
		ctx, cancel := context.WithTimeout(l.Context(), 10*time.Second)
		defer cancel()
		return l.client.With(l.nodes[name].clientURL(), func(e etcd.Endpoint) error {
			_, err := e.KV.Put(ctx, &pb.PutRequest{Key: []byte("/first")})
			return err
		}) == nil
	})
}

// A database of 2 GB, in values of 8 KB, is recovered from a snapshot. The target is 1.5 times etcdutl's restore with etcd's start.
func BenchmarkBackupRecoverTwoGigabytes(b *testing.B) {
	etcdutl, l := etcdtest.Program(b, "etcdutl"), newLab(b, 1)
	// etcd keeps the entries since its last raft snapshot in memory.
	l.hosts += "\n" + `etcd: settings: {"quota-backend-bytes": 8000000000, "snapshot-count": 100, "snapshot-catchup-entries": 10}`
	l.run(0, "apply", "--yes")
	l.fill("cp1", 2e9)
	saved, n := l.saveSnapshot(), l.nodes["cp1"]
	var ours, theirs, peaks []float64
	for b.Loop() {
		l.kill("cp1")
		l.wipe("cp1")
		byHand, began := filepath.Join(l.root, "by hand"), time.Now()
		cluster := []string{"--name", "cp1", "--data-dir", byHand, "--initial-cluster", "cp1=" + n.peerURL(), "--initial-advertise-peer-urls", n.peerURL()}
		l.measure(l.process(etcdutl, append([]string{"snapshot", "restore", saved.Path}, cluster...)...))
		member := l.process(l.program, append([]string{"builtin-etcd", "--quota-backend-bytes", "8000000000",
			"--listen-peer-urls", n.peerURL(), "--listen-client-urls", n.clientURL(), "--advertise-client-urls", n.clientURL()}, cluster...)...)
		must(b, member.Start())
		l.firstWrite("cp1")
		theirs = append(theirs, time.Since(began).Seconds())
		_, _ = member.Process.Kill(), member.Wait()
		must(b, os.RemoveAll(byHand))

		var writing sync.WaitGroup
		began = time.Now()
		writing.Go(func() {
			l.firstWrite("cp1")
			ours = append(ours, time.Since(began).Seconds())
		})
		_, peak := l.measured("recover", "--yes", "--from-snapshot", saved.Path)
		writing.Wait()
		peaks = append(peaks, float64(peak)/1e6)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours), "s/recover")
	b.ReportMetric(median(theirs), "s/etcdutl")
	b.ReportMetric(median(ours)/median(theirs), "x-etcdutl")
	b.ReportMetric(slices.Max(peaks), "peak-MB")
}

// An encrypted log, in which every event puts a new key with 256 bytes, is replayed onto its snapshot. The target is 20,000 events a second at every length.
// The baseline sends such events to etcd, one revision after another. The memory is that of a whole recovery from the log.
func BenchmarkBackupReplay(b *testing.B) {
	const baselineTime, segmentEvents = 2 * time.Second, 5000
	for _, events := range []int64{100_000, 1_000_000} {
		b.Run(fmt.Sprint(events), func(b *testing.B) {
			l := newLab(b, 1)
			l.backUpTo("")
			l.run(0, "apply", "--yes")
			baseline := float64(len(l.hammer(1, baselineTime, nil))) / baselineTime.Seconds()
			l.saveSnapshot()
			a := l.archive()
			in := a.Stores()[0]
			base := a.Read(b.Context(), true, in)[0].Entries[0]
			log := changelog.New(world.Identity{Name: "lab", ID: base.Cluster, UID: base.UID}, base.Revision, 0, "")
			log.StartedAt = base.TakenAt
			must(b, log.Begin(b.Context(), in))
			builder := changelog.Builder{Log: &log}
			for i := int64(1); i <= events; i++ {
				pair := &mvccpb.KeyValue{Key: fmt.Appendf(nil, "/replayed/%d", i), Value: make([]byte, 256), CreateRevision: base.Revision + i, ModRevision: base.Revision + i, Version: 1}
				_, _ = rand.Read(pair.Value)
				if must(b, builder.Add(&mvccpb.Event{Kv: pair}, time.Now(), time.Now())); i%segmentEvents == 0 {
					batch := builder.Finish(0)
					content, err := a.Keys().Wrap(batch.Frames)
					must(b, err)
					must(b, store.PutBytes(b.Context(), in, log.NameOf(batch.Segment)+a.Keys().Suffix(), content))
				}
			}
			end := a.Read(b.Context(), true, in)[0].Spans(nil)[0].To()
			var rates []float64
			for b.Loop() {
				began := time.Now()
				_, err := a.Rebuild(b.Context(), end, filepath.Join(l.root, "db"), func(string) {})
				must(b, err)
				rates = append(rates, float64(events)/time.Since(began).Seconds())
			}
			_, peak := l.measured("recover", "--yes", "--at", fmt.Sprint(end.Revision))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(rates), "events/s")
			b.ReportMetric(baseline, "events/s-through-etcd")
			b.ReportMetric(float64(peak)/1e6, "peak-MB")
		})
	}
}
