package planner

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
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
		if note(x.Version); x.Version == "" && x.home != nil && m.holds(x.home, x) {
			note(x.home.host.Disk.Version)
		}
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
	field := "binary"
	if s.Site.Runner == schema.RunnerStaticPod {
		field = "image"
	}
	program := strings.TrimSpace(fmt.Sprintf("etcd %s %s", field, s.Program()))
	switch own, cluster := minor(binary.Version), m.clusterMinor(); {
	case binary.Unusable != "":
		problem.Message = fmt.Sprintf("%s cannot be run: %s", program, binary.Unusable)
		problem.Remedy = fmt.Sprintf("Install it, or correct etcd.%s.", field)
	// An old cluster's members are still started with what they have.
	case binary.Version == "", own == cluster && own != 0:
		return nil
	case own < oldestMinor || own > newestMinor:
		problem.Message = fmt.Sprintf("%s is version %s", program, binary.Version)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd from 3.%d to 3.%d.", field, oldestMinor, newestMinor)
	case cluster != 0 && (own < cluster || own > cluster+1):
		problem.Message = fmt.Sprintf("%s is version %s, but the cluster is at 3.%d, and a member may only be at that or the next minor version",
			program, binary.Version, cluster)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd 3.%d.", field, cluster)
	default:
		return nil
	}
	return problem
}

func (m *model) versionOf(s *seat) string { return m.obs.Binaries[s.Site.Key()].Version }

// lastVersion is what the member ran as or, failing that, what its data says of the cluster.
func (x *member) lastVersion() string { return cmp.Or(x.Version, x.home.host.Disk.Version) }

// changesMinor reports whether starting the member as declared would give it another minor version.
func (m *model) changesMinor(x *member) bool {
	was, next := minor(x.lastVersion()), minor(m.versionOf(x.seat))
	return was != 0 && next != 0 && was != next
}

// sideEffects is what a start as declared does besides starting, to be added to its reason.
func (m *model) sideEffects(x *member) string {
	var text string
	if m.changesMinor(x) {
		text = fmt.Sprintf("; it goes from etcd %s to %s, which cannot be undone once every member has", x.lastVersion(), m.versionOf(x.seat))
	}
	if !x.home.configuredFor(x) && x.home.site.Runner != schema.RunnerStaticPod {
		text += "; from then on it has only the settings in the files"
	}
	return text
}

func (m *model) binaryFits(s *seat) bool {
	problem := m.binaryProblem(s)
	if problem != nil {
		m.report(*problem)
	}
	return problem == nil
}
