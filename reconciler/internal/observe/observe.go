// Package observe gathers what is true now, from etcd, the hosts and DNS. It changes no key and no file.
package observe

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const readTimeout = 10 * time.Second

// Observer observes one cluster.
type Observer struct {
	Config     *schema.Config
	StateDir   string
	Etcd       *etcd.Client
	Shell      *shell.Pool
	Hosts      host.Driver
	Link       *kube.Link
	Background *Background
	// Accepting is the cluster ID that a person gave. It is used only if no cluster is remembered.
	Accepting world.ClusterID
	// WriteTests are the members to make a test write to. Only a run that may change the cluster sets it.
	WriteTests []world.MemberID
	// Links spares the members repeated requests for their metrics. It is nil unless the caller observes in quick succession.
	Links *SoundLinks
	// Recent keeps silent members and large key ranges from slowing each observation. It is nil unless the caller is a watcher.
	Recent *Recent
	// SilentHosts is nil unless the caller is a watcher or apply. A recovery must see at once that a host has come back.
	SilentHosts *SilentHosts
	// Away skips the hosts that a person has declared down. It is nil unless the caller is a recovery.
	Away *Away
	// AllConnections has the connections read although the files drop no endpoint, for a plan that is made from other files.
	AllConnections bool

	// Hurried gives up on every host that accepts no connection in time. Other observers do that only for a host that is to have no member.
	Hurried bool
	// Destroys has the bucket listed although a cluster is known.
	Destroys bool
	// repeated is true once Observe has started over because a member ended meanwhile, or has an authority that was not known. Observe starts over only once for those reasons.
	repeated bool
}

// Kube returns the client of the API server, or nil if the files name none.
func (o Observer) Kube() *kube.Client {
	if o.Config.Kubernetes == nil {
		return nil
	}
	return o.Link.Client(*o.Config.Kubernetes)
}

// Observation is what the planner reads, plus what a run needs in order to write its memory back to etcd.
type Observation struct {
	world.Observed
	// Cluster is the cluster whose Mirror and subnets were read. Mirror is nil if no member served.
	Cluster world.ClusterID
	Mirror  *memory.Mirror
}

// Endpoints are the client URLs of the members that served, the leader's first. Those that have failed a test write come last.
func (o *Observation) Endpoints() []string {
	var urls, unwritable []string
	for _, a := range o.Serving(o.Cluster) {
		if a.Write != nil && a.Write.Detail != "" {
			unwritable = append(unwritable, a.URL)
		} else {
			urls = append(urls, a.URL)
		}
	}
	return append(urls, unwritable...)
}

// Alarmed reports whether a member that served knows of an alarm.
func (o *Observation) Alarmed() bool {
	return slices.ContainsFunc(o.Serving(o.Cluster), func(a world.ClientAnswer) bool { return len(a.Alarms) > 0 })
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
	readHealth := sync.OnceFunc(func() { machines = o.readHealth(ctx) })
	aside.Go(readHealth)
	defer aside.Wait()

	o.Etcd.Locate(o.Config.Nodes, local.Roster)
	obs.Clients, obs.Peers = o.askMembers(ctx, local)
	obs.Cluster = o.targetCluster(&obs.Observed)
	o.testWrites(ctx, obs)
	// The hosts are read after the members, since a member that answered must be seen running.
	// The memory says which hosts there are, so a reading that begins now counts only if etcd has no newer memory.
	var hosts map[world.DataDirKey]hostReport
	var inspecting sync.WaitGroup
	defer inspecting.Wait()
	if local.Cluster != nil {
		early := world.Observed{Memory: local, Clients: slices.Clone(obs.Clients)}
		inspecting.Go(func() { hosts = o.inspectHosts(ctx, &early) })
	}
	var heard []world.MemberID
	serving, answers := obs.Serving(obs.Cluster), slices.Clone(obs.Clients)
	aside.Go(func() { heard = o.heardByLeader(ctx, serving, answers) })
	if err := o.readCluster(ctx, obs); err != nil {
		return nil, err
	}
	// A recovery has replaced the remembered cluster. Only the old cluster's members were asked, so start again, or the new ones would look dead.
	if was, is := local.Cluster, obs.Memory.Cluster; was != nil && is != nil && was.ID != is.ID {
		aside.Wait()
		inspecting.Wait()
		return o.Observe(ctx, obs.Memory)
	}
	remediations := obs.Memory.Machines
	aside.Go(func() {
		readHealth()
		o.readPower(ctx, machines, remediations)
	})
	subnets := obs.Subnets
	if obs.Mirror != nil && subnets == nil {
		aside.Go(func() { subnets = o.askForSubnets(ctx) })
	}
	var clientFolders map[world.ClientDirKey]world.ClientFolder
	aside.Go(func() { clientFolders = o.readClientFolders(ctx) })
	if inspecting.Wait(); hosts == nil || !reflect.DeepEqual(obs.Memory, local) {
		hosts = o.inspectHosts(ctx, &obs.Observed)
	}
	o.addHosts(&obs.Observed, hosts)
	if learnt := o.learnAuthorities(&obs.Observed); !o.repeated && (learnt || o.endedMeanwhile(ctx, &obs.Observed)) {
		aside.Wait()
		o.repeated = true
		return o.Observe(ctx, local)
	}
	obs.V2Data, obs.Capacities = o.findV2Data(ctx, obs), o.measureHosts(ctx, &obs.Observed)
	aside.Wait()
	obs.Subnets = subnets
	obs.Resolved, obs.Heard, obs.Backups, obs.Machines = resolved, heard, backups, machines
	o.addBucket(ctx, obs)
	obs.Auth = o.askAuth(ctx, obs)
	o.checkAPIServer(ctx, obs)
	obs.ClientFolders = clientFolders
	o.completeCertificates(ctx, &obs.Observed)
	obs.Connections = o.readConnections(ctx, obs)
	o.findOwnMachines(&obs.Observed)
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

// targetCluster returns the cluster that the files are about, or 0 if the answers leave that unclear.
func (o Observer) targetCluster(obs *world.Observed) world.ClusterID {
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
// A member that fails the read no longer counts as serving, so an observation with a quorum always has a mirror.
func (o Observer) readCluster(ctx context.Context, obs *Observation) error {
	for _, url := range obs.Endpoints() {
		err := o.Etcd.With(url, func(e etcd.Endpoint) error { return o.readFrom(ctx, e, obs) })
		if errors.Is(err, versioned.ErrNewer) {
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
	if damaged, is := errors.AsType[*memory.DamagedError](err); is {
		damaged.Etcdctl = o.etcdctl().At(obs.Endpoints()...)
	}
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
	if obs.Alarmed() {
		mirror = mirror.WithoutExpired(ctx, e.Lease)
	}
	obs.Mirror = mirror
	return nil
}
