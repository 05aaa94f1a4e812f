// Package maintain decides the steps of `quorate maintain`, which gives one member's host at a time to a person's command.
package maintain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Request is what a person has asked for.
type Request struct {
	// Nodes are taken in this order. Without any, every member is taken, and the leader last.
	Nodes   []string
	Command []string
	// By is the user@host who asks.
	By string
	// HostTimeout is how long the command and a reboot may take on one host. Zero means no limit.
	HostTimeout time.Duration
}

// Job is the planning of one request.
type Job struct {
	*draft.Plan
	req   Request
	nodes []*schema.Node
	// memory is what the plan remembers apart from the job.
	memory world.Memory
	// record is how far the forecast has brought the job. It has no Since until a first turn has begun.
	record world.Maintenance
}

// New takes up the remembered job if the request is the same, and otherwise begins another.
func New(plan *draft.Plan, req Request, memory world.Memory) (*Job, error) {
	members, names := memberNodes(plan.Config), req.Nodes
	if len(names) == 0 {
		names = members
	}
	nodes, err := Find(plan.Config, names)
	if err != nil {
		return nil, err
	}
	j := &Job{Plan: plan, req: req, memory: memory}
	for _, n := range nodes {
		switch {
		case !slices.Contains(members, n.Name):
			return nil, fmt.Errorf("node %s runs no etcd member, and Quorate reaches only the hosts of members. Give one of: %s", n.Name, strings.Join(members, ", "))
		case n.State == schema.StateMaintenance && len(req.Nodes) == 0:
			plan.Warn(world.NodeMaintenance, n.Name, "this host is left out, since the node is in maintenance", fmt.Sprintf("When the maintenance of %s has ended, run the command again with --node %s.", n.Name, world.ShellWord(n.Name)))
		default:
			j.nodes = append(j.nodes, n)
		}
	}
	j.recall()
	return j, nil
}

func (j *Job) recall() {
	job, stored, run := world.MaintenanceJob(j.req.Command, j.req.Nodes), j.Maintenance, j.Options.Nonce
	switch {
	case stored != nil && stored.Run == run:
		j.record = *stored
	case stored.Unfinished(j.Observed.At) && stored.Job == job:
		if j.record = *stored; !stored.InTurn() {
			j.record.Failure = ""
		}
		if len(stored.Done) > 0 {
			j.Warn(world.MaintainUnfinished, "", fmt.Sprintf("this run continues the same command that %s began, and skips the hosts that are done: %s", stored.By, strings.Join(stored.Done, ", ")),
				fmt.Sprintf("To start again from the first host, first run %s.", j.Command("maintain", "--cancel")))
		}
	case stored.InTurn():
		j.record = *stored
		j.record.Done, j.record.Inherited = nil, true
	}
	// A proof that an earlier run began does not count, since nobody has watched the member in between.
	if j.record.Run != run {
		j.record.PID, j.record.Ready = 0, time.Time{}
	}
	j.record.Cluster, j.record.Job, j.record.Run, j.record.By = j.Identity.ID, job, run, j.req.By
	if !j.record.InTurn() {
		return
	}
	// The member may have been retired or replaced since the turn began.
	if x := j.MemberByID(j.record.Member); x == nil || x.Fate != cluster.Kept || x.DataDir == nil || x.Node != j.record.Node {
		j.record.Failure, j.record.Inherited = "", false
		j.enter("")
	}
}

// Memory returns what to remember of the job, as far as the forecast has come.
func (j *Job) Memory() world.Memory {
	memory := j.memory
	if !j.record.Since.IsZero() {
		memory.Maintenance = new(j.record)
	}
	return memory
}

// Member returns the member whose turn it is, or 0.
func (j *Job) Member() world.MemberID {
	if !j.record.InTurn() {
		return 0
	}
	return j.record.Member
}

func (j *Job) enter(phase world.MaintenancePhase) {
	j.record.Phase, j.record.Since, j.record.PID, j.record.Ready = phase, j.Observed.At, 0, time.Time{}
}

