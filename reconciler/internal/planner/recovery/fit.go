package recovery

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// segmentSize is the size of a file of etcd's log. A member allocates two such files as soon as it starts.
const segmentSize = 64_000_000

// explainUnfit blocks, before any member is stopped, for what would make a later step fail whichever node is first.
func (r *recovery) explainUnfit(source *draft.Candidate) {
	r.explainWorkFolder(source)
	r.askForSize(source)
	read, size := r.req.Verified[source.Path], r.sizeOfKeys(source)
	if s, quota := r.smallestQuota(); size != 0 && quota != 0 && guard.Forbids("a snapshot must fit the quota", world.WithHeadroom(size) > quota) {
		r.Block(world.SettingRefused, s.Node,
			fmt.Sprintf("the data in %s takes about %s without its history, and a %s of %s would leave no room for writes", source.Path, world.Bytes(size), cluster.QuotaFlag, world.Bytes(quota)),
			fmt.Sprintf("Set %s in etcd.settings to well above %d, or name a smaller snapshot.", cluster.QuotaFlag, world.WithHeadroom(size)))
	}
	// etcd also takes the common name of a client certificate as a user's.
	if source.Snapshot && read.RefusesLogin && (r.OwnCertificate == nil || !slices.Contains(read.Users, r.OwnCertificate.Subject)) {
		r.Block(world.LoginRefused, "", fmt.Sprintf("authentication is enabled in %s, and a cluster made from that snapshot would not let Quorate in", source.Path),
			"Set etcd.auth to a user and a password as the recovered data has them, which may be older than the latest ones. Or name another snapshot.")
	}
}

// askForSize has the keys measured before a member that answers is stopped, unless the data dir would fit with all of its history.
func (r *recovery) askForSize(source *draft.Candidate) {
	answering := world.Filter(r.Voters(), func(x *cluster.Member) bool { return x.Answer != nil })
	if source.Snapshot || r.resumed || r.req.Measured != nil || len(r.Blocked) > 0 || len(answering) == 0 {
		return
	}
	x := slices.MaxFunc(answering, func(a, b *cluster.Member) int { return cmp.Compare(a.Applied(), b.Applied()) })
	most := max(r.sizeOf(source), x.Answer.DBSize)
	if _, quota := r.smallestQuota(); world.WithHeadroom(most) > quota || slices.ContainsFunc(r.Wanted(), func(s *cluster.Spec) bool { return r.roomProblem(s, most, nil) != nil }) {
		r.sources.Unmeasured = x.Answer.URL
	}
}

// sizeOfKeys is the size of the new cluster's database, or 0 if only the salvage will tell.
func (r *recovery) sizeOfKeys(source *draft.Candidate) int64 {
	if !source.Snapshot && r.req.Measured != nil {
		return *r.req.Measured
	}
	return r.req.Verified[source.Path].RestoredSize
}

// explainWorkFolder blocks if the work folder cannot hold a copy of the data and what is made from it.
func (r *recovery) explainWorkFolder(source *draft.Candidate) {
	folder := world.WorkFolderOf(r.Observed.StateDir)
	need := r.sizeOf(source) + segmentSize
	if source.DataDir != nil {
		need = 2*r.sizeOf(source) + max(segmentSize, r.Observed.Capacities[source.DataDir.HostSpec.Key()].LogSize)
	}
	stops := slices.ContainsFunc(r.DataDirs, r.runsOldMember)
	if r.req.WorkFault != "" && stops && !r.resumed {
		r.Block(world.WorkFolderFull, "", fmt.Sprintf("%s cannot be written to: %s", folder, r.req.WorkFault), fmt.Sprintf("Make %s a folder that Quorate can write to, or a link to such a folder.", folder))
	} else if free := r.req.Free; free > 0 && free < need {
		r.Block(world.WorkFolderFull, "", fmt.Sprintf("%s has %s free, and the recovery needs about %s", folder, world.Bytes(free), world.Bytes(need)),
			fmt.Sprintf("Make room in %s, or make that folder a link to a larger volume.", folder))
	}
}

func (r *recovery) runsOldMember(p *cluster.DataDir) bool {
	return (p.Host.Process.Running || p.Host.Process.Returning) && r.Ours(p)
}

// sizeOf is the size of the database that a snapshot gives. For a data dir it is an upper bound, which includes the history. It is 0 if it is
// not known.
func (r *recovery) sizeOf(source *draft.Candidate) int64 {
	if source.DataDir != nil {
		return cmp.Or(r.Observed.Capacities[source.DataDir.HostSpec.Key()].DBSize, source.Size)
	}
	return cmp.Or(r.req.Verified[source.Path].RestoredSize, source.Size)
}

