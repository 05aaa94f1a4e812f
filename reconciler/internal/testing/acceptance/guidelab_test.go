package acceptance

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/report"
)

var (
	// readerBlock is a block of CUE, or a block of commands with the lines that they print.
	readerBlock = regexp.MustCompile("(?ms)^```(sh|cue)\n(.*?)```\n(?:\n```text\n(.*?)```\n)?")
	// leadingFields are those that a block of CUE begins with.
	leadingFields = regexp.MustCompile(`^(\w+: )+`)
	statedExit    = regexp.MustCompile(`(?m) +# exits (\d).*$`)
	machinePath   = regexp.MustCompile(`([ "])/(etc|srv|var)/`)
	// notForThisMachine is what must not be left in a block, since it would reach beyond the lab.
	notForThisMachine = regexp.MustCompile(`192\.0\.2\.|example\.com|systemctl|(^|\s)sudo `)
)

// readerAgrees answers the question that follows a plan. It also repeats a status, which can run out of time on a busy machine.
const readerAgrees = `quorate() {
	case $* in
	*--plan* | *--check*) ;;
	accept* | apply* | destroy* | forget* | maintain* | purge* | retry* | stop*) verb=$1; shift; set -- "$verb" --yes "$@" ;;
	status*) for try in 1 2 3 4 5; do command quorate "$@" && return; done ;;
	esac
	command quorate "$@"
}
`

// reader follows a page from its first block to its last. It runs each block of commands, and adds each block of CUE to the files.
type reader struct {
	*lab
	text string
	// examples are pairs of a value on the page and the lab's own value.
	examples []string
	// chores are what the test does in the reader's place, each before the first block that has its words.
	chores []readerChore
	// watcher is the last one that the page has started.
	watcher *watcher
	// onHosts is true if the members are on test hosts.
	onHosts bool
	// loggedIn, if set, is the host that the commands run on.
	loggedIn *testhosts.Host
}

type readerChore struct {
	words string
	do    func()
}

// asProd gives a lab's cluster and folders the names that the guides use.
func asProd(l *lab) *lab {
	l.dir, l.state = filepath.Join(l.root, "prod"), filepath.Join(l.root, "var/lib/quorate/prod")
	l.hosts += "\ncluster: name: \"prod\""
	must(l, os.Mkdir(l.dir, 0o700))
	must(l, os.MkdirAll(filepath.Join(l.root, "etc/quorate"), 0o700))
	l.linkBuiltin(l.state)
	return l
}

func openGuide(l *lab, path string) *reader {
	return &reader{lab: asProd(l), text: string(etcdtest.ReadFile(l, filepath.Join(etcdtest.Root(l), path)))}
}

// use has the blocks from here on use the lab's own values. It takes pairs, as strings.NewReplacer does.
func (r *reader) use(examples ...string) { r.examples = append(examples, r.examples...) }

// useHosts has the nodes cp1, cp2 and so on stand for the test hosts.
func (r *reader) useHosts(group *testhosts.Group) {
	r.onHosts = true
	for i, h := range group.Hosts {
		r.use(fmt.Sprint("cp", i+1), h.Name, fmt.Sprint("192.0.2.1", i+1), h.Address)
	}
}

// before has the test do something before the next block with those words. Give the calls in the page's order.
func (r *reader) before(words string, do func()) { r.chores = append(r.chores, readerChore{words, do}) }

func (r *reader) followAll() {
	r.Helper()
	for _, block := range readerBlock.FindAllStringSubmatch(r.text, -1) {
		if len(r.chores) > 0 && strings.Contains(block[2], r.chores[0].words) {
			r.chores[0].do()
			r.chores = r.chores[1:]
		}
		own := strings.NewReplacer(r.examples...)
		code, lines := own.Replace(block[2]), own.Replace(block[3])
		r.Log(code)
		switch {
		case r.loggedIn != nil:
			r.mentionsLines(r.loggedIn.Run("cd; "+code), lines)
		case block[1] == "cue":
			r.add(code)
		default:
			r.paste(code, lines)
		}
	}
	if len(r.chores) > 0 {
		r.Fatalf("the page has no block with %q", r.chores[0].words)
	}
}

func (r *reader) mentionsLines(text, lines string) {
	r.Helper()
	if !shown(lines).MatchString(text) {
		r.Fatalf("want:\n%sbut got:\n%s", lines, text)
	}
}

