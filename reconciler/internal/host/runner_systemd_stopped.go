package host

import (
	"context"
	"fmt"

	"github.com/quorate/quorate/schema"
)

// stoppedText keeps a unit from starting for as long as its own file exists. Disabling the unit would not do, since another unit may want it.
// An assertion, unlike a condition, makes a start by hand fail aloud, and `systemctl status` then names the file.
const stoppedText = `# Written by ` + "`quorate stop`" + `, so that etcd stays stopped across a reboot. The next apply deletes this file.
# To start etcd by hand, delete it yourself.
[Unit]
AssertPathExists=!%s
`

func (p memberHost) stoppedDropIn() string { return p.unitFile() + ".d/zz-quorate-stopped.conf" }

// mayBoot reports whether nothing is known to keep the member's unit from starting at the next boot.
func (v *view) mayBoot(u unit) bool {
	return u.exists() && !u.masked() && v.retiredFor() == "" && !v.survey.has("file", v.stoppedDropIn())
}

// KeepStopped has nothing to do for the other runners: Stop has parked a static pod's manifest, and nothing starts a process.
func (s *session) KeepStopped(ctx context.Context) error {
	if s.memberHost.Runner != schema.RunnerSystemd {
		return nil
	}
	return s.change(ctx, "keep etcd stopped in", func(v *view) (commands script, _ error) {
		if !v.host.MayBoot {
			return nil, nil
		}
		commands.feed(fmt.Appendf(nil, stoppedText, v.stoppedDropIn()), "write", v.stoppedDropIn(), "644")
		commands.call("reload")
		return commands, nil
	})
}
