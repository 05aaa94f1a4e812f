package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// seedIsGood reports whether the first member of the new cluster has been prepared, and can still be used.
func (r *recovery) seedIsGood() bool {
	if !r.resumed || r.record.Source == nil || len(r.op.Founders) == 0 || r.record.Source.Cluster == r.identity.ID {
		return false
	}
	if r.record.Bumped != 0 && r.record.Bumped != r.record.Bump {
		return false
	}
	x := r.memberByID(r.op.Founders[0].ID)
	if x == nil || x.fate != kept || x.moved() || x.home != x.seat.place || r.content(x.home).obscure() && !r.halfInstalled(x.home) {
		return false
	}
	if r.holds(x.home, x) {
		return x.home.host.Disk.State == world.DiskIntact
	}
	return r.req.Prepared
}

// halfInstalled reports whether the new cluster's first member was being put there. With a separate log, that takes two moves.
func (m *model) halfInstalled(p *place) bool {
	return m.content(p) == Corrupt && p.host.Config == nil && p.host.Marker != nil && p.host.Marker.Cluster == m.identity.ID
}

// found adds the steps that prepare and start the new cluster's first member. It returns the world after them.
func (r *recovery) found(memory world.Memory, source *Candidate) *model {
	if f := r.salvageFailure(source); f != nil && source.place != nil {
		r.blocked = nil
		r.block(world.RecoveryUnusable, source.Node, "the freshest data could not be salvaged: "+f.Cause,
			fmt.Sprintf("Mend the cause, and run the command again. To go on with the next best source, first %srun `%s`. Or name a snapshot with --from-snapshot.",
				source.place.there(), source.place.moveAside()))
	}
	if len(r.blocked) > 0 {
		return nil
	}
	if r.seedIsGood() {
		m := r.startFounder(memory, nil)
		r.steps, r.blocked = m.steps, m.blocked
		return m
	}

	var refusals []world.Problem
	for _, s := range r.possibleFounders(source) {
		next, prepare := r.prepare(memory, s, source)
		m := r.startFounder(next, &prepare)
		if len(m.blocked) == 0 {
			r.steps = m.steps
			return m
		}
		// What failed for one node would most likely fail for the next.
		if refusals = append(refusals, m.blocked...); m.blocked[0].Code == world.StepFailed {
			r.blocked = m.blocked
			return nil
		}
	}
	r.block(world.FounderMissing, "", "no declared node can run the first member of the new cluster",
		"Clear what is reported for one of them, or declare a node whose host Quorate reaches and whose etcd it runs.")
	for _, p := range refusals {
		r.report(p)
	}
	return nil
}

// possibleFounders puts the oldest etcd first, which every other can join. Then comes
// whichever leaves the most data in place until the new cluster has served.
func (r *recovery) possibleFounders(source *Candidate) []*seat {
	seats := filter(r.wanted(), func(s *seat) bool { return !s.place.runExternally() })
	cost := func(s *seat) int {
		switch disk := s.place.host.Disk; {
		case disk.Member == 0:
			return 0
		case disk.Member != source.Member:
			return 1
		}
		return 2
	}
	version := func(s *seat) int { return cmp.Or(minor(r.obs.Binaries[s.Site.Key()].Version), newestMinor) }
	slices.SortStableFunc(seats, func(a, b *seat) int { return cmp.Or(version(a)-version(b), cost(a)-cost(b)) })
	return seats
}

// prepare returns the step that makes a data dir for the seat, and what is remembered after it.
// The IDs follow from the token, so the new cluster is remembered before any host has a part of it.
func (r *recovery) prepare(memory world.Memory, s *seat, source *Candidate) (world.Memory, world.Step) {
	token := memory.Operation.Token
	if len(memory.Operation.Founders) > 0 {
		// No ID may serve twice, and the last attempt's may have.
		token = fmt.Sprintf("quorate-%s-%s", r.opts.Token, r.identity.ID)
	}
	founder := world.Member{ID: foundingID(s.Etcd.PeerURLs, token), Name: s.Etcd.Name, PeerURLs: s.Etcd.PeerURLs, ClientURLs: s.Etcd.ClientURLs, Version: source.Version}
	old, id := r.identity, clusterID([]world.MemberID{founder.ID})
	memory.Cluster = &world.Identity{Name: old.Name, UID: old.UID, ID: id, Predecessors: without(append(slices.Clone(old.Predecessors), old.ID), id)}
	memory.Operation = &world.Operation{Kind: world.Recovering, Token: token, Founders: []world.Member{founder}}
	// The Nodes come back as the source has them, and no kubelet has been able to report since.
	memory.Roster, memory.Marks = []world.Member{founder}, world.Marks{BlindSince: r.obs.At.Add(-longBlindness)}

	// Cleanup is owed wherever an old member was, also if that is known only from this observation.
	memory.Sites = map[world.SiteKey]world.SiteRecord{}
	for _, p := range r.places {
		if x := r.resident(p); p.record != nil {
			memory.Sites[p.site.Key()] = *p.record
		} else if x != nil {
			memory.Sites[p.site.Key()] = r.recordOf(x)
		}
	}
	memory.Sites[s.Site.Key()] = r.recordOf(&member{Member: founder, node: s.Node, seat: s, home: s.place})

	record, from := *memory.Recovery, "the salvaged data"
	record.Bumped, memory.Recovery = record.Bump, &record
	salvage := &world.Salvage{Work: world.WorkFolderOf(r.obs.StateDir), Name: founder.Name, Token: token, Floor: record.Floor, Bump: record.Bump}
	if source.Snapshot {
		salvage.Snapshot, from = source.Path, source.Path
	}
	return memory, world.Step{
		Action: world.RecoveryPrepare, Lane: world.LaneMembership, Node: s.Node, Disruptive: true, Long: true,
		Reason:   fmt.Sprintf("a new cluster of one from %s, with its revision raised by %d and marked as compacted", from, record.Bump),
		PeerURLs: founder.PeerURLs, Salvage: salvage, Memory: &memory,
	}
}

