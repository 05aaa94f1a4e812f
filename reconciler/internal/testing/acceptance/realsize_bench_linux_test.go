package acceptance

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"crypto/rand"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
)

// farAway is the round-trip time between the management host and the members' hosts.
const farAway = 50 * time.Millisecond

const hostsEtcd = "/usr/local/bin/etcd"

// largeLab is a lab on test hosts that have etcd 3.6.
func largeLab(b *testing.B, hosts int, members ...string) hostLab {
	l := labOn(b, withoutEtcd(testhosts.Up(b, hosts)), members...)
	for _, h := range l.group.Hosts {
		h.Install(etcdtest.Binary(b, "3.6"), hostsEtcd)
	}
	l.hosts += fmt.Sprintf("\netcd: {binary: %q, settings: \"quota-backend-bytes\": 8000000000}", hostsEtcd)
	return l
}

// Five members with TLS are read from 50 ms away. The targets are 1 s for status and for an empty plan, and 3 s for status while a host is off.
// The runbook asks etcdctl for the members' status and health, and then all hosts at once for their unit and their free space.
func BenchmarkRealSizeReading(b *testing.B) {
	l := largeLab(b, 5, "h1", "h2", "h3", "h4", "h5")
	files := l.withIssuer().files
	l.run(0, "apply", "--yes")
	l.outOfLead("h5")
	l.group.Delay(farAway)
	r := newRunbook(l.lab, nil)
	r.sshConfig = l.group.SSHConfigFile
	cert, key := l.save("client.crt", l.host("h1").ReadFile("/etc/etcd/pki/peer.crt")), l.save("client.key", l.host("h1").ReadFile("/etc/etcd/pki/peer.key"))
	runbook := func() {
		for _, question := range []string{"status", "health"} {
			out := l.finish(l.process(r.etcdctl, r.endpoints(l.wanted()), "--cacert", files.CertFile, "--cert", cert, "--key", key, "endpoint", question))
			l.mentions(out.stdout, l.nodes["h1"].clientURL())
		}
		var asking sync.WaitGroup
		for _, name := range l.wanted() {
			asking.Go(func() { _ = r.ssh(name, "systemctl is-active etcd; df /var/lib/etcd").Run() })
		}
		asking.Wait()
	}
	times, rounds := map[string][]float64{}, 0
	timed := func(unit string, work func()) {
		began := time.Now()
		work()
		times[unit] = append(times[unit], time.Since(began).Seconds())
	}
	// This resolves the hosts' hardware addresses, which a routed link would not have to.
	l.run(0, "status")
	for ; b.Loop(); rounds++ {
		timed("s/status", func() { l.run(0, "status") })
		timed("s/plan", func() { l.run(0, "plan") })
		timed("s/runbook", runbook)
	}
	l.host("h5").Off()
	for range rounds {
		timed("s/status-host-off", func() { l.mentions(l.run(3, "status").stdout, "4 of 5 voters") })
	}
	timed("s/runbook-host-off", runbook)
	b.ReportMetric(0, "ns/op")
	for unit, all := range times {
		b.ReportMetric(median(all), unit)
		b.Logf("%s: %s", unit, spread("%.2f", all))
	}
}

// fill writes values of 8 kB until the member's database has that size.
func (l *lab) fill(name string, size int64) {
	for i := 0; l.statusOf(name).DbSize < size; {
		var txn pb.TxnRequest
		for ; len(txn.Success) < 128; i++ {
			put := &pb.PutRequest{Key: fmt.Appendf(nil, "/large/%07d", i), Value: make([]byte, 8000)}
			_, _ = rand.Read(put.Value)
			txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
		}
		l.call(name, func(ctx context.Context, e etcd.Endpoint) error {
			_, err := e.KV.Txn(ctx, &txn)
			return err
		})
	}
}

// outliveTheLog writes until etcd 3.6 has dropped the start of its log. A member that joins then gets a snapshot, as in any cluster that is in use.
func (l *lab) outliveTheLog(name string) {
	must(l, l.client.With(l.nodes[name].clientURL(), func(e etcd.Endpoint) error {
		var writers errgroup.Group
		writers.SetLimit(64)
		for range 11_000 {
			writers.Go(func() error {
				_, err := e.KV.Put(l.Context(), &pb.PutRequest{Key: []byte("/small")})
				return err
			})
		}
		return writers.Wait()
	}))
}

// replacement is what one replacement of a member has cost.
type replacement struct {
	// transfer is the time from the start of the new etcd to its first answer.
	seconds, transfer, stall, slowest float64
	failed                            int
}

