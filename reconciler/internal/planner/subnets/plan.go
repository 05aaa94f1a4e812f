// Package subnets decides which subnet each node has, and which writes bring
// the store there. It does no I/O.
package subnets

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Input is everything that a plan depends on. Network and Nodes have passed the
// schema's checks: ranges are disjoint, and pins are disjoint subnets of them.
type Input struct {
	Network schema.Network
	Nodes   []schema.Node
	Store   world.SubnetStore
	Memory  world.SubnetMemory
	// Resolved is keyed by host name, for nodes whose address is not an IP address.
	Resolved map[string]world.Resolution
	// V2Data is true if etcd's v2 store, which is never read, is known to hold keys.
	V2Data   bool
	Prune    bool
	MaxPrune int
	// PruneAt, if set, says when a node that is missing from the files is pruned, and is "" once it may be.
	PruneAt func(node string) string `json:"-"`
	// Withheld are the nodes that get no step, each with a problem whose message goes on from the action's name.
	Withheld map[string]world.Problem
	Now      time.Time
	// Target is the shell words that name this cluster in the commands of a remedy.
	Target string
	// Etcdctl makes the etcdctl commands of a remedy.
	Etcdctl world.Etcdctl
}

// Result is a plan and what goes with it. It may share slices with the Input.
type Result struct {
	Plan world.Plan
	// Memory reflects the store as observed. It must be saved before the steps
	// are done, and also when there are none.
	Memory world.SubnetMemory
	Use    world.SubnetUse
}

// planner is the state of one call of Plan.
type planner struct {
	Input
	// holders are the declared nodes by name, then everything else that has a subnet.
	holders []*holder
	// owners maps an address to the nodes that want a subnet and have it. Only flannel needs it.
	owners map[netip.Addr][]*holder
	claims index[claim]
	spans  []span
	// mismatched and encrypted each mean that no subnet is known to be safe to hand out.
	mismatched, encrypted bool
	// howToPrune is what it takes to release the nodes that are missing from the files.
	howToPrune string
	plan       world.Plan
}

// Plan returns every step that is due. Done in order, the steps never make two
// records overlap, and leave nothing for a second plan. Plan is deterministic
// and does not change its input.
func Plan(in Input) Result {
	if in.Store.Unknown != "" {
		return in.refused(in.unknown())
	}
	if refusal := in.ipv6Only(); refusal != nil {
		return in.refused(*refusal)
	}
	// The podCIDRs that came back with a Node cannot be taken away again.
	if in.Memory.Recovered != 0 && in.Network.Store != schema.StoreKubernetes {
		return afterRecovery(in)
	}
	p := &planner{Input: in, spans: spansOf(in.Network, in.Store.Config)}
	p.identify()
	p.findNodes()
	p.checkNetwork()
	p.checkRecords()

	// Who gives a subnet up is settled first, since the others may take it in this same plan.
	p.decideReleases()
	p.indexClaims()
	p.decidePins()
	p.checkOverlaps()
	p.checkRanges()
	p.checkClaims()
	memory := p.remember()

	p.release()
	p.renumber()
	pinned, unpinned := p.allocate(memory.Freed)
	p.plan.Steps = append(p.plan.Steps, pinned...)
	p.restore()
	p.update()
	p.plan.Steps = append(p.plan.Steps, unpinned...)

	byNode := func(a, b world.Problem) int { return cmp.Compare(a.Node, b.Node) }
	slices.SortStableFunc(p.plan.Blocked, byNode)
	slices.SortStableFunc(p.plan.Warnings, byNode)
	return Result{Plan: p.plan, Memory: memory, Use: p.use()}
}

func (in *Input) unknown() world.Problem {
	problem := world.Problem{
		Code:    world.SubnetsUnknown,
		Message: "the subnet records could not be read: " + in.Store.Unknown,
		Remedy: fmt.Sprintf("Make sure that etcd has a quorum, and that Quorate may read the keys under %s. Then run %s.",
			printable(in.Network.KeyPrefix), in.apply()),
	}
	if in.Store.API {
		problem.Remedy = fmt.Sprintf("Bring the API server back, or fix kubernetes.kubeconfig or the permissions of its user. Then run %s.", in.apply())
	}
	return problem
}

// refused is the result for a store that no step may touch. The memory stays as it is.
func (in *Input) refused(why world.Problem) Result {
	result := Result{Memory: in.Memory, Plan: world.Plan{Blocked: []world.Problem{why}}}
	for i := range in.Nodes {
		if wantsSubnet(&in.Nodes[i]) {
			result.Use.Wanted++
		}
	}
	return result
}

func (in *Input) apply(flags ...string) string { return world.Command("apply", in.Target, flags...) }

func (p *planner) flannel() bool { return p.Network.Store == schema.StoreFlannel }

// mayAssign reports whether a node may get a subnet that it did not have before.
func (p *planner) mayAssign() bool { return !p.mismatched && !p.encrypted }

func (p *planner) block(code world.Code, node, message, remedy string) {
	p.plan.Blocked = append(p.plan.Blocked, world.Problem{Code: code, Node: node, Message: message, Remedy: remedy})
}

func (p *planner) warn(code world.Code, node, message, remedy string) {
	p.plan.Warnings = append(p.plan.Warnings, world.Problem{Code: code, Node: node, Message: message, Remedy: remedy})
}

// withholds reports whether the node must do without that step, and says so in the plan.
func (p *planner) withholds(action world.Action, h *holder) bool {
	problem, withheld := p.Withheld[h.name]
	if withheld {
		p.block(problem.Code, h.name, fmt.Sprintf("%s %s", action, problem.Message), problem.Remedy)
	}
	return withheld
}

func (p *planner) add(action world.Action, h *holder, reason string, change world.SubnetChange) {
	p.plan.Steps = append(p.plan.Steps, newStep(action, h, reason, change))
}

func newStep(action world.Action, h *holder, reason string, change world.SubnetChange) world.Step {
	return world.Step{
		Action:       action,
		Node:         h.name,
		Reason:       reason,
		NeedsConsent: action == world.SubnetRelease,
		Payload:      &change,
	}
}
