package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// explainMembers reports every member that the forecast leaves short of what the files say.
func (m *model) explainMembers() {
	if m.quorum && len(m.alarms) > 0 {
		m.block(world.Alarm, "", "etcd has raised an alarm and refuses writes, so stopped members are started and nothing else is changed: "+strings.Join(m.alarms, "; "),
			"For NOSPACE, free space with `etcdctl compact` and `etcdctl defrag`, or raise quota-backend-bytes. For CORRUPT, remove the member that it names. Then run `etcdctl alarm disarm`.")
	}
	missing := filter(m.members, func(x *member) bool { return x.fate == held && x.problem == nil || x.fate == held && x.seat == nil })
	for _, x := range m.members {
		switch {
		case x.problem != nil && (x.fate == kept || x.problem.Code == world.MemberAmbiguous):
			m.report(*x.problem)
		case x.fate == held:
			m.explainHeld(x, len(missing))
		case x.fate == kept && x.condition == running && x.frozen():
			pid := x.home.host.Process.PID
			m.block(world.MemberNotServing, x.node, fmt.Sprintf("its etcd is suspended (process %d)", pid), fmt.Sprintf("Resume it with `kill -CONT %d`.", pid))
		case x.fate == kept && x.condition == running && !x.serving && !x.Learner && m.quorum:
			m.block(world.MemberNotServing, x.node, "it is "+m.state(x), notServingRemedy(x.home.host.Process))
		}
	}
}

func notServingRemedy(process world.Process) string {
	remedy := "Check its log and its links to the other members."
	if process.Log != "" {
		remedy = fmt.Sprintf("Check %s and its links to the other members.", process.Log)
	}
	if process.PID != 0 {
		remedy += fmt.Sprintf(" To restart it, run `kill %d`, then apply.", process.PID)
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
				remedy = "It is done by the first apply after the host is back."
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

// warnOfDrift reports what the files say and a running member does not do, where that is no reason to restart it.
func (m *model) warnOfDrift() {
	for _, x := range m.members {
		if x.fate != kept || x.condition != running {
			continue
		}
		if problem := m.binaryProblem(x.seat); problem != nil && !slices.Contains(m.blocked, *problem) {
			m.warn(problem.Code, x.node, "it could not be started again: "+problem.Message, problem.Remedy)
		}
		if fields := m.drift(x); len(fields) > 0 {
			m.warn(world.SettingsChanged, x.node, "it does not run as the files say, in "+strings.Join(fields, ", "),
				"The files take effect at its next start. To do that now, stop its etcd and run apply, one member at a time.")
		}
	}
}

func (m *model) drift(x *member) []string {
	want := x.seat.Etcd
	var fields []string
	differs := func(field string, is bool) {
		if is {
			fields = append(fields, field)
		}
	}
	c := x.home.host.Config
	if !x.home.host.Process.Managed || c == nil {
		differs(fmt.Sprintf("its name (%s)", x.Name), x.Started() && x.Name != want.Name)
		differs(fmt.Sprintf("its client URLs (%s)", urls(x.ClientURLs)), x.Started() && !slices.Equal(x.ClientURLs, want.ClientURLs))
		return fields
	}
	differs("etcd.binary", c.Binary != want.Binary)
	differs("etcd.metricsPort", c.MetricsURL != want.MetricsURL)
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.Settings)), maps.Keys(want.Settings))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		had, was := c.Settings[name]
		has, is := want.Settings[name]
		differs("etcd.settings."+name, had != has || was != is)
	}
	return fields
}
