package explain

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Pause tells a person that the watchers are paused.
func Pause(plan *draft.Plan) {
	if pause := plan.Observed.Control.Pause; pause.On && plan.Options.Unattended == nil {
		plan.Warnings = append(plan.Warnings, HoldProblem(pause, plan.Options.Target))
	}
}

// HoldProblem says that watchers are held, and what ends that.
func HoldProblem(hold world.Hold, target string) world.Problem {
	verb := "apply"
	if hold.Command == "pause" {
		verb = "resume"
	}
	return world.Problem{Code: world.WatchHeld, Message: "no watcher acts, since " + cluster.WhoHolds(hold), Remedy: fmt.Sprintf("To let the watchers act again, run %s.", world.Command(verb, target))}
}

// Rollbacks tells a person that the roll in this plan has failed before. It must run before any prediction.
func Rollbacks(plan *draft.Plan) {
	for _, x := range plan.Members {
		if rollback := plan.RollbackOf(x); rollback != nil && plan.Options.Began.IsZero() {
			plan.Warn(world.RollStopped, x.Node, "the member failed with the configuration in the files, and was rolled back at "+cluster.Clock(rollback.At)+"; the next apply tries that configuration again",
				fmt.Sprintf("First find the cause in the log of %s (%s), and correct the files or the host.", x.Node, x.Log()))
		}
	}
}

// PendingConfigs tells a person who runs plan or status that a change is not over.
func PendingConfigs(plan *draft.Plan) {
	for _, x := range plan.Members {
		if x.Pending.State == cluster.PendingUnproven && x.Serving && plan.Options.Began.IsZero() {
			plan.Warn(world.StepPending, x.Node, "the member's last change has not finished: "+x.Pending.Detail,
				fmt.Sprintf("If no watcher or apply is at work, run %s, which finishes the change or rolls it back.", plan.Command("apply")))
		}
	}
}

// MissingCluster reports that a watcher has no cluster to keep.
func MissingCluster(plan *draft.Plan) {
	message := "no cluster was found, and a watcher never creates a cluster"
	if plan.Identity != nil {
		message = "a bootstrap was begun and has not finished, and a watcher never creates a cluster"
	}
	if !plan.LacksCluster() || plan.Check(plan.BackupsProblem()) {
		plan.Block(world.ClusterMissing, "", message, fmt.Sprintf("Run %s.", plan.Command("apply")))
	}
	DataDirs(plan)
}

// Writes reports each member whose settings refuse the writes that Quorate needs.
func Writes(plan *draft.Plan) {
	for _, x := range plan.Members {
		if x.WriteFault().Refused && len(plan.Alarms) == 0 {
			plan.Block(world.SettingRefused, x.Node, x.WriteProblem(),
				"Quorate needs a max-request-bytes of at least 524288 and a max-txn-ops of at least 128. Raise these two values in etcd.settings, or take them out to use etcd's defaults.")
		}
	}
}
