package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Stop plans the stop of every member.
func Stop(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
	m := newModel(cfg, obs, opts)
	res := m.result()
	if m.mayTearDown() {
		// Apply starts only what is remembered, and the marks show a data dir that is rolled back while stopped.
		if len(m.frozen) == 0 {
			res.Memory = m.remember()
		}
		m.warnOfDrift()
		if m.canStartAgain() {
			m.stopAll("the cluster is down until the next apply")
			m.warnings = append(m.warnings, UnfinishedRemediations(m.obs.Memory, "waits for the next apply", "Let it end first, or see to the machine yourself.")...)
		}
		for _, x := range m.members {
			if p := x.home; p != nil && m.content(p) == Unknown {
				m.report(*m.obstacle(p))
			}
		}
		m.explainUnstoppable()
	}
	res.Plan = m.plan()
	return res, nil
}

// canStartAgain is false if the quorum rests on members whose data exists only in their processes.
func (m *model) canStartAgain() bool {
	voters := m.voters()
	gone := filter(voters, func(x *member) bool { return x.condition == lost })
	if !m.quorum || len(voters)-len(gone) >= world.Quorum(len(voters)) {
		return true
	}
	m.block(world.UnsafeRestart, "", fmt.Sprintf("nothing is stopped: %s still serve, but have lost their data, and the cluster could not be started again", nodes(gone)),
		fmt.Sprintf("Run %s first, which replaces them while they run. To give the data up, run %s.", m.command("apply"), m.command("destroy")))
	return false
}

// mayTearDown is false when it is not even clear which cluster is meant. Other doubts
// do not matter, as only what carries the cluster's own IDs is touched.
func (m *model) mayTearDown() bool {
	for _, problem := range m.frozen {
		switch {
		case m.identity == nil || problem.Code == world.ClusterRenamed:
			m.report(problem)
		case problem.Code == world.ClusterChanged || problem.Code == world.ClusterSplit:
			m.warnings = append(m.warnings, problem)
		}
	}
	return m.identity != nil && len(m.blocked) == 0
}

// stopAll stops the leader last, which spares the others an election.
func (m *model) stopAll(reason string) {
	up := filter(m.places, func(p *place) bool {
		return (p.host.Process.Running || p.host.Process.Returning) && m.ours(p) && !p.runExternally()
	})
	leads := func(p *place) bool {
		x := m.resident(p)
		return x != nil && x.answer != nil && x.answer.Leader == x.ID
	}
	for _, p := range slices.Concat(filter(up, func(p *place) bool { return !leads(p) }), filter(up, leads)) {
		m.add(world.Step{
			Action: world.EtcdStop, Lane: world.LaneMembership, Node: p.node, Disruptive: true, Downtime: true,
			Reason: reason, Host: p.change(),
		})
	}
}

// ours reports whether what is at the place is this cluster's, by its IDs or, where it has none, by memory.
func (m *model) ours(p *place) bool {
	if owner := p.owner(); owner != 0 {
		return m.identity.Owns(owner)
	}
	return p.record != nil && p.record.Member != 0 || p.host.Marker != nil && m.identity.Owns(p.host.Marker.Cluster)
}

func (m *model) explainUnstoppable() {
	for _, p := range m.places {
		if p.runExternally() && p.host.Process.Running && m.ours(p) {
			m.block(world.ExternallyRun, p.node, "its etcd is another program's to stop", "Stop it with the agent or unit that runs it, then run the command again.")
		}
	}
	for _, x := range m.members {
		runsHere := slices.ContainsFunc(m.places, func(p *place) bool {
			return p.host.Process.Running && (m.holds(p, x) || p.configuredFor(x))
		})
		if x.answer != nil && !runsHere && (x.home == nil || m.content(x.home) != Unknown) {
			m.block(world.DataDirMismatch, x.node, fmt.Sprintf("member %s answers at %s, but runs from no data dir that Quorate knows", x.ID, x.answer.URL),
				"Stop it by hand, or declare it with the etcd.dataDir that it uses.")
		}
	}
}