// replaceByTurns has the spare host take the place of the leader, under 1,000 writes a second, or of a follower whose host is off.
func (l hostLab) replaceByTurns(leader bool, carryOut func(scenario)) (cost replacement) {
	members := l.wanted()
	spare := l.group.Hosts[slices.IndexFunc(l.group.Hosts, func(h *testhosts.Host) bool { return !slices.Contains(members, h.Name) })].Name
	old := members[slices.IndexFunc(members, func(name string) bool {
		status := l.statusOf(name)
		return (status.Leader == status.GetHeader().GetMemberId()) == leader
	})]
	s := scenario{stay: slices.DeleteFunc(members, func(name string) bool { return name == old }), join: []string{spare}, dead: []string{old}}
	var load *steadyWrites
	time.Sleep(linksSettle)
	if leader {
		s.leave, s.dead, load = s.dead, nil, l.writeSteadily(fmt.Sprint("/load/", time.Now().Unix(), "/"), s.stay, time.Millisecond)
		time.Sleep(loadMargin)
	} else {
		l.host(old).Off()
	}
	l.retire(old)
	l.declare(spare)
	var timing sync.WaitGroup
	timing.Go(func() { cost.transfer = l.timeTheTransfer(spare).Seconds() })
	began := time.Now()
	carryOut(s)
	cost.seconds = time.Since(began).Seconds()
	timing.Wait()
	if leader {
		load.end(l)
		load.done.Wait()
		cost.stall, cost.slowest, cost.failed = load.longestStall().Seconds()*1000, load.slowest.Seconds()*1000, load.failed
		// These times show, beside apply's own lines, which step has stalled the writes.
		for i := 1; i < len(load.times); i++ {
			if gap := load.times[i].Sub(load.times[i-1]); gap > 100*time.Millisecond {
				fmt.Println(load.times[i-1].Format("15:04:05.0"), "writes stalled for", gap.Round(time.Millisecond))
			}
		}
		l.hasEveryWrite(spare, "/load/", load)
	} else {
		l.boot(old)
	}
	l.hasTheWantedVoters()
	return cost
}

// timeTheTransfer returns the time from the moment at which the member's client port opens to the member's first answer.
func (l *lab) timeTheTransfer(name string) time.Duration {
	url := l.nodes[name].clientURL()
	var opened time.Time
	for ; l.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
		asked := time.Now()
		err := l.client.With(url, func(e etcd.Endpoint) error {
			_, err := e.Status(l.Context())
			return err
		})
		if opened.IsZero() && (err == nil || etcd.Explain(err) != etcd.Closed) {
			opened = asked
		}
		if err == nil {
			break
		}
	}
	return time.Since(opened)
}

// Members with 2 GB are replaced over SSH, from next door and from 50 ms away. Quorate has all its rounds first, and the runbook then has as many on the same cluster.
// The targets are 1.1 times etcd's own transfer for a dead member, and for the leader no failed write and a stall of at most 100 ms.
// QUORATE_TEST_BYTES sets another size.
func BenchmarkRealSizeReplacement(b *testing.B) {
	size, _ := strconv.ParseInt(os.Getenv("QUORATE_TEST_BYTES"), 10, 64)
	l := largeLab(b, 4, "h1")
	l.hosts += "\netcd: insecure: true"
	l.run(0, "apply", "--yes")
	l.fill("h1", cmp.Or(size, 2e9))
	l.outliveTheLog("h1")
	l.declare("h2")
	l.declare("h3")
	l.run(0, "apply", "--yes")

	costs, rounds := map[string][]replacement{}, 0
	round := func(by string, carryOut func(scenario), tidy func()) {
		for _, roundTrip := range []time.Duration{0, farAway} {
			end := func() {}
			if roundTrip > 0 {
				end = l.group.Delay(roundTrip)
			}
			for i, whom := range []string{"a dead member", "the leader"} {
				row := fmt.Sprintf("%s\t%02d\t%s", whom, roundTrip.Milliseconds(), by)
				costs[row] = append(costs[row], l.replaceByTurns(i == 1, carryOut))
				tidy()
				for name, n := range l.nodes {
					if n.state == "absent" {
						l.host(name).Run("systemctl disable --now etcd by-hand || true; rm -rf /var/lib/etcd/member /var/lib/etcd.quarantine /var/lib/etcd.removed")
						delete(l.nodes, name)
					}
				}
			}
			end()
		}
	}
	for ; b.Loop(); rounds++ {
		// A host that is off cannot be cleaned, which apply reports with the exit code 3.
		round("quorate", func(s scenario) { fmt.Println(l.run(3*len(s.dead), "apply", "--yes")) }, func() {
			l.run(0, "apply", "--yes")
			must(b, os.RemoveAll(filepath.Join(l.state, "snapshots")))
		})
	}
	r := newRunbook(l.lab, []string{hostsEtcd, "--quota-backend-bytes", "8000000000"})
	r.sshConfig = l.group.SSHConfigFile
	for range rounds {
		round("runbook", r.carryOut, func() {})
	}

	out := table(fmt.Sprintf("Replacing a member of three: median (least to most) of %d rounds", rounds))
	_, _ = fmt.Fprintln(out, "replace\tms away\tby\tseconds\tetcd's transfer\tlongest stall, ms\tslowest write, ms\tfailed writes")
	for _, row := range slices.Sorted(maps.Keys(costs)) {
		var seconds, transfers, stalls, slowest []float64
		failed := 0
		for _, c := range costs[row] {
			seconds, transfers, failed = append(seconds, c.seconds), append(transfers, c.transfer), failed+c.failed
			if c.stall > 0 {
				stalls, slowest = append(stalls, c.stall), append(slowest, c.slowest)
			}
		}
		_, _ = fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\t%d\n", row, spread("%.1f", seconds), spread("%.1f", transfers), spread("%.0f", stalls), spread("%.0f", slowest), failed)
	}
	must(b, out.Flush())
	b.ReportMetric(0, "ns/op")
}
