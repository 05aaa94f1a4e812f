package schema

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const withBMC = oneMember + `nodes: cp1: bmc: command: ["fence_virsh"], `

func TestRemediationAndItsDefaults(t *testing.T) {
	expectEqual(t, mustLoad(t, oneMember).Remediation, nil)
	config := mustLoad(t, withBMC+`remediation: {}, kubernetes: kubeconfig: "kubeconfig"`)
	expectEqual(t, config.Kubernetes, &Kubernetes{Kubeconfig: testDir + "/kubeconfig"})
	expectEqual(t, config.Remediation, &Remediation{
		MaxUnhealthy: Budget{Value: 1}, UnhealthyFor: 5 * time.Minute, PhaseTimeout: 10 * time.Minute,
		MaxAttempts: 2, Cooldown: 10 * time.Minute, Release: ReleaseTaint, ProbePort: 22,
	})
	config = mustLoad(t, oneMember+`remediation: maxUnhealthy: "40%"`)
	expectEqual(t, config.Remediation.MaxUnhealthy, Budget{Value: 40, Percent: true})
	expectProblems(t, config.Warnings, []problem{{"c.cue:1", "remediation-idle", "no node has a bmc"}, {"c.cue:1", "remediation-idle", "rounded down to 0"}})
}

func TestRSAKeyExchangeIsSetForOneBMC(t *testing.T) {
	config := mustLoad(t, oneMember+`_login: {user: "admin", passwordFile: "bmc"}
		nodes: cp1: bmc: {_login, address: "redfish://192.0.2.3", rsaKeyExchange: true}
		nodes: w1: {address: "192.0.2.1", bmc: {_login, address: "redfish://192.0.2.4"}}`)
	expectEqual(t, []bool{config.Nodes[0].BMC.RSAKeyExchange, config.Nodes[1].BMC.RSAKeyExchange}, []bool{true, false})
}

func TestAddressesOfBMCs(t *testing.T) {
	for address, want := range map[string]BMC{
		"redfish://192.0.2.3/redfish/v1/Systems/1/":     {Protocol: BMCRedfish, URL: "https://192.0.2.3/redfish/v1/Systems/1"},
		"redfish+http://BMC.example:8000":               {Protocol: BMCRedfish, URL: "http://bmc.example:8000"},
		"idrac-virtualmedia://[fd00::3]/redfish/v1":     {Protocol: BMCRedfish, URL: "https://[fd00::3]/redfish/v1"},
		"ipmi://192.0.2.3":                              {Protocol: BMCIPMI, Host: "192.0.2.3", Port: 623},
		"ipmi://[fd00::3]:6230?privilegelevel=operator": {Protocol: BMCIPMI, Host: "fd00::3", Port: 6230, Privilege: "OPERATOR"},
	} {
		want.User, want.PasswordFile = "admin", testDir+"/bmc"
		config := mustLoad(t, oneMember+fmt.Sprintf(`nodes: cp1: bmc: {address: %q, user: "admin", passwordFile: "bmc"}`, address))
		expectEqual(t, config.Nodes[0].BMC, &want)
	}
	expectEqual(t, mustLoad(t, oneMember+`nodes: cp1: bmc: command: ["bin/my fence", "--plug=a b"]`).Nodes[0].BMC.Command, []string{testDir + "/bin/my fence", "--plug=a b"})
}

func TestMistakesInRemediation(t *testing.T) {
	const login = oneMember + `_b: {user: "admin", passwordFile: "bmc"}, `
	checkVerdicts(t, []verdict{
		{"milliseconds for minutes", withBMC + `remediation: phaseTimeout: "10ms"`, 1, "invalid-value", "too short"},
		{"a fraction", withBMC + `remediation: maxUnhealthy: 0.4`, 1, "wrong-type", `"40%"`},
		{"podCIDRs without an API server", oneMember + `network: {store: "kubernetes", ranges: [{cidr: "10.0.0.0/16", nodePrefix: 24}]}`, 1, "missing-field", "kubeconfig"},
		{"no protocol", login + `nodes: cp1: bmc: {_b, address: "192.0.2.3"}`, 1, "invalid-value", "ipmi://"},
		{"no user", oneMember + `nodes: cp1: bmc: {address: "ipmi://b", passwordFile: "p"}`, 1, "missing-field", "user is required"},
		{"both kinds", withBMC + `nodes: cp1: bmc: address: "ipmi://b"`, 1, "conflicting-fields", "not both"},
		{"a key exchange without TLS", login + `nodes: cp1: bmc: {_b, address: "ipmi://b", rsaKeyExchange: true}`, 1, "conflicting-fields", "Redfish over HTTPS"},
		{"a CA that is never used", login + `nodes: cp1: bmc: {_b, address: "redfish://b", caFile: "ca", insecure: true}`, 1, "conflicting-fields", "either insecure or caFile"},
		{"a command line", oneMember + `nodes: cp1: bmc: command: ["/usr/sbin/fence_apc --plug 3"]`, 1, "invalid-value", "element of the list"},
		{
			"a pasted BMC", login + `nodes: cp1: bmc: {_b, address: "redfish://b"}` + "\n" + `nodes: w: {address: "w", bmc: {_b, address: "ilo5-redfish://B:443/redfish/v1"}}`,
			2, "duplicate-bmc", "also the bmc of cp1",
		},
		{"two blades", login + `nodes: cp1: bmc: {_b, address: "redfish://b/redfish/v1/Systems/1"}, nodes: w: {address: "w", bmc: {_b, address: "redfish://b/redfish/v1/Systems/2"}}`, 0, "", ""},
	})
}

func TestPasswordsOfBMCsAreRefusedAndNotShown(t *testing.T) {
	for _, bmc := range []string{
		`{address: "ipmi://b", user: "a", password: "hunter2"}`, `{address: "idrac-redfish+http://a:hunter2@b"}`, `"a/hunter2"`,
		`command: ["fence_apc", "--password=hunter2"]`, `command: "fence_apc -p hunter2"`, `command: ["fence_apc -p hunter2"]`,
	} {
		if _, err := (tree{"c.cue": oneMember + "nodes: cp1: bmc: " + bmc}).load(); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", bmc, err)
		}
	}
}
