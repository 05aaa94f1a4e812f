package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdflag"
)

// FollowsRenames reports whether the node's etcd gets each setting under the name that its version has for it. That holds for a static
// pod, whose version and flags kubeadm changes node by node. For the other runners, a commit changes the version and can rename the settings.
func (s *Spec) FollowsRenames() bool { return s.HostSpec.Runner == schema.RunnerStaticPod }

// Spelled returns the settings under the names with which that minor version of the node's etcd would be started.
func (s *Spec) Spelled(settings map[string]string, version int) map[string]string {
	if !s.FollowsRenames() {
		return settings
	}
	return etcdflag.Respell(settings, version)
}

// valuesIn returns a map in which the names of the settings give the values that flags have for them.
func (s *Spec) valuesIn(flags, settings map[string]string) map[string]string {
	if !s.FollowsRenames() {
		return flags
	}
	return etcdflag.Read(flags, settings)
}

// declares reports whether the files still have a setting that the member was started with.
func (s *Spec) declares(name, value string) bool {
	_, declared := s.Etcd.Settings[name]
	if s.FollowsRenames() && etcdflag.Renamed(name) {
		return etcdflag.Mentions(s.Etcd.Settings, name, value)
	}
	return declared
}

// Vocabulary is the flags that an etcd takes. The list is empty if nothing is known of them.
type Vocabulary struct {
	Flags []string
	// Whole is false for an image that may be newer than the list.
	Whole bool
	// Etcd names the program in a message.
	Etcd string
}

// Lacks reports whether the flag is sure to be refused.
func (v Vocabulary) Lacks(name string) bool {
	if len(v.Flags) == 0 || slices.Contains(v.Flags, name) {
		return false
	}
	return v.Whole || etcdflag.IsSetting(name, 0) || etcdflag.Nearest(name, v.Flags) != ""
}

// Advice is the remedy for a setting that this etcd lacks.
func (v Vocabulary) Advice(name string) string {
	plain := strings.TrimPrefix(name, "experimental-")
	for _, other := range []string{plain, "experimental-" + plain} {
		if slices.Contains(v.Flags, other) {
			return fmt.Sprintf("In that version, %q is called %q. Rename the setting in the same change.", name, other)
		}
	}
	if gate := etcdflag.FeatureGate(name); gate != "" && slices.Contains(v.Flags, "feature-gates") {
		return fmt.Sprintf(`In that version, %q is a feature gate; write "feature-gates": "%s=true", or false.`, name, gate)
	}
	if !etcdflag.IsSetting(name, 0) {
		if near := etcdflag.Nearest(name, v.Flags); near != "" {
			return fmt.Sprintf("Did you mean %q?", near)
		}
	}
	return fmt.Sprintf("Take %q out of etcd.settings.", name)
}
