package web

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/report"
)

// fakeSystemd returns a function that reads notifications up to the first with a prefix, and returns them all.
func fakeSystemd(t *testing.T) (until func(prefix string) string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s")
	conn, err := net.ListenPacket("unixgram", path)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", "40000")
	t.Setenv("WATCHDOG_PID", strconv.Itoa(os.Getpid()))
	return func(prefix string) string {
		t.Helper()
		var all strings.Builder
		for buffer := make([]byte, 4096); ; {
			n, _, err := conn.ReadFrom(buffer)
			must(t, err)
			all.WriteString(string(buffer[:n]) + "\n")
			if strings.HasPrefix(string(buffer[:n]), prefix) {
				return all.String()
			}
		}
	}
}

func TestSupervise(t *testing.T) {
	until, feed := fakeSystemd(t), newFeed(unobserved)
	systemd := ClaimSystemd()
	inherited, err := exec.Command("env").Output()
	must(t, err)
	if text := string(inherited); strings.Contains(text, "NOTIFY_SOCKET=") || strings.Contains(text, "WATCHDOG_") {
		t.Error("a child inherits systemd's variables")
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ready, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		systemd.Supervise(ctx, ready, feed)
	}()
	lacks(t, until("STATUS=Stale: nothing")+until("WATCHDOG=1")+until("WATCHDOG=1"), "READY")
	close(ready)
	lacks(t, until("READY=1"), "STATUS")

	feed.edit(healthy)
	has(t, until("STATUS="), "STATUS=Healthy: 3 of 3 voters serving, 0 problems; active; commit 4be1f09c4be1\n")
	feed.edit(func(f *facts) { f.stalled = errors.New("first") })
	until("STATUS=Stalled: first")
	feed.edit(func(f *facts) { f.stalled = errors.New("second") })
	during := until("STATUS=Stalled: second")
	feed.edit(func(f *facts) { f.stalled = nil })
	lacks(t, during+until("STATUS=Healthy"), "WATCHDOG", "READY")
	until("WATCHDOG=1")

	cancel()
	has(t, until("STOPPING=1"), "WATCHDOG_USEC=0")
	<-ended
}

func TestSuperviseReturnsAtOnceOutsideSystemd(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "")
	ClaimSystemd().Supervise(t.Context(), nil, nil)
}

func TestTheStatusLineIsOneShortLine(t *testing.T) {
	t.Parallel()
	line := statusLine(newFeed(stale, func(f *facts) {
		f.Source.Problem = &report.Problem{Message: "a\nREADY=1\x00\xff" + strings.Repeat("𝄞", 5000)}
	}).Status(), nil)
	has(t, line, "Stale: last observed at ", `a READY=1\x00\xff`)
	lacks(t, line, "\n", "serving")
	if len(line) > 4000 {
		t.Errorf("it has %d bytes", len(line))
	}
}