// Destroy plans to stop every member, set its data aside and forget the cluster. It does all of that or nothing.
func Destroy(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
	m := newModel(cfg, obs, opts)
	res := m.result()
	if !m.mayTearDown() {
		res.Plan = m.plan()
		return res, nil
	}
	m.explainUnstoppable()
	for _, p := range m.places {
		if m.ours(p) {
			m.allows(world.DataDirQuarantine, p.node)
		}
		if content := m.content(p); content.obscure() && content != Corrupt && (m.ours(p) || m.resident(p) != nil) {
			m.block(m.obstacle(p).Code, p.node, "the cluster is not destroyed while part of it may survive: "+m.detail(p),
				fmt.Sprintf("Make it available. If it is gone for good, delete the node from the files and run %s.", m.forgetCommand(p.node)))
		}
	}
	if len(m.blocked) == 0 {
		res.Memory = m.destroy()
	}
	res.Plan = m.plan()
	return res, nil
}

// destroy adds the steps, and returns what must be remembered until the last of them.
func (m *model) destroy() world.Memory {
	during := m.obs.Memory
	during.Cluster, during.Operation, during.Recovery = m.identity, &world.Operation{Kind: world.Destroying}, nil
	during.Sites = map[world.SiteKey]world.SiteRecord{}

	m.warnings = append(m.warnings, UnfinishedRemediations(m.obs.Memory, "is forgotten with the cluster", "See to the machine yourself.")...)
	m.stopAll("the cluster is destroyed")
	m.quorum, m.predicted = false, len(m.steps) > 0
	for _, p := range m.places {
		record := world.SiteRecord{Site: p.site, Node: p.node, Default: p.seat != nil && p.seat.Etcd.DataDir == ""}
		if p.record != nil {
			record = *p.record
		}
		during.Sites[p.site.Key()] = record
		switch content := m.content(p); {
		case len(m.blocked) > 0 || !m.ours(p):
		case content != Empty:
			m.quarantine(p, "the cluster is destroyed; its data is kept until purge")
		case p.host.Config != nil || p.host.Marker != nil:
			m.clear(p, "the cluster is destroyed")
		}
	}
	if len(m.blocked) == 0 {
		m.predicted = len(m.steps) > 0
		m.add(world.Step{
			Action: world.ClusterForget, Lane: world.LaneMembership, Disruptive: true,
			Reason: fmt.Sprintf("forget cluster %s and its subnets; the next apply creates a new, empty one", m.identity.ID),
			Memory: &world.Memory{Generation: during.Generation, Sites: withoutMembers(during.Sites)},
		})
	}
	return during
}

// Purge plans the deletion of quarantined data, unless that may be all that is left of the cluster.
func Purge(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
	m := newModel(cfg, obs, opts)
	res := m.result()
	voters := m.voters()
	intact := filter(voters, func(x *member) bool { return x.serving || x.condition == running || x.condition == stopped })
	inDoubt := len(m.frozen) > 0 || m.identity != nil && len(intact) < world.Quorum(len(voters))
	for _, p := range m.places {
		paths := p.host.Quarantined
		switch content := m.content(p); {
		case content.obscure() && content != Corrupt && p.record != nil:
			m.block(m.obstacle(p).Code, p.node, "its quarantined data cannot be listed: "+m.detail(p),
				fmt.Sprintf("Make it available. If it is gone for good, run %s.", m.forgetCommand(p.node)))
		case len(paths) == 0:
		case inDoubt:
			m.block(world.QuorumLost, "", "nothing is deleted while the cluster's own data is lost or in doubt, as quarantined data may be the best that is left",
				fmt.Sprintf("Clear what %s reports, or give the cluster up with %s.", m.command("status"), m.command("destroy")))
		default:
			change := p.change()
			change.Paths = paths
			m.add(world.Step{
				Action: world.QuarantinePurge, Lane: world.LaneCleanup, Node: p.node, Disruptive: true, Host: change,
				Reason: "delete for good: " + strings.Join(paths, ", "),
			})
		}
	}
	res.Plan = m.plan()
	return res, nil
}
