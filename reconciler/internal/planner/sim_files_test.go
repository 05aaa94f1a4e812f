package planner_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// node is one entry of the files. Its name, address and data dir are numbered; dir 0 leaves the choice to Quorate.
type node struct {
	name, address, dir int
	retired, resting   bool
	releases           world.ClusterID
}

// files is the desired state.
type files struct {
	nodes []node
	prune bool
	// tuning is the value of one setting, and newer how many minor versions the binary is beyond the first.
	tuning, newer int
}

// The tunings above 0 that are not harmless.
const (
	exits = iota + 4
	hangs
	mistyped
)

func (f files) settings() map[string]string {
	switch f.tuning {
	case 0:
		return nil
	case mistyped:
		return map[string]string{"max-walls": "1"}
	}
	return map[string]string{"max-wals": fmt.Sprint(f.tuning)}
}

func tuned(config world.MemberConfig, tuning int) bool {
	return config.Settings["max-wals"] == fmt.Sprint(tuning)
}

// binary is a path, and also the version of the etcd there.
func (f files) binary() string { return fmt.Sprintf("3.%d.1", 5+f.newer) }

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
		Policy:  schema.Policy{Prune: f.prune, MaxPrune: schema.MaxPrune{Members: 1}, JoinTimeout: time.Second},
	}
	for _, n := range f.nodes {
		state := schema.StatePresent
		if n.retired {
			state = schema.StateAbsent
		} else if n.resting {
			state = schema.StateMaintenance
		}
		peers, clients := peerURLs(n.address), clientURLs(n.address)
		cfg.Nodes = append(cfg.Nodes, schema.Node{Name: nameOf(n.name), Role: schema.RoleEtcd, State: state, Etcd: &schema.Etcd{
			Access: schema.AccessLocal, Runner: schema.RunnerProcess, Binary: f.binary(), Settings: f.settings(),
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
