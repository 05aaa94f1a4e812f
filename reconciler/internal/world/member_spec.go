package world

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdurl"
)

// MemberSpec is a node that the files say should, or should no longer, have a member.
type MemberSpec struct {
	Node string
	// Wanted is false for a node that is absent or an explicit worker.
	Wanted bool
	// Declared is true when the node's role is etcd, whether it is wanted or not.
	Declared bool
	// Maintenance is true for a node that is not to be touched.
	Maintenance bool
	Address     string
	Etcd        *schema.Etcd
	// HostSpec has no DataDir when the node is not known ever to have had one.
	HostSpec HostSpec
}

// Program is what the node's etcd is started from: a binary or an image.
func (s MemberSpec) Program() string { return cmp.Or(s.Etcd.Binary, s.Etcd.Image) }

// DialledURLs are the client URLs as Quorate dials them, and so have the names that the server certificate must cover.
func (s MemberSpec) DialledURLs() []string {
	urls := slices.Clone(s.Etcd.ClientURLs)
	for i, url := range urls {
		urls[i] = cmp.Or(LoopbackURL(s.Etcd, url), url)
	}
	return urls
}

// LoopbackURL returns the URL on the member's own host that stands in for one of its client URLs, because the member
// advertises only local URLs and listens at no other address. Otherwise it returns "".
func LoopbackURL(e *schema.Etcd, clientURL string) string {
	if e.AdvertisedClientURLs == nil || slices.Contains(e.AdvertisedClientURLs, clientURL) {
		return ""
	}
	return etcdurl.LoopbackListener(clientURL, e.ListenClientURLs)
}

// DefaultDataDirs is the folder, in a state folder, of the data dirs that Quorate chooses.
func DefaultDataDirs(stateDir string) string { return filepath.Join(stateDir, "data") }

// MemberSpecs says for each node where its member is. A data dir that Quorate chose stays with its node, and follows the node through a rename.
func MemberSpecs(cfg *schema.Config, memory Memory, stateDir string) []MemberSpec {
	// Most nodes are workers, which have no member spec.
	memberSpecs := make([]MemberSpec, 0, min(len(cfg.Nodes), 7))
	for i := range cfg.Nodes {
		n := &cfg.Nodes[i]
		if n.Etcd == nil {
			continue
		}
		declared := n.Role == schema.RoleEtcd
		memberSpecs = append(memberSpecs, MemberSpec{
			Node: n.Name, Declared: declared, Wanted: declared && n.State != schema.StateAbsent, Etcd: withReleasePath(n.Etcd, stateDir),
			HostSpec: hostSpecOf(n.Etcd), Address: n.Address, Maintenance: n.State == schema.StateMaintenance,
		})
	}
	if slices.ContainsFunc(memberSpecs, func(s MemberSpec) bool { return s.HostSpec.DataDir == "" }) {
		chooseDataDirs(memberSpecs, memory, stateDir)
	}
	for i := range memberSpecs {
		s := &memberSpecs[i]
		s.HostSpec.TLS = tlsOf(s.Etcd, s.HostSpec.DataDir, cfg.Client.Issuer != nil)
	}
	return memberSpecs
}

// chooseDataDirs fills in the data dirs that the files leave to Quorate.
func chooseDataDirs(memberSpecs []MemberSpec, memory Memory, stateDir string) {
	listed, taken := map[string]bool{}, map[string]bool{}
	for i := range memberSpecs {
		listed[memberSpecs[i].Node] = true
	}
	var chosen []*DataDirRecord
	for _, key := range slices.Sorted(maps.Keys(memory.DataDirs)) {
		r := memory.DataDirs[key]
		taken[r.HostSpec.DataDir] = true
		if r.Default {
			chosen = append(chosen, new(r))
		}
	}
	claim := func(s *MemberSpec, fits func(*DataDirRecord) bool) {
		if s.HostSpec.DataDir != "" {
			return
		}
		if i := slices.IndexFunc(chosen, fits); i >= 0 {
			s.HostSpec.DataDir = chosen[i].HostSpec.DataDir
			chosen = slices.Delete(chosen, i, i+1)
		}
	}
	for i := range memberSpecs {
		s := &memberSpecs[i]
		claim(s, func(r *DataDirRecord) bool { return r.Node == s.Node && r.Member != 0 })
		claim(s, func(r *DataDirRecord) bool { return r.Node == s.Node })
	}
	for i := range memberSpecs {
		s := &memberSpecs[i]
		if s.Wanted {
			claim(s, func(r *DataDirRecord) bool {
				return !listed[r.Node] && r.Member != 0 && (Overlap(r.PeerURLs, s.Etcd.PeerURLs) || r.Name == s.Etcd.Name)
			})
		}
		if s.Declared && s.HostSpec.DataDir == "" {
			base := filepath.Join(DefaultDataDirs(stateDir), s.Node)
			s.HostSpec.DataDir = base
			for n := 2; taken[s.HostSpec.DataDir]; n++ {
				s.HostSpec.DataDir = fmt.Sprintf("%s~%d", base, n)
			}
			taken[s.HostSpec.DataDir] = true
		}
	}
}

// HostSpecs returns every data dir that is declared or remembered.
func HostSpecs(memberSpecs []MemberSpec, obs *Observed) map[DataDirKey]HostSpec {
	memory := obs.Memory
	hostSpecs := map[DataDirKey]HostSpec{}
	for _, s := range memberSpecs {
		// There may be thousands of workers, and no way to their hosts. A worker counts only if it has or had a member.
		key := s.HostSpec.Key()
		_, remembered := memory.DataDirs[key]
		local := s.HostSpec.Access == schema.AccessLocal && s.HostSpec.Runner == schema.RunnerProcess
		usable := s.HostSpec.DataDir != "" && (s.Declared || remembered || local || obs.lists(s))
		if _, seen := hostSpecs[key]; usable && (s.Wanted || !seen) {
			hostSpecs[key] = s.HostSpec
		}
	}
	for key, r := range memory.DataDirs {
		if _, seen := hostSpecs[key]; !seen {
			hostSpecs[key] = r.HostSpec
		}
	}
	return hostSpecs
}

// lists reports whether any member lists a member that may be this node's.
func (o *Observed) lists(s MemberSpec) bool {
	return slices.ContainsFunc(o.Clients, func(a ClientAnswer) bool {
		return slices.ContainsFunc(a.Members, func(x Member) bool { return x.Name == s.Etcd.Name || Overlap(x.PeerURLs, s.Etcd.PeerURLs) })
	})
}

// Overlap reports whether two lists have a URL in common.
func Overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(url string) bool { return slices.Contains(b, url) })
}
