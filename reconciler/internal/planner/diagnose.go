package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// condition is what a member's host and data dir allow to be done with it.
type condition int

const (
	// stuck: something is unknown or contradictory, so it is neither started nor replaced.
	stuck condition = iota
	running
	// stopped: it has its whole log, and can be started.
	stopped
	// fresh: it has never had a log, and can be started for the first time.
	fresh
	// lost: it had a log and has it no longer, so it must never run under its ID again.
	lost
)

// raftBehindLeader is in etcd's panic when a leader remembers more of a member's log than the member does.
const raftBehindLeader = "is out of range [lastIndex("

func (m *model) diagnose(x *member) {
	stick := func(code world.Code, message, remedy string) {
		x.problem = &world.Problem{Code: code, Node: x.node, Message: message, Remedy: remedy}
	}
	p := x.home
	switch {
	case x.problem != nil:
	case p == nil:
		x.trouble = "its data dir is not known"
	case x.fate == kept && p != x.seat.place:
		message, remedy := m.changedPlace(x)
		stick(world.DataDirChanged, message, remedy)
	case p.supervisorChanged():
		was := p.record.Site
		stick(world.RunnerChanged, fmt.Sprintf("it was set up with the runner %q, in %s%s, and the files name another", was.Runner, was.Unit, was.Manifest),
			"Put etcd.runner, etcd.unit and etcd.manifest back. To change them, retire the node, apply, and declare it again.")
	case m.obstacle(p) != nil:
		x.problem = m.obstacle(p)
	case m.holds(p, x) && x.alive && !p.host.Process.Running && !m.justExited(x):
		stick(world.DataDirCopy,
			fmt.Sprintf("member %s is running, but not from %s, which holds a copy of its data", x.ID, p.site.DataDir),
			"Set the node's etcd.dataDir to the folder that the running member uses.")
	case m.holds(p, x):
		x.condition, x.trouble = m.judgeLog(x)
	case m.content(p) == Current:
		stick(world.DataDirMismatch,
			fmt.Sprintf("%s holds the data of member %s, but this node's member is %s", p.site.DataDir, p.host.Disk.Member, x.ID),
			"Set the node's etcd.dataDir to the folder that its own member uses, or put its own data back.")
	case x.runsElsewhere():
		stick(world.DataDirMismatch,
			fmt.Sprintf("member %s is running, but %s", x.ID, m.detail(p)),
			"Set the node's etcd.dataDir to the folder that the member uses. If its data was deleted, stop that etcd, and the next apply replaces it.")
	case !x.Started() && m.tenant(p, x) != nil:
		stick(world.DataDirMismatch,
			fmt.Sprintf("%s is set up for member %s, but this node's member is %s", p.site.DataDir, m.tenant(p, x).ID, x.ID),
			"Give the node an etcd.dataDir of its own.")
	case !x.Started() && p.host.Process.Running && p.host.Disk.Cluster == 0 && m.content(p) != Foreign:
		x.condition = running
	case m.neverHadLog(x):
		x.condition = fresh
	default:
		x.condition, x.trouble = lost, "its log is gone: "+m.detail(p)
	}
	if x.problem != nil {
		x.trouble = x.problem.Message
	}
}

// tenant returns another member that a first start of x at the place would take from, or nil. See neededBy.
func (m *model) tenant(p *place, x *member) *member {
	return find(m.members, func(o *member) bool {
		return o != x && (p.runs(o) || p.configuredFor(o) && !o.Learner && !o.Started())
	})
}

// runsElsewhere is for a member whose data dir does not have its IDs. One that
// has yet to announce itself may be starting there, or may just have failed to.
func (x *member) runsElsewhere() bool {
	running, configured := x.home.host.Process.Running, x.home.configuredFor(x)
	if x.Started() {
		return x.alive && (!running || !configured)
	}
	return x.alive && !running && !configured
}

// justExited reports whether the member answered and then ended, between two looks of one observation.
func (m *model) justExited(x *member) bool {
	return x.answer == nil && x.home.configuredFor(x)
}

