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

// warnOfDrift reports what the files say and a running member does not do, where that is no reason to restart it.
func (m *model) warnOfDrift() {
	for _, x := range m.members {
		if x.fate != kept || x.condition != running || m.joining(x) || x.foreseen && x.seat.joinsExternally() {
			continue
		}
		if problem := m.binaryProblem(x.seat); problem != nil && !slices.Contains(m.blocked, *problem) {
			m.warn(problem.Code, x.node, "it could not be started again: "+problem.Message, problem.Remedy)
		}
		if fields := m.drift(x); len(fields) > 0 {
			remedy := "The files take effect at its next start. Make them say what it has, or to apply them now, stop its etcd and run apply, one member at a time."
			if x.home.runExternally() {
				remedy = "Make the files say what it has, or change it with the program that runs it."
			}
			m.warn(world.SettingsChanged, x.node, "it does not run as the files say, in "+strings.Join(fields, ", "), remedy)
		}
		if setup := x.home.host.Setup; setup != nil {
			m.warnOfSetup(x, setup)
		}
	}
}

type differences []string

func (d *differences) note(field string, differs bool) {
	if differs {
		*d = append(*d, field)
	}
}

func (m *model) drift(x *member) []string {
	want, host := x.seat.Etcd, x.home.host
	var d differences
	if c := host.Config; host.Process.Managed && c != nil {
		d.note("etcd.binary", c.Binary != want.Binary && (host.Setup == nil || host.Setup.Binary != want.Binary))
		d.note("etcd.image", want.Image != "" && c.Image != want.Image)
		d.note("its metrics listener", c.MetricsURL != want.MetricsURL)
		d.note("etcd.tls", c.TLS.Server != x.seat.Site.TLS.Server || c.TLS.Peer != x.seat.Site.TLS.Peer)
		d.settings(c.Settings, want.Settings, true)
		return d
	}
	d.note(fmt.Sprintf("its name (%s)", x.Name), x.Started() && x.Name != want.Name)
	d.note(fmt.Sprintf("its client URLs (%s)", urls(x.ClientURLs)), x.Started() && !slices.Equal(x.ClientURLs, want.ClientURLs))
	d.note(fmt.Sprintf("its version (%s, and would be %s)", x.Version, m.versionOf(x.seat)), m.changesMinor(x) && m.binaryProblem(x.seat) == nil)
	if host.Setup == nil {
		return d
	}
	d.note(fmt.Sprintf("etcd.image (%s)", host.Setup.Image), want.Image != "" && host.Setup.Image != want.Image)
	// A start writes the whole of a unit's or a process's configuration, and only edits a manifest.
	replaced := want.Runner == schema.RunnerSystemd || want.Runner == schema.RunnerProcess
	tuning := maps.Clone(host.Setup.Flags)
	maps.DeleteFunc(tuning, func(flag, _ string) bool {
		_, declared := want.Settings[flag]
		return !declared && notASetting.MatchString(flag)
	})
	d.settings(tuning, want.Settings, replaced)
	for listener := range strings.SplitSeq(strings.ToLower(host.Setup.Flags["listen-client-urls"]), ",") {
		listener = strings.TrimSuffix(strings.TrimSpace(listener), "/")
		d.note("etcd.listenClientURLs, which lacks "+listener, listener != "" && !x.home.runExternally() && !slices.Contains(want.ListenClientURLs, listener))
	}
	return d
}

// notASetting matches the flags that the files give by other fields, or that Quorate decides.
var notASetting = regexp.MustCompile(`^(name|(data|wal)-dir|.*-urls|initial-cluster.*|discovery.*|proxy.*|force-new-cluster|config-file|log-outputs?|(peer-)?(cert|key|trusted-ca|ca)-file|.*cert-auth|.*auto-tls)$`)

func (d *differences) settings(has, want map[string]string, extrasCount bool) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(has)), maps.Keys(want))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		had, was := has[name]
		wanted, is := want[name]
		shown := had
		if world.IsSecret(name, had) {
			shown = "a secret"
		}
		d.note(fmt.Sprintf("etcd.settings.%s (%s, which the files lack)", name, shown), was && !is && extrasCount)
		d.note("etcd.settings."+name, is && (!was || had != wanted))
	}
}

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
