// Package budget is the gate. Every step that stops, restarts, removes, pauses or powers off a member, or changes
// how its peers reach or trust it, needs a Grant, and only Allow makes one. The package does no I/O, so the
// executor asks the question about the quorum again, with fresh answers, just before it acts.
package budget

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Budget is what the gate knows of a cluster.
type Budget struct {
	Members []Member
	// Quorum is true if a voter has served a linearizable read.
	Quorum bool
	// TurnedAway is true if a member refuses Quorate, so that there may be a quorum that Quorate cannot see.
	TurnedAway bool
	// Unattended is true for a watcher, which leaves downtime to a person.
	Unattended bool
	// Target is the shell words that name the cluster in the commands of a remedy.
	Target string
}

// Member is one member of the cluster.
type Member struct {
	ID   world.MemberID
	Node string
	// Serving is true for a voter that has served a linearizable read.
	Learner, Serving, Maintenance bool
	// Unreached are the peers that this member has no connection to.
	Unreached []world.MemberID
	// DataOnlyOpen is true if the member's data would be gone once its process has ended.
	DataOnlyOpen bool
	// Open is set while an earlier disruption of this member is not over.
	Open *OpenChange
}

// OpenChange is a disruption whose member has not proved itself yet.
type OpenChange struct {
	// Detail is a clause that names the member and says what it has yet to show.
	Detail string
	// Failed is true if waiting will not end the change.
	Failed bool
}

// Kind is what a disruption does to its members.
type Kind int

// The kinds.
const (
	// Restart stops a member and starts it with another configuration.
	Restart Kind = iota
	// Readdress tells the cluster another peer URL for a member, which may not listen there until its restart.
	Readdress
	// Retrust replaces the certificates of a member that keeps running.
	Retrust
	Remove
	Defragment
	PowerOff
	// Maintain stops a member and gives its host to a person's command, which may reboot it.
	Maintain
	// Shutdown stops a member because a person has asked for the whole cluster to stop.
	Shutdown
)

var gerunds = [...]string{
	Restart: "restarting", Readdress: "moving", Retrust: "replacing the certificates of",
	Remove: "removing", Defragment: "defragmenting", PowerOff: "power-cycling", Maintain: "doing without", Shutdown: "stopping",
}

// Disruption is what a step would take away.
type Disruption struct {
	Kind Kind
	// Node is the subject of a refusal.
	Node string
	// Members has one member, except that a machine may have any number.
	Members []world.MemberID
	// Undoes is true for a rollback. That ends a failed change, and therefore waits for no open change.
	Undoes bool
	// Expiring is true for a Retrust whose certificate is about to expire. Waiting would then cost the member for certain.
	Expiring bool
	// NoComeback is why the start that must follow the stop would fail, or nil.
	NoComeback *world.Problem
	// WayBack is true if the configuration that the member runs with now is known, and is kept on its host.
	WayBack bool
	// Dependents are the clients that have no other endpoint than the one which the disruption takes away.
	Dependents []Dependent
}

// Rule names one of the gate's questions.
type Rule string

// The rules.
const (
	KeepsQuorum   Rule = "the other members hold a quorum"
	OneAtATime    Rule = "no other disruption is open"
	ComesBack     Rule = "the member can be started again"
	HasWayBack    Rule = "the former configuration can be restored"
	KeepsData     Rule = "the data keeps a copy"
	KeepsClients  Rule = "every client keeps an endpoint"
	PersonDecides Rule = "downtime is left to a person"
)

// Refusal is why the cluster cannot afford a disruption now.
type Refusal struct {
	Rule Rule
	world.Problem
	// Passing is true if the refusal ends by itself, so that the step only has to wait.
	Passing bool
}

// Allow says whether the cluster can afford d now. A refusal names the rule, the members and the remedy.
func (b Budget) Allow(d Disruption) (Grant, *Refusal) {
	grant := Grant{disruption: &d, members: b.Members, downtime: b.meansDowntime(d)}
	for _, ask := range []func(Budget, Grant) *Refusal{
		Budget.comesBack, Budget.personDecides, Budget.keepsQuorum, Budget.hasWayBack, Budget.keepsData, Budget.keepsClients, Budget.oneAtATime,
	} {
		if refusal := ask(b, grant); refusal != nil {
			refusal.Node = d.Node
			return Grant{downtime: grant.downtime}, refusal
		}
	}
	return grant, nil
}

func refuse(rule Rule, code world.Code, message, remedy string) *Refusal {
	return &Refusal{Rule: rule, Problem: world.Problem{Code: code, Message: message, Remedy: remedy}}
}

// RestartMeansDowntime is true for a cluster of one or two voters, in which the quorum needs every voter.
func (b Budget) RestartMeansDowntime() bool { return b.voters() <= 2 }

func (b Budget) meansDowntime(d Disruption) bool {
	switch d.Kind {
	case Shutdown:
		return true
	case Restart, Defragment, Maintain:
		return !b.Quorum && d.Kind != Maintain || b.RestartMeansDowntime() && len(b.where(func(x Member) bool { return d.hits(x) && !x.Learner })) > 0
	default:
		return false
	}
}

