package planner

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// leastGain is more than the free pages that any database has a few writes after a defragmentation.
	leastGain = 256 << 10
	// defragRest is how long a watcher leaves a member alone after it has defragmented it, or tried to.
	defragRest = time.Hour
	// defragOnset is how long a request may be on its way. Once it has arrived, the member serves no read until it is done.
	defragOnset = 10 * time.Second
)

func (m *model) lastDefrag(x *member) world.Defrag {
	if m.obs.Backups == nil {
		return world.Defrag{}
	}
	return m.obs.Backups.Defrags[x.ID]
}

// wasteful reports whether the member has reached the thresholds. What its last defragmentation could not give back does not count.
func (m *model) wasteful(x *member) bool {
	limits, a := m.cfg.Defrag, x.answer
	// etcd 3.3 and older do not say how much is in use.
	if limits == nil || a == nil || a.DBInUse == 0 || x.Learner || x.defragmented {
		return false
	}
	gain := a.DBSize - a.DBInUse - m.lastDefrag(x).Left
	return a.DBSize >= limits.MinSize && (m.wasteIsHidden(x) || gain >= leastGain && gain*100 >= a.DBSize*int64(limits.MinWastePercent))
}

// wasteIsHidden gives each member one turn in a person's run under NOSPACE. etcd counts a page as free only some
// writes after a compaction, and refuses those now. A watcher has no such turn, which would come again and again.
func (m *model) wasteIsHidden(x *member) bool {
	return m.alarmed(noSpace) && m.opts.Unattended == nil && (m.opts.Began.IsZero() || m.lastDefrag(x).Ended.Before(m.opts.Began))
}

// defragOpen reports whether a defragmentation was asked of the member within that time, and has not been seen to end.
func (m *model) defragOpen(x *member, within time.Duration) bool {
	last := m.lastDefrag(x)
	return !last.Began.IsZero() && last.Ended.IsZero() && m.obs.At.Sub(last.Began).Abs() < within
}

// awaitDefrag holds a disruption while a member that seems to serve may be about to stop, on a request whose fate is not known.
func (m *model) awaitDefrag(s *world.Step) {
	if !s.Disruptive || s.Lane != world.LaneMembership || s.Waiting != "" {
		return
	}
	if x := find(m.members, func(x *member) bool { return x.serving && m.defragOpen(x, defragOnset) }); x != nil {
		s.Waiting = fmt.Sprintf("%s was asked to defragment, and may not have finished", x.node)
	}
}

// defragCandidates are in the order of their turns, the leader last.
func (m *model) defragCandidates() []*member {
	due := filter(m.members, func(x *member) bool {
		return x.fate == kept && x.serving && m.wasteful(x) && (m.opts.MayDefrag == nil || m.opts.MayDefrag(x.ID))
	})
	leads := func(x *member) bool { return x.ID == x.answer.Leader }
	return append(filter(due, func(x *member) bool { return !leads(x) }), filter(due, leads)...)
}

// defragment takes one member's turn. It comes after every other change of the membership lane.
func (m *model) defragment() bool {
	for _, x := range m.defragCandidates() {
		if why, _ := m.defragHold(x); why != "" {
			continue
		}
		voters, a := len(m.voters()), x.answer
		step := world.Step{
			Action: world.MemberDefrag, Lane: world.LaneMembership, Node: x.node, Member: x.ID, Disruptive: true, Long: true,
			Reason: m.waste(x), Proof: m.proof(x, voters-1),
			Upkeep: &world.Upkeep{Dir: m.obs.StateDir, Members: []world.Witness{{ID: x.ID, URL: a.URL}}},
		}
		if m.restartMeansDowntime() {
			step.Downtime, step.Proof = true, m.proof(nil, voters)
			step.Reason += fmt.Sprintf("; with %s, the cluster is down meanwhile", world.Count(voters, "voter"))
		}
		if m.add(step) {
			x.defragmented = true
			return true
		}
	}
	return false
}

func (m *model) waste(x *member) string {
	a := x.answer
	if m.wasteIsHidden(x) {
		return fmt.Sprintf("under NOSPACE, to give back what a compaction has freed of its %s", world.Bytes(a.DBSize))
	}
	return fmt.Sprintf("%d%% of its database of %s is not in use", (a.DBSize-a.DBInUse)*100/a.DBSize, world.Bytes(a.DBSize))
}

// defragHold says why the member is not defragmented now, or returns "".
func (m *model) defragHold(x *member) (why, remedy string) {
	const afterwards = "Clear that; it is defragmented afterwards."
	backups, watcher := m.obs.Backups, m.opts.Unattended != nil
	away := filter(m.members, func(o *member) bool { return !o.serving || m.inMaintenance[o.node] })
	switch failure := m.failure(func(s world.Step) bool { return s.Lane == world.LaneMembership }); {
	case m.alarmed(corrupt):
		return "a CORRUPT alarm stands", afterwards
	case len(away) > 0:
		return "not every member is a serving voter outside maintenance: " + nodes(away), afterwards
	case failure != nil:
		return fmt.Sprintf("%s failed on %s", failure.Step.Action, failure.Step.Node), afterwards
	case backups != nil && backups.DefragsUnknown != "":
		return backups.DefragsUnknown, "Delete that file, unless a newer Quorate is in use here."
	case backups != nil && backups.Writing || m.snapshotRound == m.round || watcher && m.snapshotRound != 0:
		// etcd would wait for the snapshot to end, and serve nothing meanwhile.
		return "a snapshot is being taken", "Nothing: watch, or the next apply, does it afterwards."
	case watcher && m.restartMeansDowntime():
		return fmt.Sprintf("with %s the cluster is down meanwhile, which watch leaves to a person", world.Count(len(m.voters()), "voter")),
			fmt.Sprintf("Run %s when downtime suits, or first grow the cluster to three.", m.command("apply"))
	}
	if began := m.lastDefrag(x).Began; watcher && m.obs.At.Sub(began).Abs() < defragRest {
		return "that was last begun at " + began.Format(time.RFC3339) + ", and watch does it once an hour at most", fmt.Sprintf("To do it now, run %s.", m.command("apply"))
	}
	return "", ""
}

// explainDefrags reports the failures, and warns of what is due and held. Wasted space alone blocks nothing.
func (m *model) explainDefrags() {
	if f := m.failure(func(s world.Step) bool { return s.Action == world.MemberDefrag }); f != nil {
		m.report(m.failed(f))
	}
	for _, x := range m.defragCandidates() {
		if slices.ContainsFunc(m.blocked, func(p world.Problem) bool { return p.Node == x.node && p.Code == world.StepFailed }) {
			continue
		}
		if why, remedy := m.defragHold(x); why != "" {
			m.warn(world.DefragHeld, x.node, "it is due to be defragmented, but "+why, remedy)
		}
	}
}
