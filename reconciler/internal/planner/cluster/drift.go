package cluster

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Differences names the fields in which a member is not as the files say.
type Differences []string

// Note adds the field if it differs.
func (d *Differences) Note(field string, differs bool) {
	if differs {
		*d = append(*d, field)
	}
}

// ExtraSettings lists the settings that someone else gave a unit or a process, and that the files lack. A start by Quorate drops
// them, unless it edits the unit's own files. Flags that the member's etcd ignores are left out.
func (cl *Cluster) ExtraSettings(x *Member) []string {
	want, setup := x.Spec.Etcd, x.DataDir.Host.Setup
	if setup == nil || want.Runner != schema.RunnerSystemd && want.Runner != schema.RunnerProcess {
		return nil
	}
	return world.Filter(slices.Sorted(maps.Keys(setup.Flags)), func(flag string) bool {
		_, declared := want.Settings[flag]
		isDefault := flag == "auto-compaction-mode" && setup.Flags[flag] == "periodic"
		return !declared && !isDefault && !NotASetting.MatchString(flag) && (!x.Spec.Binary.Lacks(flag) || cl.ChangesVersion(x))
	})
}

// Shown returns a flag's value for a message, unless the value is a secret.
func Shown(flag, value string) string {
	if world.IsSecret(flag, value) {
		return "a secret"
	}
	return value
}

// NotASetting matches the flags that the files give by other fields, or that Quorate decides.
var NotASetting = regexp.MustCompile(`^(name|(data|wal)-dir|(listen-(client|peer|metrics)|.*advertise-.*)-urls|initial-cluster.*|discovery.*|proxy.*|force-new-cluster|config-file|log-outputs?|(peer-)?(cert|key|trusted-ca|ca)-file|.*cert-auth|.*auto-tls)$`)

// Moved reports whether the cluster knows a wanted member by other peer URLs than the files do.
func (x *Member) Moved() bool { return !slices.Equal(x.PeerURLs, x.Spec.Etcd.PeerURLs) }

// ChangesNeedingRestart lists the names and addresses that the running etcd does not have yet. An etcd that Quorate did not start is restarted
// only for what changed in the files after it was adopted.
func (cl *Cluster) ChangesNeedingRestart(x *Member) []string {
	// A member that has yet to write its log, or has lost it, could not start again.
	if x.Condition != Running || x.DataDir.RunExternally() || guard.Forbids("a member restarts only from its own log", !cl.Holds(x.DataDir, x)) {
		return nil
	}
	want, p := x.Spec.Etcd, x.DataDir
	var renamed, peer, client bool
	if c := p.Host.Config; p.Host.Process.Managed && p.ConfiguredFor(x) {
		renamed = c.Name != want.Name
		peer = !slices.Equal(c.PeerURLs, want.PeerURLs) || !slices.Equal(c.ListenPeerURLs, want.ListenPeerURLs)
		client = !slices.Equal(c.ClientURLs, want.ClientURLs) || !slices.Equal(c.AdvertisedClientURLs, want.AdvertisedClientURLs) || !slices.Equal(c.ListenClientURLs, want.ListenClientURLs)
	} else {
		known := p.Record != nil && p.Record.Member == x.ID
		renamed = x.Name != want.Name && known && p.Record.Name != want.Name
		client = !slices.Equal(x.ClientURLs, want.ClientURLs) && known && len(p.Record.ClientURLs) > 0 && !slices.Equal(p.Record.ClientURLs, want.ClientURLs)
		peer = !cl.PeerAnswers(want.PeerURLs) && (x.Moved() || p.updated || known && !slices.Equal(p.Record.PeerURLs, want.PeerURLs))
	}
	var changes []string
	if renamed {
		changes = append(changes, fmt.Sprintf("the name %s (was %s)", want.Name, x.Name))
	}
	if peer {
		changes = append(changes, "peers at "+URLs(want.ListenPeerURLs))
	}
	if client {
		changes = append(changes, "clients at "+URLs(want.ListenClientURLs))
	}
	if x.lacksProbe() {
		changes = append(changes, "a liveness probe that checks only this member")
	}
	if x.KeepsFirstStart() {
		changes = append(changes, LastingConfiguration)
	}
	return changes
}

