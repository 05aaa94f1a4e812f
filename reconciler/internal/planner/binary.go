package planner

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// The supported versions of etcd, by the number after "3.".
const (
	oldestMinor = 4
	newestMinor = 7
)

// minor is 0 for a version that is unknown or not 3.x.
func minor(version string) int {
	var n int
	if _, err := fmt.Sscanf(version, "3.%d.", &n); err != nil {
		return 0
	}
	return n
}

// clusterMinor is that of the oldest member, or of the oldest binary in a
// cluster yet to be founded. It is 0 when unknown.
func (m *model) clusterMinor() int {
	oldest := 0
	note := func(version string) {
		if n := minor(version); n != 0 && (oldest == 0 || n < oldest) {
			oldest = n
		}
	}
	for _, x := range m.members {
		note(x.Version)
	}
	if m.identity == nil {
		for _, s := range m.wanted() {
			note(m.obs.Binaries[s.Site.Key()].Version)
		}
	}
	return oldest
}

// binaryProblem returns why the node's etcd must not be started, or nil. etcd
// itself does not refuse a skipped version, and may then damage its data.
func (m *model) binaryProblem(s *seat) *world.Problem {
	binary := m.obs.Binaries[s.Site.Key()]
	problem := &world.Problem{Code: world.BinaryUnusable, Node: s.Node}
	switch own, cluster := minor(binary.Version), m.clusterMinor(); {
	case binary.Unusable != "":
		problem.Message = fmt.Sprintf("etcd binary %s cannot be run: %s", s.Etcd.Binary, binary.Unusable)
		problem.Remedy = "Install it, or correct etcd.binary."
	case own < oldestMinor || own > newestMinor:
		problem.Message = fmt.Sprintf("etcd binary %s is version %s", s.Etcd.Binary, binary.Version)
		problem.Remedy = fmt.Sprintf("Set etcd.binary to an etcd from 3.%d to 3.%d.", oldestMinor, newestMinor)
	case cluster != 0 && (own < cluster || own > cluster+1):
		problem.Message = fmt.Sprintf("etcd binary %s is version %s, but the cluster is at 3.%d, and a member may only be at that or the next minor version",
			s.Etcd.Binary, binary.Version, cluster)
		problem.Remedy = fmt.Sprintf("Set etcd.binary to an etcd 3.%d.", cluster)
	default:
		return nil
	}
	return problem
}

func (m *model) binaryFits(s *seat) bool {
	problem := m.binaryProblem(s)
	if problem != nil {
		m.report(*problem)
	}
	return problem == nil
}
