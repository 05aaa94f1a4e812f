package recovery

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// forecast adds what the ordinary planner will do once the first member serves.
func (r *recovery) forecast(founding *draft.Plan, source *draft.Candidate) error {
	if len(r.Steps) == 0 {
		return nil
	}
	memory, x := founding.Observed.Memory, founding.Members[0]
	memory.Operation, memory.Recovery = nil, nil
	obs := foresee(founding.Cluster, memory)
	if r.v2Lost(source) == world.V2Present {
		obs.V2Data = world.V2Absent
	}
	entry, id := x.Member, founding.Identity.ID
	entry.ClientURLs, obs.Control = x.Spec.Etcd.ClientURLs, world.Control{}
	obs.Clients = []world.ClientAnswer{{
		URL: entry.ClientURLs[0], Member: x.ID, Cluster: id, Leader: x.ID, Members: []world.Member{entry}, Serving: true, Version: x.Version,
	}}
	if x.Version == "" {
		// An image's name may not tell, and only a version without learners would change the forecast.
		obs.Clients[0].Version = fmt.Sprintf("3.%d.0", preflight.NewestMinor)
	}
	obs.Peers = []world.PeerAnswer{{URL: x.PeerURLs[0], Cluster: id, Members: []world.Member{entry}}}
	// If no subnet is remembered, the source's records are unknown until it serves, and the plan says so.
	if network := r.Config.Network; network != nil && len(memory.Subnets.Held) > 0 {
		store := subnets.Remembered(*network, memory.Subnets)
		store.Records = world.Filter(store.Records, func(s world.SubnetRecord) bool { return !source.Snapshot || s.CreateRevision <= source.Revision })
		obs.Subnets = &store
	}
	res, err := r.converge(obs)
	for _, s := range res.Steps {
		s.Due = false
		r.Steps = append(r.Steps, s)
	}
	r.Blocked, r.Warnings = res.Blocked, append(r.Warnings, res.Warnings...)
	return err
}

// noteRejoins records that Quorate itself is to bring back the members that another program has joined. The note is in the
// memory, because a fenced node may return long after the recovery, and to another management host.
func (r *recovery) noteRejoins(records map[world.DataDirKey]world.DataDirRecord) {
	for _, s := range r.Wanted() {
		if s.Etcd.Join != schema.JoinExternal || s.DataDir.RunExternally() {
			continue
		}
		key := s.DataDir.HostSpec.Key()
		record, known := records[key]
		if !known {
			record = world.DataDirRecord{HostSpec: s.DataDir.HostSpec, Node: s.Node, Default: s.Etcd.DataDir == ""}
		}
		record.Rejoin = true
		records[key] = record
	}
}

func (r *recovery) converge(obs *world.Observed) (draft.Result, error) {
	opts := r.Options
	opts.Recovering = true
	res, err := r.ordinary(r.Config, obs, opts)
	res.Warnings = append(res.Warnings, r.flanneldWarnings()...)
	return res, err
}

// regrow is an apply, once the subnet records that the source brought back from the past are gone.
func (r *recovery) regrow() (draft.Result, error) {
	throughAPI := world.SubnetsThroughAPI(r.Config)
	if r.resumed && r.Observed.Subnets != nil && !throughAPI {
		if r.dropStaleSubnets(); len(r.Steps)+len(r.Blocked) > 0 {
			res := r.NewResult()
			res.Plan, res.Sources = r.Finished(), r.sources
			return res, nil
		}
	}
	obs := *r.Observed
	if r.resumed {
		obs.Memory.Operation = nil
		// The members must not wait for an API server, so stale records are left to whichever plan first reads them.
		if throughAPI {
			obs.Memory.Subnets.Recovered = r.record.Seen
		}
	}
	res, err := r.converge(&obs)
	if stored := obs.Memory.Recovery; stored != nil && r.req.Bump > stored.Bump {
		res.Warnings = append(res.Warnings, world.Problem{
			Code: world.RevisionUnknown, Message: fmt.Sprintf("--bump-revision has no effect: the new cluster has served, from revision %d on", stored.Floor+stored.Bump),
			Remedy: fmt.Sprintf("To raise the revision further, stop the clients, run %s, and then run %s with the new snapshot's file.", r.Command("snapshot"), r.Command("recover", "--from-snapshot", "FILE", "--bump-revision", "N")),
		})
	}
	// The record of the recovery is kept until the run ends. The run would otherwise take the cluster for one that needs no recovery.
	res.Memory.Recovery, res.Sources = obs.Memory.Recovery, &draft.Sources{Regrowing: true}
	return res, err
}

// dropStaleSubnets must come before any ordinary plan, which would adopt those records.
func (r *recovery) dropStaleSubnets() {
	if why := r.Observed.Subnets.Unknown; why != "" {
		r.Block(world.SubnetsUnknown, "", "the recovered subnet records cannot be compared with the remembered subnets: "+why,
			fmt.Sprintf("Let Quorate read the keys under %s, then run %s again.", r.Config.Network.KeyPrefix, r.Command("recover")))
		return
	}
	if f := r.Failure(func(s world.Step) bool { return s.Lane() == world.LaneSubnets }); f != nil {
		r.Report(r.FailureProblem(f))
		return
	}
	r.Steps = append(r.Steps, subnets.DropStale(*r.Observed.Subnets, r.Observed.Memory.Subnets, r.record.Seen)...)
}
