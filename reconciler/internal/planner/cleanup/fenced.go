package cleanup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// logPatience is how long the quarantine of a fenced member's data waits for its log to be read from a slow host.
const logPatience = 45 * time.Second

// FollowFenced returns what to remember of the members that a recovery could not stop, and warns of the writes that they took.
// It must run before any prediction. The memory is written before a step, so the count outlasts the quarantine of the data.
func FollowFenced(plan *draft.Plan) []world.FencedMember {
	var kept []world.FencedMember
	for _, f := range fencedMembers(plan.Cluster) {
		if p := world.Find(plan.DataDirs, func(p *cluster.DataDir) bool { return holdsFenced(plan.Cluster, p, f) }); p != nil && plan.Quorum {
			f = withCount(plan.Cluster, f, p)
		}
		if f.Lost != nil {
			plan.Warnings = append(plan.Warnings, FencedProblem(plan.Cluster, f))
		}
		// A node that is neither declared nor remembered may still be declared again, with its old data.
		hostSpecs := world.Filter(plan.DataDirs, func(p *cluster.DataDir) bool { return p.Node == f.Node })
		if f.Lost != nil || len(hostSpecs) == 0 || slices.ContainsFunc(hostSpecs, func(p *cluster.DataDir) bool { return plan.Content(p).Obscure() || holdsFenced(plan.Cluster, p, f) }) {
			kept = append(kept, f)
		}
	}
	return kept
}

// fencedMembers are those that are remembered, and those of a recovery whose new cluster has just begun to serve.
func fencedMembers(cl *cluster.Cluster) []world.FencedMember {
	all, r := slices.Clone(cl.Observed.Memory.Fenced), cl.Observed.Memory.Recovery
	if r == nil || r.Source == nil || cl.Identity == nil || cl.Identity.ID == r.From {
		return all
	}
	for _, node := range r.Fenced {
		f := world.FencedMember{Node: node, Cluster: r.From}
		// A position in the log of another cluster says nothing about the log of this cluster.
		if cmp.Or(r.Source.Cluster, r.From) == r.From {
			f.Term, f.Index = r.Source.Term, r.Source.Index
		}
		if !slices.ContainsFunc(all, func(known world.FencedMember) bool { return known.Node == node && known.Cluster == r.From }) {
			all = append(all, f)
		}
	}
	return all
}

func holdsFenced(cl *cluster.Cluster, p *cluster.DataDir, f world.FencedMember) bool {
	return p.Node == f.Node && p.Host.Disk.Cluster == f.Cluster && cl.Content(p) == cluster.Removed
}

// withCount adds what the member's log shows. The log of a running member is not read, and could still grow.
func withCount(cl *cluster.Cluster, f world.FencedMember, p *cluster.DataDir) world.FencedMember {
	disk := p.Host.Disk
	lost := world.LostWrites{Member: disk.Member, DataDir: p.HostSpec.Path(p.HostSpec.DataDir)}
	if disk.Unscanned && f.UnreadSince.IsZero() {
		f.UnreadSince = cl.Observed.At
	}
	switch {
	case p.Host.Process.Running || awaitsLog(cl, f, p):
	case disk.Unscanned || disk.State != world.DiskIntact:
		f.Lost = cmp.Or(f.Lost, &lost)
	default:
		if lost.Count, lost.Exact = disk.Writes.Beyond(f.Term, f.Index); guard.Forbids("the writes of fenced members are reported", lost.Count > 0) {
			f.Lost = &lost
		} else {
			f.Lost = nil
		}
	}
	return f
}

func awaitsLog(cl *cluster.Cluster, f world.FencedMember, p *cluster.DataDir) bool {
	return p.Host.Disk.Unscanned && cl.Observed.At.Sub(cmp.Or(f.UnreadSince, cl.Observed.At)) < logPatience
}

// setAsideRemoved quarantines the data of a removed member. A fenced member is first stopped in a step of its own, so that its log is counted when it is complete.
func setAsideRemoved(plan *draft.Plan, p *cluster.DataDir) {
	fenced := fencedMembers(plan.Cluster)
	i := slices.IndexFunc(fenced, func(f world.FencedMember) bool { return holdsFenced(plan.Cluster, p, f) })
	if i < 0 {
		Quarantine(plan, p, plan.DescribeDataDir(p))
		return
	}
	f, reason := withCount(plan.Cluster, fenced[i], p), plan.DescribeDataDir(p)
	if p.Host.Process.Running {
		// The quarantine follows in the next round, in the forecast as in the run.
		if StopOldMember(plan, p, reason+", and its fenced member runs again and may take writes"); !p.Host.Process.Running {
			p.BusyRound = plan.Round
		}
		return
	}
	if f.Lost != nil {
		reason += ", and " + DescribeLost(*f.Lost)
	}
	waits, before := awaitsLog(plan.Cluster, f, p), len(plan.Steps)
	if Quarantine(plan, p, reason); waits && len(plan.Steps) > before {
		plan.Steps[before].Waiting = "for the fenced member's log to be read, which shows whether that member took writes after the recovery"
	}
}

// DescribeLost completes a sentence that begins with the data of a fenced member.
func DescribeLost(lost world.LostWrites) string {
	switch {
	case lost.Count == 0:
		return "may hold writes that the recovered cluster lacks, since its log could not be read"
	case !lost.Exact:
		return fmt.Sprintf("holds up to %s that the recovered cluster lacks", world.Count(int(lost.Count), "write"))
	}
	return fmt.Sprintf("holds %s that the recovered cluster lacks", world.Count(int(lost.Count), "write"))
}

// FencedProblem reports the writes that a fenced member took, and says where its data is.
func FencedProblem(cl *cluster.Cluster, f world.FencedMember) world.Problem {
	where := "the quarantine of " + f.Lost.DataDir
	for _, p := range cl.DataDirs {
		if kept := QuarantinedOf(f, p); holdsFenced(cl, p, f) {
			where = f.Lost.DataDir
		} else if len(kept) > 0 {
			where = p.HostSpec.Path(strings.Join(kept, " and "))
		}
	}
	return world.Problem{
		Code: world.FencedWrites, Node: f.Node,
		Message: fmt.Sprintf("the data of fenced member %s of the old cluster %s %s; the data is in %s", f.Lost.Member, f.Cluster, DescribeLost(*f.Lost), where),
		Remedy: fmt.Sprintf("Clients may have been told that these writes succeeded. To read them, start etcd on a copy of that data with --force-new-cluster, on ports that no client uses. "+
			"When you have what you need, run %s.", cl.Command("accept", "--lost-writes", world.ShellWord(f.Node))),
	}
}

// QuarantinedOf returns the folders at the data dir that hold the fenced member's lost writes. Their names have the member's ID.
func QuarantinedOf(f world.FencedMember, p *cluster.DataDir) []string {
	return world.Filter(p.Host.Quarantined, func(path string) bool { return f.Lost != nil && strings.Contains(path, "-"+f.Lost.Member.String()) })
}

// StopOldMember stops the etcd at the data dir for good, and leaves its data.
func StopOldMember(plan *draft.Plan, p *cluster.DataDir, reason string) {
	disk := p.Host.Disk
	clean(plan, p, world.Step{Action: world.EtcdClear, NeedsConsent: true, Reason: reason})
	p.Host.Disk = disk
}
