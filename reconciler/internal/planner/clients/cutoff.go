package clients

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// reconnectGrace is how long after a member's restart a client that was connected may be missing from the connections.
const reconnectGrace = 10 * time.Second

var cutoffs = []world.Cutoff{world.PlainHTTP, world.OldAuthority}

// ahead returns the members that have yet to go through the cutoff.
func ahead(cl *cluster.Cluster, cutoff world.Cutoff) []*cluster.Member {
	if cutoff == world.PlainHTTP {
		return world.Filter(cl.Members, (*cluster.Member).GivesUpPlain)
	}
	all := cl.Observed.Certificates
	return world.Filter(cl.Members, func(x *cluster.Member) bool {
		if x.Fate != cluster.Kept || x.DataDir == nil || !x.Spec.HostSpec.TLS.Issued || x.DataDir.Certificates.Server == nil {
			return false
		}
		// No client can depend on an authority that has expired.
		c := x.DataDir.Certificates.Server
		return all.OfAnotherIssuer(c) && cl.Works(c) ||
			slices.ContainsFunc(all.Unnamed(c), func(a world.Authority) bool { return a.NotAfter.After(cl.Observed.At) }) && cl.OwnsTrust()
	})
}

// recordOf returns what is remembered of the cutoff. A record for another issuer does not count.
func recordOf(cl *cluster.Cluster, cutoff world.Cutoff) (record world.CutoffRecord, known bool) {
	record.Cutoff = cutoff
	if issuer := cl.Observed.Certificates.Issuer; cutoff == world.OldAuthority && issuer != nil {
		record.Issuer = issuer.ID
	}
	for _, r := range cl.Observed.Memory.Clients.Cutoffs {
		if r.Cutoff == cutoff && r.Issuer == record.Issuer {
			return r, true
		}
	}
	return record, false
}

func isCutoffAccepted(cl *cluster.Cluster, cutoff world.Cutoff) bool {
	record, _ := recordOf(cl, cutoff)
	return record.Accepted
}

// rememberCutoffs keeps a record for each cutoff that lies ahead, from when a client is first seen.
func rememberCutoffs(cl *cluster.Cluster) (records []world.CutoffRecord) {
	for _, cutoff := range cutoffs {
		members := ahead(cl, cutoff)
		if record, known := recordOf(cl, cutoff); len(members) > 0 && (known || len(connectedTo(cl, members, cutoff)) > 0) {
			records = append(records, record)
		}
	}
	return records
}

// connectedTo returns the clients of those members that could be cut off. A connection does not show whether it is TLS, nor with which
// certificates. Only a kube-apiserver tells its scheme.
func connectedTo(cl *cluster.Cluster, members []*cluster.Member, cutoff world.Cutoff) []world.SeenClient {
	if cl.Observed.Connections == nil {
		return nil
	}
	return world.Filter(cl.Observed.Connections.Clients, func(c world.SeenClient) bool {
		if cutoff == world.PlainHTTP && c.Lists != nil && !slices.ContainsFunc(c.Lists, world.IsPlain) {
			return false
		}
		return slices.ContainsFunc(members, func(x *cluster.Member) bool { return c.To[x.ID] > 0 || lists(cl, c, x) })
	})
}

// isManaged reports whether the process is one that the reload of a client with a certificate has started.
func isManaged(cl *cluster.Cluster, c world.SeenClient) bool {
	return slices.ContainsFunc(certifiedBeside(cl, c), func(d *cluster.Client) bool { return c.Idle || wasStartedFor(d, c) })
}

func certifiedBeside(cl *cluster.Cluster, c world.SeenClient) []*cluster.Client {
	return world.Filter(declaredBeside(cl, c), func(d *cluster.Client) bool { return d.Certificate != nil && d.Reload != "" })
}