// smallestQuota returns the node that is the first to raise NOSPACE for all. The quota is 0 if none is known.
func (r *recovery) smallestQuota() (smallest *cluster.Spec, quota int64) {
	for _, s := range r.Wanted() {
		settings := s.Etcd.Settings
		// A manifest keeps the flags that the files do not mention, and an external etcd has only its own.
		if s.DataDir.RunExternally() || s.HostSpec.Runner == schema.RunnerStaticPod && settings[cluster.QuotaFlag] == "" {
			if s.DataDir.Host.Setup == nil {
				continue
			}
			settings = s.DataDir.Host.Setup.Flags
		}
		if own := cluster.QuotaIn(settings); own < cmp.Or(quota, math.MaxInt64) {
			smallest, quota = s, own
		}
	}
	return smallest, quota
}

// capacityProblem returns why the node's host could not run a member of the new cluster, or nil. earlier are the nodes that get their members first.
func (r *recovery) capacityProblem(s *cluster.Spec, source *draft.Candidate, earlier []*cluster.Spec) *world.Problem {
	return cmp.Or(r.roomProblem(s, r.sizeOfKeys(source), earlier), r.quarantineProblem(s), r.portProblem(s))
}

// quarantineProblem reports that the node's old data could not be set aside to make way for the new member, or returns nil.
func (r *recovery) quarantineProblem(s *cluster.Spec) *world.Problem {
	capacity := r.Observed.Capacities[s.HostSpec.Key()]
	need := capacity.DBSize
	if s.HostSpec.WALDir == "" {
		// etcd keeps one more segment in preparation.
		need += capacity.LogSize + segmentSize
	}
	if capacity.QuarantineRoom == 0 || capacity.QuarantineRoom >= need {
		return nil
	}
	return world.NewProblem(world.DataDirFull, s.Node,
		fmt.Sprintf("%s is on a volume of its own, so its old data must be copied to the quarantine folder beside it; the copy takes about %s, and the disk of the quarantine folder can spare %s",
			s.HostSpec.Path(s.HostSpec.DataDir), world.Bytes(need), world.Bytes(capacity.QuarantineRoom)),
		"Make room on that disk, or mount a larger volume at the quarantine folder. The quarantine folder has the path of the data dir's volume, with .quarantine added.")
}

// roomProblem reports a volume that is too small for the new member, or returns nil. The old data counts as staying, since it is only
// quarantined.
func (r *recovery) roomProblem(s *cluster.Spec, size int64, earlier []*cluster.Spec) *world.Problem {
	capacity, disk := r.Observed.Capacities[s.HostSpec.Key()], s.DataDir.Host.Disk
	for _, volume := range []struct {
		path, mount string
		free        int64
	}{{s.HostSpec.DataDir, disk.Mount, capacity.Free}, {s.HostSpec.WALDir, disk.WALMount, capacity.WALFree}} {
		var need int64
		for _, o := range append(slices.Clip(earlier), s) {
			if theirs := o.DataDir.Host.Disk; o == s || volume.mount != "" && shareHost(o.DataDir, s.DataDir) {
				if theirs.Mount == volume.mount {
					need += size
				}
				if cmp.Or(theirs.WALMount, theirs.Mount) == volume.mount {
					need += 2 * segmentSize
				}
			}
		}
		if volume.free > 0 && volume.free < need {
			return &world.Problem{
				Code: world.DataDirFull, Node: s.Node,
				Message: fmt.Sprintf("the volume of %s has %s free, and the new cluster needs about %s there", s.HostSpec.Path(volume.path), world.Bytes(volume.free), world.Bytes(need)),
				Remedy:  fmt.Sprintf("Make room on that volume. The old member's data stays until it is purged. %s deletes data that was quarantined earlier.", r.Command("purge")),
			}
		}
	}
	return nil
}

func shareHost(a, b *cluster.DataDir) bool {
	local := a.HostSpec.Access == schema.AccessLocal && b.HostSpec.Access == schema.AccessLocal
	return local || a.Host.Machine != "" && a.Host.Machine == b.Host.Machine
}

