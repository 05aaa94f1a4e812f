package importer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const orNoStore = "Or give --store none to leave subnets unmanaged."

// throughAPI is the remedy for a subnet store that can be read only through the API server.
const throughAPI = "Give --store none, and add `kubernetes` and `network` to the printed files, with a node for each subnet. The first apply adopts the subnets."

// usualStores are the subnet stores that are looked for, with their key prefixes. Each store's default prefix comes first.
var usualStores = []schema.Network{
	{Store: schema.StoreOpenShift4, KeyPrefix: "/kubernetes.io"},
	{Store: schema.StoreOpenShift3, KeyPrefix: "/openshift.io"},
	{Store: schema.StoreFlannel, KeyPrefix: "/coreos.com/network"},
	// Red Hat's flannel package has this one.
	{Store: schema.StoreFlannel, KeyPrefix: "/atomic.io/network"},
}

// storesToSearch returns where to look for the store that was asked for.
func storesToSearch(asked schema.Network) []schema.Network {
	var list []schema.Network
	for _, candidate := range usualStores {
		candidate.KeyPrefix = cmp.Or(strings.TrimSuffix(asked.KeyPrefix, "/"), candidate.KeyPrefix)
		again := slices.ContainsFunc(list, func(n schema.Network) bool { return n.Store == candidate.Store && n.KeyPrefix == candidate.KeyPrefix })
		if cmp.Or(asked.Store, candidate.Store) == candidate.Store && !again {
			list = append(list, candidate)
		}
	}
	return list
}

func (s *Survey) storeProblem(message, remedy string) {
	s.Problems = append(s.Problems, world.Problem{Code: codeStore, Message: message, Remedy: remedy})
}

func (s *Survey) readStore(ctx context.Context, kv pb.KVClient, asked schema.Network) error {
	var looked, used []string
	candidates := storesToSearch(asked)
	for _, candidate := range candidates {
		store, err := subnet.Read(ctx, kv, candidate)
		if err != nil {
			return err
		}
		label := fmt.Sprintf("%s at %s", candidate.Store, candidate.KeyPrefix)
		if looked = append(looked, label); store.Config != nil || len(store.Records) > 0 {
			used, s.Network, s.Store = append(used, label), &candidate, store
		}
	}
	switch {
	case len(used) > 1:
		s.Network, s.Store = nil, world.SubnetStore{}
		s.storeProblem("there are several subnet stores: "+strings.Join(used, ", "), "Choose a store with --store and --key-prefix. "+orNoStore)
	case len(used) == 1:
		s.chooseRanges(asked.Ranges)
	case len(candidates) == 0:
	case asked.Store != "" && len(asked.Ranges) > 0:
		s.Network = &candidates[0]
		s.chooseRanges(asked.Ranges)
	case asked.Store != "" || asked.KeyPrefix != "" || len(asked.Ranges) > 0:
		s.storeProblem("there are no subnet keys of "+strings.Join(looked, ", or "),
			"Correct --store or --key-prefix. To begin an empty store, give both --store and --range.")
	}
	return nil
}

func (s *Survey) chooseRanges(asked []schema.Range) {
	s.Network.Ranges = asked
	switch config := s.Store.Config; {
	case len(asked) > 0:
		return
	case config == nil:
		s.storeProblem(fmt.Sprintf("the %s store at %s has records, but no network configuration to take the ranges from", s.Network.Store, s.Network.KeyPrefix),
			"Give each range with --range CIDR,NODEPREFIX. "+orNoStore)
	case config.Encrypted:
		s.storeProblem(fmt.Sprintf("the network configuration %q is encrypted at rest", config.Key), throughAPI)
	case config.Malformed != "":
		s.storeProblem(fmt.Sprintf("the network configuration %q cannot be read: %s", config.Key, config.Malformed), "Have the program that owns that key write the key again. "+orNoStore)
	default:
		for _, r := range config.Ranges {
			s.Network.Ranges = append(s.Network.Ranges, schema.Range{CIDR: r.CIDR, NodePrefix: r.NodePrefix})
		}
		return
	}
	s.Network = nil
}

func networkFields(n schema.Network) fields {
	var ranges []string
	for _, r := range n.Ranges {
		ranges = append(ranges, fmt.Sprintf("{cidr: %s, nodePrefix: %d}", quote(r.CIDR.String()), r.NodePrefix))
	}
	// The store is spelled out even if it is the default: a reader wants to know what was detected.
	var f fields
	f.text("store", string(n.Store))
	if storesToSearch(schema.Network{Store: n.Store})[0].KeyPrefix != n.KeyPrefix {
		f.text("keyPrefix", n.KeyPrefix)
	}
	f.set("ranges", "["+strings.Join(ranges, ", ")+"]")
	return f
}
