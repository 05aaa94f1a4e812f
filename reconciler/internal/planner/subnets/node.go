package subnets

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// onNodes reports whether the records are the podCIDRs of Nodes. Such a record has
// no address, can be written only once, and comes and goes with a Node that is not Quorate's.
func (p *planner) onNodes() bool { return p.Network.Store == schema.StoreKubernetes }

// findNodes marks the nodes that wait for their Node. A store that was not read is taken to have them all.
func (p *planner) findNodes() {
	if !p.onNodes() || p.Store.Revision == 0 {
		return
	}
	for _, h := range p.holders {
		_, registered := slices.BinarySearchFunc(p.Store.Vacant, h.name, func(r world.SubnetRecord, name string) int { return strings.Compare(r.Node, name) })
		if h.unregistered = h.recordless() && !registered; !h.unregistered {
			continue
		}
		message := "the node has no Node in Kubernetes, and gets a subnet once its kubelet has registered"
		if cidrs := p.current(h); len(cidrs) > 0 {
			message = fmt.Sprintf("the node has no Node in Kubernetes, and %s stays reserved until its kubelet has registered", list(cidrs))
		}
		p.warn(world.NodeUnregistered, h.name, message,
			fmt.Sprintf("Start or restart the node's kubelet, which must register as %s. If the machine is not a Kubernetes node, set %s to [].", h.name, field(h, "subnets")))
	}
	p.warnOfUndeclared()
}

// warnOfUndeclared names the Nodes that can run no pod, since the files leave Quorate the only allocator and do not have them.
func (p *planner) warnOfUndeclared() {
	const maxNamed = 10
	declared := p.holders[:len(p.Nodes)]
	var names []string
	for _, r := range p.Store.Vacant {
		if _, found := slices.BinarySearchFunc(declared, r.Node, func(h *holder, name string) int { return strings.Compare(h.name, name) }); !found {
			names = append(names, r.Node)
		}
	}
	if len(names) == 0 {
		return
	}
	text := strings.Join(names[:min(len(names), maxNamed)], ", ")
	if len(names) > maxNamed {
		text += fmt.Sprintf(" and %d more", len(names)-maxNamed)
	}
	p.warn(world.NodeUndeclared, "", "these Nodes get no podCIDRs, since they are not in the files: "+text, "Add each of these Nodes to `nodes` in the files. If a Node needs no subnet, give its entry `subnets: []`.")
}

// incomplete reports whether a new Node's remembered subnets lack a family, which could not be added to them later.
func (p *planner) incomplete(h *holder) bool {
	cidrs := p.current(h)
	return p.onNodes() && h.fillable() && h.target == nil && len(cidrs) > 0 && slices.ContainsFunc(p.families(), func(f family) bool {
		_, has := f.among(cidrs)
		return !has
	})
}

// registerAgain is the remedy for a Node that needs other podCIDRs, which cannot be edited.
func (p *planner) registerAgain(h *holder) string {
	return fmt.Sprintf("drain the node, delete its Node with %s, restart its kubelet, and run %s", p.deleteCommand(h.record), p.apply())
}

// blockIfFixed reports whether the node's record cannot be deleted for that step, and says so in the plan.
func (p *planner) blockIfFixed(action world.Action, h *holder) bool {
	switch record := h.record; {
	case record == nil:
		return false
	case p.onNodes() && action == world.SubnetRenumber:
		p.block(world.SubnetImmutable, h.name,
			fmt.Sprintf("the node is pinned to %s, but its Node has %s, and podCIDRs cannot be changed", list(h.node.Subnets), list(record.CIDRs)),
			fmt.Sprintf("To move the node to its pin, %s. To keep the present subnet, remove %s.", p.registerAgain(h), field(h, "subnets")))
	case p.onNodes():
		p.block(world.SubnetImmutable, h.name,
			fmt.Sprintf("the node must give up %s, but its Node still has that subnet, and podCIDRs cannot be cleared", list(record.CIDRs)),
			fmt.Sprintf("Drain the node, delete its Node with %s, and run %s.", p.deleteCommand(record), p.apply()))
	case record.Terminating:
		p.block(world.SubnetTerminating, h.name,
			fmt.Sprintf("%s must wait, because %s was deleted but is still held by %s", action, p.place(record), printable(strings.Join(record.Finalizers, " and "))),
			fmt.Sprintf("Wait until the controllers that own these finalizers have finished, or remove the finalizers with `kubectl patch %s --type=merge -p '{\"metadata\":{\"finalizers\":null}}'`.", world.ShellWord(p.place(record))))
	default:
		return false
	}
	return true
}
