package web

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/web/browsertest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// pastOutage gives a healthy cluster a crash that was repaired, and a rolling change.
func pastOutage(f *facts) {
	ago := func(minutes int) time.Time { return time.Now().Add(-time.Duration(minutes) * time.Minute) }
	f.Timeline = []report.Period{
		{Cause: report.Cause{Kind: report.CauseMember, Node: "cp2", Summary: "cp2 is stopped: it was killed by signal 9", Since: ago(44)}, Health: report.Degraded, Until: ago(41)},
		{Cause: report.Cause{Kind: report.CauseChange, Summary: "a change is under way: etcd.restart cp3", Since: ago(20)}, Health: report.Degraded, Until: ago(19)},
	}
	step := func(at time.Time, action, node string, result report.Result, seconds float64, reason string) report.Record {
		return report.Record{Event: report.Event{Time: at, Action: action, Node: node, Result: result, Seconds: seconds}, Reason: reason, Command: "watch", By: "root@mgmt1"}
	}
	f.History = append(f.History[:1:1],
		step(ago(42), "etcd.start", "cp2", report.Started, 0, "it is stopped, and its data is intact"), step(ago(41), "etcd.start", "cp2", report.Done, 60, "it is stopped, and its data is intact"),
		step(ago(20), "etcd.restart", "cp3", report.Started, 0, "snapshot-count changes"), step(ago(19), "etcd.restart", "cp3", report.Done, 34, "snapshot-count changes"))
}

func quorumLost(f *facts) {
	f.Health, f.Serving, f.FaultTolerance = report.Unavailable, 0, 0
	f.Members = []report.Member{member(1, false, "running, but serves no reads: it has no leader"), member(2, false, "stopped"), member(3, false, "stopped")}
	lost := report.Problem{Code: "quorum-lost", Message: "there is no quorum, which takes 2 of 3 voters: cp2 is stopped; cp3 is stopped", Remedy: "Bring their hosts back, or run `quorate recover /srv/etcd/prod`."}
	f.Problems = []report.Problem{unreachable, lost}
	f.Cause = &report.Cause{Kind: report.CauseUnavailable, Summary: lost.Message, Since: time.Now().Add(-3 * time.Minute)}
	f.Timeline = append(f.Timeline[:2:2], report.Period{Cause: *f.Cause, Health: f.Health})
}

func refusedFiles(f *facts) {
	const inForce = "the new files were refused; those loaded at 2026-03-01T09:00:00Z stay in force"
	refused := report.Problem{Code: "source-invalid", Message: inForce + ": cluster.cue:12: unknown field rolle", Remedy: "`quorate validate /srv/etcd/prod` lists every mistake."}
	f.Health, f.Problems, f.Source.Problem = report.Degraded, []report.Problem{refused}, &refused
	f.Cause = &report.Cause{Kind: report.CauseFiles, Summary: inForce, Since: time.Now().Add(-5 * time.Minute)}
}

func warned(f *facts) {
	f.Warnings = []report.Problem{{Code: "slow-fsync", Node: "cp1", Message: "the syncs of the member's log take 401ms on average", Remedy: "Look at `iostat -x 1`."}}
}

func TestPageInEachStateOnADesktopAndAPhone(t *testing.T) {
	t.Parallel()
	feed := newFeed(pastOutage, measured)
	p := browsertest.Open(t, serve(t, feed))
	for _, state := range []struct {
		name string
		edit func(*facts)
		// lead is what the header says. firstProblem is a code, and command is set as code somewhere.
		lead                  []string
		firstProblem, command string
	}{
		{"healthy", measured, []string{"Healthy"}, "", "quorate history /srv/etcd/prod"},
		{"warned", warned, []string{"Healthy", "1 warning"}, "slow-fsync", "iostat -x 1"},
		{"degraded", troubled, []string{"Degraded", "cp3 is not answering", "Since 20"}, "host-unreachable", "quorate resume /srv/etcd/prod"},
		{"quorum-lost", quorumLost, []string{"Unavailable", "there is no quorum", "Since 20"}, "quorum-lost", "quorate recover /srv/etcd/prod"},
		{"refused-files", refusedFiles, []string{"Degraded", "the new files were refused; those loaded at 2026-03-01T09:00:00Z stay in force"}, "source-invalid", "quorate validate /srv/etcd/prod"},
		{"stale", func(f *facts) { quorumLost(f); stale(f) }, []string{"Stale", "was: there is no quorum"}, "quorum-lost", "quorate status /srv/etcd/prod"},
	} {
		feed.edit(healthy, pastOutage, measured, state.edit)
		for _, screen := range []struct{ width, height int64 }{{1200, 800}, {360, 640}} {
			p.Do(chromedp.EmulateViewport(screen.width, screen.height))
			text := p.Await(state.lead...)
			name := fmt.Sprint(state.name, "-", screen.width)
			// On a starved machine, the page may rightly turn stale for a moment.
			etcdtest.Eventually(t, "the header of "+name, func() bool {
				header := eval[string](p, `document.querySelector("header").innerText`)
				return !slices.ContainsFunc(state.lead, func(phrase string) bool { return !strings.Contains(header, phrase) })
			})
			screenshot(t, p, name)
			has(t, text, "https://192.0.2.11:2379", "cp2 is stopped: it was killed by signal 9", "for 3 min", "5 h ago")
			lacks(t, text, "`")
			checks := []string{
				fmt.Sprintf(`document.documentElement.scrollWidth <= %d`, screen.width),
				fmt.Sprintf(`[...document.querySelectorAll("code")].some((c) => c.innerText === %q)`, state.command),
				`[...document.querySelectorAll(".plot path")].filter((p) => p.getBBox().width > 100).length === 6`,
				`document.querySelectorAll(".strip .band-warn").length > 0 && document.querySelectorAll(".strip .band-change").length > 0`,
			}
			if screen.width > 1000 {
				checks = append(checks, `document.querySelector("#role").offsetTop === document.querySelector("#voters").offsetTop`)
			}
			if state.firstProblem != "" {
				checks = append(checks, fmt.Sprintf(`document.querySelector(".problems li code").innerText === %q`, state.firstProblem),
					fmt.Sprintf(`document.querySelector(".problems li .remedy").getBoundingClientRect().bottom + scrollY <= %d`, screen.height))
			}
			for _, check := range checks {
				etcdtest.Eventually(t, name+" to have "+check, func() bool { return eval[bool](p, check) })
			}
		}
	}
}

