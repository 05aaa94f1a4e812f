package report

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const commentLimit = 65_536

func TestMarkdown(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	plan := Plan{
		Summary: Summary{Cluster: "prod", ClusterID: "7f3a", ObservedAt: at, Declared: 2, Voters: 2, Serving: 2},
		Steps: []Step{
			{Action: "etcd.restart", Node: "cp1", Reason: "for a name", Disruptive: true, Downtime: true},
			{Action: "member.add", Node: "cp4", Reason: "a | b ``` @all\n# c"},
		},
		Blocked: []Problem{{Code: "member-held", Node: "cp3", Message: "it is held", Remedy: "Run `quorate apply '/a'\\''s `|' --prune`."}},
	}
	// Backticks cannot be written in a raw string.
	want := strings.ReplaceAll(`### Plan for ´prod´: 2 steps, 1 disruptive, 1 blocked

Cluster prod (7f3a): 2 of 2 voters serving, tolerates 0 more failures.

Observed at 2026-01-02 03:04:05 UTC, 1m30s before this plan was made. Nothing was changed.

> [!CAUTION]
> **The cluster does not serve** during 1 step: 1 × ´etcd.restart´.

> [!WARNING]
> **Disruptive**: 1 × ´etcd.restart´.

#### Blocked

- ´member-held´ on ´cp3´: it is held\
  **Remedy**: Run ´´quorate apply '/a'\''s ´|' --prune´´.

#### Steps

´´´´diff
~ 1  etcd.restart  cp1  [DOWNTIME] for a name
+ 2  member.add    cp4  a | b ´´´ @all\n# c
´´´´`, "´", "`")
	if got := plan.Markdown(at.Add(90 * time.Second)); got != want {
		t.Errorf("got:\n%s", got)
	}
}

// outsideCode drops code spans as Markdown finds them: each ends at the next run of as many backticks.
func outsideCode(text string) string {
	runs := backticks.FindAllStringIndex(text, -1)
	if len(runs) == 0 {
		return text
	}
	for _, run := range runs[1:] {
		if run[1]-run[0] == runs[0][1]-runs[0][0] {
			return text[:runs[0][0]] + outsideCode(text[run[1]:])
		}
	}
	return text
}

func FuzzTextStaysText(f *testing.F) {
	for _, text := range []string{
		"@all #12 GH-3 :tada: a@b.example www.example.com https://example.com", "<img src=x> <!-- &amp; [a](b) ![a](b) [^1]",
		"a|b *c* _d_ ~~e~~ $f$ \\", "`", "`` `a``b` ` `", "x`a`@all`b`", "\\`@all`", "a\n\n# b\r- c\u2028\u202e\xff",
	} {
		f.Add(text)
	}
	active := regexp.MustCompile("[][@#<>&|*_~$\\\\`!/\n\r]|:\\w+:|\\w\\.\\w|-\\d")
	f.Fuzz(func(t *testing.T, text string) {
		for _, got := range []string{prose(text), proseWithCommands(text), code(text)} {
			// A span parts the text on its two sides, so only markup within a piece counts.
			if rest := outsideCode(strings.ReplaceAll(got, ".`", ". `")); active.MatchString(rest) {
				t.Errorf("%q became %q, which leaves %q to be interpreted", text, got, rest)
			}
		}
	})
}

func many(n int, action string, disruptive bool) []Step {
	steps := make([]Step, n)
	for i := range steps {
		steps[i] = Step{Action: action, Node: fmt.Sprintf("worker-%d", i), Reason: "10.128.0.0/23 for 192.0.2.1", Disruptive: disruptive}
	}
	return steps
}

func TestALargePlanFitsAndCountsWhatItLeavesOut(t *testing.T) {
	remove := []Step{{Action: "member.remove", Node: "cp3", Disruptive: true}}
	problems := func(n int, code, message string) []Problem {
		return slices.Repeat([]Problem{{Code: code, Message: message, Remedy: message}}, n)
	}
	for name, plan := range map[string]Plan{
		"allocations": {Steps: slices.Concat(many(5000, "subnet.allocate", false), remove), Blocked: problems(3, "held", "x")},
		"everything": {
			Steps:   slices.Concat(many(5000, "subnet.allocate", false), many(5000, "subnet.release", true), remove),
			Blocked: problems(5000, "held", "it is held"), Warnings: problems(5000, "assumed", "it is assumed"),
		},
		"long texts": {
			Steps:   slices.Concat(remove, []Step{{Action: "etcd.start", Reason: strings.Repeat("`", 100_000)}}),
			Blocked: problems(50, "held", strings.Repeat("` ", 100_000)),
		},
	} {
		text := plan.Markdown(time.Time{})
		if len(text) > commentLimit-4000 || !strings.Contains(text, "member.remove  ") {
			t.Errorf("%s: %d bytes, or the removal is missing", name, len(text))
		}
		want := map[string]int{"held": len(plan.Blocked), "assumed": len(plan.Warnings)}
		for _, s := range plan.Steps {
			want[s.Action]++
		}
		for kind, total := range want {
			found := len(regexp.MustCompile(`(?m)^(. +\d+  |- .)`+kind).FindAllString(text, -1))
			if left := regexp.MustCompile(`Not shown.*[( ](\d+) × .` + kind).FindStringSubmatch(text); left != nil {
				n, _ := strconv.Atoi(left[1])
				found += n
			}
			if found != total {
				t.Errorf("%s: %d of %d %s are shown or counted", name, found, total, kind)
			}
		}
	}
}
