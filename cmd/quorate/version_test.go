package main

import (
	"runtime/debug"
	"strings"
	"testing"
)

func TestEachWayOfBuildingNamesItsCommit(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	const pseudo = "v0.0.0-20260301090000-0123456789ab"
	checkout := func(modified string) []debug.BuildSetting {
		return []debug.BuildSetting{{Key: "vcs.revision", Value: commit}, {Key: "vcs.modified", Value: modified}}
	}
	for _, c := range []struct {
		name, version, stamp string
		settings             []debug.BuildSetting
		want                 string
	}{
		{"go install in a clone", pseudo, "", checkout("false"), "quorate " + pseudo + "\ncommit " + commit + "\n"},
		{"an edited clone", pseudo + "+dirty", "", checkout("true"), "commit " + commit + ", with changes\n"},
		{"go install of a module", pseudo, "", nil, "commit 0123456789ab\n"},
		{"a module after a tag", "v1.2.4-0.20260301090000-0123456789ab", "", nil, "commit 0123456789ab\n"},
		{"make in a worktree", "(devel)", commit + "-dirty", nil, "quorate devel\ncommit " + commit + ", with changes\n"},
		{"no record", "", "", nil, "quorate devel\ncommit not recorded"},
	} {
		got := buildOf(&debug.BuildInfo{Main: debug.Module{Version: c.version}, Settings: c.settings}, c.stamp).String()
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: want %q in:\n%s", c.name, c.want, got)
		}
	}
}
