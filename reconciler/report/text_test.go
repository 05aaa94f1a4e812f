package report

import (
	"strings"
	"testing"
	"time"
)

func TestPlanText(t *testing.T) {
	plan := Plan{
		Summary: Summary{Cluster: "prod", ClusterID: "7f3a91c2e0b45d18", Declared: 3, Voters: 3, Serving: 2},
		Steps: []Step{
			{Action: "member.remove", Node: "cp3", Reason: "retired"},
			{Action: "datadir.quarantine", Node: "cp4", Reason: "stale"},
			{Action: "subnet.restore", Node: "w7", Reason: "deleted"},
		},
		Blocked: []Problem{{Code: "cleanup-owed", Node: "cp3", Message: "cleanup is owed", Remedy: "Bring it back."}},
	}
	want := `Cluster prod (7f3a91c2e0b45d18): 2 of 3 voters serving, tolerates 0 more failures

  1  - member.remove       cp3  retired
  2  ~ datadir.quarantine  cp4  stale
  3  + subnet.restore      w7   deleted

Blocked
  cp3  cleanup is owed [cleanup-owed]
       Bring it back.

3 steps, 1 blocked.`
	if got := plan.String(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestTheHeadlineUnderAnAlarmWhileAMemberIsRetired(t *testing.T) {
	got := Summary{Cluster: "prod", ClusterID: "7f", Declared: 2, Voters: 3, Serving: 3, RefusesWrites: true}.headline()
	if want := "Cluster prod (7f): 3 of 3 voters serving reads (2 declared), but etcd refuses every write"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTextFromOutsideStaysText(t *testing.T) {
	const hostile, shown = "a\x1b[2J\nHealthy\tb\u202e", `a\x1b[2J\nHealthy\tb\u202e`
	problem := Problem{Node: hostile, Message: hostile, Remedy: hostile}
	for _, text := range []string{
		problem.String(),
		Event{Time: time.Now(), Node: hostile, Message: hostile}.String(),
		Plan{Steps: []Step{{Node: hostile, Reason: hostile}}, Blocked: []Problem{problem}}.String(),
		Outcome{Remaining: Plan{Warnings: []Problem{problem}}}.String(),
		Status{Members: []Member{{Node: hostile, Detail: hostile}}, DataDirs: []DataDir{{Detail: hostile}}}.String(),
	} {
		if !strings.Contains(text, shown) || strings.ContainsAny(text, "\x1b\t\u202e") || strings.Contains(text, "\nHealthy") {
			t.Errorf("got %q", text)
		}
	}
}
