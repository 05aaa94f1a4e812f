// Package planner decides. From the files and one observation it picks the next
// steps, predicts their effect, and repeats until nothing is left; that forecast
// is the dry run. It does no I/O.
package planner

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Options are the inputs that come from the run, not from the world.
type Options struct {
	Prune bool
	// Nonce and Token are random. They become the UID of a cluster that has none, and the secret that a new one is founded with.
	Nonce, Token string
	// Target is the shell words that name this cluster in the commands of a remedy.
	Target string
	// Failed are the steps that failed earlier in this run. They are not tried again.
	Failed []Failure
	// Tries are this run's work on remediations, by node.
	Tries map[string]Try
	// Began is when this run did, or when a watcher last had nothing to do. It is zero in a forecast.
	Began time.Time
	// MayDefrag, if set, limits the members that are defragmented.
	MayDefrag func(world.MemberID) bool
	// Unattended is nil unless the run is a watcher.
	Unattended *Unattended
	// recovering keeps remediations out of a plan in which a person looks only for a recovery.
	recovering bool
}

// Failure is a step and why it failed.
type Failure struct {
	Step  world.Step
	Cause string
	// Retry is when a watcher will forget it.
	Retry time.Time
}

// Result is a plan, and what must be written down before any of its steps.
type Result struct {
	world.Plan
	View View
	// Memory is what to remember of the observation.
	Memory world.Memory
	// Unmarked are the members' sites that lack the cluster's marker.
	Unmarked []world.HostChange
	// Homes are the sites at which a watcher might start a member.
	Homes []Home
	// Adopts is true when the cluster is not yet remembered.
	Adopts bool
	// Writable is true when the cluster is the right one and accepts writes, so that a lease can be had.
	Writable bool
	// Unsettled says which member runs but does not serve. That often passes in seconds.
	Unsettled string
	// Expired are the steps of remediations whose deadline this plan is the first to find passed.
	Expired []Failure
	// Sources is set in the plan of a recovery.
	Sources *Sources
	// InDoubt is true when it is not certain that this is the cluster remembered, so that nothing may be written to it.
	InDoubt bool
	// Concerns are the next Unattended.Since. Wake, unless it is zero, is when time alone changes the plan.
	Concerns map[Concern]time.Time
	Wake     time.Time
}

// Home is a node's site.
type Home struct {
	Node string
	Site world.Site
}

// Goal plans one command.
type Goal func(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error)

// Converge plans the steps that make the world match the files.
func Converge(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
	m := newModel(cfg, obs, opts)
	res := m.result()
	if len(m.frozen) > 0 {
		res.Blocked = slices.Concat(m.frozen, UnfinishedRemediations(m.obs.Memory, "is held until it is settled which cluster this is", "Settle that, or see to the machine yourself."))
		return res, nil
	}
	m.warnOfPause()
	if m.awaitsFounding() {
		res.Plan = m.plan()
		return res, nil
	}
	m.noteBroken()
	m.warnOfSetbacks()
	res.Adopts = m.identity != nil && obs.Memory.Cluster == nil
	res.Unsettled = m.unsettled()
	res.Memory = m.remember()
	res.Unmarked = m.unmarked()
	newRemediations := m.followRemediations(&res)
	m.keepSchedule()

	// A round is what one pass of apply does. Membership comes last in it,
	// because only its steps wait; so steps also finish in the order printed.
	var subnetPlan *world.Plan
	for before := 0; ; before = len(m.steps) {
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
		m.round++
	}
	m.awaitSubnets()
	m.startRemediations(newRemediations)
	m.blocked = append(m.blocked, m.held...)
	m.explainAlarms()
	m.explainMembers()
	m.explainPlaces()
	m.explainCertificates()
	m.explainDefrags()
	m.warnOfDrift()

	res.Plan, res.Concerns, res.Wake = m.plan(), m.concerns, m.wake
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
	case m.fenced != nil && !m.predicted:
		m.startStopped()
	case len(m.alarms) > 0:
		_ = m.startStopped() || m.removeCorrupt() || m.clearWayToSpace() || m.raiseQuota() || m.defragment()
	default:
		_ = m.startStopped() || m.removeDead() || m.finishJoin() || m.move() || m.join() || m.awaitJoin() || m.removeLive() || m.defragment()
	}
}

// result is the outcome of a goal that remembers nothing new.
func (m *model) result() Result {
	res := Result{View: m.view(), Memory: m.obs.Memory, InDoubt: len(m.frozen) > 0}
	res.Writable, res.Memory.Marks.Fell = !res.InDoubt && m.writable(), m.fell
	for _, p := range m.places {
		if m.identity != nil && !m.inMaintenance[p.node] && (p.seat != nil || m.resident(p) != nil) {
			res.Homes = append(res.Homes, Home{p.node, p.site})
		}
	}
	return res
}

func (m *model) warnOfPause() {
	if pause := m.obs.Control.Pause; pause.On && m.opts.Unattended == nil {
		m.warnings = append(m.warnings, HoldProblem(pause, m.opts.Target))
	}
}

// HoldProblem says that watchers are held, and what ends that.
func HoldProblem(hold world.Hold, target string) world.Problem {
	verb := "apply"
	if hold.Command == "pause" {
		verb = "resume"
	}
	return world.Problem{Code: world.WatchHeld, Message: "no watcher acts, since " + whoHolds(hold), Remedy: fmt.Sprintf("To end that, run %s.", world.Command(verb, target))}
}

// TooFewRun describes a quorum that only has to be started, and tells one that a person stopped from an outage.
func TooFewRun(stop world.Hold) string {
	const message = "too few members run for a quorum"
	if !stop.On {
		return message
	}
	return message + ", since " + whoHolds(stop)
}

func whoHolds(hold world.Hold) string {
	text := fmt.Sprintf("%s ran `quorate %s` at %s", hold.By, hold.Command, hold.At.Format(time.RFC3339))
	if hold.Reason != "" {
		text += ": " + hold.Reason
	}
	return text
}

func (m *model) plan() world.Plan {
	return world.Plan{Steps: m.steps, Blocked: m.blocked, Warnings: m.warnings}
}
