package subnets

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// ipv6Only returns the refusal of a flannel network without IPv4. flanneld looks for its record by PublicIP, which is then
// 0.0.0.0 on every node, so each takes over the first record whatever Quorate writes.
func (in *Input) ipv6Only() *world.Problem {
	if in.Network.Store != schema.StoreFlannel {
		return nil
	}
	where, hasIPv4 := "network.ranges", slices.ContainsFunc(in.Network.Ranges, func(r schema.Range) bool { return r.CIDR.Addr().Is4() })
	if config := in.Store.Config; config != nil && config.Malformed == "" {
		where, hasIPv4 = printable(config.Key), slices.ContainsFunc(config.Ranges, func(r world.StoredRange) bool { return r.CIDR.Addr().Is4() })
	}
	if hasIPv4 {
		return nil
	}
	return world.NewProblem(world.NetworkMismatch, "",
		where+" has only IPv6, and flanneld finds its record in etcd by its IPv4 address alone, so every node would take the same subnet. Quorate writes no record",
		"Add an IPv4 range to flannel's configuration and to network.ranges. Or run flanneld with --kube-subnet-mgr, and leave these subnets "+
			"unmanaged: remove `network` from the files, or import with --store none.")
}

// checkFlannelStore is for a store without flannel's configuration. flanneld before v0.18 keeps everything in the v2 store, where
// it would never see a record of Quorate's, and may have handed out the same subnet.
func (p *planner) checkFlannelStore(effect string) {
	// A store that is only remembered has no revision, and never has the configuration.
	if !p.V2Data || p.Store.Revision == 0 {
		return
	}
	p.mismatched = true
	p.block(world.NetworkMismatch, "",
		fmt.Sprintf("etcd has v2 data, and its v3 store has no %s; flanneld before v0.18 uses only the v2 store, which Quorate does not write, so %s", p.flannelConfigKey(), effect),
		fmt.Sprintf("If flanneld is that old, remove `network` from the files. %s If flanneld is newer, store its configuration with %s.", world.MoveFlannelToV3, p.configureCommand()))
}

// checkClaims warns of each record that waits for its flanneld. A record is written without a backend, because only flanneld
// knows its device, and a flanneld ends when its record is deleted.
func (p *planner) checkClaims() {
	for _, h := range p.holders {
		if !h.wanted() || h.record == nil || !h.record.Unclaimed || h.target != nil || h.node.State == schema.StateMaintenance {
			continue
		}
		if p.Store.Config == nil {
			p.warnUnconfigured()
			return
		}
		p.warn(world.SubnetUnclaimed, h.name,
			fmt.Sprintf("no flanneld has claimed the node's record for %s, so the other nodes cannot reach that subnet", list(h.record.CIDRs)),
			fmt.Sprintf("Run `systemctl restart flanneld` on the node. flanneld claims a record only when it starts, and exits with status 0 when its record is deleted. "+
				"If the restart does not help, check that flanneld announces %s and has --etcd-prefix %s. If the node runs no flanneld, set %s to [].",
				h.record.Addresses[0], world.ShellWord(p.Network.KeyPrefix), field(h, "subnets")))
	}
}

func (p *planner) warnUnconfigured() {
	if p.mismatched {
		return
	}
	p.warn(world.NetworkUnconfigured, "",
		fmt.Sprintf("there is no %s, and no flanneld can start and claim its record without that key", p.flannelConfigKey()),
		fmt.Sprintf("If flanneld has another --etcd-prefix, set network.keyPrefix to that prefix. Otherwise run %s, with the backend that you use.", p.configureCommand()))
}

func (p *planner) flannelConfigKey() string { return printable(p.Network.KeyPrefix + "/config") }

// configureCommand stores a configuration that has the ranges of the files.
func (p *planner) configureCommand() string {
	config := "{"
	for _, r := range p.Network.Ranges {
		if r.CIDR.Addr().Is4() {
			config += fmt.Sprintf(`"Network":%q,"SubnetLen":%d,`, r.CIDR, r.NodePrefix)
		} else {
			config += fmt.Sprintf(`"EnableIPv6":true,"IPv6Network":%q,"IPv6SubnetLen":%d,`, r.CIDR, r.NodePrefix)
		}
	}
	return p.Etcdctl.Command("put", p.flannelConfigKey(), config+`"Backend":{"Type":"vxlan"}}`)
}
