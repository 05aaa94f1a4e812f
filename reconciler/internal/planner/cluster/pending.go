package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// A new configuration is pending until its member has proved it. The member must serve, reach its peers and be reached
// by them, take a write of the size that Quorate needs, and keep all that up for a while in one process.

const (
	// lapseLimit is how long a member that has served may lack a part of its proof, as it does during an election.
	lapseLimit = 10 * time.Second
	// maxLapses is how often a member may lose and regain its proof before its new configuration counts as failed.
	maxLapses = 3
	// maxRepeats is how often a member is started again with its new configuration while a report of a broken link may be stale.
	maxRepeats = 2
	// recentChange is how long after its start a configuration is blamed for a crash loop. For as long, its success shortens the wait for the same
	// change on other members.
	recentChange = 24 * time.Hour
	// A crash loop is crashLoop ends of the process in a row, none of which came after a run of steadyRun.
	crashLoop = 3
	steadyRun = 10 * time.Minute
)

// PendingState is how a member's new configuration stands.
type PendingState int

// The states.
const (
	// PendingNone is for a member that has proved itself, or has no new configuration.
	PendingNone PendingState = iota
	PendingUnproven
	// A failed configuration is rolled back. So is a withdrawn one, which the files no longer want.
	PendingFailed
	PendingWithdrawn
	// An inconclusive configuration has only a report against it that may be stale. The member is started with the same configuration again.
	PendingInconclusive
)

// PendingVerdict is the verdict on one member's new configuration.
type PendingVerdict struct {
	State PendingState
	// Detail is a clause that names the member, and says what it has yet to show or how it has failed.
	Detail string
	// Serving is true if the member serves meanwhile.
	Serving bool
	// Deadline is when a member that does not serve is given up on.
	Deadline time.Time
	// lacksOnlyWrite is true if the next observation's test write is all that the member's proof needs.
	lacksOnlyWrite bool
}

// judgePendingConfigs gives each member's new configuration its verdict. It must run before any prediction.
func (cl *Cluster) judgePendingConfigs() {
	for _, x := range cl.Members {
		x.Proven = time.Time{}
		if i := slices.IndexFunc(cl.Observed.Memory.Roster, func(r world.Member) bool { return r.ID == x.ID }); i >= 0 {
			x.Proven = cl.Observed.Memory.Roster[i].Proven
		}
	}
	for _, x := range cl.Members {
		mark, isPending := cl.pendingRecord(x)
		if !isPending {
			continue
		}
		cl.followProcess(x, &mark)
		proven := !mark.Began.IsZero() && x.Proven.Equal(mark.Began)
		if !proven {
			x.Pending, proven = cl.judgePendingConfig(x, &mark)
		}
		if proven && !mark.Began.IsZero() {
			x.Proven = mark.Began
		}
		recent := cl.Observed.At.Sub(mark.Began) < recentChange
		if proven && recent && guard.Forbids("a crash loop is rolled back", cl.crashLoops(x, mark)) {
			x.Pending = PendingVerdict{State: PendingFailed, Detail: x.Node + " keeps crashing since its configuration changed"}
		}
		if x.Pending.Serving = x.Serving; !proven || recent {
			if cl.PendingRecords == nil {
				cl.PendingRecords = map[world.MemberID]world.PendingRecord{}
			}
			cl.PendingRecords[x.ID] = mark
		}
	}
}

// pendingRecord returns what has been seen of the member's latest pending configuration.
func (cl *Cluster) pendingRecord(x *Member) (mark world.PendingRecord, isPending bool) {
	mark, marked := cl.Observed.Memory.Watermarks.Pending[x.ID]
	switch p := x.DataDir; {
	case x.Fate != Kept || p == nil:
		return mark, false
	case !p.ConfiguredFor(x):
		// A configuration stays pending although its host cannot be inspected.
		return mark, marked && cl.Content(p) == Unknown
	case p.Host.Config.Pending != nil:
		began := p.Host.Config.Pending.Began
		if !x.Proven.Equal(began) && began.Sub(mark.Began) >= recentChange && cl.mayBeProvenUnseen(x) {
			return mark, false
		}
		if !mark.Began.Equal(began) {
			mark = world.PendingRecord{Began: began}
		}
		return mark, true
	case marked && mark.Began.IsZero():
		// The crashes of a learner say nothing against a configuration that it has been given since.
		if digest := p.Host.Config.Digest(); mark.Config != digest {
			mark = world.PendingRecord{Config: digest}
		}
		return mark, true
	}
	if x.Learner && (cl.triesNewConfig(x) || cl.silentToManagementHost(x)) {
		return world.PendingRecord{Config: x.DataDir.Host.Config.Digest()}, true
	}
	return mark, false
}

