package execute

import (
	"context"
	"errors"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/subnet"
)

// WriteSubnets carries out a batch the way that its store was read: through one member, or through the
// API server, which may leave steps for the next round. unsure is true if its last write may have been made.
// open is a connection to clientURL that the caller has already, or nil.
func (x Executor) WriteSubnets(ctx context.Context, clientURL string, open *etcd.Endpoint, batch subnet.Batch) (unsure bool, err error) {
	if batch.Store.API {
		return x.writeThroughAPI(ctx, clientURL, batch)
	}
	batch.Guards = x.Guards
	write := func(e etcd.Endpoint) error { return subnet.Write(ctx, e.KV, batch) }
	if open != nil {
		err = write(*open)
	} else {
		err = x.Etcd.With(clientURL, write)
	}
	if errors.Is(err, subnet.ErrConflict) {
		return false, notYet(subnet.ErrConflict.Error())
	}
	err = fromEtcd(clientURL, err)
	return IsNotYet(err), err
}

// writeThroughAPI asks etcd before each write whether the guards hold, since the API server cannot be given them.
func (x Executor) writeThroughAPI(ctx context.Context, clientURL string, batch subnet.Batch) (unsure bool, err error) {
	var unguarded error
	err = x.Etcd.With(clientURL, func(e etcd.Endpoint) error {
		return subnet.WriteAPI(ctx, x.Kube, batch, func(ctx context.Context) error {
			response, err := etcd.Keys(e.KV).Txn(ctx).If(x.Guards...).Commit()
			if unguarded = err; err == nil && !response.Succeeded {
				return subnet.ErrConflict
			}
			return err
		})
	})
	switch {
	case unguarded != nil:
		return false, fromEtcd(clientURL, unguarded)
	case errors.Is(err, subnet.ErrConflict):
		return false, notYet(err.Error())
	case kube.Transient(err):
		return true, notYet(err.Error())
	}
	return false, err
}
