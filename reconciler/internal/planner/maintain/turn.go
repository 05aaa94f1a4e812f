package maintain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Each function of this file plans one phase of a node's turn. If it adds a step, it returns the prediction of that step's effect.

// step returns a step of the turn. after is the record once the step is done.
func (j *Job) step(action world.Action, x *cluster.Member, reason string, after *world.Maintenance) world.Step {
	work := &world.HostWork{Host: x.DataDir.Change(), Attempt: j.record.Attempt, Command: j.req.Command}
	if after != nil {
		work.Memory = new(j.memory)
		work.Memory.Maintenance = after
	}
	return world.Step{Action: action, Node: x.Node, Member: x.ID, Reason: reason, Payload: work}
}

func (j *Job) inPhase(phase world.MaintenancePhase) *world.Maintenance {
	after := *j
	after.enter(phase)
	return &after.record
}

// lasted is how long this run has seen the present phase, so that a run which resumes the job gets the whole time again.
func (j *Job) lasted() time.Duration {
	return min(j.Observed.At.Sub(j.record.Since), j.Observed.At.Sub(j.Options.Began))
}

// patient gives a step no deadline of the engine's, since the phase has a deadline of its own.
func (j *Job) patient(step world.Step) world.Step {
	step.Progress = uint64(j.Observed.At.UnixMilli()) //nolint:gosec // The time is after 1970.
	return step
}

// stopAndRun goes on with a turn whose command is not known to have begun.
func (j *Job) stopAndRun(x *cluster.Member) (predict func()) {
	blocked := len(j.Blocked)
	if !j.record.Inherited && j.Check(memberProblem(j.Plan, x.Node, x)) {
		if predict = j.stopOrRun(x); predict != nil {
			return predict
		}
	}
	switch {
	// A run may have died just after it began the command, and the host may now be rebooting. Only the host can tell.
	case j.Content(x.DataDir) == cluster.Unknown:
		j.Blocked = j.Blocked[:blocked]
		return j.awaitHost(x, j.record)
	case x.Condition == cluster.Running && !j.record.Inherited:
		j.enter("")
		return nil
	case len(j.Blocked) > blocked:
		j.record.Failure, j.Blocked = "the command was not run: "+j.Blocked[blocked].Message, j.Blocked[:blocked]
	}
	// The command may have begun all the same, in a run that died or with an answer that was lost. So the host is asked before etcd is started.
	j.enter(world.MaintainRunning)
	return j.await(x)
}

// stopOrRun stops the member, or begins the command if the member is stopped. Both pass the gate, since days may lie between them.
func (j *Job) stopOrRun(x *cluster.Member) (predict func()) {
	n := &j.Config.Nodes[slices.IndexFunc(j.Config.Nodes, func(n schema.Node) bool { return n.Name == x.Spec.Node })]
	c, refusal := j.Ask(disruption(j.Cluster, n))
	// A member that is stopped is not brought back for an election or a slow answer among the others.
	alive := world.Filter(j.Voters(), func(o *cluster.Member) bool { return o != x && o.Alive })
	if refusal != nil && x.Condition == cluster.Stopped && !j.Quorum && len(alive) >= world.Quorum(len(j.Voters())) && j.lasted() < j.Config.Policy.JoinTimeout {
		c.Waiting, refusal = refusal.Message, nil
	}
	if refusal != nil {
		j.Report(refusal.Problem)
		return nil
	}
	if x.Condition == cluster.Running {
		return j.stop(x, c)
	}
	words := make([]string, len(j.req.Command))
	for i, word := range j.req.Command {
		words[i] = world.ShellWord(word)
	}
	after := j.inPhase(world.MaintainRunning)
	step := j.step(world.HostCommand, x, strings.Join(words, " "), after)
	if !c.Downtime() {
		step.Proof = j.Proof(x, 1)
	}
	if !j.Add(draft.Cleared(j.Cluster, step, c)) {
		return nil
	}
	return func() { j.record = *after }
}

func (j *Job) stop(x *cluster.Member, c draft.Clearance) (predict func()) {
	step := j.step(world.EtcdStop, x, "for the work on the host", nil)
	work := world.PayloadOf[world.HostWork](step)
	work.Comeback = j.LaunchAt(x, &world.Launch{Config: rollout.UntriedConfigs(j.Plan, x)[0]}).Launch
	// An adopted member has no other record of a configuration that it can be started with.
	if !x.DataDir.ConfiguredFor(x) {
		work.Host.Former = rollout.LastGood(j.Cluster, x)
	}
	if step.Proof = j.Proof(x, 1); c.Downtime() {
		step.Reason += draft.DowntimeNote(j.Cluster)
	} else if j.Leads(x) {
		step.Reason += "; the member hands over the leadership first"
	}
	if !j.Add(draft.Cleared(j.Cluster, step, c)) {
		return nil
	}
	return func() {
		if witnesses := step.Proof.Witnesses; j.Leads(x) && len(witnesses) > 0 {
			j.PredictLeader(j.MemberByID(witnesses[0].ID))
		}
		j.PredictStopped(x)
	}
}