// mayBeProvenUnseen is for a change that this management host has no record of. The host keeps the former configuration also after the
// proof, so that alone says nothing. A member that is found down is then started as it last ran, and is rolled back only if that fails.
func (cl *Cluster) mayBeProvenUnseen(x *Member) bool {
	config := x.DataDir.Host.Config
	// With a quorum, etcd's copy of the memory says which changes were proved.
	untold := x.Condition == Stopped && (!cl.Quorum || len(cl.Observed.Memory.Roster) == 0)
	return (untold || cl.Observed.At.Sub(config.Pending.Began) >= recentChange) && cl.FailedWith(x, *config) == nil
}

// HasForgottenChange reports whether the member's configuration changed lately, and nothing is known of how that went.
func (cl *Cluster) HasForgottenChange(x *Member) bool {
	_, followed := cl.PendingRecords[x.ID]
	return !followed && cl.Observed.At.Sub(x.DataDir.Host.Config.Pending.Began) < recentChange
}

// followProcess counts the ends of the member's process. systemd or the kubelet may have started another before anyone looked.
func (cl *Cluster) followProcess(x *Member, mark *world.PendingRecord) {
	host := x.DataDir.Host
	if host.Unreachable != "" || host.Process.Unknown != "" || !cl.Observed.At.After(mark.Began) {
		return
	}
	switch pid := host.Process.PID; {
	case mark.PID == 0:
	case !host.Process.Running || pid != 0 && pid != mark.PID:
		mark.PID, mark.Ends, mark.Ready, mark.Since = 0, mark.Ends+1, false, cl.Observed.At
	case cl.Observed.At.Sub(mark.Started) >= steadyRun:
		mark.Ends = 0
	}
	if mark.PID == 0 && host.Process.Running && x.Alive {
		mark.PID, mark.Started = host.Process.PID, cl.Observed.At
	}
}

// crashLoops reports whether the member keeps crashing. A process that has ended once and then could not be started again counts too.
func (cl *Cluster) crashLoops(x *Member, mark world.PendingRecord) bool {
	return mark.Ends >= crashLoop || mark.Ends > 0 && x.Condition == Stopped && cl.FailedWith(x, *x.DataDir.Host.Config) != nil
}

