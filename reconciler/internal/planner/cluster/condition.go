package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Condition is what a member's host and data dir allow to be done with it.
type Condition int

// The conditions.
const (
	// Stuck is for a member of which something is unknown or contradictory. It is neither started nor replaced.
	Stuck Condition = iota
	Running
	// Stopped is for a member that has its whole log, and can be started.
	Stopped
	// Fresh is for a member that has never had a log, and can be started for the first time.
	Fresh
	// Lost is for a member that had a log and has it no longer. It must never run under its ID again.
	Lost
)

// raftBehindLeader is in etcd's panic when a leader remembers more of a member's log than the member does.
const raftBehindLeader = "is out of range [lastIndex("

func (cl *Cluster) diagnose(x *Member) {
	stick := func(code world.Code, message, remedy string) {
		x.Problem = &world.Problem{Code: code, Node: x.Node, Message: message, Remedy: remedy}
	}
	p := x.DataDir
	switch {
	case x.Problem != nil:
	case p == nil:
		x.Trouble = "the member's data dir is not known"
	case x.Fate == Kept && p != x.Spec.DataDir:
		var message, remedy string
		message, remedy, x.StopAdvice = cl.changedDataDir(x)
		stick(world.DataDirChanged, message, remedy)
	case p.SupervisorChanged():
		was := p.Record.HostSpec
		stick(world.RunnerChanged, fmt.Sprintf("the member was set up with the runner %q, in %s%s, and the files name another runner, unit or manifest", was.Runner, was.Unit, was.Manifest),
			fmt.Sprintf(`Put etcd.runner, etcd.unit and etcd.manifest of %s back as they were. To change them, set the node's state to "absent", run %s, and declare the node again.`, x.Node, cl.Command("apply")))
	// Without its log, a data dir no longer says whose it is, but the open files do.
	case x.OpenFiles() != nil && (p.PutsBack() || cl.Content(p) == Empty || cl.Content(p) == HalfInitialised):
		x.Condition, x.Trouble = Lost, x.Deletion()
	case guard.Forbids("unknown is not dead", cl.Obstacle(p) != nil):
		x.Problem = cl.Obstacle(p)
	case cl.Holds(p, x) && x.Alive && !p.Host.Process.Running && !cl.justExited(x):
		stick(world.DataDirCopy,
			fmt.Sprintf("member %s is running, but not from %s, which holds a copy of its data", x.ID, p.HostSpec.DataDir),
			fmt.Sprintf("Set etcd.dataDir of %s to the folder that the running member uses.", x.Node))
	case cl.Holds(p, x):
		x.Condition, x.Trouble = cl.judgeLog(x)
	case cl.Content(p) == Current:
		stick(world.DataDirMismatch,
			fmt.Sprintf("%s holds the data of member %s, but this node's member is %s", p.HostSpec.DataDir, p.Host.Disk.Member, x.ID),
			fmt.Sprintf("Set etcd.dataDir of %s to the folder that the node's own member uses, or put that member's data back.", x.Node))
	case x.runsElsewhere():
		stick(world.DataDirMismatch,
			fmt.Sprintf("member %s is running, but %s", x.ID, cl.DescribeDataDir(p)),
			fmt.Sprintf("Set etcd.dataDir of %s to the folder that the member uses.", x.Node))
		x.StopAdvice = fmt.Sprintf("If the member's data was deleted, stop that etcd and run %s, which replaces the member.", cl.Command("apply"))
	case !x.Started() && cl.tenant(p, x) != nil:
		stick(world.DataDirMismatch,
			fmt.Sprintf("%s is set up for member %s, but this node's member is %s", p.HostSpec.DataDir, cl.tenant(p, x).ID, x.ID),
			fmt.Sprintf("Give %s an etcd.dataDir of its own.", x.Node))
	// An etcd that has yet to write its log is taken for this member's, unless Quorate started it for a member that has left since.
	case !x.Started() && p.Host.Process.Running && p.Host.Disk.Cluster == 0 && cl.Content(p) != Foreign && (!p.Host.Process.Managed || p.Host.Config == nil || p.ConfiguredFor(x)):
		x.Condition = Running
	case cl.neverHadLog(x) && cl.mayHaveRunUnseen(x):
		x.Trouble = "its data dir is empty, and only the members that are down can tell whether this member has run before"
	case guard.Requires("a wiped member is not started", cl.neverHadLog(x)):
		x.Condition = Fresh
	default:
		x.Condition, x.Trouble = Lost, "its data is lost, since "+cl.DescribeDataDir(p)
	}
	if x.Problem != nil {
		x.Trouble = x.Problem.Message
	}
}

// tenant returns another member whose process or only record a first start of x in that data dir would replace, or nil.
func (cl *Cluster) tenant(p *DataDir, x *Member) *Member {
	return world.Find(cl.Members, func(o *Member) bool {
		return o != x && (p.Runs(o) || cl.ShowsLaunch(p, o) && !o.Learner && !o.Started())
	})
}

// runsElsewhere reports whether a member whose data dir lacks its IDs runs from somewhere else. A member that has yet to announce itself may
// be starting in that data dir, or may just have failed to.
func (x *Member) runsElsewhere() bool {
	running, configured := x.DataDir.Host.Process.Running, x.DataDir.ConfiguredFor(x)
	if x.Started() {
		return x.Alive && (!running || !configured)
	}
	return x.Alive && !running && !configured
}

