package upkeep

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// doubtOf says what speaks against the member's data before any hash is compared, or is "".
func doubtOf(cl *cluster.Cluster, x *cluster.Member) string {
	switch {
	case cl.IsSuspect(x):
		return "etcd had a CORRUPT alarm, and no majority confirmed the data of " + x.Node
	case cl.DivergedAt(x.ID) != nil:
		return fmt.Sprintf("the data of %s had differed from the majority's before, and no majority confirmed it", x.Node)
	}
	return ""
}

// SnapshotWarnings reports what the comparison for a snapshot has found.
func SnapshotWarnings(s world.Snapshot, v cluster.View, target string) []world.Problem {
	var warnings []world.Problem
	for _, x := range v.Members {
		if slices.Contains(s.Diverged, x.ID) {
			warnings = append(warnings, divergedWarning(x.Node, target))
		}
	}
	if s.Verdict == world.SnapshotSuspect {
		warnings = append(warnings, suspectWarning(s, target))
	}
	return warnings
}

// warnOfVerdicts keeps reporting what SnapshotWarnings did, since nobody may have read the output of a scheduled snapshot.
func warnOfVerdicts(plan *draft.Plan) {
	for _, x := range plan.Members {
		if plan.DivergedAt(x.ID) != nil {
			plan.Warnings = append(plan.Warnings, divergedWarning(x.Node, plan.Options.Target))
		}
	}
	if s := newestSnapshot(plan.Cluster); s != nil && s.Verdict == world.SnapshotSuspect {
		plan.Warnings = append(plan.Warnings, suspectWarning(*s, plan.Options.Target))
	}
}

func divergedWarning(node, target string) world.Problem {
	return world.Problem{
		Code: world.DataDiverged, Node: node,
		Message: "this member's data differed from the majority's when the members were compared for a snapshot, so the snapshot was taken from another member",
		Remedy: fmt.Sprintf("Run %s, and follow its remedy. If that command finds no difference, run %s, which compares the member again.",
			world.Command("status", target, "--deep"), world.Command("snapshot", target)),
	}
}

func suspectWarning(s world.Snapshot, target string) world.Problem {
	return world.Problem{
		Code:    world.SnapshotInDoubt,
		Message: fmt.Sprintf("the newest snapshot may have the wrong data, since %s; that snapshot replaces no better snapshot, and a recovery does not choose it", s.Finding),
		Remedy:  fmt.Sprintf("Run %s, and follow its remedy. Then run %s.", world.Command("status", target, "--deep"), world.Command("snapshot", target)),
	}
}
