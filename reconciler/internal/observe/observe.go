// Package observe gathers what is true now, from etcd, the hosts and DNS. It changes nothing.
package observe

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/shell"
	"github.com/quorate/quorate/reconciler/internal/site"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const readTimeout = 10 * time.Second

// Observer observes one cluster.
type Observer struct {
	Config   *schema.Config
	StateDir string
	Etcd     *etcd.Client
	Shell    shell.Runner
	Sites    site.Driver
	Link     *kube.Link
	Meters   *Meters
	// Accepting is the cluster that a person has named, for when none is remembered.
	Accepting world.ClusterID
	// Recent is nil unless the caller observes again and again.
	Recent *Recent
	// Away is nil unless the caller is a recovery.
	Away *Away
}

// Kube returns the way to the API server, or nil if the files name none.
func (o Observer) Kube() *kube.Client {
	if o.Config.Kubernetes == nil {
		return nil
	}
	return o.Link.Client(*o.Config.Kubernetes)
}

// Observation is Observed, with what only a writer needs.
type Observation struct {
	world.Observed
	// Cluster is the one whose Mirror and subnets were read. Mirror is nil if none served.
	Cluster world.ClusterID
	Mirror  *memory.Mirror
}

// Endpoints are the client URLs of the members that served, the leader's first.
func (o *Observation) Endpoints() []string {
	var urls []string
	for _, a := range o.Serving(o.Cluster) {
		urls = append(urls, a.URL)
	}
	return urls
}

// Observe returns what it has when ctx ends, with the rest unknown. It fails
// only if something that Quorate has stored is needed and cannot be understood.
func (o Observer) Observe(ctx context.Context, local world.Memory) (*Observation, error) {
	obs := &Observation{Observed: world.Observed{At: time.Now().UTC(), StateDir: o.StateDir, Memory: local}}
	var resolved map[string]world.Resolution
	var aside sync.WaitGroup
	aside.Go(func() { resolved = o.resolveNodes(ctx) })
	var backups *world.Backups
	aside.Go(func() { backups = o.listBackups(ctx) })
	var machines *world.Machines
	judge := sync.OnceFunc(func() { machines = o.judgeMachines(ctx) })
	aside.Go(judge)
	defer aside.Wait()

	obs.Clients, obs.Peers = o.takeCensus(ctx, local)
	obs.Cluster = o.subject(&obs.Observed)
	if err := o.readCluster(ctx, obs); err != nil {
		return nil, err
	}
	// Hosts come last: the memory says which there are, and a member that answered must be seen running.
	var heard []world.MemberID
	aside.Go(func() { heard = o.overhear(ctx, obs.Serving(obs.Cluster), obs.Clients) })
	remediations := obs.Memory.Machines
	aside.Go(func() {
		judge()
		o.readPower(ctx, machines, remediations)
	})
	subnets := obs.Subnets
	if obs.Mirror != nil && subnets == nil {
		aside.Go(func() { subnets = o.askForSubnets(ctx) })
	}
	o.inspectHosts(ctx, &obs.Observed)
	aside.Wait()
	obs.Subnets = subnets
	obs.Resolved, obs.Heard, obs.Backups, obs.Machines = resolved, heard, backups, machines
	o.findOwn(&obs.Observed)
	o.Recent.tidy(obs)
	return obs, o.gatherControl(obs)
}

// gatherControl reads the state folder's copy last, so that a pause that came during the observation counts.
func (o Observer) gatherControl(obs *Observation) (err error) {
	obs.Control, err = memory.Folder(o.StateDir).LoadControl(o.Config.Cluster.Name)
	if obs.Mirror != nil {
		obs.Control = obs.Control.Merge(obs.Mirror.Control)
	}
	for _, host := range obs.Hosts {
		if host.Control != nil {
			obs.Control = obs.Control.Merge(*host.Control)
		}
	}
	return err
}

// subject is the cluster to read from, or 0 if that is not clear.
func (o Observer) subject(obs *world.Observed) world.ClusterID {
	if remembered := obs.Memory.Cluster; remembered != nil {
		for _, a := range obs.Clients {
			if a.Serving && a.Marker.Succeeds(remembered, a.Cluster) {
				return a.Cluster
			}
		}
		return remembered.ID
	}
	if o.Accepting != 0 {
		return o.Accepting
	}
	var serving, named []world.ClusterID
	for _, a := range obs.Clients {
		replaced := slices.ContainsFunc(obs.Clients, func(b world.ClientAnswer) bool { return b.Marker.Succeeds(a.Marker, b.Cluster) })
		if !a.Serving || slices.Contains(serving, a.Cluster) || o.released(a.Cluster) || replaced {
			continue
		}
		serving = append(serving, a.Cluster)
		if a.Marker != nil && a.Marker.Name == o.Config.Cluster.Name {
			named = append(named, a.Cluster)
		}
	}
	for _, candidates := range [][]world.ClusterID{named, serving} {
		if len(candidates) == 1 {
			return candidates[0]
		}
	}
	return 0
}

func (o Observer) released(id world.ClusterID) bool {
	return slices.ContainsFunc(o.Config.Nodes, func(n schema.Node) bool {
		return n.Etcd != nil && world.ClusterID(n.Etcd.QuarantineCluster) == id
	})
}

// readCluster reads the mirror and the subnets from the first member that still serves.
// One that does not is no longer counted as serving, so a quorum always comes with a mirror.
func (o Observer) readCluster(ctx context.Context, obs *Observation) error {
	for _, url := range obs.Endpoints() {
		err := o.Etcd.With(url, func(e etcd.Endpoint) error { return o.readFrom(ctx, e, obs) })
		if errors.Is(err, memory.ErrNewer) {
			return err
		}
		if err == nil {
			break
		}
		a := &obs.Clients[slices.IndexFunc(obs.Clients, func(a world.ClientAnswer) bool { return a.URL == url })]
		a.Serving, a.NotServing, a.Refusal = false, etcd.Explain(err), o.Etcd.Refusal(ctx, url, err)
	}
	if obs.Mirror == nil {
		return nil
	}
	if marker := obs.Mirror.Marker(); obs.Memory.Cluster == nil && o.Accepting == 0 && marker != nil && marker.Name != o.Config.Cluster.Name {
		return nil
	}
	var err error
	obs.Memory, err = obs.Mirror.Newer(obs.Memory, obs.Cluster)
	return err
}

func (o Observer) readFrom(ctx context.Context, e etcd.Endpoint, obs *Observation) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	mirror, err := o.Recent.readMirror(ctx, e.KV)
	if err != nil {
		return err
	}
	if obs.Subnets, err = o.readSubnets(ctx, e); err != nil {
		return err
	}
	obs.Mirror = mirror
	return nil
}
