package clients

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// SharedPortProblem returns why the member may not begin to serve https on its plain client port, or nil.
func SharedPortProblem(cl *cluster.Cluster, x *cluster.Member) *world.Problem {
	version, listening := cl.VersionOf(x.Spec), x.Spec.Etcd.ListenClientURLs
	shares := slices.ContainsFunc(world.AsPlain(world.Filter(listening, world.IsSecure)), func(url string) bool { return slices.Contains(listening, url) })
	if !shares || !losesPlainGRPC(version) || !x.Serving || slices.ContainsFunc(x.ServesAt(), world.IsSecure) || isCutoffAccepted(cl, world.PlainHTTP) {
		return nil
	}
	holders := connectedTo(cl, cl.Members, world.PlainHTTP)
	if found := cl.Observed.Connections; found != nil && found.Unread[x.ID] != "" {
		holders = append(holders, world.SeenClient{Name: fmt.Sprintf("whoever is connected to %s (%s)", x.Node, found.Unread[x.ID])})
	}
	if len(holders) == 0 {
		return nil
	}
	return world.NewProblem(world.LastEndpoint, x.Node,
		fmt.Sprintf("etcd %s can refuse plain gRPC on a port that also serves https, so restarting %s could cut off %s", version, x.Node, names(holders)),
		fmt.Sprintf("First upgrade to etcd 3.4.25, 3.5.8 or a later patch release, with etcd.tls left out of the files. Or accept that those programs fail until they use https: leave etcd.tls.alsoPlain unset, and run %s.",
			cl.Command("accept", "--lost-clients", string(world.PlainHTTP))))
}

// losesPlainGRPC reports whether that etcd has the race in which its TLS server takes over the plain gRPC connections of a shared port.
// See https://github.com/etcd-io/etcd/pull/15517.
func losesPlainGRPC(version string) bool {
	patch, err := strconv.Atoi(version[strings.LastIndexByte(version, '.')+1:])
	minor := world.Minor(version)
	return err == nil && minor != 0 && (minor < 4 || minor == 4 && patch < 25 || minor == 5 && patch < 8)
}
