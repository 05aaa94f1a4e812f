package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// recoverUpToTheStart has a recovery prepare and install its first member, which then fails to start.
func (l *lab) recoverUpToTheStart(args ...string) {
	l.Helper()
	l.extra = `etcd: settings: "log-level": "verbose"`
	done, _ := l.change(3, "recover", args...)
	l.mentions(strings.Join(done, " "), "datadir.install")
	l.extra = ""
}

func TestAResumedRecoveryStopsForAFresherLogThatHasComeBack(t *testing.T) {
	t.Parallel()
	for remedy, then := range map[string]string{"quorate accept": "apply", "mv ": "recover"} {
		t.Run(remedy, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 3)
			l.declareDirs()
			l.bootstrap()
			l.checkKeys()
			l.kill("cp1")
			l.nodes["cp1"].state = "absent"
			l.put("/late", "only on cp2 and cp3")
			l.get("cp3", "/late")
			l.kill("cp2", "cp3")
			l.nodes["cp1"].state = ""
			l.wipe("cp2")
			bringBack := l.hide("cp3")
			l.recoverUpToTheStart("--fenced", "cp3")
			bringBack()

			l.mentions(l.run(3, "recover", "--yes").stdout, "The later writes in the log of cp3 are lost")
			l.obey(l.refusedRecovery("recovery-source-outdone", "cp3"), remedy)
			l.change(0, then)
			if late, _ := l.get("cp1", "/late"); (len(late) == 1) != (then == "apply") {
				t.Fatalf("got %v", late)
			}
			l.settled()
		})
	}
}

func TestRecoveryStopsNoMemberThatHasTheLastCopyInItsOpenFiles(t *testing.T) {
	t.Parallel()
	l := running(t, 3)
	old := l.clusterID("cp1")
	l.saveSnapshot()
	l.writeKey()
	l.checkKeys()
	for _, name := range l.wanted() {
		must(t, os.RemoveAll(filepath.Join(l.dataDir(name), "member")))
	}
	l.kill("cp2", "cp3")
	problem := l.refusedRecovery("data-only-in-memory", "cp1")
	l.mentions(problem.Remedy, l.nodes["cp1"].clientURL(), "etcdctl snapshot save", "--from-snapshot")
	l.change(0, "recover", "--from-snapshot", l.saveByHand())
	l.recovered(old)
}

func TestRecoveryTakesDataThatEtcdFoundCorruptOnlyByName(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.hosts += "\n" + `etcd: settings: "corrupt-check-time": "1s"`
	l.bootstrap()
	old := l.clusterID("cp1")
	l.put("/balance", "1000 crowns")
	l.falsify("cp3", "1000 crowns", "9000 crowns")
	l.awaitAlarm("CORRUPT")
	l.awaitApplied("cp3", l.statusOf("cp1").RaftIndex)
	l.kill("cp1", "cp2")
	l.wipe("cp1", "cp2")

	done, events := l.change(3, "recover")
	if refusal := events[len(events)-1]; refusal.Code != "recovery-source-unusable" || strings.Contains(fmt.Sprint(done), "recovery.") {
		t.Fatalf("want the salvage refused, got %v", events)
	}
	named := regexp.MustCompile(`CORRUPT alarm.* (--from-snapshot .*)$`).FindStringSubmatch(events[len(events)-1].Message)
	if named == nil {
		t.Fatal(events)
	}
	l.obey(report.Problem{Remedy: "`quorate recover files " + named[1] + "`"}, "recover")
	if found, _ := l.get("cp1", "/balance"); found["/balance"] != "9000 crowns" {
		t.Fatalf("got %v", found)
	}
	l.recovered(old)
}

func TestAResumedRecoveryHeedsANewBumpAndANewFile(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	old, older := l.clusterID("cp1"), l.saveSnapshot().Path
	l.writeKey()
	newer, file := l.saveSnapshot().Path, filepath.Join(l.root, "named.db")
	l.kill("cp1")
	l.wipe("cp1")
	l.copyDir(older, file)
	l.recoverUpToTheStart("--from-snapshot", file)
	l.copyDir(newer, file)
	l.recoverUpToTheStart("--from-snapshot", file)
	l.change(0, "recover", "--bump-revision", fmt.Sprint(50*billion))
	if revision := l.checkKeys(); revision < 50*billion {
		t.Fatalf("the revision is %d", revision)
	}
	l.recovered(old)
}

func TestRecoveryFromBeforeAChangeOfPasswordSaysSo(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.hosts += "\netcd: settings: \"bcrypt-cost\": 4"
	l.bootstrap()
	old, password := l.clusterID("cp1"), l.root+"/password"
	l.enableAuthentication("old")
	must(t, os.WriteFile(password, []byte("old"), 0o600))
	l.extra = fmt.Sprintf(`etcd: auth: {user: "root", passwordFile: %q}`, password)
	var err error
	l.client, err = etcd.NewClient(schema.Client{Auth: &schema.Auth{User: "root", PasswordFile: password}}, l.root)
	must(t, err)
	l.saveSnapshot()
	l.kill("cp1")
	l.wipe("cp1")

	must(t, os.WriteFile(password, []byte("new"), 0o600))
	l.mentions(l.run(3, "recover", "--yes").stdout, "login-refused", "as the recovered data has them")
	must(t, os.WriteFile(password, []byte("old"), 0o600))
	l.change(0, "recover")
	l.recovered(old)
}
