package cluster

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// evidence is why a member may belong to a node. Each kind outweighs all weaker kinds together.
type evidence int

const (
	sameName evidence = 1 << iota
	samePeerURL
	remembered
	onDisk
)

type claim struct {
	member   *Member
	spec     *Spec
	evidence evidence
}

// match pairs members with member specs, the strongest evidence first, and finds each member's data dir.
func (cl *Cluster) match() {
	var claims []claim
	for _, x := range cl.Members {
		recorded := cl.recordedDataDir(x)
		for _, s := range cl.Specs {
			if e := cl.weigh(x, s, recorded); e != 0 {
				claims = append(claims, claim{x, s, e})
			}
		}
	}
	// The ID breaks ties, so that the match does not depend on the order in which the members were listed.
	slices.SortStableFunc(claims, func(a, b claim) int {
		return cmp.Or(cmp.Compare(b.evidence, a.evidence), cmp.Compare(a.member.ID, b.member.ID))
	})

	rivals := map[*Spec]*Member{}
	for i, c := range claims {
		if c.member.Spec != nil || c.spec.Member != nil || c.member.Problem != nil {
			continue
		}
		c.member.Spec, c.spec.Member = c.spec, c.member
		for _, other := range claims[i+1:] {
			if guard.Forbids("an ambiguous match blocks", cl.contradicts(c, other, claims)) {
				c.spec.Disputed, other.spec.Disputed = true, true
				rivals[c.spec], rivals[other.spec] = c.member, other.member
				for _, x := range []*Member{c.member, other.member} {
					x.Problem = cl.ambiguity(c, other)
				}
			}
		}
	}

	// Moving or pruning another member that fits a disputed node would settle the dispute by accident.
	for _, c := range claims {
		x := c.member
		if rival := rivals[c.spec]; rival != nil && x.Problem == nil && (x.Spec == nil || x.Spec == c.spec && c.evidence == onDisk) {
			x.Problem = &world.Problem{
				Code: world.MemberAmbiguous, Node: c.spec.Node, Remedy: ownAddressAndDataDir,
				Message: fmt.Sprintf("member %s (%s) could belong to this node, and so could member %s", x.ID, URLs(x.PeerURLs), rival.ID),
			}
		}
	}

	for _, x := range cl.Members {
		recorded := cl.recordedDataDir(x)
		x.DataDir = cl.dataDirOf(x, recorded)
		switch {
		case x.Spec != nil:
			x.Node = x.Spec.Node
		case recorded != nil:
			x.Node = recorded.Record.Node
		default:
			x.Node = cmp.Or(x.Name, x.ID.String())
		}
	}
}

func (cl *Cluster) weigh(x *Member, s *Spec, recorded *DataDir) evidence {
	var e evidence
	if x.Name == s.Etcd.Name {
		e |= sameName
	}
	if recorded != nil && recorded.Record.Node == s.Node {
		e |= remembered
	}
	// Addresses and data dirs are reused. So a retired node that merely has a member's address or data dir does not retire a member that is known
	// to be another node's, nor the learner that has come to take them over.
	if !s.Wanted && e == 0 && (recorded != nil || !s.Declared && s.DataDir == nil || x.Learner && cl.atWantedURL(x.PeerURLs[0])) {
		return 0
	}
	// Without a record, only its host tells that a node which has been given a new address had the member's address until now.
	hadAddress := recorded == nil && x.Name == s.Etcd.Name && s.DataDir != nil && s.DataDir.ConfiguredFor(x)
	// A member that joins while TLS is being turned on has the node's peer URL with http.
	if hadAddress || world.Overlap(x.PeerURLs, s.Etcd.PeerURLs) || slices.ContainsFunc(s.Etcd.PeerURLs, world.IsSecure) && world.Overlap(x.PeerURLs, world.AsPlain(s.Etcd.PeerURLs)) {
		e |= samePeerURL
	}
	if s.DataDir != nil && cl.Holds(s.DataDir, x) {
		e |= onDisk
	}
	// A node with another name and another data dir has only taken over the address.
	if e == samePeerURL && recorded != nil && recorded != s.DataDir {
		return 0
	}
	// A retired node that only has the member's address does not retire a member that has the name of a wanted node.
	if e == samePeerURL && !s.Wanted && slices.ContainsFunc(cl.Specs, func(o *Spec) bool { return o.Wanted && o.Etcd.Name == x.Name }) {
		return 0
	}
	return e
}

// contradicts reports whether a weaker or equal claim makes the claim c unsafe to act on.
func (cl *Cluster) contradicts(c, other claim, all []claim) bool {
	switch {
	// A member spec is still open if it is taken only by an ambiguous match, or only on the word of its data dir.
	case other.member == c.member && (other.spec.Member == nil || other.spec.Disputed || slices.Contains(all, claim{other.spec.Member, other.spec, onDisk})):
		tie := other.evidence == c.evidence && (c.spec.Wanted || other.spec.Wanted)
		// If only the disk speaks for this node, and the name or the address for another wanted node, then data dirs have been mixed up.
		mixedUp := c.evidence == onDisk
		// The data that this node lacks may be with the node that has the member's name, if that cannot be seen.
		unseen := other.evidence == sameName && other.spec.Wanted && c.spec.Wanted && cl.Content(c.spec.DataDir) == Empty && cl.Content(other.spec.DataDir).Obscure()
		return tie || mixedUp && other.spec.Wanted || unseen
	case other.spec == c.spec && other.member.Spec == nil:
		// A data dir alone does not take a node from the member that has the node's name and address, and leave that member without a node.
		displaces := c.evidence == onDisk && c.spec.Wanted && other.evidence&sameName != 0 && other.evidence&samePeerURL != 0 &&
			!slices.ContainsFunc(all, func(o claim) bool { return o.member == other.member && o.evidence >= onDisk })
		return other.evidence == c.evidence || displaces
	}
	return false
}

