package clients

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// reloadGrace is how long a program may take to restart or to reconnect once its reload command has ended.
	reloadGrace = 15 * time.Second
	// clockSlack covers the rounding of a process's start time and of a file's time to seconds.
	clockSlack = 2 * time.Second
	// maxNamed keeps a message short when a thousand nodes are connected.
	maxNamed = 8
)

// Dependents returns the clients that could be left without an endpoint by the member's removal, or by its restart as the files say.
func Dependents(cl *cluster.Cluster, x *cluster.Member) []budget.Dependent {
	if cl.PlainWait != "" && closesPlain(x) {
		return []budget.Dependent{{Detail: cl.PlainWait, Passing: true}}
	}
	if !Leaves(cl, x) || isRepair(cl, x) || isAccepted(cl, x) {
		return nil
	}
	// The programs of a declared client are bound to be connected still, so they are not reported a second time.
	if declared := declaredDependents(cl, x); len(declared) > 0 || cl.Observed.Connections == nil {
		return declared
	}
	return append(apiServerDependents(cl, x), connectedDependents(cl, x)...)
}

// isRepair reports whether the cluster is better off without the member as it is. No client holds a repair up.
func isRepair(cl *cluster.Cluster, x *cluster.Member) bool {
	return !x.Serving || !cl.Writable() || x.Condition == cluster.Lost || cl.DivergedAt(x.ID) != nil
}

func isAccepted(cl *cluster.Cluster, x *cluster.Member) bool {
	return slices.Contains(cl.Observed.Memory.Clients.Accepted, x.ID)
}

// connectedDependents returns the clients for which x is the last member that they can be assumed to know.
//
// Nothing is assumed of where a client would fail over to. So of several members that leave, a client keeps the one that it is connected to.
func connectedDependents(cl *cluster.Cluster, x *cluster.Member) (found []budget.Dependent) {
	if !isLastOfItsAge(cl, x) {
		return nil
	}
	if why := cl.Observed.Connections.Unread[x.ID]; why != "" {
		return []budget.Dependent{{
			Detail: fmt.Sprintf("clients may know only %s, since every member that stays has joined later, and Quorate cannot read who is connected to %s: ", x.Node, x.Node) + why,
			Remedy: fmt.Sprintf("Let Quorate read the host of %s as root, or as the user that etcd runs as.", x.Node),
		}}
	}
	var stranded, reconnecting []world.SeenClient
	for _, c := range cl.Observed.Connections.Clients {
		switch {
		case c.Lists != nil || c.To[x.ID] == 0 || usesAnother(cl, c, x) || wasGivenEndpoints(cl, c):
		case wasJustReloaded(cl, c):
			reconnecting = append(reconnecting, c)
		default:
			stranded = append(stranded, c)
		}
	}
	if len(reconnecting) > 0 {
		found = append(found, budget.Dependent{Detail: fmt.Sprintf("for %s to reconnect after the reload", names(reconnecting)), Passing: true})
	}
	if len(stranded) > 0 {
		found = append(found, budget.Dependent{
			Detail: fmt.Sprintf("%s is the last member that %s can be assumed to know", x.Node, names(stranded)),
			Remedy: fmt.Sprintf("Restart each of those programs with the endpoints %s, or declare each program under `clients` with a reload command that restarts it.", newEndpoints(cl, x)),
		})
	}
	return found
}

// usesAnother reports whether the client has shown that it knows another member that serves.
//
// Several programs may share an address, and each may have a member of its own. A program that knows several members connects to all of them alike.
// So an address counts only for a member to which it has more than half as many connections as to x.
func usesAnother(cl *cluster.Cluster, c world.SeenClient, x *cluster.Member) bool {
	return slices.ContainsFunc(othersThan(cl, x), func(y *cluster.Member) bool {
		return isConnected(cl, c, y) && (c.PID != 0 || 2*c.To[y.ID] > c.To[x.ID])
	})
}

// isConnected is false for a member that the forecast has moved, since its connections have ended with the move.
func isConnected(cl *cluster.Cluster, c world.SeenClient, x *cluster.Member) bool {
	return c.To[x.ID] > 0 && slices.ContainsFunc(cl.Roster(), func(m world.Member) bool { return m.ID == x.ID && world.Overlap(m.Endpoints(), x.Endpoints()) })
}

// declaredBeside returns the declared clients on the process's machine whose files list a member that stays.
func declaredBeside(cl *cluster.Cluster, c world.SeenClient) []*cluster.Client {
	return world.Filter(cl.Clients, func(d *cluster.Client) bool {
		return (c.PID != 0 || c.Idle) && d.Folder.Machine == c.Machine && fileLists(d, staying(cl))
	})
}

// wasGivenEndpoints reports whether the process was started with a declared client's new endpoints. Such a process may still choose
// a retired member, as Patroni does from etcd's member list. The forecast takes it that a reload reaches every process on its machine.
func wasGivenEndpoints(cl *cluster.Cluster, c world.SeenClient) bool {
	return slices.ContainsFunc(declaredBeside(cl, c), func(d *cluster.Client) bool { return wasStartedFor(d, c) })
}

func wasStartedFor(d *cluster.Client, c world.SeenClient) bool {
	if d.Rewritten || d.Reloaded {
		return d.Reloaded
	}
	// A process that was started long after the reload is some other program.
	return c.Started.After(d.Folder.Written.Add(-clockSlack)) && (d.Reload == "" || c.Started.Before(d.Folder.Reloaded.Add(reloadGrace)))
}

// wasJustReloaded reports whether a reload on the process's machine may still be taking effect.
func wasJustReloaded(cl *cluster.Cluster, c world.SeenClient) bool {
	return slices.ContainsFunc(declaredBeside(cl, c), func(d *cluster.Client) bool {
		return !d.Rewritten && !d.Folder.Reloaded.IsZero() && d.Folder.Now.Sub(d.Folder.Reloaded).Abs() < reloadGrace
	})
}

// newEndpoints lists the client URLs of the members that stay, or of x itself if there is no such member.
func newEndpoints(cl *cluster.Cluster, x *cluster.Member) string {
	var urls []string
	for _, y := range staying(cl) {
		urls = append(urls, endpointsFor(&cluster.Client{}, y)...)
	}
	if len(urls) == 0 && x.Spec != nil {
		urls = x.Spec.Etcd.ClientURLs
	}
	return strings.Join(urls, ",")
}

func names(clients []world.SeenClient) string {
	var named []string
	for _, c := range clients[:min(len(clients), maxNamed)] {
		named = append(named, c.Name)
	}
	if more := len(clients) - len(named); more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(named, ", ")
}

// Note is added to the reason of the step that takes the member's endpoint away. It names the clients that use the member.
func Note(cl *cluster.Cluster, x *cluster.Member) (note string) {
	if closesPlain(x) {
		return CutoffNote(cl, x, world.PlainHTTP)
	}
	seen := cl.Observed.Connections
	if seen == nil || !x.Serving || !Leaves(cl, x) {
		return ""
	}
	if connected := world.Filter(seen.Clients, func(c world.SeenClient) bool { return c.To[x.ID] > 0 }); len(connected) > 0 {
		note = "; connected to this member: " + names(connected)
	}
	if slices.ContainsFunc(seen.Clients, func(c world.SeenClient) bool { return needsOnly(cl, c, x) && leavesWith(cl, c, x) }) {
		note += "; the kube-apiserver on this member's host lists no other member, and stops working"
	}
	if isAccepted(cl, x) {
		note += "; a person has accepted that clients may lose their last endpoint"
	}
	return note
}
