package clients

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdurl"
)

// apiServerDependents returns the kube-apiservers that list no other member. A kube-apiserver never learns of a member that it was not given.
func apiServerDependents(cl *cluster.Cluster, x *cluster.Member) (found []budget.Dependent) {
	for _, c := range cl.Observed.Connections.Clients {
		if !needsOnly(cl, c, x) || slices.ContainsFunc(declaredBeside(cl, c), func(d *cluster.Client) bool { return d.Reloaded }) {
			continue
		}
		hold := budget.Dependent{
			Detail:  fmt.Sprintf("the --etcd-servers flag of %s lists no other member that serves", c.Name),
			Remedy:  fmt.Sprintf("Restart each of those kube-apiservers with --etcd-servers=%s, one at a time.", newEndpoints(cl, x)),
			Passing: wasJustReloaded(cl, c),
		}
		if leavesWith(cl, c, x) {
			others := world.Filter(cl.Observed.Connections.Clients, func(o world.SeenClient) bool {
				return slices.ContainsFunc(staying(cl), func(y *cluster.Member) bool { return lists(cl, o, y) })
			})
			if bringsAPIServer(cl) || slices.ContainsFunc(others, func(o world.SeenClient) bool { return !o.Idle }) {
				continue
			}
			hold.Detail += ", and Quorate sees no kube-apiserver that lists a member that stays in the cluster"
			hold.Remedy = "Bring up the kube-apiserver of another control-plane node first."
			if len(others) > 0 {
				hold = budget.Dependent{Detail: fmt.Sprintf("for %s to run", names(others)), Passing: true}
			}
		}
		found = append(found, hold)
	}
	return found
}

// needsOnly reports whether c is a kube-apiserver that lists x, and no other member that serves.
func needsOnly(cl *cluster.Cluster, c world.SeenClient, x *cluster.Member) bool {
	return lists(cl, c, x) && !slices.ContainsFunc(othersThan(cl, x), func(y *cluster.Member) bool { return lists(cl, c, y) })
}

// leavesWith reports whether the kube-apiserver is on the machine that is being retired, as that of a stacked control-plane node is.
func leavesWith(cl *cluster.Cluster, c world.SeenClient, x *cluster.Member) bool {
	return x.Fate == cluster.Retired && isBeside(c, x) && !slices.ContainsFunc(staying(cl), func(y *cluster.Member) bool { return isBeside(c, y) })
}

func isBeside(c world.SeenClient, x *cluster.Member) bool {
	return c.Machine != "" && x.DataDir != nil && x.DataDir.Host.Machine == c.Machine
}

// bringsAPIServer reports whether the forecast has had kubeadm join a control-plane node, which comes with a kube-apiserver of its own.
func bringsAPIServer(cl *cluster.Cluster) bool {
	return slices.ContainsFunc(staying(cl), func(y *cluster.Member) bool {
		observed := slices.ContainsFunc(cl.Roster(), func(m world.Member) bool { return m.ID == y.ID && !m.Learner })
		return !observed && y.Spec.JoinsExternally() && y.Spec.HostSpec.Runner == schema.RunnerStaticPod
	})
}

// lists reports whether c is a kube-apiserver that was given the member. Its connections show that for a name which Quorate does not know.
func lists(cl *cluster.Cluster, c world.SeenClient, x *cluster.Member) bool {
	return c.Lists != nil && isConnected(cl, c, x) || slices.ContainsFunc(c.Lists, func(listed string) bool {
		if world.IsHostLocal(listed) && !isBeside(c, x) {
			return false
		}
		return slices.ContainsFunc(x.ClientURLs, func(own string) bool { return leadsTo(listed, own) })
	})
}

// leadsTo compares a listed URL with a member's own. A loopback URL leads to any member on that host which has the port, unless loopback addresses tell the members apart.
func leadsTo(listed, own string) bool {
	a, errA := url.Parse(strings.Replace(strings.ToLower(listed), "//localhost:", "//127.0.0.1:", 1))
	b, errB := url.Parse(strings.Replace(own, "//localhost:", "//127.0.0.1:", 1))
	return errA == nil && errB == nil && (a.Host == b.Host || a.Port() == b.Port() && world.IsHostLocal(listed) && !etcdurl.IsLoopback(b.Hostname()))
}
