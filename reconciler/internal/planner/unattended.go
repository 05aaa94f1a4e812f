package planner

import (
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Unattended is what a watcher knows of the past. With nobody to confirm its
// plan, it leaves some steps to time, and others to people.
type Unattended struct {
	// Since says from when each concern has been seen without a break. One that it lacks is new.
	Since map[Concern]time.Time
	// Undone are the repairs that are not made again for now.
	Undone map[Repair]Undoing
	// Doubtful is true while there are newer files that cannot be used, so that these may be a writer's first half.
	Doubtful bool
}

// Concern is a state that a watcher acts on only once it has lasted.
type Concern struct {
	Kind    ConcernKind
	Subject string
}

// ConcernKind says what is the matter with a Concern's subject.
type ConcernKind int

// The kinds. The subject is a member's ID for the first, a node for the next two, and empty for the last.
const (
	MemberMissing ConcernKind = iota
	SubnetMissing
	NodeBroken
	AllStopped
)

// Repair is a kind of step on one node. All steps on its subnet are one kind, which has no action.
type Repair struct {
	Action world.Action
	Node   string
}

// RepairOf returns the step's kind.
func RepairOf(s world.Step) Repair {
	if s.Lane == world.LaneSubnets {
		return Repair{Node: s.Node}
	}
	return Repair{s.Action, s.Node}
}

// Undoing is how often in a row a repair was made, and until when it is not made again.
type Undoing struct {
	Times int
	Until time.Time
}

// coldStartIntervals is how long a watcher sees the quorum stopped before it starts
// the members. Whoever has stopped them may be about to work on their data.
const coldStartIntervals = 2

// waitFor notes a concern, and returns when it will have lasted that long, or the zero time if it has.
func (m *model) waitFor(c Concern, length time.Duration) time.Time {
	if m.opts.Unattended == nil {
		return time.Time{}
	}
	since, known := m.opts.Unattended.Since[c]
	if !known {
		since = m.obs.At
	}
	m.concerns[c] = since
	if until := since.Add(length); until.After(m.obs.At) {
		m.wakeAt(until)
		return until
	}
	return time.Time{}
}

func (m *model) wakeAt(at time.Time) {
	if m.wake.IsZero() || at.Before(m.wake) {
		m.wake = at
	}
}

// pruneAt says when something that is missing from the files is pruned, and is "" once it may be.
func (m *model) pruneAt(c Concern) string {
	if u := m.opts.Unattended; u != nil && u.Doubtful {
		return "watch prunes nothing while the newest files cannot be used"
	}
	if until := m.waitFor(c, m.cfg.Policy.PruneAfter); !until.IsZero() {
		return fmt.Sprintf("an active watcher prunes it at %s (policy.pruneAfter)", clock(until))
	}
	return ""
}

func clock(at time.Time) string {
	return at.Add(time.Second - 1).UTC().Format(time.RFC3339)
}

// awaitsFounding reports whether a watcher has no cluster to keep, and says so.
func (m *model) awaitsFounding() bool {
	if m.opts.Unattended == nil || m.identity != nil && (m.quorum || !m.op.Is(world.Bootstrapping)) {
		return false
	}
	message := "no cluster was found, and watch never creates one"
	if m.identity != nil {
		message = "a bootstrap was begun and has not finished, and watch never creates a cluster"
	}
	m.block(world.ClusterMissing, "", message, fmt.Sprintf("Run %s.", m.command("apply")))
	m.explainPlaces()
	return true
}

// noteBroken finds the nodes whose replacement must wait. It must run before any prediction.
// The node, not the member, is the subject, so that one wait covers the removal, the cleanup and the join.
func (m *model) noteBroken() {
	for _, s := range m.wanted() {
		var trouble string
		switch x, record := s.member, s.place.record; {
		case s.Maintenance || !m.quorum:
		case x != nil && x.condition == lost && !x.Learner:
			trouble = x.trouble
		// Only a member that lived there has left its URLs in the record. Data that a new node has brought along is no reason to wait.
		case x == nil && record != nil && record.Node == s.Node && record.PeerURLs != nil && m.owed(s.place):
			trouble = fmt.Sprintf("its member %s was removed from the cluster", record.Member)
		}
		if trouble == "" {
			continue
		}
		if until := m.waitFor(Concern{NodeBroken, s.Node}, m.cfg.Policy.RepairAfter); !until.IsZero() {
			m.broken[s.Node] = world.Problem{
				Code: world.RepairPending, Node: s.Node,
				Message: fmt.Sprintf("%s; an active watcher replaces it at %s (policy.repairAfter)", trouble, clock(until)),
				Remedy:  fmt.Sprintf(`To replace it now, run %s. To keep watch off it, set its state to "maintenance".`, m.command("apply")),
			}
		}
	}
}

// mayColdStart reports whether the quorum has been stopped for long enough.
func (m *model) mayColdStart() bool {
	until := m.waitFor(Concern{Kind: AllStopped}, coldStartIntervals*m.cfg.Policy.Interval)
	if !until.IsZero() {
		message, remedy := TooFewRun(m.obs.Control.Stop), fmt.Sprintf("To start them now, run %s.", m.command("apply"))
		if m.obs.Control.Held() == nil {
			message += "; an active watcher starts them at " + clock(until)
			remedy += fmt.Sprintf(" If they were stopped on purpose, run %s.", m.command("pause"))
		}
		m.block(world.QuorumLost, "", message, remedy)
	}
	return until.IsZero()
}

// mayCauseDowntime is false for a watcher.
func (m *model) mayCauseDowntime(x *member) bool {
	if m.opts.Unattended != nil {
		m.block(world.NeedsPerson, x.node,
			fmt.Sprintf("it must be restarted, and with %s the cluster is down meanwhile, which watch leaves to a person", world.Count(len(m.voters()), "voter")),
			fmt.Sprintf("Run %s when downtime suits, or first grow the cluster to three.", m.command("apply")))
	}
	return m.opts.Unattended == nil
}

// withheld returns why a step of that kind is not taken on the node, or nil.
func (m *model) withheld(action world.Action, node string) *world.Problem {
	if m.inMaintenance[node] {
		return &world.Problem{Code: world.NodeMaintenance, Node: node, Message: fmt.Sprintf("%s is held, since the node is in maintenance", action), Remedy: endMaintenance}
	}
	if problem, waits := m.broken[node]; waits && action != world.CertificateIssue {
		return &problem
	}
	if m.opts.Unattended == nil {
		return nil
	}
	undoing := m.opts.Unattended.Undone[Repair{action, node}]
	if !undoing.Until.After(m.obs.At) {
		return nil
	}
	m.wakeAt(undoing.Until)
	remedy := "Find what undoes it, and stop that."
	if action == world.EtcdStart {
		remedy = "Read its etcd's log for why it ends, or find what stops it."
	}
	return &world.Problem{
		Code: world.RepairUndone, Node: node, Message: fmt.Sprintf("%s %s", action, undoing.describe()),
		Remedy: remedy + ` To keep watch off the node, set its state to "maintenance".`,
	}
}

const endMaintenance = `When the work on it is over, take state: "maintenance" out of the files.`

func (u Undoing) describe() string {
	return fmt.Sprintf("was done %d times, and something undid it each time; watch does it again at %s", u.Times, clock(u.Until))
}

// allows reports whether a step of that kind may be taken on the node, and says why not.
func (m *model) allows(action world.Action, node string) bool {
	problem := m.withheld(action, node)
	if problem != nil {
		m.report(*problem)
	}
	return problem == nil
}

func (m *model) wakeForSubnets(blocked []world.Problem) {
	for _, p := range blocked {
		if p.Code == world.RepairUndone {
			m.wakeAt(m.opts.Unattended.Undone[Repair{Node: p.Node}].Until)
		}
	}
}

// withheldSubnets is withheld for the subnet planner, whose problems go on from "subnet.restore ".
func withheldSubnets(cfg *schema.Config, unattended *Unattended, now time.Time) map[string]world.Problem {
	withheld := map[string]world.Problem{}
	if unattended != nil {
		for repair, undoing := range unattended.Undone {
			if repair.Action == "" && undoing.Until.After(now) {
				withheld[repair.Node] = world.Problem{
					Code: world.RepairUndone, Message: undoing.describe(),
					Remedy: `Find what else writes this record, such as a controller that no longer knows the node, and stop that. If the node is gone, set its state to "absent".`,
				}
			}
		}
	}
	for i := range cfg.Nodes {
		if n := &cfg.Nodes[i]; n.State == schema.StateMaintenance {
			withheld[n.Name] = world.Problem{Code: world.NodeMaintenance, Message: "is held, since the node is in maintenance", Remedy: endMaintenance}
		}
	}
	return withheld
}

// Restores plans for a store that has changed since the rest was observed. It returns the steps that put lost
// records back and the memory that goes with the store. whole is false if something is left for a full plan.
func Restores(cfg *schema.Config, obs *world.Observed, undone map[Repair]Undoing) (steps []world.Step, memory world.SubnetMemory, whole bool) {
	out := subnets.Plan(subnets.Input{
		Network: *cfg.Network, Nodes: cfg.Nodes, Store: *obs.Subnets, Memory: obs.Memory.Subnets, Resolved: obs.Resolved,
		Now: obs.At, Withheld: withheldSubnets(cfg, &Unattended{Undone: undone}, obs.At),
	})
	for _, s := range out.Plan.Steps {
		// A restore may take a subnet that this step gives up.
		if s.Disruptive {
			return nil, out.Memory, false
		}
		if s.Action == world.SubnetRestore {
			steps = append(steps, s)
		}
	}
	return steps, out.Memory, len(steps) == len(out.Plan.Steps) && out.Use.Present+len(steps) == out.Use.Wanted
}
