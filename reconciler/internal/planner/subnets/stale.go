package subnets

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// DropStale returns the steps that delete the records which a recovery brought back from the past. seen is the last
// revision of the old cluster. They must come before any ordinary plan, which would adopt those records. They are not
// disruptive, since each had been given up or replaced already. What replaced it is then restored from memory.
func DropStale(store world.SubnetStore, memory world.SubnetMemory, seen int64) (steps []world.Step) {
	byKey, byCIDR := map[string]string{}, map[netip.Prefix]string{}
	for node, held := range memory.Held {
		byKey[held.Key] = node
		for _, cidr := range held.CIDRs {
			byCIDR[cidr] = node
		}
	}
	for i := range store.Records {
		record := &store.Records[i]
		// Memory knows nothing of a record that was written after the old cluster was last seen.
		if record.ModRevision > seen || record.Malformed != "" {
			continue
		}
		node, why := record.Node, ""
		for _, cidr := range record.CIDRs {
			if freed, ok := memory.Freed[cidr]; ok {
				node, why = freed.Node, fmt.Sprintf("%s was given up", cidr)
			} else if held, ok := memory.Held[byCIDR[cidr]]; ok && (held.Key != record.Key || held.CreateRevision > record.CreateRevision && !slices.Equal(held.Addresses, record.Addresses)) {
				why = fmt.Sprintf("%s went to %s", cidr, byCIDR[cidr])
			}
		}
		if held, ok := memory.Held[byKey[record.Key]]; ok && held.CreateRevision >= record.CreateRevision && !slices.Equal(held.CIDRs, record.CIDRs) {
			node, why = byKey[record.Key], "the node was renumbered"
		}
		if why != "" {
			steps = append(steps, world.Step{
				Action: world.SubnetRelease, Node: cmp.Or(node, record.Key), Due: true,
				Reason: "the recovery brought this old record back, although " + why + " after the record was written", Payload: &world.SubnetChange{Old: record},
			})
		}
	}
	return steps
}

// afterRecovery is Plan for a store that has not been compared with memory since a recovery.
func afterRecovery(in Input) Result {
	seen := in.Memory.Recovered
	in.Memory.Recovered = 0
	// A record that finalizers hold is on its way out already, and keeps its subnet until it is gone.
	stale := slices.DeleteFunc(DropStale(in.Store, in.Memory, seen), func(s world.Step) bool { return s.Subnet().Old.Terminating })
	if len(stale) == 0 {
		return Plan(in)
	}
	dropped := make(map[string]bool, len(stale))
	for _, s := range stale {
		dropped[s.Subnet().Old.Key] = true
	}
	in.Store.Records = slices.DeleteFunc(slices.Clone(in.Store.Records), func(r world.SubnetRecord) bool { return dropped[r.Key] })
	result := Plan(in)
	result.Plan.Steps, result.Memory.Recovered = append(stale, result.Plan.Steps...), seen
	return result
}