// Decide adds the steps of one round. It returns what must be remembered before them, and then predicts their effect.
func (j *Job) Decide() (before world.Memory) {
	// What has failed in a turn that an earlier job began is not held against this job's own turn on that host.
	j.Options.Failed = world.Filter(j.Options.Failed, func(f cluster.Failure) bool {
		work := world.PayloadOf[world.HostWork](f.Step)
		return work == nil || j.record.InTurn() && work.Attempt == j.record.Attempt || work.Attempt == j.attempt()
	})
	// This run has the lock, so no watcher would start another member that has stopped meanwhile.
	if j.ReleaseWorked(); j.startOthers() {
		return j.Memory()
	}
	var predict func()
	switch x := j.MemberByID(j.record.Member); j.record.Phase {
	case world.MaintainStopping:
		predict = j.stopAndRun(x)
	case world.MaintainRunning:
		predict = j.await(x)
	case world.MaintainReturning:
		predict = j.bringBack(x)
	case world.MaintainEnded:
	default:
		predict = j.beginTurn()
	}
	if before = j.Memory(); predict != nil {
		predict()
	}
	return before
}

// startOthers starts the stopped members but the one whose turn it is. It revives no cluster that was down before the job began.
func (j *Job) startOthers() bool {
	steps := len(j.Steps)
	switch {
	case j.record.Phase == world.MaintainEnded:
	case j.Quorum:
		for _, x := range j.Voters() {
			if x.ID != j.Member() && x.Fate == cluster.Kept && x.Condition == cluster.Stopped && !x.Moved() && !j.InMaintenance[x.Node] && rollout.CheckStartable(j.Plan, x) {
				rollout.StartMember(j.Plan, x, rollout.NextConfig(j.Plan, x))
			}
		}
	// The command has this turn's host, so only the other members can bring the quorum back. If they cannot, the turn goes on.
	case j.record.Holds() && !j.Budget().RestartMeansDowntime():
		declared, blocked := j.InMaintenance[j.record.Node], j.Blocked
		j.InMaintenance[j.record.Node] = true
		rollout.ColdStart(j.Plan)
		j.InMaintenance[j.record.Node], j.Blocked = declared, blocked
	}
	return len(j.Steps) > steps
}

// next returns the node whose turn comes next, or nil. The leader comes last, so that the leadership is handed over only once.
func (j *Job) next() *schema.Node {
	left := world.Filter(j.nodes, func(n *schema.Node) bool { return !slices.Contains(j.record.Done, n.Name) })
	if len(left) == 0 {
		return nil
	}
	if x := j.memberOf(left[0]); len(j.req.Nodes) == 0 && len(left) > 1 && x != nil && j.Leads(x) {
		return left[1]
	}
	return left[0]
}

func (j *Job) memberOf(n *schema.Node) *cluster.Member {
	return world.Find(j.Members, func(x *cluster.Member) bool { return x.Spec != nil && x.Spec.Node == n.Name })
}

// attempt names the turn that this run would begin next.
func (j *Job) attempt() string { return fmt.Sprint(j.Options.Nonce, "-", len(j.record.Done)) }

func (j *Job) beginTurn() (predict func()) {
	if j.record.Failure != "" {
		j.reportFailure()
		return nil
	}
	n := j.next()
	if n == nil {
		if !j.record.Since.IsZero() {
			j.enter(world.MaintainEnded)
		}
		return nil
	}
	x, idle := j.memberOf(n), j.record
	if !j.Check(clusterProblem(j.Cluster)) || !j.Check(memberProblem(j.Plan, n.Name, x)) {
		return nil
	}
	j.record.Node, j.record.Member, j.record.Attempt = n.Name, x.ID, j.attempt()
	j.enter(world.MaintainStopping)
	steps := len(j.Steps)
	predict = j.stopOrRun(x)
	// A node is held only from the round in which it is touched.
	if predict == nil || j.Steps[steps].Waiting != "" {
		turn, effect := j.record, predict
		if j.record = idle; effect != nil {
			return func() { j.record = turn; effect() }
		}
	}
	return predict
}

func (j *Job) reportFailure() {
	j.Block(world.MaintainFailed, j.record.Node, j.record.Failure, "Fix the cause, and run the same command again. The new run begins with this host, and skips the hosts that are done.")
}
