package schema

import "testing"

func TestANodeInMaintenanceCountsAsPresent(t *testing.T) {
	const paused = `nodes: w: {address: "192.0.2.9", state: "maintenance"}`
	checkVerdicts(t, []verdict{
		{name: "the only member", text: oneMember + `nodes: cp1: state: "maintenance"`},
		{"its address", oneMember + paused + "\nnodes: x: address: \"192.0.2.9\"", 2, "duplicate-address", "address of w"},
		{"etcd without a role", oneMember + paused + "\nnodes: w: etcd: peerPort: 1", 2, "etcd-without-role", "no role"},
		{"its subnet", oneMember + paused + "\nnetwork: ranges: [{cidr: \"10.128.0.0/24\", nodePrefix: 24}]", 2, "range-too-small", ""},
		{"its pin", oneMember + paused + "\nnodes: w: subnets: [\"10.128.0.0/24\"]", 2, "invalid-pin", ""},
	})
}

func TestMaintenanceChangesNothingButTheState(t *testing.T) {
	const text = oneMember + `nodes: w: address: "192.0.2.9", `
	want := mustLoad(t, text).Nodes
	for i := range want {
		want[i].State = StateMaintenance
	}
	expectEqual(t, mustLoad(t, text+`nodes: [_]: state: "maintenance"`).Nodes, want)
}