const ownAddressAndDataDir = "Give each node the address and the etcd.dataDir that its own member uses."

// Ambiguous reports whether the member could belong to more than one node.
func (x *Member) Ambiguous() bool { return x.Problem != nil && x.Problem.Code == world.MemberAmbiguous }

func (cl *Cluster) ambiguity(a, b claim) *world.Problem {
	p := &world.Problem{Code: world.MemberAmbiguous, Node: a.spec.Node}
	switch {
	case a.member == b.member:
		p.Message = fmt.Sprintf("member %s (%s) could belong to node %s or to node %s", a.member.ID, URLs(a.member.PeerURLs), a.spec.Node, b.spec.Node)
		p.Remedy = ownAddressAndDataDir
	case a.evidence == onDisk:
		p.Message = fmt.Sprintf("member %s has this node's name and address, but the node's data dir holds member %s", b.member.ID, a.member.ID)
		p.Remedy = ownAddressAndDataDir
	default:
		p.Message = fmt.Sprintf("members %s and %s both fit this node, and the node's data dir belongs to neither of them", a.member.ID, b.member.ID)
		p.Remedy = fmt.Sprintf("Set etcd.dataDir of %s to the folder that its member uses, or remove the wrong member with %s or %s.", a.spec.Node,
			cl.Etcdctl().Command("member", "remove", a.member.ID.String()), cl.Etcdctl().Command("member", "remove", b.member.ID.String()))
	}
	return p
}

func (cl *Cluster) recordedDataDir(x *Member) *DataDir {
	return world.Find(cl.DataDirs, func(p *DataDir) bool { return p.Record != nil && p.Record.Member == x.ID && !cl.goesToAnother(p, x) })
}

// goesToAnother reports whether x never ran in the data dir that is recorded for it, and the files now give that data dir to another member.
// That member's start replaces the record, so a match that rested on the record would change in the middle of a run.
func (cl *Cluster) goesToAnother(p *DataDir, x *Member) bool {
	if x.Started() || p.Wanted == nil || p.Wanted.Node == p.Record.Node || cl.Content(p).Obscure() || cl.Holds(p, x) || cl.ShowsLaunch(p, x) {
		return false
	}
	return slices.ContainsFunc(cl.Members, func(o *Member) bool {
		// A member that has run elsewhere is not started here, whether or not it has announced itself yet.
		return o != x && world.Overlap(o.PeerURLs, p.Wanted.Etcd.PeerURLs) && (cl.Holds(p, o) || cl.ShowsLaunch(p, o) || !o.Started() && !cl.launched(o))
	})
}

// Holds reports whether the data dir has the data of that member.
func (cl *Cluster) Holds(p *DataDir, x *Member) bool {
	return p.Host.Disk.Cluster == cl.Identity.ID && p.Host.Disk.Member == x.ID
}

// dataDirOf prefers the declared data dir, but not while the member's data is, or may be, where it was.
func (cl *Cluster) dataDirOf(x *Member, recorded *DataDir) *DataDir {
	var declared *DataDir
	if x.Spec != nil {
		declared = x.Spec.DataDir
	}
	switch {
	case recorded != nil && recorded.Host.Process.Running && (cl.Holds(recorded, x) || recorded.ConfiguredFor(x)):
		return recorded
	case declared != nil && cl.Holds(declared, x) && !cl.isOlderCopy(declared, recorded, x):
		return declared
	case recorded != nil && (declared == nil || cl.Holds(recorded, x) || cl.Content(recorded).Obscure()):
		return recorded
	case declared == nil:
		return world.Find(cl.DataDirs, func(p *DataDir) bool { return cl.Holds(p, x) })
	}
	return declared
}

// isOlderCopy reports whether the member's log in p is known to end before its log in the recorded data dir, which may be nil.
func (cl *Cluster) isOlderCopy(p, recorded *DataDir, x *Member) bool {
	return recorded != nil && cl.Holds(recorded, x) && !p.Host.Process.Running && !p.Host.Disk.Unscanned && p.Host.Disk.LastIndex < recorded.Host.Disk.LastIndex
}

// decideFates settles which members stay. A member that is merely missing from the files is not retired, unless pruning is on.
func (cl *Cluster) decideFates() {
	var missing []*Member
	for _, x := range cl.Members {
		switch {
		case x.Problem != nil:
		case x.Spec != nil && x.Spec.Wanted:
			x.Fate = Kept
		case x.Spec != nil || cl.OwnLearner(x):
			x.Fate = Retired
		default:
			missing = append(missing, x)
		}
	}
	if guard.Requires("absence is not intent", cl.Prune()) && guard.Requires("few members are pruned at once", len(missing) <= cl.Config.Policy.MaxPrune.Members) {
		for _, x := range missing {
			if cl.PruneAt(Concern{MemberMissing, x.ID.String()}) == "" {
				x.Fate = Retired
			}
		}
	}
}

// OwnLearner reports whether Quorate added or started this learner, and so may withdraw it.
func (cl *Cluster) OwnLearner(x *Member) bool {
	return x.Learner && (cl.Operation.Is(world.Joining) && slices.Equal(cl.Operation.PeerURLs, x.PeerURLs) ||
		x.DataDir != nil && x.DataDir.ConfiguredFor(x))
}