// CheckCutoff blocks while the cutoff could cost a client that Quorate does not manage. waiting is what it must still wait for, or "".
func CheckCutoff(plan *draft.Plan, cutoff world.Cutoff) (waiting string, allowed bool) {
	cl, members := plan.Cluster, ahead(plan.Cluster, cutoff)
	record, seen := recordOf(cl, cutoff)
	if len(members) == 0 || record.Accepted {
		return "", true
	}
	var holders, reconnecting []world.SeenClient
	for _, c := range connectedTo(cl, members, cutoff) {
		switch {
		case isManaged(cl, c):
			if i := slices.IndexFunc(certifiedBeside(cl, c), func(d *cluster.Client) bool { return d.Reloaded }); i >= 0 && !c.Idle {
				plan.Warn(world.LastEndpoint, "", fmt.Sprintf("this plan assumes that the reload of client %s restarts %s", certifiedBeside(cl, c)[i].Name, names([]world.SeenClient{c})),
					"If that program is still connected after the reload, Quorate does not cut it off. The run then stops before the stage that would, and says what to do.")
			}
		case len(certifiedBeside(cl, c)) > 0 && wasJustReloaded(cl, c):
			reconnecting = append(reconnecting, c)
		default:
			holders = append(holders, c)
		}
	}
	for _, d := range cl.Clients {
		if d.Certificate == nil && (cutoff == world.OldAuthority || slices.ContainsFunc(d.Folder.Endpoints, world.IsPlain)) {
			holders = append(holders, world.SeenClient{Name: fmt.Sprintf("the client %s, which has no `certificate`", d.Name)})
		}
	}
	for _, x := range members {
		if found := cl.Observed.Connections; found != nil && found.Unread[x.ID] != "" {
			holders = append(holders, world.SeenClient{Name: fmt.Sprintf("whoever is connected to %s (%s)", x.Node, found.Unread[x.ID])})
		}
	}
	switch {
	case len(holders) > 0:
		plan.Report(holdProblem(cl, cutoff, members, holders))
		return "", false
	case len(reconnecting) > 0:
		return fmt.Sprintf("for %s to reconnect after the reload", names(reconnecting)), true
	// Once a member has gone through the cutoff, it was clear that no client is left.
	case seen && len(members) == len(cl.Members) && slices.ContainsFunc(members, func(x *cluster.Member) bool { return wasJustRestarted(cl, x) }):
		return "in case a client has yet to reconnect after the last restart", true
	}
	return "", true
}

func wasJustRestarted(cl *cluster.Cluster, x *cluster.Member) bool {
	if x.DataDir == nil || !x.DataDir.ConfiguredFor(x) || x.DataDir.Host.Config.Pending == nil {
		return false
	}
	return cl.Observed.At.Sub(x.DataDir.Host.Config.Pending.Began).Abs() < reconnectGrace
}

func holdProblem(cl *cluster.Cluster, cutoff world.Cutoff, members []*cluster.Member, holders []world.SeenClient) world.Problem {
	const declare = "or declare each program under `clients` with a `certificate` and a reload that restarts it"
	accept := cl.Command("accept", "--lost-clients", string(cutoff))
	if cutoff == world.PlainHTTP {
		var urls []string
		for _, s := range cl.Wanted() {
			urls = append(urls, s.Final().Etcd.ClientURLs...)
		}
		return world.Problem{
			Code: world.LastEndpoint, Message: "the members keep serving plain http beside https, since turning plain http off could cut off " + names(holders),
			Remedy: fmt.Sprintf("Give each of those programs a certificate and the endpoints %s, %s. Quorate cannot see whether a connection uses TLS, so when you are done, run %s. "+
				"To keep plain http for a while, set etcd.tls.alsoPlain.", strings.Join(urls, ","), declare, accept),
		}
	}
	authorities, issuer := "a CA file with both authorities", cl.Config.Client.Issuer.CertFile
	if server := members[0].DataDir.Certificates.Server; server.Files.CAFile != "" {
		authorities += ", such as " + members[0].DataDir.HostSpec.Path(server.Files.CAFile) + ","
	}
	return world.Problem{
		Code: world.LastEndpoint, Message: "the members' client ports keep the old authority beside the new one, since these clients could still depend on the old authority: " + names(holders),
		Remedy: fmt.Sprintf("Give each of those programs %s and a certificate from %s, %s. Quorate cannot see which authority a connection uses, so when you are done, run %s. "+
			"To let old client certificates work for longer, add the old authority to etcd.tls.trust.", authorities, issuer, declare, accept),
	}
}

