package importer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// nodes makes a node for each member and for each subnet record. A member and a record of the same machine become one node.
func (r *Result) nodes(s *Survey, opts Options) (members, workers []node) {
	records := r.usableRecords(s)
	paired := pair(s.Members, records)
	names := map[string]bool{}
	for i := range s.Members {
		m := &s.Members[i]
		n, address := node{name: m.Name}, m.host()
		record, has := paired[m.ID]
		if has {
			// Take the name and the address from the subnet record. With any others, the first apply would rewrite that record.
			n.name, address = cmp.Or(record.Node, m.Name), record.Addresses[0].String()
			records = slices.DeleteFunc(records, func(other world.SubnetRecord) bool { return other.Key == record.Key })
		}
		before := len(r.Problems)
		if !r.settled(m, etcdctlFor(s, opts)) || m.Found == nil && !s.HostsUnread {
			continue
		}
		if names[n.name] {
			r.fail(codeInexpressible, n.name, "two members have this name", "Restart one of the two members with another --name.")
		}
		names[n.name] = true
		n.fields.text("address", address)
		n.fields.text("role", string(schema.RoleEtcd))
		if s.Network != nil && !has {
			n.fields.set("subnets", "[]")
		}
		n.fields = slices.Concat(n.fields, sshFields(opts.SSH, m.host()), r.etcdFields(s, m, opts))
		if len(r.Problems) == before {
			members = append(members, n)
		}
	}
	for _, record := range records {
		n := node{name: record.Node}
		if n.name == "" {
			n.name = "node-" + strings.Trim(strings.NewReplacer(".", "-", ":", "-").Replace(record.Addresses[0].String()), "-")
		}
		if names[n.name] {
			r.fail(codeStore, n.name, fmt.Sprintf("the record %q is a second record for this node", record.Key), "Delete the record that is no longer used. "+orNoStore)
			continue
		}
		names[n.name] = true
		n.fields.text("address", record.Addresses[0].String())
		workers = append(workers, n)
	}
	for _, list := range [][]node{members, workers} {
		slices.SortFunc(list, func(a, b node) int { return cmp.Compare(a.name, b.name) })
	}
	return members, workers
}

// etcdctlFor returns what the commands of a remedy need to reach the voters.
func etcdctlFor(s *Survey, opts Options) world.Etcdctl {
	e := world.EtcdctlOf(opts.Client.Auth, world.CertFiles{})
	if opts.Client.TLS != nil {
		e.Files = world.CertFiles(*opts.Client.TLS)
	}
	for _, m := range s.Members {
		if !m.Learner {
			e.Endpoints = append(e.Endpoints, m.ClientURLs...)
		}
	}
	return e
}

func (r *Result) settled(m *Member, etcdctl world.Etcdctl) bool {
	remove := fmt.Sprintf("remove the member with %s.", etcdctl.Command("member", "remove", m.ID.String()))
	switch {
	case !m.Started():
		r.fail(codeUnsettled, m.Name, fmt.Sprintf("member %s at %s was added, but has never started", m.ID, strings.Join(m.PeerURLs, ",")), "Start the member, or "+remove)
	case m.Learner:
		r.fail(codeUnsettled, m.Name, "the member is a learner, and the files can declare only voters", fmt.Sprintf("Promote the learner with %s, or %s", etcdctl.Command("member", "promote", m.ID.String()), remove))
	case m.host() == "":
		r.fail(codeInexpressible, m.Name, "none of the member's URLs names a host: "+strings.Join(slices.Concat(m.PeerURLs, m.ClientURLs), ","), "Have the member advertise http or https URLs with its address.")
	default:
		return true
	}
	return false
}

func (r *Result) usableRecords(s *Survey) []world.SubnetRecord {
	var usable []world.SubnetRecord
	for _, record := range s.Store.Records {
		switch {
		case record.Encrypted:
			r.fail(codeStore, record.Node, fmt.Sprintf("the record %q is encrypted at rest", record.Key), throughAPI)
		case record.Malformed != "" || len(record.Addresses) == 0:
			r.fail(codeStore, record.Node, fmt.Sprintf("the record %q cannot be used: %s", record.Key, cmp.Or(record.Malformed, "it has no address")),
				"Correct or delete the record. "+orNoStore)
		case s.Network != nil:
			usable = append(usable, record)
		}
	}
	return usable
}

// pair finds each member's subnet record: first by name, and then by an address that only that member has.
func pair(members []Member, records []world.SubnetRecord) map[world.MemberID]world.SubnetRecord {
	paired, taken := map[world.MemberID]world.SubnetRecord{}, map[string]bool{}
	for _, fits := range []func(Member, world.SubnetRecord) bool{
		func(m Member, record world.SubnetRecord) bool {
			return m.Name != "" && strings.EqualFold(m.Name, record.Node)
		},
		func(m Member, record world.SubnetRecord) bool {
			return slices.ContainsFunc(record.Addresses, func(a netip.Addr) bool { return slices.Contains(m.Addresses, a) })
		},
	} {
		for _, record := range records {
			owners := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !fits(m, record) })
			if len(owners) != 1 || taken[record.Key] {
				continue
			}
			if _, has := paired[owners[0].ID]; !has {
				paired[owners[0].ID], taken[record.Key] = record, true
			}
		}
	}
	return paired
}

func sshFields(ssh *schema.SSH, host string) fields {
	var f fields
	if ssh == nil {
		return f
	}
	f.text("ssh/host", host)
	f.text("ssh/user", ssh.User)
	if ssh.Port != 0 {
		f.set("ssh/port", strconv.Itoa(ssh.Port))
	}
	f.text("ssh/identityFile", ssh.IdentityFile)
	f.text("ssh/knownHostsFile", ssh.KnownHostsFile)
	f.text("ssh/proxyJump", ssh.ProxyJump)
	f.set("ssh/sudo", strconv.FormatBool(ssh.Sudo))
	return f
}