// confined moves a block's paths on this machine into the lab. top leads to the lab's root from where the paths start.
func (r *reader) confined(code, top string) string {
	r.Helper()
	code = machinePath.ReplaceAllString(code, "$1"+top+"/$2/")
	// What follows -- runs on the members' hosts.
	here, _, _ := strings.Cut(code, " -- ")
	if left := notForThisMachine.FindString(here); left != "" {
		r.Fatalf("the test must put something of its own in place of %q in:\n%s", left, code)
	}
	return code
}

// add puts a block of CUE in the files, in place of an earlier block that begins with the same fields.
func (r *reader) add(cue string) {
	r.Helper()
	name := strings.ReplaceAll(leadingFields.FindString(cue), ": ", "-") + "block.cue"
	if !r.onHosts {
		cue = r.confined(cue, "..")
	}
	must(r, os.WriteFile(filepath.Join(r.dir, name), []byte(cue), 0o600))
	r.write()
	r.quorate(0, "validate", r.dir)
}

// takeOut deletes the lines with those words from the blocks of CUE that were added.
func (r *reader) takeOut(words string) {
	r.Helper()
	paths, err := fs.Glob(os.DirFS(r.dir), "*-block.cue")
	must(r, err)
	for _, name := range paths {
		path := filepath.Join(r.dir, name)
		kept := slices.DeleteFunc(slices.Collect(strings.Lines(r.readFile(path))), func(line string) bool { return strings.Contains(line, words) })
		if len(kept) == 0 {
			must(r, os.Remove(path))
		} else {
			must(r, os.WriteFile(path, []byte(strings.Join(kept, "")), 0o600))
		}
	}
}

// paste runs a block of commands. Each must succeed, unless its comment states another exit code. A watcher stays running, in place of the last one.
func (r *reader) paste(script, lines string) {
	r.Helper()
	script = r.confined(script, ".")
	r.write()
	if args, ok := strings.CutPrefix(script, "quorate watch "); ok {
		if r.watcher != nil {
			r.watcher.stop()
		}
		r.watcher = r.startWatcher(report.RoleActive, strings.Fields(args)...)
		r.watcher.awaitHealthy()
		return
	}
	onlyLooks := strings.HasPrefix(script, "quorate status") && strings.Count(script, "\n") == 1
	script = readerAgrees + statedExit.ReplaceAllString(script, ` && exit 1 || [ $$? = $1 ]`)
	if onlyLooks {
		// What a status measures can take a moment to show. The last try is the one that reports a failure.
		for range statusTries {
			if out := r.finish(r.process("sh", "-ec", script)); out.exit == 0 && shown(lines).MatchString(out.stdout) {
				return
			}
		}
	}
	r.prints(script, lines)
}

func TestEveryCommandInTheGuidesIsRunByATest(t *testing.T) {
	t.Parallel()
	root := os.DirFS(etcdtest.Root(t))
	read := func(pattern string) map[string]string {
		paths, err := fs.Glob(root, pattern)
		must(t, err)
		if len(paths) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		texts := map[string]string{}
		for _, path := range paths {
			texts[path] = string(etcdtest.ReadFile(t, filepath.Join(etcdtest.Root(t), path)))
		}
		return texts
	}
	tests := strings.Join(slices.Collect(maps.Values(read("reconciler/internal/testing/acceptance/*_test.go"))), "")
	for _, folder := range []string{"docs/start", "docs/guides"} {
		for path, page := range read(folder + "/*.md") {
			// A test that opens a page follows every block of it.
			if strings.Contains(page, "```sh\n") && !strings.Contains(tests, `"`+path+`")`) {
				t.Errorf("no test runs the commands of %s", path)
			}
			if rest := otherProgramsBlock.ReplaceAllString(readerBlock.ReplaceAllString(page, ""), ""); strings.Contains(rest, "```") {
				t.Errorf("%s has a block that no test can follow: write sh, cue, or text right after sh, and do not indent it", path)
			}
		}
	}
}

// otherProgramsBlock is the configuration of Ansible or nginx, which the tests do not have.
var otherProgramsBlock = regexp.MustCompile("(?ms)^```(yaml|nginx)\n.*?```\n")
