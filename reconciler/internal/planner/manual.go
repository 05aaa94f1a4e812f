package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cleanup"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/remediation"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// AcceptLostWrites plans to end the warning about the writes that a node's fenced member took.
func AcceptLostWrites(node string) draft.Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
		plan := draft.New(cfg, obs, opts)
		res, memory := plan.NewResult(), obs.Memory
		var reasons, others []string
		memory.Fenced = world.Filter(memory.Fenced, func(f world.FencedMember) bool {
			switch {
			case f.Lost == nil:
			case f.Node == node:
				reasons = append(reasons, fmt.Sprintf("the data of member %s %s", f.Lost.Member, cleanup.DescribeLost(*f.Lost)))
				return false
			default:
				others = append(others, f.Node)
			}
			return true
		})
		if len(reasons) == 0 {
			return draft.Result{}, fmt.Errorf("no lost writes are recorded for a node named %q; lost writes are recorded for: %s. Give one of those names", node, cmp.Or(strings.Join(others, ", "), "none"))
		}
		plan.Add(world.Step{
			Action: world.WritesAccept, Node: node, Payload: &world.Decision{Memory: memory},
			Reason: strings.Join(reasons, "; ") + "; Quorate stops reporting this, and a purge may delete the data",
		})
		res.Plan = plan.Finished()
		return res, nil
	}
}

// Accept plans to take the cluster with that ID, as it is now, for the one that the files describe.
func Accept(id world.ClusterID) draft.Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
		plan := draft.New(cfg, obs, opts)
		var successors []world.ClusterID
		seen := plan.ClustersSeen()
		// A cluster that has lost all its data is still known by its markers, and can be recovered from a snapshot.
		for _, p := range plan.DataDirs {
			if marker := p.Host.Marker; marker != nil && marker.Name == cfg.Cluster.Name {
				seen = cluster.Without(append(seen, marker.Cluster), 0)
			}
		}
		if plan.Identity != nil {
			successors = rollout.IDsOf(plan.SuccessorsOf(plan.Identity))
		}
		if len(successors) > 0 {
			seen = cluster.Without(slices.Concat(seen, successors, []world.ClusterID{plan.Identity.ID}), 0)
		}
		if !slices.Contains(seen, id) {
			return draft.Result{}, fmt.Errorf("cluster %s neither answers nor has data on any node; the clusters that were found are: %s. Give one of those IDs", id, joinIDs(seen))
		}
		res := plan.NewResult()
		memory := obs.Memory
		memory.Cluster = plan.IdentityOf(id)
		memory.Cluster.Name = cfg.Cluster.Name
		unread := len(obs.Serving(id)) == 0 && memory.Cluster.UID == opts.Nonce
		if unread {
			memory.Cluster.UID = ""
		}
		reason := fmt.Sprintf("manage cluster %s, as it is now, under the name %s", id, cfg.Cluster.Name)

		// Recoveries may have made several clusters with one UID. Only the accepted cluster goes on.
		losers := slices.Concat(successors, rollout.IDsOf(plan.SuccessorsOf(memory.Cluster)))
		if slices.Contains(successors, id) {
			losers, memory.Cluster.UID = append(losers, plan.Identity.ID), plan.Identity.UID
			memory.Cluster.AutoCompaction = cmp.Or(memory.Cluster.AutoCompaction, plan.Identity.AutoCompaction)
		}
		if old := obs.Memory.Cluster; old != nil {
			// A cluster that is down has the UID of the markers on its hosts.
			if plan.StoredMarker(id) == nil && len(obs.Serving(id)) > 0 {
				memory.Cluster.UID, memory.Cluster.AutoCompaction = old.UID, old.AutoCompaction
			}
			losers = append(losers, old.ID)
			for _, r := range plan.Rivals(old) {
				losers = append(losers, r.Cluster)
			}
			memory.Cluster.Predecessors = slices.Concat(old.Predecessors, memory.Cluster.Predecessors)
		}
		if losers = cluster.Without(losers, id); len(losers) > 0 {
			reason += fmt.Sprintf("; the next apply will stop %s and quarantine its data", joinIDs(losers))
		}
		memory.Cluster.Predecessors = cluster.Without(slices.Concat(memory.Cluster.Predecessors, losers), id)
		// The remembered members and log positions belong to the cluster that is given up.
		memory.Roster, memory.Watermarks, memory.Operation, memory.Recovery = nil, world.Watermarks{}, nil, nil
		// A recovery that is given up has not changed the members of the old cluster.
		if record := obs.Memory.Recovery; record != nil && record.From == id {
			memory.Roster = record.Roster
		}
		plan.Add(world.Step{Action: world.ClusterAccept, Reason: reason, Payload: &world.Decision{Memory: memory}})
		res.Plan = plan.Finished()
		return res, nil
	}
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
func Forget(node string) draft.Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
		plan := draft.New(cfg, obs, opts)
		res := plan.NewResult()
		memory := obs.Memory
		memory.DataDirs = maps.Clone(memory.DataDirs)
		// A remediation goes first and alone: the machine's member, if it has one, may be alive and well.
		if record, known := memory.Machines[node]; known && (remediation.Unfinished(record) || record.Phase == world.PhaseFailed) {
			memory.Machines = maps.Clone(memory.Machines)
			delete(memory.Machines, node)
			plan.Add(world.Step{
				Action: world.NodeForget, Node: node, Payload: &world.Decision{Memory: memory},
				Reason: "forget the machine's remediation" + remediation.Leftovers(record) + "; neither the machine nor its Node is touched",
			})
			res.Plan = plan.Finished()
			return res, nil
		}
		var dirs, known []string
		for _, p := range plan.DataDirs {
			if p.Record == nil {
				continue
			}
			if known = append(known, p.Record.Node); p.Record.Node != node && p.Node != node {
				continue
			}
			if x := plan.MemberByID(p.Record.Member); x != nil && x.Alive {
				return draft.Result{}, fmt.Errorf(`node %s runs member %s, which answers, so its host is not gone. To retire the node, set its state to "absent" and run %s`, node, x.ID, plan.Command("apply"))
			}
			dirs = append(dirs, p.HostSpec.DataDir)
			delete(memory.DataDirs, p.HostSpec.Key())
		}
		if len(dirs) == 0 {
			return draft.Result{}, fmt.Errorf("no host is remembered for a node named %q; hosts are remembered for: %s. Give one of those names",
				node, cmp.Or(strings.Join(slices.Compact(known), ", "), "none"))
		}
		plan.Add(world.Step{
			Action: world.NodeForget, Node: node, Payload: &world.Decision{Memory: memory},
			Reason: fmt.Sprintf("forget %s, its mount and any cleanup owed there; nothing on the host is touched", strings.Join(dirs, " and ")),
		})
		res.Plan = plan.Finished()
		return res, nil
	}
}