// LastingConfiguration is the reason for the restart that follows a static pod's first start.
const LastingConfiguration = "a manifest that makes etcd exit if its data is lost"

// KeepsFirstStart reports whether a static pod still has the manifest of its first start, with which it would found or join a cluster after
// losing its data.
func (x *Member) KeepsFirstStart() bool {
	host := x.DataDir.Host
	return host.Process.Managed && x.DataDir.ConfiguredFor(x) && host.Config.FirstStart
}

func (x *Member) lacksProbe() bool {
	want, setup := x.Spec.Etcd.Probe, x.DataDir.Host.Setup
	return want != nil && setup != nil && (setup.Probe == nil || !setup.Probe.MemberOnly || setup.Probe.Probe != world.Probe(*want))
}

// NextStart returns what the member's etcd would do if something other than Quorate started it, or nil if that is not known.
func (x *Member) NextStart() *world.NextStart {
	if x.DataDir == nil || x.Foreseen || x.DataDir.HostSpec.Runner == schema.RunnerProcess {
		return nil
	}
	host := x.DataDir.Host
	if host.Next != nil || host.Setup == nil {
		return host.Next
	}
	// The files of another program cannot be read, so its etcd is taken to start again as it runs now.
	next := &world.NextStart{MayFound: host.Setup.Flags["initial-cluster-state"] != "existing"}
	if forced, _ := strconv.ParseBool(host.Setup.Flags["force-new-cluster"]); forced {
		next.ForcedByOthers = []string{"the configuration that etcd runs with"}
	}
	return next
}

// Retuning lists the reasons to restart a voter, other than its name and addresses. A learner has none, so that it can finish its join.
func (cl *Cluster) Retuning(x *Member) []string {
	if x.Fate != Kept || x.Condition != Running || x.Learner || cl.Joining(x) || x.DataDir.RunExternally() || !cl.Holds(x.DataDir, x) || !x.Started() {
		return nil
	}
	d := cl.TuningDrift(x)
	// No commit has asked for this restart, and no old program is left to go back to. So a watcher leaves it to a person.
	d.Note("an etcd binary that was replaced on the host", cl.Options.Unattended == nil && x.DataDir.ConfiguredFor(x) && cl.Replaced(x))
	return d
}

// defaultMetrics matches the metrics URL that a node gets when the files name none.
var defaultMetrics = regexp.MustCompile(`^(http://(127\.[0-9.]+|localhost|\[::1\]):2381)?$`)

// TuningDrift lists what the files say of how the member runs, and the member lacks. Flags that the files never had are not counted.
// The answer is kept until the next prediction, since it is asked for all the time.
func (cl *Cluster) TuningDrift(x *Member) Differences {
	if x.drift == nil {
		x.drift = new(slices.Clip(cl.compareTuning(x)))
	}
	return *x.drift
}

// ForgetDrift must be called before the effect of a step is predicted.
func (cl *Cluster) ForgetDrift() {
	for _, x := range cl.Members {
		x.drift = nil
	}
}

