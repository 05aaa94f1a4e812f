package recovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/certs"
	"github.com/quorate/quorate/reconciler/internal/planner/cleanup"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/planner/remember"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// seedIsGood reports whether the first member of the new cluster has been prepared, and can still be used.
func (r *recovery) seedIsGood() bool {
	if !r.resumed || r.record.Source == nil || len(r.Operation.Founders) == 0 || r.record.Source.Cluster == r.Identity.ID {
		return false
	}
	if r.record.Bumped != r.record.Bump {
		return false
	}
	x := r.MemberByID(r.Operation.Founders[0].ID)
	if x == nil || x.Fate != cluster.Kept || x.Moved() || x.DataDir != x.Spec.DataDir || r.Content(x.DataDir).Obscure() && !halfInstalled(r.Cluster, x.DataDir) {
		return false
	}
	if r.Holds(x.DataDir, x) {
		return x.DataDir.Host.Disk.State == world.DiskIntact
	}
	return r.req.Prepared
}

// halfInstalled reports whether the new cluster's first member was being put there. With a separate log, that takes two moves.
func halfInstalled(cl *cluster.Cluster, p *cluster.DataDir) bool {
	return cl.Content(p) == cluster.Corrupt && p.Host.Config == nil && p.Host.Marker != nil && p.Host.Marker.Cluster == cl.Identity.ID
}

// found adds the steps that prepare and start the new cluster's first member. It returns the world after them.
func (r *recovery) found(memory world.Memory, source *draft.Candidate) *draft.Plan {
	if f := r.salvageFailure(source); f != nil && source.DataDir != nil {
		r.Blocked = nil
		r.Block(world.RecoveryUnusable, source.Node, fmt.Sprintf("the freshest data, which goes to entry %d, could not be salvaged: %s", source.Index, f.Cause),
			fmt.Sprintf("Fix the cause, and run the command again. To give up the writes that only %s has, run %s, which goes on to the next best source and says what that source lacks. Or name a snapshot with --from-snapshot.", source.Node,
				r.again(nil, []string{source.Node})))
	}
	if len(r.Blocked) > 0 {
		return nil
	}
	if r.seedIsGood() {
		plan := r.startFounder(memory, nil)
		r.Steps, r.Blocked = plan.Steps, plan.Blocked
		return plan
	}

	var refusals []world.Problem
	for _, s := range r.possibleFounders(source) {
		if problem := r.capacityProblem(s, source, nil); problem != nil {
			refusals = append(refusals, *problem)
			continue
		}
		next, prepare := r.prepare(memory, s, source)
		plan := r.startFounder(next, &prepare)
		if len(plan.Blocked) == 0 {
			r.Steps = plan.Steps
			return plan
		}
		// What failed for one node would most likely fail for the next.
		if refusals = append(refusals, plan.Blocked...); plan.Blocked[0].Code == world.StepFailed {
			r.Blocked = plan.Blocked
			return nil
		}
	}
	r.Block(world.FounderMissing, "", "no declared node can run the first member of the new cluster",
		"Fix the problems that are reported for one of the nodes, or declare a node whose host Quorate reaches and whose etcd it runs.")
	for _, p := range refusals {
		r.Report(p)
	}
	return nil
}

