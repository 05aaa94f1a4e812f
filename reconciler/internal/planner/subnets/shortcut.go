package subnets

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Shortcut plans the restore of one lost record without planning for the other nodes. It is made
// before the loss, and is valid while the files, the resolved names and the memory stay the same.
type Shortcut struct {
	// nodes has the declared nodes by the key of their remembered record.
	nodes map[string]*schema.Node
	// subnets are all that are remembered or have been in a record. addresses are the same for flannel, which knows
	// a node by its address, and include those of the files. Both are flat lists, because those are quick to search.
	subnets, addresses []usage
	flannel            bool
}

// usage is a subnet or a single address. It belongs to the record with that key, or else to the node with that name.
type usage struct {
	prefix    netip.Prefix
	key, node string
}

// NewShortcut notes everything in the input that can have a bearing on a restore.
func NewShortcut(in Input) *Shortcut {
	p := &planner{Input: in}
	s := &Shortcut{
		nodes: make(map[string]*schema.Node, len(in.Memory.Held)), flannel: p.flannel(),
		subnets: make([]usage, 0, len(in.Memory.Held)+len(in.Store.Records)),
	}
	for i := range in.Nodes {
		node := &in.Nodes[i]
		if held, ok := in.Memory.Held[node.Name]; ok && inStore(in.Network, &held) {
			s.nodes[held.Key] = node
		}
		if s.flannel {
			s.noteAddresses(usage{node: node.Name}, p.resolve(node))
		}
	}
	for name, held := range in.Memory.Held {
		s.noteSubnets(usage{node: name}, held.CIDRs)
	}
	for i := range in.Store.Records {
		s.Note(&in.Store.Records[i])
	}
	return s
}

// Note must be called with each record that is put after the Shortcut was made.
func (s *Shortcut) Note(record *world.SubnetRecord) {
	if s.noteSubnets(usage{key: record.Key}, record.CIDRs); s.flannel {
		s.noteAddresses(usage{key: record.Key}, record.Addresses)
	}
}

func (s *Shortcut) noteSubnets(u usage, cidrs []netip.Prefix) {
	for _, u.prefix = range cidrs {
		s.subnets = append(s.subnets, u)
	}
}

func (s *Shortcut) noteAddresses(u usage, addresses []netip.Addr) {
	for _, address := range addresses {
		u.prefix = netip.PrefixFrom(address, address.BitLen())
		s.addresses = append(s.addresses, u)
	}
}

// Restore returns the step with which Plan would restore the lost record that had this key. It plans for that record's node alone,
// which gives the same step if nothing else shares the node's subnets or addresses. In every other case it returns false.
func (s *Shortcut) Restore(in Input, key string) (world.Step, bool) {
	node := s.nodes[key]
	_, present := slices.BinarySearchFunc(in.Store.Records, key, func(r world.SubnetRecord, key string) int { return strings.Compare(r.Key, key) })
	if node == nil || present || in.Memory.Recovered != 0 {
		return world.Step{}, false
	}
	held := in.Memory.Held[node.Name]
	addresses := append((&planner{Input: in}).resolve(node), held.Addresses...)
	foreign := func(u usage) bool { return u.key != key && u.node != node.Name }
	if slices.ContainsFunc(s.subnets, func(u usage) bool { return slices.ContainsFunc(held.CIDRs, u.prefix.Overlaps) && foreign(u) }) ||
		slices.ContainsFunc(s.addresses, func(u usage) bool { return slices.Contains(addresses, u.prefix.Addr()) && foreign(u) }) {
		return world.Step{}, false
	}
	in.Nodes, in.Store.Records = []schema.Node{*node}, nil
	in.Memory = world.SubnetMemory{Held: map[string]world.HeldSubnet{node.Name: held}}
	plan := Plan(in).Plan
	if len(plan.Blocked) > 0 || len(plan.Steps) != 1 || plan.Steps[0].Action != world.SubnetRestore {
		return world.Step{}, false
	}
	return plan.Steps[0], true
}
