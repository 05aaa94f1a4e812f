package cluster

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Proof asks that need voters other than the target still serve when the step runs. Members that stay, and that their peers reach, come first,
// since the leadership may be handed to the first.
func (cl *Cluster) Proof(target *Member, need int) *world.Proof {
	proof := &world.Proof{Cluster: cl.Identity.ID, Members: world.IDs(cl.Entries()), Need: need}
	if target != nil && target.Answer != nil {
		proof.Target = target.Answer.URL
	}
	witnesses := world.Filter(cl.ServingVoters(), func(x *Member) bool { return x != target && x.Answer != nil })
	broken := cl.BrokenLinks(witnesses)
	stays := func(x *Member) bool {
		return x.Fate == Kept && x.Condition != Lost && !cl.InMaintenance[x.Node] && !slices.ContainsFunc(broken, func(l Link) bool { return l.To == x })
	}
	for _, x := range slices.Concat(world.Filter(witnesses, stays), world.Filter(witnesses, func(x *Member) bool { return !stays(x) })) {
		proof.Witnesses = append(proof.Witnesses, world.Witness{ID: x.ID, URL: x.Answer.URL})
	}
	return proof
}

// Link is the connection that one member makes to the peer URL of another.
type Link struct{ From, To *Member }

// BrokenLinks returns the links among those members that do not work. The members' own reports decide, since a
// port that the management host reaches may be closed between the members, and the other way round.
func (cl *Cluster) BrokenLinks(members []*Member) (broken []Link) {
	for _, to := range members {
		misplaced := cl.Misplaced(to)
		for _, from := range members {
			if from != to && (misplaced || cl.reportsNoLink(from, to)) {
				broken = append(broken, Link{from, to})
			}
		}
	}
	return broken
}

func (cl *Cluster) reportsNoLink(from, to *Member) bool {
	switch {
	// What was reported is out of date once the forecast has restarted or moved either end.
	case from.Answer == nil || from.Foreseen || to.Foreseen || to.DataDir != nil && to.DataDir.updated:
		return false
	// A learner gives no list of members, so it is asked for its links only once it votes.
	case from.Learner:
		return false
	// etcd takes another HTTP server for a peer of an old version, and does not count that as a failure to connect.
	case cl.leadsToStranger(to):
		return true
	case from.Answer.Links == nil:
		return cl.silentToManagementHost(to)
	}
	return from.Answer.Links.Unknown != "" || slices.Contains(from.Answer.Links.Unreached, to.ID)
}

func (cl *Cluster) leadsToStranger(x *Member) bool {
	return !cl.PeerAnswers(x.PeerURLs) && slices.ContainsFunc(cl.Observed.Peers, func(a world.PeerAnswer) bool { return a.Stranger && slices.Contains(x.PeerURLs, a.URL) })
}

// Misplaced reports whether the member listens elsewhere than at the peer URL by which the cluster knows it.
// Its peers do not report that until their old connections end, but no new connection to it can succeed.
func (cl *Cluster) Misplaced(x *Member) bool {
	p := x.DataDir
	if p == nil || !x.Foreseen && cl.PeerAnswers(x.PeerURLs) {
		return false
	}
	if p.Host.Process.Managed && p.ConfiguredFor(x) {
		return !world.Overlap(p.Host.Config.PeerURLs, x.PeerURLs)
	}
	if p.updated || x.Answer == nil || cl.Content(p) != Unknown {
		return p.updated
	}
	// The host cannot be asked, but its record keeps the old peer URL until the member has answered at the new one.
	// Without a quorum no peer reports its links, so the silence at the peer URL is then enough.
	return p.Record != nil && p.Record.Member == x.ID && !world.Overlap(p.Record.PeerURLs, x.PeerURLs) || len(cl.ServedBy(cl.Identity.ID)) == 0
}

// silentToManagementHost stands in for the report of a member that has no metrics to give. It is true if
// x does not answer at its peer URL, while some other member shows that peer ports can be reached from here.
func (cl *Cluster) silentToManagementHost(x *Member) bool {
	return !cl.PeerAnswers(x.PeerURLs) && slices.ContainsFunc(cl.Members, func(o *Member) bool { return cl.PeerAnswers(o.PeerURLs) })
}

// LinkFault returns a broken link between the member and a serving voter, or nil. A link does not count against the
// member if its other end is at fault, which shows in that end having the same trouble with every other voter.
func (cl *Cluster) LinkFault(x *Member) *Link {
	peers := world.Filter(cl.ServingVoters(), func(o *Member) bool { return o != x })
	broken := cl.BrokenLinks(append(slices.Clone(peers), x))
	// everywhere reports whether the peer's link to or from each of the remaining voters is broken too.
	everywhere := func(peer *Member, linkWith func(o *Member) Link) bool {
		return len(peers) > 1 && !slices.ContainsFunc(peers, func(o *Member) bool { return o != peer && !slices.Contains(broken, linkWith(o)) })
	}
	// A member that a cold start has put at its new address cannot be reached until the cluster has been told that address.
	untold := x.Fate == Kept && x.Moved() && cl.Misplaced(x)
	for _, l := range broken {
		if l.From == x && !cl.Misplaced(l.To) && !everywhere(l.To, func(o *Member) Link { return Link{o, l.To} }) ||
			l.To == x && !untold && !everywhere(l.From, func(o *Member) Link { return Link{l.From, o} }) {
			return &l
		}
	}
	return nil
}

// linkFaultMayBeStale reports whether the member's LinkFault rests only on etcd's metric, while the member both reaches a peer and is reached by a peer.
//
// etcd marks a peer as inactive when any request to that peer fails, and as active only when a new connection is made. So a request that fails
// after the lasting connections were made leaves a working link marked as broken, until either member is restarted. A start makes that likely:
// etcd replays the peer URLs of the past from its log, and sends its first messages there.
func (cl *Cluster) linkFaultMayBeStale(x *Member) bool {
	fault := cl.LinkFault(x)
	if fault == nil || cl.Misplaced(fault.To) || cl.leadsToStranger(fault.To) || fault.From.Answer.Links == nil || fault.From.Answer.Links.Unknown != "" {
		return false
	}
	peers := world.Filter(cl.ServingVoters(), func(o *Member) bool { return o != x })
	return slices.ContainsFunc(peers, func(o *Member) bool { return len(cl.BrokenLinks([]*Member{x, o})) == 0 })
}

// String says that the link does not work.
func (l Link) String() string {
	if l.From.Answer != nil && l.From.Answer.Links != nil && l.From.Answer.Links.Unknown != "" {
		return fmt.Sprintf("%s has not said which peers it reaches: %s", l.From.Node, l.From.Answer.Links.Unknown)
	}
	return fmt.Sprintf("%s does not reach %s at its peer URL %s", l.From.Node, l.To.Node, URLs(l.To.PeerURLs))
}

// UnsettledLink describes a broken link that may only be a member's first moments after its start, or is "".
func (cl *Cluster) UnsettledLink() string {
	for _, l := range cl.BrokenLinks(cl.ServingVoters()) {
		if !cl.Misplaced(l.To) && (l.To.Fate != Kept || !l.To.Moved()) {
			return l.String()
		}
	}
	return ""
}