// startFounder plans, in the world that the new memory describes, the way to a running first member.
func (r *recovery) startFounder(memory world.Memory, prepare *world.Step) *model {
	obs := r.foresee(memory)
	if prepare != nil {
		obs.Clients, obs.Peers = nil, nil
	}
	m := newModel(r.cfg, obs, r.opts)
	m.steps, m.predicted = slices.Clone(r.steps), len(r.steps) > 0
	if prepare != nil {
		m.add(*prepare)
		m.predicted = true
	}
	x := m.memberByID(memory.Operation.Founders[0].ID)
	if x.problem != nil && (x.home == nil || !m.halfInstalled(x.home)) {
		m.report(*x.problem)
		return m
	}
	p := x.home
	if !m.holds(p, x) {
		if m.content(p) != Empty {
			m.quarantine(p, "it makes way for the new cluster's first member, and is kept until purge")
		} else if p.host.Config != nil || p.host.Process.Running {
			m.clear(p, "the host is still set up for an old member")
		}
		x.condition = fresh
	}
	if m.obs.Certificates.Issuer != nil && m.cfg.Client.Issuer != nil {
		if m.issueOwn(); x.seat.Site.TLS.Issued {
			m.issueFor(x.seat)
		}
	}
	if p.host.Process.Running {
		if len(m.steps) == 0 {
			m.explainFounder(x)
		}
		return m
	}
	if !m.binaryFits(x.seat) || x.condition == fresh && !m.certificatesFit(x.seat) {
		return m
	}
	if x.condition == fresh {
		change := p.change()
		change.Marker = m.identity.HostMarker()
		m.predicted = len(m.steps) > 0
		m.add(world.Step{
			Action: world.DataDirInstall, Lane: world.LaneMembership, Node: x.node, Long: true, Host: change,
			Reason: "put the new member's data in " + p.site.Path(p.site.DataDir), Salvage: &world.Salvage{Work: world.WorkFolderOf(m.obs.StateDir)},
		})
	}
	x.condition, m.predicted = stopped, len(m.steps) > 0
	if m.start(x, m.declaredConfig(x)) {
		m.steps[len(m.steps)-1].Reason = "as the only member of the new cluster, at " + urls(x.ClientURLs)
		if was, next := minor(memory.Recovery.Source.Version), minor(x.Version); was != 0 && next > was {
			m.steps[len(m.steps)-1].Reason += fmt.Sprintf("; its data goes from etcd 3.%d to 3.%d", was, next)
		}
	}
	return m
}

// explainFounder is for a first member that runs and does not serve.
func (m *model) explainFounder(x *member) {
	if x.refusal != nil {
		problem := m.refusalProblem(x.node, x.refusedAt, *x.refusal, x.home)
		if problem.Code == world.LoginRefused {
			problem.Remedy += " The users and passwords are as the recovered data has them, which may be older ones."
		}
		m.report(problem)
		return
	}
	m.block(world.MemberNotServing, x.node, "the new cluster's first member is "+m.state(x),
		fmt.Sprintf("Read its etcd's log, and check the way from the management host to its client port. Then run %s again.", m.command("recover")))
}

// foresee returns the observation with the hosts as the model predicts them.
func (m *model) foresee(memory world.Memory) *world.Observed {
	obs := *m.obs
	obs.Memory, obs.Hosts, obs.Heard = memory, maps.Clone(obs.Hosts), nil
	obs.Certificates.Client, obs.Certificates.Sites = m.client, maps.Clone(obs.Certificates.Sites)
	for _, p := range m.places {
		if _, inspected := obs.Hosts[p.site.Key()]; inspected {
			obs.Hosts[p.site.Key()] = p.host
		}
		if obs.Certificates.Sites != nil {
			obs.Certificates.Sites[p.site.Key()] = p.certificates
		}
	}
	return &obs
}
