package planner

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func (s *seat) joinsExternally() bool { return s != nil && s.Etcd.Join == schema.JoinExternal }

func (p *place) runExternally() bool { return p != nil && p.site.Runner == schema.RunnerExternal }

// joining reports whether something else is in the middle of bringing the member in. It is not to be disturbed.
func (m *model) joining(x *member) bool {
	return x.fate == kept && x.seat.joinsExternally() && (x.Learner || !x.Started())
}

// awaitJoin waits for the first wanted node that something else brings in, once its host is clean.
func (m *model) awaitJoin() bool {
	for _, s := range m.wanted() {
		x := s.member
		if !s.joinsExternally() || s.disputed || x != nil && (!m.joining(x) || x.problem != nil) {
			continue
		}
		if x == nil && !m.readyForExternalJoin(s) {
			continue
		}
		step := world.Step{
			Action: world.MemberAwait, Lane: world.LaneMembership, Node: s.Node, PeerURLs: s.Etcd.PeerURLs,
			Reason:  fmt.Sprintf(`join is "external": something else adds and starts it, at %s`, urls(s.Etcd.PeerURLs)),
			Waiting: "for something else to add a member at " + urls(s.Etcd.PeerURLs),
		}
		if x != nil {
			step.Waiting, step.Progress = fmt.Sprintf("for something else to finish the join of member %s, which is %s", x.ID, m.state(x)), 1
			if x.answer != nil {
				step.Progress += x.answer.Applied
			}
		}
		if !m.add(step) {
			continue
		}
		if x == nil {
			x = m.foreseeMember(s)
		}
		x.Learner, x.alive, x.serving, x.foreseen, x.condition = false, true, true, true, running
		x.Name, x.PeerURLs, x.ClientURLs = s.Etcd.Name, s.Etcd.PeerURLs, s.Etcd.ClientURLs
		x.answer = &world.ClientAnswer{URL: x.ClientURLs[0]}
		host := &s.place.host
		host.Process, host.Setup, host.Config = world.Process{Running: true}, nil, nil
		host.Disk.State, host.Disk.Member, host.Disk.Cluster = world.DiskIntact, x.ID, m.identity.ID
		// What brings the member in brings its certificates too.
		if !s.Site.TLS.Issued {
			s.place.certificates = world.SiteCertificates{}
		}
		return true
	}
	return false
}

func (m *model) readyForExternalJoin(s *seat) bool {
	if !m.addressIsFree(s) {
		return false
	}
	if problem := m.obstacle(s.place); problem != nil {
		m.report(*problem)
		return false
	}
	if m.failure(func(f world.Step) bool { return f.Lane == world.LaneCleanup && f.Node == s.Node }) != nil {
		return false
	}
	// A join that began after the members were listed shows as a running etcd with files of its own.
	return m.content(s.place) == Empty || s.place.host.Process.Running
}

// mayFound reports whether Quorate is the one to start the seat's first etcd.
func (m *model) mayFound(s *seat) bool {
	if !s.joinsExternally() && !s.place.runExternally() {
		return true
	}
	m.block(world.ExternallyRun, s.Node, "no cluster runs, and the files say that something else starts this node's member",
		`Create the cluster with that, and apply adopts it. To have Quorate create it, set etcd.join to "learner" and etcd.runner to another than "external".`)
	return false
}

func (m *model) blockExternalStart(x *member) {
	message := "its etcd is not running, and another program's job to start"
	if words := x.home.host.Process.LastWords; words != "" {
		message += "; it last said: " + words
	}
	m.block(world.ExternallyRun, x.node, message, "Start it with the agent or unit that runs it. Its data is intact.")
}