// Retry plans to take up a remediation that has failed, or to end a cooldown.
func Retry(node string) draft.Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
		plan := draft.New(cfg, obs, opts)
		res := plan.NewResult()
		record := obs.Memory.Machines[node]
		if record.Phase != world.PhaseFailed && record.Phase != world.PhaseEnded {
			return draft.Result{}, nothingToRetry(plan.Cluster, node)
		}
		reason := "end the machine's cooldown"
		if record.Phase == world.PhaseFailed {
			reason = "begin the machine's remediation again, with all its attempts"
		}
		// A person has asked for the retry, so the machine is switched on in the end even if it is off now.
		record.OwesPower = record.OwesPower || record.Phase == world.PhaseFailed && record.Released
		record.Phase, record.Since = world.PhaseQueued, obs.At
		memory := obs.Memory
		memory.Machines = remediation.With(maps.Clone(memory.Machines), node, record)
		plan.Add(world.Step{
			Action: world.MachineRetry, Node: node, Payload: &world.Decision{Memory: memory},
			Reason: reason + "; a watcher, or the next apply, power-cycles the machine if it is still unhealthy",
		})
		res.Plan = plan.Finished()
		return res, nil
	}
}

func nothingToRetry(cl *cluster.Cluster, node string) error {
	records := cl.Observed.Memory.Machines
	if phase := records[node].Phase; phase != "" {
		return fmt.Errorf("the remediation of %s has not failed: its phase is %s. If no watcher is at work, run %s", node, phase, cl.Command("apply"))
	}
	failed := world.Filter(slices.Sorted(maps.Keys(records)), func(name string) bool { return records[name].Phase == world.PhaseFailed })
	return fmt.Errorf("no remediation of a node named %q has failed; remediations have failed for: %s. To try any other step again, run %s",
		node, cmp.Or(strings.Join(failed, ", "), "none"), cl.Command("apply"))
}
