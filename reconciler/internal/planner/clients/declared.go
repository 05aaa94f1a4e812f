// Package clients keeps the declared clients' endpoints files and certificates, and tells the gate which clients depend on a member.
package clients

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Update writes the next endpoints file that is out of date, or reloads its client. It comes after the joins and before the removals,
// so that one change of the files costs each client one reload. Once a step on one client has failed, no other client is touched.
func Update(plan *draft.Plan) bool {
	owing := func(c *cluster.Client) bool { return c.OwesReload() }
	// A client that cannot be read may be in the middle of its reload, or have been taken down by it.
	unsure := slices.ContainsFunc(plan.Clients, func(c *cluster.Client) bool {
		return c.Reload != "" && c.Folder.Unreadable != "" && !plan.InMaintenance[c.Node]
	})
	for _, c := range slices.Concat(world.Filter(plan.Clients, owing), slices.DeleteFunc(slices.Clone(plan.Clients), owing)) {
		switch problem := fileProblem(plan.Cluster, c); {
		// A client's host that is away is no fault of a recovery, and is expected during maintenance.
		case problem != nil && (plan.Options.Recovering || plan.InMaintenance[c.Node]):
			plan.Warn(problem.Code, problem.Node, problem.Message, problem.Remedy)
		case problem != nil:
			plan.Report(*problem)
		case isCurrent(plan.Cluster, c), unsure && c.Reload != "":
		case plan.InMaintenance[c.Node]:
			plan.Block(world.NodeMaintenance, c.Node, fmt.Sprintf("client %s is not given the new endpoints, since the node is in maintenance", c.Name), budget.EndMaintenance)
		case isWritten(plan.Cluster, c):
			return reload(plan, c)
		default:
			return write(plan, c)
		}
	}
	return false
}

// fileProblem returns why the client's endpoints file cannot be kept, or nil.
func fileProblem(cl *cluster.Cluster, c *cluster.Client) *world.Problem {
	switch {
	case c.Folder.Unreadable != "":
		return world.NewProblem(world.ClientUnreachable, c.Name, fmt.Sprintf("%s cannot be read: %s", c.Place.File(), c.Folder.Unreadable),
			cmp.Or(c.Folder.Remedy, "Bring the client's host back, or correct the client's dir.")+" If the client is gone for good, take it out of `clients`.")
	case c.Folder.File == world.FileForeign:
		return world.NewProblem(world.ClientFileRefused, c.Name, fmt.Sprintf("%s is left alone, since Quorate did not write it for the cluster %s", c.Place.File(), cl.Config.Cluster.Name),
			fmt.Sprintf("Move %s away, or give client %s another dir.", c.Place.File(), c.Name))
	case len(wantedEndpoints(cl, c)) == 0:
		return world.NewProblem(world.ClientFileRefused, c.Name, fmt.Sprintf("%s is not written, since no member has a client URL that the client's host can reach", c.Place.File()),
			fmt.Sprintf("Give the members etcd.clientURLs that the host of client %s can reach.", c.Name))
	}
	return keysProblem(c)
}

func isWritten(cl *cluster.Cluster, c *cluster.Client) bool {
	credentials, _ := credentialsFor(cl, c)
	return credentials == nil && c.Folder.File == world.FileIntact && slices.Equal(c.Folder.Endpoints, wantedEndpoints(cl, c))
}

func isCurrent(cl *cluster.Cluster, c *cluster.Client) bool {
	return isWritten(cl, c) && !c.OwesReload()
}

// wantedEndpoints returns the URLs that the client's file should have now, sorted. Those are the voters' that stay, whether they serve
// at the moment or not. A retired member is listed for as long as it stands in for a node that has yet to join.
func wantedEndpoints(cl *cluster.Cluster, c *cluster.Client) (urls []string) {
	retires := func(x *cluster.Member) bool { return x.Fate == cluster.Retired && Leaves(cl, x) }
	listed := world.Filter(cl.Voters(), func(x *cluster.Member) bool { return x.Started() && !retires(x) })
	// Members are removed in this order, so the last ones stand in.
	retired := world.Filter(cl.ServingVoters(), retires)
	standIns := min(max(len(cl.Wanted())-len(listed), 0), len(retired))
	listed = slices.Concat(listed, retired[len(retired)-standIns:])
	for _, x := range listed {
		urls = append(urls, endpointsFor(c, x)...)
	}
	if plain := plainEndpoints(cl, c, listed); len(plain) > 0 {
		urls = plain
	}
	// A member that is being replaced at its own address is worth no reload.
	for _, s := range cl.Wanted() {
		if s.Member == nil || s.Member.Learner {
			urls = append(urls, world.Filter(s.Etcd.ClientURLs, func(url string) bool {
				return slices.Contains(c.Folder.Endpoints, url) && (len(urls) == 0 || world.IsPlain(url) == world.IsPlain(urls[0]))
			})...)
		}
	}
	slices.Sort(urls)
	return slices.Compact(urls)
}

