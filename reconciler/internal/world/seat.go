package world

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/quorate/quorate/schema"
)

// Seat is a node that the files say should, or should no longer, have a member.
type Seat struct {
	Node string
	// Wanted is false for a node that is absent or an explicit worker.
	Wanted bool
	// Declared is true when the node's role is etcd, whether it is wanted or not.
	Declared bool
	// Maintenance is true for a node that is not to be touched.
	Maintenance bool
	Address     string
	Etcd        *schema.Etcd
	// Site has no DataDir when the node is not known ever to have had one.
	Site Site
}

// Program is what the seat's etcd is started from: a binary or an image.
func (s Seat) Program() string { return cmp.Or(s.Etcd.Binary, s.Etcd.Image) }

// DefaultDataDirs is the folder, in a state folder, of the data dirs that Quorate chooses.
func DefaultDataDirs(stateDir string) string { return filepath.Join(stateDir, "data") }

// Seats gives each node its site. A data dir that Quorate chose stays with its
// node, and follows it through a rename.
func Seats(cfg *schema.Config, memory Memory, stateDir string) []Seat {
	// Most nodes are workers, which have no seat.
	seats := make([]Seat, 0, min(len(cfg.Nodes), 7))
	listed := map[string]bool{}
	for _, n := range cfg.Nodes {
		if n.Etcd == nil {
			continue
		}
		listed[n.Name] = true
		declared := n.Role == schema.RoleEtcd
		seats = append(seats, Seat{
			Node: n.Name, Declared: declared, Wanted: declared && n.State != schema.StateAbsent, Etcd: n.Etcd,
			Site: siteOf(n.Etcd), Address: n.Address, Maintenance: n.State == schema.StateMaintenance,
		})
	}

	taken := map[string]bool{}
	var chosen []SiteRecord
	for _, key := range slices.Sorted(maps.Keys(memory.Sites)) {
		r := memory.Sites[key]
		taken[r.Site.DataDir] = true
		if r.Default {
			chosen = append(chosen, r)
		}
	}
	claim := func(s *Seat, fits func(SiteRecord) bool) {
		if s.Site.DataDir != "" {
			return
		}
		if i := slices.IndexFunc(chosen, fits); i >= 0 {
			s.Site.DataDir = chosen[i].Site.DataDir
			chosen = slices.Delete(chosen, i, i+1)
		}
	}
	for i := range seats {
		s := &seats[i]
		claim(s, func(r SiteRecord) bool { return r.Node == s.Node && r.Member != 0 })
		claim(s, func(r SiteRecord) bool { return r.Node == s.Node })
	}
	for i := range seats {
		s := &seats[i]
		if s.Wanted {
			claim(s, func(r SiteRecord) bool {
				return !listed[r.Node] && r.Member != 0 && (Overlap(r.PeerURLs, s.Etcd.PeerURLs) || r.Name == s.Etcd.Name)
			})
		}
		if s.Declared && s.Site.DataDir == "" {
			base := filepath.Join(DefaultDataDirs(stateDir), s.Node)
			s.Site.DataDir = base
			for n := 2; taken[s.Site.DataDir]; n++ {
				s.Site.DataDir = fmt.Sprintf("%s~%d", base, n)
			}
			taken[s.Site.DataDir] = true
		}
		s.Site.TLS = tlsOf(s.Etcd, s.Site.DataDir, cfg.Client.Issuer != nil)
	}
	return seats
}

// Sites returns every site that is declared or remembered.
func Sites(seats []Seat, obs *Observed) map[SiteKey]Site {
	memory := obs.Memory
	sites := map[SiteKey]Site{}
	for _, s := range seats {
		// There may be thousands of workers, and no way to their hosts. One counts only if it has or had a member.
		_, remembered := memory.Sites[s.Site.Key()]
		local := s.Site.Access == schema.AccessLocal && s.Site.Runner == schema.RunnerProcess
		usable := s.Site.DataDir != "" && (s.Declared || remembered || local || obs.lists(s))
		if _, seen := sites[s.Site.Key()]; usable && (s.Wanted || !seen) {
			sites[s.Site.Key()] = s.Site
		}
	}
	for key, r := range memory.Sites {
		if _, seen := sites[key]; !seen {
			sites[key] = r.Site
		}
	}
	return sites
}

// lists reports whether any member names one that may be the seat's.
func (o *Observed) lists(s Seat) bool {
	return slices.ContainsFunc(o.Clients, func(a ClientAnswer) bool {
		return slices.ContainsFunc(a.Members, func(x Member) bool { return x.Name == s.Etcd.Name || Overlap(x.PeerURLs, s.Etcd.PeerURLs) })
	})
}

// Overlap reports whether two lists of URLs share one.
func Overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(url string) bool { return slices.Contains(b, url) })
}
