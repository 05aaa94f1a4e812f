package cluster

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Successor is a sign of a cluster that a recovery has made from this cluster, and that this state folder knows nothing of.
type Successor struct {
	ID world.ClusterID
	// sign completes "cluster X ...".
	sign string
}

// SuccessorsOf finds the clusters that have the identity's UID and an ID that it does not list. A recovery leaves
// such a marker on a host before any data. Its snapshots have a revision above all that the old cluster had reached.
func (cl *Cluster) SuccessorsOf(ours *world.Identity) []Successor {
	var found []Successor
	fits := func(uid string, id world.ClusterID) bool {
		return uid != "" && uid == ours.UID && !ours.Owns(id) && !cl.Released(id)
	}
	for _, p := range cl.DataDirs {
		if marker := p.Host.Marker; marker != nil && guard.Forbids("no member is started beside a successor's host", fits(marker.UID, marker.Cluster)) {
			found = append(found, Successor{marker.Cluster, "has left its marker on the host of " + p.Node})
		}
	}
	snapshots, reached := cl.StandingSnapshots(), cl.Observed.Memory.Watermarks.Revision
	for _, s := range snapshots {
		if s.Cluster == ours.ID {
			reached = max(reached, s.Revision)
		}
	}
	for _, s := range snapshots {
		if guard.Forbids("no member is started beside a successor's snapshot", fits(s.UID, s.Cluster) && reached > 0 && s.Revision > reached) {
			found = append(found, Successor{s.Cluster, "has written the snapshot " + s.Path})
		}
	}
	return found
}

// DoubtSuccessors records a doubt if the cluster may have been recovered elsewhere. Whatever is started here would take writes beside that
// recovery's members.
func (cl *Cluster) DoubtSuccessors() {
	if len(cl.Doubts) > 0 || cl.Identity == nil {
		return
	}
	if found := cl.SuccessorsOf(cl.Identity); len(found) > 0 {
		s := found[0]
		cl.doubt(world.ClusterChanged,
			fmt.Sprintf("cluster %s may have been replaced by a recovery that this state folder has no record of: cluster %s has the same UID, and %s", cl.Identity.ID, s.ID, s.sign),
			fmt.Sprintf("Use the state folder in which the recovery was run, or run %s to go on with the newer cluster. Only if that recovery was given up, run %s.",
				cl.AcceptCommand(s.ID), cl.AcceptCommand(cl.Identity.ID)))
	}
}

// MayHaveMember is true for the data dir of a wanted node, of a member, or of a removed member that has not been cleaned up. While no membership
// is remembered, it is true for the data dir of a retired node too.
func (cl *Cluster) MayHaveMember(p *DataDir) bool {
	return p.Wanted != nil || cl.Resident(p) != nil || guard.Forbids("a removed member's host may hold a successor", p.Record != nil && p.Record.Member != 0) ||
		len(cl.Observed.Memory.Roster) == 0 && slices.ContainsFunc(cl.Specs, func(s *Spec) bool { return s.Declared && s.DataDir == p })
}

// ClustersSeen returns the clusters that answered, or have data on some host.
func (cl *Cluster) ClustersSeen() []world.ClusterID {
	var ids []world.ClusterID
	for _, s := range cl.ClusterAnswers() {
		ids = append(ids, s.Cluster)
	}
	for _, p := range cl.DataDirs {
		ids = append(ids, p.Host.Disk.Cluster)
	}
	return Without(ids, 0)
}

// Without returns the distinct IDs other than the given ID, sorted.
func Without(ids []world.ClusterID, one world.ClusterID) []world.ClusterID {
	ids = world.Filter(ids, func(id world.ClusterID) bool { return id != one })
	slices.Sort(ids)
	return slices.Compact(ids)
}

// HeldForRecovery reports whether the watchers are held by a recovery that this state folder knows nothing of.
func (cl *Cluster) HeldForRecovery() bool {
	hold := cl.Observed.Control.Stop
	return hold.On && hold.Command == world.RecoverCommand && cl.Observed.Memory.Recovery == nil && len(cl.Observed.Serving(cl.Identity.ID)) == 0
}

// doubtForRecovery keeps every other command from starting the old members.
func (cl *Cluster) doubtForRecovery() {
	message, back := "a recovery of this cluster was begun and has not finished", cl.Identity.ID
	if stored := cl.Observed.Memory.Recovery; stored != nil {
		back = stored.From
	} else {
		message = fmt.Sprintf("%s began a recovery of this cluster at %s, which has not finished", cl.Observed.Control.Stop.By, Clock(cl.Observed.Control.Stop.At))
	}
	remedy := fmt.Sprintf("Finish the recovery with %s, on the management host where it was begun.", cl.Command("recover"))
	if slices.Contains(cl.ClustersSeen(), back) {
		remedy += fmt.Sprintf(" To give up the recovery and keep what is left of the old members, run %s.", cl.AcceptCommand(back))
	}
	cl.doubt(world.RecoveryUnfinished, message, remedy+fmt.Sprintf(" To give up the data, run %s.", cl.Command("destroy")))
}
