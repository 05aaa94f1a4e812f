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
	for _, s := range f.seats {
		key := s.Site.Key()
		site, counts := f.sites[key]
		if !counts {
			continue
		}
		if _, known := obs.Hosts[key]; !known {
			obs.Hosts[key] = f.assumeHost(s, observed)
		} else if was, seen := f.scope.Sites[key]; seen && s.Wanted && !inspectedAlike(was, site) {
			f.assume(s.Node, "%s was inspected with other SSH, runner or log settings; the same is assumed to be found with these", site.Path(site.DataDir))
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

// inspectedAlike leaves out the certificates, which are fitted on their own, and the cleanup, which is not looked at.
func inspectedAlike(a, b world.Site) bool {
	a.TLS, a.Cleanup = b.TLS, b.Cleanup
	return a == b
}

// assumeHost never takes a member's data dir for empty, since that would plan its removal on a guess.
func (f *fitter) assumeHost(s world.Seat, observed map[world.SiteKey]world.Host) world.Host {
	obs, dir := f.Observed, s.Site.Path(s.Site.DataDir)
	for _, key := range slices.Sorted(maps.Keys(observed)) {
		site, host := f.scope.Sites[key], observed[key]
		if site.SSH.Host != "" && site.SSH == s.Site.SSH && host.Unreachable != "" {
			return world.Host{Unreachable: host.Unreachable, Remedy: host.Remedy}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(obs.Memory.Sites)) {
		record, host := obs.Memory.Sites[key], observed[key]
		if record.Node == s.Node && record.Member != 0 && record.Site.DataDir == s.Site.DataDir && host.Machine != "" {
			f.assume(s.Node, "%s was not observed; it is assumed to be %s, on the same machine at a new address", dir, record.Site.Path(record.Site.DataDir))
			if certificates, has := obs.Certificates.Sites[key]; has {
				obs.Certificates.Sites[s.Site.Key()] = certificates
			}
			return host
		}
	}
	if x, cluster := f.homeless(s, observed); x != 0 {
		running := slices.Contains(obs.Heard, x) || slices.ContainsFunc(obs.Clients, func(a world.ClientAnswer) bool { return a.Member == x })
		f.assume(s.Node, "%s was not observed; it is assumed to hold the intact data of member %s", dir, x)
		f.unseen[s.Site.Key()] = true
		return world.Host{
			Disk:    world.Disk{State: world.DiskIntact, Member: x, Cluster: cluster, Unscanned: !running},
			Process: world.Process{Running: running},
		}
	}
	f.assume(s.Node, "%s was not observed; it is assumed to be reachable and empty, with no etcd running from it", dir)
	f.unseen[s.Site.Key()] = true
	return world.Host{Disk: world.Disk{State: world.DiskEmpty}}
}

// homeless returns a member that has run, may be the seat's, and has no other known data dir.
func (f *fitter) homeless(s world.Seat, observed map[world.SiteKey]world.Host) (world.MemberID, world.ClusterID) {
	obs := f.Observed
	housed := map[world.MemberID]bool{}
	for _, record := range obs.Memory.Sites {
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
