package explain

import (
	"fmt"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// warnOfUnitFiles reports where the files of a member's unit say something else than Quorate's files do.
func warnOfUnitFiles(plan *draft.Plan, x *cluster.Member) {
	own := x.DataDir.Host.UnitFiles
	if own == nil {
		return
	}
	paths := strings.Join(own.Paths, " and ")
	if own.Use == world.Unread {
		plan.Warn(world.ConfigUnread, x.Node,
			fmt.Sprintf("etcd does not read %s, so an edit there has no effect; etcd's settings are in %s", x.DataDir.HostSpec.Path(paths), x.DataDir.HostSpec.EnvFile),
			"Put any change in etcd.settings, and keep other tools from writing that file. Quorate adds a note to the unused file when it next starts the member.")
	}
	if extras := extraSettings(plan.Cluster, x); len(extras) > 0 && x.EditsUnitFiles() {
		plan.Warn(world.SettingsChanged, x.Node, "the running member differs from the files in "+strings.Join(extras, ", "),
			fmt.Sprintf("Quorate leaves that setting alone. Put the setting in etcd.settings, or %stake the setting out of %s.", x.DataDir.There(), paths))
	}
}

func extraSettings(cl *cluster.Cluster, x *cluster.Member) (fields []string) {
	for _, name := range cl.ExtraSettings(x) {
		fields = append(fields, fmt.Sprintf("etcd.settings.%s (set to %s on the member, but not in the files)", name, cluster.Shown(name, x.DataDir.Host.Setup.Flags[name])))
	}
	return fields
}
