package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// evidence is why a member may be a node's. Each kind outweighs all weaker ones together.
type evidence int

const (
	sameName evidence = 1 << iota
	samePeerURL
	remembered
	onDisk
)

type claim struct {
	member   *member
	seat     *seat
	evidence evidence
}

// match pairs members with seats, strongest evidence first, and finds each member's home.
func (m *model) match() {
	var claims []claim
	for _, x := range m.members {
		recorded := m.recordedPlace(x)
		for _, s := range m.seats {
			if e := m.weigh(x, s, recorded); e != 0 {
				claims = append(claims, claim{x, s, e})
			}
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(b.evidence, a.evidence) })

	for i, c := range claims {
		if c.member.seat != nil || c.seat.member != nil || c.member.problem != nil {
			continue
		}
		c.member.seat, c.seat.member = c.seat, c.member
		for _, other := range claims[i+1:] {
			if c.contradicts(other) {
				c.seat.disputed, other.seat.disputed = true, true
				for _, x := range []*member{c.member, other.member} {
					x.problem = ambiguity(c, other)
				}
			}
		}
	}

	for _, x := range m.members {
		recorded := m.recordedPlace(x)
		x.home = m.homeOf(x, recorded)
		switch {
		case x.seat != nil:
			x.node = x.seat.Node
		case recorded != nil:
			x.node = recorded.record.Node
		default:
			x.node = cmp.Or(x.Name, x.ID.String())
		}
	}
}

func (m *model) weigh(x *member, s *seat, recorded *place) evidence {
	var e evidence
	if x.Name == s.Etcd.Name {
		e |= sameName
	}
	if recorded != nil && recorded.record.Node == s.Node {
		e |= remembered
	}
	// Addresses and dirs are reused, so they cannot retire a member that is known to be another node's.
	// Nor can they retire the learner that has come to take them over.
	if !s.Wanted && e == 0 && (recorded != nil || !s.Declared && s.place == nil || x.Learner && m.atWantedSeat(x.PeerURLs[0])) {
		return 0
	}
	if world.Overlap(x.PeerURLs, s.Etcd.PeerURLs) {
		e |= samePeerURL
	}
	if s.place != nil && m.holds(s.place, x) {
		e |= onDisk
	}
	// A node with another name and another data dir has only taken over the address.
	if e == samePeerURL && recorded != nil && recorded != s.place {
		return 0
	}
	return e
}

// contradicts reports whether a weaker or equal claim makes this one unsafe to act on.
func (c claim) contradicts(other claim) bool {
	switch {
	// A seat that is taken only by an ambiguous match is still open.
	case other.member == c.member && (other.seat.member == nil || other.seat.disputed):
		tie := other.evidence == c.evidence && (c.seat.Wanted || other.seat.Wanted)
		// The disk alone against another wanted node's name or address is a mix-up of data dirs.
		return tie || c.evidence == onDisk && other.seat.Wanted
	case other.seat == c.seat && other.member.seat == nil:
		return other.evidence == c.evidence
	}
	return false
}

func ambiguity(a, b claim) *world.Problem {
	p := &world.Problem{Code: world.MemberAmbiguous, Node: a.seat.Node}
	if a.member == b.member {
		p.Message = fmt.Sprintf("member %s (%s) could be node %s or node %s", a.member.ID, urls(a.member.PeerURLs), a.seat.Node, b.seat.Node)
		p.Remedy = "Give each node the address and the etcd.dataDir that its own member uses."
	} else {
		p.Message = fmt.Sprintf("members %s and %s both fit this node, and its data dir shows neither", a.member.ID, b.member.ID)
		p.Remedy = "Set the node's etcd.dataDir to the folder that its member uses, or remove the wrong one with `etcdctl member remove`."
	}
	return p
}

func (m *model) recordedPlace(x *member) *place {
	return find(m.places, func(p *place) bool { return p.record != nil && p.record.Member == x.ID })
}

func (m *model) holds(p *place, x *member) bool {
	return p.host.Disk.Cluster == m.identity.ID && p.host.Disk.Member == x.ID
}

// homeOf prefers the declared data dir, but not while the member's data is, or may be, where it was.
func (m *model) homeOf(x *member, recorded *place) *place {
	var declared *place
	if x.seat != nil {
		declared = x.seat.place
	}
	switch {
	case recorded != nil && recorded.host.Process.Running && (m.holds(recorded, x) || recorded.configuredFor(x)):
		return recorded
	case declared != nil && m.holds(declared, x):
		return declared
	case recorded != nil && (declared == nil || m.holds(recorded, x) || m.content(recorded).obscure()):
		return recorded
	case declared == nil:
		return find(m.places, func(p *place) bool { return m.holds(p, x) })
	}
	return declared
}

// decideFates applies the rule that absence is not intent.
func (m *model) decideFates() {
	var missing []*member
	for _, x := range m.members {
		switch {
		case x.problem != nil:
		case x.seat != nil && x.seat.Wanted:
			x.fate = kept
		case x.seat != nil || m.ownLearner(x):
			x.fate = retired
		default:
			missing = append(missing, x)
		}
	}
	if m.prune() && len(missing) <= m.cfg.Policy.MaxPrune.Members {
		for _, x := range missing {
			if m.pruneAt(Concern{MemberMissing, x.ID.String()}) == "" {
				x.fate = retired
			}
		}
	}
}

// ownLearner reports whether Quorate added or started this learner, and so may withdraw it.
func (m *model) ownLearner(x *member) bool {
	return x.Learner && (m.op.Is(world.Joining) && slices.Equal(m.op.PeerURLs, x.PeerURLs) ||
		x.home != nil && x.home.configuredFor(x))
}
