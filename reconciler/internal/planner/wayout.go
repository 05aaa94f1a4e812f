package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Accept plans to take the cluster with that ID, as it is now, for the one that the files describe.
func Accept(id world.ClusterID) Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
		m := newModel(cfg, obs, opts)
		if seen := m.clustersSeen(); !slices.Contains(seen, id) {
			return Result{}, fmt.Errorf("cluster %s neither answers nor has data on any node; found: %s. Give one of those IDs", id, joinIDs(seen))
		}
		res := m.result()
		memory := obs.Memory
		memory.Cluster = m.describe(id)
		memory.Cluster.Name = cfg.Cluster.Name
		unread := len(obs.Serving(id)) == 0 && memory.Cluster.UID == opts.Nonce
		if unread {
			memory.Cluster.UID = ""
		}
		reason := fmt.Sprintf("take %s, as it is now, as cluster %s", id, cfg.Cluster.Name)

		if old := obs.Memory.Cluster; old != nil {
			if m.storedMarker(id) == nil && !unread {
				memory.Cluster.UID = old.UID
			}
			losers := []world.ClusterID{old.ID}
			for _, r := range m.rivals(old) {
				losers = append(losers, r.cluster)
			}
			losers = without(losers, id)
			if len(losers) > 0 {
				reason += fmt.Sprintf("; apply will stop %s and set its data aside", joinIDs(losers))
			}
			memory.Cluster.Predecessors = without(slices.Concat(old.Predecessors, memory.Cluster.Predecessors, losers), id)
		}
		// What was known of the log and the members is of another history.
		memory.Roster, memory.Marks, memory.Operation, memory.Recovery = nil, world.Marks{}, nil, nil
		// A recovery that is given up has changed nothing of who the old cluster's members are.
		if recovery := obs.Memory.Recovery; recovery != nil && recovery.From == id {
			memory.Roster = recovery.Roster
		}
		m.add(world.Step{Action: world.ClusterAccept, Lane: world.LaneMembership, Disruptive: true, Reason: reason, Memory: &memory})
		res.Plan = m.plan()
		return res, nil
	}
}

func (m *model) clustersSeen() []world.ClusterID {
	var ids []world.ClusterID
	for _, s := range m.sightings() {
		ids = append(ids, s.cluster)
	}
	for _, p := range m.places {
		ids = append(ids, p.host.Disk.Cluster)
	}
	return without(ids, 0)
}

// without returns the distinct IDs other than one, sorted.
func without(ids []world.ClusterID, one world.ClusterID) []world.ClusterID {
	ids = filter(ids, func(id world.ClusterID) bool { return id != one })
	slices.Sort(ids)
	return slices.Compact(ids)
}

func joinIDs(ids []world.ClusterID) string {
	if len(ids) == 0 {
		return "none"
	}
	words := make([]string, len(ids))
	for i, id := range ids {
		words[i] = id.String()
	}
	return strings.Join(words, ", ")
}

// Forget plans to drop what is remembered of a node's host: an unfinished remediation, or else its data dir, its mount and any cleanup owed.
func Forget(node string) Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
		m := newModel(cfg, obs, opts)
		res := m.result()
		memory := obs.Memory
		memory.Sites = maps.Clone(memory.Sites)
		// A remediation goes first and alone: the machine's member, if it has one, may be alive and well.
		if record, known := memory.Machines[node]; known && (unfinished(record) || record.Phase == world.PhaseFailed) {
			memory.Machines = maps.Clone(memory.Machines)
			delete(memory.Machines, node)
			m.add(world.Step{
				Action: world.NodeForget, Lane: world.LaneMembership, Node: node, Disruptive: true, Memory: &memory,
				Reason: "forget its remediation" + leftovers(record) + "; neither the machine nor its Node is touched",
			})
			res.Plan = m.plan()
			return res, nil
		}
		var dirs, known []string
		for _, p := range m.places {
			if p.record == nil {
				continue
			}
			if known = append(known, p.record.Node); p.record.Node != node && p.node != node {
				continue
			}
			if x := m.memberByID(p.record.Member); x != nil && x.alive {
				return Result{}, fmt.Errorf(`node %s runs member %s, which answers, so its host is not gone. To retire it, set its state to "absent" and apply`, node, x.ID)
			}
			dirs = append(dirs, p.site.DataDir)
			delete(memory.Sites, p.site.Key())
		}
		if len(dirs) == 0 {
			return Result{}, fmt.Errorf("no host is remembered for a node named %q; remembered are: %s. Give one of those names",
				node, cmp.Or(strings.Join(slices.Compact(known), ", "), "none"))
		}
		m.add(world.Step{
			Action: world.NodeForget, Lane: world.LaneMembership, Node: node, Disruptive: true, Memory: &memory,
			Reason: fmt.Sprintf("forget %s, its mount and any cleanup owed there; nothing on the host is touched", strings.Join(dirs, " and ")),
		})
		res.Plan = m.plan()
		return res, nil
	}
}

// Retry plans to take up a remediation that has failed, or to end a cooldown.
func Retry(node string) Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
		m := newModel(cfg, obs, opts)
		res := m.result()
		record := obs.Memory.Machines[node]
		if record.Phase != world.PhaseFailed && record.Phase != world.PhaseEnded {
			return Result{}, m.nothingToRetry(node)
		}
		reason := "end its cooldown"
		if record.Phase == world.PhaseFailed {
			reason = "begin its remediation again, with all its attempts"
		}
		// A person has asked for this, so it is switched on in the end even if it is off now.
		record.OwesPower = record.OwesPower || record.Phase == world.PhaseFailed && record.Released
		record.Phase, record.Since = world.PhaseQueued, obs.At
		memory := obs.Memory
		memory.Machines = with(maps.Clone(memory.Machines), node, record)
		m.add(world.Step{
			Action: world.MachineRetry, Lane: world.LaneMembership, Node: node, Memory: &memory,
			Reason: reason + "; watch, or the next apply, power-cycles it if it is still unhealthy",
		})
		res.Plan = m.plan()
		return res, nil
	}
}

func (m *model) nothingToRetry(node string) error {
	records := m.obs.Memory.Machines
	if phase := records[node].Phase; phase != "" {
		return fmt.Errorf("the remediation of %s has not failed: its phase is %s. If no watcher is at work, run %s", node, phase, m.command("apply"))
	}
	failed := filter(slices.Sorted(maps.Keys(records)), func(name string) bool { return records[name].Phase == world.PhaseFailed })
	return fmt.Errorf("no remediation of a node named %q has failed; failed are: %s. To try any other step again, run %s",
		node, cmp.Or(strings.Join(failed, ", "), "none"), m.command("apply"))
}