// possibleFounders puts the node with the oldest etcd first, which every other version can join. Next it prefers a node that is sure to have
// room, and then the node that leaves the most data in place until the new cluster has served.
func (r *recovery) possibleFounders(source *draft.Candidate) []*cluster.Spec {
	memberSpecs := world.Filter(r.Wanted(), func(s *cluster.Spec) bool { return !s.DataDir.RunExternally() })
	cost := func(s *cluster.Spec) int {
		switch disk := s.DataDir.Host.Disk; {
		case disk.Member == 0:
			return 0
		case disk.Member != source.Member:
			return 1
		}
		return 2
	}
	version := func(s *cluster.Spec) int {
		return cmp.Or(world.Minor(r.Observed.Binaries[s.HostSpec.Key()].Version), preflight.NewestMinor)
	}
	tight := func(s *cluster.Spec) int {
		if r.roomProblem(s, r.sizeOf(source), nil) != nil {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(memberSpecs, func(a, b *cluster.Spec) int { return cmp.Or(version(a)-version(b), tight(a)-tight(b), cost(a)-cost(b)) })
	return memberSpecs
}

// prepare returns the step that makes a data dir for the member spec, and what is remembered after it. The IDs follow from the token, so the
// new cluster is remembered before any host has a part of it.
func (r *recovery) prepare(memory world.Memory, s *cluster.Spec, source *draft.Candidate) (world.Memory, world.Step) {
	token := memory.Operation.Token
	if len(memory.Operation.Founders) > 0 {
		// No ID may be used by two clusters, and the cluster of the last attempt may have served.
		token = fmt.Sprintf("quorate-%s-%s", r.Options.Token, r.Identity.ID)
	}
	founder := world.Member{ID: cluster.FoundingID(s.Etcd.PeerURLs, token), Name: s.Etcd.Name, PeerURLs: s.Etcd.PeerURLs, ClientURLs: s.Etcd.ClientURLs, Version: source.Version}
	old, id := r.Identity, cluster.DeriveID([]world.MemberID{founder.ID})
	memory.Cluster = &world.Identity{Name: old.Name, UID: old.UID, ID: id, Predecessors: cluster.Without(append(slices.Clone(old.Predecessors), old.ID), id)}
	memory.Cluster.AutoCompaction = cmp.Or(old.AutoCompaction, source.AutoCompaction)
	memory.Operation = &world.Operation{Kind: world.Recovering, Token: token, Founders: []world.Member{founder}}
	// The Nodes come back as the source has them, and no kubelet has been able to report since.
	memory.Roster, memory.Watermarks = []world.Member{founder}, world.Watermarks{V2Data: r.V2Data(), NodesUnknownSince: r.Observed.At.Add(-cluster.LongAPIOutage)}

	// Cleanup is owed wherever an old member was, also if that is known only from this observation.
	memory.DataDirs = map[world.DataDirKey]world.DataDirRecord{}
	for _, p := range r.DataDirs {
		if x := r.Resident(p); p.Record != nil {
			memory.DataDirs[p.HostSpec.Key()] = *p.Record
		} else if x != nil {
			memory.DataDirs[p.HostSpec.Key()] = remember.RecordOf(r.Cluster, x)
		}
	}
	r.noteRejoins(memory.DataDirs)
	memory.DataDirs[s.HostSpec.Key()] = remember.RecordOf(r.Cluster, &cluster.Member{Member: founder, Node: s.Node, Spec: s, DataDir: s.DataDir})

	record, from := *memory.Recovery, "the salvaged data"
	record.Bumped, memory.Recovery = record.Bump, &record
	salvage := &world.Salvage{Work: world.WorkFolderOf(r.Observed.StateDir), Name: founder.Name, Token: token, Floor: record.Floor, Bump: record.Bump}
	_, salvage.Quota = r.smallestQuota()
	salvage.Version, salvage.V2 = r.VersionOf(s), world.V2Plan{MayLose: r.accepts(world.LossOfV2), Refused: r.refusesV2() != nil}
	if source.Snapshot {
		salvage.Snapshot, from = source.Path, source.Path
	}
	salvage.PeerURLs, salvage.Memory = founder.PeerURLs, &memory
	revision := fmt.Sprintf("raised by %d", record.Bump)
	if r.goesByClock() {
		revision = "taken from the clock"
	}
	return memory, world.Step{
		Action: world.RecoveryPrepare, Node: s.Node,
		Reason:  fmt.Sprintf("a new cluster of one member from %s, with its revision %s and marked as compacted", from, revision),
		Payload: salvage,
	}
}

// startFounder plans, in the world that the new memory describes, the way to a running first member.
func (r *recovery) startFounder(memory world.Memory, prepare *world.Step) *draft.Plan {
	obs := foresee(r.Cluster, memory)
	if prepare != nil {
		obs.Clients, obs.Peers = nil, nil
	}
	plan := draft.New(r.Config, obs, r.Options)
	plan.Steps, plan.Predicted = slices.Clone(r.Steps), len(r.Steps) > 0
	if prepare != nil {
		plan.Add(*prepare)
		plan.Predicted = true
	}
	x := plan.MemberByID(memory.Operation.Founders[0].ID)
	if x.Problem != nil && (x.DataDir == nil || !halfInstalled(plan.Cluster, x.DataDir)) {
		plan.Report(*x.Problem)
		return plan
	}
	p := x.DataDir
	if !plan.Holds(p, x) {
		if plan.Content(p) != cluster.Empty {
			cleanup.Quarantine(plan, p, "the old data makes way for the new cluster's first member, and is kept until a purge")
		} else if p.Host.Config != nil || p.Host.Process.Running {
			cleanup.ClearHost(plan, p, "the host is still set up for an old member")
		}
		x.Condition = cluster.Fresh
	}
	if plan.Observed.Certificates.Issuer != nil && plan.Config.Client.Issuer != nil {
		if certs.IssueOwn(plan); x.Spec.HostSpec.TLS.Issued {
			certs.IssueFor(plan, x.Spec)
		}
	}
	if p.Host.Process.Running {
		if len(plan.Steps) == 0 {
			explainFounder(plan, x)
		}
		return plan
	}
	if !plan.Check(preflight.LaunchProblem(plan.Cluster, x.Spec)) || x.Condition == cluster.Fresh && !plan.Check(preflight.CertificateProblem(plan.Cluster, x.Spec)) {
		return plan
	}
	if x.Condition == cluster.Fresh {
		change := p.Change()
		change.Marker = plan.Identity.HostMarker()
		plan.Predicted = len(plan.Steps) > 0
		plan.Add(world.Step{
			Action: world.DataDirInstall, Node: x.Node,
			Reason: "put the new member's data in " + p.HostSpec.Path(p.HostSpec.DataDir), Payload: &world.Salvage{Host: change, Work: world.WorkFolderOf(plan.Observed.StateDir)},
		})
	}
	x.Condition, plan.Predicted = cluster.Stopped, len(plan.Steps) > 0
	if rollout.StartMember(plan, x, plan.DeclaredConfig(x)) {
		plan.Steps[len(plan.Steps)-1].Reason = "as the only member of the new cluster, at " + cluster.URLs(x.ClientURLs)
		if was, next := world.Minor(memory.Recovery.Source.Version), world.Minor(x.Version); was != 0 && next > was {
			plan.Steps[len(plan.Steps)-1].Reason += fmt.Sprintf("; the data goes from etcd 3.%d to 3.%d", was, next)
		}
	}
	return plan
}

// explainFounder reports a first member that runs and does not serve.
func explainFounder(plan *draft.Plan, x *cluster.Member) {
	if x.Refusal != nil {
		problem := plan.RefusalProblem(x.Node, x.RefusedAt, *x.Refusal, x.DataDir)
		if problem.Code == world.LoginRefused {
			problem.Remedy += " The users and passwords are as the recovered data has them, which may be older than the latest ones."
		}
		plan.Report(problem)
		return
	}
	plan.Block(world.MemberNotServing, x.Node, "the new cluster's first member is "+plan.DescribeState(x),
		fmt.Sprintf("Read the etcd log of %s, and check the connection from the management host to its client port. Then run %s again.", x.Node, plan.Command("recover")))
}

// foresee returns the observation with the hosts as the forecast predicts them.
func foresee(cl *cluster.Cluster, memory world.Memory) *world.Observed {
	obs := *cl.Observed
	obs.Memory, obs.Hosts, obs.Heard = memory, maps.Clone(obs.Hosts), nil
	obs.Certificates.Client, obs.Certificates.Members = cl.OwnCertificate, maps.Clone(obs.Certificates.Members)
	for _, p := range cl.DataDirs {
		if _, inspected := obs.Hosts[p.HostSpec.Key()]; inspected {
			obs.Hosts[p.HostSpec.Key()] = p.Host
		}
		if obs.Certificates.Members != nil {
			obs.Certificates.Members[p.HostSpec.Key()] = p.Certificates
		}
	}
	return &obs
}
