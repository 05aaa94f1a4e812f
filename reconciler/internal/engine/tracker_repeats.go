package engine

import (
	"fmt"
	"maps"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// maxRepeats is how often a command does a step that does not last.
const maxRepeats = 3

// mends has the actions that put a member back as it was, each with the action whose interruption calls for that.
var mends = map[world.Action]world.Action{
	world.EtcdStart: world.EtcdRestart, world.EtcdClear: world.EtcdStart, world.CertificateRestore: world.CertificateIssue,
}

// repetition is what makes two steps the same.
type repetition struct {
	step world.StepKey
	// subject is a subnet record's key or a configuration's digest. Each record of a node, and each configuration of a member, is a change of its own.
	subject string
	// cutShort is true if the step was interrupted and taken back, and false if it was finished.
	cutShort bool
}

// countRepeat counts a step that a command has finished, and has the planner avoid a step that has come maxRepeats times.
// A step that mends an interrupted step counts against the interrupted step, so that the command never gives up on the mending.
func (t *tracker) countRepeat(step world.Step) {
	if step.Action == world.EtcdClear || step.Action == world.DataDirQuarantine {
		// A cleanup sets the node's certificates aside, so issuing them again is no repeat.
		maps.DeleteFunc(t.repeats, func(r repetition, _ int) bool {
			return r.step.Action == world.CertificateIssue && r.step.Node == step.Node
		})
	}
	cause := fmt.Sprintf("the step was done %d times, and something undid the step each time", maxRepeats)
	mended := func(a *attempt) bool { return a.step.Action == mends[step.Action] && a.step.Node == step.Node }
	interrupted := world.Find(slices.Concat(t.open, t.unmended), mended)
	t.unmended = slices.DeleteFunc(t.unmended, mended)
	if interrupted != nil {
		step, cause = interrupted.step, fmt.Sprintf("the step was cut short %d times, and each time the member had to be put back as it was", maxRepeats)
	}
	key := repetition{step: step.Key(), cutShort: interrupted != nil}
	if change := step.Subnet(); change != nil && change.Old != nil {
		key.subject = change.Old.Key
	} else if launch := step.Launch(); launch != nil {
		key.subject = launch.Config.Digest() + launch.Config.Authorities
	}
	if t.repeats[key]++; t.repeats[key] == maxRepeats {
		t.failed = append(t.failed, cluster.Failure{Step: step, Cause: cause})
	}
}