// EndPlain lets the members give up plain http, once they all serve https, their peer URLs are https, and no client holds that up.
func EndPlain(plan *draft.Plan) {
	members := ahead(plan.Cluster, world.PlainHTTP)
	if len(members) == 0 || !plan.Quorum || slices.ContainsFunc(plan.Specs, (*cluster.Spec).AwaitsPeers) {
		return
	}
	// The only member of a cluster without any client needs no stage between.
	between := len(plan.Members) > 1 || len(plan.Clients) > 0 || len(connectedTo(plan.Cluster, members, world.PlainHTTP)) > 0
	if between && slices.ContainsFunc(members, func(x *cluster.Member) bool {
		return x.Moved() || plan.Misplaced(x) || !slices.ContainsFunc(x.ServesAt(), world.IsSecure)
	}) || !AreCurrent(plan.Cluster) {
		return
	}
	if waiting, allowed := CheckCutoff(plan, world.PlainHTTP); allowed {
		plan.EndPlain(waiting)
	}
}

// AreCurrent reports whether every declared client has been given the files that it should have now, and has been reloaded with them.
func AreCurrent(cl *cluster.Cluster) bool {
	return !slices.ContainsFunc(cl.Clients, func(c *cluster.Client) bool { return !isCurrent(cl, c) })
}

// CutoffNote is added to the reason of a step that takes the member through the cutoff. It names the clients that use the member, which may be nil.
func CutoffNote(cl *cluster.Cluster, x *cluster.Member, cutoff world.Cutoff) (note string) {
	if x == nil {
		return ""
	}
	if connected := connectedTo(cl, []*cluster.Member{x}, cutoff); len(connected) > 0 {
		note = "; connected to this member, and cut off unless they have switched: " + names(connected)
	}
	if isCutoffAccepted(cl, cutoff) {
		note += "; a person has accepted that clients may be cut off"
	}
	return note
}

// closesPlain reports whether a restart as the spec says takes the member's plain client listener away.
func closesPlain(x *cluster.Member) bool {
	return x.GivesUpPlain() && !slices.ContainsFunc(x.Spec.Etcd.ClientURLs, world.IsPlain)
}

// acceptCutoff adds the step that lets the cutoff go ahead, whatever clients are connected.
func acceptCutoff(plan *draft.Plan, cutoff world.Cutoff) error {
	members := ahead(plan.Cluster, cutoff)
	if len(members) == 0 {
		return fmt.Errorf("there is nothing to accept for %s, since the files ask for no such change. See what %s reports", cutoff, plan.Command("plan"))
	}
	record, _ := recordOf(plan.Cluster, cutoff)
	if record.Accepted {
		return nil
	}
	memory := plan.Observed.Memory
	record.Accepted = true
	memory.Clients.Cutoffs = append(world.Filter(memory.Clients.Cutoffs, func(r world.CutoffRecord) bool { return r.Cutoff != cutoff }), record)
	reason := "the next apply, or a watcher, cuts off every client that still speaks plain http"
	if cutoff == world.OldAuthority {
		reason = "the next apply, or a watcher, cuts off every client that still depends on the old authority"
	}
	if connected := connectedTo(plan.Cluster, members, cutoff); len(connected) > 0 {
		reason += "; connected now: " + names(connected)
	}
	plan.Add(world.Step{Action: world.ClientsAccept, Reason: reason, Payload: &world.Decision{Memory: memory}})
	return nil
}
