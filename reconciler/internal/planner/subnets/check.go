package subnets

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const readThroughAPI = "Set kubernetes.kubeconfig, so that Quorate reads the subnets through the API server, or remove `network` from the files."

// checkNetwork compares the files with the configuration that the store's owner
// goes by. A subnet from any other range would be unusable.
func (p *planner) checkNetwork() {
	const effect = "no subnet is allocated, renumbered or released"
	config := p.Store.Config
	if config == nil && p.flannel() {
		p.checkFlannelStore(effect)
		return
	}
	if config == nil {
		// An OpenShift 3 that was never migrated has its subnets in the v2 store, and any that is handed out here could be one of them.
		if p.V2Data && p.Network.Store == schema.StoreOpenShift3 && !p.Store.API && len(p.Store.Records) == 0 {
			p.mismatched = true
			p.block(world.NetworkMismatch, "",
				fmt.Sprintf("etcd has v2 data, and its v3 store has neither a network configuration nor a subnet under %s, so %s", printable(p.Network.KeyPrefix), effect),
				"If OpenShift still uses the v2 store, migrate its data to v3. If OpenShift has never run, start its master first. "+readThroughAPI)
		}
		return
	}
	if config.Encrypted {
		// It is probably sound, so deleting it is no remedy.
		p.mismatched = true
		p.block(world.SubnetEncrypted, "",
			fmt.Sprintf("the network configuration in %s is encrypted at rest and could hold any ranges, so %s", config.Key, effect),
			readThroughAPI)
		return
	}
	if config.Malformed != "" {
		p.mismatched = true
		p.block(world.NetworkMismatch, "",
			fmt.Sprintf("the network configuration in %s is unusable (%s), so %s", config.Key, config.Malformed, effect),
			fmt.Sprintf("Have the network plugin or its installer write the configuration again, or delete the configuration with %s.", p.deleteAt(config.Key)))
		return
	}
	stored := make([]schema.Range, len(config.Ranges))
	for i, r := range config.Ranges {
		stored[i] = schema.Range{CIDR: r.CIDR, NodePrefix: r.NodePrefix}
	}
	if subset(stored, p.Network.Ranges) && subset(p.Network.Ranges, stored) {
		return
	}
	p.mismatched = true
	p.block(world.NetworkMismatch, "",
		fmt.Sprintf("%s has the ranges %s but the files have %s, so %s", config.Key, rangesInCUE(stored), rangesInCUE(p.Network.Ranges), effect),
		fmt.Sprintf("Set network.ranges to %s, or change %s through the network plugin. Quorate never writes the network configuration.", rangesInCUE(stored), config.Key))
}

func subset[T comparable](some, all []T) bool {
	return !slices.ContainsFunc(some, func(item T) bool { return !slices.Contains(all, item) })
}

func rangesInCUE(ranges []schema.Range) string {
	parts := make([]string, len(ranges))
	for i, r := range ranges {
		parts[i] = fmt.Sprintf("{cidr: %q, nodePrefix: %d}", r.CIDR, r.NodePrefix)
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

// checkRecords reports the records that no step may touch.
func (p *planner) checkRecords() {
	for _, h := range p.holders {
		for _, record := range h.malformed {
			p.blockMalformed(h, record)
		}
		if !h.wanted() {
			continue
		}
		for _, extra := range h.extras {
			p.block(world.SubnetDuplicate, h.name,
				fmt.Sprintf("the node has a second record, for %s, besides its record for %s", list(extra.CIDRs), list(h.record.CIDRs)),
				fmt.Sprintf("Delete the second record with %s, then restart flanneld on the node.", p.deleteCommand(extra)))
		}
	}
}

func (p *planner) blockMalformed(h *holder, record *world.SubnetRecord) {
	key := printable(p.place(record))
	if record.Encrypted {
		p.encrypted = true
		p.block(world.SubnetEncrypted, h.name,
			key+" is encrypted at rest and could hold any subnet, so no subnet is allocated or renumbered",
			readThroughAPI)
		return
	}
	message := fmt.Sprintf("%s is malformed (%s) and is left as it is", key, record.Malformed)
	if len(record.CIDRs) > 0 {
		message += "; " + list(record.CIDRs) + " stays reserved"
	}
	remedy := "Correct the value, or delete the record with " + p.deleteCommand(record)
	if p.onNodes() {
		remedy = "Drain the node, delete its Node with " + p.deleteCommand(record) + ", and restart its kubelet"
	}
	if cidrs := p.current(h); h.wanted() && h.record == nil && len(cidrs) > 0 {
		remedy += ". Then run " + p.apply() + ", which restores " + list(cidrs)
	}
	p.block(world.SubnetMalformed, h.name, message, remedy+".")
}

// checkRanges warns of subnets that would not be allocated today. They stay, since only a pin renumbers.
func (p *planner) checkRanges() {
	if p.mismatched {
		return
	}
	families := p.families()
	for _, h := range p.holders {
		cidrs := p.current(h)
		if !h.wanted() || h.target != nil || len(cidrs) == 0 {
			continue
		}
		for _, cidr := range cidrs {
			p.checkRange(h, cidr, families)
		}
		for _, f := range families {
			// A Node that is yet to get its podCIDRs gets one of each family.
			if _, ok := f.among(cidrs); ok || p.onNodes() && h.record == nil {
				continue
			}
			remedy := fmt.Sprintf("Pin a free %s subnet in %s.", f, field(h, "subnets"))
			if p.onNodes() {
				remedy = sentence(p.registerAgain(h))
			}
			p.warn(world.SubnetOutOfRange, h.name, fmt.Sprintf("the node has %s but no %s subnet", list(cidrs), f), remedy)
		}
	}
}

func (p *planner) checkRange(h *holder, cidr netip.Prefix, families []family) {
	s, ok := p.spanOf(cidr)
	switch {
	case !ok:
		remedy := fmt.Sprintf("Pin a free subnet in %s", field(h, "subnets"))
		if !slices.Contains(families, familyOf(cidr.Addr())) {
			remedy = fmt.Sprintf("Set %s to [], run %s, and remove that line again", field(h, "subnets"), p.apply())
		}
		p.warn(world.SubnetOutOfRange, h.name,
			fmt.Sprintf("the node's subnet %s is not one of the subnets of network.ranges", cidr),
			remedy+", or add the subnet's range to network.ranges.")
	case s.forbids(cidr):
		p.warn(world.SubnetOutOfRange, h.name,
			fmt.Sprintf("the node's subnet %s is outside the subnets that %s allows, so flanneld will replace the subnet at its next start", cidr, p.Store.Config.Key),
			fmt.Sprintf("Pin a free subnet from %s in %s.", s.limits(), field(h, "subnets")))
	}
}
