package acceptance

import (
	"path/filepath"
	"runtime"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

// The package is unpacked, not installed. Its lab's ports are not reserved, so this runs before the parallel tests do.
func TestTheDebianPackageWorksOutsideTheCheckout(t *testing.T) {
	etcdtest.Program(t, "dpkg-deb")
	l := newLab(t, 0)
	etcdtest.KillUnder(t, l.root)
	run := func(program string, args ...string) string {
		t.Helper()
		cmd := l.process(program, args...)
		cmd.Env = append(cmd.Env, "COMPRESS=none")
		out := l.finish(cmd)
		if out.exit != 0 {
			t.Fatalf("%s %q exited %d:\n%s", program, args, out.exit, out)
		}
		return out.stdout
	}
	run(filepath.Join(etcdtest.Root(t), "cmd/quorate/packaging/deb.sh"), etcdtest.Quorate(t), runtime.GOARCH, ".")
	run("sh", "-c", "dpkg-deb --raw-extract quorate_*.deb unpacked && cd unpacked && md5sum --quiet -c DEBIAN/md5sums")

	l.mentions(run("cat", "unpacked/DEBIAN/control"), "\nDepends: openssh-client\n")

	usr := filepath.Join(l.root, "unpacked", "usr")
	l.mentions(run("cat", usr+"/lib/systemd/system/quorate-watch.service"), "ExecStart=/usr/bin/quorate watch")
	l.mentions(run("zcat", usr+"/share/man/man1/quorate.1.gz", usr+"/share/man/man1/quorate-recover.1.gz"), ".SH COMMANDS", `\-\-from\-snapshot`)
	l.mentions(run("bash", "-c", `. "$0" && complete -p quorate`, usr+"/share/bash-completion/completions/quorate"), "quorate")
	l.mentions(run("cat", usr+"/share/doc/quorate/docs/reference/recovery.md"), "quorate recover")

	quorate := usr + "/bin/quorate"
	run(quorate, "init", "--local", "lab")
	run(quorate, "apply", "lab", "--yes")
	l.mentions(run(quorate, "status", "lab"), "3 of 3 voters serving")
	run(quorate, "destroy", "lab", "--yes")
}
