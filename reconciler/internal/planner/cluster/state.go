package cluster

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func (cl *Cluster) silence(x *Member) string {
	for _, a := range cl.Observed.Clients {
		if a.Silent != "" && slices.Contains(x.ClientURLs, a.URL) {
			return fmt.Sprintf(" at %s: %s", a.URL, a.Silent)
		}
	}
	return ""
}

// Unsettled describes a voter that runs and does not work yet, which often passes in seconds. It is "" if there is none.
func (cl *Cluster) Unsettled() string {
	for _, x := range cl.Voters() {
		if cl.stateOf(x).mayPass() && (x.Alive || x.Condition == Running) {
			return fmt.Sprintf("%s is %s", x.Node, cl.DescribeState(x))
		}
		if fault := x.WriteFault(); fault.Detail != "" && !fault.Refused {
			return x.WriteProblem()
		}
	}
	return ""
}

// memberState is how a member is, as an operator would say it. Its condition says what may be done with it.
type memberState int

// The states, in the order of memberStates.
const (
	stateServingFromOpenFiles memberState = iota
	stateServing
	stateSuspended
	stateRefusingQuorate
	stateHeardByLeader
	stateLearning
	stateServingNoReads
	stateOutOfSight
	stateDown
	stateAtUnaskedAddress
	stateSilentToClients
	stateNeverStarted
	stateStopped
)

// memberStates is in order: the first row that applies gives the member's state.
var memberStates = [...]func(cl *Cluster, x *Member) bool{
	stateServingFromOpenFiles: func(_ *Cluster, x *Member) bool { return x.Serving && x.OpenFiles() != nil },
	stateServing:              func(_ *Cluster, x *Member) bool { return x.Serving },
	stateSuspended:            func(_ *Cluster, x *Member) bool { return x.Suspended() },
	stateRefusingQuorate:      func(_ *Cluster, x *Member) bool { return x.Refusal != nil },
	stateHeardByLeader:        func(_ *Cluster, x *Member) bool { return x.Heard },
	stateLearning:             func(_ *Cluster, x *Member) bool { return x.Answer != nil && x.Learner },
	stateServingNoReads:       func(_ *Cluster, x *Member) bool { return x.Answer != nil },
	stateOutOfSight: func(cl *Cluster, x *Member) bool {
		return !x.Alive && x.DataDir != nil && cl.Content(x.DataDir) == Unknown
	},
	stateDown: func(_ *Cluster, x *Member) bool { return x.Condition == Lost || x.Condition == Stuck && !x.Alive },
	stateAtUnaskedAddress: func(cl *Cluster, x *Member) bool {
		return !x.Alive && x.Condition == Running && !x.Foreseen && len(cl.Observed.Clients) > 0 && !cl.AskedWhereItListens(x)
	},
	stateSilentToClients: func(_ *Cluster, x *Member) bool { return x.Alive || x.Condition == Running },
	stateNeverStarted:    func(_ *Cluster, x *Member) bool { return x.Condition == Fresh },
}

// mayPass is true if the member does not serve, and nothing shows that waiting would be in vain.
func (s memberState) mayPass() bool { return s > stateHeardByLeader }

func (cl *Cluster) stateOf(x *Member) memberState {
	for state, applies := range memberStates {
		if applies(cl, x) {
			return memberState(state)
		}
	}
	return stateStopped
}

// DescribeState says in a few words how a member is.
func (cl *Cluster) DescribeState(x *Member) string {
	state := cl.stateOf(x)
	// A member in a crash loop may answer at its ports just before it crashes again, so the host's report of the loop comes first.
	if x.DataDir != nil && x.DataDir.Host.Process.InCrashLoop() && (state == stateHeardByLeader || state == stateServingNoReads || state == stateSilentToClients) {
		state = stateStopped
	}
	switch state {
	case stateServingFromOpenFiles:
		return "serving, but only from files that are no longer in its data dir"
	case stateServing:
		return "serving"
	case stateSuspended:
		return fmt.Sprintf("suspended (process %d)", x.DataDir.Host.Process.PID)
	case stateRefusingQuorate:
		return "running, but " + x.Refusal.Detail
	case stateHeardByLeader:
		return "not answering Quorate, although the leader hears from it"
	case stateLearning:
		return "a learner"
	case stateServingNoReads:
		return "running, but serves no reads: " + x.Answer.NotServing
	case stateOutOfSight:
		return "not answering, and " + cl.DescribeDataDir(x.DataDir)
	case stateDown:
		return "down, and " + x.Trouble
	case stateAtUnaskedAddress:
		return fmt.Sprintf("set up for %s, which the files do not name, so it may be serving where Quorate does not look", URLs(x.DataDir.Host.Config.ClientURLs))
	case stateSilentToClients:
		if p := x.DataDir; p != nil && p.Host.Incoming > 0 {
			return fmt.Sprintf("receiving the leader's database, and has %s so far", world.Bytes(p.Host.Incoming))
		}
		return "running, but does not answer clients" + cl.silence(x)
	case stateNeverStarted:
		return "never started"
	case stateStopped:
	}
	return describeStopped(x)
}

func describeStopped(x *Member) string {
	if x.DataDir == nil {
		return "stopped"
	}
	state, process, full := "stopped", x.DataDir.Host.Process, x.DataDir.Host.FullVolume()
	if process.InCrashLoop() {
		state = "in a crash loop"
	}
	if full != "" {
		state += ", and " + full
	}
	if state != "stopped" && process.LastWords != "" {
		state += ": " + process.LastWords
	}
	return state
}
