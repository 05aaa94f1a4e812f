package offline

import (
	"net/netip"
	"regexp"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Made-up addresses come from ranges that no host uses: the reserved IPv4 range, and the IPv6 range for discarding.
var (
	standIn4 = netip.MustParseAddr("240.0.0.0")
	standIn6 = netip.MustParseAddr("100::")
	standIn  = regexp.MustCompile(`\b(240(\.\d+){3}|100::[0-9a-f]+(:[0-9a-f]+)?)`)
)

func (f *fitter) fitSubnets() {
	obs, network := f.Observed, f.Config.Network
	if network == nil {
		obs.Subnets = nil
		return
	}
	if f.scope.Store != network.Store || f.scope.KeyPrefix != network.KeyPrefix || f.mayReadMore() {
		obs.Subnets = nil
		if slices.ContainsFunc(obs.Clients, func(a world.ClientAnswer) bool { return a.Serving }) {
			obs.Subnets = &world.SubnetStore{}
			f.note("", world.StoreName(network.Store, network.KeyPrefix)+" was not read; it is assumed to be empty",
				"If the store has records, an apply adopts those records instead. To see the records, run "+world.Command("plan", f.Target)+" on the management host.")
		}
	}
	if network.Store != schema.StoreKubernetes {
		f.fitNames()
	}
}

// mayReadMore reports whether the observer could not read the whole store, and these files would reach the store in another way.
func (f *fitter) mayReadMore() bool {
	store := f.Observed.Subnets
	return store != nil && store.API != world.SubnetsThroughAPI(f.Config) && (store.Unknown != "" || store.Config != nil && store.Config.Encrypted ||
		slices.ContainsFunc(store.Records, func(r world.SubnetRecord) bool { return r.Encrypted }))
}

func (f *fitter) fitNames() {
	obs := f.Observed
	if obs.Resolved == nil {
		obs.Resolved = map[string]world.Resolution{}
	}
	f.standIns = map[string]string{}
	v4, v6 := standIn4, standIn6
	for _, n := range f.Config.Nodes {
		_, err := netip.ParseAddr(n.Address)
		if _, resolved := obs.Resolved[n.Address]; resolved || err == nil {
			continue
		}
		if addresses := f.recorded(n.Name); len(addresses) > 0 {
			obs.Resolved[n.Address] = world.Resolution{Addresses: addresses}
			f.assume(n.Name, "%s was not looked up; it is assumed to resolve to %s, which the node's record has", n.Address, addresses[0])
			continue
		}
		v4, v6 = v4.Next(), v6.Next()
		obs.Resolved[n.Address] = world.Resolution{Addresses: []netip.Addr{v4, v6}}
		f.standIns[v4.String()], f.standIns[v6.String()] = n.Address, n.Address
		if !n.NoSubnet {
			f.assume(n.Name, "%s was not looked up; it is assumed to resolve to an address that no other node or record has", n.Address)
		}
	}
}

// recorded returns the addresses that the node's subnet record has, or had.
func (f *fitter) recorded(node string) []netip.Addr {
	if held, ok := f.Observed.Memory.Subnets.Held[node]; ok {
		return held.Addresses
	}
	if store := f.Observed.Subnets; store != nil {
		if i := slices.IndexFunc(store.Records, func(r world.SubnetRecord) bool { return r.Node == node }); i >= 0 {
			return store.Records[i].Addresses
		}
	}
	return nil
}

// Restate replaces the made-up addresses in a plan with the host names that they stand for. It
// clears each such step's address, so that a saved plan accepts the real one.
func (f *Fitted) Restate(plan *world.Plan) {
	if len(f.standIns) == 0 {
		return
	}
	named := func(text string) string {
		return standIn.ReplaceAllStringFunc(text, func(address string) string {
			if name, ok := f.standIns[address]; ok {
				return "the address of " + name
			}
			return address
		})
	}
	for i, s := range plan.Steps {
		plan.Steps[i].Reason = named(s.Reason)
		if s.Subnet() != nil && f.standIns[s.Subnet().Address.String()] != "" {
			s.Subnet().Address = netip.Addr{}
		}
	}
	for _, problems := range [][]world.Problem{plan.Blocked, plan.Warnings} {
		for i, p := range problems {
			problems[i].Message, problems[i].Remedy = named(p.Message), named(p.Remedy)
		}
	}
}
