package clients

import (
	"maps"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Leaves reports whether the files take away the endpoint at which the member serves: by retiring it, or by moving it.
// A member that is replaced at its own address leaves no client behind.
func Leaves(cl *cluster.Cluster, x *cluster.Member) bool {
	if x.Fate == cluster.Held || !x.Started() || slices.ContainsFunc(cl.Specs, func(s *cluster.Spec) bool { return s.KeepsEndpointOf(x.Member) }) {
		return false
	}
	if x.Fate == cluster.Retired {
		return true
	}
	// A member loses no connection if it only announces another name, or if its old address has stopped working already.
	keepsListener := x.DataDir != nil && world.Overlap(world.Member{ClientURLs: x.DataDir.Host.ListenClientURLs()}.Endpoints(), x.Spec.Etcd.ListenClientURLs)
	return !keepsListener && slices.ContainsFunc(cl.Observed.Clients, func(a world.ClientAnswer) bool {
		return a.Member == x.ID && slices.Contains(x.ClientURLs, a.URL)
	})
}

// staying returns the serving voters whose endpoints the files keep.
func staying(cl *cluster.Cluster) []*cluster.Member {
	return world.Filter(cl.ServingVoters(), func(x *cluster.Member) bool { return !Leaves(cl, x) })
}

// isLastOfItsAge reports whether every member that stays is younger than x. Whoever was given the endpoint of x was also given
// those of the members that were there at the time, and can be assumed to know no others.
func isLastOfItsAge(cl *cluster.Cluster, x *cluster.Member) bool {
	ages := cohorts(cl)
	return !slices.ContainsFunc(staying(cl), func(y *cluster.Member) bool { return world.CohortOf(ages, y.Member) <= world.CohortOf(ages, x.Member) })
}

// cohorts returns the remembered ages of the endpoints. If none is remembered, the members that Quorate last saw are all of one age.
func cohorts(cl *cluster.Cluster) map[string]int {
	memory := cl.Observed.Memory
	if len(memory.Clients.Cohorts) > 0 {
		return memory.Clients.Cohorts
	}
	roster := memory.Roster
	if len(roster) == 0 && cl.Identity != nil {
		roster = cl.Roster()
	}
	ages := map[string]int{}
	for _, m := range roster {
		for _, endpoint := range m.Endpoints() {
			if !m.Learner && m.Started() {
				ages[endpoint] = 0
			}
		}
	}
	return ages
}

// Remember brings the memory of clients up to date. It must run before any prediction.
func Remember(cl *cluster.Cluster) world.ClientMemory {
	was := cl.Observed.Memory
	if was.Clients.OwnsTrust = was.Clients.OwnsTrust || cl.Identity != nil && cl.OwnsTrust(); !cl.Quorum {
		return was.Clients
	}
	// An acceptance ends with its member, and when the files keep the member after all. A member that is missing from the files may yet be pruned.
	next := world.ClientMemory{Accepted: world.Filter(was.Clients.Accepted, func(id world.MemberID) bool {
		x := cl.MemberByID(id)
		return x != nil && (x.Fate == cluster.Held || Leaves(cl, x))
	})}
	next.Cutoffs, next.OwnsTrust = rememberCutoffs(cl), was.Clients.OwnsTrust
	switch {
	// The members of a founding, and those that a recovery brings back, are of one age although they start one after another.
	case len(was.Clients.Cohorts) == 0 && (was.Operation.Is(world.Bootstrapping) || was.Recovery != nil):
	case isSettled(cl):
		next.Cohorts = renumbered(cl)
	default:
		if ages := cohorts(cl); len(ages) > 0 {
			next.Cohorts = ages
		}
	}
	return next
}

// isSettled reports whether every wanted node has its voter, and no endpoint is still to go.
func isSettled(cl *cluster.Cluster) bool {
	return !slices.ContainsFunc(cl.Members, func(x *cluster.Member) bool { return Leaves(cl, x) }) &&
		!slices.ContainsFunc(cl.Wanted(), func(s *cluster.Spec) bool { return s.Member == nil || s.Member.Learner || !s.Member.Started() })
}

// renumbered closes the newest cohort, and forgets the endpoints that are gone. It returns nil if all that are left are of one age.
func renumbered(cl *cluster.Cluster) map[string]int {
	was, ages := cohorts(cl), map[string]int{}
	for _, x := range world.Filter(cl.Voters(), func(x *cluster.Member) bool { return x.Started() }) {
		for _, endpoint := range x.Endpoints() {
			ages[endpoint] = world.CohortOf(was, x.Member)
		}
	}
	distinct := slices.Compact(slices.Sorted(maps.Values(ages)))
	if len(distinct) < 2 {
		return nil
	}
	for endpoint, cohort := range ages {
		ages[endpoint] = slices.Index(distinct, cohort)
	}
	return ages
}
