// Package draft is a plan while the deciders add to it. Its Add refuses a disruptive step that lacks the gate's grant.
package draft

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Plan is the steps and problems so far, and the cluster as it will be after those steps.
type Plan struct {
	*cluster.Cluster

	// observedBudget is the cluster as the gate sees it before any prediction.
	observedBudget budget.Budget
	// Predicted is true once the forecast holds the effect of a round that has not happened.
	Predicted bool
	// Round counts the forecast's rounds from 1. SnapshotRound is the round that takes a snapshot, or 0.
	Round, SnapshotRound int

	Steps    []world.Step
	Blocked  []world.Problem
	Warnings []world.Problem
}

// New returns an empty plan for the observation.
func New(cfg *schema.Config, obs *world.Observed, opts cluster.Options) *Plan {
	plan := &Plan{Cluster: cluster.New(cfg, obs, opts), Round: 1}
	plan.observedBudget = plan.Budget()
	return plan
}

// NextRound goes on to a round that rests on the predicted effect of the steps so far.
func (plan *Plan) NextRound() {
	plan.Predicted = true
	plan.Round++
	plan.PredictNextRound()
}

// Add appends a step, unless it is withheld or has failed in this run. The caller then predicts its effect.
func (plan *Plan) Add(s world.Step) bool {
	return plan.addUnlessFailed(s, func(failed world.Step) bool { return failed.Key() == s.Key() })
}

func (plan *Plan) addUnlessFailed(s world.Step, same func(failed world.Step) bool) bool {
	if s.Memory() == nil && !plan.Check(plan.Withheld(s.Action, s.Node)) {
		return false
	}
	if f := plan.Failure(same); f != nil {
		plan.Report(plan.FailureProblem(f))
		return false
	}
	if s.Waiting == "" && !budget.Permits(s) {
		plan.Block(world.StepFailed, s.Node, fmt.Sprintf("%s was planned without the gate's consent, so it is not carried out", s.Action), fmt.Sprintf("This is a fault in Quorate. Report the fault, and attach the output of %s.", plan.Command("observe")))
		return false
	}
	if plan.Identity != nil {
		s.Cluster = plan.Identity.ID
	}
	s.Due = plan.IsDue(s)
	plan.Steps = append(plan.Steps, s)
	plan.ForgetDrift()
	return true
}

// IsDue reports whether the step would run in the first round. A step waits for the earlier ones on its node or data dir, and no membership
// step overtakes another.
func (plan *Plan) IsDue(s world.Step) bool {
	return !plan.Predicted && !slices.ContainsFunc(plan.Steps, func(e world.Step) bool {
		if e.Lane() == world.LaneMembership && s.Lane() == world.LaneMembership && !e.Due {
			return true
		}
		// Members that start together need each other, so no start waits for another, even if a renaming has given both steps the same node.
		sameNode := e.Node == s.Node && (e.Action != world.EtcdStart || s.Action != world.EtcdStart)
		sameDataDir := e.Host() != nil && s.Host() != nil && e.Host().HostSpec.Key() == s.Host().HostSpec.Key()
		return (sameNode || sameDataDir) && e.Lane() != world.LaneSubnets && e.Lane() != world.LaneBackup && e.Lane() != world.LaneRemediation
	})
}

// Report records a blocker, unless the plan has it already.
func (plan *Plan) Report(p world.Problem) {
	if !slices.Contains(plan.Blocked, p) {
		plan.Blocked = append(plan.Blocked, p)
	}
}

// Check reports whether the problem is nil, and otherwise records it as a blocker. Questions return their
// problems and record nothing. Only functions whose names begin with "check" both answer and record.
func (plan *Plan) Check(problem *world.Problem) bool {
	if problem != nil {
		plan.Report(*problem)
	}
	return problem == nil
}

// Block records a blocker.
func (plan *Plan) Block(code world.Code, node, message, remedy string) {
	plan.Report(world.Problem{Code: code, Node: node, Message: message, Remedy: remedy})
}

// Warn records a warning, unless the plan has it already.
func (plan *Plan) Warn(code world.Code, node, message, remedy string) {
	if p := (world.Problem{Code: code, Node: node, Message: message, Remedy: remedy}); !slices.Contains(plan.Warnings, p) {
		plan.Warnings = append(plan.Warnings, p)
	}
}

// Finished returns the steps and the problems.
func (plan *Plan) Finished() world.Plan {
	return world.Plan{Steps: plan.Steps, Blocked: plan.Blocked, Warnings: plan.Warnings}
}

// AddLaunch is Add for a start or restart. A failure of that step with another configuration is not held against it.
func (plan *Plan) AddLaunch(step world.Step) bool {
	return plan.addUnlessFailed(step, func(failed world.Step) bool {
		return failed.Key() == step.Key() && (step.Join || failed.Launch() == nil || failed.Launch().Config.StartsLike(step.Launch().Config))
	})
}
