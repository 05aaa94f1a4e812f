package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// listBytes is the room for all lists together. It leaves a fifth of GitHub's limit
	// of 65,536 for the other text, and for a workflow's own lines.
	listBytes = 50_000
	// reserved is the room that is kept for harmless steps and warnings, however many blockers and disruptive steps there are.
	reserved = 10_000
	// maxRoutine is how many harmless subnet steps are listed. The rest are only counted.
	maxRoutine = 100
	// maxKinds is how many actions or codes are named in the summary of what was left out.
	maxKinds = 12
)

// entry is a rendered step or problem, which is shown if there is room.
type entry struct {
	// kind is its action or code.
	kind, text string
	shown      bool
}

// Markdown renders the plan for a comment on a pull request, with the age that its observation has at now.
// The result fits GitHub's limit on a comment, and counts whatever it leaves out for that.
func (p Plan) Markdown(now time.Time) string {
	steps, blocked, warnings := stepEntries(p.Steps), problemEntries(p.Blocked), problemEntries(p.Warnings)
	var downtime, disruptive, other, routine []*entry
	for i, s := range p.Steps {
		switch {
		case s.Downtime:
			downtime = append(downtime, steps[i])
		case s.Disruptive:
			disruptive = append(disruptive, steps[i])
		case strings.HasPrefix(s.Action, "subnet."):
			routine = append(routine, steps[i])
		default:
			other = append(other, steps[i])
		}
	}
	// Thousands of subnets that are released must not crowd out a member that is removed.
	slices.SortStableFunc(disruptive, func(a, b *entry) int { return cmp.Compare(subnetRank(a), subnetRank(b)) })
	risky := slices.Concat(downtime, disruptive)
	const urgent = listBytes - reserved
	used := admit(blocked, urgent/2)
	used += admit(risky, urgent-used)
	used += admit(blocked, urgent-used)
	used += admit(other, (listBytes-used)/2)
	used += admit(warnings, (listBytes-used)*2/3)
	admit(routine[:min(len(routine), maxRoutine)], listBytes-used)

	parts := []string{"### " + p.verdict(len(risky)), prose(p.headline()) + ".", p.age(now)}
	if len(downtime) > 0 {
		parts = append(parts, "> [!CAUTION]\n> **The cluster does not serve** during "+world.Count(len(downtime), "step")+": "+tally(downtime)+".")
	}
	if len(risky) > 0 {
		parts = append(parts, "> [!WARNING]\n> **Disruptive**: "+tally(risky)+".")
	}
	if p.Adopts {
		parts = append(parts, "Quorate does not remember this cluster yet. The first apply adopts the cluster as it is.")
	}
	parts = slices.Concat(parts,
		section("Blocked", shownOf(blocked)), leftOut(blocked, "blocker"),
		section("Steps", fenced("diff", shownOf(steps))), leftOut(risky, "disruptive step"), leftOut(slices.Concat(other, routine), "harmless step"),
		section("Warnings", shownOf(warnings)), leftOut(warnings, "warning"))
	return strings.Join(parts, "\n\n")
}

func subnetRank(e *entry) int {
	if strings.HasPrefix(e.kind, "subnet.") {
		return 1
	}
	return 0
}

func (p Plan) verdict(disruptive int) string {
	if len(p.Steps) == 0 && len(p.Blocked) == 0 {
		return "Plan for " + code(p.Cluster) + ": no steps"
	}
	return fmt.Sprintf("Plan for %s: %s, %d disruptive, %d blocked", code(p.Cluster), world.Count(len(p.Steps), "step"), disruptive, len(p.Blocked))
}

func (p Plan) age(now time.Time) string {
	age, when := now.Sub(p.ObservedAt).Round(time.Second), "before this plan was made"
	if age < 0 {
		age, when = -age, "ahead of the clock that this plan was made by"
	}
	return fmt.Sprintf("Observed at %s UTC, %s %s. Nothing was changed.", p.ObservedAt.UTC().Format(time.DateTime), age, when)
}

// stepEntries are lines for a code block, in which nothing is markup, a link or a mention.
func stepEntries(steps []Step) []*entry {
	const maxPadding = 24
	var actions, nodes int
	for _, s := range steps {
		actions, nodes = max(actions, min(len(s.Action), maxPadding)), max(nodes, min(len(s.Node), maxPadding))
	}
	entries := make([]*entry, len(steps))
	for i, s := range steps {
		reason := s.Reason
		if s.Downtime {
			reason = "[DOWNTIME] " + reason
		} else if s.Disruptive {
			reason = "[disruptive] " + reason
		}
		line := fmt.Sprintf("%s %*d  %-*s  %-*s  %s", sign(s.Action), len(strconv.Itoa(len(steps))), i+1, actions, s.Action, nodes, s.Node, reason)
		entries[i] = &entry{kind: s.Action, text: clipped(line)}
	}
	return entries
}

func problemEntries(problems []Problem) []*entry {
	entries := make([]*entry, len(problems))
	for i, p := range problems {
		text := "- " + code(p.Code)
		if p.Node != "" {
			text += " on " + code(p.Node)
		}
		text += ": " + prose(p.Message)
		if p.Remedy != "" {
			text += "\\\n  **Remedy**: " + proseWithCommands(p.Remedy)
		}
		entries[i] = &entry{kind: p.Code, text: text}
	}
	return entries
}

// admit marks further entries as shown, in order, while they fit in room. It returns how many bytes they take.
func admit(entries []*entry, room int) (used int) {
	for _, e := range entries {
		if size := len(e.text) + 1; !e.shown && used+size <= room {
			e.shown, used = true, used+size
		}
	}
	return used
}

func shownOf(entries []*entry) string {
	var lines []string
	for _, e := range entries {
		if e.shown {
			lines = append(lines, e.text)
		}
	}
	return strings.Join(lines, "\n")
}

func section(title, body string) []string {
	if body == "" {
		return nil
	}
	return []string{"#### " + title, body}
}

func leftOut(entries []*entry, noun string) []string {
	hidden := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.shown })
	if len(hidden) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("**Not shown: %s** (%s). `-o text` and `-o json` show the whole plan.", world.Count(len(hidden), "more "+noun), tally(hidden))}
}

func tally(entries []*entry) string {
	counts := map[string]int{}
	for _, e := range entries {
		counts[e.kind]++
	}
	var parts []string
	for i, kind := range slices.Sorted(maps.Keys(counts)) {
		if i == maxKinds {
			parts = append(parts, "others")
			break
		}
		parts = append(parts, fmt.Sprintf("%d × %s", counts[kind], code(kind)))
	}
	return strings.Join(parts, ", ")
}