// justExited reports whether the member answered and then ended, between two looks of one observation.
func (cl *Cluster) justExited(x *Member) bool {
	return x.Answer == nil && x.DataDir.ConfiguredFor(x)
}

// judgeLog gives the condition of a member whose data dir has its IDs, and the trouble if the member is lost.
func (cl *Cluster) judgeLog(x *Member) (Condition, string) {
	p := x.DataDir
	switch disk, applied := p.Host.Disk, cl.Observed.Memory.Watermarks.Applied[x.ID]; {
	case disk.State == world.DiskDamaged:
		return Lost, cl.DescribeDataDir(p)
	case p.Host.Process.Running:
		return Running, ""
	case p.ConfiguredFor(x) && strings.Contains(p.Host.Process.LastWords, raftBehindLeader):
		return Lost, fmt.Sprintf("%s was rolled back: the leader remembers more of this member's log than the data dir holds", p.HostSpec.DataDir)
	case disk.Unscanned:
	case disk.LastIndex == 0:
		return Lost, fmt.Sprintf("the log in %s has no entries", p.HostSpec.DataDir)
	case guard.Forbids("a rolled-back member is not started", disk.LastIndex < applied):
		return Lost, fmt.Sprintf("%s was rolled back: its log ends at entry %d, and the member had applied %d", p.HostSpec.DataDir, disk.LastIndex, applied)
	}
	return Stopped, ""
}

// neverHadLog reports whether a member whose data dir lacks its IDs has never had a log. A voter that was ever launched may have voted, unless
// this run saw that launch fail.
func (cl *Cluster) neverHadLog(x *Member) bool {
	if cl.announced(x) || cl.Observed.Memory.Watermarks.Applied[x.ID] > 0 {
		return false
	}
	return x.Learner || !cl.launched(x) || cl.StartFailed(x) || x.DataDir.Host.Process.LastWords != "" && cl.neverFormed()
}

// announced reports whether any member that answered knows that x has started. Without a quorum, some members know less than others.
func (cl *Cluster) announced(x *Member) bool {
	return x.Started() || slices.ContainsFunc(cl.Observed.Peers, func(a world.PeerAnswer) bool {
		return a.Cluster == cl.Identity.ID && slices.ContainsFunc(a.Members, func(o world.Member) bool { return o.ID == x.ID && o.Started() })
	})
}

// mayHaveRunUnseen reports whether a voter that seems never to have run may have run after all. With neither a quorum nor a memory, only the
// members that answer can be asked, and a member that is down may have heard the voter announce itself.
func (cl *Cluster) mayHaveRunUnseen(x *Member) bool {
	return !cl.Quorum && len(cl.Observed.Memory.Roster) == 0 && !x.Learner && slices.ContainsFunc(cl.Members, func(o *Member) bool {
		return o != x && !o.Alive && (o.DataDir == nil || cl.Holds(o.DataDir, o) || cl.Content(o.DataDir).Obscure())
	})
}

// neverFormed reports whether a bootstrap is open, and no founder shows any sign of an election. Then no log holds more than the list of
// founders, so a founder that failed to start has no log to lose.
func (cl *Cluster) neverFormed() bool {
	announced := slices.ContainsFunc(cl.Observed.Peers, func(a world.PeerAnswer) bool {
		return a.Cluster == cl.Identity.ID && slices.ContainsFunc(a.Members, world.Member.Started)
	})
	return cl.Operation.Is(world.Bootstrapping) && !cl.Quorum && !announced && !slices.ContainsFunc(cl.Members, func(x *Member) bool {
		switch p := x.DataDir; {
		case p == nil || cl.Content(p).Obscure() || x.Answer != nil:
			return true
		case !cl.Holds(p, x):
			return false
		case p.Host.Process.Running:
			return !slices.ContainsFunc(cl.Observed.Peers, func(a world.PeerAnswer) bool {
				return a.Cluster == cl.Identity.ID && slices.Contains(x.PeerURLs, a.URL)
			})
		default:
			return p.Host.Disk.Term != 1
		}
	})
}

// launched reports whether the member was ever started. It looks at every data dir, since the files may have given the member another since.
func (cl *Cluster) launched(x *Member) bool {
	return slices.ContainsFunc(cl.DataDirs, func(p *DataDir) bool { return cl.ShowsLaunch(p, x) })
}

// ShowsLaunch reports whether the data dir shows that the member was started there. A start leaves the cluster's marker and the member's
// configuration. The marker is still there after another cluster's etcd has replaced the configuration.
func (cl *Cluster) ShowsLaunch(p *DataDir, x *Member) bool {
	config, marker := p.Host.Config, p.Host.Marker
	replaced := config != nil && !cl.Identity.Owns(config.Cluster) && marker != nil && marker.Cluster == cl.Identity.ID
	return p.ConfiguredFor(x) || replaced && p.Record != nil && p.Record.Member == x.ID
}

// StartFailed reports whether a start of the member has failed in this run.
func (cl *Cluster) StartFailed(x *Member) bool {
	return cl.Failure(func(s world.Step) bool { return s.Action == world.EtcdStart && s.Member == x.ID }) != nil
}

// Applied is the last raft entry that the member reports as applied, or 0 if it did not answer.
func (x *Member) Applied() uint64 {
	if x.Answer == nil {
		return 0
	}
	return x.Answer.Applied
}

// Suspended reports whether the member's process is stopped by a signal.
func (x *Member) Suspended() bool { return x.DataDir != nil && x.DataDir.Host.Process.Suspended }
