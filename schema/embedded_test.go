package schema

import "testing"

// CUE does not close a file by a definition that is embedded at its top level.
func TestAnEmbeddedSchemaExcusesNoUnknownField(t *testing.T) {
	const embedded = oneMember + "\n#S: {cluster: _, etcd: _, nodes?: {...}}\n#S\n"
	checkVerdicts(t, []verdict{
		{"spelt right", embedded + workerText, 0, "", ""},
		{"misspelt", embedded + `nodez: w1: address: "10.0.1.1"`, 4, "unknown-field", `Did you mean "nodes"?`},
		{"in the open part", embedded + `nodes: cp1: rolle: "etcd"`, 4, "unknown-field", `Did you mean "role"?`},
	})
}
