package consent

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// maxLines bounds the list of differences, so that a change to thousands of subnets does not bury the remedy.
const maxLines = 20

// Refusal is the error for a plan that does not fit its cluster or its files.
func (g *Guard) Refusal(cause error) error {
	return fmt.Errorf("the plan %s is refused: %w. Apply the plan to the cluster and the files that it was made for, or make and review a new plan with %s", g.Path, cause, g.replan())
}

func (g *Guard) replan() string {
	flags := []string{"--save", world.ShellWord(g.Path)}
	if g.Plan.Prune {
		flags = append(flags, "--prune")
	}
	return world.Command("plan", g.Target, flags...)
}

// difference is the error for a round with steps that the plan does not allow.
func (g *Guard) difference(round Round, unlisted []world.Step, matched map[int]bool) error {
	var added, dropped, blocked []string
	for _, s := range unlisted {
		line := "+ " + forecastStep(s, round.known()).String()
		if slices.ContainsFunc(g.byNode[s.Node], func(i int) bool { return g.journal.Steps[i] == done && g.Plan.covers(g.Plan.Steps[i], stepOf(s)) }) {
			line += " (this step was done once already)"
		}
		added = append(added, line)
	}
	for i, s := range g.Plan.Steps {
		if !g.journal.Finished && !matched[i] && g.journal.Steps[i] != done {
			dropped = append(dropped, "- "+s.String())
		}
	}
	for _, p := range round.Plan.Blocked {
		blocked = append(blocked, oneLine(strings.TrimPrefix(fmt.Sprintf("%s: %s [%s]", p.Node, p.Message, p.Code), ": ")))
	}

	var text strings.Builder
	if g.journal.Finished {
		fmt.Fprintf(&text, "the plan %s has been applied to its end, and does not allow the steps that have become necessary since.\n", g.Path)
	} else {
		fmt.Fprintf(&text, "stopped before %s that the plan %s does not allow.\n", world.Count(len(unlisted), "step"), g.Path)
	}
	section(&text, "Needed now:", added)
	section(&text, "Listed, and not planned now:", dropped)
	section(&text, "Blocked:", blocked)
	if i := slices.IndexFunc(unlisted, withdrawsLearner); i >= 0 {
		fmt.Fprintf(&text, "The learner of %s stays. The learner has no vote, and keeps other members from joining. Fix the cause and run this command again, or run %s, which removes the learner if the join fails again.\n",
			unlisted[i].Node, world.Command("apply", g.Target))
	}
	fmt.Fprintf(&text, "To go on from here, make a new plan with %s, review that plan, and apply it.", g.replan())
	return errors.New(text.String())
}

// withdrawsLearner recognises the removal of a learner whose join failed. Every other removal is disruptive.
func withdrawsLearner(s world.Step) bool { return s.Action == world.MemberRemove && !s.Disruptive() }

func section(text *strings.Builder, title string, lines []string) {
	if len(lines) == 0 {
		return
	}
	if more := len(lines) - maxLines; more > 0 {
		lines = append(lines[:maxLines], fmt.Sprintf("and %d more", more))
	}
	text.WriteString(title + "\n  " + strings.Join(lines, "\n  ") + "\n")
}
