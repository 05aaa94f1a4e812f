package observe

import (
	"context"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// readSubnets returns nil if subnets are not managed. It fails only if the member does.
func (o Observer) readSubnets(ctx context.Context, e etcd.Endpoint) (*world.SubnetStore, error) {
	if o.Config.Network == nil {
		return nil, nil
	}
	store, err := o.Recent.readSubnets(ctx, e.KV, o.Config.Network)
	if err != nil && etcd.Transient(err) {
		return nil, err
	}
	if err != nil {
		store = world.SubnetStore{Unknown: etcd.Explain(err)}
	}
	return &store, nil
}
