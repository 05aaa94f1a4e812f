package execute

import (
	"context"
	"errors"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/subnet"
)

// WriteSubnets carries out a batch through one member. unsure is true if its last transaction may have been committed.
func (x Executor) WriteSubnets(ctx context.Context, clientURL string, batch subnet.Batch) (unsure bool, err error) {
	batch.Guards = x.Guards
	err = x.Etcd.With(clientURL, func(e etcd.Endpoint) error { return subnet.Write(ctx, e.KV, batch) })
	if errors.Is(err, subnet.ErrConflict) {
		return false, notYet(subnet.ErrConflict.Error())
	}
	err = fromEtcd(clientURL, err)
	return IsNotYet(err), err
}
