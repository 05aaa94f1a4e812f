package acceptance

import (
	"bufio"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/reconciler/report"
)

// lockstep returns a pipe that holds a single write, so that a command is never more than one event ahead of its reader.
func (l *lab) lockstep() (read, write *os.File) {
	var ends [2]int
	must(l, unix.Pipe2(ends[:], unix.O_DIRECT|unix.O_CLOEXEC))
	_, err := unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, os.Getpagesize())
	must(l, err)
	return os.NewFile(uintptr(ends[0]), "events"), os.NewFile(uintptr(ends[1]), "events")
}

// killAt runs a verb, and kills it at the first event that is chosen. Unless it was killed, it must succeed.
func (l *lab) killAt(chosen func(report.Event) bool, verb string, args ...string) (killed bool) {
	l.Helper()
	read, write := l.lockstep()
	defer func() { _ = read.Close() }()
	var output strings.Builder
	cmd := l.command(verb, append(args, "--yes", "-o", "json")...)
	cmd.Stdout, cmd.Stderr = write, &output
	must(l, cmd.Start())
	must(l, write.Close())
	var events []report.Event
	for lines := bufio.NewScanner(read); lines.Scan(); {
		event := decode[report.Event](l, lines.Text())
		if events = append(events, event); chosen(event) {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
			return true
		}
	}
	if err := cmd.Wait(); err != nil {
		l.Fatalf("%s failed: %v\n%v\n%s", verb, err, events, &output)
	}
	return false
}

// killAtEveryStep runs a verb again and again, and kills it as each step starts and as each is done. It returns the steps that started.
func (l *lab) killAtEveryStep(verb string, args ...string) (started []string) {
	l.Helper()
	var done []string
	for l.killAt(func(e report.Event) bool {
		seen, step := map[report.Result]*[]string{report.Started: &started, report.Done: &done}[e.Result], label(e.Action, e.Node)
		if seen == nil || slices.Contains(*seen, step) {
			return false
		}
		*seen = append(*seen, step)
		return true
	}, verb, args...) {
		l.Logf("killed %s after %d starts and %d ends", verb, len(started), len(done))
	}
	return started
}
