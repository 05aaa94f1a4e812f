package subnets

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// remember works out the memory that goes with the store as observed.
func (p *planner) remember() world.SubnetMemory {
	p.checkStoreChange()
	held := make(map[string]world.HeldSubnet, len(p.Memory.Held))
	freed := make(map[netip.Prefix]world.FreedSubnet, len(p.Memory.Freed))
	maps.Copy(freed, p.Memory.Freed)
	free := func(h *holder, cidrs []netip.Prefix) {
		for _, cidr := range cidrs {
			if _, known := freed[cidr]; !known {
				freed[cidr] = world.FreedSubnet{Node: h.name, At: p.Now.UTC()}
			}
		}
	}
	for _, h := range p.holders {
		if h.leaving {
			// Noted ahead of the step, because a record that was never adopted leaves no other trace.
			for _, record := range h.validRecords() {
				free(h, record.CIDRs)
			}
		}
		switch {
		case h.wanted() && h.record != nil && !p.overlapped(h):
			held[h.name] = p.adopt(h)
			if h.held != nil && !slices.Equal(h.held.CIDRs, h.record.CIDRs) {
				free(h, h.held.CIDRs)
				p.checkChange(h)
			}
		case h.held == nil:
		case h.leaving && h.record == nil:
			free(h, h.held.CIDRs)
		default:
			held[h.name] = *h.held
		}
	}
	maps.DeleteFunc(freed, func(cidr netip.Prefix, _ world.FreedSubnet) bool {
		_, inUse := p.claims.find(cidr, func(c claim) bool { return !c.released() })
		return inUse
	})

	// Empty maps are nil, as they are after being saved and loaded.
	var memory world.SubnetMemory
	if len(held) > 0 {
		memory.Held = held
	}
	if len(freed) > 0 {
		memory.Freed = freed
	}
	return memory
}

// lastingValue is the part of a record's value that is remembered.
func lastingValue(record *world.SubnetRecord) []byte {
	if record.Lasting != nil {
		return record.Lasting
	}
	return record.Value
}

func (p *planner) adopt(h *holder) world.HeldSubnet {
	record := h.record
	created := record.CreateRevision
	// Through the API server, the revision at which a record was first seen stands for that of its creation.
	if h.held != nil && record.UID != "" && record.UID == h.held.UID {
		created = h.held.CreateRevision
	}
	return world.HeldSubnet{
		Store:          p.Network.Store,
		KeyPrefix:      p.Network.KeyPrefix,
		Key:            record.Key,
		CreateRevision: created,
		UID:            record.UID,
		Addresses:      record.Addresses,
		CIDRs:          record.CIDRs,
		Value:          lastingValue(record),
	}
}

// checkChange tells of a node that something other than a pin has renumbered.
func (p *planner) checkChange(h *holder) {
	if len(h.node.Subnets) > 0 || !inStore(p.Network, h.held) && subset(h.record.CIDRs, h.held.CIDRs) || p.onNodes() && subset(h.held.CIDRs, h.record.CIDRs) {
		return
	}
	p.warn(world.SubnetChanged, h.name,
		fmt.Sprintf("the node's record now has %s instead of the remembered %s, and Quorate adopts the record as it is", list(h.record.CIDRs), list(h.held.CIDRs)),
		fmt.Sprintf("Run %s to accept the new subnet, or pin %s in %s to go back.", p.apply(), list(h.held.CIDRs), field(h, "subnets")))
}

// checkStoreChange tells of the records that a new network.store or network.keyPrefix leaves behind.
func (p *planner) checkStoreChange() {
	i := slices.IndexFunc(p.holders, func(h *holder) bool {
		return h.wanted() && h.held != nil && !inStore(p.Network, h.held)
	})
	if i < 0 {
		return
	}
	old := p.holders[i].held
	back := fmt.Sprintf("set network.store to %q", old.Store)
	if old.KeyPrefix != "" {
		back += fmt.Sprintf(" and network.keyPrefix to %q", old.KeyPrefix)
	}
	p.warn(world.SubnetStoreChanged, "",
		fmt.Sprintf("Quorate remembers subnets from %s. Quorate carries them over to %s, and leaves the old records as they are",
			world.StoreName(old.Store, old.KeyPrefix), world.StoreName(p.Network.Store, p.Network.KeyPrefix)),
		fmt.Sprintf("Run %s if you meant to change the store. If you did not, %s.", p.apply(), back))
}

// Remembered is the store as memory last saw it, for a forecast while the cluster
// is stopped. It lacks the network configuration and the records that were not adopted.
func Remembered(network schema.Network, memory world.SubnetMemory) world.SubnetStore {
	var claims []claim
	var holders []*holder
	for name, held := range memory.Held {
		if !inStore(network, &held) {
			continue
		}
		h := &holder{name: name, held: &held}
		holders = append(holders, h)
		for _, cidr := range held.CIDRs {
			claims = append(claims, claim{cidr: cidr, holder: h})
		}
	}
	all := newIndex(claims, claimed)

	var store world.SubnetStore
	for _, h := range holders {
		// Overlapping records are never adopted, so the older of two was already lost.
		lost := slices.ContainsFunc(h.held.CIDRs, func(cidr netip.Prefix) bool {
			_, found := all.find(cidr, func(c claim) bool { return bySeniority(c.holder, h) < 0 })
			return found
		})
		if lost {
			continue
		}
		record := world.SubnetRecord{
			Key:            h.held.Key,
			CreateRevision: h.held.CreateRevision,
			UID:            h.held.UID,
			Addresses:      h.held.Addresses,
			CIDRs:          h.held.CIDRs,
			Value:          h.held.Value,
		}
		if network.Store != schema.StoreFlannel {
			record.Node = h.name
		}
		store.Records = append(store.Records, record)
	}
	slices.SortFunc(store.Records, func(a, b world.SubnetRecord) int { return cmp.Compare(a.Key, b.Key) })
	return store
}
