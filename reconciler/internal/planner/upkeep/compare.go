package upkeep

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Comparison is what the members' hashes say.
type Comparison struct {
	Revision int64
	// Agree is true if every voter was compared, and all have the same data.
	Agree    bool
	Members  []*Compared
	Problems []world.Problem
}

// Compared is one member's part in a comparison. Hash is nil if the member gave none.
type Compared struct {
	cluster.MemberView
	Hash   *world.MemberHash
	Detail string
}

// Compare judges the hashes. It calls a member's data wrong only where a quorum of all voters has the same other data.
func Compare(v cluster.View, hashes []world.MemberHash, target string) Comparison {
	var c Comparison
	var hashed []*Compared
	for _, m := range v.Members {
		x := &Compared{MemberView: m}
		c.Members = append(c.Members, x)
		switch i := slices.IndexFunc(hashes, func(h world.MemberHash) bool { return h.Member == m.ID }); {
		case m.Learner:
			x.Detail = "not compared: a learner gives no hash"
		case i < 0:
			c.leaveOut(x, "the member is "+m.State, fmt.Sprintf("Bring %s back", m.Node), target)
		case hashes[i].Unknown != "":
			c.leaveOut(x, "the member gave no hash: "+hashes[i].Unknown, fmt.Sprintf("Check the log of %s. If etcd's authentication is on, Quorate's user needs the root role. Fix the cause", m.Node), target)
		default:
			x.Hash, hashed = &hashes[i], append(hashed, x)
		}
	}
	if len(hashed) == 0 {
		return c
	}
	// Hashes of different stretches of history say nothing of each other.
	stretches := groupBy(hashed, func(x *Compared) [2]int64 { return [2]int64{x.Hash.Revision, x.Hash.Compacted} })
	alike := stretches[0]
	c.Revision = alike[0].Hash.Revision
	for _, x := range slices.Concat(stretches[1:]...) {
		c.leaveOut(x, fmt.Sprintf("the member hashed revisions %d to %d, and %s hashed revisions %d to %d", x.Hash.Compacted, x.Hash.Revision, alike[0].Node, alike[0].Hash.Compacted, c.Revision),
			fmt.Sprintf("If this lasts while no compaction is running, the data of %s differs. Otherwise, let the compaction end", x.Node), target)
	}
	c.judge(alike, v, target)
	c.Agree = len(c.Problems) == 0
	return c
}

func (c *Comparison) leaveOut(x *Compared, why, remedy, target string) {
	x.Detail = "not compared: " + why
	c.Problems = append(c.Problems, world.Problem{
		Code: world.DataNotCompared, Node: x.Node, Message: "this member's data was not compared, since " + why,
		Remedy: fmt.Sprintf("%s, then run %s again.", remedy, world.Command("status", target, "--deep")),
	})
}

func (c *Comparison) judge(alike []*Compared, v cluster.View, target string) {
	type data struct {
		hash  uint32
		short bool
	}
	sides := groupBy(alike, func(x *Compared) data { return data{x.Hash.Hash, x.Hash.Short} })
	var names []string
	for _, side := range sides {
		names = append(names, nodesOf(side))
		for _, x := range side {
			if x.Detail = "agrees with " + nodesOf(world.Filter(side, func(o *Compared) bool { return o != x })); len(side) == 1 {
				x.Detail = "agrees with no other member"
			}
		}
	}
	switch {
	case len(alike) == 1:
		alike[0].Detail = "there is no other member to compare with"
	case len(sides) == 1:
	case followVersions(sides):
		c.Problems = append(c.Problems, world.Problem{
			Code: world.DataNotCompared, Message: "the hashes differ only between members with different etcd versions, and two versions can hash the same data differently: " + strings.Join(names, " against "),
			Remedy: fmt.Sprintf("Bring the members to one version, then run %s again.", world.Command("status", target, "--deep")),
		})
	case len(sides[0]) >= world.Quorum(v.Voters):
		for _, x := range slices.Concat(sides[1:]...) {
			x.Detail = "differs from " + names[0]
			c.Problems = append(c.Problems, world.Problem{
				Code: world.DataDiverged, Node: x.Node, Message: fmt.Sprintf("this member's data differs from that of %s, which agree with each other, at revision %d", names[0], c.Revision),
				Remedy: fmt.Sprintf(`Check that the other members have the data that you expect. Then give %s state: "absent" and run %s, which keeps the member's data in quarantine. Then declare the node as present again, and run the same command once more.`, x.Node,
					world.Command("apply", target)),
			})
		}
	default:
		var reads []string
		for _, side := range sides {
			reads = append(reads, v.Etcdctl.At(side[0].ClientURLs...).Command("get", "", "--from-key", "--consistency=s"))
		}
		c.Problems = append(c.Problems, world.Problem{
			Code: world.DataDiverged, Message: fmt.Sprintf("the members' data differs at revision %d, and no quorum agrees: %s", c.Revision, strings.Join(names, " against ")),
			Remedy: fmt.Sprintf("Read the keys with %s, and decide which members have the right data. ", strings.Join(reads, " and ")) +
				fmt.Sprintf(`Give the other nodes state: "absent" and run %s, which keeps their data in quarantine. Then declare those nodes as present again, and run the same command once more.`, world.Command("apply", target)),
		})
	}
}

// followVersions reports whether the members disagree exactly where their etcd versions differ, and none of them lacks revisions.
func followVersions(sides [][]*Compared) bool {
	sideOf := map[string]int{}
	for i, side := range sides {
		for _, x := range side {
			if j, seen := sideOf[x.Version]; seen && j != i || x.Hash.Short {
				return false
			}
			sideOf[x.Version] = i
		}
	}
	return true
}

// groupBy returns the largest group first.
func groupBy[K comparable](members []*Compared, key func(*Compared) K) [][]*Compared {
	var groups [][]*Compared
	for _, x := range members {
		if i := slices.IndexFunc(groups, func(g []*Compared) bool { return key(g[0]) == key(x) }); i >= 0 {
			groups[i] = append(groups[i], x)
		} else {
			groups = append(groups, []*Compared{x})
		}
	}
	slices.SortStableFunc(groups, func(a, b []*Compared) int { return len(b) - len(a) })
	return groups
}

func nodesOf(members []*Compared) string {
	names := make([]string, len(members))
	for i, x := range members {
		names[i] = x.Node
	}
	return strings.Join(names, ", ")
}
