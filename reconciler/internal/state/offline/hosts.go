package offline

import (
	"cmp"
	"maps"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func (f *fitter) fitHosts() {
	obs := f.Observed
	observed := maps.Clone(obs.Hosts)
	for _, s := range f.memberSpecs {
		key := s.HostSpec.Key()
		hostSpec, counts := f.hostSpecs[key]
		if !counts {
			continue
		}
		if _, known := obs.Hosts[key]; !known {
			obs.Hosts[key] = f.assumeHost(s, observed)
		} else if was, seen := f.scope.Hosts[key]; seen && s.Wanted && !inspectedAlike(was, hostSpec) {
			f.assume(s.Node, "%s was inspected with other SSH, runner or log settings; the new settings are assumed to find the same data dir", hostSpec.Path(hostSpec.DataDir))
		}
		if !s.Wanted {
			continue
		}
		reveal(obs.Hosts[key], s.Etcd.Settings)
		if urls := f.unasked(s); len(urls) > 0 {
			f.assume(s.Node, "nothing was asked at %s; no etcd is assumed to listen there", list(urls))
		}
	}
}

// inspectedAlike reports whether both would give the same observation of a host. It ignores the
// certificates, which are fitted separately, and the cleanup, which is not observed.
func inspectedAlike(a, b world.HostSpec) bool {
	a.TLS, a.Cleanup = b.TLS, b.Cleanup
	return a == b
}

// assumeHost makes up a host that was not observed. It never assumes that a member's data
// dir is empty, since that would plan the member's removal on a guess.
func (f *fitter) assumeHost(s world.MemberSpec, observed map[world.DataDirKey]world.Host) world.Host {
	obs, dir := f.Observed, s.HostSpec.Path(s.HostSpec.DataDir)
	for _, key := range slices.Sorted(maps.Keys(observed)) {
		hostSpec, host := f.scope.Hosts[key], observed[key]
		if hostSpec.SSH.Host != "" && hostSpec.SSH == s.HostSpec.SSH && host.Unreachable != "" {
			return world.Host{Unreachable: host.Unreachable, Remedy: host.Remedy}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(obs.Memory.DataDirs)) {
		record, host := obs.Memory.DataDirs[key], observed[key]
		if record.Node == s.Node && record.Member != 0 && record.HostSpec.DataDir == s.HostSpec.DataDir && host.Machine != "" {
			f.assume(s.Node, "%s was not observed; it is assumed to be %s, on the same machine at a new address", dir, record.HostSpec.Path(record.HostSpec.DataDir))
			if certificates, has := obs.Certificates.Members[key]; has {
				obs.Certificates.Members[s.HostSpec.Key()] = certificates
			}
			return host
		}
	}
	if x, cluster := f.withoutDataDir(s, observed); x != 0 {
		running := slices.Contains(obs.Heard, x) || slices.ContainsFunc(obs.Clients, func(a world.ClientAnswer) bool { return a.Member == x })
		f.assume(s.Node, "%s was not observed; it is assumed to hold the intact data of member %s", dir, x)
		f.unseen[s.HostSpec.Key()] = true
		return world.Host{
			Disk:    world.Disk{State: world.DiskIntact, Member: x, Cluster: cluster, Unscanned: !running},
			Process: world.Process{Running: running},
		}
	}
	f.assume(s.Node, "%s was not observed; it is assumed to be reachable and empty, with no etcd running from it", dir)
	f.unseen[s.HostSpec.Key()] = true
	return world.Host{Disk: world.Disk{State: world.DiskEmpty}}
}

// withoutDataDir returns a member that has run, may be the one that this node declares, and has no other known data dir.
func (f *fitter) withoutDataDir(s world.MemberSpec, observed map[world.DataDirKey]world.Host) (world.MemberID, world.ClusterID) {
	obs := f.Observed
	housed := map[world.MemberID]bool{}
	for _, record := range obs.Memory.DataDirs {
		housed[record.Member] = true
	}
	for _, host := range observed {
		housed[host.Disk.Member] = true
	}
	members, cluster := obs.Memory.Roster, world.ClusterID(0)
	if obs.Memory.Cluster != nil {
		cluster = obs.Memory.Cluster.ID
	}
	for _, a := range obs.Clients {
		if a.Serving && a.Cluster == cmp.Or(cluster, a.Cluster) {
			members, cluster = a.Members, a.Cluster
		}
	}
	for _, x := range members {
		if x.Started() && !housed[x.ID] && (x.Name == s.Etcd.Name || world.Overlap(x.PeerURLs, s.Etcd.PeerURLs)) {
			return x.ID, cluster
		}
	}
	return 0, 0
}