// plainEndpoints returns the members' http URLs if the client is to stay with those, and otherwise nil. A client moves to https once every
// member serves that. A client that has no certificate from Quorate moves only when a person has said that it is ready, or has no choice.
func plainEndpoints(cl *cluster.Cluster, c *cluster.Client, members []*cluster.Member) (plain []string) {
	allPlain, allSecure := true, true
	for _, x := range members {
		urls := reachableURLs(c, x)
		plain = append(plain, world.Filter(urls, world.IsPlain)...)
		allPlain, allSecure = allPlain && slices.ContainsFunc(urls, world.IsPlain), allSecure && slices.ContainsFunc(urls, world.IsSecure)
	}
	stays := c.Certificate == nil && slices.ContainsFunc(c.Folder.Endpoints, world.IsPlain) && !isCutoffAccepted(cl, world.PlainHTTP)
	if allPlain && (stays || !allSecure) {
		return plain
	}
	return nil
}

// endpointsFor returns the member's client URLs that work on the client's host. They have one scheme, since etcdctl cannot mix two.
func endpointsFor(c *cluster.Client, x *cluster.Member) []string {
	urls := reachableURLs(c, x)
	if secure := world.Filter(urls, world.IsSecure); len(secure) > 0 {
		return secure
	}
	return urls
}

func reachableURLs(c *cluster.Client, x *cluster.Member) []string {
	urls := world.SharedURLs(x.ClientURLs)
	if len(urls) == 0 && x.Spec != nil {
		urls = world.SharedURLs(x.Spec.Etcd.ClientURLs)
	}
	if len(urls) == 0 && x.DataDir != nil && x.DataDir.HostSpec.SSH.Host == c.Place.SSH.Host {
		urls = x.ClientURLs
	}
	return world.Filter(urls, world.IsPlainEndpoint)
}

// fileLists reports whether the client's file has one of those members.
func fileLists(c *cluster.Client, members []*cluster.Member) bool {
	return c.Folder.File == world.FileIntact && slices.ContainsFunc(members, func(x *cluster.Member) bool { return world.Overlap(c.Folder.Endpoints, reachableURLs(c, x)) })
}

func changeOf(cl *cluster.Cluster, c *cluster.Client) *world.ClientChange {
	return &world.ClientChange{
		Dir: c.Place, Digest: c.Folder.Digest, Cluster: cl.Config.Cluster.Name, Endpoints: wantedEndpoints(cl, c), Reload: c.Reload, ReloadTimeout: c.ReloadTimeout,
	}
}

func write(plan *draft.Plan, c *cluster.Client) bool {
	change := changeOf(plan.Cluster, c)
	reason := fmt.Sprintf("%s lists %s", c.Place.File(), cluster.URLs(change.Endpoints))
	dropped := world.Filter(c.Folder.Endpoints, func(url string) bool { return !slices.Contains(change.Endpoints, url) })
	if c.Folder.File == world.FileEdited {
		reason += "; someone has edited that file"
	} else if len(dropped) > 0 {
		reason += ", and no longer " + cluster.URLs(dropped)
	}
	var why string
	if change.Credentials, why = credentialsFor(plan.Cluster, c); why != "" && c.Folder.File == world.FileIntact && slices.Equal(c.Folder.Endpoints, change.Endpoints) {
		reason = why
	} else if why != "" {
		reason += "; " + why
	}
	if change.Credentials != nil && change.Credentials.Request != nil && !plan.Check(plan.IssuerProblem()) {
		return false
	}
	if !plan.Add(world.Step{Action: world.ClientUpdate, Node: c.Name, Reason: reason, Payload: change}) {
		return false
	}
	if c.PredictWritten(change.Endpoints); change.Credentials != nil {
		plan.PredictCertified(c, change.Credentials)
	}
	return true
}

func reload(plan *draft.Plan, c *cluster.Client) bool {
	// The command may hold a token, and plans are shown more widely than the files.
	reason := "the client's reload command runs on " + cmp.Or(c.Node, "the management host")
	if c.Folder.ReloadFailed {
		reason += fmt.Sprintf("; the command's last run has failed, with the output in %s/.%s.reload-log, and no serving member is removed until the command succeeds", c.Place.Path, world.EndpointsFile)
	}
	if !plan.Add(world.Step{Action: world.ClientReload, Node: c.Name, Reason: reason, Payload: changeOf(plan.Cluster, c)}) {
		return false
	}
	c.PredictReloaded()
	return true
}

// declaredDependents returns the declared clients that are not ready for the member to leave. A removal waits until every client
// has its new endpoints. A member's new address is known to work only after its move, so for a move any other endpoint will do.
func declaredDependents(cl *cluster.Cluster, x *cluster.Member) (found []budget.Dependent) {
	moves := x.Fate == cluster.Kept
	for _, c := range cl.Clients {
		current, hasOther := isCurrent(cl, c), fileLists(c, othersThan(cl, x))
		if current && (hasOther || moves) || moves && hasOther && !c.OwesReload() {
			continue
		}
		detail := "has yet to be given its new endpoints"
		switch {
		case c.Folder.Unreadable != "":
			detail = "cannot be read"
		case current:
			detail = "has no other member that serves in its endpoints file"
		case isWritten(cl, c):
			detail = "has yet to be reloaded"
		}
		found = append(found, budget.Dependent{Detail: fmt.Sprintf("client %s %s", c.Name, detail), Remedy: "Fix the problems that are reported for the clients and the other members."})
	}
	return found
}

func othersThan(cl *cluster.Cluster, x *cluster.Member) []*cluster.Member {
	return world.Filter(cl.ServingVoters(), func(y *cluster.Member) bool { return y != x })
}
