package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

// lesson is a block of commands, and perhaps one of lines that they print.
var lesson = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```\n)?")

// The ports of `init --local` are not reserved, so this and the next run before the parallel tests do.
func TestTheTutorialDoesWhatItSays(t *testing.T) {
	l := newLab(t, 0)
	lessons := lesson.FindAllStringSubmatch(l.page("docs/start/tutorial.md"), -1)
	if len(lessons) < 5 {
		t.Fatalf("found only %d blocks of commands", len(lessons))
	}
	for _, each := range lessons {
		l.prints(each[1], each[2])
	}
}

func TestThePlanInTheReadmeIsReal(t *testing.T) {
	l := newLab(t, 0)
	parts := regexp.MustCompile("(?s)```cue\n(.*?)```\n\n```\n\\$ (quorate plan lab\n)(.*?)```").FindStringSubmatch(l.page("README.md"))
	if parts == nil {
		t.Fatal("README.md has no edit with its plan")
	}
	l.prints("quorate init --local lab && quorate apply lab --yes\n", "")
	l.prints("kill -9 $(cat lab/.quorate/data/cp3.quorate/etcd.pid)\nuntil quorate status lab | grep -q '2 of 3 voters'; do :; done\n", "")
	l.prints("cat >> lab/cluster.cue <<'END'\n"+parts[1]+"END\n"+parts[2], regexp.MustCompile(`\b[0-9a-f]{16}\b`).ReplaceAllString(parts[3], "…"))
}

// page returns a page of the manual, with ports of the lab's own.
func (l *lab) page(path string) string {
	text, err := os.ReadFile(filepath.Join(etcdtest.Root(l), path))
	must(l, err)
	port := func() string { return strconv.Itoa(l.port()) }
	return strings.NewReplacer("19379", port(), "19380", port(), "9379", port()).Replace(string(text))
}

func (l *lab) prints(script, lines string) {
	l.Helper()
	cmd := l.process("timeout", "5m", "sh", "-ec", "exec 2>&1\n"+script)
	cmd.WaitDelay = time.Second
	out := l.finish(cmd)
	if out.exit != 0 {
		l.Fatalf("%sexited %d:\n%s", script, out.exit, out)
	}
	if !shown(lines).MatchString(out.stdout) {
		l.Fatalf("%sshould print:\n%sbut printed:\n%s", script, lines, out)
	}
}

// shown matches output that has those lines, in that order. An ellipsis stands for any part of a line.
func shown(lines string) *regexp.Regexp {
	pattern := "(?m)"
	for line := range strings.Lines(lines) {
		pattern += fmt.Sprintf("^ *%s$(?s:.*)", strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(line)), "…", ".*"))
	}
	return regexp.MustCompile(pattern)
}
