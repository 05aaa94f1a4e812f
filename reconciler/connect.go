package reconciler

import (
	"context"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/source"
)

// connect reads the credentials and opens the ways to the members and their hosts, for one call.
func (r *Reconciler) connect() (observer observe.Observer, disconnect func(), err error) {
	return r.connectWith(etcd.NewClient(r.config.Client, r.stateDir))
}

// connectToRead is connect for a call that changes no member. Such a call works although the issuer's files cannot be used.
func (r *Reconciler) connectToRead() (observer observe.Observer, disconnect func(), err error) {
	return r.connectWith(etcd.NewReader(r.config.Client, r.stateDir))
}

func (r *Reconciler) connectWith(client *etcd.Client, unread error) (observer observe.Observer, disconnect func(), err error) {
	if unread != nil {
		return observer, nil, source.ExplainMissing(r.config, unread)
	}
	if c := client.Certificates; c != nil && c.Fault != nil {
		c.Fault = source.ExplainMissing(r.config, c.Fault)
	}
	pool, link := shell.NewPool(), &kube.Link{}
	client.Tunnel = pool.Dial
	client.Locate(r.config.Nodes, nil)
	life, end := context.WithCancel(context.Background())
	observer = observe.Observer{Config: r.config, StateDir: r.stateDir, Etcd: client, Shell: pool, Link: link, Background: observe.NewBackground(life), Hosts: host.New(r.stateDir, r.builtinEtcd, pool)}
	return observer, func() { end(); pool.Close(); link.Close(); observer.Background.Wait() }, nil
}