func (cl *Cluster) compareTuning(x *Member) Differences {
	want, host := cl.DeclaredConfig(x), &x.DataDir.Host
	has, known := cl.Current(x)
	if !known {
		return nil
	}
	var d Differences
	ours := x.DataDir.ConfiguredFor(x)
	// Someone else may have started the same program by another name.
	d.Note("etcd."+x.Spec.ProgramField(), !cl.sameProgram(x) && want.Binary != "" && (ours || cl.ChangesVersion(x)))
	d.Note("etcd.binary (edited on the host)", ours && len(d) == 0 && slices.Contains(host.Edited, world.ProgramEdited))
	d.Note("etcd.image", want.Image != "" && has.Image != want.Image)
	d.Note("the metrics listener", has.MetricsURL != want.MetricsURL && (ours || !defaultMetrics.MatchString(want.MetricsURL)))
	// An adopted member that stops or starts advertising local URLs may keep its place in the member list, so only its flags show the change.
	d.Note("etcd.clientURLs", !ours && slices.Equal(has.ClientURLs, want.ClientURLs) && !slices.Equal(has.Advertised(), want.Advertised()) &&
		(x.AdvertisesLocally || want.AdvertisedClientURLs != nil))
	moved := func(has, want world.CertFiles) bool { return has != want && (ours || want != world.CertFiles{}) }
	if !x.DataDir.RunExternally() && (moved(has.TLS.Server, want.TLS.Server) || moved(has.TLS.Peer, want.TLS.Peer)) {
		d = append(d, "etcd.tls")
	} else {
		d.Note("the new content of the CA file", has.Authorities != "" && want.Authorities != "" && has.Authorities != want.Authorities ||
			want.TLS.Issued && x.AsksForOtherAuthorities())
	}
	if ours && len(host.Edited) == 0 && maps.Equal(has.Settings, want.Settings) && maps.Equal(host.Config.Settings, want.Settings) {
		return d
	}
	values := x.Spec.valuesIn(has.Settings, want.Settings)
	for _, name := range SortedKeys(want.Settings) {
		had, was := values[name]
		if ours && !was && checksClients(has.TLS, name) {
			had, was = "true", true
		}
		switch {
		case !was && cl.IsDefault(x.Spec, name):
		case !world.SameValue(name, had, want.Settings[name]) && was:
			d = append(d, fmt.Sprintf("etcd.settings.%s (was %s)", name, Shown(name, had)))
		case !world.SameValue(name, had, want.Settings[name]):
			d = append(d, "etcd.settings."+name)
		case ours && slices.Contains(host.Edited, name):
			d = append(d, fmt.Sprintf("etcd.settings.%s (edited on the host)", name))
		}
	}
	if ours {
		for _, name := range SortedKeys(host.Config.Settings) {
			if !x.Spec.declares(name, host.Config.Settings[name]) {
				d = append(d, fmt.Sprintf("etcd.settings.%s (set to %s on the member, but not in the files)", name, Shown(name, host.Config.Settings[name])))
			}
		}
	}
	return d
}

// checksClients reports whether that is a flag that Quorate turns on by itself, for a port that has a CA file.
func checksClients(tls world.TLS, flag string) bool {
	return flag == "client-cert-auth" && tls.Server.CAFile != "" || flag == "peer-client-cert-auth" && tls.Peer.CAFile != ""
}

// sameProgram reports whether the member was started from the path that the files name.
func (cl *Cluster) sameProgram(x *Member) bool {
	host, want := x.DataDir.Host, x.Spec.Etcd.Binary
	if x.DataDir.ConfiguredFor(x) && namesProgram(want, host.Config.Binary) {
		return true
	}
	if host.Setup == nil {
		return false
	}
	// The process shows only the program that a wrapper has run, and not the wrapper that Quorate started.
	wrapped := x.DataDir.ConfiguredFor(x) && host.Process.Managed && !namesProgram(host.Config.Binary, host.Setup.Binary)
	return !wrapped && namesProgram(want, host.Setup.Binary)
}

// namesProgram reports whether name is that path, or is a name without a folder that a search of PATH could turn into that path.
func namesProgram(name, path string) bool {
	return path == name || !strings.Contains(name, "/") && filepath.Base(path) == name
}

// Replaced reports whether another version now lies at the path that the member was started from.
func (cl *Cluster) Replaced(x *Member) bool {
	return x.Spec.Etcd.Binary != "" && cl.sameProgram(x) && cl.ChangesVersion(x)
}
