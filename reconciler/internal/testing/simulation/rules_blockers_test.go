package simulation

import (
	"slices"
	"strings"

	facts "github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// checkBlockers holds each blocker against what is true, and wants one that does more than point to another.
func (s *sim) checkBlockers(r run) {
	for _, p := range r.last.Blocked {
		if !s.blockerIsTrue(p, r.failed) {
			s.t.Fatalf("the blocker "+string(p.Code)+" is not true: %s: %s", p.Node, p.Message)
		}
	}
	if len(r.last.Blocked) > 0 && !slices.ContainsFunc(r.last.Blocked, func(p world.Problem) bool {
		return p.Code != world.ReplacementPending && p.Code != world.JoinRefused && p.Code != world.QuorumAtRisk
	}) {
		s.t.Fatalf("no blocker names a cause: %+v", r.last.Blocked)
	}
}

func (s *sim) anyMachine(is func(*machine) bool) bool { return slices.ContainsFunc(s.machines, is) }

// hostBlockerIsTrue is for the blockers that name a data dir, or need no cluster.
func (s *sim) hostBlockerIsTrue(p world.Problem, ours world.ClusterID) bool {
	named := func(is func(*machine) bool) bool {
		return s.anyMachine(func(h *machine) bool { return strings.Contains(p.Message, h.dir) && is(h) })
	}
	foreign := func(h *machine) bool {
		return h.disk.Cluster != 0 && h.disk.Cluster != ours || h.etcd != nil && h.etcd.Cluster != ours
	}
	switch p.Code {
	case world.HostUnreachable:
		return named(func(h *machine) bool { return h.away })
	case world.DataDirNotMounted:
		return named(func(h *machine) bool { return h.disk.Mount != volume })
	case world.MemberUnstartable:
		return named(func(h *machine) bool { return h.unstartable })
	case world.DataDirCorrupt:
		return named(func(h *machine) bool { return h.disk.State == world.DiskCorrupt })
	case world.CleanupOwed:
		return named(func(h *machine) bool { return h.away || h.disk.Mount != volume || h.disk.State == world.DiskCorrupt })
	case world.DataDirForeign:
		return named(foreign) || s.anyMachine(func(h *machine) bool { return h.marker != nil && h.marker.Cluster != ours })
	case world.ProcessUnknown:
		return named(func(h *machine) bool { return h.etcd != nil && h.disk.State == world.DiskEmpty })
	case world.ClusterChanged, world.ClusterSplit:
		return s.anyMachine(foreign)
	case world.ClusterUnclaimed:
		return ours == 0 && s.anyMachine(foreign)
	case world.ClusterAmbiguous:
		return ours == 0 && (len(s.clusters) > 1 || s.anyMachine(func(h *machine) bool { return h.marker != nil && s.clusters[h.marker.Cluster] == nil }))
	case world.RevisionRegressed:
		return s.fell
	case world.SettingRefused:
		return s.files.tuning == mistyped || s.anyMachine(func(h *machine) bool { return h.etcd != nil && tuned(&h.etcd.MemberConfig, refusesWrites) })
	case world.CertificateExpired, world.CertificateMissing:
		return s.anyMachine(func(h *machine) bool {
			return !s.works(h.keys.current) || s.files.https && h.keys.current.notAfter.IsZero() || h.keys.unproven && !s.works(h.keys.former)
		})
	case world.NodeMaintenance:
		return slices.ContainsFunc(s.files.nodes, func(n node) bool { return n.resting && !n.retired })
	default:
		return false
	}
}

// blockerIsTrue is false for a code that nothing in this world could cause.
func (s *sim) blockerIsTrue(p world.Problem, failed []facts.Failure) bool {
	c := s.clusterInQuestion()
	if s.hostBlockerIsTrue(p, c.id) || s.drillBlockerIsTrue(p) {
		return true
	}
	n := s.files.named(p.Node)
	anyMember := func(is func(*world.Member) bool) bool {
		return slices.ContainsFunc(c.members, func(x world.Member) bool { return is(&x) })
	}
	down := func(x *world.Member) bool { return !s.answers(c, x) }
	astray := func(x *world.Member) bool { return !s.isAsDeclared(c, x) }
	// holdsAMember is true of the data dir of the problem's node, if a member's data is there.
	holdsAMember := func(h *machine) bool {
		return c.member(h.disk.Member) != nil && slices.ContainsFunc(s.memberSpecs, func(spec world.MemberSpec) bool { return spec.Node == p.Node && spec.HostSpec.DataDir == h.dir })
	}
	switch p.Code {
	case world.StepFailed:
		return slices.ContainsFunc(failed, func(f facts.Failure) bool { return f.Step.Node == p.Node })
	case world.RollStopped:
		// Nobody can tell whether a restart that was about to be sent has reached a host that is away.
		return len(s.memory.Watermarks.Pending) > 0 && s.anyMachine(func(h *machine) bool { return h.away }) || s.anyMachine(func(h *machine) bool {
			return h.keys.unproven || h.config != nil && (h.config.Pending != nil || h.config.Rollback != nil || harmful(h.config))
		})
	case world.BinaryUnusable:
		return s.hadAnotherBinary() ||
			slices.ContainsFunc(s.memory.Roster, func(x world.Member) bool { return x.Version != "" && x.Version != s.files.binary() })
	case world.UpgradeUnsafe:
		old := versions[oldPatch]
		return world.Minor(s.files.binary()) > world.Minor(old) && (s.anyMachine(func(h *machine) bool { return h.config != nil && h.config.Binary == old }) ||
			slices.ContainsFunc(s.memory.Roster, func(x world.Member) bool { return x.Version == old }))
	case world.TLSUnfinished:
		return s.tlsUnfinished(c)
	case world.QuorumLost:
		return !s.couldServe(c)
	case world.BootstrapChanged:
		return !s.couldServe(c) && s.memory.Operation.Is(world.Bootstrapping)
	case world.QuorumAtRisk, world.MemberNotServing:
		return anyMember(down)
	case world.JoinRefused:
		return anyMember(down) || c.voters() < len(c.members)
	case world.PeerUnreachable:
		return anyMember(func(x *world.Member) bool {
			h := s.runs(c, x.ID)
			return h != nil && slices.ContainsFunc(s.awakeIn(c, nil), func(o *machine) bool { return o != h && !s.dials(c, o, h) })
		})
	case world.LastMember:
		return c.voters() == 1 || s.copies(c) < c.voters()
	case world.ReplacementPending:
		return c.voters() <= len(slices.DeleteFunc(slices.Clone(s.files.nodes), func(n node) bool { return n.retired }))
	case world.MemberHeld:
		return anyMember(func(x *world.Member) bool { return astray(x) && strings.Contains(p.Message, x.ID.String()) }) || !s.upToDate(s.memory.Roster, c)
	case world.DataDirCopy:
		// The node's data dir has the data of a member, and so has another data dir.
		copied := s.anyMachine(func(h *machine) bool {
			return holdsAMember(h) && s.anyMachine(func(other *machine) bool { return other != h && other.disk.Member == h.disk.Member })
		})
		return copied || anyMember(astray) || !s.upToDate(s.memory.Roster, c)
	case world.MemberAmbiguous, world.DataDirChanged, world.DataDirMismatch:
		return anyMember(astray) || !s.upToDate(s.memory.Roster, c)
	case world.AddressTaken:
		return n != nil && (anyMember(astray) || s.anyMachine(func(h *machine) bool {
			return h.etcd != nil && slices.Equal(h.etcd.PeerURLs, peerURLs(n.address)) || holdsAMember(h)
		}))
	case world.PruneLimit:
		return s.files.prune && (p.Node == "" || anyMember(astray))
	default:
		return s.subnetBlockerIsTrue(c, p)
	}
}

func (s *sim) hadAnotherBinary() bool {
	return s.anyMachine(func(h *machine) bool { return h.config != nil && h.config.Binary != s.files.binary() })
}

// clusterInQuestion is the remembered cluster, or else the one that the hosts are marked for. It is empty if none of its members has run.
func (s *sim) clusterInQuestion() *cluster {
	id := s.concluded
	if s.memory.Cluster != nil {
		id = s.memory.Cluster.ID
	}
	if c := s.clusters[id]; c != nil {
		return c
	}
	return &cluster{id: id, members: s.memory.Roster}
}

// answers reports whether the member served a read in the latest observation.
func (s *sim) answers(c *cluster, x *world.Member) bool {
	return s.runs(c, x.ID) != nil && s.quorate(c) && slices.ContainsFunc(s.seen.Clients, func(a world.ClientAnswer) bool { return a.Member == x.ID && a.Serving })
}

// isAsDeclared reports whether the member has its whole log, in the data dir of a wanted node that has its name and address.
func (s *sim) isAsDeclared(c *cluster, x *world.Member) bool {
	h := s.keeps(c, x.ID)
	return h != nil && c.whole(&h.disk, x.ID) && s.declaredAt(h, x) != nil
}

// couldServe reports whether a quorum of voters are as declared, and nothing keeps them from running.
func (s *sim) couldServe(c *cluster) bool {
	if s.surprised || len(s.cuts) > 0 || s.distrusted() || !s.upToDate(s.memory.Roster, c) {
		return false
	}
	able := 0
	for _, x := range c.members {
		if x.Learner || !s.isAsDeclared(c, &x) || s.resting(x.Name) {
			continue
		}
		h := s.keeps(c, x.ID)
		// One that has never served has no other configuration to go back to.
		if h.etcd == nil && !x.Started() && (s.files.tuning == mistyped || s.hadAnotherBinary()) {
			continue
		}
		// One that was started two versions ahead of a founder that could not be seen is not started so again.
		if h.etcd == nil && h.config != nil && s.anyMachine(func(o *machine) bool {
			return o.config != nil && world.Minor(h.config.Binary) > world.Minor(o.config.Binary)+1
		}) {
			continue
		}
		occupied := s.anyMachine(func(o *machine) bool { return o != h && o.etcd != nil && slices.Equal(o.etcd.PeerURLs, x.PeerURLs) })
		if !h.away && !occupied && (h.etcd == nil && !h.unstartable || h.awake()) {
			able++
		}
	}
	return able > c.voters()/2
}
