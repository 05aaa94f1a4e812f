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
	// oldestDowngrade is the oldest that a cluster can be taken back to.
	oldestDowngrade = 5
)

func minor(version string) int { return world.Minor(version) }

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
			// A founder that waits for the others has told nobody its version, and not every log records one.
			if x.home.configuredFor(x) && (x.home.runs(x) || x.home.host.Disk.Version == "") {
				note(x.home.host.Config.Version)
			}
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
		problem.Remedy = cmp.Or(binary.Remedy, fmt.Sprintf("Mend that, or correct etcd.%s.", field))
	// An old cluster's members are still started with what they have.
	case binary.Version == "", own == cluster && own != 0:
		return nil
	case own < oldestMinor || own > newestMinor:
		problem.Message = fmt.Sprintf("%s is version %s", program, binary.Version)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd from 3.%d to 3.%d.", field, oldestMinor, newestMinor)
	case cluster != 0 && (own < cluster || own > cluster+1) && m.op.Is(world.Recovering):
		problem.Message = fmt.Sprintf("%s is version %s, but the data to recover from is that of etcd 3.%d", program, binary.Version, cluster)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd 3.%d until the cluster is recovered, or name another snapshot.", field, cluster)
	case cluster != 0 && own < cluster && own != m.downgradeMinor():
		problem.Message = fmt.Sprintf("%s is version %s, but the cluster is at 3.%d, and no downgrade to that has been prepared", program, binary.Version, cluster)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd 3.%d.", field, cluster)
		if cluster > oldestDowngrade {
			problem.Remedy += fmt.Sprintf(" To go back, which takes one minor version at a time, first run `etcdctl downgrade enable 3.%d` while every member serves.", cluster-1)
		}
	case cluster != 0 && own > cluster+1:
		problem.Message = fmt.Sprintf("%s is version %s, but the cluster is at 3.%d, and a member may only be at that or the next minor version",
			program, binary.Version, cluster)
		problem.Remedy = fmt.Sprintf("Set etcd.%s to an etcd 3.%d. To upgrade, set it to a 3.%d, and go on only once every member has that.", field, cluster, cluster+1)
	default:
		return nil
	}
	return problem
}

// downgradeMinor is the version that a person has had etcd prepare to go back to, or 0.
func (m *model) downgradeMinor() int {
	for _, x := range m.members {
		if x.answer != nil && x.answer.Downgrade != "" {
			return minor(x.answer.Downgrade)
		}
	}
	return 0
}

// versionWait says what etcd has yet to do by itself before the member can have its declared version, or is "".
func (m *model) versionWait(x *member) string {
	next, agreed := minor(m.versionOf(x.seat)), 0
	for _, a := range m.servedBy(m.identity.ID) {
		agreed = max(agreed, minor(a.ClusterVersion))
	}
	switch {
	case !m.changesMinor(x):
	case agreed != 0 && next > agreed+1:
		return fmt.Sprintf("for the cluster's version to rise from 3.%d", agreed)
	case agreed > next || x.answer != nil && minor(x.answer.Storage) > next:
		return fmt.Sprintf("for etcd to take its data back to version 3.%d", next)
	}
	return ""
}

// changesVersion is changesMinor for a patch release too, which the data does not tell.
func (m *model) changesVersion(x *member) bool {
	next := m.versionOf(x.seat)
	// An image's tag need not be what its etcd calls itself.
	if x.home.configuredFor(x) && x.home.host.Process.Managed && x.home.host.Config.Version == next {
		return false
	}
	return m.changesMinor(x) || x.Version != "" && next != "" && x.Version != next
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
	if m.changesVersion(x) {
		text = fmt.Sprintf("; it goes from etcd %s to %s", x.lastVersion(), m.versionOf(x.seat))
	}
	if m.changesMinor(x) && minor(m.versionOf(x.seat)) > m.clusterMinor() {
		text += ", which takes a downgrade to undo once every member has"
	}
	if !x.home.configuredFor(x) && x.home.site.Runner != schema.RunnerStaticPod {
		text += "; from then on it has only the settings in the files"
		if extras := m.extraSettings(x); len(extras) > 0 {
			text += ", and loses " + strings.Join(extras, ", ")
		}
	}
	return text
}

// launchProblem returns why the node's etcd cannot be started as declared, or nil.
func (m *model) launchProblem(s *seat) *world.Problem {
	if problem := m.binaryProblem(s); problem != nil {
		return problem
	}
	return cmp.Or(m.settingsProblem(s, s.Etcd.Settings), m.quotaProblem(s))
}

func (m *model) binaryFits(s *seat) bool {
	problem := m.launchProblem(s)
	if problem != nil {
		m.report(*problem)
	}
	return problem == nil
}
