package web

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	root       = "../../../"
	alertRules = root + "examples/prometheus/alerts.yml"
	alertTests = root + "examples/prometheus/alerts_test.yml"
)

func run(t *testing.T, stdin, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), etcdtest.Program(t, name), args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func matches(t *testing.T, pattern, text string) [][]string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
	if len(found) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return found
}

func TestPromtoolPassesTheAlertsAndTheMetrics(t *testing.T) {
	t.Parallel()
	run(t, "", "promtool", "check", "rules", alertRules)
	run(t, "", "promtool", "test", "rules", alertTests)
	run(t, get(t, serve(t, newFeed(troubled))+"/metrics").body, "promtool", "check", "metrics")
}

func TestAlertsUseOnlyWhatIsServed(t *testing.T) {
	t.Parallel()
	served := strings.Split(scrape(t, newFeed(troubled, func(f *facts) {
		for _, code := range []world.Code{world.RemediationFailed, world.RemediationOrphaned, world.RemediationBudget} {
			f.Problems = append(f.Problems, report.Problem{Code: string(code)})
		}
		f.Warnings = append(f.Warnings, report.Problem{Code: string(world.FencedWrites)})
		for _, code := range []world.Code{
			world.QuotaNear, world.QuotaGrowth, world.HistoryUncompacted, world.VolumeLowSpace, world.VolumeLowInodes, world.SlowFsync, world.SlowCommit, world.SlowLink, world.MemberLagging,
			world.ElectionsFrequent, world.ClockSkew, world.VersionsDiffer, world.VersionBuggy, world.ZoneMajority, world.CrashLoop, world.DataDiverged, "even-members",
		} {
			f.Warnings = append(f.Warnings, report.Problem{Code: string(code), Node: "cp1"})
		}
		f.Problems = append(f.Problems, report.Problem{Code: string(world.CrashLoop)})
	})), "\n")
	for _, selector := range matches(t, `(quorate_\w+)(?:\{(\w+)=~?"([^"]+)"\})?`, read(t, alertRules)) {
		name, key := selector[1], selector[2]
		for value := range strings.SplitSeq(selector[3], "|") {
			if !slices.ContainsFunc(served, func(line string) bool {
				return strings.HasPrefix(line, name+"{") && (key == "" || strings.Contains(line, key+`="`+value+`"`))
			}) {
				t.Errorf("nothing that is served matches %s", selector[0])
			}
		}
	}
}

func TestEveryAlertIsTestedAndAllIsInTheManual(t *testing.T) {
	t.Parallel()
	manual, tests := read(t, root+"docs/reference/status-server.md"), read(t, alertTests)
	for _, alert := range matches(t, `alert: (\w+)`, read(t, alertRules)) {
		has(t, tests, `alertname="`+alert[1]+`"`)
		has(t, manual, "`"+alert[1]+"`")
	}
	// A name in the manual is a promise, so this also catches a metric that is renamed or dropped.
	served := scrape(t, newFeed(troubled))
	for _, metric := range matches(t, `(?m)^quorate_\w+`, served) {
		has(t, manual, "`"+metric[0]+"`")
	}
	for _, metric := range matches(t, `quorate_\w+`, manual) {
		has(t, served, metric[0]+"{")
	}
}

func TestEveryAlertNamesItsRunbookOrGuide(t *testing.T) {
	t.Parallel()
	rules, index := read(t, alertRules), read(t, root+"docs/runbooks/start-here.md")
	for _, rule := range strings.Split(rules, "- alert: ")[1:] {
		name, _, _ := strings.Cut(rule, "\n")
		t.Run(name, func(t *testing.T) {
			page := matches(t, `(?m)^ +runbook: (docs/\S+)$`, rule)[0][1]
			has(t, read(t, root+page), "# ")
			// The first page of the runbooks must send the reader where the alert does.
			if runbook, found := strings.CutPrefix(page, "docs/runbooks/"); found && runbook != "start-here.md" {
				matches(t, "`"+name+"`.*\\]\\("+regexp.QuoteMeta(runbook), index)
			}
		})
	}
	for _, alert := range matches(t, "`(Quorate\\w+)`", index) {
		has(t, rules, "- alert: "+alert[1]+"\n")
	}
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	// The check wants the program to exist.
	self, err := os.Executable()
	must(t, err)
	unit := filepath.Join(t.TempDir(), "quorate-watch.service")
	text := strings.ReplaceAll(read(t, root+"examples/service/quorate-watch.service"), "/usr/local/bin/quorate", self)
	must(t, os.WriteFile(unit, []byte(text), 0o644))
	// An unknown setting is only warned of.
	lacks(t, run(t, "", "systemd-analyze", "verify", unit), "quorate-watch.service")
}
