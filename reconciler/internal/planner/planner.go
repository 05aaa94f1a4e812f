// Package planner decides. From the files and one observation it picks the next
// steps, predicts their effect, and repeats until nothing is left; that forecast
// is the dry run. It does no I/O.
package planner

import (
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Options are the inputs that come from the run, not from the world.
type Options struct {
	Prune bool
	// Nonce is random. It becomes the UID and the token of a cluster that has none.
	Nonce string
	// Target is the shell words that name this cluster in the commands of a remedy.
	Target string
	// Failed are the steps that failed earlier in this run. They are not tried again.
	Failed []Failure
}

// Failure is a step and why it failed.
type Failure struct {
	Step  world.Step
	Cause string
}

// Result is a plan, and what must be written down before any of its steps.
type Result struct {
	world.Plan
	View View
	// Memory is what to remember of the observation.
	Memory world.Memory
	// Unmarked are the members' sites that lack the cluster's marker.
	Unmarked []world.HostChange
	// Adopts is true when the cluster is not yet remembered.
	Adopts bool
	// Writable is true when the cluster is the right one and accepts writes, so that a lease can be had.
	Writable bool
	// Unsettled says which member runs but does not serve. That often passes in seconds.
	Unsettled string
}

// Goal plans one command.
type Goal func(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error)

// Converge plans the steps that make the world match the files.
func Converge(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
	m := newModel(cfg, obs, opts)
	res := m.result()
	if len(m.frozen) > 0 {
		res.Blocked = m.frozen
		return res, nil
	}
	res.Adopts = m.identity != nil && obs.Memory.Cluster == nil
	res.Writable = m.writable()
	res.Unsettled = m.unsettled()
	res.Memory = m.remember()
	res.Unmarked = m.unmarked()

	// A round is what one pass of apply does. Membership comes last in it,
	// because only its steps wait; so steps also finish in the order printed.
	var subnetPlan *world.Plan
	for {
		before := len(m.steps)
		m.blocked = nil
		m.issueCertificates()
		m.cleanUp()
		if subnetPlan == nil && m.writable() {
			subnetPlan = m.planSubnets(&res)
		}
		m.changeMembership()
		if len(m.steps) == before {
			break
		}
		m.predicted = true
	}
	m.explainMembers()
	m.explainPlaces()
	m.explainCertificates()
	m.warnOfDrift()

	res.Plan = m.plan()
	if subnetPlan != nil {
		res.Blocked = append(res.Blocked, subnetPlan.Blocked...)
		res.Warnings = append(res.Warnings, subnetPlan.Warnings...)
	}
	if i := slices.IndexFunc(m.steps, func(s world.Step) bool { return s.Due && s.Action == world.MemberAdd }); i >= 0 {
		res.Memory.Operation = &world.Operation{Kind: world.Joining, PeerURLs: m.steps[i].PeerURLs}
	}
	return res, nil
}

// changeMembership adds at most one change, or one batch of starts. What
// restores fault tolerance comes before what spends it.
func (m *model) changeMembership() {
	switch {
	case m.identity == nil || m.bootstrapIsVoid():
		m.bootstrap()
	case !m.quorum:
		m.coldStart()
	case len(m.alarms) > 0:
		m.startStopped()
	default:
		_ = m.startStopped() || m.removeDead() || m.finishJoin() || m.move() || m.join() || m.awaitJoin() || m.removeLive()
	}
}

func (m *model) planSubnets(res *Result) *world.Plan {
	if m.cfg.Network == nil {
		return &world.Plan{}
	}
	in := subnets.Input{
		Network: *m.cfg.Network, Nodes: m.cfg.Nodes, Memory: m.obs.Memory.Subnets, Resolved: m.obs.Resolved,
		Prune: m.prune(), MaxPrune: m.cfg.Policy.MaxPrune.Subnets, Now: m.obs.At, Target: m.opts.Target,
	}
	seen := !m.predicted && m.obs.Subnets != nil
	if seen {
		in.Store = *m.obs.Subnets
	} else {
		in.Store = subnets.Remembered(in.Network, in.Memory)
	}
	out := subnets.Plan(in)
	if seen {
		res.Memory.Subnets = out.Memory
		res.View.Subnets = &out.Use
	} else if m.obs.Memory.Cluster != nil && !m.op.Is(world.Bootstrapping) {
		m.warn(world.SubnetsUnknown, "", "the subnet records cannot be read until the cluster serves, so their steps are planned from memory",
			"Nothing: they are read and planned again once it does.")
	}
	for _, s := range out.Plan.Steps {
		// Records are written in batches, so one failure stands for the rest of the lane.
		if f := m.failure(func(f world.Step) bool { return f.Lane == world.LaneSubnets }); f != nil {
			out.Plan.Blocked = append(out.Plan.Blocked, m.failed(f))
			break
		}
		s.Due = seen
		m.steps = append(m.steps, s)
	}
	return &out.Plan
}

// result is the outcome of a goal that remembers nothing new.
func (m *model) result() Result {
	return Result{View: m.view(), Memory: m.obs.Memory}
}

func (m *model) plan() world.Plan {
	return world.Plan{Steps: m.steps, Blocked: m.blocked, Warnings: m.warnings}
}
