package simulation

import (
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/planner"
	facts "github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/maintain"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// rebootsEvery gives every so many seeds to the theme of reboots.
const rebootsEvery = 17

var rebootTheme = theme{name: "reboots", verbs: slices.Concat(lapses, []string{
	"maintain", "maintain", "maintain", "maintain", "maintain", "maintain", "check host", "check host",
	"kill", "kill", "freeze", "power off", "wipe", "mend", "mend", "lose memory", "cut link", "tune", "maintenance", "add", "retire",
})}

// The commands that a maintain may run.
const (
	patches = iota
	// reboots leaves the start of etcd to Quorate, as with a static pod. After rebootsAndStarts, the host starts etcd itself.
	reboots
	rebootsAndStarts
	failsOnHost
	commands
)

// chore is the command that was last begun on a machine.
type chore struct {
	attempt string
	command int
	// left is for how many more observations it has the host, and runs counts the commands that were ever begun there.
	left, runs int
}

// maintain runs the command on every host, and crashes when it is about to do more than that many steps.
func (s *sim) maintain(command, steps int) run {
	goal := planner.Maintain(maintain.Request{Command: []string{nameOf(command)}, HostTimeout: time.Hour})
	return s.drive(engine.Job{Command: "maintain", Maintains: true}, func(cfg *schema.Config, obs *world.Observed, opts facts.Options) (draft.Result, error) {
		patient := *cfg
		patient.Policy.JoinTimeout = time.Minute
		return goal(&patient, obs, opts)
	}, steps)
}

// maintains reports whether the event is one of the theme of reboots, and if so goes through it.
func (s *sim) maintains(e event) bool {
	switch {
	case e.verb == "maintain" && e.at == 0:
		s.maintain(e.to%commands, noCrash)
	case e.verb == "maintain":
		s.maintain(e.to%commands, e.at+e.to)
	case e.verb == "check host":
		s.rebootIfSpared(nameOf(s.files.nodes[e.at%len(s.files.nodes)].name))
	default:
		return false
	}
	return true
}

// rebootIfSpared is what kured does: it asks, and takes the host down if it may.
func (s *sim) rebootIfSpared(node string) {
	s.settle()
	cfg := s.files.config()
	s.seen = s.observe(cfg)
	res, err := planner.CheckHosts([]string{node})(cfg, s.seen, s.options())
	if err != nil {
		s.t.Fatalf("the check fails: %v", err)
	}
	i := slices.IndexFunc(res.View.Members, func(m facts.MemberView) bool { return m.Node == node })
	if len(res.Blocked) > 0 || i < 0 {
		return
	}
	c := s.clusters[res.View.Cluster]
	if h := s.runs(c, res.View.Members[i].ID); h != nil {
		h.etcd = nil
	}
	if s.tally[rebooted]++; !s.quorate(c) {
		s.t.Fatalf("the check passes %s, which the quorum needs", node)
	}
	s.settle()
}

// passChores lets the commands and the reboots go on for one observation.
func (s *sim) passChores() {
	for _, h := range s.machines {
		if h.chore.left == 0 {
			continue
		}
		if h.chore.left--; h.chore.left > 0 || h.chore.command != reboots && h.chore.command != rebootsAndStarts {
			continue
		}
		h.away = false
		if config := h.config; h.chore.command == rebootsAndStarts && h.etcd == nil && config != nil && s.clusters[config.Cluster].whole(&h.disk, config.Member) {
			s.launch(h, &world.Launch{Config: *config})
			h.config = config
		}
	}
}

// letGo has the commands end, and gives up a maintain that holds a node, as a person would before relying on apply.
func (s *sim) letGo() {
	for s.anyMachine(func(h *machine) bool { return h.chore.left > 0 }) {
		s.passChores()
		s.settle()
	}
	if s.memory.Maintenance.Holds() {
		s.memory.Maintenance = nil
	}
	for _, c := range s.clusters {
		if c.mirror != nil && c.mirror.Maintenance.Holds() {
			c.mirror = new(*c.mirror)
			c.mirror.Maintenance = nil
		}
	}
}

// checkChores allows no step of another command on a host that a maintain has. Without a memory, only the host itself can refuse the step.
func (s *sim) checkChores(step world.Step) (refusal string) {
	if step.Host() == nil || step.Waiting != "" || s.machine(step.Host().HostSpec.DataDir).chore.left == 0 {
		return ""
	}
	if n := s.files.named(step.Node); s.seen.Memory.Maintenance.Holds() && s.seen.Memory.Maintenance.Node == step.Node && n != nil && !n.retired {
		s.t.Fatalf("%s %s acts on a host that a maintain holds", step.Action, step.Node)
	}
	s.surprised = true
	return "a command still runs on its host"
}

// sendWork is send for a step of a node's turn.
func (s *sim) sendWork(step world.Step, work *world.HostWork) (refusal string) {
	if s.tally[stepped]++; step.Waiting != "" {
		return step.Waiting
	}
	l, lapses := s.lapses[s.requests]
	if s.requests++; !lapses || step.Action == world.MemberProve {
		return s.doWork(step, work)
	}
	if s.surprised = true; l.verb != "lose request" {
		s.doWork(step, work)
	}
	if l.final && step.Action != world.HostAwait {
		return brokenOff
	}
	return timedOut
}

func (s *sim) doWork(step world.Step, work *world.HostWork) (refusal string) {
	c, h := s.clusters[step.Cluster], s.machine(work.Host.HostSpec.DataDir)
	switch step.Action {
	case world.HostAwait:
		if h.chore.left > 0 {
			return timedOut
		}
		if h.chore.attempt != work.Attempt {
			return world.CommandNotBegun
		}
		if h.chore.command == failsOnHost {
			return "the command exited with status 1"
		}
		return ""
	case world.MemberProve:
		if !s.follows(c, s.runs(c, step.Member)) {
			s.t.Fatalf("the host of %s counts as done, and its member does not serve", step.Node)
		}
		return ""
	default:
	}
	if s.checkIdentity(step); h.away || s.resting(step.Node) || step.Downtime && c.voters() > 2 {
		s.t.Fatalf("%s %s acts on a host that is away or in maintenance, or takes downtime that the cluster can avoid", step.Action, step.Node)
	}
	if step.Action == world.HostCommand && h.etcd != nil {
		s.t.Fatalf("the command is run on %s beside its etcd", step.Node)
	}
	served := s.follows(c, h)
	if h.etcd = nil; !step.Downtime && !s.quorate(c) {
		s.t.Fatalf("%s %s leaves no quorum", step.Action, step.Node)
	}
	if served && !step.Downtime {
		s.checkMargin(c, step)
	}
	if step.Action == world.HostCommand && h.chore.attempt != work.Attempt {
		h.chore = chore{attempt: work.Attempt, command: slices.Index(names[:], work.Command[0]), left: 3, runs: h.chore.runs + 1}
		if h.chore.command == reboots || h.chore.command == rebootsAndStarts {
			h.away = true
			s.tally[rebooted]++
		}
	}
	return ""
}

// moveLeader hands the leadership to the step's witness.
func (s *sim) moveLeader(c *cluster, step world.Step) (refusal string) {
	heir := step.Proof.Witnesses[0].ID
	if !s.follows(c, s.runs(c, heir)) {
		s.t.Fatalf("the leadership goes to %s, which does not serve", step.Node)
	}
	// A member that is linked to fewer voters than another is voted out again, which no forecast can know.
	c.leader, s.surprised = heir, s.surprised || len(s.cuts) > 0
	return ""
}

func movesLeader(step world.Step) bool { return step.Action == world.LeaderMove }
