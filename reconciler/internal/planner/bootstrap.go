package planner

import (
	"cmp"
	"crypto/sha1" //nolint:gosec // etcd derives its IDs with SHA-1; nothing here is secret.
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// bootstrap records a new cluster, if every declared host is known to be empty.
// The IDs follow from the token, so the cluster is remembered before any of it exists.
func (m *model) bootstrap() {
	wanted := m.wanted()
	ready := true
	for _, s := range wanted {
		ready = m.allows(world.EtcdStart, s.Node) && m.mayFound(s) && m.unclaimed(s) && m.seatReady(s) && ready
	}
	for _, s := range m.seats {
		if s.Declared && !s.Wanted && s.place != nil {
			if problem := m.obstacle(s.place); problem != nil {
				problem.Remedy += " If the node has nothing to do with this cluster, delete it from the files."
				m.report(*problem)
				ready = false
			}
		}
	}
	if !ready {
		return
	}

	op := &world.Operation{Kind: world.Bootstrapping, Token: "quorate-" + m.opts.Token}
	memory := world.Memory{Generation: m.obs.Memory.Generation, Operation: op, Sites: map[world.SiteKey]world.SiteRecord{}}
	maps.Copy(memory.Sites, withoutMembers(m.obs.Memory.Sites))
	var members []*member
	for _, s := range wanted {
		x := &member{
			Member: world.Member{ID: foundingID(s.Etcd.PeerURLs, op.Token), Name: s.Etcd.Name, PeerURLs: s.Etcd.PeerURLs},
			node:   s.Node, seat: s, home: s.place, fate: kept, condition: fresh,
		}
		members = append(members, x)
		op.Founders = append(op.Founders, x.Member)
		memory.Sites[s.Site.Key()] = m.recordOf(x)
	}
	memory.Roster = slices.SortedFunc(slices.Values(op.Founders), func(a, b world.Member) int { return cmp.Compare(a.ID, b.ID) })
	memory.Cluster = &world.Identity{Name: m.cfg.Cluster.Name, UID: m.opts.Nonce, ID: clusterID(world.IDs(op.Founders))}

	// Cleanup must be over, on every host, before the first member starts.
	m.predicted = m.predicted || len(m.steps) > 0
	if m.add(world.Step{
		Action: world.ClusterBootstrap, Lane: world.LaneMembership, Disruptive: true, Memory: &memory,
		Reason: fmt.Sprintf("a new, empty cluster of %s: every data dir is empty, and none is remembered", nodes(members)),
	}) {
		m.identity, m.op, m.members = memory.Cluster, op, members
		for _, x := range members {
			x.seat.member = x
		}
	}
}

// unclaimed matters when a void bootstrap is remembered, which keeps a marker from being taken for the cluster.
func (m *model) unclaimed(s *seat) bool {
	marker := s.place.host.Marker
	if marker == nil || marker.Name != m.cfg.Cluster.Name || m.identity.Owns(marker.Cluster) || m.released(marker.Cluster) {
		return true
	}
	m.block(world.DataDirForeign, s.Node, fmt.Sprintf("its host is marked as that of another cluster of this name, %s", marker.Cluster),
		fmt.Sprintf("If that cluster is gone, add `etcd: quarantineCluster: %q` to the node.", marker.Cluster))
	return false
}

// bootstrapIsVoid reports whether a recorded bootstrap can be dropped for a new
// one: the files have changed, and none of its members was ever launched.
func (m *model) bootstrapIsVoid() bool {
	return m.op.Is(world.Bootstrapping) && !m.quorum && !m.foundersAsDeclared() &&
		!slices.ContainsFunc(m.members, func(x *member) bool {
			return x.alive || m.launched(x) || x.home != nil && (x.condition != fresh || x.home.host.Config != nil)
		})
}

func (m *model) foundersAsDeclared() bool {
	return len(m.members) == len(m.wanted()) &&
		!slices.ContainsFunc(m.members, func(x *member) bool { return x.fate != kept || x.moved() })
}

func (m *model) isFounder(x *member) bool {
	return m.op.Is(world.Bootstrapping) && slices.Contains(world.IDs(m.op.Founders), x.ID)
}

// foundingID and clusterID derive IDs as etcd 3.4 to 3.7 do at a bootstrap.
func foundingID(peerURLs []string, token string) world.MemberID {
	return world.MemberID(digest([]byte(strings.Join(slices.Sorted(slices.Values(peerURLs)), "") + token)))
}

func clusterID(sorted []world.MemberID) world.ClusterID {
	var all []byte
	for _, id := range sorted {
		all = binary.BigEndian.AppendUint64(all, uint64(id))
	}
	return world.ClusterID(digest(all))
}

func digest(data []byte) uint64 {
	sum := sha1.Sum(data) //nolint:gosec // See the import.
	return binary.BigEndian.Uint64(sum[:])
}
