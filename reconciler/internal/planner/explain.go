package planner

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// explainMembers reports every member that the forecast leaves short of what the files say.
func (m *model) explainMembers() {
	missing := filter(m.members, func(x *member) bool { return x.fate == held && x.problem == nil || x.fate == held && x.seat == nil })
	for _, x := range m.members {
		if x.refusal != nil {
			m.report(m.refusalProblem(x.node, x.refusedAt, *x.refusal, x.home))
		}
		switch {
		case x.problem != nil && x.heard && x.problem.Code == world.HostUnreachable && x.fate == kept:
			m.block(x.problem.Code, x.node, fmt.Sprintf("it is %s; %s", m.state(x), x.problem.Message),
				"Mend the way from the management host to it. Until then it keeps its place and its data, and is not counted on.")
		case x.problem != nil && (x.fate == kept || x.problem.Code == world.MemberAmbiguous):
			m.report(*x.problem)
		case x.fate == held:
			m.explainHeld(x, len(missing))
		case x.fate == kept && x.condition == running && x.frozen():
			m.block(world.MemberNotServing, x.node, fmt.Sprintf("its etcd is suspended (process %d)", x.home.host.Process.PID), x.howToResume())
		case x.fate == kept && x.condition == lost && len(m.alarms) > 0:
			m.block(world.MemberNotServing, x.node, "it is "+m.state(x), "Clear the alarm; apply then replaces it.")
		case x.fate == kept && x.condition == running && !x.serving && m.defragOpen(x, world.DefragLimit):
			m.block(world.MemberNotServing, x.node, "it serves no reads, and was asked to defragment at "+m.lastDefrag(x).Began.Format(time.RFC3339),
				"Wait, and do not restart it: it serves again when etcd has rewritten its database.")
		case x.fate == kept && x.condition == running && !x.serving && !x.Learner && m.quorum && x.refusal == nil:
			m.block(world.MemberNotServing, x.node, "it is "+m.state(x), notServingRemedy(x))
		case x.fate == kept && m.silentToPeers(x):
			m.warnings = append(m.warnings, m.peerProblem(x))
		}
	}
	if x := m.furthestWithoutData(); x != nil && !m.quorum {
		m.warnings = append(m.warnings, x.rescue())
	}
}

func notServingRemedy(x *member) string {
	process, log := x.home.host.Process, "its log"
	if process.Log != "" {
		log = fmt.Sprintf("its log (%s%s)", x.home.there(), process.Log)
	}
	links := "its links to the other members"
	if x.heard {
		links = "the way from the management host to its client port"
	}
	remedy := fmt.Sprintf("Check %s, and %s.", links, log)
	if process.PID != 0 {
		remedy += fmt.Sprintf(" To restart it, %srun `kill %d`, then apply.", x.home.there(), process.PID)
	}
	return remedy
}

func (m *model) explainHeld(x *member, missing int) {
	message := fmt.Sprintf("member %s (%s) is not in the files as an etcd node", x.ID, urls(x.PeerURLs))
	if limit := m.cfg.Policy.MaxPrune.Members; missing > limit && m.prune() {
		m.block(world.PruneLimit, x.node, fmt.Sprintf("%s; %d are missing, and policy.maxPrune.members is %d", message, missing, limit),
			fmt.Sprintf(`Check that the files are complete. To remove them, list each with state: "absent", or raise the limit to %d.`, missing))
		return
	}
	if m.prune() && x.problem == nil {
		if when := m.pruneAt(Concern{MemberMissing, x.ID.String()}); when != "" {
			message += "; " + when
		}
	}
	remedy := `To keep it, declare it with role: "etcd". To remove it, list it with state: "absent"`
	if missing <= m.cfg.Policy.MaxPrune.Members {
		remedy += ", or run " + m.command("apply", "--prune")
	}
	m.block(world.MemberHeld, x.node, message, remedy+".")
}

// explainPlaces reports the cleanup that stays owed, and data that is left where it is.
func (m *model) explainPlaces() {
	for _, p := range m.places {
		if m.resident(p) != nil {
			continue
		}
		problem, content := m.obstacle(p), m.content(p)
		switch {
		case content == Current && p.seat == nil:
			m.warn(world.DataDirCopy, p.node, m.detail(p)+", which lives elsewhere", "Never start an etcd from this copy. Delete it when you no longer need it.")
		case problem == nil:
		case p.seat != nil:
			m.report(*problem)
		case m.owed(p) && content.obscure():
			remedy := problem.Remedy
			if content == Unknown {
				remedy = cmp.Or(p.host.Remedy, "It is done by the first apply after the host is back.")
			}
			if !strings.Contains(remedy, "quorate forget") {
				remedy += fmt.Sprintf(" If the host is gone for good, run %s.", m.forgetCommand(p.node))
			}
			m.block(world.CleanupOwed, p.node, "cleanup is owed, but "+problem.Message, remedy)
		case content == Foreign && m.identity != nil:
			m.warn(problem.Code, p.node, problem.Message+", and is left alone", problem.Remedy)
		}
	}
}

func (x *member) howToResume() string {
	return fmt.Sprintf("To resume it, %srun `kill -CONT %d`.", x.home.there(), x.home.host.Process.PID)
}