// await waits for the command to end, and for the host to come back.
func (j *Job) await(x *cluster.Member) (predict func()) {
	if f := j.Failure(func(s world.Step) bool { return s.Action == world.HostAwait && s.Member == x.ID }); f != nil {
		if f.Cause != world.CommandNotBegun || j.record.Failure == "" {
			j.record.Failure = f.Cause
		}
		j.enter(world.MaintainReturning)
		return j.bringBack(x)
	}
	after := j.inPhase(world.MaintainReturning)
	after.Failure = ""
	return j.awaitHost(x, *after)
}

func (j *Job) awaitHost(x *cluster.Member, after world.Maintenance) (predict func()) {
	if limit := j.req.HostTimeout; limit > 0 && j.lasted() > limit {
		j.Block(world.MaintainFailed, x.Node, fmt.Sprintf("the command or the reboot has not finished after %s (--host-timeout), so the node stays in maintenance; the member is %s", limit, j.DescribeState(x)),
			fmt.Sprintf("Check the host of %s. ", x.Node)+j.ResumeMaintain())
		return nil
	}
	step := j.patient(j.step(world.HostAwait, x, "for the command to end, and for the host if it reboots", &after))
	if host := x.DataDir.Host; host.Unreachable != "" || after.Phase == world.MaintainStopping {
		step.Waiting = "for the host: " + j.DescribeDataDir(x.DataDir)
	}
	if !j.Add(step) {
		return nil
	}
	return func() { j.record = *j.inPhase(world.MaintainReturning) }
}

// bringBack starts the member unless its host's boot has, and waits for its proof.
func (j *Job) bringBack(x *cluster.Member) (predict func()) {
	after := j.inPhase("")
	if after.Inherited {
		after.Inherited, after.Failure = false, ""
	} else if after.Failure == "" {
		after.Done = append(slices.Clone(after.Done), x.Node)
	}
	step := j.patient(j.step(world.MemberProve, x, "until the member serves, reaches its peers and takes a write, and has kept that up for "+j.hold(x).String(), after))
	switch steps := len(j.Steps); {
	case j.Predicted && x.Condition != cluster.Stopped:
	case j.record.PID != 0 && j.Content(x.DataDir) != cluster.Unknown && x.DataDir.Host.Process.PID != j.record.PID:
		j.record.PID, j.record.Ready = 0, time.Time{}
		j.record.Failure = fmt.Sprintf("the member's etcd exited again after the command, before it had proved itself; the log is %s", x.Log())
		return j.bringBack(x)
	case x.Condition == cluster.Stopped:
		if !j.Quorum {
			rollout.ColdStart(j.Plan)
		} else if rollout.CheckStartable(j.Plan, x) {
			rollout.StartMember(j.Plan, x, rollout.NextConfig(j.Plan, x))
		}
		if len(j.Steps) == steps {
			j.reportNotBack(x, "this member cannot be started again")
		}
		return nil
	case x.Condition != cluster.Running && x.Condition != cluster.Stuck:
		j.reportNotBack(x, "this member is "+j.DescribeState(x))
		return nil
	default:
		if step.Waiting = j.noteProof(x); step.Waiting != "" && j.lasted() > j.Config.Policy.JoinTimeout+j.hold(x) {
			j.Check(x.Problem)
			j.reportNotBack(x, fmt.Sprintf("this member has not proved itself within %s (policy.joinTimeout): %s", j.Config.Policy.JoinTimeout, step.Waiting))
			return nil
		}
	}
	if !j.Add(step) {
		return nil
	}
	return func() {
		j.record = *after
		j.PredictProved(x)
	}
}

func (j *Job) reportNotBack(x *cluster.Member, why string) {
	if j.record.Failure != "" && !j.record.Inherited {
		j.reportFailure()
	}
	j.Block(world.MaintainFailed, x.Node, "no other host is worked on, since "+why,
		fmt.Sprintf("Fix the problems that %s reports for %s. A watcher or %s may now start or replace the member. Then run the same command again.", j.Command("status"), x.Node, j.Command("apply")))
}

// hold is how long the member must keep serving. As in a rolling change, the first member shows whether the change does harm with time.
func (j *Job) hold(x *cluster.Member) time.Duration {
	if len(j.record.Done) > 0 {
		return min(j.Config.Policy.MinReady, cluster.DialTime(x))
	}
	return j.Config.Policy.MinReady
}

// noteProof brings the record up to date, and returns what the member's proof lacks now, or "".
func (j *Job) noteProof(x *cluster.Member) (lack string) {
	switch fault := j.LinkFault(x); {
	case guard.Forbids("a host is done once its member serves", !x.Serving || x.Condition != cluster.Running):
		lack = fmt.Sprintf("%s is %s", x.Node, j.DescribeState(x))
	case fault != nil:
		lack = fault.String()
	case x.WriteFault().Detail != "" && len(j.Alarms) == 0:
		lack = x.WriteProblem()
	}
	if lack != "" {
		j.record.Ready = time.Time{}
		return lack
	}
	if j.record.Ready.IsZero() {
		j.record.Ready, j.record.PID = j.Observed.At, x.DataDir.Host.Process.PID
	}
	if lasted := j.Observed.At.Sub(j.record.Ready); lasted < j.hold(x) {
		return fmt.Sprintf("%s has served for %s, and must serve for %s", x.Node, lasted.Truncate(time.Second), j.hold(x))
	}
	if x.Answer.Write == nil && len(j.Alarms) == 0 {
		return x.Node + " has yet to take a write"
	}
	return ""
}
