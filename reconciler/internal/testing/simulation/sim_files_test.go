package simulation

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// node is one entry of the files. Its name, address and data dir are numbered; dir 0 leaves the choice to Quorate.
type node struct {
	name, address, dir int
	retired, resting   bool
	releases           world.ClusterID
	// pin is the number of its subnet, or 0.
	pin int
}

// files is the desired state.
type files struct {
	nodes []node
	prune bool
	// tuning is the value of one setting, and newer how many minor versions the binary is beyond the first.
	tuning, newer int
	// minReady is zero in the histories that are not about it. supervised has a crashed etcd started again at once, as systemd does.
	minReady   time.Duration
	supervised bool
	// tls gives each member a peer certificate, which Quorate issues.
	tls bool
	// issuer is the number of the authority that issues them. https is true if TLS was turned on later, with the peer URLs.
	issuer int
	https  bool
	// store is empty unless subnets are managed. workers have a subnet and no member.
	store   schema.Store
	workers []node
}

// The tunings above 0 that are not harmless.
const (
	exits = iota + 4
	hangs
	mistyped
	// crashesSoon ends etcd within policy.minReady, and crashesLate only after that.
	crashesSoon
	crashesLate
	refusesWrites
)

// The values of newer that stand for an early patch release of the first minor version.
const (
	// oldPatch leaves data on which the next minor version dies.
	oldPatch = iota + 3
	corrupting
)

// table holds what would otherwise be formatted anew in each round.
func table[T any](entry func(n int) T) (all [64]T) {
	for n := range all {
		all[n] = entry(n)
	}
	return all
}

var (
	names    = table(func(n int) string { return fmt.Sprintf("n%d", n) })
	dirs     = table(func(n int) string { return fmt.Sprintf("%s/d%d", volume, n) })
	ips      = table(func(n int) string { return fmt.Sprintf("127.0.0.%d", n) })
	peers    = table(func(n int) []string { return []string{"http://" + ips[n] + ":2380"} })
	clients  = table(func(n int) []string { return []string{"http://" + ips[n] + ":2379"} })
	versions = table(func(n int) string {
		return cmp.Or(map[int]string{oldPatch: "3.5.16", corrupting: "3.5.2"}[n], fmt.Sprintf("3.%d.40", 5+n))
	})
	tunings = table(func(n int) map[string]string {
		switch n {
		case 0:
			return nil
		case mistyped:
			return map[string]string{"max-walls": "1"}
		}
		return map[string]string{"max-wals": strconv.Itoa(n)}
	})
)

func tuned(config *world.MemberConfig, tuning int) bool {
	return config.Settings != nil && config.Settings["max-wals"] == strconv.Itoa(tuning)
}

// binary is a path, and also the version of the etcd there.
func (f files) binary() string { return versions[f.newer] }

func nameOf(n int) string { return names[n] }

func dirOf(n int) string {
	if n == 0 {
		return ""
	}
	return dirs[n]
}

func peerURLs(address int) []string   { return peers[address] }
func clientURLs(address int) []string { return clients[address] }

func siteAt(dir string) world.HostSpec {
	return world.HostSpec{Access: schema.AccessLocal, Runner: schema.RunnerProcess, DataDir: dir}
}

const (
	maxPrunedMembers = 1
	maxPrunedSubnets = 2
)

func (f files) config() *schema.Config {
	cfg := &schema.Config{
		Cluster: schema.Cluster{Name: "lab"},
		Policy:  schema.Policy{Prune: f.prune, MaxPrune: schema.MaxPrune{Members: maxPrunedMembers, Subnets: maxPrunedSubnets}, JoinTimeout: time.Second},
		Nodes:   make([]schema.Node, 0, len(f.nodes)+len(f.workers)),
	}
	if f.minReady > 0 {
		cfg.Policy.MinReady, cfg.Policy.JoinTimeout = f.minReady, time.Hour
	}
	if f.store != "" {
		cfg.Network = &schema.Network{Store: f.store, KeyPrefix: "/p", Ranges: []schema.Range{podRange}}
	}
	for _, n := range f.nodes {
		entry, peers, clients := n.entry(schema.RoleEtcd), peerURLs(n.address), clientURLs(n.address)
		if f.https {
			peers = securePeerURLs(n.address)
		}
		entry.Etcd = &schema.Etcd{
			Access: schema.AccessLocal, Runner: schema.RunnerProcess, Binary: f.binary(), Settings: tunings[f.tuning],
			Name: entry.Name, DataDir: dirOf(n.dir), QuarantineCluster: uint64(n.releases),
			PeerURLs: peers, ListenPeerURLs: peers, ClientURLs: clients, ListenClientURLs: clients,
		}
		cfg.Nodes = append(cfg.Nodes, entry)
	}
	for _, n := range f.workers {
		cfg.Nodes = append(cfg.Nodes, n.entry(""))
	}
	f.secure(cfg)
	slices.SortFunc(cfg.Nodes, func(a, b schema.Node) int { return cmp.Compare(a.Name, b.Name) })
	return cfg
}

func (n node) entry(role schema.Role) schema.Node {
	entry := schema.Node{Name: nameOf(n.name), Address: ips[n.address], Role: role, State: schema.StatePresent}
	if n.retired {
		entry.State = schema.StateAbsent
	} else if n.resting {
		entry.State = schema.StateMaintenance
	}
	if n.pin != 0 {
		entry.Subnets = []netip.Prefix{subnetOf(n.pin)}
	}
	return entry
}

func (f files) all() []node { return slices.Concat(f.nodes, f.workers) }

// named returns nil for a node that is missing from the files.
func (f files) named(name string) *node {
	for _, list := range [][]node{f.nodes, f.workers} {
		for i := range list {
			if nameOf(list[i].name) == name {
				return &list[i]
			}
		}
	}
	return nil
}

// valid is the schema's judgement: some member is wanted, and only a retired node's address, data dir and pin may be reused.
func (f files) valid() bool {
	all := f.all()
	for i, a := range all {
		for _, b := range all[:i] {
			if a.name == b.name || !a.retired && !b.retired && (a.address == b.address || a.dir != 0 && a.dir == b.dir || a.pin != 0 && a.pin == b.pin) {
				return false
			}
		}
	}
	return slices.ContainsFunc(f.nodes, func(n node) bool { return !n.retired })
}
