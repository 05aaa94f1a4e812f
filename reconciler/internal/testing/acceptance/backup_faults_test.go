package acceptance

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

func TestARecoveryKeepsWhatIsSoundOfABrokenChangeLog(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.backUpTo(`dir: "../backups"`)
	l.bootstrap()
	old, w := l.clusterID("cp1"), l.watch(report.RoleActive)
	w.awaitShipped()
	l.writeKey()
	sound := w.awaitShipped()
	l.put("/test/later", "is in the damaged piece")
	w.awaitShipped()
	w.stop()
	l.kill("cp1")
	l.wipe("cp1")
	a := l.archive()
	in := a.Stores()[0]
	log := a.Read(t.Context(), true, in)[0].Logs[0]

	t.Log("without its header, the log is not passed over in silence")
	header := in.Locate(log.Folder + ".json")
	must(t, os.Rename(header, header+".away"))
	l.mentions(l.run(3, "recover", "--yes").stdout, "recovery-loss-unaccepted", header+" does not exist")
	must(t, os.Rename(header+".away", header))

	for _, piece := range log.Segments {
		if piece.First == sound+1 {
			must(t, os.Truncate(in.Locate(piece.Name), piece.Size-1))
		}
	}
	l.mentions(l.run(3, "recover", "--yes").stdout, "recovery-loss-unaccepted", fmt.Sprint("sound up to revision ", sound))
	l.change(0, "recover", "--accept-loss", "backups")
	l.recovered(old)
	l.mentions(l.run(0, "status").stdout, "every write since the recovery")
}

func TestAWatcherReplacesBackupsThatNoLongerServe(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	identity, recipient := l.newIdentity("backup.key")
	_, other := l.newIdentity("other.key")
	encryptTo := func(recipient string) {
		l.extra = fmt.Sprintf("backup: {continuous: true, encrypt: {recipients: [%q], identityFile: %q}}", recipient, identity)
	}
	encryptTo(other)
	l.bootstrap()
	w := l.watch(report.RoleActive)
	w.awaitShipped()
	l.mentions(w.awaitBackupWarning("backup-unread").Message, "belongs to none of backup.encrypt.recipients")
	l.put("/unreadable", "")
	w.awaitShipped()
	w.stop()
	if listed := l.backup(3, "list", "--prefix", "/unreadable").stdout; strings.Contains(listed, "No deletion") {
		t.Fatalf("a log that cannot be read is said to have no deletion:\n%s", listed)
	}
	l.backup(1, "verify")
	l.mentions(l.run(0, "status").stdout, "but its last drill failed")

	encryptTo(recipient)
	w = l.watch(report.RoleActive)
	l.mentions(w.await(report.Started, snapshotStep).Message, "recipients has changed")
	w.await(report.Done, snapshotStep)
	w.stop()
	l.backup(0, "verify")

	must(t, os.WriteFile(l.status(report.Healthy).Backup.Newest.Path+".destroyed", nil, 0o600))
	w = l.watch(report.RoleActive)
	l.mentions(w.await(report.Started, snapshotStep).Message, "destroyed cluster")
	w.await(report.Done, snapshotStep)
	w.stop()

	t.Log("a key in the place of its path is never shown")
	key := regexp.MustCompile(`AGE-SECRET-KEY-\w+`).FindString(string(etcdtest.ReadFile(t, identity)))
	cmd := l.process(l.program, slices.Concat([]string{"backup", "verify", l.dir}, l.flags)...)
	cmd.Env = append(cmd.Environ(), "QUORATE_IDENTITY_FILE="+key)
	said, _ := cmd.CombinedOutput()
	identity = key
	encryptTo(recipient)
	refused := l.run(1, "validate")
	shown := string(said) + refused.stdout + refused.stderr
	if l.mentions(shown, "holds the private key itself", "is a private key, where the path"); strings.Contains(shown, key) {
		t.Fatal("the key is shown")
	}
}
