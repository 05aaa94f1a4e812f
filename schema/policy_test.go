package schema

import "testing"

func TestTimesOfAWatcher(t *testing.T) {
	checkVerdicts(t, []verdict{
		{"a flooding interval", oneMember + `policy: interval: "99ms"`, 1, "invalid-value", `at least "100ms"`},
		{"a bare number", oneMember + `policy: interval: 5`, 1, "wrong-type", "a duration"},
		{"a negative delay", oneMember + `policy: repairAfter: "-1m"`, 1, "invalid-value", `"0s" for no wait`},
	})
}
