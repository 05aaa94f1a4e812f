package observe

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	resolveTimeout = 10 * time.Second
	maxLookups     = 64
)

// resolveNodes looks up the nodes that are given by name, since a subnet record holds an IP address.
func (o Observer) resolveNodes(ctx context.Context) map[string]world.Resolution {
	if o.Config.Network == nil && o.Config.Remediation == nil {
		return nil
	}
	var names []string
	for _, n := range o.Config.Nodes {
		if _, err := netip.ParseAddr(n.Address); err != nil {
			names = append(names, n.Address)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return o.Recent.resolve(ctx, names, func(ctx context.Context) map[string]world.Resolution { return resolveAll(ctx, names) })
}

func resolveAll(ctx context.Context, names []string) map[string]world.Resolution {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	results := make([]world.Resolution, len(names))
	var lookups errgroup.Group
	lookups.SetLimit(maxLookups)
	for i, name := range names {
		lookups.Go(func() error {
			results[i] = resolve(ctx, name)
			return nil
		})
	}
	_ = lookups.Wait()

	resolved := make(map[string]world.Resolution, len(names))
	for i, name := range names {
		resolved[name] = results[i]
	}
	return resolved
}

func resolve(ctx context.Context, name string) world.Resolution {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return world.Resolution{Unknown: err.Error()}
	}
	for i, a := range addresses {
		addresses[i] = a.Unmap()
	}
	// Sorted, so that a server that rotates its answers changes no plan.
	slices.SortFunc(addresses, netip.Addr.Compare)
	return world.Resolution{Addresses: slices.Compact(addresses)}
}
