package explain

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// ForceNewCluster reports each force-new-cluster that the forecast leaves in force.
func ForceNewCluster(plan *draft.Plan) {
	for _, x := range plan.Members {
		next := x.NextStart()
		if next == nil || len(next.ForcedByOwn)+len(next.ForcedByOthers) == 0 {
			continue
		}
		problem := world.Problem{
			Code: world.UnsafeRestart, Node: x.Node,
			Message: fmt.Sprintf("force-new-cluster is set in %s, so the member's next restart would throw every other member out", strings.Join(slices.Concat(next.ForcedByOwn, next.ForcedByOthers), " and ")),
			Remedy:  fmt.Sprintf("Take force-new-cluster out of etcd's configuration on the host of %s now.", x.Node),
		}
		switch x.DataDir.HostSpec.Runner {
		case schema.RunnerSystemd:
			problem.Remedy += " Then run `systemctl daemon-reload` there. etcd needs no restart."
		case schema.RunnerStaticPod:
			problem.Remedy += " The kubelet then restarts etcd, so edit one member's manifest at a time."
		case schema.RunnerExternal, schema.RunnerProcess:
			problem.Remedy += " Quorate reports this problem until that etcd has been restarted without the flag."
		}
		// A single member has nobody to throw out yet.
		if len(plan.Members) == 1 {
			plan.Warnings = append(plan.Warnings, problem)
		} else {
			plan.Report(problem)
		}
	}
}

// identifying matches the flags that say which member an etcd is, and where its data and its peers find it.
var identifying = regexp.MustCompile(`^(name|(data|wal)-dir|.*-urls|(peer-)?(cert|key|trusted-ca)-file)$`)

// warnOfNextStart reports the other traps in what a unit or a manifest would start.
func warnOfNextStart(plan *draft.Plan, x *cluster.Member) {
	mended := " Quorate corrects the configuration when it next starts the member."
	if x.DataDir.RunExternally() {
		mended = ""
	}
	// A static pod's first start is followed by a restart for this very reason.
	if next := x.NextStart(); next != nil && next.MayFound && !x.KeepsFirstStart() {
		remedy := mended
		if x.DataDir.Host.UnitFiles.Edited() {
			remedy = " Quorate does not change that value. When Quorate next starts the member, it adds a check to the unit, so that etcd does not start without its log."
		}
		plan.Warn(world.UnsafeRestart, x.Node, `etcd's configuration on the host has the initial-cluster-state "new", so if the member lost its data, it could found an empty cluster`, fmt.Sprintf(`Set initial-cluster-state to "existing" on the host of %s.`, x.Node)+remedy)
	}
	if flags := world.Filter(x.DataDir.Host.Edited, identifying.MatchString); len(flags) > 0 && x.DataDir.Host.Process.Managed {
		plan.Warn(world.UnsafeRestart, x.Node, "etcd's configuration was edited on the host, so after a crash or a reboot the member would start with another "+strings.Join(flags, ", "), fmt.Sprintf("Undo that edit on the host of %s.", x.Node)+mended)
	}
}
