package planner_test

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// node is one entry of the files. Its name, address and data dir are numbered; dir 0 leaves the choice to Quorate.
type node struct {
	name, address, dir int
	retired            bool
	releases           world.ClusterID
}

// files is the desired state.
type files struct {
	nodes []node
	prune bool
}

func nameOf(n int) string { return fmt.Sprintf("n%d", n) }

func dirOf(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf("%s/d%d", volume, n)
}

func peerURLs(address int) []string { return []string{fmt.Sprintf("http://127.0.0.%d:2380", address)} }
func clientURLs(address int) []string {
	return []string{fmt.Sprintf("http://127.0.0.%d:2379", address)}
}

func siteAt(dir string) world.Site {
	return world.Site{Access: schema.AccessLocal, Runner: schema.RunnerProcess, DataDir: dir}
}

func (f files) config() *schema.Config {
	cfg := &schema.Config{
		Cluster: schema.Cluster{Name: "lab"},
		Policy:  schema.Policy{Prune: f.prune, MaxPrune: schema.MaxPrune{Members: 1}},
	}
	for _, n := range f.nodes {
		state := schema.StatePresent
		if n.retired {
			state = schema.StateAbsent
		}
		peers, clients := peerURLs(n.address), clientURLs(n.address)
		cfg.Nodes = append(cfg.Nodes, schema.Node{Name: nameOf(n.name), Role: schema.RoleEtcd, State: state, Etcd: &schema.Etcd{
			Access: schema.AccessLocal, Runner: schema.RunnerProcess, Binary: schema.BuiltinBinary,
			Name: nameOf(n.name), DataDir: dirOf(n.dir), QuarantineCluster: uint64(n.releases),
			PeerURLs: peers, ListenPeerURLs: peers, ClientURLs: clients, ListenClientURLs: clients,
		}})
	}
	slices.SortFunc(cfg.Nodes, func(a, b schema.Node) int { return cmp.Compare(a.Name, b.Name) })
	return cfg
}

// valid is the schema's judgement: some member is wanted, and only a retired node's address and data dir may be reused.
func (f files) valid() bool {
	for i, a := range f.nodes {
		for _, b := range f.nodes[:i] {
			if a.name == b.name || !a.retired && !b.retired && (a.address == b.address || a.dir != 0 && a.dir == b.dir) {
				return false
			}
		}
	}
	return slices.ContainsFunc(f.nodes, func(n node) bool { return !n.retired })
}
