package planner

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// warnOfDrift reports what the files say and a running member does not do, where the forecast does not mend that.
func (m *model) warnOfDrift() {
	for _, x := range m.members {
		if x.fate != kept || x.condition != running || m.joining(x) || x.foreseen && x.seat.joinsExternally() {
			continue
		}
		if problem := m.launchProblem(x.seat); problem != nil && !slices.Contains(m.blocked, *problem) {
			m.warn(problem.Code, x.node, "it could not be started again: "+problem.Message, problem.Remedy)
		}
		m.warnOfUnchecked(x.seat)
		if fields := m.drift(x); len(fields) > 0 {
			remedy := "The files take effect at its next start. Make them say what it has, or to apply them now, stop its etcd and run apply, one member at a time."
			if x.home.runExternally() {
				remedy = "Make the files say what it has, or change it with the program that runs it."
			} else if len(m.retuning(x)) > 0 {
				remedy = "Clear what is blocked; apply then restarts it. Or make the files say what it has."
			}
			m.warn(world.SettingsChanged, x.node, "it does not run as the files say, in "+strings.Join(fields, ", "), remedy)
		}
		m.warnOfPendingRestart(x)
		if setup := x.home.host.Setup; setup != nil {
			m.warnOfSetup(x, setup)
		}
	}
}

// warnOfPendingRestart reports what has changed under a member that runs as the files say, and is not restarted for it.
func (m *model) warnOfPendingRestart(x *member) {
	if x.home.runExternally() || len(m.retuning(x)) > 0 {
		return
	}
	const byHand = "stop its etcd and run apply, one member at a time."
	if m.replaced(x) {
		remedy := "To upgrade it, " + byHand
		if x.home.configuredFor(x) {
			remedy = fmt.Sprintf("To upgrade it, run %s. watch leaves that to a person, since no old program is left to go back to.", m.command("apply"))
		}
		m.warn(world.RestartPending, x.node, fmt.Sprintf("it runs etcd %s, and its program has been replaced by %s", x.Version, m.versionOf(x.seat)), remedy)
	}
	if flags := filter(x.home.host.Edited, func(flag string) bool { return !notASetting.MatchString(flag) }); len(flags) > 0 {
		m.warn(world.RestartPending, x.node, "its host's configuration was edited, and its next start there would change "+strings.Join(flags, ", "),
			"To keep the edit, put it in etcd.settings. Otherwise undo it on the host.")
	}
}

type differences []string

func (d *differences) note(field string, differs bool) {
	if differs {
		*d = append(*d, field)
	}
}

// drift lists every difference from the files, whether or not it is a reason for a restart.
func (m *model) drift(x *member) []string {
	want, host := x.seat.Etcd, x.home.host
	d := m.tuningDrift(x)
	if host.Process.Managed && host.Config != nil {
		return d
	}
	d.note(fmt.Sprintf("its name (%s)", x.Name), x.Started() && x.Name != want.Name)
	d.note(fmt.Sprintf("its client URLs (%s)", urls(x.ClientURLs)), x.Started() && !slices.Equal(x.ClientURLs, want.ClientURLs))
	d.note(fmt.Sprintf("its version (%s, and would be %s)", x.Version, m.versionOf(x.seat)), m.changesMinor(x) && m.binaryProblem(x.seat) == nil)
	if host.Setup == nil {
		return d
	}
	for _, name := range m.extraSettings(x) {
		d = append(d, fmt.Sprintf("etcd.settings.%s (%s, which the files lack)", name, shown(name, host.Setup.Flags[name])))
	}
	for listener := range strings.SplitSeq(strings.ToLower(host.Setup.Flags["listen-client-urls"]), ",") {
		listener = strings.TrimSuffix(strings.TrimSpace(listener), "/")
		d.note("etcd.listenClientURLs, which lacks "+listener, listener != "" && !x.home.runExternally() && !slices.Contains(want.ListenClientURLs, listener))
	}
	return d
}

// extraSettings lists those that someone else gave the member, and that a start drops. A
// start writes the whole of a unit's or a process's configuration, and only edits a manifest.
func (m *model) extraSettings(x *member) []string {
	want, setup := x.seat.Etcd, x.home.host.Setup
	if setup == nil || want.Runner != schema.RunnerSystemd && want.Runner != schema.RunnerProcess {
		return nil
	}
	return filter(slices.Sorted(maps.Keys(setup.Flags)), func(flag string) bool {
		_, declared := want.Settings[flag]
		return !declared && !notASetting.MatchString(flag)
	})
}

func shown(flag, value string) string {
	if world.IsSecret(flag, value) {
		return "a secret"
	}
	return value
}

// notASetting matches the flags that the files give by other fields, or that Quorate decides.
var notASetting = regexp.MustCompile(`^(name|(data|wal)-dir|.*-urls|initial-cluster.*|discovery.*|proxy.*|force-new-cluster|config-file|log-outputs?|(peer-)?(cert|key|trusted-ca|ca)-file|.*cert-auth|.*auto-tls)$`)

// warnOfSetup reports the traps in a configuration that someone else wrote.
func (m *model) warnOfSetup(x *member, setup *world.Setup) {
	if probe := setup.Probe; probe != nil && !probe.MemberOnly && x.seat.Etcd.Probe == nil {
		m.warn(world.ProbeClusterWide, x.node, fmt.Sprintf("its liveness probe (%s) fails without a quorum, so the loss of other members gets this one restarted too", probe.Asks),
			"Add `etcd: probe: {}`, which installs a probe of this member alone.")
	}
	if x.home.host.Process.Managed || x.home.site.Runner == schema.RunnerProcess {
		return
	}
	mended := " Quorate mends that when it next starts the member."
	if x.home.runExternally() {
		mended = ""
	}
	if force, _ := strconv.ParseBool(setup.Flags["force-new-cluster"]); force {
		m.warn(world.UnsafeRestart, x.node, "its host has force-new-cluster set, so its next restart would throw every other member out", "Take that out of its configuration now."+mended)
	} else if setup.Flags["initial-cluster-state"] != "existing" {
		m.warn(world.UnsafeRestart, x.node, `its host has the initial-cluster-state "new", so without its data it could found an empty cluster`, `Set that to "existing" in its configuration.`+mended)
	}
}