func (cl *Cluster) judgePendingConfig(x *Member, mark *world.PendingRecord) (pending PendingVerdict, proven bool) {
	// An observation that began before the restart may have been answered by the former etcd.
	if !cl.Observed.At.After(mark.Began) {
		return PendingVerdict{State: PendingUnproven, Detail: x.Node + " has only just been restarted", Deadline: mark.Began.Add(cl.Config.Policy.JoinTimeout)}, false
	}
	lack := cl.noteProof(x, mark)
	lasted, hold := cl.Observed.At.Sub(mark.Since), cl.holdFor(x, mark)
	if held := mark.Ready && guard.Requires("a change must last for minReady", lasted >= hold); held && (x.Learner || mark.Wrote) {
		return PendingVerdict{}, !x.Learner
	}
	pending = PendingVerdict{State: PendingUnproven, Detail: lack, Deadline: mark.Began.Add(cl.Config.Policy.JoinTimeout), lacksOnlyWrite: lack == "" && lasted >= hold}
	if lack == "" && lasted < hold {
		pending.Detail = fmt.Sprintf("%s has run with its new configuration for %s, and must run for %s", x.Node, lasted.Round(time.Second), hold)
		if hold == cl.Config.Policy.MinReady {
			pending.Detail += " (policy.minReady)"
		}
	} else if lack == "" {
		pending.Detail = x.Node + " has yet to take a write with its new configuration"
	}
	// A lack of quorum is no fault of this member's, as far as anyone can tell.
	lapses := lack != "" && mark.Served && cl.Quorum
	if lapses {
		pending.Deadline = mark.Since.Add(lapseLimit)
	}
	switch joined := mark.Began.IsZero(); {
	case x.Learner && mark.Ends >= crashLoop:
		pending.State, pending.Detail = PendingFailed, x.Node+" keeps crashing with a configuration that no other member has"
	case x.Learner:
	case joined && !x.Serving:
		pending = PendingVerdict{}
	case x.Condition == Stopped || mark.Ends > 0 && !joined:
		pending.State, pending.Detail = PendingFailed, x.Node+" has exited with its new configuration"
	case lapses && !joined && cl.Observed.At.After(pending.Deadline) && cl.deservesRepeat(x):
		pending.State = PendingInconclusive
	case lapses && (x.WriteFault().Refused || cl.Observed.At.After(pending.Deadline) || mark.Lapses > maxLapses):
		pending.State = PendingFailed
	case !joined && x.DataDir.ConfiguredFor(x) && guard.Forbids("a revert ends the wait", cl.isWithdrawn(x)):
		pending.State, pending.Detail = PendingWithdrawn, "the files no longer want the configuration that "+x.Node+" was trying"
	}
	return pending, false
}

// noteProof brings the record up to date, and returns what the member's proof lacks now, or "".
func (cl *Cluster) noteProof(x *Member, mark *world.PendingRecord) (lack string) {
	answers := x.Serving || x.Learner && x.Answer != nil
	// Once a new member votes, only the gate looks at its links. No rollback could mend them, and their repair must not wait for a rollback.
	judgesLinks := x.Learner || !mark.Began.IsZero()
	if !answers {
		lack = fmt.Sprintf("%s is %s", x.Node, cl.DescribeState(x))
	} else if fault := cl.LinkFault(x); guard.Forbids("a member is back once its peers reach it", fault != nil && judgesLinks) {
		lack = fault.String()
	} else if cl.Config.Policy.MinReady > 0 && cl.Content(x.DataDir) == Unknown {
		lack = fmt.Sprintf("Quorate cannot tell whether the etcd of %s stays up, since %s", x.Node, cl.DescribeDataDir(x.DataDir))
	}
	if ready := lack == ""; ready != mark.Ready || answers && !mark.Served {
		if mark.Ready {
			mark.Lapses++
		}
		mark.Ready, mark.Since = ready, cl.Observed.At
	}
	mark.Served = mark.Served || answers
	switch fault := x.WriteFault(); {
	case !x.Serving:
	// Under an alarm etcd refuses writes whatever the configuration is.
	case len(cl.Alarms) > 0 || x.Answer.Write != nil && guard.Requires("a member is back once it takes a write", fault.Detail == ""):
		mark.Wrote = true
	case fault.Detail != "" && !mark.Wrote:
		lack = x.WriteProblem()
	}
	return lack
}

// isWithdrawn reports whether the files no longer want the configuration that the member is trying. A member that serves is left to prove
// itself, unless the files were reverted.
func (cl *Cluster) isWithdrawn(x *Member) bool {
	declared := cl.DeclaredConfig(x)
	return !declared.StartsLike(*x.DataDir.Host.Config) && (!x.Serving || declared.StartsLike(x.DataDir.Host.Former()))
}

// deservesRepeat reports whether a member that has not proved its configuration in time is started with that configuration once more.
func (cl *Cluster) deservesRepeat(x *Member) bool {
	return x.Serving && x.WriteFault().Detail == "" && x.DataDir.ConfiguredFor(x) && x.DataDir.Host.Config.Pending != nil &&
		x.DataDir.Host.Config.Pending.Repeats < maxRepeats && !cl.isWithdrawn(x) && cl.linkFaultMayBeStale(x)
}
