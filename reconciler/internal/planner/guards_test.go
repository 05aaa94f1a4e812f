package planner_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// guard is a condition of the planner's, between « and » in a piece of its source, and the value that makes it void.
type guard struct {
	name, file, source string
	void               bool
}

var guards = []guard{
	{"a removal leaves a quorum", "remove.go", `return «m.restHoldsQuorum(x, "removing", len(rest))» &&`, true},
	{"a removal leaves a copy of the data", "remove.go", `&& «m.restHasData(x)»`, true},
	{"a quorum does not rest on maintenance", "remove.go", `return «x.serving && m.inMaintenance[o.node]»`, false},
	{"a live member outlasts its replacement's join", "remove.go", `&& «m.replacementsAllow(x)» &&`, true},
	{"a restart leaves a quorum", "move.go", `return «m.restHoldsQuorum(x, "restarting", len(m.voters()))»`, true},
	{"a watcher causes no downtime", "move.go", `|| «m.mayCauseDowntime(x)»`, true},
	{"a member restarts only from its own log", "move.go", `x.home.runExternally() || «!m.holds(x.home, x)»`, false},
	{"a new member's address is free", "join.go", `&& «m.addressIsFree(s)» &&`, true},
	{"a new member's data dir is empty", "join.go", `&& «m.seatReady(s)» &&`, true},
	{"members join one at a time", "join.go", `&& «m.clusterTakesLearner(s)» &&`, true},
	{"only a learner that answers is promoted", "join.go", `case «x.answer == nil»:`, false},
	{"absence is not intent", "match.go", `if «m.prune()» &&`, true},
	{"few members are pruned at once", "match.go", `&& «len(missing) <= m.cfg.Policy.MaxPrune.Members»`, true},
	{"an ambiguous match blocks", "match.go", `if «c.contradicts(other)»`, false},
	{"unknown is not dead", "diagnose.go", `case «m.obstacle(p) != nil»:`, false},
	{"a wiped member is not started", "diagnose.go", `case «m.neverHadLog(x)»:`, true},
	{"a rolled-back member is not started", "diagnose.go", `case «disk.LastIndex < applied»:`, false},
	{"a member's data is not set aside", "cleanup.go", `|| «slices.ContainsFunc(m.members, p.neededBy)»`, false},
	{"another cluster's data is not set aside", "cleanup.go", `if «p.isReleased()» {`, true},
	{"a bootstrap needs empty hosts", "bootstrap.go", `&& «m.seatReady(s)» &&`, true},
	{"a watcher founds no cluster", "planner.go", `if «m.awaitsFounding()» {`, false},
	{"it is the same cluster", "identity.go", `rivals := m.rivals(m.identity); «len(rivals) > 0»`, false},
	{"its revision has not fallen", "identity.go", `&& «a.Revision < mark»`, false},
	{"maintenance is left alone", "unattended.go", `if «m.inMaintenance[node]» {`, false},
	{"no version is skipped", "binary.go", `case cluster != 0 && «own > cluster+1»:`, false},
	{"a missing node keeps its subnet", "subnets/release.go", `case «p.Prune» && !tooMany`, true},
	{"few subnets are pruned at once", "subnets/release.go", `:= «len(missing) > p.MaxPrune»`, false},
	{"a subnet is not restored over another", "subnets/repair.go", `|| «p.blockIfTaken(h, cidrs)» ||`, false},
	{"a pin takes no other node's subnet", "subnets/allocate.go", `|| «p.blockIfTaken(h, slices.Concat(h.node.Subnets, p.current(h)))» ||`, false},
	{"a lost subnet is not allocated anew", "subnets/allocate.go", `|| «len(p.current(h)) > 0 && !p.incomplete(h)»`, false},
}

// switchable returns the planner's files, changed so that the guard named by QUORATE_TEST_WITHOUT is void.
func switchable(t *testing.T) map[string]string {
	const lever = "package %s\n\nimport \"os\"\n\nvar voidGuard = os.Getenv(\"QUORATE_TEST_WITHOUT\")\n"
	files := map[string]string{"void.go": fmt.Sprintf(lever, "planner"), "subnets/void.go": fmt.Sprintf(lever, "subnets")}
	for _, g := range guards {
		if files[g.file] == "" {
			source, err := os.ReadFile(g.file)
			if err != nil {
				t.Fatal(err)
			}
			files[g.file] = string(source)
		}
		old, lever := strings.NewReplacer("«", "", "»", "").Replace(g.source), "(voidGuard != %q && ("
		if g.void {
			lever = "(voidGuard == %q || ("
		}
		if n := strings.Count(files[g.file], old); n != 1 {
			t.Fatalf("%s has the guard %q %d times: %s", g.file, g.name, n, old)
		}
		files[g.file] = strings.Replace(files[g.file], old, strings.NewReplacer("«", fmt.Sprintf(lever, g.name), "»", "))").Replace(g.source), 1)
	}
	return files
}

var firstBreach = regexp.MustCompile(`(seed|aimed history) \d+: (.*)`)

// TestEachGuardIsMissed is `make test-guards`. Without that, it only checks that the guards are where it looks for them.
func TestEachGuardIsMissed(t *testing.T) {
	files := switchable(t)
	if os.Getenv("QUORATE_TEST_GUARDS") == "" {
		return
	}
	binary := buildWith(t, files)
	for _, g := range guards {
		t.Run(g.name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), binary, "-test.failfast", "-test.run", "^(TestAimedHistoriesKeepTheRules|TestManyHistories)$")
			cmd.Env = append(os.Environ(), "QUORATE_TEST_WITHOUT="+g.name, "QUORATE_TEST_HISTORIES=30000", "QUORATE_TEST_SEED=1")
			output, _ := cmd.CombinedOutput()
			breach := firstBreach.FindSubmatch(output)
			if breach == nil || strings.HasPrefix(string(breach[2]), "panic") {
				t.Fatalf("no rule is broken without it:\n%.2000s", output)
			}
			t.Logf("%.200s", breach[0])
		})
	}
}

// buildWith builds this package's tests with those files in place of the checkout's, which stays as it is.
func buildWith(t *testing.T, files map[string]string) (binary string) {
	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, strings.ReplaceAll(name, "/", "-"))
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	var overlay struct{ Replace map[string]string }
	overlay.Replace = map[string]string{}
	for name, source := range files {
		overlay.Replace[name] = write(name, []byte(source))
	}
	list, err := json.Marshal(overlay)
	if err != nil {
		t.Fatal(err)
	}
	binary = filepath.Join(dir, "planner.test")
	if output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", write("overlay.json", list), "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}
