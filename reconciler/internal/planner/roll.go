package planner

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// retuning lists the reasons to restart a voter other than its name and addresses. A learner is left to finish its join.
func (m *model) retuning(x *member) []string {
	if x.fate != kept || x.condition != running || x.Learner || m.joining(x) || x.home.runExternally() || !m.holds(x.home, x) || !x.Started() {
		return nil
	}
	d := m.tuningDrift(x)
	// No commit has asked for this, and there is no way back, so it takes a person.
	d.note("the program that has replaced its own", m.opts.Unattended == nil && x.home.configuredFor(x) && m.replaced(x))
	return d
}

// defaultMetrics matches what the files say when they say nothing.
var defaultMetrics = regexp.MustCompile(`^(http://(127\.[0-9.]+|localhost|\[::1\]):2381)?$`)

// tuningDrift lists what the files say of how the member runs, and it lacks. Flags that they never had are not counted.
func (m *model) tuningDrift(x *member) differences {
	want, host := m.declaredConfig(x), x.home.host
	has := m.current(x)
	if has == nil {
		return nil
	}
	var d differences
	ours := x.home.configuredFor(x)
	// Someone else may have started the same program by another name.
	d.note("etcd.binary", !m.sameProgram(x) && want.Binary != "" && (ours || m.changesVersion(x)))
	d.note("etcd.image", want.Image != "" && has.Image != want.Image)
	d.note("its metrics listener", has.MetricsURL != want.MetricsURL && (ours || !defaultMetrics.MatchString(want.MetricsURL)))
	moved := func(has, want world.CertFiles) bool { return has != want && (ours || want != world.CertFiles{}) }
	if !x.home.runExternally() && (moved(has.TLS.Server, want.TLS.Server) || moved(has.TLS.Peer, want.TLS.Peer)) {
		d = append(d, "etcd.tls")
	} else {
		d.note("the new content of its CA file", has.Authorities != "" && want.Authorities != "" && has.Authorities != want.Authorities)
	}
	for _, name := range slices.Sorted(maps.Keys(want.Settings)) {
		had, was := has.Settings[name]
		switch {
		case !sameValue(name, had, want.Settings[name]) && was:
			d = append(d, fmt.Sprintf("etcd.settings.%s (was %s)", name, shown(name, had)))
		case !sameValue(name, had, want.Settings[name]):
			d = append(d, "etcd.settings."+name)
		case ours && slices.Contains(host.Edited, name):
			d = append(d, fmt.Sprintf("etcd.settings.%s (edited on its host)", name))
		}
	}
	if ours {
		for _, name := range slices.Sorted(maps.Keys(host.Config.Settings)) {
			_, declared := want.Settings[name]
			d.note(fmt.Sprintf("etcd.settings.%s (%s, which the files lack)", name, shown(name, host.Config.Settings[name])), !declared)
		}
	}
	return d
}

// sameValue allows for how a flag that was read from a host may be spelt.
func sameValue(flag, has, want string) bool {
	switch {
	case slices.Contains(switchFlags, strings.TrimPrefix(flag, "experimental-")):
		// The files of an imported member spell out that it was never told to check its clients.
		if has == "" && strings.HasSuffix(flag, "client-cert-auth") {
			has = "false"
		}
		truth := strings.NewReplacer("true", "1", "t", "1", "false", "0", "f", "0")
		return truth.Replace(strings.ToLower(has)) == truth.Replace(strings.ToLower(want))
	case strings.HasSuffix(flag, "-file"):
		return filepath.Clean(has) == filepath.Clean(want)
	}
	return has == want
}

// sameProgram reports whether the member was started from the path that the files name.
func (m *model) sameProgram(x *member) bool {
	host, want := x.home.host, x.seat.Etcd.Binary
	is := func(path string) bool {
		return path == want || !strings.Contains(want, "/") && filepath.Base(path) == want
	}
	return x.home.configuredFor(x) && is(host.Config.Binary) || host.Setup != nil && is(host.Setup.Binary)
}

// replaced reports whether another version now lies at the path that the member was started from.
func (m *model) replaced(x *member) bool {
	return x.seat.Etcd.Binary != "" && m.sameProgram(x) && m.changesVersion(x)
}

// rollIsReady checks every member that is to be restarted before the first is, so that no roll is bound to end halfway.
func (m *model) rollIsReady() bool {
	ready := true
	for _, x := range m.members {
		if len(m.retuning(x)) > 0 && !m.inMaintenance[x.node] {
			ready = m.binaryFits(x.seat) && m.certificatesFit(x.seat) && ready
		}
	}
	return ready
}

// inRollOrder puts the leader last, which spares all but one handover. A member
// that was set back goes first, so that a change that fails never reaches a second.
func (m *model) inRollOrder() []*member {
	turn := func(x *member) int {
		switch {
		case m.setbackOf(x) != nil:
			return -1
		case m.leads(x) && len(m.retuning(x)) > 0:
			return 1
		}
		return 0
	}
	return slices.SortedStableFunc(slices.Values(m.members), func(a, b *member) int { return cmp.Compare(turn(a), turn(b)) })
}

func (m *model) leads(x *member) bool {
	serving := m.servedBy(m.identity.ID)
	return len(serving) > 0 && serving[0].Leader == x.ID
}
