package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// vocabulary is the flags that an etcd takes. It has none if nothing is known of them.
type vocabulary struct {
	flags []string
	// whole is false for an image that may be newer than the list.
	whole bool
	// etcd names the program in a message.
	etcd string
}

func (m *model) vocabularyOf(s *seat) vocabulary {
	binary := m.obs.Binaries[s.Site.Key()]
	version := minor(binary.Version)
	v := vocabulary{etcd: strings.TrimSpace("etcd " + binary.Version)}
	switch {
	case version != 0 && (version < oldestMinor || version > newestMinor):
	case binary.Flags != "":
		hidden := filter(undocumented, func(name string) bool {
			s, known := flagSpans[name]
			return known && s.includes(version)
		})
		v.flags, v.whole = append(strings.Fields(binary.Flags), hidden...), true
	case s.Site.Runner == schema.RunnerStaticPod:
		var patch int
		_, err := fmt.Sscanf(binary.Version, "3.%d.%d", new(int), &patch)
		v.flags, v.whole = flagsOf(version), err == nil && patch <= surveyedPatch[version]
	}
	return v
}

// lacks reports whether the flag is sure to be refused.
func (v vocabulary) lacks(name string) bool {
	if len(v.flags) == 0 || slices.Contains(v.flags, name) {
		return false
	}
	_, ofAnotherVersion := flagSpans[name]
	return v.whole || ofAnotherVersion || nearestFlag(name, v.flags) != ""
}

func (v vocabulary) advice(name string) string {
	plain := strings.TrimPrefix(name, "experimental-")
	for _, other := range []string{plain, "experimental-" + plain} {
		if slices.Contains(v.flags, other) {
			return fmt.Sprintf("In that version, %q is called %q; rename it in the same change.", name, other)
		}
	}
	if gate := featureGates[name]; gate != "" && slices.Contains(v.flags, "feature-gates") {
		return fmt.Sprintf(`In that version, %q is a feature gate; write "feature-gates": "%s=true", or false.`, name, gate)
	}
	if _, ofAnotherVersion := flagSpans[name]; !ofAnotherVersion {
		if near := nearestFlag(name, v.flags); near != "" {
			return fmt.Sprintf("Did you mean %q?", near)
		}
	}
	return fmt.Sprintf("Take %q out of etcd.settings.", name)
}

// settingsProblem returns why the node's etcd would refuse those settings, or nil. As a variable, it would ignore an unknown one.
func (m *model) settingsProblem(s *seat, settings map[string]string) *world.Problem {
	if len(settings) == 0 || s.Site.Runner == schema.RunnerExternal {
		return nil
	}
	v := m.vocabularyOf(s)
	if len(v.flags) == 0 {
		return nil
	}
	var faults, remedies []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if v.lacks(name) {
			faults, remedies = append(faults, fmt.Sprintf("has no setting %q", name)), append(remedies, v.advice(name))
		} else if form := formMissed(name, settings[name]); form != "" {
			faults = append(faults, fmt.Sprintf("refuses %q for %s", shown(name, settings[name]), name))
			remedies = append(remedies, fmt.Sprintf("Make %s %s.", name, form))
		}
	}
	// A manifest keeps the flags that the files do not mention.
	timeouts := map[string]string{}
	if setup := s.place.host.Setup; setup != nil && s.Site.Runner == schema.RunnerStaticPod {
		maps.Copy(timeouts, setup.Flags)
	}
	maps.Copy(timeouts, settings)
	if fault := timeoutFault(timeouts); fault != "" && len(faults) == 0 {
		faults, remedies = []string{fault}, []string{"Make election-timeout at least 5 times heartbeat-interval, and at most 50000."}
	}
	if len(faults) == 0 {
		return nil
	}
	return &world.Problem{Code: world.SettingRefused, Node: s.Node, Message: v.etcd + " " + strings.Join(faults, ", and "), Remedy: strings.Join(remedies, " ")}
}

// formMissed says what the value should have been, or is "".
func formMissed(name, value string) string {
	var err error
	var form string
	switch plain := strings.TrimPrefix(name, "experimental-"); {
	case slices.Contains(countFlags, plain):
		form = "a whole number"
		if _, err = strconv.ParseInt(value, 0, 64); err != nil {
			_, err = strconv.ParseUint(value, 0, 64)
		}
	case slices.Contains(durationFlags, plain):
		form = `a duration with its unit, such as "5s"`
		_, err = time.ParseDuration(value)
	case slices.Contains(switchFlags, plain):
		form = "true or false"
		_, err = strconv.ParseBool(value)
	case name == "auto-compaction-mode" && value != "periodic" && value != "revision" && value != "":
		return `"periodic" or "revision"`
	}
	if err == nil {
		return ""
	}
	return form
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

// warnOfUnchecked names the settings that a forecast start gives to an image, and that only that start can judge.
func (m *model) warnOfUnchecked(s *seat) {
	if s.Site.Runner != schema.RunnerStaticPod || !s.member.foreseen {
		return
	}
	v := m.vocabularyOf(s)
	unsure := filter(slices.Sorted(maps.Keys(s.Etcd.Settings)), func(name string) bool {
		known := flagSpans[name]
		inEvery := known == span{oldestMinor, newestMinor}
		return !v.lacks(name) && (!slices.Contains(v.flags, name) || m.versionOf(s) == "" && !inEvery)
	})
	if len(unsure) > 0 {
		m.warn(world.SettingUnchecked, s.Node, "an image cannot be asked for its flags, so it is not known whether it takes "+strings.Join(unsure, ", "),
			"Check that against the image's `etcd --help`. If a member fails to restart, it is set back.")
	}
}
