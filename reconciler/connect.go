package reconciler

import (
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/shell"
	"github.com/quorate/quorate/reconciler/internal/site"
)

// connect reads the credentials and opens the ways to the members and their hosts, for one call.
func (r *Reconciler) connect() (observer observe.Observer, disconnect func(), err error) {
	client, err := etcd.NewClient(r.config.Client, r.stateDir)
	if err != nil {
		return observer, nil, err
	}
	pool, link := shell.NewPool(), &kube.Link{}
	observer = observe.Observer{Config: r.config, StateDir: r.stateDir, Etcd: client, Shell: pool, Link: link, Sites: site.New(r.stateDir, r.builtinEtcd, pool)}
	return observer, func() { pool.Close(); link.Close() }, nil
}
