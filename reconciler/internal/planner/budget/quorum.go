package budget

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// EndMaintenance is the remedy for whatever a node in maintenance holds up.
const EndMaintenance = `When the maintenance is over, take state: "maintenance" out of the files.`

// BringBack is the remedy for whatever waits for members that are down. Members in maintenance are down on purpose, and are not to be retired.
func BringBack(nodes string, inMaintenance bool) string {
	if inMaintenance {
		return fmt.Sprintf("Wait until the maintenance of %s is over and etcd serves there again.", nodes)
	}
	return fmt.Sprintf(`Bring back %s. If a member will not return, retire it by giving its node state: "absent".`, nodes)
}

// Tolerance is how many more voters can fail. It counts only voters that serve and that all reach each other.
func (b Budget) Tolerance() int {
	return max(0, connected(b.where(func(x Member) bool { return x.Serving }))-world.Quorum(b.voters()))
}

// keepsQuorum is the gate's first question: do the other members hold a quorum without these?
func (b Budget) keepsQuorum(g Grant) *Refusal {
	d, voters := g.disruption, b.voters()
	hit := len(b.where(func(x Member) bool { return d.hits(x) && !x.Learner }))
	switch {
	case d.Kind == Defragment:
		// A defragmentation is never urgent, and nobody can tell how long it takes.
		if away := b.where(func(x Member) bool { return !x.Serving || x.Maintenance }); len(away) > 0 {
			return refuse(KeepsQuorum, world.QuorumAtRisk, "these members are not serving voters, or are in maintenance: "+nodes(away), fmt.Sprintf("Bring every member into service. Quorate then defragments %s.", d.Node))
		}
	// A rollback gives the member the peer URL at which it listens already.
	case d.Kind == Readdress && d.Undoes:
		return nil
	case d.Kind == Readdress:
		return b.keepsAnAddress(d)
	case d.Kind == Remove:
		voters -= hit
	}
	// New certificates stop no process, and with one or two voters no renewal could ever have a quorum to spare.
	if g.downtime || hit == 0 && d.Kind != PowerOff || len(d.Members) == 0 || d.Kind == Retrust && (b.RestartMeansDowntime() || d.Expiring) {
		return nil
	}
	need, serving := world.Quorum(voters), b.where(func(x Member) bool { return x.Serving })
	rest := slices.DeleteFunc(slices.Clone(serving), d.hits)
	if guard.Forbids("the other voters hold a quorum", len(rest) < need) {
		remedy := "Grow the cluster to three voters first."
		down := b.where(func(x Member) bool { return !x.Learner && !x.Serving && !d.hits(x) })
		message := fmt.Sprintf("%s would leave %d of %s serving, and a quorum takes %d", d.doing(), len(rest), world.Count(voters, "voter"), need)
		if hit > 1 && b.voters() >= 3 {
			message, remedy = message+"; these members would be down together: "+nodes(b.where(d.hits)), "Take one host at a time, and give each member a host of its own."
		}
		if len(down) > 0 {
			message, remedy = message+"; these voters are not serving: "+nodes(down), BringBack(nodes(down), !slices.ContainsFunc(down, func(x Member) bool { return !x.Maintenance }))
		}
		return refuse(KeepsQuorum, world.QuorumAtRisk, message, remedy)
	}
	// A member in maintenance may be switched off at any moment. Taking away a member that does not serve leaves that risk as it is.
	resting := slices.DeleteFunc(slices.Clone(rest), func(x Member) bool { return !x.Maintenance })
	if guard.Forbids("a quorum does not rest on maintenance", len(resting) > 0 && len(rest)-len(resting) < need && (len(rest) < len(serving) || d.Kind == PowerOff)) {
		code := world.NodeMaintenance
		if d.Kind == PowerOff {
			code = world.QuorumAtRisk
		}
		return refuse(KeepsQuorum, code, fmt.Sprintf("%s would make the quorum depend on %s, which may go down at any time for maintenance", d.doing(), nodes(resting)), EndMaintenance)
	}
	// The rest must reach each other in both directions. Less will do only if the member that goes is itself the badly
	// connected one, since otherwise no such member could ever be repaired.
	left := connected(rest)
	if guard.Forbids("the other voters reach each other", left < need && len(rest) >= need && (left < connected(serving) || !canElect(rest, need))) {
		return unreached(d, rest, splitsQuorum)
	}
	// A removal lasts, so it must not take away the only member that could lead all of the rest.
	if guard.Forbids("a removal cuts no voter off", d.Kind == Remove && canElect(serving, len(serving)) && !canElect(rest, len(rest))) {
		return unreached(d, rest, "would cut a voter off from the leader")
	}
	return nil
}

// keepsAnAddress allows a new peer URL if the quorum holds while no peer can dial the member.
func (b Budget) keepsAnAddress(d *Disruption) *Refusal {
	serving := b.where(func(x Member) bool { return x.Serving })
	after := slices.Clone(serving)
	for i := range after {
		after[i].Unreached = slices.Concat(after[i].Unreached, d.Members)
	}
	if need := world.Quorum(b.voters()); canElect(serving, need) && !canElect(after, need) {
		return unreached(d, serving, splitsQuorum)
	}
	return nil
}

const splitsQuorum = "would leave no quorum of voters that reach each other"

func unreached(d *Disruption, members []Member, effect string) *Refusal {
	var faults []string
	for _, to := range members {
		from := slices.DeleteFunc(slices.Clone(members), func(x Member) bool { return x.ID == to.ID || x.reaches(to) })
		if len(from) > 0 {
			faults = append(faults, fmt.Sprintf("%s is not reached by %s", to.Node, nodes(from)))
		}
	}
	return refuse(KeepsQuorum, world.PeerUnreachable, fmt.Sprintf("%s %s: %s", d.doing(), effect, strings.Join(faults, "; ")),
		"Open the peer ports between those hosts, or make each node's peer URL the address at which its etcd listens.")
}

func (x Member) reaches(peer Member) bool { return !slices.Contains(x.Unreached, peer.ID) }

// connected is the size of the largest group in which every member reaches every other.
func connected(members []Member) int {
	for i, a := range members {
		for j, b := range members {
			if i != j && !a.reaches(b) {
				return max(connected(slices.Delete(slices.Clone(members), i, i+1)), connected(slices.Delete(slices.Clone(members), j, j+1)))
			}
		}
	}
	return len(members)
}

// canElect reports whether some member could lead that many. Raft's messages flow both ways as long as either side can dial the other.
func canElect(members []Member, need int) bool {
	return slices.ContainsFunc(members, func(leader Member) bool {
		votes := 0
		for _, x := range members {
			if x.ID == leader.ID || x.reaches(leader) || leader.reaches(x) {
				votes++
			}
		}
		return votes >= need
	})
}
