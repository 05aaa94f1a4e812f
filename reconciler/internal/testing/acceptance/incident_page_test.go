package acceptance

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

const runbookFolder = "docs/runbooks"

// instruction is a block of commands with the lines that they print, or a block of CUE for the files.
var instruction = regexp.MustCompile("(?s)```(sh|cue)\n(.*?)```\n(?:\n```text\n(.*?)```\n)?")

// consenting stands for the operator's answer to the plan. A runbook has no --yes, since its reader is to read the plan.
const consenting = `quorate() { case $1 in accept|apply|forget|purge|recover|restore|stop) set -- "$@" --yes;; esac; command quorate "$@"; }` + "\n"

// readRunbook returns a page without the indentation of its numbered steps.
func readRunbook(tb testing.TB, name string) string {
	tb.Helper()
	return strings.ReplaceAll(string(etcdtest.ReadFile(tb, filepath.Join(etcdtest.Root(tb), runbookFolder, name))), "\n   ", "\n")
}

// onCall is an operator who follows one runbook from its first block to its last.
type onCall struct {
	*lab
	// unread is the part of the page that has yet to be followed.
	unread string
	// printed is the output of the last block, and remedies that of the last quorate command that reported a problem.
	printed, remedies string
}

// openRunbook fails the test at its end unless every block of the page was followed.
func openRunbook(l *lab, name string) *onCall {
	o := &onCall{unread: readRunbook(l, name)}
	o.turnTo(l)
	l.Cleanup(func() {
		if left := instruction.FindString(o.unread); left != "" && !l.Failed() && !l.Skipped() {
			l.Errorf("nothing has run this part of %s:\n%s", name, left)
		}
	})
	return o
}

// turnTo goes on with that lab, and gives its cluster and its folder the runbooks' name. The lab must not have been founded.
func (o *onCall) turnTo(l *lab) {
	o.lab = l
	l.dir = filepath.Join(l.root, "prod")
	must(l, os.MkdirAll(l.dir, 0o700))
	l.hosts += "\n" + `cluster: name: "prod"`
}

// substitute puts the test's own value in place of an example, in the rest of the page.
func (o *onCall) substitute(example, value string) {
	o.Helper()
	o.mentions(o.unread, example)
	o.unread = strings.ReplaceAll(o.unread, example, value)
}

// nextBlock returns the page's next block, which must be of that language and have those words.
func (o *onCall) nextBlock(language, words string) (block, lines string) {
	o.Helper()
	found := instruction.FindStringSubmatch(o.unread)
	if found == nil || found[1] != language || !strings.Contains(found[2], words) {
		o.Fatalf("the runbook's next block is not %s with %q: %q", language, words, found)
	}
	_, o.unread, _ = strings.Cut(o.unread, found[0])
	return found[2], found[3]
}

// edits adds the next block to the files.
func (o *onCall) edits(words string) {
	o.Helper()
	block, _ := o.nextBlock("cue", words)
	o.extra += "\n" + block
	o.write()
}

// runs runs the next block, which must end with that exit code and print what the page shows.
func (o *onCall) runs(exit int, words string) {
	o.Helper()
	script, lines := o.nextBlock("sh", words)
	if start, cut := strings.CutSuffix(script, "…\n"); cut {
		script = o.fromRemedy(start)
	}
	var out output
	asShown := func() bool {
		cmd := o.process("timeout", "5m", "sh", "-ec", "exec 2>&1\n"+consenting+script)
		cmd.WaitDelay = time.Second
		out = o.finish(cmd)
		return out.exit == exit && shown(lines).MatchString(out.stdout)
	}
	defer func() {
		o.Logf("%sshould exit %d and print:\n%sIt exited %d and printed:\n%s", script, exit, lines, out.exit, out)
	}()
	if strings.HasPrefix(script, "quorate status") {
		// A symptom takes a moment to show, and on a busy machine status can run out of time.
		etcdtest.Eventually(o, "the status that the runbook shows", asShown)
	} else if !asShown() {
		o.FailNow()
	}
	if o.printed = out.stdout; strings.HasPrefix(script, "quorate ") {
		o.remedies = out.stdout
	}
}

// fromRemedy returns the command with that start which Quorate has last printed.
func (o *onCall) fromRemedy(start string) string {
	o.Helper()
	for _, match := range quoted.FindAllStringSubmatch(o.remedies, -1) {
		if strings.HasPrefix(match[1], start) {
			return match[1] + "\n"
		}
	}
	o.Fatalf("no remedy has %q:\n%s", start, o.remedies)
	return ""
}

func TestEveryCommandInTheRunbooksIsRunByATest(t *testing.T) {
	t.Parallel()
	root := etcdtest.Root(t)
	tests := string(etcdtest.ReadFile(t, filepath.Join(root, "reconciler/internal/testing/acceptance/incident_runbooks_test.go")))
	pages, err := os.ReadDir(filepath.Join(root, runbookFolder))
	must(t, err)
	index := readRunbook(t, "start-here.md")
	for _, page := range pages {
		name := page.Name()
		text := readRunbook(t, name)
		if strings.Contains(instruction.ReplaceAllString(text, ""), "```") {
			t.Errorf("%s has a block that no test can follow: use sh, cue, or text right after sh", name)
		}
		if name == "start-here.md" && !instruction.MatchString(text) {
			continue
		}
		if !regexp.MustCompile(`openRunbook\(.*, "` + regexp.QuoteMeta(name) + `"\)`).MatchString(tests) {
			t.Errorf("no test follows %s", name)
		}
		if !strings.Contains(index, "]("+name+")") {
			t.Errorf("start-here.md does not lead to %s", name)
		}
	}
}
