package rollout

import (
	"fmt"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// versionWait says what etcd has yet to do by itself before the member can have its declared version, or is "".
func versionWait(cl *cluster.Cluster, x *cluster.Member) string {
	next, agreed := world.Minor(cl.VersionOf(x.Spec)), 0
	for _, a := range cl.ServedBy(cl.Identity.ID) {
		agreed = max(agreed, world.Minor(a.ClusterVersion))
	}
	switch {
	case !cl.ChangesMinor(x):
	case agreed != 0 && next > agreed+1:
		return fmt.Sprintf("for the cluster's version to rise from 3.%d", agreed)
	case agreed > next || x.Answer != nil && world.Minor(x.Answer.Storage) > next:
		return fmt.Sprintf("for etcd to take its data back to version 3.%d", next)
	}
	return ""
}

// sideEffects is what a start as declared does besides starting, to be added to its reason.
func sideEffects(cl *cluster.Cluster, x *cluster.Member) string {
	var text string
	if cl.ChangesVersion(x) {
		text = fmt.Sprintf("; the member goes from etcd %s to %s", x.LastVersion(), cl.VersionOf(x.Spec))
	}
	if cl.ChangesMinor(x) && world.Minor(cl.VersionOf(x.Spec)) > preflight.ClusterMinor(cl) {
		text += ", which only a downgrade can undo once every member is upgraded"
	}
	text += unitFilesNote(x)
	if !x.DataDir.ConfiguredFor(x) && x.DataDir.HostSpec.Runner != schema.RunnerStaticPod && !x.EditsUnitFiles() {
		text += "; from then on the member has only the settings in the files"
		if extras := cl.ExtraSettings(x); len(extras) > 0 {
			text += ", and loses " + strings.Join(extras, ", ")
		}
	}
	return text
}

// unitFilesNote names the user's files that a start of the member edits, or takes out of use.
func unitFilesNote(x *cluster.Member) string {
	switch own := x.DataDir.Host.UnitFiles; {
	case own == nil || len(own.Paths) == 0:
		return ""
	case x.EditsUnitFiles():
		return "; the settings stay in " + strings.Join(own.Paths, " and ")
	default:
		return fmt.Sprintf("; the settings move to %s, and %s will say that etcd no longer reads it", x.DataDir.HostSpec.EnvFile, strings.Join(own.Paths, " and "))
	}
}
