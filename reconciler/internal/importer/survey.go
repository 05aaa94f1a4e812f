package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdurl"
)

const (
	answerTimeout = 5 * time.Second
	readTimeout   = time.Minute
)

// Survey is what was read from a cluster and its hosts.
type Survey struct {
	Name    string
	Cluster world.ClusterID
	// Members are sorted by name.
	Members []Member
	// ManagedBy names the other tool that manages the membership, if keys in etcd show one.
	ManagedBy string
	// Network is nil if there is no subnet store.
	Network *schema.Network
	Store   world.SubnetStore
	// HostsUnread is true if the members' hosts could not be read, because no SSH settings were given.
	HostsUnread bool
	Problems    []world.Problem
	Warnings    []world.Problem
	kubeadm     kubeadmEtcd
}

// Member is a member with what its host says.
type Member struct {
	world.Member
	// Addresses are those of the hosts in its URLs.
	Addresses []netip.Addr
	// Found is nil if its host was not read, or does not run it.
	Found *host.Found
}

// traces are keys that only a manager of the membership writes.
var traces = []struct{ key, manager string }{
	{"k3s/apiaddresses", "k3s"},
	{"k3s/etcd/learnerProgress", "k3s"},
	{"rke2/apiaddresses", "RKE2"},
	{"rke2/etcd/learnerProgress", "RKE2"},
	{"/kubernetes.io/operator.openshift.io/etcds/cluster", "OpenShift's etcd operator"},
}

// manager names what else manages the membership, if anything does.
func (s *Survey) manager() string {
	for _, m := range s.Members {
		// Anything else that runs etcd, such as a supervisor, is not known to touch the membership.
		for _, trace := range traces {
			if m.Found != nil && m.Found.ManagedBy == trace.manager {
				return trace.manager
			}
		}
	}
	return s.ManagedBy
}

// Read asks the first endpoint that has a quorum, and then the members' hosts.
func Read(ctx context.Context, client *etcd.Client, hosts shell.Runner, opts Options) (*Survey, error) {
	var s *Survey
	var failures []string
	for _, endpoint := range opts.Endpoints {
		found := &Survey{}
		read := func(e etcd.Endpoint) error {
			if err := found.identify(ctx, e); err != nil || s != nil {
				return err
			}
			return found.readCluster(ctx, e, opts)
		}
		err := client.With(endpoint, read)
		// The member may listen only on its own host's loopback.
		if err != nil && opts.SSH != nil && etcd.Explain(err) == etcd.Closed {
			client.DialInside(endpoint, world.SSH(*opts.SSH))
			err = client.With(endpoint, read)
		}
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			failures = append(failures, "  "+endpoint+": "+explain(ctx, client, endpoint, err))
		case s == nil:
			s = found
			s.findFlannelInV2(ctx, client, endpoint, opts.Network)
		case found.Cluster != s.Cluster:
			return nil, fmt.Errorf("%s is in cluster %s, and an earlier endpoint in cluster %s. Give the endpoints of one cluster", endpoint, found.Cluster, s.Cluster)
		}
	}
	if s == nil {
		return nil, fmt.Errorf("no endpoint served a read:\n%s\n%s", strings.Join(failures, "\n"),
			"The cluster needs a quorum. Check --endpoints, and --cacert, --cert, --key and --user if the members ask for a certificate or a login")
	}
	s.Name = cmp.Or(opts.Name, s.Name, defaultName)
	s.readHosts(ctx, hosts, opts.SSH)
	return s, context.Cause(ctx)
}

func explain(ctx context.Context, client *etcd.Client, endpoint string, err error) string {
	if strings.HasPrefix(endpoint, "https:") && client.Certificates == nil {
		return "the endpoint is https, which needs --cacert, and --cert and --key if the member asks for a certificate"
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if refusal := client.Refusal(ctx, endpoint, err); refusal != nil {
		return refusal.Detail
	}
	return etcd.Explain(err)
}

// identify makes a linearizable read first, so that the member list that it then reads is current.
func (s *Survey) identify(ctx context.Context, e etcd.Endpoint) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	read, err := e.KV.Range(ctx, &pb.RangeRequest{Key: []byte(memory.MarkerKey)})
	s.Cluster = world.ClusterID(read.GetHeader().GetClusterId())
	for _, pair := range read.GetKvs() {
		if marker := memory.Marker(pair.Value); marker != nil {
			s.Name = marker.Name
		}
	}
	return err
}

func (s *Survey) readCluster(ctx context.Context, e etcd.Endpoint, opts Options) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	members, err := e.Members(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(members, func(a, b world.Member) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	for _, m := range members {
		s.Members = append(s.Members, Member{Member: m})
	}
	for _, trace := range traces {
		read, err := e.KV.Range(ctx, &pb.RangeRequest{Key: []byte(trace.key), CountOnly: true})
		if err != nil {
			return fmt.Errorf("read %s: %w", trace.key, err)
		}
		if read.Count > 0 {
			s.ManagedBy = trace.manager
		}
	}
	if err := s.readKubeadm(ctx, e.KV); err != nil {
		return err
	}
	return s.readStore(ctx, e.KV, opts.Network)
}

func (s *Survey) readHosts(ctx context.Context, hosts shell.Runner, ssh *schema.SSH) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	s.HostsUnread = ssh == nil && slices.ContainsFunc(s.Members, func(m Member) bool { return !etcdurl.IsLoopback(m.host()) })
	problems := make([]*world.Problem, len(s.Members))
	var reading sync.WaitGroup
	for i := range s.Members {
		m := &s.Members[i]
		reading.Go(func() {
			if len(s.Store.Records) > 0 {
				m.resolve(ctx)
			}
			if !s.HostsUnread && m.Started() && m.host() != "" {
				problems[i] = m.discover(ctx, hosts, ssh, s.Cluster)
			}
		})
	}
	reading.Wait()
	for _, p := range problems {
		if p != nil {
			s.Problems = append(s.Problems, *p)
		}
	}
}

// resolve looks up the member's host names. A name that does not resolve is left out, and the member can then be matched only by name.
func (m *Member) resolve(ctx context.Context) {
	for _, host := range hostsOf(slices.Concat(m.PeerURLs, m.ClientURLs)) {
		addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		for _, address := range addresses {
			m.Addresses = append(m.Addresses, address.Unmap())
		}
	}
}

func (m *Member) discover(ctx context.Context, hosts shell.Runner, ssh *schema.SSH, cluster world.ClusterID) *world.Problem {
	var target world.SSH
	where, remedy := "this host", "If the member is stopped, start it. Run the import as the user that etcd runs as, or as root. If the member runs on another host, give --ssh."
	if ssh != nil {
		target = world.SSH(*ssh)
		target.Host = m.host()
		where, remedy = target.Host, "If the member is stopped, start it or remove it. Give --sudo unless you log in as root."
	}
	all, err := host.Discover(ctx, hosts, target)
	if unreachable, ok := errors.AsType[*shell.UnreachableError](err); ok {
		remedy = cmp.Or(unreachable.Remedy, "Bring the host back, or correct the SSH flags. If the host is gone for good, remove its member first.")
	}
	if err != nil {
		return world.NewProblem(codeUnreadable, m.Name, fmt.Sprintf("%s could not be read: %v", where, err), remedy)
	}
	i := slices.IndexFunc(all, func(f host.Found) bool { return f.Member == m.ID && f.Cluster == cluster })
	if i < 0 {
		return world.NewProblem(codeUnreadable, m.Name, fmt.Sprintf("no running etcd on %s was seen to have the data of member %s", where, m.ID), remedy)
	}
	m.Found = &all[i]
	return nil
}
