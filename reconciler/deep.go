package reconciler

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/planner/warn"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	sampleFor = 3 * time.Second
	// scanFor bounds the reading of the keys, which loads a member that may be in trouble already.
	scanFor     = 2 * time.Minute
	maxPrefixes = 15
)

// DeepStatus is Status with three more answers: which disk or link is slow, whether the members' hashes agree at one revision, and
// which key prefixes fill the database. The members read their whole databases for that, so it takes as long as the data is large.
func (r *Reconciler) DeepStatus(ctx context.Context) (report.Status, error) {
	observer, disconnect, err := r.connectToRead()
	if err != nil {
		return report.Status{}, err
	}
	defer disconnect()
	obs, res, glance, err := r.glance(ctx, observer)
	if err != nil {
		return report.Status{}, err
	}
	status, serving := r.statusWithWatchers(ctx, obs, res), obs.Serving(res.View.Cluster)
	r.readStores(ctx)(&status, obs)
	// The latency comes first, since the hashes and the scan slow the members down.
	began := time.Now()
	if len(serving) > 0 && !res.InDoubt {
		sample(ctx, observer, obs, &glance, sampleFor, math.MaxInt)
	}
	verdict := glance.Judge()
	if glance.Timings != nil {
		status.Latency = latencyOf(glance, verdict, time.Since(began))
	}
	c := upkeep.Compare(res.View, snapshot.Hashes(ctx, observer.Etcd, serving), r.target)
	if len(serving) > 0 {
		status.Contents = contentsOf(ctx, observer.Etcd.Marked(), verdict)
	}
	if ctx.Err() != nil {
		return report.Status{}, context.Cause(ctx)
	}
	status.Comparison = &report.Comparison{Revision: c.Revision, Agree: c.Agree, Members: convert(c.Members, memberHashOf)}
	if status.Problems = append(status.Problems, convert(c.Problems, problemOf)...); len(c.Problems) > 0 && status.Health == report.Healthy {
		status.Health = report.Degraded
	}
	t, _ := r.watchersTrail()
	t.Compared = comparison{}
	r.addVitals(&status, verdict, t, false)
	r.addCause(&status, obs, t)
	return status, nil
}

func memberHashOf(x *upkeep.Compared) report.MemberHash {
	hash := report.MemberHash{Node: x.Node, ID: x.ID.String(), Detail: x.Detail}
	if x.Hash != nil {
		hash.Hash, hash.CompactRevision = strconv.FormatUint(uint64(x.Hash.Hash), 10), x.Hash.Compacted
	}
	return hash
}

func latencyOf(glance warn.Glance, verdict warn.Verdict, took time.Duration) *report.Latency {
	latency := &report.Latency{Seconds: took.Round(time.Millisecond).Seconds(), Findings: list(glance.WhySlow())}
	for _, f := range verdict.Figures {
		m := report.MemberLatency{Node: f.Node, FsyncSeconds: f.Fsync.Mean().Seconds(), CommitSeconds: f.Commit.Mean().Seconds()}
		for _, trip := range f.RoundTrips {
			m.ToLeaderSeconds = max(trip, time.Microsecond).Seconds()
		}
		t, asked := glance.Timings[f.ID]
		switch m.Detail = t.Failure; {
		case !asked:
			m.Detail = "not measured, since the member serves no reads"
		case len(t.Proposals) > 0:
			m.ProposalSeconds = t.Proposals[len(t.Proposals)/2].Seconds()
		case t.Failure == "":
			m.Detail = "no test request was answered in time"
			latency.Findings = append(latency.Findings, fmt.Sprintf("%s answered no test request in %s.", f.Node, sampleFor))
		}
		if asked && m.Detail == "" && len(f.Last.Fsync.Buckets) == 0 {
			m.Detail = "the member's client port gave no metrics, so the disk was not measured"
		}
		latency.Members = append(latency.Members, m)
	}
	return latency
}

// contentsOf scans the serving member that can best spare the work: a follower without a warning, if there is one.
func contentsOf(ctx context.Context, client *etcd.Client, verdict warn.Verdict) *report.Contents {
	burden := func(f *warn.Figures) (n int) {
		if f.Answer.Leader == f.ID {
			n = 2
		}
		if slices.ContainsFunc(verdict.Warnings, func(p world.Problem) bool { return p.Node == f.Node && slices.Contains(timed, p.Code) }) {
			n++
		}
		return n
	}
	serving := world.Filter(verdict.Figures, func(f *warn.Figures) bool { return f.Serving && f.Answer != nil })
	if len(serving) == 0 {
		return nil
	}
	f := slices.MinFunc(serving, func(a, b *warn.Figures) int { return burden(a) - burden(b) })
	ctx, cancel := context.WithTimeout(ctx, scanFor)
	defer cancel()
	scan := observe.ScanKeys(ctx, client, f.Answer.URL)
	contents := &report.Contents{Node: f.Node, DBSize: f.Size, DBInUse: f.InUse, Prefixes: []report.Prefix{}}
	for i, use := range scan.Prefixes {
		if contents.Keys, contents.Bytes = contents.Keys+use.Keys, contents.Bytes+use.Bytes; i < maxPrefixes {
			use.Prefix = strings.ToValidUTF8(fmt.Sprintf("%.200s", use.Prefix), "\uFFFD")
			contents.Prefixes = append(contents.Prefixes, report.Prefix(use))
		}
	}
	if scan.Failure != "" {
		contents.Incomplete = fmt.Sprintf("%d of %d keys were read, in the order of their names, and then the scan ended: %s", contents.Keys, scan.Total, scan.Failure)
	}
	return contents
}
