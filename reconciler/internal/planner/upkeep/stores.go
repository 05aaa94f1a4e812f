package upkeep

import (
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// gapNews is how long a gap in the change log is warned of.
const gapNews = 24 * time.Hour

// StoreWarnings says what is amiss with a store. Without a quorum no change log can go on, so that is not reported then.
func StoreWarnings(s world.StoreState, quorum bool, now time.Time, target string) (warnings []world.Problem) {
	if s.Unreachable != "" {
		warnings = append(warnings, Unreachable(s.Location, s.Unreachable))
	}
	if s.Stalled != "" && quorum {
		warnings = append(warnings, world.Problem{
			Code: world.ChangeLogStalled, Message: fmt.Sprintf("the change log in %s does not have the latest writes: %s", s.Location, s.Stalled),
			Remedy: fmt.Sprintf("Keep %s running, and fix what its log reports. The change log then catches up by itself. To save the data now, run %s.",
				world.Command("watch", target), world.Command("snapshot", target)),
		})
	}
	if s.Gap != "" && now.Sub(s.GapEnd) < gapNews {
		warnings = append(warnings, world.Problem{
			Code: world.ChangeLogGap, Message: fmt.Sprintf("the change log in %s has a gap that ends at %s: %s", s.Location, world.When(s.GapEnd), s.Gap),
			Remedy: fmt.Sprintf("The moments in the gap cannot be restored, and %s shows which moments those are. To prevent gaps, run a second watcher, or have etcd compact its history later. This warning ends a day after the gap.",
				world.Command("backup list", target)),
		})
	}
	if s.Drill.Outcome == world.OutcomeFailed {
		warnings = append(warnings, DrillProblem(s.Location, s.Drill, target))
	}
	return warnings
}

// Unreachable reports a store that cannot be listed or written to.
func Unreachable(location, cause string) world.Problem {
	return world.Problem{Code: world.StoreUnreachable, Message: fmt.Sprintf("the backup store %s cannot be used: %s", location, cause), Remedy: cluster.MendStore(location)}
}

// RetentionProblem reports a store whose old backups could not be deleted.
func RetentionProblem(f world.FailedRetention, target string) world.Problem {
	remedy := "Let Quorate's user delete the files in that folder."
	if world.InBucket(f.Location) {
		remedy = "Check that the credentials may delete objects, and that no object lock keeps them."
	}
	return world.Problem{
		Code: world.RetentionFailed, Message: fmt.Sprintf("old backups in %s could not be deleted at %s, so that store keeps growing: %s", f.Location, world.When(f.At), f.Cause),
		Remedy: fmt.Sprintf("%s Quorate tries again after the next snapshot. To take a snapshot now, run %s.", remedy, world.Command("snapshot", target)),
	}
}

// DrillProblem reports a drill that has not passed.
func DrillProblem(location string, d world.Drill, target string) world.Problem {
	remedy := "Fix the cause. If the backups were taken for recipients other than those in the files, run " + world.Command("snapshot", target)
	if d.Damaged {
		remedy = fmt.Sprintf("Run %s, so that the latest backup no longer rests on the damaged backup", world.Command("snapshot", target))
	}
	return world.Problem{
		Code: world.DrillFailed, Message: fmt.Sprintf("the backups in %s could not be restored on trial at %s: %s", location, world.When(d.At), d.Detail),
		Remedy: fmt.Sprintf("%s. Then run %s.", remedy, world.Command("backup verify", target)),
	}
}
