package membership

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/remember"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Bootstrap records a new cluster, if every declared host is known to be empty and no backup tells of an earlier cluster.
// The IDs follow from the token, so the cluster is remembered before any of it exists.
func Bootstrap(plan *draft.Plan) {
	wanted := plan.Wanted()
	ready := plan.Check(plan.BackupsProblem())
	for _, s := range wanted {
		ready = plan.Check(plan.Withheld(world.EtcdStart, s.Node)) && plan.Check(externalFounder(s)) && plan.Check(otherClustersHost(plan.Cluster, s)) && guard.Requires("a bootstrap needs empty hosts", checkReadyForMember(plan, s)) && ready
	}
	for _, s := range plan.Specs {
		if s.Declared && !s.Wanted && s.DataDir != nil {
			if problem := cmp.Or(plan.Obstacle(s.DataDir), otherClustersHost(plan.Cluster, s)); problem != nil {
				problem.Remedy += fmt.Sprintf(" If %s has nothing to do with this cluster, delete the node from the files.", s.Node)
				plan.Report(*problem)
				ready = false
			}
		}
	}
	if !ready {
		return
	}

	op := &world.Operation{Kind: world.Bootstrapping, Token: "quorate-" + plan.Options.Token}
	memory := world.Memory{Generation: plan.Observed.Memory.Generation, Operation: op, DataDirs: map[world.DataDirKey]world.DataDirRecord{}}
	maps.Copy(memory.DataDirs, remember.WithoutMembers(plan.Observed.Memory.DataDirs))
	var members []*cluster.Member
	for _, s := range wanted {
		x := &cluster.Member{
			Member: world.Member{ID: cluster.FoundingID(s.Etcd.PeerURLs, op.Token), Name: s.Etcd.Name, PeerURLs: s.Etcd.PeerURLs},
			Node:   s.Node, Spec: s, DataDir: s.DataDir, Fate: cluster.Kept, Condition: cluster.Fresh,
		}
		members = append(members, x)
		op.Founders = append(op.Founders, x.Member)
		memory.DataDirs[s.HostSpec.Key()] = remember.RecordOf(plan.Cluster, x)
	}
	memory.Roster = slices.SortedFunc(slices.Values(op.Founders), func(a, b world.Member) int { return cmp.Compare(a.ID, b.ID) })
	memory.Cluster = &world.Identity{Name: plan.Config.Cluster.Name, UID: plan.Options.Nonce, ID: cluster.DeriveID(world.IDs(op.Founders)), AutoCompaction: cluster.FoundingRetention}

	// Cleanup must be over, on every host, before the first member starts.
	plan.Predicted = plan.Predicted || len(plan.Steps) > 0
	if plan.Add(world.Step{
		Action: world.ClusterBootstrap, Payload: &world.Decision{Memory: memory},
		Reason: fmt.Sprintf("a new, empty cluster of %s: every data dir is empty, and no cluster is remembered%s", cluster.Nodes(members), storesSearched(plan.Cluster)),
	}) {
		plan.PredictFounded(memory, members)
	}
}

// otherClustersHost returns a problem if the node's host has the marker of another cluster of this name, and nil otherwise.
// That matters while an abandoned bootstrap is remembered, because no marker is then taken for the cluster.
func otherClustersHost(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	marker := s.DataDir.Host.Marker
	if marker == nil || marker.Name != cl.Config.Cluster.Name || cl.Identity.Owns(marker.Cluster) || cl.Released(marker.Cluster) {
		return nil
	}
	return world.NewProblem(world.DataDirForeign, s.Node, fmt.Sprintf("the host has the marker of another cluster with this name, whose ID is %s", marker.Cluster),
		fmt.Sprintf("If that cluster is gone, add `etcd: quarantineCluster: %q` to node %s.", marker.Cluster, s.Node))
}

// storesSearched names the stores that the files give, since a mistyped or unmounted store would hide the backups of a cluster that was lost.
func storesSearched(cl *cluster.Cluster) string {
	if b := cl.Observed.Backups; b != nil && (cl.Config.Backup.Dir != "" || b.Bucket != "") {
		return "; Quorate finds no backup to recover from in " + b.Places()
	}
	return ""
}
