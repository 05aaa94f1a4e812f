package web

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// Systemd is the service manager, as its environment variables described it. The zero value means that there is none.
type Systemd struct {
	socket string
	// watchdog is zero if there is none.
	watchdog time.Duration
}

// ClaimSystemd takes systemd's variables out of the environment, so that no child process speaks for the service.
// Call it before any child process can start.
func ClaimSystemd() Systemd {
	// Variables that do not parse were not set by systemd, which then expects no pings.
	watchdog, _ := daemon.SdWatchdogEnabled(true)
	socket := os.Getenv("NOTIFY_SOCKET")
	_ = os.Unsetenv("NOTIFY_SOCKET")
	return Systemd{socket, watchdog}
}

// Supervise keeps systemd informed until ctx ends. It reports readiness once ready is closed, keeps the status line
// current, and feeds the watchdog unless the loop is stalled. Outside systemd it returns at once.
func (m Systemd) Supervise(ctx context.Context, ready <-chan struct{}, feed Feed) {
	if m.socket == "" {
		return
	}
	period := time.Second
	if m.watchdog > 0 {
		period = min(period, m.watchdog/4)
	}
	ticker := time.NewTicker(period)
	defer ticker.Stop()

	var shown string
	var readyOwed bool
	for ctx.Err() == nil {
		stalled := feed.Stalled()
		if line := statusLine(feed.Status(), stalled); line != shown && m.notify("STATUS="+line) {
			shown = line
		}
		readyOwed = readyOwed && !m.notify(daemon.SdNotifyReady)
		if m.watchdog > 0 && stalled == nil {
			m.notify(daemon.SdNotifyWatchdog)
		}
		select {
		case <-ready:
			ready, readyOwed = nil, true
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	if m.watchdog > 0 {
		// A ping that reaches systemd just after its order to stop would leave the watchdog armed while the last steps finish.
		m.notify("WATCHDOG_USEC=0")
	}
	m.notify("STATUS=Stopping")
	m.notify(daemon.SdNotifyStopping)
}

// notify stands in for daemon.SdNotify, which needs the variable to stay in the environment, and has no deadline.
// It connects each time, since systemd may have been executed anew.
func (m Systemd) notify(state string) (sent bool) {
	conn, err := net.Dial("unixgram", m.socket)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	_, err = conn.Write([]byte(state))
	return err == nil
}

// maxStatusLine is in characters. Even at four bytes each, the line stays below the 4,096 bytes at which systemd drops a message.
const maxStatusLine = 500

// statusLine is what `systemctl status` shows. It is one line, since another would be read as a notification.
func statusLine(s report.WatchStatus, stalled error) string {
	var line string
	switch {
	case stalled != nil:
		line = "Stalled: " + stalled.Error()
	case s.ObservedAt.IsZero():
		line = "Stale: nothing has been observed yet"
	case isStale(s):
		line = "Stale: last observed at " + stamp(s.ObservedAt)
	default:
		line = fmt.Sprintf("%s: %d of %s serving, %s", s.Health, s.Serving, world.Count(s.Voters, "voter"), world.Count(len(s.Problems), "problem"))
		if s.Cause != nil {
			line += "; " + clip(s.Cause.Summary, maxCause)
		}
	}
	if s.Role != "" {
		line += "; " + string(s.Role)
	}
	if c := s.Source.Commit; c != nil {
		line += "; commit " + shortCommit(c.ID)
	}
	if p := s.Source.Problem; p != nil {
		line += "; source: " + p.Message
	}
	return clip(visible(strings.Join(strings.Fields(line), " ")), maxStatusLine)
}