// portProblem finds a listener at one of the node's addresses that the recovery would not stop.
func (r *recovery) portProblem(s *cluster.Spec) *world.Problem {
	var freed []string
	for _, planned := range r.DataDirs {
		// The forecast has the old members stopped already.
		p := new(*planned)
		p.Host = r.Observed.Hosts[p.HostSpec.Key()]
		// The recovery stops any etcd in the node's own data dir. In other data dirs on that host, it stops only this cluster's members.
		own := planned == s.DataDir && (p.Host.Process.Running || p.Host.Process.Returning)
		if beside := shareHost(p, s.DataDir) && r.runsOldMember(p); !own && !beside {
			continue
		}
		urls, known := listenURLs(p)
		if !known {
			return nil
		}
		freed = append(freed, urls...)
	}
	for _, listenURL := range slices.Concat(s.Etcd.ListenPeerURLs, s.Etcd.ListenClientURLs, strings.Fields(s.Etcd.MetricsURL)) {
		want := socketOf(listenURL)
		if slices.ContainsFunc(freed, func(url string) bool { return socketOf(url).Port() == want.Port() }) {
			continue
		}
		for _, taken := range r.Observed.Capacities[s.HostSpec.Key()].Listening {
			if taken.Port() == want.Port() && (taken.Addr() == want.Addr() || taken.Addr().IsUnspecified() || want.Addr().IsUnspecified()) {
				return &world.Problem{
					Code: world.AddressTaken, Node: s.Node, Message: fmt.Sprintf("this node's etcd must listen at %s, but another program already listens at %s on the host", listenURL, taken),
					Remedy: fmt.Sprintf("Stop that program, or give %s another port.", s.Node),
				}
			}
		}
	}
	return nil
}

// listenURLs returns where the data dir's etcd listens, by Quorate's record and by its own flags.
func listenURLs(p *cluster.DataDir) (urls []string, known bool) {
	if c := p.Host.Config; c != nil {
		urls = slices.Concat(c.ListenPeerURLs, c.ListenClientURLs, strings.Fields(c.MetricsURL))
	}
	if setup := p.Host.Setup; setup != nil {
		flags := map[string]string{"listen-client-urls": "http://localhost:2379", "listen-peer-urls": "http://localhost:2380"}
		maps.Copy(flags, setup.Flags)
		for _, name := range []string{"listen-client-urls", "listen-client-http-urls", "listen-peer-urls", "listen-metrics-urls"} {
			urls = append(urls, strings.Split(flags[name], ",")...)
		}
	}
	return urls, p.Host.Setup != nil || p.Host.Config != nil && p.Host.Process.Managed
}

// socketOf returns the address and port of a URL. There is no address for a host name other than localhost, and no port for what is not a URL.
func socketOf(rawURL string) netip.AddrPort {
	parsed, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil {
		return netip.AddrPort{}
	}
	address, _ := netip.ParseAddr(strings.Replace(parsed.Hostname(), "localhost", "127.0.0.1", 1))
	port, _ := strconv.ParseUint(parsed.Port(), 10, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}

// startsToPrepare has the serving members' hosts check what only they can: the listen addresses, the unit or manifest, and the image.
func (r *recovery) startsToPrepare() []world.HostChange {
	var starts []world.HostChange
	for _, x := range r.ServingVoters() {
		if x.Fate == cluster.Kept && x.DataDir == x.Spec.DataDir && !x.DataDir.RunExternally() && !r.resumed {
			starts = append(starts, *r.LaunchAt(x, &world.Launch{Config: r.DeclaredConfig(x)}))
		}
	}
	return starts
}

// keepServing withdraws a plan that would replace a serving cluster with a smaller one than the files ask for.
// Without a quorum there is nothing to lose, and any cluster is better than none.
func (r *recovery) keepServing(source *draft.Candidate) {
	if !r.Quorum || r.seedIsGood() || len(r.Steps) == 0 {
		return
	}
	var regrown []*cluster.Spec
	for _, step := range r.Steps {
		s := world.Find(r.Wanted(), func(s *cluster.Spec) bool { return s.Node == step.Node })
		if s == nil || step.Action != world.DataDirInstall && step.Action != world.MemberPromote && step.Action != world.MemberAwait || slices.Contains(regrown, s) {
			continue
		}
		if problem := r.capacityProblem(s, source, regrown); problem != nil {
			r.Report(*problem)
		} else {
			regrown = append(regrown, s)
		}
	}
	if serving := len(r.ServingVoters()); len(regrown) < min(serving, len(r.Wanted())) {
		r.Steps = nil
		r.Block(world.RecoveryShrinks, "", fmt.Sprintf("%d members serve now, and the new cluster would get only %d, so no member is stopped", serving, len(regrown)),
			`Fix the problems that are reported for the other nodes, or give them state: "absent". Then run the command again.`)
	}
}