// judgeLog is for a member whose data dir has its IDs.
func (m *model) judgeLog(x *member) (condition, string) {
	p := x.home
	switch disk, applied := p.host.Disk, m.obs.Memory.Marks.Applied[x.ID]; {
	case disk.State == world.DiskDamaged:
		return lost, m.detail(p)
	case p.host.Process.Running:
		return running, ""
	case p.configuredFor(x) && strings.Contains(p.host.Process.LastWords, raftBehindLeader):
		return lost, fmt.Sprintf("%s was rolled back: the leader remembers more of its log than it has", p.site.DataDir)
	case disk.Unscanned:
	case disk.LastIndex == 0:
		return lost, fmt.Sprintf("the log in %s has no entries", p.site.DataDir)
	case disk.LastIndex < applied:
		return lost, fmt.Sprintf("%s was rolled back: its log ends at entry %d, and the member had applied %d", p.site.DataDir, disk.LastIndex, applied)
	}
	return stopped, ""
}

// neverHadLog is for a member whose data dir does not have its IDs. A voter
// that was ever launched may have voted, unless this run saw that launch fail.
func (m *model) neverHadLog(x *member) bool {
	if x.Started() || m.obs.Memory.Marks.Applied[x.ID] > 0 {
		return false
	}
	return x.Learner || !m.launched(x) || m.startFailed(x) || x.home.host.Process.LastWords != "" && m.neverFormed()
}

// neverFormed reports whether a bootstrap is open, and no founder shows any sign of an election.
// Then no log holds more than the list of founders, and one that failed to start has none to lose.
func (m *model) neverFormed() bool {
	announced := slices.ContainsFunc(m.obs.Peers, func(a world.PeerAnswer) bool {
		return a.Cluster == m.identity.ID && slices.ContainsFunc(a.Members, world.Member.Started)
	})
	return m.op.Is(world.Bootstrapping) && !m.quorum && !announced && !slices.ContainsFunc(m.members, func(x *member) bool {
		switch p := x.home; {
		case p == nil || m.content(p).obscure() || x.answer != nil:
			return true
		case !m.holds(p, x):
			return false
		case p.host.Process.Running:
			return !slices.ContainsFunc(m.obs.Peers, func(a world.PeerAnswer) bool { return a.Cluster == m.identity.ID && slices.Contains(x.PeerURLs, a.URL) })
		default:
			return p.host.Disk.Term != 1
		}
	})
}

// launched looks at every place, since the files may have given the member another data dir since.
func (m *model) launched(x *member) bool {
	return slices.ContainsFunc(m.places, func(p *place) bool { return p.configuredFor(x) })
}

func (m *model) startFailed(x *member) bool {
	return m.failure(func(s world.Step) bool { return s.Action == world.EtcdStart && s.Member == x.ID }) != nil
}

func (x *member) applied() uint64 {
	if x.answer == nil {
		return 0
	}
	return x.answer.Applied
}

func (x *member) frozen() bool { return x.home != nil && x.home.host.Process.Frozen }

// state says in a few words how a member is.
func (m *model) state(x *member) string {
	switch {
	case x.serving:
		return "serving"
	case x.frozen():
		return fmt.Sprintf("suspended (process %d)", x.home.host.Process.PID)
	case x.refusal != nil:
		return "running, but " + x.refusal.Detail
	case x.heard:
		return "silent to Quorate, while the leader hears from it"
	case x.answer != nil && x.Learner:
		return "a learner"
	case x.answer != nil:
		return "running, but serves no reads: " + x.answer.NotServing
	case !x.alive && x.home != nil && m.content(x.home) == Unknown:
		return "not answering, and " + m.detail(x.home)
	case x.condition == lost || x.condition == stuck && !x.alive:
		return "down: " + x.trouble
	case !x.alive && x.condition == running && !x.foreseen && len(m.obs.Clients) > 0 && !m.askedWhereItListens(x):
		return fmt.Sprintf("set up for %s, which the files do not name, so it may serve there unseen", urls(x.home.host.Config.ClientURLs))
	case x.alive || x.condition == running:
		return "running, but does not answer clients" + m.silence(x)
	case x.condition == fresh:
		return "never started"
	}
	return "stopped"
}

func (m *model) silence(x *member) string {
	for _, a := range m.obs.Clients {
		if a.Silent != "" && slices.Contains(x.ClientURLs, a.URL) {
			return fmt.Sprintf(" at %s: %s", a.URL, a.Silent)
		}
	}
	return ""
}

func (m *model) unsettled() string {
	for _, x := range m.voters() {
		if !x.serving && !x.frozen() && !x.heard && x.refusal == nil && (x.alive || x.condition == running) {
			return fmt.Sprintf("%s is %s", x.node, m.state(x))
		}
	}
	return ""
}
