package consent

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Guard keeps a run from doing anything that its saved plan does not list.
type Guard struct {
	Plan *Plan
	// Path is where the plan was read from, and Target the shell words that name the cluster.
	Path, Target string
	StateDir     string

	// journal is opened in the first round, when the state folder is locked.
	journal *journal
	byNode  map[string][]int
	// running are the listed steps that this run has begun.
	running map[label][]int
	// recognised is true once the cluster has proved to be the plan's. Until then nothing is written.
	recognised bool
}

// label identifies a step by what a progress event says about it.
type label struct {
	action world.Action
	node   string
}

// Permit fails unless the round is about the plan's cluster and has only steps that the plan lists. It records which steps may now begin.
func (g *Guard) Permit(round Round) error {
	if err := g.open(); err != nil {
		return err
	}
	if err := g.checkCluster(round); err != nil {
		return err
	}
	g.recognised = true
	matched := map[int]bool{}
	due := map[int]world.Step{}
	var unlisted []world.Step
	for _, s := range round.Plan.Steps {
		step := stepOf(s)
		// A remediation's phase may be done although the memory does not say so yet. During the first attempt, repeating the phase is harmless.
		if s.Machine() != nil && s.Due && s.Machine().From.Attempt == 1 {
			step.Disruptive = false
		}
		if i := g.find(step, matched, g.allows); i >= 0 {
			if matched[i] = true; s.Due {
				due[i] = s
			}
		} else if i := g.find(step, matched, g.resumes); i >= 0 {
			matched[i] = true
		} else if !g.implies(s) {
			unlisted = append(unlisted, s)
		}
	}
	if len(unlisted) > 0 {
		return g.difference(round, unlisted, matched)
	}
	for i, s := range due {
		g.begin(i, s)
	}
	return g.save()
}

// implies reports whether the step is allowed although the plan does not list it.
//
// A snapshot changes nothing in the cluster, and is needed before the removal of a member that has come back since the
// review. Deleting a Node may delete its subnet too, and a run that stopped rather than restore the subnet would leave
// the machine off. Consent to change a node is also consent to roll that change back.
func (g *Guard) implies(s world.Step) bool {
	return s.Action == world.SnapshotSave || s.Rollback && len(g.byNode[s.Node]) > 0 ||
		s.Action == world.SubnetRestore && slices.ContainsFunc(g.byNode[s.Node], func(i int) bool { return g.Plan.Steps[i].Action == world.NodeDelete })
}

// ListsDefrag reports whether the member's defragmentation is in the plan, and not yet done.
func (g *Guard) ListsDefrag(member world.MemberID) bool {
	if g.open() != nil || g.journal.Finished {
		return false
	}
	for i, s := range g.Plan.Steps {
		if s.Action == world.MemberDefrag && s.Member == member && g.journal.Steps[i] != done {
			return true
		}
	}
	return false
}

func (g *Guard) open() (err error) {
	if g.journal != nil {
		return nil
	}
	if g.journal, err = openJournal(g.StateDir, g.Plan.ID); err != nil {
		return g.Refusal(err)
	}
	g.byNode, g.running = map[string][]int{}, map[label][]int{}
	for i, s := range g.Plan.Steps {
		g.byNode[s.Node] = append(g.byNode[s.Node], i)
	}
	return nil
}

func (g *Guard) checkCluster(round Round) error {
	want, found := g.Plan.Cluster, round.cluster(g.Plan.Cluster.Name)
	bootstrap := slices.IndexFunc(g.Plan.Steps, func(s Step) bool { return s.Action == world.ClusterBootstrap })
	if founded := g.journal.Founded; founded != nil && bootstrap >= 0 {
		if founded.is(found) {
			g.journal.Steps[bootstrap] = done
			return nil
		}
		// The new cluster's identity is noted before the bootstrap is recorded. Until that is done, there may rightly be no cluster yet.
		if g.journal.Finished || g.journal.Steps[bootstrap] == done {
			want = *founded
		}
	}
	switch {
	case want.is(found):
		return nil
	case want.ID == 0:
		return g.Refusal(fmt.Errorf("it was made when there was no cluster, and %s is here, which the plan did not create", found))
	}
	return g.Refusal(fmt.Errorf("it is for %s, and %s is here", want, found))
}

func (g *Guard) find(s Step, matched map[int]bool, fits func(int, Step) bool) int {
	for _, i := range g.byNode[s.Node] {
		if !g.journal.Finished && !matched[i] && fits(i, s) {
			return i
		}
	}
	return -1
}

// allows lets a harmless step be repeated until the plan is finished. After a power cut, for example, the members must be started again.
func (g *Guard) allows(i int, s Step) bool {
	return g.Plan.covers(g.Plan.Steps[i], s) && (g.journal.Steps[i] != done || !s.Disruptive)
}

func (g *Guard) resumes(i int, s Step) bool {
	return g.journal.Steps[i] == begun && g.Plan.continues(g.Plan.Steps[i], s)
}

func (g *Guard) begin(i int, s world.Step) {
	if g.journal.Steps[i] != done {
		g.journal.Steps[i] = begun
	}
	if l := (label{s.Action, s.Node}); !slices.Contains(g.running[l], i) {
		g.running[l] = append(g.running[l], i)
		slices.Sort(g.running[l])
	}
	if s.Action == world.ClusterBootstrap {
		c := s.Memory().Cluster
		g.journal.Founded = &Cluster{Name: c.Name, ID: c.ID, UID: c.UID}
	}
}

// Done notes that a step has finished. That is written down with the next round.
func (g *Guard) Done(action world.Action, node string) {
	l := label{action, node}
	if open := g.running[l]; len(open) > 0 {
		g.journal.Steps[open[0]], g.running[l] = done, open[1:]
	}
}

// Close records how the run ended. settled is true if no step is left, and blocked are the blockers that remain. A blocker
// that the reviewer did not see may be hiding listed steps, so the plan then does not count as finished.
func (g *Guard) Close(settled bool, blocked []Blocker) error {
	if !g.recognised {
		return nil
	}
	seen := map[Blocker]bool{}
	for _, b := range g.Plan.Blocked {
		seen[b] = true
	}
	if settled && !slices.ContainsFunc(blocked, func(b Blocker) bool { return !seen[b] }) {
		g.journal.Finished = true
	}
	return g.save()
}

func (g *Guard) save() error {
	j, left := g.journal, len(g.Plan.Steps)
	for _, s := range j.Steps {
		if s == done {
			left--
		}
	}
	if j.Finished = j.Finished || left == 0; j.Finished {
		clear(j.Steps)
	}
	return j.save()
}