func (b Budget) comesBack(g Grant) *Refusal {
	if problem := g.disruption.NoComeback; problem != nil {
		return &Refusal{Rule: ComesBack, Problem: *problem}
	}
	return nil
}

func (b Budget) personDecides(g Grant) *Refusal {
	// A cluster that is known to have no quorum has no downtime left to cause.
	if !guard.Forbids("a watcher causes no downtime", b.Unattended && g.downtime && (b.Quorum || b.TurnedAway)) {
		return nil
	}
	message := fmt.Sprintf("with %s the cluster is down meanwhile, and a watcher leaves downtime to a person", world.Count(b.voters(), "voter"))
	if g.disruption.Kind != Defragment {
		message = "the member must be restarted, but " + message
	}
	return refuse(PersonDecides, world.NeedsPerson, message,
		fmt.Sprintf("Run %s at a time when the cluster may be down, or first grow the cluster to three voters.", world.Command("apply", b.Target)))
}

func (b Budget) hasWayBack(g Grant) *Refusal {
	if d := g.disruption; d.Kind != Restart || d.Undoes || d.WayBack || len(b.where(d.hitsServing)) == 0 {
		return nil
	}
	return refuse(HasWayBack, world.UnsafeRestart, "the member is not restarted, because Quorate cannot read how its etcd runs now, and so could not roll back a bad change",
		fmt.Sprintf("Let Quorate read the etcd process, unit or manifest on the host of %s. Or stop that etcd yourself while every other member serves, and then run %s.", g.disruption.Node, world.Command("apply", b.Target)))
}

// keepsData wants every write to stay on some voter's disk. A member whose files were deleted serves on until its process ends.
func (b Budget) keepsData(g Grant) *Refusal {
	d := g.disruption
	others := b.where(func(x Member) bool { return x.Serving && !d.hits(x) })
	if len(d.Members) == 0 || len(b.where(func(x Member) bool { return x.Serving && !d.hits(x) && !x.DataOnlyOpen })) > 0 {
		return nil
	}
	hasCopy := len(b.where(func(x Member) bool { return d.hits(x) && !x.Learner && !x.DataOnlyOpen })) > 0
	if d.Kind == PowerOff || guard.Forbids("a removal leaves a copy of the data", d.Kind == Remove && hasCopy) {
		return refuse(KeepsData, world.LastMember, d.Node+" stays in service, since the other voters that serve have lost their data: "+nodes(others),
			fmt.Sprintf("Fix the problems that are reported for %s.", nodes(others)))
	}
	return nil
}

func (b Budget) oneAtATime(g Grant) *Refusal {
	d := g.disruption
	if learners := b.where(func(x Member) bool { return x.Learner && !d.hits(x) }); d.Kind == PowerOff && len(d.Members) > 0 && len(learners) > 0 {
		return refuse(OneAtATime, world.RemediationHeld, fmt.Sprintf("the machine is not power-cycled yet, since it runs an etcd member and %s is joining", nodes(learners)), fmt.Sprintf("Let the join finish, or fix what holds it up. Quorate then power-cycles %s.", d.Node))
	}
	// A member that does not serve is not counted on, so taking it away adds no risk to an open change.
	if d.Undoes || d.Expiring || d.Kind == Shutdown || len(b.where(d.hitsServing)) == 0 {
		return nil
	}
	var waiting *Refusal
	for _, x := range b.Members {
		switch {
		case !guard.Forbids("one change is open at a time", x.Open != nil):
		// Another configuration, or the member's removal, is the way out of its own failed change.
		case d.hits(x) && (x.Open.Failed || d.Kind == Remove):
		case x.Open.Failed:
			return refuse(OneAtATime, world.RollStopped, fmt.Sprintf("%s must wait, because %s", d.doing(), x.Open.Detail), fmt.Sprintf("Fix the problems that are reported for %s.", x.Node))
		case waiting == nil:
			waiting = refuse(OneAtATime, world.StepPending, x.Open.Detail, fmt.Sprintf("Wait until the change of %s has finished.", x.Node))
			waiting.Passing = true
		}
	}
	return waiting
}

// doing is the subject of a refusal, such as "restarting cp1".
func (d *Disruption) doing() string {
	if len(d.Members) > 1 {
		return gerunds[d.Kind] + " " + d.Node + ", and losing the members that go down with it,"
	}
	return gerunds[d.Kind] + " " + d.Node
}

func (d *Disruption) hits(x Member) bool { return slices.Contains(d.Members, x.ID) }

func (d *Disruption) hitsServing(x Member) bool { return x.Serving && d.hits(x) }

func (b Budget) voters() (n int) {
	for _, x := range b.Members {
		if !x.Learner {
			n++
		}
	}
	return n
}

func (b Budget) where(is func(Member) bool) []Member { return world.Filter(b.Members, is) }

func nodes(members []Member) string {
	names := make([]string, len(members))
	for i, x := range members {
		names[i] = x.Node
	}
	return strings.Join(names, ", ")
}