func TestAStepInFlightIsProgressAndNoProblem(t *testing.T) {
	t.Parallel()
	adding := report.Event{Time: time.Now().Add(-7 * time.Second), Action: "member.promote", Node: "cp4", Result: report.Waiting, Message: "for it to catch up"}
	growing := func(f *facts) {
		f.Health, f.Problems = report.Degraded, []report.Problem{{Code: "step-pending", Node: "cp4", Message: "member.promote is due", Remedy: "Nothing."}}
	}
	byWatcher := func(f *facts) { f.Running = []report.Event{adding} }
	byPerson := func(f *facts) {
		started := adding
		started.Result = report.Started
		f.Role, f.History = report.RoleYielding, []report.Record{{Event: started, Command: "apply"}}
	}
	for _, who := range []func(*facts){byWatcher, byPerson} {
		body := get(t, serve(t, newFeed(growing, who))).body
		has(t, body, "In progress", "<b>member.promote cp4</b>", "for it to catch up")
		lacks(t, body, "step-pending")
	}
	has(t, get(t, serve(t, newFeed(growing, func(f *facts) { f.Role = report.RolePaused }))).body, "step-pending")
}

func TestTheHistoryHasOneRowForAStep(t *testing.T) {
	t.Parallel()
	body := get(t, serve(t, newFeed(pastOutage))).body
	_, history, _ := strings.Cut(body, `id="history"`)
	if rows := strings.Count(history, ">etcd.restart<"); rows != 1 || strings.Contains(history, ">started<") {
		t.Errorf("there are %d rows:\n%s", rows, history)
	}
	has(t, history, "done after 34 s")
}

func TestAFigureThatIsWithinItsLimitAgainIsNotMarked(t *testing.T) {
	t.Parallel()
	const marked = `class="warn" data-fallback="was: 3.4 ms"`
	has(t, get(t, serve(t, newFeed(measured, warned))).body, marked)
	lacks(t, get(t, serve(t, newFeed(measured, warned, func(f *facts) { f.Warnings[0].Message = world.WithinLimit + "noon" }))).body, marked)
}

func TestChangesDoNotPushAnOutageOutOfTheTimeline(t *testing.T) {
	t.Parallel()
	feed := newFeed(pastOutage, func(f *facts) { f.Timeline = append(f.Timeline, slices.Repeat(f.Timeline[1:], 20)...) })
	has(t, get(t, serve(t, feed)).body, `"message">cp2 is stopped: it was killed by signal 9`, "12 more")
}

func TestAnAlarmIsNotCalledTolerant(t *testing.T) {
	t.Parallel()
	body := get(t, serve(t, newFeed(func(f *facts) { f.Health, f.RefusesWrites = report.Degraded, true }))).body
	has(t, body, "etcd refuses every write")
	lacks(t, body, "tolerates")
}

func TestACommandIsNeverCutInTwo(t *testing.T) {
	t.Parallel()
	for text, want := range map[string][]phrase{
		"Run `a 'b`c'` now.":  {{Text: "Run "}, {"a 'b`c'", true}, {Text: " now."}},
		"It's `a 'b'\\''c'`.": {{Text: "It's "}, {`a 'b'\''c'`, true}, {Text: "."}},
		"a ` alone":           {{Text: "a ` alone"}},
	} {
		if diff := cmp.Diff(want, phrases(text)); diff != "" {
			t.Errorf("%s: %s", text, diff)
		}
	}
}

func TestMetricsHaveTheFiguresBehindTheWarnings(t *testing.T) {
	t.Parallel()
	text := scrape(t, newFeed(troubled))
	has(t, text,
		`quorate_member_quota_left_seconds{etcd_cluster="prod",member_id="8238fb8747162a11",node="cp1"} 21000`,
		`quorate_member_fsync_p99_seconds{etcd_cluster="prod",member_id="8238fb8747162a12",node="cp2"} 0.0034`,
		`quorate_volume_free_inodes{etcd_cluster="prod",member_id="8238fb8747162a11",node="cp1",volume="data"} 900`,
		`quorate_member_warning{code="probe-cluster-wide",etcd_cluster="prod",node="cp2"} 1`)
	lacks(t, text, `quorate_member_db_size_bytes{etcd_cluster="prod",member_id="8238fb8747162a13"`)
}
