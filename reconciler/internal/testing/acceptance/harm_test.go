package acceptance

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	harmsInSample = 4
	// harmsPerCluster spreads the values over several clusters, which mostly wait and so can run side by side.
	harmsPerCluster = 10
)

// TestHarmfulValues gives each of etcd's flags, and each URL and port in the files, a harmful value on all three members, and
// takes it back. Without QUORATE_TEST_LONG it tries a sample, which QUORATE_TEST_SEED chooses. With it, it tries all values, and
// on older versions of etcd the flags that the newer ones lack.
func TestHarmfulValues(t *testing.T) {
	t.Parallel()
	long := etcdtest.Long()
	var known []string
	for _, version := range []string{"3.7", "3.6", "3.5"} {
		harms := flagHarms(t, version, &known)
		if version == "3.7" {
			harms = append(harms, fieldHarms(t)...)
		}
		if !long {
			seed, _ := strconv.ParseUint(cmp.Or(os.Getenv("QUORATE_TEST_SEED"), "1"), 10, 64)
			rand.New(rand.NewPCG(seed, 0)).Shuffle(len(harms), func(i, j int) { harms[i], harms[j] = harms[j], harms[i] })
			endureAll(t, version, harms[:harmsInSample])
			return
		}
		for some := range slices.Chunk(harms, harmsPerCluster) {
			t.Run(version, func(t *testing.T) {
				t.Parallel()
				endureAll(t, version, some)
			})
		}
	}
}

// endureAll uses one cluster for as long as that survives.
func endureAll(t *testing.T, version string, harms []harm) {
	var l *harmLab
	for _, h := range harms {
		if l == nil {
			l = newHarmLab(t, version)
		}
		if !t.Run(h.name, func(t *testing.T) { l.endure(t, h) }) {
			l = nil
		}
	}
}

var helpLine = regexp.MustCompile(`(?m)^ +--([a-z0-9-]+)(?: +'?([^'\n]*)'?)? *$`)

// flagHarms returns the harmful values of the flags in that version's help that the files accept as settings, and that are not known yet.
func flagHarms(t *testing.T, version string, known *[]string) (harms []harm) {
	l := newLab(t, 1)
	program := []string{etcdtest.Quorate(t), "builtin-etcd", "--help"}
	if version != "3.7" {
		program = []string{etcdtest.Binary(t, version), "--help"}
	}
	defaults := map[string]string{}
	for _, line := range helpLine.FindAllStringSubmatch(l.finish(l.process(program[0], program[1:]...)).String(), -1) {
		defaults[line[1]] = line[2]
		l.extra += fmt.Sprintf("etcd: settings: %q: \"1\"\n", line[1])
	}
	if _, found := defaults["snapshot-count"]; !found || len(defaults) < 80 {
		t.Fatalf("the help of etcd %s was not understood: %v", version, defaults)
	}
	refusals := l.run(1, "validate").String()
	for _, flag := range slices.Sorted(maps.Keys(defaults)) {
		owned := regexp.MustCompile(`settings\."?` + flag + `"?: .*Quorate owns`).MatchString(refusals)
		if owned || slices.Contains(*known, flag) {
			continue
		}
		*known = append(*known, flag)
		values := harmfulValues(flag, defaults[flag])
		if len(values) == 0 {
			t.Errorf("etcd %s has the flag --%s, which has no harmful value; add one to specialValues", version, flag)
		}
		for _, value := range values {
			harms = append(harms, settingHarm(flag, value))
		}
	}
	return harms
}

var addressField = regexp.MustCompile("(?m)^\\| `([a-zA-Z.]+)` \\| (port|URL|list of URL)")

// fieldHarms takes the fields from the manual's tables, which are generated from the schema.
func fieldHarms(t *testing.T) (harms []harm) {
	manual, err := os.ReadFile(filepath.Join(etcdtest.Root(t), "docs/reference/configuration.md"))
	must(t, err)
	rows := addressField.FindAllStringSubmatch(string(manual), -1)
	if len(rows) < len(harmfulFields) {
		t.Errorf("the manual has only these fields for URLs and ports: %q", rows)
	}
	for _, row := range rows {
		if len(harmfulFields[row[1]]) == 0 {
			t.Errorf("the field %s has no harmful value; add one to harmfulFields", row[1])
		}
		for _, h := range harmfulFields[row[1]] {
			harms = append(harms, harm{row[1] + " " + h.name, h.edit})
		}
	}
	return harms
}

// harmLab is a cluster of three with mutual TLS, so that the flags for TLS have an effect too.
type harmLab struct {
	*lab
	// taken has for each member a port on which another program listens, and free one on which nothing does.
	taken, free map[string]int
}

func newHarmLab(t *testing.T, version string) *harmLab {
	l := &harmLab{newLab(t, 3), map[string]int{}, map[string]int{}}
	l.withOwnCertificates()
	l.hosts += "\n" + `policy: joinTimeout: "10s"`
	if version != "3.7" {
		l.hosts += fmt.Sprintf("\netcd: binary: %q", etcdtest.Binary(t, version))
	}
	for name := range l.nodes {
		l.taken[name], l.free[name] = l.port(), l.port()
		l.occupy(l.taken[name])
	}
	l.bootstrap()
	l.minReady = time.Second
	return l
}

// endure applies a harmful value under a writer, and then the files as they were.
func (l *harmLab) endure(t *testing.T, h harm) {
	owner, hosts, nodes := l.TB, l.hosts, map[string]node{}
	l.TB = t
	defer func() {
		if l.TB = owner; t.Failed() {
			etcdtest.KillUnder(t, l.root)
		}
	}()
	for name, n := range l.nodes {
		nodes[name] = *n
	}
	w := l.startWriter()
	defer w.stop()

	for _, name := range l.wanted() {
		h.edit(l, name, l.nodes[name])
	}
	harmed := l.finish(l.command("apply", "--yes", "--timeout", "2m"))
	t.Logf("apply exited %d:\n%s", harmed.exit, harmed.stderr+harmed.stdout[max(0, strings.LastIndex(harmed.stdout, "Cluster lab")):])
	if harmed.exit != 0 && harmed.exit != 3 {
		t.Fatal("the value never came to the planner, so it tests nothing")
	}
	w.provoke()

	l.hosts, l.extra = hosts, ""
	for name, n := range nodes {
		*l.nodes[name] = n
	}
	reverted := l.finish(l.command("apply", "--yes", "--timeout", "2m"))
	if reverted.exit == 3 && strings.Contains(reverted.String(), "all that is left is to run `etcdctl alarm disarm") {
		t.Log("the revert has left an alarm to disarm")
		l.disarmAlarms()
		reverted = l.finish(l.command("apply", "--yes", "--timeout", "2m"))
	}
	if reverted.exit != 0 {
		t.Fatalf("the revert exited %d:\n%s", reverted.exit, reverted)
	}
	w.check()
	l.status(report.Healthy)
	if plan := l.plan(); len(plan.Steps)+len(plan.Blocked) > 0 {
		t.Fatalf("the revert has left work:\n%s", plan)
	}
}

// disarmAlarms is the step that Quorate leaves to a person.
func (l *harmLab) disarmAlarms() {
	l.call("cp1", func(ctx context.Context, e etcd.Endpoint) error {
		raised, err := e.Maintenance.Alarm(ctx, &pb.AlarmRequest{})
		for _, a := range raised.GetAlarms() {
			if _, err := e.Maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: a.MemberID, Alarm: a.Alarm}); err != nil {
				return err
			}
		}
		return err
	})
}
