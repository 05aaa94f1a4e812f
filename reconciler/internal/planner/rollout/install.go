package rollout

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Install puts the declared release on each host that lacks it. It needs no quorum, and disturbs no etcd that runs.
// It comes after the round's other steps, so that the start of a member with its former program waits for no download.
func Install(plan *draft.Plan) {
	for _, s := range plan.Wanted() {
		release := s.Etcd.Release
		if release == nil {
			continue
		}
		if from := s.Binary.Archive; from != "" && !slices.Contains(slices.Collect(maps.Values(release.SHA256)), from) {
			folder := s.HostSpec.Path(s.ReleaseFolder())
			plan.Warn(world.ReleaseUnverified, s.Node, fmt.Sprintf("%s came from an archive with the SHA-256 %s, which etcd.release.sha256 does not list", folder, from),
				"Put that checksum back in the files. To install another archive of the same version, set etcd.release.dir to another folder.")
		}
		if !s.Uninstalled || !plan.Check(preflight.VersionProblem(plan.Cluster, s)) || !plan.Check(plan.InstallProblem(s)) {
			continue
		}
		if !plan.Add(world.Step{
			Action: world.EtcdInstall, Node: s.Node, Payload: &world.Installation{Host: s.DataDir.Change(), Release: *release, Folder: s.ReleaseFolder(), Kept: plan.ProgramFolders()},
			Reason: fmt.Sprintf("etcd %s in %s, from %s", release.Version, s.ReleaseFolder(), strings.ReplaceAll(world.ReleaseSource(*release), "{arch}", "ARCH")),
		}) {
			continue
		}
		if s.PredictInstalled(); len(release.SHA256) == 0 {
			plan.Warn(world.ReleaseUnverified, "", fmt.Sprintf("the files have no checksum for etcd %s, so an apply will install nothing, and will show the checksum of the archive that it finds", release.Version),
				"Copy the archive's checksum from the release's file SHA256SUMS to etcd.release.sha256.")
		}
	}
}
