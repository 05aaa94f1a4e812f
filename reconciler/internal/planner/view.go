package planner

import (
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// View is the cluster as it was observed, before any step.
type View struct {
	// Cluster is 0 when there is none.
	Cluster world.ClusterID
	Quorum  bool
	// Declared counts the wanted members, and Serving the voters that served a read.
	Declared, Voters, Serving, Tolerance int
	Members                              []MemberView
	DataDirs                             []DataDirView
	// Subnets is nil when they are not managed or could not be read.
	Subnets *world.SubnetUse
	// Machines is nil when the files have no remediation.
	Machines *MachinesView
	// Snapshots are this cluster's, the newest first.
	Snapshots []world.Snapshot
}

// MemberView is one member.
type MemberView struct {
	world.Member
	Node, State            string
	Alive, Serving, Leader bool
}

// DataDirView is one site.
type DataDirView struct {
	Node, Path, Detail string
	Content            Content
	Member             world.MemberID
	Cluster            world.ClusterID
	Running, Owed      bool
	Quarantined        []string
}

func (m *model) view() View {
	v := View{Quorum: m.quorum, Declared: len(m.wanted()), Voters: len(m.voters()), Serving: len(m.servingVoters()), Tolerance: m.tolerance()}
	v.Snapshots = m.ownSnapshots()
	v.Members, v.DataDirs = slices.Grow(v.Members, len(m.members)), slices.Grow(v.DataDirs, len(m.places))
	var leader world.MemberID
	if m.identity != nil {
		v.Cluster = m.identity.ID
		// A leader that has lost its quorum claims the title for a while, so only a serving member is believed.
		if serving := m.servedBy(v.Cluster); len(serving) > 0 {
			leader = serving[0].Leader
		}
	}
	for _, x := range m.members {
		v.Members = append(v.Members, MemberView{
			Member: x.Member, Node: x.node, State: m.state(x), Alive: x.alive, Serving: x.serving, Leader: x.ID == leader,
		})
	}
	for _, p := range m.places {
		content := m.content(p)
		if content == Current && p.host.Disk.State == world.DiskDamaged {
			content = Corrupt
		}
		v.DataDirs = append(v.DataDirs, DataDirView{
			Node: p.node, Path: p.site.DataDir, Detail: m.detail(p), Content: content,
			Member: p.host.Disk.Member, Cluster: p.host.Disk.Cluster,
			Running: p.host.Process.Running, Owed: m.owed(p), Quarantined: p.host.Quarantined,
		})
	}
	return v
}
