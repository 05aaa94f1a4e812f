package preflight

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdflag"
)

// Vocabulary returns the flags that the node's etcd takes.
func Vocabulary(s *cluster.Spec) cluster.Vocabulary {
	if s.KnownFlags.Etcd != "" {
		return *s.KnownFlags
	}
	binary := s.Binary
	version := world.Minor(binary.Version)
	v := cluster.Vocabulary{Etcd: strings.TrimSpace("etcd " + binary.Version)}
	switch {
	case version != 0 && (version < OldestMinor || version > NewestMinor):
	case binary.Flags != "":
		v.Flags, v.Whole = append(strings.Fields(binary.Flags), etcdflag.Undocumented(version)...), true
	// Neither an image nor a release that is not installed yet can be asked.
	case s.HostSpec.Runner == schema.RunnerStaticPod || s.Etcd.Release != nil:
		var patch int
		_, err := fmt.Sscanf(binary.Version, "3.%d.%d", new(int), &patch)
		v.Flags, v.Whole = etcdflag.Settings(version), err == nil && etcdflag.Complete(version, patch)
	}
	*s.KnownFlags = v
	return v
}

// SettingsProblem returns why the node's etcd would refuse those settings, or nil. An unknown setting is refused too, although etcd would
// silently ignore it as an environment variable.
func SettingsProblem(s *cluster.Spec, settings map[string]string) *world.Problem {
	if len(settings) == 0 || s.HostSpec.Runner == schema.RunnerExternal {
		return nil
	}
	v := Vocabulary(s)
	if len(v.Flags) == 0 {
		return nil
	}
	settings = s.Spelled(settings, world.Minor(s.Binary.Version))
	var faults, remedies []string
	for _, name := range cluster.SortedKeys(settings) {
		if v.Lacks(name) {
			faults, remedies = append(faults, fmt.Sprintf("has no setting %q", name)), append(remedies, v.Advice(name))
		} else if form := etcdflag.FormMissed(name, settings[name]); form != "" {
			faults = append(faults, fmt.Sprintf("refuses %q for %s", cluster.Shown(name, settings[name]), name))
			remedies = append(remedies, fmt.Sprintf("Make %s %s.", name, form))
		}
	}
	// A manifest keeps the flags that the files do not mention.
	timeouts := settings
	if setup := s.DataDir.Host.Setup; setup != nil && s.HostSpec.Runner == schema.RunnerStaticPod {
		timeouts = map[string]string{}
		maps.Copy(timeouts, setup.Flags)
		maps.Copy(timeouts, settings)
	}
	if fault := timeoutFault(timeouts); fault != "" && len(faults) == 0 {
		faults, remedies = []string{fault}, []string{"Make election-timeout at least 5 times heartbeat-interval, and at most 50000."}
	}
	if len(faults) == 0 {
		return nil
	}
	return &world.Problem{Code: world.SettingRefused, Node: s.Node, Message: v.Etcd + " " + strings.Join(faults, ", and "), Remedy: strings.Join(remedies, " ")}
}

// twiceProblem reports a setting that the files have under both its old and its new name, or returns nil.
func twiceProblem(s *cluster.Spec) *world.Problem {
	old, current := etcdflag.Twice(s.Etcd.Settings)
	if old == "" || s.HostSpec.Runner == schema.RunnerExternal {
		return nil
	}
	return world.NewProblem(world.SettingRefused, s.Node, fmt.Sprintf("%q and %q set the same thing, and etcd refuses to be given both", old, current),
		"Take one of the two settings out of etcd.settings.")
}

func timeoutFault(settings map[string]string) string {
	const longest = 50000
	heartbeat, _ := strconv.ParseInt(cmp.Or(settings["heartbeat-interval"], "100"), 0, 64)
	election, _ := strconv.ParseInt(cmp.Or(settings["election-timeout"], "1000"), 0, 64)
	if heartbeat > 0 && election >= 5*heartbeat && election <= longest {
		return ""
	}
	return fmt.Sprintf("refuses an election-timeout of %d with a heartbeat-interval of %d", election, heartbeat)
}
