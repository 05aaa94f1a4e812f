package preflight

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// The supported versions of etcd, by the number after "3.".
const (
	OldestMinor = 4
	NewestMinor = 7
	// oldestDowngrade is the oldest version that a cluster can be taken back to.
	oldestDowngrade = 5
)

// ClusterMinor is the minor version of the oldest member, or of the oldest binary in a cluster that is yet to be founded. It is 0 when
// unknown.
func ClusterMinor(cl *cluster.Cluster) int {
	oldest := 0
	note := func(version string) {
		if n := world.Minor(version); n != 0 && (oldest == 0 || n < oldest) {
			oldest = n
		}
	}
	for _, x := range cl.Members {
		note(cl.HiddenFounderVersion(x))
		if note(x.Version); x.Version == "" && x.DataDir != nil && cl.Holds(x.DataDir, x) {
			note(x.DataDir.Host.Disk.Version)
			// A founder that waits for the others has told nobody its version, and not every log records one.
			if x.DataDir.ConfiguredFor(x) && (x.DataDir.Runs(x) || x.DataDir.Host.Disk.Version == "") {
				note(x.DataDir.Host.Config.Version)
			}
		}
	}
	if cl.Identity == nil {
		for _, s := range cl.Wanted() {
			note(s.Binary.Version)
		}
	}
	return oldest
}

// BinaryProblem returns why the node's etcd must not be started, or nil.
func BinaryProblem(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	if problem := VersionProblem(cl, s); problem != nil || !s.Uninstalled {
		return problem
	}
	if problem := cl.InstallProblem(s); problem != nil {
		return problem
	}
	return world.NewProblem(world.BinaryUnusable, s.Node, fmt.Sprintf("etcd %s is not installed in %s", s.Binary.Version, s.HostSpec.Path(s.ReleaseFolder())),
		fmt.Sprintf("If a problem is reported for the step etcd.install of %s, fix that problem. Then run %s.", s.Node, cl.Command("apply")))
}

// VersionProblem is BinaryProblem for a program that may have yet to be installed. etcd
// itself does not refuse a skipped version, and may then damage its data.
func VersionProblem(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	binary := s.Binary
	problem := world.Problem{Code: world.BinaryUnusable, Node: s.Node}
	field := s.ProgramField()
	if s.HostSpec.Runner == schema.RunnerStaticPod {
		field = "image"
	}
	program := func() string { return strings.TrimSpace("etcd " + field + " " + s.Program()) }
	switch own, clusterAt := world.Minor(binary.Version), ClusterMinor(cl); {
	case binary.Unusable != "":
		problem.Message = fmt.Sprintf("%s cannot be run: %s", program(), binary.Unusable)
		problem.Remedy = cmp.Or(binary.Remedy, fmt.Sprintf("Make that program runnable on the host of %s, or correct etcd.%s.", s.Node, field))
	case binary.Version == "":
		return nil
	// The members of a cluster that is older than Quorate supports are still started with the version that they have.
	case own == clusterAt && own != 0:
		return upgradeProblem(cl, s, field)
	case own < OldestMinor || own > NewestMinor:
		problem.Message = fmt.Sprintf("%s is version %s, which Quorate does not support", program(), binary.Version)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd from 3.%d to 3.%d.", field, OldestMinor, NewestMinor)
	case clusterAt != 0 && (own < clusterAt || own > clusterAt+1) && cl.Operation.Is(world.Recovering):
		problem.Message = fmt.Sprintf("%s is version %s, but the data to recover from is that of etcd 3.%d", program(), binary.Version, clusterAt)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd 3.%d until the cluster is recovered, or name another snapshot.", field, clusterAt)
	case clusterAt != 0 && own < clusterAt && own != DowngradeMinor(cl):
		problem.Message = fmt.Sprintf("%s is version %s, but the cluster is at 3.%d, and no downgrade to the older version has been prepared", program(), binary.Version, clusterAt)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd 3.%d.", field, clusterAt)
		if clusterAt > oldestDowngrade {
			problem.Remedy += fmt.Sprintf(" To go back, which takes one minor version at a time, first run %s while every member serves.",
				cl.Etcdctl().Command("downgrade", "enable", fmt.Sprintf("3.%d", clusterAt-1)))
		}
	case clusterAt != 0 && guard.Forbids("no version is skipped", own > clusterAt+1):
		problem.Message = fmt.Sprintf("%s is version %s, but the cluster is at 3.%d, and a member may run only the cluster's minor version or the next one",
			program(), binary.Version, clusterAt)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd 3.%d. To upgrade, set it to a 3.%d, and go further only when every member runs that version.", field, clusterAt, clusterAt+1)
	default:
		return upgradeProblem(cl, s, field)
	}
	return new(problem)
}

// DowngradeMinor is the version that a person has had etcd prepare to go back to, or 0.
func DowngradeMinor(cl *cluster.Cluster) int {
	for _, x := range cl.Members {
		if x.Answer != nil && x.Answer.Downgrade != "" {
			return world.Minor(x.Answer.Downgrade)
		}
	}
	return 0
}
