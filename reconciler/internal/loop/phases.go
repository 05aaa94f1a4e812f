package loop

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// phased reports whether the step is a phase of a remediation. Its deadline is remembered, so that
// it outlasts the run, and it is the planner that finds it to have failed.
func phased(s world.Step) bool { return s.Machine != nil && !s.Machine.Deadline.IsZero() }

// tries tells the planner how the steps of remediations stand.
func (t *tracker) tries() map[string]planner.Try {
	tries := map[string]planner.Try{}
	for _, a := range slices.Concat(t.open, t.phases) {
		if a.step.Machine != nil {
			tries[a.step.Node] = planner.Try{
				Step: a.step, Began: a.since, Flying: a.flying, Done: slices.Contains(t.phases, a), Cause: a.cause, Refused: a.refusedAt, Found: a.found,
			}
		}
	}
	return tries
}

// endPhases reports the steps whose deadline has passed. The next attempt's are new ones, even where they look alike.
func (t *tracker) endPhases(res planner.Result) {
	for _, f := range res.Expired {
		t.drop(func(a *attempt) bool { return a.step.Key() == f.Step.Key() }, func(*attempt) string { return f.Cause })
	}
}

// awaitMirror keeps the power on until etcd has the record, from which another management host would switch it on again.
func (k *keeper) awaitMirror(due []world.Step) {
	for i, s := range due {
		if s.Action == world.MachinePowerOff && k.mirrorFault != nil {
			due[i].Waiting = "for its record to reach etcd: " + k.mirrorFault.Error()
		}
	}
}

func takesMemberDown(s world.Step) bool { return s.Action == world.MachinePowerOff && s.Member != 0 }

// permitted returns what of the plan may be done. A refusal waits until a machine that may be off has its power back, if that much is permitted.
func (r *run) permitted(obs *observe.Observation, res planner.Result) (planner.Result, error) {
	if r.Permit == nil {
		return res, nil
	}
	refusal := r.Permit(obs, res)
	if refusal == nil {
		return res, nil
	}
	res.Memory.Operation = obs.Memory.Operation
	res.Steps = slices.DeleteFunc(slices.Clone(res.Steps), func(s world.Step) bool { return s.Machine == nil || !s.Machine.From.OwesPower })
	if !slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Action == world.MachinePowerOn }) || r.Permit(obs, res) != nil {
		return res, refusal
	}
	return res, nil
}

// withMachinesLeftOff adds to the error that ends a run what a person would not guess from it.
func (r *run) withMachinesLeftOff(err error) error {
	memory := r.keeper.local
	if r.end.Observation != nil && r.Converges {
		memory = r.end.Result.Memory
	}
	var off []string
	for node, record := range memory.Machines {
		if record.OwesPower {
			off = append(off, node)
		}
	}
	if len(off) == 0 {
		return err
	}
	slices.Sort(off)
	return fmt.Errorf("%w\nA remediation may have left %s switched off. An active watcher, or %s, gives the power back", err, strings.Join(off, ", "), world.Command("apply", r.Options.Target))
}
