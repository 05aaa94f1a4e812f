package reconciler

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

func TestAChangeIsOnePeriodOfTheTimeline(t *testing.T) {
	t.Parallel()
	// Each input has the kind of cause from that second on, and "-" for health.
	for input, want := range map[string]string{
		"0 change, 2 problem, 3 change, 9 problem, 10 -": "change 0-10",
		"0 change, 5 -, 15 change, 20 -":                 "change 0-20",
		"0 change, 5 -, 100 change, 105 -":               "change 0-5, change 100-105",
		"0 change, 2 problem, 60 change, 70 -":           "change 0-2, problem 2-60, change 60-70",
		"0 change, 2 member, 3 change, 9 -":              "change 0-2, member 2-3, change 3-9",
		"0 change, 5 -, 100 problem, 101 -":              "change 0-5, problem 100-101",
	} {
		var got []string
		var tr trail
		for turn := range strings.SplitSeq(input, ", ") {
			var second int64
			cause := &report.Cause{}
			if _, err := fmt.Sscan(turn, &second, &cause.Kind); err != nil {
				t.Fatal(err)
			}
			if cause.Kind == "-" {
				cause = nil
			}
			tr.follow(report.Degraded, cause, time.Unix(second, 0))
		}
		for _, p := range tr.Timeline {
			got = append(got, fmt.Sprintf("%s %d-%d", p.Kind, p.Since.Unix(), p.Until.Unix()))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s: got %q, want %q", input, got, want)
		}
	}
}

func TestWhatAStepInFlightHoldsUpIsPartOfTheChange(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		down, problem, action string
		want                  report.CauseKind
	}{
		"a restart":                        {"cp1", "quorum-at-risk", "etcd.restart", report.CauseChange},
		"a configuration that is unproved": {"", "roll-stopped", "etcd.restart", report.CauseChange},
		"a crash during a restart":         {"cp2", "quorum-at-risk", "etcd.restart", report.CauseMember},
		"the start of a crashed member":    {"cp1", "step-pending", "etcd.start", report.CauseMember},
		"a step that has failed":           {"", "step-failed", "etcd.restart", report.CauseProblem},
		"a step on no member":              {"", "roll-stopped", "snapshot.save", report.CauseProblem},
	} {
		status := report.Status{Health: report.Degraded, Problems: []report.Problem{{Code: tc.problem, Node: "cp3"}}}
		for _, node := range []string{"cp1", "cp2", "cp3"} {
			status.Members = append(status.Members, report.Member{Node: node, Serving: node != tc.down})
		}
		if got := causeOf(status, []report.Event{{Action: tc.action, Node: "cp1"}}); got.Kind != tc.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestTheHeadlineIsOneShortSentence(t *testing.T) {
	t.Parallel()
	due := []report.Problem{problemOf(pending(world.Step{Action: world.SubnetRelease, Node: "cp2", Reason: "frees 10.0.0.0/24: the node is retired"}, ""))}
	refused := withFilesInForce(world.Problem{Code: world.SourceInvalid, Message: "cluster.cue:12: unknown field rolle"}, time.Time{})
	for want, status := range map[string]report.Status{
		"the files ask for a change that is not done yet, beginning with subnet.release cp2": {Problems: due},
		"cp2 failed with the configuration in the files, and was rolled back":                {Problems: due, Warnings: []report.Problem{{Code: "roll-stopped", Node: "cp2"}}},
		"the new files were refused; those loaded before stay in force":                      {Problems: []report.Problem{problemOf(refused)}},
	} {
		if got := causeOf(status, nil).Summary; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAStatusAdvisesNothingOnARestartThatIsHalfDone(t *testing.T) {
	t.Parallel()
	due := report.Problem{Code: "step-pending", Node: "cp3", Message: "etcd.restart is due", Remedy: "Run apply."}
	status := report.Status{Warnings: []report.Problem{{Code: "roll-stopped", Node: "cp1"}}, Problems: []report.Problem{
		{Code: "roll-stopped", Node: "cp1"}, {Code: "member-not-serving", Node: "cp1", Remedy: "Run kill."}, {Code: "peer-unreachable", Node: "cp2", Remedy: "Open the ports."}, due,
	}}
	deferToRestarts(&status, []report.Event{{Action: "etcd.restart", Node: "cp1", Message: "snapshot-count changes"}})
	const wait = "Wait for the restart to end, and look at the status again."
	want := []report.Problem{
		{Code: "step-pending", Node: "cp1", Message: "etcd.restart is under way: snapshot-count changes", Remedy: wait},
		{Code: "peer-unreachable", Node: "cp2", Remedy: wait + " If the problem remains, do this: Open the ports."}, due,
	}
	if !slices.Equal(status.Problems, want) || len(status.Warnings) > 0 {
		t.Fatalf("got %v and %v", status.Problems, status.Warnings)
	}
}
