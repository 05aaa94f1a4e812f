package preflight

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// leastPatchToLeave is the patch release that etcd's upgrade guides demand of every member before any goes to the next minor version.
//
// etcd 3.5 reads its membership from the v2 store, and 3.6 from the v3 store. Early 3.5 releases leave promoted
// learners and removed members in the v3 store. Later ones drop the removed members when they start, and can mend the
// other records, as Cluster.RewriteAt describes.
var leastPatchToLeave = map[int]int{5: 32, 6: 11}

// leastSoundPatch is the oldest release that etcd's maintainers recommend for production.
// The changelogs of the releases up to it have the fixes for lost writes and for members whose data diverges.
var leastSoundPatch = map[int]int{4: 22, 5: 6}

// isBelow reports whether the version is older than the patch release that the table has for its minor version.
func isBelow(version string, least map[int]int) bool {
	return world.Patch(version) < least[world.Minor(version)]
}

// upgradeProblem returns why etcd's own preconditions forbid giving the node the version that the files name, or nil.
// It never objects to a version that the node's member has already, so a member can always be started as it ran before.
func upgradeProblem(cl *cluster.Cluster, s *cluster.Spec, field string) *world.Problem {
	next, clusterAt := cl.VersionOf(s), ClusterMinor(cl)
	rises, unsound := clusterAt != 0 && world.Minor(next) > clusterAt, isBelow(next, leastSoundPatch)
	if !rises && !unsound || s.Member != nil && mayHaveRun(s.Member, s, next) {
		return nil
	}
	// A cluster that is being founded or recovered has no member whose version would change.
	if cl.Operation.Is(world.Recovering) || !slices.ContainsFunc(cl.Members, func(x *cluster.Member) bool { return len(versions(x)) > 0 }) {
		return nil
	}
	refuse := func(cause, remedy string) *world.Problem {
		return &world.Problem{Code: world.UpgradeUnsafe, Node: s.Node, Message: fmt.Sprintf("this member is not changed to etcd %s, since %s", next, cause), Remedy: remedy}
	}
	if unsound && !slices.ContainsFunc(cl.Members, func(x *cluster.Member) bool { return canGoBackTo(x, next) }) {
		return refuse("that release is known to corrupt data",
			fmt.Sprintf("Set etcd.%s to etcd 3.%d.%d or later, or to the version that the members have.", field, world.Minor(next), leastSoundPatch[world.Minor(next)]))
	}
	if !rises || s.Member != nil && slices.ContainsFunc(versions(s.Member), func(v string) bool { return world.Minor(v) == world.Minor(next) }) {
		return nil
	}
	goBack := fmt.Sprintf("set etcd.%s to an etcd 3.%d", field, clusterAt)
	old := world.Filter(cl.Members, func(x *cluster.Member) bool {
		return slices.ContainsFunc(versions(x), func(v string) bool { return world.Minor(v) == clusterAt && isBelow(v, leastPatchToLeave) })
	})
	switch {
	case guard.Forbids("no upgrade from too old a patch release", len(old) > 0):
		return refuse(
			fmt.Sprintf("every member must first have served with 3.%d.%d or later, and an older release is on %s", clusterAt, leastPatchToLeave[clusterAt], cluster.Nodes(old)),
			fmt.Sprintf("First %s.%d or later, and run %s. Once every member serves with that release, change the version to %s.", goBack, leastPatchToLeave[clusterAt], cl.Command("apply"), next))
	case clusterAt == 4 && cl.Observed.Auth.Enabled:
		return refuse("authentication is enabled, and etcd supports no rolling upgrade from 3.4 with authentication on, because the two versions log authentication requests differently",
			fmt.Sprintf("Keep untrusted clients away, and run %s. Upgrade, then run %s; the users and roles are kept. To put the upgrade off, %s.",
				cl.Etcdctl().Command("auth", "disable"), cl.Etcdctl().Command("auth", "enable"), goBack))
	case clusterAt == 4 && cl.Observed.Auth.Unknown != "":
		return refuse("an upgrade from 3.4 needs authentication to be off, and no member has said whether authentication is on: "+cl.Observed.Auth.Unknown,
			"Run the command again. To put the upgrade off, "+goBack+".")
	case clusterAt == 5 && cl.V2Data() == world.V2Present && s.Etcd.Settings["v2-deprecation"] != "write-only-skip-check":
		return refuse("the cluster has keys, users or roles in the v2 store, and that version does not start with such data",
			"First "+goBack+`. With "enable-v2": true in etcd.settings, move that data to the v3 API or delete it, and stop the clients of the v2 API. `+
				fmt.Sprintf(`Then set "snapshot-count": 1 in place of "enable-v2", and run %s, which clears the members' logs of v2 requests. Take that setting out again with the upgrade.`, cl.Command("apply")))
	}
	return nil
}

// versions are the versions that the member runs as or, if it does not answer, may have last run as. Its data does not tell the patch release.
func versions(x *cluster.Member) []string {
	var versions []string
	if x.Version != "" {
		versions = append(versions, x.Version)
	}
	if (x.Answer == nil || x.Version == "") && x.DataDir != nil && x.DataDir.ConfiguredFor(x) && x.DataDir.Host.Config.Version != "" {
		versions = append(versions, x.DataDir.Host.Config.Version)
	}
	return versions
}

// mayHaveRun reports whether starting the member with that version may be no change at all.
func mayHaveRun(x *cluster.Member, s *cluster.Spec, version string) bool {
	// An image's tag need not be what its etcd calls itself.
	if x.DataDir != nil && s.Etcd.Image != "" && x.DataDir.Host.Setup != nil && x.DataDir.Host.Setup.Image == s.Etcd.Image {
		return true
	}
	versions := versions(x)
	return slices.Contains(versions, version) || len(versions) == 0 && x.Started()
}

// canGoBackTo reports whether the member has that version, or had it before its last change.
func canGoBackTo(x *cluster.Member, version string) bool {
	if slices.Contains(versions(x), version) {
		return true
	}
	return x.DataDir != nil && x.DataDir.ConfiguredFor(x) && x.DataDir.Host.Config.Pending != nil && x.DataDir.Host.Config.Pending.Former.Version == version
}
