// Package preflight answers whether a node's etcd could be started as the files say: with that program, those
// settings and those certificates.
package preflight

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// quotaProblem refuses to lower a quota below the size of the database. The member would serve, and its first write would raise NOSPACE for
// the whole cluster.
func quotaProblem(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	if s.HostSpec.Runner == schema.RunnerExternal || s.HostSpec.Runner == schema.RunnerStaticPod && s.Etcd.Settings[cluster.QuotaFlag] == "" {
		// A manifest keeps the flags that the files do not mention.
		return nil
	}
	var had, size int64
	for _, x := range cl.Members {
		had = max(had, x.Quota())
	}
	for _, a := range cl.Observed.Clients {
		if cl.Identity != nil && a.Cluster == cl.Identity.ID {
			size = max(size, a.DBSize)
		}
	}
	if s.Member != nil {
		had = cmp.Or(s.Member.Quota(), had)
	}
	want := cluster.QuotaIn(s.Etcd.Settings)
	if want >= had || want > size {
		return nil
	}
	return &world.Problem{
		Code: world.SettingRefused, Node: s.Node,
		Message: fmt.Sprintf("the member's %s would fall to %s, and the database has %s, so etcd would refuse all writes", cluster.QuotaFlag, world.Bytes(want), world.Bytes(size)),
		Remedy:  fmt.Sprintf("Set %s in etcd.settings to well above %d, or first compact and defragment the database.", cluster.QuotaFlag, size),
	}
}

// leastWriteLimits are what Quorate's own writes need.
var leastWriteLimits = map[string]uint64{"max-request-bytes": 512 << 10, "max-txn-ops": 128}

// writeLimitProblem refuses a limit with which the member would fail its test write. A member that has that limit already can still be started.
func writeLimitProblem(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	for _, name := range []string{"max-request-bytes", "max-txn-ops"} {
		value, err := strconv.ParseUint(s.Etcd.Settings[name], 0, 64)
		if err != nil || value >= leastWriteLimits[name] || s.HostSpec.Runner == schema.RunnerExternal {
			continue
		}
		if x := s.Member; x != nil && x.DataDir != nil {
			if config, known := cl.Current(x); known && config.Settings[name] == s.Etcd.Settings[name] || !known && x.Started() {
				continue
			}
		}
		return world.NewProblem(world.SettingRefused, s.Node, fmt.Sprintf("a %s of %d is too small for Quorate's own writes", name, value),
			fmt.Sprintf("Set %s in etcd.settings to at least %d, or take the setting out to use etcd's default.", name, leastWriteLimits[name]))
	}
	return nil
}

// LaunchProblem returns why the node's etcd cannot be started as declared, or nil.
func LaunchProblem(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	if problem := BinaryProblem(cl, s); problem != nil {
		return problem
	}
	return cmp.Or(HostProblem(cl, s), twiceProblem(s), SettingsProblem(s, s.Etcd.Settings), quotaProblem(cl, s), writeLimitProblem(cl, s))
}

// ComebackProblem returns why a running member could not be started again if it were stopped now, or nil.
func ComebackProblem(cl *cluster.Cluster, x *cluster.Member) *world.Problem {
	if x.OpenFiles() != nil {
		return new(OpenDataProblem(cl, x))
	}
	return LaunchProblem(cl, x.Spec)
}

// HostProblem returns what the node's host has that would make any start by Quorate fail, or nil.
// It reads the observation, since no step of the forecast removes such an obstacle.
func HostProblem(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	obstacle := cl.Observed.Hosts[s.HostSpec.Key()].Unstartable
	if !guard.Forbids("nothing is stopped that cannot be started", obstacle != nil) {
		return nil
	}
	return &world.Problem{Code: world.MemberUnstartable, Node: s.Node, Message: "Quorate cannot start etcd on this node's host: " + obstacle.Cause, Remedy: obstacle.Remedy}
}

// OpenDataProblem describes a member whose files were deleted under its etcd, with the remedy.
func OpenDataProblem(cl *cluster.Cluster, x *cluster.Member) world.Problem {
	problem := cl.Rescue(x)
	problem.Message = x.Deletion() + ", so this member's copy of the data is lost when its etcd stops"
	const keepRunning = "Do not stop or restart that etcd by hand. "
	switch {
	case cl.Quorum && (cl.CanPutBack(x) || cl.OthersHaveData(x)):
		problem.Remedy = keepRunning + fmt.Sprintf("Run %s, which repairs the member, and fix any problem that the run reports.", cl.Command("apply"))
	case x.DataDir.PutsBack() && !x.DataDir.RunExternally():
		problem.Remedy = keepRunning + fmt.Sprintf("%s and %s copy the files back before they stop the member.", cl.Command("stop"), cl.Command("recover"))
	}
	return problem
}
